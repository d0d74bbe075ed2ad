// Writes an operand out at each place of a run, and gathers the elements that lie side by side into vectors.
//
//   (k % 2 == 0 ? w[k // 2] & 15 : w[k // 2] >> 4) * s[k // 128]     at k = 32 * run + 0 ... 31
//
// reads w[16 * run + 0 ... 15], which is one vector, and s[run // 4].
#include "passes/schedule/tiles/direct.h"

#include "passes/schedule/fuse/product_operands.h"
#include "passes/schedule/tiles/runs.h"

// Of a tensor or of a buffer, at `base + place`.
typedef struct {
  Expr *access, *base, *mask;
  int64_t place;
  bool is_taken;
} Fetch;

typedef VEC(Fetch) Fetches;

static bool is_access(const Expr *e) { return e->op == OP_READ || e->op == OP_LOAD; }

// As an entry of a table of levels does, which must then wait for its code.
static bool follows_another_access(const Expr *access, const Expr *run) {
  for (int i = 0; i < access->count; i++) {
    ExprList parts = expr_parts(access->args[i]);
    EACH(part, parts) {
      if (is_access(*part) && mentions(*part, run)) return true;
    }
  }
  return false;
}

static Fetch fetch_of(Facts *facts, Expr *access) {
  bool is_load = access->op == OP_LOAD;
  Expr *offset = simplify_expr(facts, is_load ? access->args[0] : row_major_offset(access));
  int64_t place = constant_term(offset);
  return (Fetch){access, simplify_expr(facts, expr_with_int(OP_SUB, offset, place)), is_load ? access->args[1] : NULL,
                 place, false};
}

// NULL unless one that no vector has taken lies so far behind `first`.
static Fetch *neighbour(const Fetches *fetches, const Fetch *first, int distance) {
  EACH(other, *fetches) {
    if (!other->is_taken && other->access->node == first->access->node && other->base == first->base &&
        other->mask == first->mask && other->place == first->place + distance)
      return other;
  }
  return NULL;
}

static bool is_aligned(Planner *planner, Facts *facts, const Fetch *first, int width) {
  Expr *offset = simplify_expr(facts, expr_with_int(OP_ADD, first->base, first->place));
  if (first->access->op == OP_READ) return facts_divisor(facts, offset) % width == 0;
  return assume_aligned(planner, buffer_of_load(first->access), &(ExprList){&offset, 1, 0}, width, ALIGNMENT_VITAL);
}

static RunLoad take_vector(Planner *planner, Facts *facts, const Fetches *fetches, const Fetch *first) {
  Expr *access = first->access;
  RunLoad load = {.storage = access->op == OP_LOAD ? buffer_of_load(access)->storage : exact_storage(access)};
  int width = 1;
  while (width * type_bytes(load.storage) < VECTOR_BYTES && neighbour(fetches, first, width)) width++;
  while (width & (width - 1) || (width > 1 && !is_aligned(planner, facts, first, width))) width--;
  for (int i = 0; i < width; i++) {
    Fetch *next = neighbour(fetches, first, i);
    next->is_taken = true;
    PUSH(planner->arena, &load.elements, next->access);
  }
  return load;
}

DirectOperand *direct_operand(Planner *planner, Facts *facts, Expr *operand, Counter depth, int run) {
  Expr *which = run_number(planner);
  facts = facts_with(facts, (Counter){which, on_sizes(planner, expr_with_int(OP_FLOOR_DIV, depth.extent, run))});
  DirectOperand *direct = NEW(planner->arena, DirectOperand);
  direct->whole = operand;
  for (int i = 0; i < run; i++) {
    Expr *place = expr_with_int(OP_ADD, expr_with_int(OP_MUL, which, run), i);
    PUSH(planner->arena, &direct->values, with_value(facts, operand, depth.variable, place));
  }
  Fetches fetches = {0};
  ExprList parts = expr_parts_of(&direct->values);
  EACH(part, parts) {
    if (is_access(*part) && !follows_another_access(*part, which))
      PUSH(planner->arena, &fetches, fetch_of(facts, *part));
  }
  EACH(fetch, fetches) {
    while (!fetch->is_taken) {
      const Fetch *first = fetch;
      for (const Fetch *earlier; (earlier = neighbour(&fetches, first, -1));) first = earlier;
      PUSH(planner->arena, &direct->loads, take_vector(planner, facts, &fetches, first));
    }
  }
  return direct;
}
