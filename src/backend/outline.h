// Host expressions in the language's syntax. They are DAGs, so one that is too large to write out gets named parts.
#pragma once

#include "backend/identifiers.h"
#include "ir/graph.h"

typedef struct {
  const char *name, *value;
} Part;

// For one fusion.
typedef struct {
  Arena *arena;
  Names names;
  Map spellings; // of variables and parts
  Map sizes;
  const char *renamed[4]; // what the user's own `workspace`, `sm_count`, `inf` and `nan` are called
  VEC(Part) parts;        // each after those that it uses
  int largest_whole;      // in operators and operands; a larger expression is written in named parts
} Outline;

Outline outline_new(const Graph *graph);
// What a parameter or a size is called in expressions.
const char *outline_name(const Outline *outline, const char *user_name);
const char *outline_expr(Outline *outline, Expr *e);
// `scale(x: bf16[M, N], by: f32) -> (y: bf16[M, N])`
const char *outline_fusion(Outline *outline, const Graph *graph);
// Names a loop's counter, which must come before the first expression that mentions it.
const char *outline_counter(Outline *outline, Expr *counter);
