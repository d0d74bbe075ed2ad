#include "cli/files.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/report.h"

enum { MAX_LINKS = 40 };

// A file's new content, written beside the file that it is to replace.
typedef struct {
  const char *temporary, *destination;
} Staged;

bool is_stream(const char *path) {
  struct stat status;
  if (!strcmp(path, "-") || !strcmp(path, "/dev/stdout")) return true;
  return !stat(path, &status) && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

static const char *folder_of(Arena *arena, const char *path) { return dirname(arena_printf(arena, "%s", path)); }
static const char *name_of(Arena *arena, const char *path) { return basename(arena_printf(arena, "%s", path)); }

// Where a write to `path` lands, whether or not a file is there yet.
static const char *follow_links(Arena *arena, const char *path) {
  char target[PATH_MAX];
  ssize_t length;
  for (int i = 0; i < MAX_LINKS && (length = readlink(path, target, sizeof target)) > 0; i++)
    path = target[0] == '/' ? arena_printf(arena, "%.*s", (int)length, target)
                            : arena_printf(arena, "%s/%.*s", folder_of(arena, path), (int)length, target);
  return path;
}

static bool same_inode(const char *a, const char *b) {
  struct stat first, second;
  return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static bool same_file(Arena *arena, const char *a, const char *b) {
  if (same_inode(a, b)) return true;
  a = follow_links(arena, a);
  b = follow_links(arena, b);
  return !strcmp(name_of(arena, a), name_of(arena, b)) && same_inode(folder_of(arena, a), folder_of(arena, b));
}

bool paths_are_distinct(Arena *arena, FileList outputs, StringList inputs) {
  EACH(output, outputs) {
    if (is_stream(output->path)) continue;
    EACH(input, inputs) {
      if (!same_file(arena, output->path, *input)) continue;
      report_error("the output '%s' would overwrite the input '%s'", output->path, *input);
      return false;
    }
    for (const File *other = outputs.items; other < output; other++) {
      if (!same_file(arena, output->path, other->path)) continue;
      report_error("two outputs would be written to '%s'", output->path);
      return false;
    }
  }
  return true;
}

static bool cannot(const char *verb, const char *path) {
  report_error("cannot %s '%s': %s", verb, path, strerror(errno));
  return false;
}

static bool write_content(FILE *stream, const Text *content) {
  return fwrite(text_string(content), 1, content->length, stream) == content->length && !fflush(stream);
}

static bool write_and_close(FILE *stream, const Text *content) {
  if (!stream) return false;
  bool is_written = write_content(stream, content);
  return !fclose(stream) && is_written;
}

static bool write_stream(const File *file) {
  if (!strcmp(file->path, "-")) return write_content(stdout, &file->content);
  return write_and_close(fopen(file->path, "ab"), &file->content);
}

// The permissions of the file that is replaced, or those of a new one. Fails where writing to `path` would.
static bool permissions_for(const char *path, mode_t *mode) {
  struct stat status;
  if (stat(path, &status)) {
    mode_t mask = umask(0);
    umask(mask);
    *mode = 0666 & ~mask;
    return errno == ENOENT;
  }
  *mode = status.st_mode & 0777;
  errno = EISDIR;
  return !S_ISDIR(status.st_mode) && !access(path, W_OK);
}

static bool stage(Arena *arena, const File *file, Staged *staged) {
  mode_t mode;
  if (!permissions_for(file->path, &mode)) return false;
  staged->destination = follow_links(arena, file->path);
  char *temporary = arena_printf(arena, "%s/.fusec-XXXXXX", folder_of(arena, staged->destination));
  int descriptor = mkstemp(temporary);
  if (descriptor < 0) return false;
  staged->temporary = temporary;
  fchmod(descriptor, mode); // some file systems have no permissions
  return write_and_close(fdopen(descriptor, "wb"), &file->content);
}

void block_signals(void) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
}

bool replace_files(Arena *arena, FileList files) {
  EACH(file, files) {
    if (is_stream(file->path) && !write_stream(file)) return cannot("write", file->path);
  }
  // A file size limit then fails the write, and an interruption waits until the set is whole.
  signal(SIGXFSZ, SIG_IGN);
  sigset_t previous;
  pthread_sigmask(SIG_BLOCK, NULL, &previous);
  block_signals();
  Staged *staged = NEW_ARRAY(arena, Staged, files.count);
  bool is_whole = true;
  for (int i = 0; is_whole && i < files.count; i++) {
    const File *file = &files.items[i];
    if (!is_stream(file->path) && !stage(arena, file, &staged[i])) is_whole = cannot("write", file->path);
  }
  // The first file, which builds watch, goes last: if it is new, so are the others.
  for (int i = files.count - 1; i >= 0; i--) {
    if (!staged[i].temporary) continue;
    if (is_whole && rename(staged[i].temporary, staged[i].destination)) is_whole = cannot("write", files.items[i].path);
    if (!is_whole) unlink(staged[i].temporary);
  }
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return is_whole;
}

static void print_diff(Arena *arena, const File *file) {
  FILE *expected = tmpfile();
  if (!expected) return;
  write_content(expected, &file->content);
  rewind(expected);
  char *path = arena_printf(arena, "%s", file->path);
  char *label = arena_printf(arena, "%s (generated)", file->path);
  char *words[] = {"diff", "-u", "-L", path, "-L", label, "--", path, "-", NULL};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(expected), STDIN_FILENO);
  fflush(stdout);
  pid_t child;
  if (!posix_spawnp(&child, words[0], &actions, NULL, words, environ)) waitpid(child, NULL, 0);
  posix_spawn_file_actions_destroy(&actions);
  fclose(expected);
}

static bool is_current(Arena *arena, const File *file) {
  FILE *stream = fopen(file->path, "rb");
  if (!stream) return cannot("read", file->path);
  size_t length = file->content.length;
  char *found = arena_alloc(arena, length + 1);
  bool is_same = fread(found, 1, length + 1, stream) == length && !memcmp(found, text_string(&file->content), length);
  fclose(stream);
  if (is_same) return true;
  report_error("'%s' is out of date", file->path);
  print_diff(arena, file);
  return false;
}

bool files_are_current(Arena *arena, FileList files) {
  bool all_are = true;
  EACH(file, files) all_are &= is_current(arena, file);
  return all_are;
}
