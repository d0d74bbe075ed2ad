#include "run/env.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

const Source *read_whole_file(Env env, const char *path, size_t max_bytes) {
  struct stat status;
  if (stat(path, &status)) FAIL(env, "cannot read '%s': %s", path, strerror(errno));
  if (!S_ISREG(status.st_mode)) FAIL(env, "cannot read '%s': it is not a regular file", path);
  size_t size = (size_t)status.st_size;
  if (size > max_bytes) FAIL(env, "'%s' is too large: the limit is %zu bytes", path, max_bytes);
  FILE *file = fopen(path, "rb");
  if (!file) FAIL(env, "cannot read '%s': %s", path, strerror(errno));
  char *bytes = arena_alloc(env.arena, size + 1);
  Source source = {path, basename(path), bytes, fread(bytes, 1, size, file), env.diagnostics};
  int error = ferror(file) ? errno : 0;
  fclose(file);
  if (error) FAIL(env, "cannot read '%s': %s", path, strerror(error));
  return arena_copy(env.arena, &source, sizeof source);
}
