// Turns the gradient of a read into one of the tensor that is read, by solving the index for the reader's axes.
//
// Element t of the tensor gets the sum of the gradient over all the reader's indices at which the read's index is t.
// That is one equation for each dimension. The axes that the equations leave free are summed:
//
//   Read                              Solution                                    Summed
//   x[i, j + 3]                       i = s, j = t - 3 if that is in range
//   x[j]                              j = t                                       i
//   x[(4 * i + j) // 6, ... % 6]      i = (6 * s + t) // 4, j = (6 * s + t) % 4
//   x[2 * i + w], w < 3               w = t % 2 + 2 * q if that is below 3,       q < 2
//                                     i = t // 2 - q
//   x[i, label[i]]                    i = s, if label[s] == t
//
// An index that chooses between formulas, as a reflected padding does, gives one term for each. Where an equation is
// left that has many unknown values, the gradient is scattered instead.
#include "frontend/gradients/linear.h"
#include "frontend/gradients/rules.h"
#include "ir/evaluate.h"

enum {
  MOST_COMPARED = 16, // the values that a sum tries, in place of a scatter
  MOST_CHOICES = 8,   // one within another
  MOST_CASES = 32,
};

typedef struct {
  Expr *variable, *extent;
} Unknown;

typedef VEC(Unknown) UnknownList;

// `index == target`
typedef struct {
  Expr *index, *target;
  Expr *limit; // NULL, or what the target is known to be below. It is then not negative either.
} Equation;

typedef struct {
  Context *c;
  const Tensor *tensor; // that is read
  UnknownList unknowns;
  VEC(Equation) equations;
  Term term;
  bool is_one_to_one; // so every solution is in range
  bool has_overlaps;  // of windows
} System;

static UnknownList unknowns_in(const System *s, Expr *e) {
  UnknownList found = {0};
  ExprList parts = expr_parts(e);
  EACH(unknown, s->unknowns) if (expr_list_find(&parts, unknown->variable) >= 0) PUSH(s->c->arena, &found, *unknown);
  return found;
}

static Expr *new_variable(Context *c) {
  return expr_variable(c->pool, TYPE_INDEX, (Var){.kind = VAR_LOCAL, .name = "t"});
}

static Expr *new_unknown(System *s, Expr *extent) {
  if (expr_is(extent, 1)) return expr_index(s->c->pool, 0);
  Expr *variable = new_variable(s->c);
  PUSH(s->c->arena, &s->unknowns, (Unknown){variable, extent});
  return variable;
}

static void assume(System *s, Expr *condition) { s->term = masked(s->term, condition); }

static void assume_in_range(System *s, Expr *value, Expr *extent) {
  if (!s->is_one_to_one) assume(s, in_range(value, extent));
}

static void settle(System *s, Unknown unknown, Expr *value) {
  Map replacements = {.arena = s->c->arena};
  map_put(&replacements, unknown.variable, value);
  EACH(equation, s->equations) {
    equation->index = substituted(equation->index, &replacements);
    equation->target = substituted(equation->target, &replacements);
  }
  s->term.mask = substituted(s->term.mask, &replacements);
  s->term.value = substituted(s->term.value, &replacements);
  int kept = 0;
  EACH(other, s->unknowns) if (other->variable != unknown.variable) s->unknowns.items[kept++] = *other;
  s->unknowns.count = kept;
  spend(s->c, 1);
}

static Expr *ceiling_quotient(Expr *a, Expr *b) {
  Expr *exact = visible_quotient(a, b);
  return exact ? exact : quotient(offset_by(plus(a, b), -1), b);
}

// A size that is 0 only where the tensor is empty counts too.
static bool is_positive(const System *s, Expr *e) {
  if (!is_nonnegative(s->c, e)) return false;
  bool is_shown = s->is_one_to_one || is_nonnegative(s->c, offset_by(e, -1));
  for (int d = 0; d < s->tensor->rank && !is_shown && !expr_is_const(e); d++) {
    Expr *extent = s->tensor->extents[d], *multiple = visible_quotient(e, extent);
    is_shown = visible_quotient(extent, e) || (multiple && is_nonnegative(s->c, offset_by(multiple, -1)));
  }
  return is_shown;
}

// Where the factor turns out to be 0, either all values of the unknown solve the equation or none does.
static void solve_for_doubtful(System *s, Equation equation, Unknown unknown, Linear form) {
  Expr *distance = minus(equation.target, form.rest), *one = expr_index(s->c->pool, 1);
  Expr *vanishes = equals_int(form.factor, 0), *any = new_unknown(s, choose(vanishes, unknown.extent, one));
  Expr *value = choose(vanishes, any, quotient(distance, choose(vanishes, one, form.factor)));
  settle(s, unknown, value);
  assume(s, equal(times(value, form.factor), distance));
  assume_in_range(s, value, unknown.extent);
}

static void solve_for(System *s, Equation equation, Unknown unknown, Linear form) {
  Expr *distance = minus(equation.target, form.rest);
  if (expr_is_const(form.factor) && form.factor->integer < 0) {
    distance = minus(form.rest, equation.target);
    form.factor = fold_unary(OP_NEG, form.factor);
  }
  Expr *value = quotient(distance, form.factor);
  settle(s, unknown, value);
  if (!expr_is(form.factor, 1)) assume(s, equals_int(modulo(distance, form.factor), 0));
  if (value != equation.target || !equation.limit)
    assume_in_range(s, value, unknown.extent);
  else if (!s->is_one_to_one && !same_product(1, &equation.limit, 1, &unknown.extent))
    assume(s, less(value, unknown.extent));
}

// Of an index that is linear in each of its unknowns.
typedef struct {
  UnknownList unknowns;
  Expr *factors[2 * MAX_AXES];
  Expr *rest;
} Sum;

// Takes unknown number `low` as the lowest digit of the index, if `radix` divides the factors of the others.
static bool split_digit(System *s, Equation equation, const Sum *sum, int low, Expr *radix) {
  Unknown digit = sum->unknowns.items[low];
  Expr *high = expr_index(s->c->pool, 0), *distance = minus(equation.target, sum->rest);
  for (int i = 0; i < sum->unknowns.count; i++) {
    Expr *factor = i == low ? expr_index(s->c->pool, 0) : visible_quotient(sum->factors[i], radix);
    if (!factor) return false;
    high = plus(high, times(sum->unknowns.items[i].variable, factor));
  }
  Expr *carry =
      new_unknown(s, radix == digit.extent ? expr_index(s->c->pool, 1) : ceiling_quotient(digit.extent, radix));
  Expr *value = plus(modulo(distance, radix), times(carry, radix)), *limit = NULL;
  if (equation.limit && expr_is(carry, 0) && expr_is(sum->rest, 0)) limit = visible_quotient(equation.limit, radix);
  s->has_overlaps |= !expr_is(carry, 0);
  settle(s, digit, value);
  if (!s->is_one_to_one && !(radix == digit.extent && (limit || expr_is_const(radix))))
    assume(s, less(value, digit.extent));
  PUSH(s->c->arena, &s->equations, (Equation){high, minus(quotient(distance, radix), carry), limit});
  return true;
}

static bool is_longer(const Expr *extent, const Expr *other) {
  return expr_is_const(other) && (!expr_is_const(extent) || extent->integer > other->integer);
}

static bool solve_sum(System *s, Equation equation, UnknownList unknowns) {
  Sum sum = {unknowns, .rest = equation.index};
  int longest = 0;
  for (int i = 0; i < unknowns.count; i++) {
    Linear form;
    if (i == COUNT_OF(sum.factors) || !is_linear(sum.rest, unknowns.items[i].variable, &form)) return false;
    sum.factors[i] = form.factor;
    sum.rest = form.rest;
    if (is_longer(unknowns.items[i].extent, unknowns.items[longest].extent)) longest = i;
  }
  for (int low = 0; low < unknowns.count && unknowns.count > 1; low++)
    if (expr_is(sum.factors[low], 1) && split_digit(s, equation, &sum, low, unknowns.items[low].extent)) return true;
  // Windows that start a stride apart.
  for (int low = 0; low < unknowns.count && unknowns.count == 2; low++) {
    Expr *stride = sum.factors[!low];
    if (expr_is(sum.factors[low], 1) && !expr_is(stride, 1) && is_positive(s, stride) &&
        split_digit(s, equation, &sum, low, stride))
      return true;
  }
  Linear form;
  s->has_overlaps |= unknowns.count > 1;
  if (!is_linear(equation.index, unknowns.items[longest].variable, &form) || expr_is(form.factor, 0)) return false;
  bool is_doubtful = !expr_is_const(form.factor) && !s->is_one_to_one && !is_positive(s, form.factor);
  (is_doubtful ? solve_for_doubtful : solve_for)(s, equation, unknowns.items[longest], form);
  return true;
}

// Whether it is the index of an extent that may turn out to be 1, and so to broadcast.
static bool may_broadcast(const Expr *index, Expr *extent) {
  return index->op == OP_SELECT && index->args[0] == equals_int(extent, 1) && expr_is(index->args[1], 0);
}

// For a quotient, a remainder or a doubtful broadcast of one unknown. Each has a range of solutions, which is summed.
static bool solve_many_to_one(System *s, Equation equation, Unknown unknown) {
  Expr *index = equation.index, *target = equation.target, *one = expr_index(s->c->pool, 1);
  bool broadcasts = equation.limit && may_broadcast(index, equation.limit);
  bool divides = (index->op == OP_FLOOR_DIV || index->op == OP_MOD) && index->args[1]->on_host;
  Linear form;
  if (!(broadcasts || divides) || !is_linear(index->args[broadcasts ? 2 : 0], unknown.variable, &form)) return false;
  bool is_bare = form.factor == one && expr_is(form.rest, 0), is_in_range;
  Expr *divisor = index->args[1], *value;
  if (divides && !is_nonnegative(s->c, divisor)) return false;
  if (index->op == OP_FLOOR_DIV) {
    if (!is_positive(s, form.factor)) return false;
    Expr *first = ceiling_quotient(minus(times(target, divisor), form.rest), form.factor);
    value = plus(first, new_unknown(s, ceiling_quotient(divisor, form.factor)));
    if (form.factor != one) assume(s, equal(index, target));
    is_in_range = is_bare && equation.limit && same_product(1, &unknown.extent, 2, (Expr *[]){equation.limit, divisor});
  } else if (form.factor != one) {
    return false;
  } else if (broadcasts) {
    Expr *copy = new_unknown(s, choose(index->args[0], unknown.extent, one));
    value = is_bare ? plus(target, copy) : choose(index->args[0], copy, minus(target, form.rest));
    is_in_range = is_bare;
  } else {
    bool is_period = equation.limit == divisor;
    Expr *first = is_bare && is_period ? target : modulo(minus(target, form.rest), divisor);
    value = plus(times(new_unknown(s, ceiling_quotient(unknown.extent, divisor)), divisor), first);
    if (!is_period) assume(s, in_range(target, divisor));
    is_in_range = visible_quotient(unknown.extent, divisor);
  }
  settle(s, unknown, value);
  if (!is_in_range) assume_in_range(s, value, unknown.extent);
  return true;
}

static Equation take_equation(System *s, int position) {
  Equation equation = s->equations.items[position];
  for (s->equations.count--; position < s->equations.count; position++)
    s->equations.items[position] = s->equations.items[position + 1];
  return equation;
}

// The equations of a quotient and of its remainder are one for the dividend.
static bool join_digits(System *s) {
  for (int i = 0; i < s->equations.count; i++) {
    for (int j = 0; j < s->equations.count; j++) {
      Equation high = s->equations.items[i], low = s->equations.items[j];
      if (high.index->op != OP_FLOOR_DIV || low.limit != high.index->args[1]) continue;
      if (low.index != expr_mod(high.index->args[0], low.limit)) continue;
      s->equations.items[i] = (Equation){high.index->args[0], plus(times(high.target, low.limit), low.target),
                                         high.limit ? times(high.limit, low.limit) : NULL};
      take_equation(s, j);
      return true;
    }
  }
  return false;
}

// An index from data is first brought near the target's range, so that each element compares 32 bits and not 64.
static Expr *is_at_target(Equation equation) {
  Expr *index = equation.index;
  if (equation.limit && reads_tensors(index)) index = least(fold_with_int(OP_MAX, index, -1), equation.limit);
  return equal(equation.target, index);
}

static bool solve_equation(System *s, Equation equation) {
  UnknownList unknowns = unknowns_in(s, equation.index);
  if (!unknowns.count) {
    bool is_only_element = expr_is(equation.index, 0) && equation.limit && expr_is(equation.limit, 1);
    if (!is_only_element && !s->is_one_to_one) assume(s, is_at_target(equation));
    return true;
  }
  // Solving for what the target has too would leave the unknown in its own value.
  EACH(unknown, unknowns) if (has_variable(equation.target, unknown->variable)) return false;
  if (solve_sum(s, equation, unknowns)) return true;
  while (equation.index->op == OP_ADD && equation.index->args[1]->on_host)
    equation = (Equation){equation.index->args[0], minus(equation.target, equation.index->args[1]), NULL};
  return unknowns.count == 1 && solve_many_to_one(s, equation, unknowns.items[0]);
}

static bool solve_any(System *s) {
  for (int tries = s->equations.count; tries > 0; tries--) {
    Equation equation = take_equation(s, 0);
    if (solve_equation(s, equation)) return true;
    PUSH(s->c->arena, &s->equations, equation);
  }
  return false;
}

// Leaves the equations that are left to the mask, if they have few unknown values.
static bool compare_rest(System *s) {
  Expr *holds = expr_bool(s->c->pool, true);
  EACH(equation, s->equations) holds = both(holds, is_at_target(*equation));
  UnknownList unknowns = unknowns_in(s, holds);
  double values = 1;
  EACH(unknown, unknowns) {
    Expr *extent = evaluate(unknown->extent, &s->c->binds);
    if (!extent || (values *= (double)extent->integer) > MOST_COMPARED) return false;
  }
  assume(s, holds);
  return true;
}

// A mask may leave a summed axis a part of its range, as the pieces of a `stack` and the edges of a padding do.
static void narrow_range(System *s, Unknown unknown) {
  Expr *low = expr_index(s->c->pool, 0), *high = unknown.extent, *others = expr_bool(s->c->pool, true);
  ExprList conditions = conjuncts_of(s->c, s->term.mask);
  EACH(each, conditions) {
    Bounds bounds = bounds_in(*each, unknown.variable);
    if (bounds.low && bounds.high) {
      settle(s, unknown, bounds.low);
      assume(s, in_range(bounds.low, unknown.extent));
      return;
    }
    if (bounds.low && bounds.low->on_host)
      low = greatest(low, bounds.low);
    else if (bounds.high && bounds.high->on_host)
      high = least(high, bounds.high);
    else
      others = both(others, *each);
  }
  if (expr_is(low, 0) && high == unknown.extent) return;
  s->term.mask = others;
  settle(s, unknown, plus(new_unknown(s, fold_with_int(OP_MAX, minus(high, low), 0)), low));
}

// A table of relative positions gets the diagonals of a sum over the batch. Stored, that sum is made in its terms'
// order.
static void store_batch_sum(Context *c, Expr *value) {
  const Expr *read = behind_views(c, value);
  Tensor *sum = read->op == OP_READ ? read->tensor : NULL;
  if (!sum || sum->kind != TENSOR_REDUCE || sum->is_product || c->counter) return;
  Expr *terms = evaluate(product_of(c->pool, sum->inner_rank, sum->extents + sum->rank), &c->binds);
  if (!terms || terms->integer > MOST_COMPARED) sum->cut = CUT_ALWAYS;
}

// Sums over the unknowns that are left, and puts the tensor's axes in place of the targets.
static Term summed(System *s, Expr *read, const Shape *targets) {
  Shape shape = tensor_shape(read->tensor);
  Context *c = s->c;
  UnknownList left = {0};
  EACH(unknown, s->unknowns) PUSH(c->arena, &left, *unknown);
  EACH(unknown, left) narrow_range(s, *unknown);

  Map axes = {.arena = c->arena};
  Domain domain = {0};
  for (; domain.rank < shape.rank; domain.rank++) {
    map_put(&axes, targets->at[domain.rank], expr_axis(c->pool, domain.rank));
    domain.extents[domain.rank] = shape.at[domain.rank];
  }
  Expr *copies = expr_index(c->pool, 1);
  int first_run = shape.rank;
  EACH(unknown, s->unknowns) {
    if (!has_variable(dense(s->term), unknown->variable)) {
      copies = times(copies, unknown->extent);
      continue;
    }
    if (domain.rank - shape.rank == MAX_RANK) fail(c, "this gradient is a sum over more than %d dimensions", MAX_RANK);
    map_put(&axes, unknown->variable, expr_axis(c->pool, domain.rank));
    domain.extents[domain.rank++] = unknown->extent;
    if (axes_in(unknown->variable) <= axes_in(read)) first_run = domain.rank;
  }
  Term each = unmasked(substituted(s->term.value, &axes)), total = each;
  ExprList conditions = conjuncts_of(c, substituted(s->term.mask, &axes));
  EACH(condition, conditions) {
    Term *term = axes_in(*condition) >> shape.rank ? &each : &total;
    *term = masked(*term, *condition);
  }
  if (s->has_overlaps) each.mask = with_winners_stored(c, each.mask);
  if (s->has_overlaps) store_batch_sum(c, each.value);
  total.value = sum_in_stages(c, domain, shape.rank, first_run, dense(each));
  if (expr_is(copies, 1)) return total;
  total.value = times(total.value, convert(copies, total.value->type));
  return masked(total, at_least_int(copies, 1));
}

static bool solve(Context *c, const Domain *domain, Expr *read, Term *term, bool is_one_to_one) {
  System s = {.c = c, .tensor = read->tensor, .term = with_value(*term, term->value), .is_one_to_one = is_one_to_one};
  Shape shape = tensor_shape(read->tensor), targets = {.rank = shape.rank};
  for (int d = 0; d < shape.rank; d++) {
    targets.at[d] = expr_is(shape.at[d], 1) ? expr_index(c->pool, 0) : new_variable(c);
    PUSH(c->arena, &s.equations, (Equation){read->args[d], targets.at[d], shape.at[d]});
  }
  for (int d = 0; d < domain->rank; d++) {
    Unknown axis = {expr_axis(c->pool, d), domain->extents[d]};
    PUSH(c->arena, &s.unknowns, axis);
    if (expr_is(axis.extent, 1)) settle(&s, axis, expr_index(c->pool, 0));
  }
  while (join_digits(&s)) continue;
  while (solve_any(&s)) continue;
  if (!compare_rest(&s)) return false;
  for (int d = 0; d < shape.rank; d++)
    if (expr_is_const(targets.at[d])) targets.at[d] = new_variable(c);
  *term = summed(&s, read, &targets);
  return true;
}

// A selection, minimum or maximum in an index, whose condition holds no other; or NULL.
static Expr *choice_in(Expr *e) {
  if (e->on_host) return NULL;
  for (int i = 0; i < (e->op == OP_SELECT ? 1 : e->count); i++) {
    Expr *inner = choice_in(e->args[i]);
    if (inner) return inner;
  }
  return e->type == TYPE_INDEX && (e->op == OP_SELECT || e->op == OP_MIN || e->op == OP_MAX) ? e : NULL;
}

static bool solve_cases(Context *c, const Domain *domain, Expr *read, Term term, int depth, TermList *terms) {
  Expr *choice = NULL;
  for (int d = 0; d < read->count && !choice; d++) {
    Expr *index = read->args[d];
    if (!reads_tensors(index) && !may_broadcast(index, read->tensor->extents[d])) choice = choice_in(index);
  }
  if (!choice || depth == MOST_CHOICES) {
    if (terms->count == MOST_CASES || !solve(c, domain, read, &term, false)) return false;
    PUSH(c->arena, terms, term);
    return true;
  }
  Expr **branches = choice->args + (choice->op == OP_SELECT);
  Expr *takes_first = choice->op == OP_SELECT ? choice->args[0]
                                              : at_most(branches[choice->op == OP_MAX], branches[choice->op == OP_MIN]);
  for (int i = 0; i < 2; i++) {
    Map taken = {.arena = c->arena};
    map_put(&taken, choice, branches[i]);
    Term part = masked(term, i ? fold_unary(OP_NOT, takes_first) : takes_first);
    if (!solve_cases(c, domain, substituted(read, &taken), part, depth + 1, terms)) return false;
  }
  return true;
}

static bool is_elementwise(const Domain *domain, const Expr *read) {
  for (int d = 0; d < read->count && domain->rank == read->count; d++)
    if (read->args[d] != expr_axis(read->pool, d) || domain->extents[d] != read->tensor->extents[d]) return false;
  return domain->rank == read->count;
}

TermList transposed_read(Context *c, const Domain *domain, Expr *read, Term gradient, bool is_one_to_one) {
  TermList terms = {0};
  if (!is_elementwise(domain, read) && !(is_one_to_one && solve(c, domain, read, &gradient, true))) {
    if (solve_cases(c, domain, with_formulas(c, read), gradient, 0, &terms)) return terms;
    terms.count = 0;
    gradient = scattered(c, domain, read, gradient);
  }
  PUSH(c->arena, &terms, gradient);
  return terms;
}
