// Writes a set of files so that a failure leaves the previous ones whole. Each function prints why it failed.
#pragma once

#include <stdbool.h>

#include "frontend/frontend.h"
#include "support/text.h"

typedef struct {
  const char *path;
  Text content;
} File;

typedef VEC(File) FileList;

// `-`, a device or a pipe: it is written to, not replaced, and has no files beside it.
bool is_stream(const char *path);
// Whether no output is an input or another output.
bool paths_are_distinct(Arena *arena, FileList outputs, StringList inputs);
bool replace_files(Arena *arena, FileList files);
// Whether the files on disk hold this content. Prints a diff for each that does not.
bool files_are_current(Arena *arena, FileList files);
// On the calling thread.
void block_signals(void);
