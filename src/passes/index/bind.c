// Gives a variable to each value that is used twice, is long, or has a name, in the outermost block that can compute
// it.
#include <string.h>

#include "passes/index/lowering.h"

enum { LONGEST_INLINE = 12 };

typedef struct Frame Frame;
struct Frame {
  Frame *outer;
  int depth;
  Map homes;  // expression -> the Frame that it belongs in, as seen from this one
  Map values; // expression -> Value, for those that belong here
  Block *rewritten;
};

typedef struct {
  int uses;
  Expr *result;
  int size; // of the result, as printed
} Value;

typedef struct {
  KernelBuilder *builder;
  Map frames;   // Block -> Frame
  Map binders;  // variable or Array -> the Frame that declares it
  Map params;   // variable -> KernelParam
  Map derived;  // the set of the variables that are named after others
  Frame *floor; // a region's values stay inside it
} Binder;

static Frame *home_of(Binder *binder, Frame *frame, Expr *e) {
  Frame *home = map_get(&frame->homes, e);
  if (home) return home;
  bool names_array = e->op == OP_ELEMENT || e->op == OP_RESULT;
  home = map_get(&binder->binders, names_array ? (void *)e->node : e);
  if (!home || home->depth < binder->floor->depth) home = binder->floor;
  for (int i = 0; i < e->count; i++) {
    Frame *inner = home_of(binder, frame, e->args[i]);
    if (inner->depth > home->depth) home = inner;
  }
  map_put(&frame->homes, e, home);
  return home;
}

static Value *value_of(Binder *binder, Frame *frame, Expr *e) {
  Map *values = &home_of(binder, frame, e)->values;
  if (!map_get(values, e)) map_put(values, e, NEW(binder->builder->arena, Value));
  return map_get(values, e);
}

static void name_terms(Binder *binder, Expr *offset, const char *role) {
  Map *roles = &binder->builder->roles;
  if (map_get(roles, offset) || (offset->op != OP_ADD && offset->op != OP_MUL && offset->op != OP_CONVERT)) return;
  map_put(roles, offset, (void *)role);
  for (int i = 0; i < offset->count; i++) name_terms(binder, offset->args[i], role);
}

// The terms of an offset are named for the first pointer that they are added to.
static void name_offsets(Binder *binder, ExprList operands) {
  for (int i = 0; i + 1 < operands.count; i++) {
    const Expr *operand = operands.items[i];
    const KernelParam *param = map_get(&binder->params, operand);
    bool is_shared = operand->op == OP_ELEMENT && !operand->count && array_of(operand)->is_shared;
    if (!is_shared && !(param && param->is_pointer)) continue;
    const char *pointer = is_shared ? operand->node->name : operand->var->name;
    name_terms(binder, operands.items[i + 1], arena_printf(binder->builder->arena, "%s_at", pointer));
  }
}

static void count_uses(Binder *binder, Frame *frame, Expr *e) {
  if (!e->count || value_of(binder, frame, e)->uses++) return;
  if (e->op == OP_FETCH) name_offsets(binder, (ExprList){e->args, e->count, 0});
  for (int i = 0; i < e->count; i++) count_uses(binder, frame, e->args[i]);
}

static bool is_trivial(const Expr *e) {
  return e->op == OP_ELEMENT || e->op == OP_RESULT ||
         (e->op == OP_CONVERT && e->type <= TYPE_I64 && e->args[0]->type <= TYPE_I64 && e->type == e->storage &&
          !e->args[0]->count);
}

static bool is_about_indices(const Expr *condition) {
  while (condition->type == TYPE_BOOL && condition->count) condition = condition->args[0];
  return condition->type == TYPE_INDEX || condition->type == TYPE_INDEX32;
}

static const char *role_by_operation(const Expr *e) {
  if (e->type == TYPE_BOOL) return is_about_indices(e) ? "inside" : "condition";
  switch (e->op) {
  case OP_ADD:
  case OP_FMA: return "total";
  case OP_SUB: return "difference";
  case OP_MUL: return "product";
  case OP_DIV:
  case OP_FAST_DIV:
  case OP_FLOOR_DIV: return "quotient";
  case OP_NEG: return "negated";
  case OP_SELECT: return "chosen";
  case OP_CONVERT: return "converted";
  case OP_SHUFFLE: return "shuffled";
  default: return type_is_float(e->type) ? "value" : "bits";
  }
}

// The name of the one coordinate that an index is made of, besides sizes; NULL for any other index.
static const char *coordinate_in(const Binder *binder, Expr *index) {
  const Expr *found = NULL;
  ExprList parts = expr_parts(index);
  EACH(part, parts) {
    if ((*part)->op != OP_VAR || map_get(&binder->params, *part)) continue;
    if (found || map_get(&binder->derived, *part)) return NULL;
    found = *part;
  }
  return found ? found->var->name : NULL;
}

// As `step_offset` for `step * 128`.
static const char *name_of_index(const Binder *binder, Expr *index) {
  const char *coordinate = coordinate_in(binder, index);
  while (index->op == OP_CONVERT) index = index->args[0];
  const char *role = index->op == OP_MUL                                     ? "offset"
                     : index->op == OP_QUOTIENT || index->op == OP_PLAIN_DIV ? "quotient"
                     : index->op == OP_PLAIN_MOD || index->op == OP_SUB      ? "remainder"
                     : index->op == OP_MIN || index->op == OP_MAX            ? "clamped"
                     : index->op == OP_ADD                                   ? "position"
                                                                             : "index";
  return coordinate ? arena_printf(binder->builder->arena, "%s_%s", coordinate, role) : role;
}

// NULL where it has neither a name nor a role.
static const char *name_for(Binder *binder, const Expr *e) {
  const char *name = map_get(&binder->builder->names, e);
  if (!name) name = map_get(&binder->builder->roles, e);
  if (!name) return NULL;
  EACH(param, binder->builder->kernel->params) {
    if (!strcmp(param->variable->var->name, name)) return arena_printf(binder->builder->arena, "%s_value", name);
  }
  return name;
}

static Expr *bound(Binder *binder, Frame *frame, Expr *e, bool is_whole_operand, int *size) {
  KernelBuilder *builder = binder->builder;
  Value *value = e->count ? value_of(binder, frame, e) : NULL;
  if (!value || value->result) {
    *size += value ? value->size : 1;
    return value ? value->result : e;
  }
  Expr **args = NEW_ARRAY(builder->arena, Expr *, e->count);
  value->size = 1;
  for (int i = 0; i < e->count; i++) args[i] = bound(binder, frame, e->args[i], false, &value->size);
  value->result = expr_rebuild(e, e->count, args);
  if (e->op == OP_ELEMENT || e->op == OP_RESULT) value->size = 2;
  Frame *home = home_of(binder, frame, e);
  bool stands_alone = is_whole_operand && home == frame;
  bool is_costly_invariant = home != frame && e->op >= OP_DIV && e->op <= OP_ATAN2;
  bool deserves_name = map_get(&builder->names, e) || value->size > LONGEST_INLINE || is_costly_invariant;
  // A shuffle needs every lane, so it cannot wait behind a selection.
  if (e->op == OP_SHUFFLE || (!is_trivial(value->result) && (value->uses > 1 || (deserves_name && !stands_alone)))) {
    Stmt let = {.kind = STMT_LET};
    const char *given = name_for(binder, e);
    const char *name = given                    ? given
                       : type_is_index(e->type) ? name_of_index(binder, value->result)
                                                : role_by_operation(e);
    let.target = expr_variable(builder->pool, e->type, (Var){.kind = VAR_LOCAL, .name = name, .dimension = -1});
    if (!map_get(&builder->names, e)) map_put(&binder->derived, let.target, e);
    PUSH(builder->arena, &let.operands, value->result);
    PUSH(builder->arena, &home->rewritten->statements, let);
    *value = (Value){value->uses, let.target, 1};
  }
  *size += value->size;
  return value->result;
}

static void visit_block(Binder *binder, Frame *outer, const Stmt *owner, Block *block, bool rewrites) {
  Arena *arena = binder->builder->arena;
  if (!rewrites) {
    Frame fresh = {outer, outer ? outer->depth + 1 : 0, {.arena = arena}, {.arena = arena}, NEW(arena, Block)};
    map_put(&binder->frames, block, arena_copy(arena, &fresh, sizeof fresh));
  }
  Frame *frame = map_get(&binder->frames, block), *floor = binder->floor;
  if (!owner || (owner->comment && owner->kind != STMT_FOR)) binder->floor = frame;
  if (owner && owner->kind == STMT_FOR) map_put(&binder->binders, owner->target, frame);
  EACH(each, block->statements) {
    Stmt statement = *each;
    if (statement.array) map_put(&binder->binders, statement.array, frame);
    if (statement.array && statement.target) continue; // see `mark_changing`
    if (!rewrites && statement.kind == STMT_CALL) name_offsets(binder, statement.operands);
    Expr *target = statement.target;
    Expr **indices = target ? arena_copy(arena, target->args, sizeof(Expr *) * (size_t)target->count) : NULL;
    for (int i = 0; i < statement.operands.count + (target ? target->count : 0); i++) {
      Expr **operand =
          i < statement.operands.count ? &statement.operands.items[i] : &indices[i - statement.operands.count];
      if (rewrites)
        *operand = bound(binder, frame, *operand, true, &(int){0});
      else
        count_uses(binder, frame, *operand);
    }
    if (target) statement.target = expr_rebuild(target, target->count, indices);
    if (statement.body && statement.kind != STMT_ELSE) visit_block(binder, frame, each, statement.body, rewrites);
    // Nothing may come between an `if` and its `else`.
    bool has_else = each + 1 < block->statements.items + block->statements.count && each[1].kind == STMT_ELSE;
    if (has_else) visit_block(binder, frame, each + 1, each[1].body, rewrites);
    if (rewrites && (!statement.body || statement.body->statements.count || has_else))
      PUSH(arena, &frame->rewritten->statements, statement);
  }
  if (rewrites) *block = *frame->rewritten;
  binder->floor = floor;
}

void bind_values(KernelBuilder *builder) {
  Map empty = {.arena = builder->arena};
  Binder binder = {.builder = builder, .frames = empty, .binders = empty, .params = empty, .derived = empty};
  EACH(param, builder->kernel->params) map_put(&binder.params, param->variable, param);
  visit_block(&binder, NULL, NULL, builder->kernel->body, false);
  visit_block(&binder, NULL, NULL, builder->kernel->body, true);
}
