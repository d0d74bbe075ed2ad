#include "backend/identifiers.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "support/text.h"

// Each list holds shell patterns, each of which follows a space and starts with a letter.
static const char keywords[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
    "default defined delete do double dynamic_cast else enum explicit export extern false float for friend goto if "
    "inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public "
    "register reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct "
    "switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned "
    "using virtual void volatile wchar_t while xor xor_eq int[1368]*_t uint[1368]*_t size_t ";

// Of CUDA's headers and the C library's. One that takes arguments is harmless, as no user's name is ever called.
static const char macros[] =
    " I NULL NAN SNAN* INFINITY MAXFLOAT BUFSIZ NDEBUG NFDBITS NGREG NSIG NZERO MINSIGSTKSZ TRUE FALSE WEOF "
    "WCONTINUED WEXITED WNOHANG WNOWAIT WSTOPPED WUNTRACED complex imaginary noreturn errno stdin stdout stderr "
    "linux unix i386 math_errhandling sa_handler sa_sigaction si_* sigev_* st_[acm]time sched_priority cuda* CUDA* "
    "CU_* cublas* CUBLAS* NV_* FUSEC_* PRI[diouxX]* SCN[dioux]* M_E M_E[fl]* M_PI* M_[12]_PI* M_2_SQRTPI* M_LN[12]* "
    "M_LOG2E* M_LOG10E* M_SQRT[12]* F_OK R_OK W_OK X_OK F_LOCK F_TEST F_TLOCK F_ULOCK L_INCR L_SET L_XTND L_ctermid "
    "L_cuserid "
    "L_tmpnam P_tmpdir ADJ_* AIO_* ATOMIC_* BC_*_MAX BIG_ENDIAN LITTLE_ENDIAN PDP_ENDIAN BYTE_ORDER BOOL_* CHAR_* "
    "SCHAR_* UCHAR_* WCHAR_* CHARCLASS_* CLOCK_* CLOCKS_* CLOSE_RANGE_* COLL_* DBL_* LDBL_* FLT_* DECIMAL_DIG "
    "DELAYTIMER_MAX "
    "EXIT_* EXPR_NEST_MAX FD_SETSIZE FE_* FP_* FILENAME_MAX FOPEN_MAX HOST_NAME_MAX HUGE_VAL* INT_* INT[0-9MP]*_* "
    "UINT*_* WINT_* IOV_MAX LC_* LINE_MAX LONG_* LLONG_* ULONG_* ULLONG_* SHRT_* USHRT_* LOGIN_NAME_MAX MATH_ERR* "
    "MAX_CANON MAX_INPUT MB_*_MAX MOD_* MQ_* NAME_MAX NGROUPS_MAX NL_* PATH_MAX PIPE_BUF PTHREAD_* PTRDIFF_* "
    "RAND_MAX RENAME_* RE_DUP_MAX RTSIG_MAX SA_* SEEK_* SEM_* SIG_* SIZE_MAX SIZE_WIDTH SSIZE_MAX STA_* STD*_FILENO "
    "TIMER_ABSTIME TIME_UTC TMP_MAX TTY_NAME_MAX WORD_BIT XATTR_* SIGABRT SIGALRM SIGBUS SIGCHLD SIGCLD SIGCONT "
    "SIGFPE SIGHUP SIGILL SIGINT SIGIO SIGIOT SIGKILL SIGPIPE SIGPOLL SIGPROF SIGPWR SIGQUIT SIGRTMAX SIGRTMIN "
    "SIGSEGV SIGSTKFLT SIGSTKSZ SIGSTOP SIGSYS SIGTERM SIGTRAP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGUSR1 SIGUSR2 "
    "SIGVTALRM SIGWINCH SIGXCPU SIGXFSZ E2BIG EACCES EADV EAFNOSUPPORT EAGAIN EALREADY EBFONT EBUSY ECANCELED "
    "ECHILD ECHRNG ECOMM EDESTADDRREQ EDOM EDOTDOT EDQUOT EEXIST EFAULT EFBIG EHWPOISON EIDRM EILSEQ EINPROGRESS "
    "EINTR EINVAL EIO ELNRNG ELOOP EMEDIUMTYPE EMFILE EMLINK EMSGSIZE EMULTIHOP ENAMETOOLONG ENAVAIL ENFILE ENXIO "
    "EOF EOPNOTSUPP EOVERFLOW EOWNERDEAD EPERM EPFNOSUPPORT EPIPE ERANGE ERESTART ERFKILL EROFS ESHUTDOWN "
    "ESOCKTNOSUPPORT ESPIPE ESRCH ESRMNT ESTALE ESTRPIPE ETIME ETIMEDOUT ETOOMANYREFS ETXTBSY EUCLEAN EUNATCH "
    "EUSERS EWOULDBLOCK EXDEV EXFULL EADDR* EBAD* ECONN* EDEAD* EHOST* EIS* EKEY* EL[23]* ELIB* ENET* ENO* EPROTO* "
    "EREM* ";

static const char built_ins[] = " threadIdx blockIdx blockDim gridDim warpSize dim3 ";

static bool is_listed(const char *list, const char *name) {
  const char start[] = {' ', name[0], '\0'};
  for (const char *space = strstr(list, start); space; space = strstr(space + 1, start)) {
    const char *word = space + 1;
    if (strncmp(word, name, strcspn(word, " *[")) != 0) continue;
    char pattern[32];
    snprintf(pattern, sizeof pattern, "%.*s", (int)strcspn(word, " "), word);
    if (!fnmatch(pattern, name, 0)) return true;
  }
  return false;
}

const char *safe_field_name(Arena *arena, const char *name) {
  // No suffix takes a name out of the range that compilers keep for themselves.
  if (name[0] == '_' && (name[1] == '_' || (name[1] >= 'A' && name[1] <= 'Z'))) return arena_printf(arena, "v%s", name);
  return is_listed(keywords, name) || is_listed(macros, name) ? arena_printf(arena, "%s_", name) : name;
}

const char *safe_identifier(Arena *arena, const char *name) {
  return is_listed(built_ins, name) ? arena_printf(arena, "%s_", name) : safe_field_name(arena, name);
}

Names names_new(Arena *arena) { return (Names){.taken = {.arena = arena}}; }
Names names_nested(const Names *outer) { return (Names){{.arena = outer->taken.arena}, outer}; }

// 0 for a free name. A name stands in the map as its hash: a collision would only cost a needless suffix.
static int last_number(const Names *names, const char *name) {
  const void *key = map_key_of(name, strlen(name));
  for (; names; names = names->outer) {
    const int *number = map_get(&names->taken, key);
    if (number) return *number;
  }
  return 0;
}

static void set_last_number(Names *names, const char *name, int number) {
  map_put(&names->taken, map_key_of(name, strlen(name)), arena_copy(names->taken.arena, &number, sizeof number));
}

bool name_is_taken(const Names *names, const char *name) { return last_number(names, name); }

const char *take_name(Names *names, const char *wanted) {
  const char *name = wanted;
  int number = last_number(names, wanted);
  if (number) {
    const char *separator = wanted[strlen(wanted) - 1] == '_' ? "" : "_";
    do name = arena_printf(names->taken.arena, "%s%s%d", wanted, separator, ++number);
    while (name_is_taken(names, name));
    set_last_number(names, wanted, number);
  }
  reserve_name(names, name);
  return name;
}

void reserve_name(Names *names, const char *name) {
  if (!name_is_taken(names, name)) set_last_number(names, name, 1);
}

const char *claim_name(Names *names, const char *wanted) {
  return take_name(names, safe_identifier(names->taken.arena, wanted));
}

const char *escaped_for_c(Arena *arena, const char *text) {
  Text out = {.arena = arena};
  for (const char *c = text; *c; c++) {
    unsigned char byte = (unsigned char)*c;
    bool could_be_trigraph = byte == '?' && c > text && c[-1] == '?';
    if (byte < ' ' || byte > '~' || byte == '"')
      text_printf(&out, "\\%03o", byte);
    else
      text_printf(&out, "%s%c", byte == '\\' || could_be_trigraph ? "\\" : "", byte);
  }
  return text_string(&out);
}
