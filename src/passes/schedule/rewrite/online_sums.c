#include "passes/schedule/rewrite/online_sums.h"

#include <math.h>

#include "passes/schedule/rewrite/reads.h"

static Expr *real(const OnlineSums *sums, double value) {
  return expr_real(sums->tensor->body->pool, sums->tensor->type, value);
}
static Expr *plus(Expr *a, Expr *b) { return a && b ? expr_add(a, b) : a ? a : b; }

static int find_operand(const OnlineSums *sums, const Expr *operand) {
  for (int i = 0; i < sums->operand_count; i++)
    if (sums->operands[i] == operand) return i;
  return NO_OPERAND;
}

static int operand_for(OnlineSums *sums, Expr *operand) {
  if (!operand || find_operand(sums, operand) != NO_OPERAND) return find_operand(sums, operand);
  sums->is_full |= sums->operand_count == MOST_ONLINE_FIELDS;
  if (sums->is_full) return 0;
  sums->operands[sums->operand_count] = operand;
  return sums->operand_count++;
}

static int field_for(OnlineSums *sums, OnlineField field) {
  field.skips_weightless = has_weightless_terms(&field);
  int known = find_field(&sums->state, &field);
  if (known != NO_FIELD) return known;
  sums->is_full |= sums->state.count == MOST_ONLINE_FIELDS;
  if (sums->is_full) return 0;
  sums->state.fields[sums->state.count] = field;
  return sums->state.count++;
}

static int bound_field(OnlineSums *sums, FieldKind kind, Expr *of) {
  OnlineField bound = blank_field(kind);
  bound.operand = operand_for(sums, of);
  return field_for(sums, bound);
}

int peak_field(OnlineSums *sums, Expr *logit) { return bound_field(sums, FIELD_PEAK, logit); }

int total_field(OnlineSums *sums, int peak) {
  OnlineField total = blank_field(FIELD_SUM);
  total.weights[0] = peak;
  total.powers[0] = 1;
  return field_for(sums, total);
}

static int find_plain_field(const OnlineSums *sums, FieldKind kind, const Expr *operand) {
  OnlineField field = blank_field(kind);
  field.operand = find_operand(sums, operand);
  return field.operand == NO_OPERAND ? NO_FIELD : find_field(&sums->state, &field);
}

int find_peak(const OnlineSums *sums, const Expr *logit) { return find_plain_field(sums, FIELD_PEAK, logit); }
int find_plain_sum(const OnlineSums *sums, const Expr *element) { return find_plain_field(sums, FIELD_SUM, element); }

Expr *read_of_field(const OnlineSums *sums, int field) {
  Pool *pool = sums->tensor->body->pool;
  Expr *indices[MAX_AXES];
  for (int d = 0; d < sums->tensor->rank; d++)
    indices[d] = expr_is(sums->tensor->extents[d], 1) ? expr_index(pool, 0) : expr_axis(pool, d);
  return expr_read(pool, sums->tensor, field, indices);
}

static Expr *at_reference(const OnlineSums *sums, Expr *e, Expr *x, int reference) {
  Map replacements = {.arena = pool_arena(e->pool)};
  map_put(&replacements, x, read_of_field(sums, reference));
  return expr_substitute(e, &replacements);
}

// Factors that do not vary need no sum of their own.
static Multipliers with_constants_outside(const Row *row, Multipliers m) {
  return m.factor && !row->varies(row->context, m.factor) ? (Multipliers){NULL, times(m.coefficient, m.factor)} : m;
}

// Gives the weights' value at their references. What a mask hides must not set one, unless the program's own does.
static Expr *add_weights(OnlineSums *sums, SeparateProduct *p, const ExprList *peaked, OnlineField *sum) {
  Expr *value = NULL;
  for (int i = 0; i < p->weight_count; i++) {
    const Dependence *weight = &p->weights[i];
    bool is_peak = is_exponential(weight), hides = p->mask && !(is_peak && expr_list_find(peaked, weight->of) >= 0);
    Expr *operand = hides ? expr_select(p->mask, weight->of, real(sums, is_peak ? -INFINITY : 0)) : weight->of;
    sum->weights[i] = bound_field(sums, is_peak ? FIELD_PEAK : FIELD_UNIT, operand);
    sum->powers[i] = (float)(!is_peak ? weight->power : weight->slope ? weight->slope->real : 1);
    value = times(value, at_reference(sums, weight->value, weight->of, sum->weights[i]));
    if (p->condition) p->condition = at_reference(sums, p->condition, weight->of, sum->weights[i]);
  }
  return value;
}

// Deviations from a peak have one sign, so their sum keeps its digits. Those of a square are taken from the mean under
// the same weights, which the elements that do not count cannot pull away.
static int reference_for(OnlineSums *sums, const SeparateProduct *p, Expr *x, const ExprList *peaked, OnlineField sum,
                         Expr *factor) {
  if (p->deviation_count == 1) {
    for (int i = 0; i < p->weight_count; i++)
      if (p->weights[i].of == x && is_exponential(&p->weights[i])) return sum.weights[i];
    if (expr_list_find(peaked, x) >= 0) return peak_field(sums, x);
  }
  for (int i = 0; i < p->weight_count; i++)
    if (!is_exponential(&p->weights[i])) return NO_FIELD;
  Expr *size = factor && !is_never_negative(factor) ? expr_unary(OP_ABS, factor) : factor;
  OnlineField centre = blank_field(FIELD_CENTRE);
  sum.operand = operand_for(sums, size);
  centre.total = field_for(sums, sum);
  sum.operand = operand_for(sums, times(size, p->mask ? expr_select(p->mask, x, real(sums, 0)) : x));
  centre.moment = field_for(sums, sum);
  centre.operand = operand_for(sums, x);
  return field_for(sums, centre);
}

// Multiplies out the deviations. Rounding must not make a sum of squares negative.
static Expr *sum_of_deviations(OnlineSums *sums, const SeparateProduct *p, const int *references, OnlineField sum) {
  Expr *total = NULL;
  for (int taken = 0; taken < 1 << p->deviation_count; taken++) {
    OnlineField part = sum;
    Expr *multiplier = NULL;
    for (int i = 0, degree = 0; i < p->deviation_count; i++) {
      const Dependence *deviation = &p->deviations[i];
      bool is_taken = taken >> i & 1;
      if (is_taken) part.deviations[degree++] = references[i];
      multiplier = times(multiplier, is_taken ? deviation->slope
                                              : at_reference(sums, deviation->value, deviation->of, references[i]));
    }
    total = plus(total, times(multiplier, read_of_field(sums, field_for(sums, part))));
  }
  bool is_square = p->deviation_count == 2 && p->deviations[0].value == p->deviations[1].value;
  return is_square ? expr_max(total, real(sums, 0)) : total;
}

static bool has_constant_rates(const SeparateProduct *p) {
  for (const Dependence *weight = p->weights; weight < p->weights + p->weight_count; weight++) {
    const Expr *rate = is_exponential(weight) ? weight->slope : NULL;
    if (rate && !(expr_is_const(rate) && rate->real > 0 && isnormal((float)rate->real) &&
                  (rate->type == TYPE_F32 || rate->real == (float)rate->real)))
      return false;
  }
  return true;
}

Expr *sum_of_product(OnlineSums *sums, const Row *row, SeparateProduct p, const ExprList *peaked) {
  if (!has_constant_rates(&p)) return NULL;
  Multipliers inside = with_constants_outside(row, p.inside), outside = with_constants_outside(row, p.outside);
  Expr *factor = times(inside.factor && p.mask ? expr_select(p.mask, inside.factor, real(sums, 0)) : inside.factor,
                       outside.factor);
  // The logits themselves, as in an entropy, are their deviations plus the peak.
  if (factor && p.weight_count && factor == p.weights[0].of && is_exponential(p.weights) && !p.deviation_count) {
    p.deviations[p.deviation_count++] = (Dependence){.of = factor, .value = factor};
    factor = NULL;
  }
  if (p.deviation_count == 2 && factor && !is_never_negative(factor)) return NULL;
  OnlineField sum = blank_field(FIELD_SUM);
  Expr *scale = add_weights(sums, &p, peaked, &sum);
  sum.mask = operand_for(sums, p.mask);
  sum.skips_weightless = p.guarded != NULL;
  int references[MOST_FACTORS] = {0};
  for (int i = 0; i < p.deviation_count; i++)
    if ((references[i] = reference_for(sums, &p, p.deviations[i].of, peaked, sum, factor)) == NO_FIELD) return NULL;
  sum.operand = operand_for(sums, factor);
  sum.is_centred = p.deviation_count && sums->state.fields[references[0]].kind == FIELD_CENTRE;
  Expr *total = times(times(sum_of_deviations(sums, &p, references, sum), scale), inside.coefficient);
  // A peak of +inf leaves NaN in the sum, though the weights' total is infinite if their shift is finite.
  if (p.weight_count == 1 && is_exponential(p.weights) && !p.deviation_count && !factor && !inside.coefficient)
    total = expr_select(expr_unary(OP_IS_INF, scale), scale, total);
  if (p.mask) {
    OnlineField count = blank_field(FIELD_SUM);
    count.mask = sum.mask;
    Expr *has_any = expr_less(real(sums, 0), read_of_field(sums, field_for(sums, count)));
    p.condition = p.condition ? expr_and(p.condition, has_any) : has_any;
  }
  return times(p.condition ? expr_select(p.condition, total, real(sums, 0)) : total, outside.coefficient);
}

void define_online_sums(const OnlineSums *sums) {
  Tensor *tensor = sums->tensor;
  Expr **operands = (Expr **)sums->operands;
  tensor->combiner = online_combiner(&sums->state);
  tensor->body =
      sums->operand_count == 1 && operands[0]->type == tensor->type
          ? operands[0]
          : expr_intern(tensor->body->pool,
                        (Expr){.op = OP_TUPLE, .type = tensor->type, .count = sums->operand_count, .args = operands});
}
