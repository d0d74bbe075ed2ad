#include "backend/signature.h"

#include <string.h>

ParamList params_and_outputs(const Graph *graph) {
  Arena *arena = pool_arena(graph->pool);
  ParamList all = {0};
  EACH(param, graph->params) PUSH(arena, &all, *param);
  EACH(output, graph->outputs) {
    if (!output->param->is_in_place) PUSH(arena, &all, output->param);
  }
  return all;
}

bool is_integer_scalar(const Param *param) {
  return !param->is_tensor && (param->storage == TYPE_I32 || param->storage == TYPE_I64);
}

static const char *scalar_type(Type type) {
  switch (type) {
  case TYPE_BOOL: return "bool ";
  case TYPE_I32: return "int32_t ";
  case TYPE_F32: return "float ";
  case TYPE_F64: return "double ";
  default: return "int64_t ";
  }
}

// Users' names that are safe are taken first, so that no renamed or derived one displaces them.
static void name_arguments(Arena *arena, Names *names, ArgumentList arguments) {
  EACH(argument, arguments) {
    const char *wanted = argument->user_name;
    if (argument->name || argument->role == ROLE_STRIDES || name_is_taken(names, wanted)) continue;
    if (!strcmp(safe_field_name(arena, wanted), wanted)) argument->name = take_name(names, wanted);
  }
  EACH(argument, arguments) {
    if (argument->name) continue;
    const char *wanted =
        arena_printf(arena, "%s%s", argument->user_name, argument->role == ROLE_STRIDES ? "_strides" : "");
    argument->name = take_name(names, safe_field_name(arena, wanted));
  }
}

static ArgumentList fields_of(const Graph *graph, Names *names) {
  Arena *arena = pool_arena(graph->pool);
  ArgumentList fields = {0};
  ParamList params = params_and_outputs(graph);
  for (int i = 0; i < params.count; i++) {
    const Param *param = params.items[i];
    const char *pointer = i >= graph->params.count || param->is_in_place ? "void *" : "const void *";
    if (param->is_tensor)
      PUSH(arena, &fields, (Argument){ROLE_TENSOR, pointer, param->name, .param = param});
    else
      PUSH(arena, &fields, (Argument){ROLE_SCALAR, scalar_type(param->storage), param->name, .param = param});
    if (param->is_strided)
      PUSH(arena, &fields, (Argument){ROLE_STRIDES, "const int64_t *", param->name, .param = param});
  }
  EACH(size, graph->sizes) PUSH(arena, &fields, (Argument){ROLE_SIZE, "int64_t ", .user_name = (*size)->var->name});
  PUSH(arena, &fields, (Argument){ROLE_WORKSPACE, "void *", .name = take_name(names, "workspace")});
  PUSH(arena, &fields, (Argument){ROLE_WORKSPACE_BYTES, "size_t ", .name = take_name(names, "workspace_bytes")});
  PUSH(arena, &fields, (Argument){ROLE_STREAM, "void *", .name = take_name(names, "stream")});
  name_arguments(arena, names, fields);
  return fields;
}

Signature signature_of(const Graph *graph) {
  Arena *arena = pool_arena(graph->pool);
  Names names = names_new(arena);
  Signature signature = {.fields = fields_of(graph, &names)};
  EACH(field, signature.fields) {
    if (field->role != ROLE_WORKSPACE_BYTES) PUSH(arena, &signature.launch, *field);
    if (field->role == ROLE_SIZE) PUSH(arena, &signature.query, *field);
  }
  EACH(field, signature.fields) {
    if (field->role == ROLE_SCALAR && is_integer_scalar(field->param)) PUSH(arena, &signature.query, *field);
  }
  EACH(output, graph->outputs) {
    const Param *param = output->param;
    if (param->is_in_place) continue;
    const char *name = take_name(&names, safe_field_name(arena, arena_printf(arena, "%s_shape", param->name)));
    PUSH(arena, &signature.query, (Argument){ROLE_SHAPE, "int64_t *", param->name, name, param});
  }
  PUSH(arena, &signature.query, (Argument){ROLE_WORKSPACE_BYTES, "size_t *", .name = "workspace_bytes"});
  return signature;
}

const char *argument_declaration(Arena *arena, const Argument *argument, const char *name) {
  if (argument->role == ROLE_SHAPE && argument->param->rank)
    return arena_printf(arena, "int64_t %s[%d]", name, argument->param->rank);
  return arena_printf(arena, "%s%s", argument->type, name);
}

void print_args_struct(Text *out, const Fusion *fusion, const Signature *signature) {
  text_line(out, "typedef struct %s_args {", fusion->name);
  EACH(field, signature->fields) text_line(out, "  %s%s;", field->type, field->name);
  text_line(out, "} %s_args;", fusion->name);
}
