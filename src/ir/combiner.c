#include "ir/combiner.h"

#include <math.h>

typedef struct {
  const char *name, *state;
  const char *fields[MOST_ONLINE_FIELDS + 1]; // ends with NULL
  OnlineState online;
} Description;

static const Description fixed[] = {
#define COMBINER(constant, name, state, ...) {name, state, {__VA_ARGS__}, {0}},
#include "ir/combiners.def"
#undef COMBINER
};

// Online states are interned, as symbols are, so that a combiner is a number that compares with `==` and outlives any
// fusion's memory.
static struct {
  Arena *arena;
  VEC(Description *) all;
} interned;

OnlineField blank_field(FieldKind kind) {
  return (OnlineField){.kind = kind,
                       .operand = NO_OPERAND,
                       .moment = NO_FIELD,
                       .total = NO_FIELD,
                       .weights = {NO_FIELD, NO_FIELD},
                       .deviations = {NO_FIELD, NO_FIELD},
                       .mask = NO_OPERAND};
}

static bool fields_are_equal(const OnlineField *a, const OnlineField *b) {
  bool are_equal = a->kind == b->kind && a->operand == b->operand && a->moment == b->moment && a->total == b->total &&
                   a->mask == b->mask && a->skips_weightless == b->skips_weightless && a->is_centred == b->is_centred;
  for (int i = 0; i < MOST_FACTORS; i++)
    are_equal &= a->weights[i] == b->weights[i] && a->powers[i] == b->powers[i] && a->deviations[i] == b->deviations[i];
  return are_equal;
}

int find_field(const OnlineState *state, const OnlineField *field) {
  for (int i = 0; i < state->count; i++)
    if (fields_are_equal(&state->fields[i], field)) return i;
  return NO_FIELD;
}

// The same state has the same name in every file, and files that are linked together agree on what a name means.
static const char *name_from_content(const OnlineState *state) {
  const unsigned char *bytes = (const unsigned char *)state->fields;
  uint32_t hash = 2166136261U;
  for (size_t i = 0; i < sizeof(OnlineField) * (size_t)state->count; i++) hash = (hash ^ bytes[i]) * 16777619U;
  return arena_printf(interned.arena, "OnlineSums_%08x", (unsigned)hash);
}

static void intern(const OnlineState *state, const char *name, const char *type_name) {
  static const char *const stems[] = {
      [FIELD_PEAK] = "peak", [FIELD_UNIT] = "unit", [FIELD_CENTRE] = "centre", [FIELD_SUM] = "sum"};
  Description *description = NEW(interned.arena, Description);
  *description = (Description){name, type_name, .online = *state};
  int seen[COUNT_OF(stems)] = {0};
  for (int i = 0; i < state->count; i++) {
    FieldKind kind = state->fields[i].kind;
    description->fields[i] = seen[kind]++ ? arena_printf(interned.arena, "%s%d", stems[kind], seen[kind]) : stems[kind];
  }
  PUSH(interned.arena, &interned.all, description);
}

Combiner combiner_limit(void) {
  if (!interned.arena) {
    interned.arena = arena_new();
    OnlineState softmax = {2, {blank_field(FIELD_PEAK), blank_field(FIELD_SUM)}};
    softmax.fields[0].operand = softmax.fields[1].weights[0] = 0;
    softmax.fields[1].powers[0] = 1;
    intern(&softmax, "softmax", "Softmax");
  }
  return COMBINE_SOFTMAX + interned.all.count;
}

static const Description *description_of(Combiner combiner) {
  if (combiner < COMBINE_SOFTMAX) return &fixed[combiner];
  combiner_limit();
  return interned.all.items[combiner - COMBINE_SOFTMAX];
}

const OnlineState *online_state(Combiner combiner) {
  return combiner < COMBINE_SOFTMAX ? NULL : &description_of(combiner)->online;
}

Combiner online_combiner(const OnlineState *state) {
  Combiner limit = combiner_limit();
  for (Combiner known = COMBINE_SOFTMAX; known < limit; known++) {
    const OnlineState *other = online_state(known);
    bool is_equal = other->count == state->count;
    for (int i = 0; is_equal && i < state->count; i++)
      is_equal = fields_are_equal(&other->fields[i], &state->fields[i]);
    if (is_equal) return known;
  }
  intern(state, "online_sums", name_from_content(state));
  return limit;
}

bool is_total_of_weights(Combiner combiner, int field) {
  const OnlineState *state = online_state(combiner);
  if (!state || state->fields[field].weights[0] == NO_FIELD) return false;
  OnlineField total = blank_field(FIELD_SUM);
  total.weights[0] = state->fields[field].weights[0];
  total.powers[0] = state->fields[field].powers[0];
  return state->fields[total.weights[0]].kind == FIELD_PEAK && fields_are_equal(&total, &state->fields[field]);
}

const char *combiner_name(Combiner combiner) { return description_of(combiner)->name; }
const char *state_type_name(Combiner combiner) { return description_of(combiner)->state; }
const char *state_field_name(Combiner combiner, int field) { return description_of(combiner)->fields[field]; }

int state_fields(Combiner combiner) {
  int count = 0;
  while (description_of(combiner)->fields[count]) count++;
  return count;
}

static Expr *extreme(Pool *pool, Type type, bool is_highest) {
  if (type_is_float(type)) return expr_real(pool, type, is_highest ? INFINITY : -INFINITY);
  if (type == TYPE_BOOL) return expr_bool(pool, is_highest);
  int64_t highest = type == TYPE_I32 ? INT32_MAX : INT64_MAX;
  return expr_integer(pool, type, is_highest ? highest : -highest - 1);
}

Expr *empty_field(Pool *pool, Combiner combiner, Type type, int field) {
  const OnlineState *online = online_state(combiner);
  if (online && online->fields[field].kind == FIELD_PEAK) return extreme(pool, type, false);
  switch (combiner) {
  case COMBINE_PRODUCT: return expr_integer(pool, type, 1);
  case COMBINE_AFFINE: return expr_integer(pool, type, field);
  case COMBINE_MIN:
  case COMBINE_ARGMIN: return extreme(pool, type, true);
  case COMBINE_MAX:
  case COMBINE_ARGMAX: return field ? expr_integer(pool, type, 0) : extreme(pool, type, false);
  default: return expr_integer(pool, type, 0);
  }
}
