// A fusion's C interface: the arguments of its functions, and their names.
#pragma once

#include "backend/backend.h"
#include "backend/identifiers.h"

typedef enum {
  ROLE_TENSOR,
  ROLE_STRIDES,
  ROLE_SCALAR,
  ROLE_SIZE,
  ROLE_SHAPE,
  ROLE_WORKSPACE,
  ROLE_WORKSPACE_BYTES,
  ROLE_STREAM,
} Role;

typedef struct {
  Role role;
  const char *type;      // with its trailing space or star
  const char *user_name; // of the parameter or size that it belongs to
  const char *name;      // in the header
  const Param *param;
} Argument;

typedef VEC(Argument) ArgumentList;

typedef struct {
  ArgumentList query, launch;
  ArgumentList fields; // of `_args`: those of `launch`, and the workspace's size
} Signature;

typedef VEC(const Param *) ParamList;

// The parameters, then the outputs that are not in place.
ParamList params_and_outputs(const Graph *graph);
bool is_integer_scalar(const Param *param);
Signature signature_of(const Graph *graph);
// `int64_t y_shape[2]`
const char *argument_declaration(Arena *arena, const Argument *argument, const char *name);
void print_args_struct(Text *out, const Fusion *fusion, const Signature *signature);
