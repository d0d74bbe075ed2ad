// Runs a program at compile time: defs are inlined, `if` and `for` unrolled, and tensor operations join the graph.
#pragma once

#include "frontend/value.h"

const Value *interpret(Context *c, const Ast *expression);
// Stops after a `return`.
void run_block(Context *c, const Ast *block);
// Binds a name, the names of a tuple, or elements of a tensor.
void assign(Context *c, const Ast *target, const Value *value);
// Guards the stack. Undo it with `c->nesting--`.
void descend(Context *c, const Ast *node);

// scope.c
void set_variable(Context *c, const char *name, const Value *value);
// A variable, a const or a predefined name, or NULL.
const Value *find_name(Context *c, const char *name);
// The same, but an unknown name is an error.
const Value *look_up(Context *c, const Ast *name);
const Value *constant_value(Context *c, const Ast *constant);
// What `torch.float16` or `math.pi` means.
const Value *look_up_in_module(Context *c, const Ast *attribute);

typedef enum {
  NO_MODULE,
  MODULE_TORCH,
  MODULE_FUNCTIONAL,
  MODULE_SPECIAL,
  MODULE_LINALG,
  MODULE_MASKED,
  MODULE_WINDOWS,
  MODULE_FFT,
  MODULE_MATH,
  MODULE_NUMPY
} Namespace;

// What `torch`, `F`, `torch.nn.functional` or the like stands for, unless it is a variable.
Namespace module_of(Context *c, const Ast *node);

// functions.c: what a call's name means. One of `def` and `builtin` is set.
typedef struct {
  const char *name;
  const Ast *def;
  const struct Builtin *builtin;
  bool is_in_place; // the name has `_` added, so the result goes to the first argument
} Function;

// The module whose function is called, if any.
Namespace module_of_call(Context *c, const Ast *call);
Function find_function(Context *c, const Ast *call, Namespace module);
bool is_function_name(const Context *c, const char *name);

// call.c
const Value *interpret_call(Context *c, const Ast *call, int wanted_pieces);
// Applies the built-in behind an operator.
const Value *apply_operator(Context *c, const char *name, const Value *a, const Value *b);
