#include "weights/loader.h"

#include <inttypes.h>
#include <string.h>

#include "backend/signature.h"

extern const char weights_text[];

static const char *c_operator(Op op) {
  switch (op) {
  case OP_ADD: return " + ";
  case OP_SUB: return " - ";
  case OP_MUL: return " * ";
  case OP_MIN: return "fusec_min";
  case OP_MAX: return "fusec_max";
  case OP_FLOOR_DIV: return "fusec_floor_divide";
  case OP_MOD: return "fusec_remainder";
  default: return NULL;
  }
}

// Over the fields of `args`.
static const char *extent_text(Arena *arena, const Signature *signature, const Param *param, const Expr *e) {
  enum { MAX_DEPTH = 12 };
  if (expr_is_const(e)) return arena_printf(arena, "%" PRId64, e->integer);
  if (e->op == OP_ATOM) return extent_text(arena, signature, param, e->args[0]);
  if (e->op == OP_NEG) return arena_printf(arena, "(- %s)", extent_text(arena, signature, param, e->args[0]));
  EACH(field, signature->fields) {
    bool is_number = field->role == ROLE_SIZE || field->role == ROLE_SCALAR;
    if (e->op == OP_VAR && is_number && !strcmp(field->user_name, e->var->name))
      return arena_printf(arena, "%sargs->%s", field->role == ROLE_SCALAR ? "(int64_t)" : "", field->name);
  }
  const char *spelling = c_operator(e->op);
  if (!spelling || e->depth > MAX_DEPTH)
    fail_at(param->location, "--loader needs the shape of '%s' as a short formula of + - * // %% min and max",
            param->name);
  const char *text = extent_text(arena, signature, param, e->args[0]);
  for (int i = 1; i < e->count; i++) {
    const char *next = extent_text(arena, signature, param, e->args[i]);
    text = *spelling == ' ' ? arena_printf(arena, "(%s%s%s)", text, spelling, next)
                            : arena_printf(arena, "%s(%s, %s)", spelling, text, next);
  }
  return text;
}

static void print_parameter(Text *out, const Signature *signature, const Argument *field) {
  const Param *param = field->param;
  Text shape = {.arena = out->arena};
  for (int d = 0; d < param->rank; d++)
    text_join(&shape, ", ", extent_text(out->arena, signature, param, param->shape[d]));
  text_line(out, "      {&args->%s, {\"%s\", \"%s\", %d, {%s}, NULL, 0, NULL}},", field->name, param->name,
            type_name(param->storage), param->rank, param->rank ? text_string(&shape) : "0");
}

static bool is_parameter(const Graph *graph, const Param *param) {
  EACH(each, graph->params) {
    if (*each == param) return true;
  }
  return false;
}

static void print_binder(Text *out, const Fusion *fusion) {
  Signature signature = signature_of(fusion->graph);
  Text table = {.arena = out->arena};
  EACH(field, signature.fields) {
    if (field->role == ROLE_TENSOR && !field->param->is_strided && is_parameter(fusion->graph, field->param))
      print_parameter(&table, &signature, field);
  }
  if (!table.length) return;
  text_line(out, "static inline bool %s_bind_weights(%s_args *args, FusecWeights *weights) {", fusion->name,
            fusion->name);
  text_line(out, "  const FusecParameter parameters[] = {\n%s  };", text_string(&table));
  text_line(out, "  return fusec_weights_bind(weights, parameters, (int)(sizeof parameters / sizeof *parameters));");
  text_line(out, "}\n");
}

void print_weights_loader(Text *out, const Unit *unit) {
  const char *guard = header_guard(unit);
  text_printf(out, "\n%s#ifndef %s_LOADER\n#define %s_LOADER\n\n", weights_text, guard, guard);
  text_line(
      out,
      "// _bind_weights points each tensor that is null at a copy on the device. Set the inputs and sizes first.\n");
  EACH(fusion, unit->fusions) print_binder(out, fusion);
  text_line(out, "#endif");
}
