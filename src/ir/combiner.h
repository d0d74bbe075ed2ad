// The ways in which reductions and scans combine their elements. combiners.def lists the fixed ones. The others are
// online states, which are described by data, and of which a program gets as many kinds as it needs.
//
// An online state keeps sums relative to references that move as elements arrive, and repairs the sums when they do.
// That of an entropy has three fields:
//
//   peak                                     of x
//   sum(exp(x - peak))                       a weight
//   sum(exp(x - peak) * (x - peak))          a weight and a deviation
//
// When the peak rises by d, both sums are multiplied by exp(-d), and the second then loses d times the first.
#pragma once

#include "ir/expr.h"

typedef int Combiner;

enum {
#define COMBINER(constant, name, state, ...) COMBINE_##constant,
#include "ir/combiners.def"
#undef COMBINER
  // The first online state: the maximum m, and the sum of exp(x - m). In a reduction that is 0 where m is -inf.
  COMBINE_SOFTMAX,
};

enum { MOST_ONLINE_FIELDS = 12, MOST_FACTORS = 2, NO_FIELD = -1, NO_OPERAND = -1 };

typedef enum {
  FIELD_PEAK,   // the operand's maximum. Its weight is exp(operand - peak).
  FIELD_UNIT,   // a power of two near the operand's greatest magnitude. Its weight is operand / unit.
  FIELD_CENTRE, // a finite value near the operand's weighted mean
  FIELD_SUM,    // of weights, times deviations, times the operand if it has one
} FieldKind;

// It has no padding, so equal fields have equal bytes.
typedef struct {
  FieldKind kind;
  int operand; // of an element
  // Of a centre: the sums whose quotient it is.
  int moment, total;
  // Of a sum. The sums that lack some of its deviations come before it.
  int weights[MOST_FACTORS];    // peaks and units
  float powers[MOST_FACTORS];   // of those weights; whole for a unit
  int deviations[MOST_FACTORS]; // peaks and centres, each subtracted from its own operand
  int mask;                     // a boolean operand. Where it is false, the weights and deviations count as 0.
  int skips_weightless;         // an element whose weight is 0 adds nothing, even if it is not finite
  int is_centred; // elements go in once the centres have moved. So it is for all sums that a centre's move repairs or
                  // reads.
} OnlineField;

typedef struct {
  int count;
  OnlineField fields[MOST_ONLINE_FIELDS];
} OnlineState;

// A field with no operand, weight, deviation or mask.
OnlineField blank_field(FieldKind kind);
static inline bool follows_maximum(const OnlineField *field) {
  return field->kind == FIELD_PEAK || field->kind == FIELD_UNIT;
}
// Whether it skips elements, and that matters: a sum of weights alone gets 0 from them anyway.
static inline bool has_weightless_terms(const OnlineField *sum) {
  return sum->skips_weightless && (sum->operand != NO_OPERAND || sum->deviations[0] != NO_FIELD);
}
// Where the state has this field, or NO_FIELD.
int find_field(const OnlineState *state, const OnlineField *field);

// Equal states get the same combiner.
Combiner online_combiner(const OnlineState *state);
// NULL for a fixed combiner.
const OnlineState *online_state(Combiner combiner);
// One past the last combiner so far.
Combiner combiner_limit(void);
// Whether the field is the sum of a softmax's weights, and so lies between 1 and their number unless it is 0 or NaN.
bool is_total_of_weights(Combiner combiner, int field);

const char *combiner_name(Combiner combiner);
const char *state_type_name(Combiner combiner);
int state_fields(Combiner combiner);
const char *state_field_name(Combiner combiner, int field);
// A field of the state that changes no other when it is merged with it. Not for a position or a unit.
Expr *empty_field(Pool *pool, Combiner combiner, Type type, int field);

static inline bool sums_exponentials(Combiner combiner) { return combiner == COMBINE_SOFTMAX; }
