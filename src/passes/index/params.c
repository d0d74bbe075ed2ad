#include "passes/index/params.h"

#include <math.h>
#include <stdlib.h>

#include "passes/every_step.h"

enum { SMALL_FACTOR = 64 };

Expr *on_host(KernelBuilder *builder, Expr *e) {
  return simplify_expr(builder->facts, expr_substitute(e, &builder->variant->derived));
}

// The guard's limits are kept out of the facts, each of which would cost the prover its memos.
bool fits_32_bits(KernelBuilder *builder, Expr *e) {
  ScheduledVariant *variant = builder->variant;
  e = on_host(builder, e);
  Interval range = facts_interval(builder->facts, e);
  if (range.low >= -GUARDED && range.high <= GUARDED) return true;
  if (variant->is_general || range.low > GUARDED || range.high < -GUARDED) return false;
  // The guard is tested once for all the steps of a loop.
  if (innermost_counter(e)) {
    Expr *most = most_in_any_step(variant->graph, builder->facts, e);
    return most && range.low >= -GUARDED && fits_32_bits(builder, most);
  }
  if (range.high > GUARDED) expr_list_add_once(&variant->guard, expr_with_int(OP_LE, e, GUARDED));
  if (range.low < -GUARDED) expr_list_add_once(&variant->guard, expr_at_most(expr_index(builder->pool, -GUARDED), e));
  return true;
}

static Expr *add_param(KernelBuilder *builder, const char *name, Type type, Expr *argument, KernelParam param) {
  param.variable = expr_variable(builder->pool, type, (Var){.kind = VAR_LOCAL, .name = name, .dimension = -1});
  PUSH(builder->arena, &builder->kernel->params, param);
  PUSH(builder->arena, &builder->step->arguments, argument);
  return param.variable;
}

Expr *address_of(KernelBuilder *builder, const Buffer *buffer) {
  Expr *address = expr_substitute(buffer->address, &builder->variant->derived);
  return address == buffer->address ? address : simplify_expr(builder->variant->facts, address);
}

Expr *pointer_to(KernelBuilder *builder, const Buffer *buffer, bool is_written) {
  const void *key = buffer->param ? (const void *)buffer->address : buffer;
  if (!map_get(&builder->pointers, key)) {
    Expr *address = address_of(builder, buffer);
    if (buffer->elements)
      name_role(builder, buffer->elements, arena_printf(builder->arena, "%s_elements", buffer->node.name));
    map_put(&builder->pointers, key,
            add_param(builder, buffer->node.name, TYPE_INDEX, address,
                      (KernelParam){.is_pointer = true, .pointee = buffer->storage}));
  }
  Expr *variable = map_get(&builder->pointers, key);
  EACH(param, builder->kernel->params) param->is_written |= is_written && param->variable == variable;
  return variable;
}

// Spells an expression of up to `room` operands, or gives NULL.
static const char *spelled(Arena *arena, const Expr *e, int room) {
  if (e->op == OP_CONVERT) return spelled(arena, e->args[0], room);
  if (e->op == OP_VAR && e->var->kind == VAR_STRIDE)
    return arena_printf(arena, "%s_stride%d", e->var->param->name, e->var->dimension);
  if (e->op == OP_VAR) return e->var->name;
  if (expr_is_const(e)) {
    double value = type_is_float(e->type) ? e->real : (double)e->integer;
    if (!(fabs(value) < 1e6) || value != floor(value)) return NULL;
    return arena_printf(arena, "%s%d", value < 0 ? "minus_" : "", abs((int)value));
  }
  const char *joint = e->op == OP_MUL                            ? "_x_"
                      : e->op == OP_ADD                          ? "_plus_"
                      : e->op == OP_SUB                          ? "_minus_"
                      : e->op == OP_FLOOR_DIV || e->op == OP_DIV ? "_over_"
                                                                 : NULL;
  if (!joint || room < e->count) return NULL;
  const char *text = NULL;
  for (int i = 0; i < e->count; i++) {
    int turned = e->op == OP_MUL && expr_is_const(e->args[0]) ? (i + 1) % e->count : i;
    const char *part = spelled(arena, e->args[turned], room - e->count + 1);
    if (!part) return NULL;
    bool subtracts = e->op == OP_ADD && expr_is_const(e->args[turned]) && *part == 'm';
    text = text ? arena_printf(arena, "%s%s%s", text, subtracts ? "_" : joint, part) : part;
  }
  return text;
}

void name_role(KernelBuilder *builder, Expr *value, const char *role) {
  value = on_host(builder, value);
  if (!map_get(&builder->roles, value)) map_put(&builder->roles, value, (void *)role);
}

const char *param_name(KernelBuilder *builder, Expr *value) {
  const char *name = spelled(builder->arena, value, 3);
  return name ? name : map_get(&builder->roles, value);
}

// As `size_from_M_N`, after the first arguments that it is worked out from.
static const char *name_by_arguments(Arena *arena, Expr *value, Type type) {
  const char *name = type_is_float(type) ? "factor_from" : type == TYPE_BOOL ? "flag_from" : "size_from";
  ExprList parts = expr_parts(value);
  int named = 0;
  EACH(part, parts) {
    if ((*part)->op == OP_VAR && named++ < 2) name = arena_printf(arena, "%s_%s", name, spelled(arena, *part, 1));
  }
  return name;
}

Expr *scalar_param(KernelBuilder *builder, Expr *value, Type type, const char *name) {
  // What is narrow under one region's guard need not be under the next one's.
  const Expr *known = map_get(&builder->scalars, value);
  if (!known || (known->type == TYPE_INDEX32 && type == TYPE_INDEX)) {
    if (!name) name = map_get(&builder->names, value);
    if (!name) name = param_name(builder, value);
    if (name && *name >= '0' && *name <= '9')
      name = arena_printf(builder->arena, "%s%s", name[0] == '1' && name[1] == '_' ? "one" : "n",
                          name + (name[0] == '1' && name[1] == '_'));
    if (!name) name = name_by_arguments(builder->arena, value, type);
    map_put(&builder->scalars, value, add_param(builder, name, type, value, (KernelParam){0}));
  }
  return map_get(&builder->scalars, value);
}

bool may_be_huge(KernelBuilder *builder, Expr *e) {
  ExprList terms = operands_of(OP_ADD, e);
  EACH(term, terms) {
    ExprList factors = operands_of(OP_MUL, *term);
    bool is_scaled =
        factors.count == 2 && expr_is_const(factors.items[0]) && llabs(factors.items[0]->integer) <= SMALL_FACTOR;
    if (factors.count > 1 && !is_scaled) return facts_interval(builder->facts, e).high > GUARDED;
  }
  return false;
}
