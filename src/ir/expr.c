#include "ir/expr.h"

#include <assert.h>
#include <stdio.h>

// The prover asks for these constants all the time.
enum { SMALL_INDEX = 64 };

// With the hash at hand, a probe that misses does not touch the expression.
typedef struct {
  uint64_t hash;
  Expr *expr;
} Slot;

struct Pool {
  Arena *arena;
  Slot *table;
  size_t count, capacity;
  int last_id, first_local_id;
  uint64_t walks;
  ExprList walked; // room for a walk, so that only its result takes new memory
  Map locals;
  Expr *axes[MAX_AXES];
  Expr *small_indices[2 * SMALL_INDEX + 1];
};

Pool *pool_new(Arena *arena) {
  Pool *pool = NEW(arena, Pool);
  pool->arena = pool->locals.arena = arena;
  pool->capacity = 1024;
  pool->table = NEW_ARRAY(arena, Slot, pool->capacity);
  for (int d = 0; d < MAX_AXES; d++)
    pool->axes[d] =
        expr_variable(pool, TYPE_INDEX, (Var){.kind = VAR_AXIS, .name = arena_printf(arena, "i%d", d), .dimension = d});
  return pool;
}

Arena *pool_arena(const Pool *pool) { return pool->arena; }
int pool_next_id(Pool *pool) { return ++pool->last_id; }

const Pool *pool_enter_scratch(Pool *pool, Arena *scratch) {
  const Pool *before = arena_copy(scratch, pool, sizeof *pool);
  pool->arena = scratch;
  pool->table = arena_copy(scratch, pool->table, sizeof(Slot) * pool->capacity);
  pool->locals = (Map){.arena = scratch, .base = &before->locals};
  return before;
}

void pool_leave_scratch(Pool *pool, const Pool *before) {
  Pool restored = *before;
  restored.last_id = pool->last_id;
  restored.first_local_id = pool->first_local_id;
  restored.walks = pool->walks;
  *pool = restored;
}

const char *op_name(Op op) {
  static const char *const names[] = {
#define OP(enumerator, name, operands) name,
#include "ir/ops.def"
#undef OP
  };
  return names[op];
}

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
  return hash ^ (hash >> 29);
}

static bool points_at_node(Op op) { return op >= OP_READ && op <= OP_RESULT; }

static int payload_id(const Expr *e) { return e->op == OP_VAR ? e->var->id : points_at_node(e->op) ? e->node->id : 0; }

static uint64_t hash_of(const Expr *e) {
  uint64_t hash = mix(mix(mix(mix(1, e->op), e->type), e->storage), (uint64_t)e->field);
  hash = mix(hash, (uint64_t)(e->op == OP_CONST ? e->integer : payload_id(e)));
  for (int i = 0; i < e->count; i++) hash = mix(hash, e->args[i]->hash);
  return hash;
}

static void derive(Expr *e) {
  e->newest = payload_id(e);
  e->depth = 0;
  e->on_host = e->op == OP_VAR ? e->var->kind < VAR_AXIS : e->op < OP_READ || e->op > OP_SHUFFLE;
  for (int i = 0; i < e->count; i++) {
    const Expr *arg = e->args[i];
    e->on_host &= arg->on_host;
    if (arg->newest > e->newest) e->newest = arg->newest;
    if (arg->depth >= e->depth) e->depth = arg->depth + 1;
  }
}

static bool same(const Expr *a, const Expr *b) {
  if (a->op != b->op || a->type != b->type || a->storage != b->storage || a->field != b->field ||
      a->integer != b->integer || a->count != b->count)
    return false;
  for (int i = 0; i < a->count; i++)
    if (a->args[i] != b->args[i]) return false;
  return true;
}

// Where `e` is, or belongs.
static Slot *slot_of(const Pool *pool, uint64_t hash, const Expr *e) {
  for (size_t at = hash;; at++) {
    Slot *slot = &pool->table[at & (pool->capacity - 1)];
    if (!slot->expr || (slot->hash == hash && same(slot->expr, e))) return slot;
  }
}

static void grow(Pool *pool) {
  const Slot *old = pool->table;
  size_t old_capacity = pool->capacity;
  pool->table = NEW_ARRAY(pool->arena, Slot, 4 * old_capacity); // first, as the arena's limit may end it here
  pool->capacity *= 4;
  for (size_t i = 0; i < old_capacity; i++)
    if (old[i].expr) *slot_of(pool, old[i].hash, old[i].expr) = old[i];
}

Expr *expr_intern(Pool *pool, Expr prototype) {
  uint64_t hash = hash_of(&prototype);
  Slot *slot = slot_of(pool, hash, &prototype);
  if (slot->expr) return slot->expr;
  Expr *e = arena_copy(pool->arena, &prototype, sizeof prototype);
  e->pool = pool;
  e->hash = hash;
  e->last_walk = 0;
  e->args = arena_copy(pool->arena, e->args, sizeof(Expr *) * (size_t)e->count);
  derive(e);
  *slot = (Slot){hash, e};
  if (4 * ++pool->count > 3 * pool->capacity) grow(pool);
  return e;
}

Expr *expr_rebuild(const Expr *like, int count, Expr **args) {
  Expr prototype = *like;
  prototype.count = count;
  prototype.args = args;
  return expr_intern(like->pool, prototype);
}

Expr *expr_integer(Pool *pool, Type type, int64_t value) {
  if (type_is_float(type)) return expr_real(pool, type, (double)value);
  if (type == TYPE_I32) value = (int32_t)value;
  if (type == TYPE_BOOL) value = value != 0;
  return expr_intern(pool, (Expr){.op = OP_CONST, .type = type, .integer = value});
}

Expr *expr_index(Pool *pool, int64_t value) {
  if (value < -SMALL_INDEX || value > SMALL_INDEX) return expr_integer(pool, TYPE_INDEX, value);
  Expr **cached = &pool->small_indices[value + SMALL_INDEX];
  if (!*cached) *cached = expr_integer(pool, TYPE_INDEX, value);
  return *cached;
}

Expr *expr_bool(Pool *pool, bool value) { return expr_integer(pool, TYPE_BOOL, value); }

Expr *expr_real(Pool *pool, Type type, double value) {
  return expr_intern(pool, (Expr){.op = OP_CONST, .type = type, .real = type == TYPE_F32 ? (float)value : value});
}

Expr *expr_variable(Pool *pool, Type type, Var var) {
  var.id = pool_next_id(pool);
  return expr_intern(pool, (Expr){.op = OP_VAR, .type = type, .var = arena_copy(pool->arena, &var, sizeof var)});
}

Expr *expr_local(Pool *pool, int number, Type type, const char *name, int dimension) {
  assert(number < MAX_LOCALS);
  if (!pool->first_local_id) {
    pool->first_local_id = pool->last_id + 1;
    pool->last_id += MAX_LOCALS;
  }
  char text[128];
  int length = snprintf(text, sizeof text, "%d %d %d %.64s", number, type, dimension, name);
  const void *key = map_key_of(text, (size_t)length);
  if (!map_get(&pool->locals, key)) {
    Var var = {.kind = VAR_LOCAL, .name = name, .id = pool->first_local_id + number, .dimension = dimension};
    map_put(&pool->locals, key,
            expr_intern(pool, (Expr){.op = OP_VAR, .type = type, .var = arena_copy(pool->arena, &var, sizeof var)}));
  }
  return map_get(&pool->locals, key);
}

Expr *expr_axis(Pool *pool, int dimension) {
  assert(dimension < MAX_AXES);
  return pool->axes[dimension];
}

static Type result_type(Op op, int count, Expr **args) {
  if (op == OP_SELECT) return args[count - 1]->type;
  if (op == OP_PHILOX) return TYPE_I32;
  return op >= OP_LT && op <= OP_IS_INF ? TYPE_BOOL : args[0]->type;
}

Expr *expr_op(Op op, int count, Expr **args) {
  Type type = result_type(op, count, args);
  return expr_intern(args[0]->pool, (Expr){.op = op, .type = type, .count = count, .args = args});
}

Expr *expr_unary(Op op, Expr *a) { return expr_op(op, 1, &a); }
Expr *expr_binary(Op op, Expr *a, Expr *b) { return expr_op(op, 2, (Expr *[]){a, b}); }
Expr *expr_with_int(Op op, Expr *a, int64_t b) { return expr_binary(op, a, expr_integer(a->pool, a->type, b)); }

Expr *expr_select(Expr *condition, Expr *if_true, Expr *if_false) {
  return expr_op(OP_SELECT, 3, (Expr *[]){condition, if_true, if_false});
}

static Expr *conversion(Op op, Type type, Type storage, Expr *a) {
  return expr_intern(a->pool, (Expr){.op = op, .type = type, .storage = storage, .count = 1, .args = &a});
}

Expr *expr_convert(Expr *a, Type storage) {
  return a->type == storage ? a : conversion(OP_CONVERT, type_computed_as(storage), storage, a);
}

Expr *expr_bits(Op to_or_from, Expr *a, Type storage) {
  Type word = type_bytes(storage) == 8 ? TYPE_I64 : TYPE_I32;
  return conversion(to_or_from, to_or_from == OP_TO_BITS ? word : type_computed_as(storage), storage, a);
}

int expr_compare(const Expr *a, const Expr *b) {
  if (a->newest != b->newest) return a->newest < b->newest ? -1 : 1;
  if (a->depth != b->depth) return a->depth < b->depth ? -1 : 1;
  if (a->op == OP_CONST && b->op == OP_CONST && a->integer != b->integer) return a->integer < b->integer ? -1 : 1;
  return (a->hash > b->hash) - (a->hash < b->hash);
}

Expr *expr_substitute(Expr *e, Map *replacements) {
  Expr *result = map_get(replacements, e);
  if (result) return result;
  if (!e->count) return e;
  Expr *few[4];
  Expr **args = e->count <= COUNT_OF(few) ? few : NEW_ARRAY(replacements->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = expr_substitute(e->args[i], replacements);
  result = expr_rebuild(e, e->count, args);
  map_put(replacements, e, result);
  return result;
}

void expr_collect(Expr *e, Map *seen, ExprList *found) {
  if (map_get(seen, e)) return;
  map_put(seen, e, e);
  for (int i = 0; i < e->count; i++) expr_collect(e->args[i], seen, found);
  PUSH(seen->arena, found, e);
}

int expr_list_find(const ExprList *list, const Expr *e) {
  for (int i = 0; i < list->count; i++)
    if (list->items[i] == e) return i;
  return -1;
}

void expr_list_add_once(ExprList *list, Expr *e) {
  if (expr_list_find(list, e) < 0) PUSH(e->pool->arena, list, e);
}

static void add_parts(Expr *e, ExprList *parts) {
  if (e->last_walk == e->pool->walks) return;
  e->last_walk = e->pool->walks;
  for (int i = 0; i < e->count; i++) add_parts(e->args[i], parts);
  PUSH(e->pool->arena, parts, e);
}

ExprList expr_parts_of(const ExprList *roots) {
  if (!roots->count) return (ExprList){0};
  Pool *pool = roots->items[0]->pool;
  pool->walks++;
  pool->walked.count = 0;
  EACH(root, *roots) add_parts(*root, &pool->walked);
  int count = pool->walked.count;
  return (ExprList){arena_copy(pool->arena, pool->walked.items, sizeof(Expr *) * (size_t)count), count, count};
}

ExprList expr_parts(Expr *e) { return expr_parts_of(&(ExprList){&e, 1, 1}); }
