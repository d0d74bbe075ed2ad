// From source text to one graph per fusion.
#pragma once

#include "ir/graph.h"

// `name=value` on the command line.
typedef struct {
  const char *name, *value;
} Assignment;

typedef VEC(const char *) StringList;

typedef struct {
  Arena *arena;
  Diagnostics *diagnostics;
  StringList import_paths; // -I
  VEC(Assignment) defines; // -D
  VEC(Assignment) binds;   // --bind: each becomes a requirement, ahead of the others
  StringList backward;     // --backward
} FrontendOptions;

typedef struct {
  VEC(Graph *) fusions;  // each with a pool of its own
  StringList files_read; // the source and its imports, as the paths were given, for the depfile
  struct Library *library;
} Module;

// Errors leave through `diagnostics->on_error`.
Module read_module(const FrontendOptions *options, const char *path);

// For `fusec simplify`: an integer or boolean expression. Each new name becomes a VAR_SCALAR, appended to `names`.
Expr *read_scalar_expression(const FrontendOptions *options, Pool *pool, const char *text, ExprList *names);
