#include "passes/schedule/accesses.h"

#include <stdlib.h>

#include "target/instructions.h"

enum { LONGEST_STEP = 4 };

static void insert_by_stride(Planner *planner, Access *access, Digit *digit) {
  double stride = estimate(planner, stride_along(access, digit));
  PUSH(planner->arena, &access->order, digit);
  Digit **order = access->order.items;
  for (int i = access->order.count - 1; i && estimate(planner, stride_along(access, order[i - 1])) >= stride; i--) {
    order[i] = order[i - 1];
    order[i - 1] = digit;
  }
}

static int contiguous_digits(Planner *planner, const Access *access) {
  if (!access->order.count) return 0;
  Expr *step = stride_along(access, access->order.items[0]);
  // A stride given at launch is most often 1 along the last dimension.
  if (expr_is_const(step) ? llabs(step->integer) > LONGEST_STEP : estimate(planner, step) != 1) return 0;
  int run = 1;
  for (; run < access->order.count; run++) {
    const Digit *last = access->order.items[run - 1];
    Expr *expected = on_sizes(planner, expr_mul(stride_along(access, last), last->extent));
    Expr *stride = stride_along(access, access->order.items[run]);
    if (on_sizes(planner, stride) != expected && on_sizes(planner, expr_unary(OP_NEG, stride)) != expected) break;
  }
  return run;
}

static void add_access(Planner *planner, Accesses *accesses, const DigitList *digits, Access access) {
  access.digits = variables_in(&planner->digit_use, access.offset);
  access.bytes = type_bytes(access.buffer->storage);
  EACH(each, *digits) {
    Digit *digit = *each;
    Expr *stride = coefficient_of(planner->variant.facts, &planner->digit_use, access.offset, digit->variable);
    if (digit->is_slot && access.digits & digit->bit) stride = NULL; // so that no vector runs along it
    access.strides[digit->variable->var->dimension] = stride;
    if (!(access.digits & digit->bit)) continue;
    access.bytes *= estimate(planner, digit->extent);
    if (stride) insert_by_stride(planner, &access, digit);
  }
  // A small table that is read all over stays in the cache.
  double whole = access.buffer->elements
                     ? estimate(planner, access.buffer->elements) * type_bytes(access.buffer->storage)
                     : access.bytes;
  if (whole < access.bytes) access.bytes = whole;
  access.run = contiguous_digits(planner, &access);
  PUSH(planner->arena, accesses, access);
}

Accesses list_accesses(Planner *planner, const DigitList *digits, const StoreList *stores) {
  Accesses accesses = {0};
  EACH(store, *stores) {
    if (!store->state)
      add_access(planner, &accesses, digits,
                 (Access){.buffer = store->buffer, .offset = store->offset, .is_store = true});
  }
  ExprList all = store_expressions(planner->arena, stores);
  EACH(e, all) {
    if ((*e)->op == OP_LOAD)
      add_access(planner, &accesses, digits, (Access){.buffer = buffer_of_load(*e), .offset = (*e)->args[0]});
  }
  double most = 0;
  EACH(access, accesses) most = access->bytes > most ? access->bytes : most;
  EACH(access, accesses) access->is_major = access->digits && access->bytes * MAJOR_SHARE >= most;
  return accesses;
}

double bytes_of_buffers(Planner *planner, const Accesses *accesses) {
  double bytes = 0;
  Map counted = {.arena = planner->arena};
  EACH(access, *accesses) {
    if (!map_get(&counted, access->buffer)) bytes += access->bytes;
    map_put(&counted, access->buffer, access);
  }
  return bytes;
}

double estimated_instructions(Planner *planner, const DigitList *digits, const StoreList *stores) {
  double instructions = 0;
  ExprList all = store_expressions(planner->arena, stores);
  EACH(e, all) {
    if ((*e)->on_host || !(*e)->count || (*e)->type == TYPE_INDEX || (*e)->type == TYPE_BOOL) continue;
    double elements = 1;
    EACH(digit, *digits) {
      if ((*digit)->bit & variables_in(&planner->digit_use, *e)) elements *= estimate(planner, (*digit)->extent);
    }
    instructions += elements * instructions_for(*e);
  }
  return instructions;
}

bool is_bound_by_instructions(Planner *planner, const DigitList *digits, const StoreList *stores) {
  Accesses accesses = list_accesses(planner, digits, stores);
  return estimated_instructions(planner, digits, stores) > INSTRUCTIONS_PER_BYTE * bytes_of_buffers(planner, &accesses);
}

bool holds_a_load(Expr *index) {
  ExprList parts = expr_parts(index);
  EACH(part, parts) {
    if ((*part)->op == OP_LOAD || (*part)->op == OP_REDUCE) return true;
  }
  return false;
}

// A scattered store costs more than a scattered load, which the caches soften.
static double weight(const Access *access) {
  return access->bytes * (access->is_store ? 4.5 : 1) * (access->run ? 1 : 0.01);
}

const Access *leading_access(const Accesses *accesses) {
  const Access *best = NULL;
  EACH(access, *accesses) {
    if (access->is_major && (!best || weight(access) > weight(best))) best = access;
  }
  return best;
}
