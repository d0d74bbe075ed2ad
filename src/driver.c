// The command line.
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "cli/arch.h"
#include "cli/commands.h"
#include "cli/depfile.h"
#include "cli/files.h"
#include "support/report.h"
#include "support/version.h"

static const char help[] = "Usage: fusec model.fus -o kernel.cu [options]   writes kernel.cu, .h and .json\n"
                           "       fusec run|bench|tune model.fus [N=8]...  runs, times or tunes it (--help)\n"
                           "       fusec simplify EXPR [--assume FACT]...   simplifies a size expression\n"
                           "       fusec --cpu-flags                        flags that build a .cu on a CPU\n"
                           "\n"
                           "  --arch sm_90           sm_80 or later; sm_90a for all of Hopper; repeatable\n"
                           "  --cubin, --rust        also write kernel.cubin, or kernel.rs with bindings\n"
                           "  --loader               add to kernel.h functions that load safetensors weights\n"
                           "  --bind N=4096          fix a size or an integer scalar\n"
                           "  -D T=f16               override a const\n"
                           "  --prefix f16_          prefix every exported name\n"
                           "  --backward f:x,w       write f's backward pass instead, for these parameters\n"
                           "  --batch-invariant      a row's bits depend on neither batch size nor alignment\n"
                           "  --schedule NAME=VALUE  force a scheduling choice (--schedule help lists them)\n"
                           "  --tuning FILE          use the schedules that fusec tune found\n"
                           "  --explain[=dot]        print the kernels, when each runs, and why they split\n"
                           "  --dump-after PASS      print the program after simplify, fuse, index and so on\n"
                           "  --syntax-only          write nothing; check names, types and shapes, and stop\n"
                           "  --check                write nothing; fail with a diff if the files differ\n"
                           "  -I DIR                 look for imports in DIR\n"
                           "  -MD, -MF FILE, -MT TARGET, -MQ TARGET, -MP   write a depfile, as cc does\n"
                           "  --version, --help\n"
                           "\n"
                           "Exit status: 0 success, 1 a faulty program or file, 2 a faulty command line.\n";

static const char run_help[] = "Usage: fusec run model.fus [NAME=VALUE]... [-o DIR]    -o saves outputs as .npy\n"
                               "       fusec bench model.fus [NAME=VALUE]...           prints time and GB/s\n"
                               "       fusec tune model.fus [NAME=VALUE]... [-o FILE]  writes model.tuning.json\n"
                               "\n"
                               "  N=4096 eps=1e-6   a size or a scalar; sizes also follow from arrays and --bind\n"
                               "  x=x.npy           a tensor; or a number, normal(MEAN,STD), uniform(LOW,HIGH),\n"
                               "                    randint(LOW,HIGH) or permutation. One left out is random.\n"
                               "  --weights FILE    take tensors by name from a .safetensors file, an index of\n"
                               "                    shards, or a folder with one of those; may be repeated\n"
                               "  --fusion NAME     one of the file's fusions\n"
                               "  --seed 0          for the random tensors\n"
                               "  --device gpu|cpu  for run; by default the GPU if there is one\n"
                               "\n"
                               "--arch, --bind, -D, -I and --batch-invariant are as in fusec --help, and so are\n"
                               "--schedule and --tuning, for run and bench.\n";

static const char *const command_names[] = {
    [COMMAND_COMPILE] = "", [COMMAND_RUN] = "run", [COMMAND_BENCH] = "bench", [COMMAND_TUNE] = "tune"};

// What a step of parsing gives in place of an exit status when there is more to do.
enum { GO_ON = -1 };

#define REFUSE(...) (report_error(__VA_ARGS__), EXIT_FAULTY_COMMAND)

enum {
  FLAG_INPUT = 1, // getopt's code for an argument that is not an option
  FLAG_ARCH = UCHAR_MAX + 1,
  FLAG_BACKWARD,
  FLAG_BATCH_INVARIANT,
  FLAG_BIND,
  FLAG_CHECK,
  FLAG_CPU_FLAGS,
  FLAG_CUBIN,
  FLAG_DEVICE,
  FLAG_DUMP_AFTER,
  FLAG_EXPLAIN,
  FLAG_FUSION,
  FLAG_HELP,
  FLAG_LOADER,
  FLAG_PREFIX,
  FLAG_RUST,
  FLAG_SCHEDULE,
  FLAG_SEED,
  FLAG_SYNTAX_ONLY,
  FLAG_TUNING,
  FLAG_VERSION,
  FLAG_WEIGHTS,
};

static const struct option long_flags[] = {
    {"arch", required_argument, NULL, FLAG_ARCH},
    {"backward", required_argument, NULL, FLAG_BACKWARD},
    {"batch-invariant", no_argument, NULL, FLAG_BATCH_INVARIANT},
    {"bind", required_argument, NULL, FLAG_BIND},
    {"check", no_argument, NULL, FLAG_CHECK},
    {"cpu-flags", no_argument, NULL, FLAG_CPU_FLAGS},
    {"cubin", no_argument, NULL, FLAG_CUBIN},
    {"device", required_argument, NULL, FLAG_DEVICE},
    {"dump-after", required_argument, NULL, FLAG_DUMP_AFTER},
    {"explain", optional_argument, NULL, FLAG_EXPLAIN},
    {"fusion", required_argument, NULL, FLAG_FUSION},
    {"help", no_argument, NULL, FLAG_HELP},
    {"loader", no_argument, NULL, FLAG_LOADER},
    {"prefix", required_argument, NULL, FLAG_PREFIX},
    {"rust", no_argument, NULL, FLAG_RUST},
    {"schedule", required_argument, NULL, FLAG_SCHEDULE},
    {"seed", required_argument, NULL, FLAG_SEED},
    {"syntax-only", no_argument, NULL, FLAG_SYNTAX_ONLY},
    {"tuning", required_argument, NULL, FLAG_TUNING},
    {"version", no_argument, NULL, FLAG_VERSION},
    {"weights", required_argument, NULL, FLAG_WEIGHTS},
    {0},
};

typedef struct {
  int count;
  char **words;
  int status;
} Invocation;

static int print_and_stop(const char *text) {
  fputs(text, stdout);
  return EXIT_SUCCESS;
}

static size_t identifier_length(const char *text) {
  if (*text >= '0' && *text <= '9') return 0;
  return strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
}

static bool split_assignment(Arena *arena, const char *text, Assignment *assignment) {
  size_t length = identifier_length(text);
  if (!length || text[length] != '=' || !text[length + 1]) return false;
  *assignment = (Assignment){arena_printf(arena, "%.*s", (int)length, text), text + length + 1};
  return true;
}

static int add_define(Options *options, const char *text) {
  Assignment define;
  if (!split_assignment(options->arena, text, &define)) return REFUSE("-D takes NAME=VALUE, not '%s'", text);
  PUSH(options->arena, &options->frontend.defines, define);
  return GO_ON;
}

static int add_bind(Options *options, const char *text) {
  Assignment bind;
  if (!split_assignment(options->arena, text, &bind)) return REFUSE("--bind takes NAME=INTEGER, not '%s'", text);
  PUSH(options->arena, &options->frontend.binds, bind);
  return GO_ON;
}

static int add_arch(Options *options, const char *name) {
  char *suffix = NULL;
  long number = !strncmp(name, "sm_", 3) && name[3] >= '1' && name[3] <= '9' ? strtol(name + 3, &suffix, 10) : 0;
  if (number < 80 || number > 999 || (*suffix && strcmp(suffix, "a") != 0 && strcmp(suffix, "f") != 0))
    return REFUSE("--arch takes sm_80 or later, not '%s'", name);
  ArchList *archs = &options->archs;
  EACH(arch, *archs) {
    if (arch->number != number) continue;
    return strcmp(arch->name, name) ? REFUSE("--arch %s and %s are the same GPU", arch->name, name) : GO_ON;
  }
  PUSH(options->arena, archs, (Arch){0});
  int place = archs->count - 1;
  for (; place && archs->items[place - 1].number > number; place--) archs->items[place] = archs->items[place - 1];
  archs->items[place] = (Arch){(int)number, name};
  return GO_ON;
}

static const char *knob_values(Arena *arena, const Knob *knob) {
  Text text = {.arena = arena};
  for (int i = 0; i < COUNT_OF(knob->values) && knob->values[i]; i++)
    text_printf(&text, "%s%d", i ? "|" : "", knob->values[i]);
  return text_string(&text);
}

static int add_setting(Options *options, const char *text) {
  Arena *arena = options->arena;
  if (!strcmp(text, "help")) {
    for (const Knob *knob = knobs; knob->name; knob++)
      printf("%s=%s  %s\n", knob->name, knob_values(arena, knob), knob->help);
    return EXIT_SUCCESS;
  }
  Assignment setting;
  if (!split_assignment(arena, text, &setting)) return REFUSE("--schedule takes NAME=VALUE, not '%s'", text);
  const Knob *knob = knobs;
  while (knob->name && strcmp(knob->name, setting.name) != 0) knob++;
  if (!knob->name) return REFUSE("--schedule has no choice '%s'; --schedule help lists them", setting.name);
  for (int i = 0; i < COUNT_OF(knob->values) && knob->values[i]; i++) {
    if (strcmp(setting.value, arena_printf(arena, "%d", knob->values[i])) != 0) continue;
    PUSH(arena, &options->passes.settings, (Setting){knob->name, knob->values[i]});
    return GO_ON;
  }
  return REFUSE("--schedule %s takes %s, not '%s'", knob->name, knob_values(arena, knob), setting.value);
}

// getopt sees `-MF` as `-M` with the argument `F`.
static int add_depfile_flag(Options *options, const char *flag, const Invocation *invocation) {
  DepfileOptions *depfile = &options->depfile;
  depfile->is_wanted |= *flag == 'D' || *flag == 'F';
  depfile->has_phony_targets |= *flag == 'P';
  if (!strcmp(flag, "D") || !strcmp(flag, "P")) return GO_ON;
  if (*flag != 'F' && *flag != 'T' && *flag != 'Q') return REFUSE("unknown option '-M%s'", flag);
  const char *value = flag[1] ? flag + 1 : optind < invocation->count ? invocation->words[optind++] : "";
  if (!*value) return REFUSE("-M%s needs a value", flag);
  if (*flag == 'F')
    depfile->path = value;
  else
    PUSH(options->arena, &depfile->targets, *flag == 'Q' ? escaped_for_make(options->arena, value) : value);
  return GO_ON;
}

static int set_once(const char **slot, const char *what, const char *value) {
  if (*slot) return REFUSE("more than one %s: '%s' and '%s'", what, *slot, value);
  if (!*value) return REFUSE("the %s's name is empty", what);
  *slot = value;
  return GO_ON;
}

static int add_operand(Options *options, const char *word) {
  Assignment value;
  if (options->command == COMMAND_COMPILE) return set_once(&options->input, "input file", word);
  if (split_assignment(options->arena, word, &value))
    PUSH(options->arena, &options->run.values, value);
  else if (options->input)
    return REFUSE("expected NAME=VALUE, not '%s'", word);
  else
    return set_once(&options->input, "input file", word);
  return GO_ON;
}

static int set_seed(Options *options, const char *text) {
  errno = 0;
  options->run.seed = strtoull(text, NULL, 10);
  if (*text && !text[strspn(text, "0123456789")] && !errno) return GO_ON;
  return REFUSE("--seed takes a whole number, not '%s'", text);
}

static bool takes_flag(Command command, int flag) {
  switch (flag) {
  case 'M':
  case FLAG_CHECK:
  case FLAG_CUBIN:
  case FLAG_DUMP_AFTER:
  case FLAG_EXPLAIN:
  case FLAG_LOADER:
  case FLAG_RUST:
  case FLAG_SYNTAX_ONLY:
  case FLAG_PREFIX: return command == COMMAND_COMPILE;
  case FLAG_FUSION:
  case FLAG_WEIGHTS:
  case FLAG_SEED: return command != COMMAND_COMPILE;
  case FLAG_DEVICE: return command == COMMAND_RUN;
  case 'o': return command != COMMAND_BENCH;
  case FLAG_SCHEDULE:
  case FLAG_TUNING: return command != COMMAND_TUNE;
  default: return true;
  }
}

static int refuse_flag(Command command, int flag) {
  const struct option *known = long_flags;
  while (known->name && known->val != flag) known++;
  if (command == COMMAND_COMPILE) return REFUSE("--%s is for fusec run; see fusec run --help", known->name);
  if (known->name) return REFUSE("fusec %s does not take --%s", command_names[command], known->name);
  return REFUSE("fusec %s does not take -%c", command_names[command], flag);
}

static int apply_flag(Options *options, int flag, const Invocation *invocation) {
  const char *word = invocation->words[optind - 1];
  if (!takes_flag(options->command, flag)) return refuse_flag(options->command, flag);
  switch (flag) {
  case FLAG_INPUT: return add_operand(options, optarg);
  case 'o': return set_once(&options->output, "output file", optarg);
  case 'D': return add_define(options, optarg);
  case 'M': return add_depfile_flag(options, optarg, invocation);
  case FLAG_ARCH: return add_arch(options, optarg);
  case FLAG_BIND: return add_bind(options, optarg);
  case FLAG_SCHEDULE: return add_setting(options, optarg);
  case FLAG_TUNING: return set_once(&options->tuning, "tuning file", optarg);
  case FLAG_FUSION: return set_once(&options->run.fusion, "fusion", optarg);
  case FLAG_SEED: return set_seed(options, optarg);
  case FLAG_DEVICE:
    options->run.device = !strcmp(optarg, "gpu") ? DEVICE_GPU : !strcmp(optarg, "cpu") ? DEVICE_CPU : DEVICE_ANY;
    return options->run.device ? GO_ON : REFUSE("--device takes gpu or cpu, not '%s'", optarg);
  case 'I': PUSH(options->arena, &options->frontend.import_paths, optarg); return GO_ON;
  case FLAG_BACKWARD: PUSH(options->arena, &options->frontend.backward, optarg); return GO_ON;
  case FLAG_BATCH_INVARIANT: options->passes.batch_invariant = true; return GO_ON;
  case FLAG_CHECK: options->only_checks = true; return GO_ON;
  case FLAG_CUBIN: options->wants_cubin = true; return GO_ON;
  case FLAG_SYNTAX_ONLY: options->only_reads = true; return GO_ON;
  case FLAG_RUST: options->wants_rust = true; return GO_ON;
  case FLAG_LOADER: options->wants_loader = true; return GO_ON;
  case FLAG_WEIGHTS: PUSH(options->arena, &options->run.weights, optarg); return GO_ON;
  case FLAG_DUMP_AFTER:
    options->passes.dump_after = optarg;
    if (is_pass_name(optarg)) return GO_ON;
    return REFUSE("--dump-after takes flatten, simplify, predicates, concretize, rewrite, fuse, layout, schedule or "
                  "index, not '%s'",
                  optarg);
  case FLAG_EXPLAIN:
    options->explanation = optarg ? EXPLAIN_DOT : EXPLAIN_TEXT;
    return optarg && strcmp(optarg, "dot") != 0 ? REFUSE("--explain takes =dot or nothing, not '%s'", optarg) : GO_ON;
  case FLAG_PREFIX:
    options->prefix = optarg;
    return optarg[identifier_length(optarg)] ? REFUSE("--prefix '%s' cannot start a C name", optarg) : GO_ON;
  case FLAG_CPU_FLAGS: return cpu_flags_command(options->arena);
  case FLAG_VERSION: return print_and_stop("fusec " FUSEC_VERSION "\n");
  case 'h':
  case FLAG_HELP: return print_and_stop(options->command == COMMAND_COMPILE ? help : run_help);
  case ':': return REFUSE("%s needs a value", word);
  default:
    if (optopt && optopt < FLAG_ARCH) return REFUSE("unknown option '-%c'; see fusec --help", optopt);
    return REFUSE("unknown option '%s'; see fusec --help", word);
  }
}

static int run_on_device(const Options *options) {
  if (options->archs.count > 1) return REFUSE("fusec %s takes one --arch", command_names[options->command]);
  if (options->command == COMMAND_RUN) return run_command(options);
  return options->command == COMMAND_BENCH ? bench_command(options) : tune_command(options);
}

static int run_program(Arena *arena, const Invocation *invocation) {
  Options options = {.arena = arena, .prefix = ""};
  for (Command command = COMMAND_RUN; invocation->count > 1 && command <= COMMAND_TUNE; command++)
    if (!strcmp(invocation->words[1], command_names[command])) options.command = command;
  optind = options.command == COMMAND_COMPILE ? 1 : 2;
  int status = GO_ON;
  for (int flag; status == GO_ON;) {
    flag = getopt_long(invocation->count, invocation->words, "-:ho:D:I:M:", long_flags, NULL);
    if (flag == -1) break;
    status = apply_flag(&options, flag, invocation);
  }
  for (; status == GO_ON && optind < invocation->count; optind++)
    status = add_operand(&options, invocation->words[optind]);
  if (status != GO_ON) return status;

  if (!options.input) return REFUSE("no input file; see fusec --help");
  if (options.command != COMMAND_COMPILE) return run_on_device(&options);
  if (options.only_reads) return compile_command(&options);
  bool prints = options.explanation || options.passes.dump_after;
  bool needs_files = options.only_checks || options.wants_cubin || options.wants_rust || options.wants_loader ||
                     options.depfile.is_wanted;
  if (!options.output && (needs_files || !prints)) return REFUSE("no output file; name one with -o kernel.cu");
  if (!options.depfile.is_wanted && (options.depfile.targets.count || options.depfile.has_phony_targets))
    return REFUSE("-MT, -MQ and -MP need -MD or -MF");
  if (!options.archs.count) PUSH(arena, &options.archs, default_arch(arena, options.wants_cubin));
  return compile_command(&options);
}

// Not through getopt, as an expression may start with a minus.
static int run_simplify(Arena *arena, const Invocation *invocation) {
  const char *expression = NULL;
  StringList assumptions = {0};
  bool follows_assume = false;
  for (int i = 2; i < invocation->count; i++) {
    const char *word = invocation->words[i];
    if (!strcmp(word, "--help")) return print_and_stop(help);
    if (!strcmp(word, "--")) continue;
    if (!strncmp(word, "--assume=", strlen("--assume="))) {
      PUSH(arena, &assumptions, word + strlen("--assume="));
    } else if (!strcmp(word, "--assume")) {
      if (++i == invocation->count) return REFUSE("--assume needs a value");
      PUSH(arena, &assumptions, invocation->words[i]);
      follows_assume = true;
    } else if (!expression) {
      expression = word;
    } else if (follows_assume && strncmp(word, "--", 2) != 0) {
      PUSH(arena, &assumptions, word);
    } else {
      return REFUSE("unexpected '%s'; simplify takes one expression, in quotes", word);
    }
  }
  if (!expression) return REFUSE("simplify needs an expression");
  return simplify_command(arena, expression, assumptions);
}

static void *run(void *context) {
  Invocation *invocation = context;
  Arena *arena = arena_new();
  bool simplifies = invocation->count > 1 && !strcmp(invocation->words[1], "simplify");
  invocation->status = simplifies ? run_simplify(arena, invocation) : run_program(arena, invocation);
  arena_free(arena);
  return NULL;
}

int main(int count, char **words) {
  // The passes recurse as deep as a program is long. Pages that are never touched cost nothing.
  const size_t stack_bytes = (size_t)512 << 20;
  Invocation invocation = {.count = count, .words = words};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_t thread;
  int error = pthread_create(&thread, &attributes, run, &invocation);
  pthread_attr_destroy(&attributes);
  if (error) {
    report_error("cannot reserve the compiler's stack: %s", strerror(error));
    return EXIT_FAULTY_INPUT;
  }
  block_signals(); // so that they reach the other thread, which holds them off while it replaces files
  pthread_join(thread, NULL);
  if (fflush(stdout) || ferror(stdout)) {
    report_error("cannot write to standard output: %s", strerror(errno));
    return EXIT_FAULTY_INPUT;
  }
  return invocation.status;
}
