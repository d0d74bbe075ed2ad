#include "passes/flatten/polynomial.h"

#include "ir/evaluate.h"

static uint64_t magnitude(int64_t value) { return value < 0 ? 0 - (uint64_t)value : (uint64_t)value; }

int64_t gcd(int64_t a, int64_t b) {
  uint64_t x = magnitude(a), y = magnitude(b);
  while (y) {
    uint64_t rest = x % y;
    x = y;
    y = rest;
  }
  return x > INT64_MAX ? 1 : (int64_t)x;
}

// The atoms start at `factors[1]`, which leaves room for the coefficient.
static Expr *make_term(Pool *pool, int64_t coefficient, int degree, Expr **factors) {
  if (!degree || !coefficient) return expr_index(pool, coefficient);
  if (coefficient == 1) return degree == 1 ? factors[1] : expr_op(OP_MUL, degree, factors + 1);
  factors[0] = expr_index(pool, coefficient);
  return expr_op(OP_MUL, degree + 1, factors);
}

Expr *term_with_coefficient(Expr *term, int64_t coefficient) {
  if (term_coefficient(term) == coefficient) return term;
  Expr *factors[MAX_DEGREE + 1];
  int degree = term_degree(term);
  for (int i = 0; i < degree; i++) factors[i + 1] = term_atom(term, i);
  return make_term(term->pool, coefficient, degree, factors);
}

static Expr *nested_product(Expr *a, Expr *b) { return expr_compare(a, b) <= 0 ? expr_mul(a, b) : expr_mul(b, a); }

static Expr *term_product(Expr *a, Expr *b) {
  int64_t coefficient;
  int m = term_degree(a), n = term_degree(b);
  if (m + n > MAX_DEGREE || __builtin_mul_overflow(term_coefficient(a), term_coefficient(b), &coefficient))
    return nested_product(a, b);
  Expr *factors[MAX_DEGREE + 1];
  for (int i = 0, j = 0; i + j < m + n;) {
    bool takes_a = j == n || (i < m && expr_compare(term_atom(a, i), term_atom(b, j)) <= 0);
    Expr *atom = takes_a ? term_atom(a, i++) : term_atom(b, j++);
    factors[i + j] = atom;
  }
  return make_term(a->pool, coefficient, m + n, factors);
}

Expr *term_quotient(Expr *term, Expr *divisor) {
  int m = term_degree(term), n = term_degree(divisor), matched = 0, degree = 0;
  if (m < n) return NULL;
  Expr *factors[MAX_DEGREE + 1];
  for (int i = 0; i < m; i++) {
    if (matched < n && term_atom(term, i) == term_atom(divisor, matched))
      matched++;
    else
      factors[++degree] = term_atom(term, i);
  }
  int64_t a = term_coefficient(term), b = term_coefficient(divisor);
  if (matched < n || b == 0 || (a == INT64_MIN && b == -1) || a % b) return NULL;
  return make_term(term->pool, a / b, degree, factors);
}

Expr *term_gcd(Expr *a, Expr *b) {
  Expr *factors[MAX_DEGREE + 1];
  int degree = 0;
  for (int i = 0, j = 0; i < term_degree(a) && j < term_degree(b);) {
    int order = expr_compare(term_atom(a, i), term_atom(b, j));
    if (term_atom(a, i) == term_atom(b, j)) factors[++degree] = term_atom(a, i);
    i += order <= 0;
    j += order >= 0;
  }
  return make_term(a->pool, gcd(term_coefficient(a), term_coefficient(b)), degree, factors);
}

// By the newest atom first, so that what changes least often leads a sum. Constants come last.
static int compare_monomials(Expr *a, Expr *b) {
  int i = term_degree(a), j = term_degree(b);
  if (!i || !j) return !i - !j;
  while (i && j) {
    Expr *x = term_atom(a, --i), *y = term_atom(b, --j);
    if (x != y) return expr_compare(x, y) < 0 ? -1 : 1;
  }
  return i - j;
}

typedef struct {
  int count;
  Expr *terms[2 * MAX_TERMS];
  int64_t coefficients[2 * MAX_TERMS];
} Sum;

static void add_term(Sum *sum, Expr *term, int64_t coefficient) {
  int64_t total;
  int at = sum->count, order = 1;
  while (at > 0 && (order = compare_monomials(sum->terms[at - 1], term)) > 0) at--;
  if (order == 0 && !__builtin_add_overflow(sum->coefficients[at - 1], coefficient, &total)) {
    sum->coefficients[at - 1] = total;
    return;
  }
  for (int i = sum->count++; i > at; i--) {
    sum->terms[i] = sum->terms[i - 1];
    sum->coefficients[i] = sum->coefficients[i - 1];
  }
  sum->terms[at] = term;
  sum->coefficients[at] = coefficient;
}

static Expr *make_sum(Pool *pool, int count, Expr **terms) {
  return count == 0 ? expr_index(pool, 0) : count == 1 ? terms[0] : expr_op(OP_ADD, count, terms);
}

// NULL when it has too many terms.
static Expr *total_of(Pool *pool, Sum *sum) {
  int kept = 0;
  for (int i = 0; i < sum->count; i++)
    if (sum->coefficients[i]) sum->terms[kept++] = term_with_coefficient(sum->terms[i], sum->coefficients[i]);
  return kept > MAX_TERMS ? NULL : make_sum(pool, kept, sum->terms);
}

static void add_terms(Sum *sum, Expr *p, int sign) {
  for (int i = 0, count = term_count(p); i < count; i++)
    add_term(sum, term_at(p, i), sign * term_coefficient(term_at(p, i)));
}

Expr *poly_sum(Pool *pool, int count, Expr **parts) {
  if (count == 1 && parts[0]->op != OP_ADD) return parts[0];
  Sum sum;
  sum.count = 0;
  for (int i = 0; i < count; i++) {
    if (sum.count + term_count(parts[i]) > 2 * MAX_TERMS) return make_sum(pool, count, parts);
    add_terms(&sum, parts[i], 1);
  }
  Expr *total = total_of(pool, &sum);
  return total ? total : make_sum(pool, count, parts);
}

Expr *poly_add(Expr *a, Expr *b) {
  if (expr_is(a, 0) || expr_is(b, 0)) return expr_is(a, 0) ? b : a;
  return poly_sum(a->pool, 2, (Expr *[]){a, b});
}

static bool is_negatable(Expr *p) {
  for (int i = 0; i < term_count(p); i++)
    if (term_coefficient(term_at(p, i)) == INT64_MIN) return false;
  return true;
}

// The prover's commonest step, so it makes no negation of `b` on the way.
Expr *poly_sub(Expr *a, Expr *b) {
  if (a == b) return expr_index(a->pool, 0);
  if (expr_is(b, 0)) return a;
  if (term_count(a) + term_count(b) > MAX_TERMS || !is_negatable(b)) return poly_add(a, poly_negate(b));
  Sum sum;
  sum.count = 0;
  add_terms(&sum, a, 1);
  add_terms(&sum, b, -1);
  return total_of(a->pool, &sum);
}

Expr *poly_mul(Expr *a, Expr *b) {
  if (expr_is(a, 1) || expr_is(b, 1)) return expr_is(a, 1) ? b : a;
  int m = term_count(a), n = term_count(b);
  if (m * n > MAX_TERMS) return nested_product(a, b);
  Expr *products[MAX_TERMS];
  for (int i = 0; i < m * n; i++) products[i] = term_product(term_at(a, i / n), term_at(b, i % n));
  return m * n == 1 ? products[0] : poly_sum(a->pool, m * n, products);
}

Expr *poly_scale(Expr *p, int64_t factor) { return poly_mul(p, expr_index(p->pool, factor)); }
Expr *poly_offset(Expr *p, int64_t addend) { return addend ? poly_add(p, expr_index(p->pool, addend)) : p; }

int64_t poly_constant(Expr *p) {
  const Expr *last = p->op == OP_ADD ? p->args[p->count - 1] : p;
  return expr_is_const(last) ? last->integer : 0;
}

Expr *poly_without_constant(Expr *p) { return poly_constant(p) ? make_sum(p->pool, term_count(p) - 1, p->args) : p; }

int64_t poly_content(Expr *p) {
  int64_t content = 0;
  for (int i = 0; i < term_count(p) - (poly_constant(p) != 0); i++)
    content = gcd(content, term_coefficient(term_at(p, i)));
  return content;
}

Expr *poly_common_factor(Expr *p) {
  Expr *common = term_at(p, 0);
  for (int i = 1; i < term_count(p); i++) common = term_gcd(common, term_at(p, i));
  return common;
}

Atoms poly_atoms(Expr *p) {
  Atoms atoms;
  atoms.count = 0;
  for (int i = 0; i < term_count(p); i++) {
    for (int j = 0; j < term_degree(term_at(p, i)) && atoms.count < COUNT_OF(atoms.items); j++) {
      Expr *atom = term_atom(term_at(p, i), j);
      int at = 0;
      while (at < atoms.count && atoms.items[at] != atom) at++;
      if (at == atoms.count) atoms.items[atoms.count++] = atom;
    }
  }
  return atoms;
}

bool poly_has_atom(Expr *p, const Expr *atom) {
  if (p->newest < atom->newest || p->depth < atom->depth) return false;
  for (int i = 0; i < term_count(p); i++)
    for (int j = 0; j < term_degree(term_at(p, i)); j++)
      if (term_atom(term_at(p, i), j) == atom) return true;
  return false;
}

static Expr *divide_terms(Expr *p, Expr *divisor, Expr **rest) {
  Expr *quotients[MAX_TERMS], *others[MAX_TERMS];
  int divided = 0, left = 0;
  for (int i = 0; i < term_count(p) && term_count(p) <= MAX_TERMS; i++) {
    Expr *quotient = term_quotient(term_at(p, i), divisor);
    if (quotient)
      quotients[divided++] = quotient;
    else
      others[left++] = term_at(p, i);
  }
  if (rest) *rest = divided ? make_sum(p->pool, left, others) : p;
  return poly_sum(p->pool, divided, quotients);
}

Expr *poly_cofactor(Expr *p, Expr *factor) { return divide_terms(p, factor, NULL); }

Expr *poly_replace(Expr *p, Expr *factor, Expr *value) {
  Expr *rest;
  Expr *cofactor = divide_terms(p, factor, &rest);
  return poly_add(rest, poly_mul(cofactor, value));
}

static Expr *divide_by_sum(Expr *p, Expr *divisor, Expr **rest) {
  enum { MAX_ROUNDS = 4 };
  Expr *leading = divisor->args[divisor->count - 1 - (poly_constant(divisor) != 0)];
  Expr *quotient = expr_index(p->pool, 0);
  *rest = p;
  for (int round = 0; round < MAX_ROUNDS; round++) {
    Expr *step = poly_cofactor(*rest, leading);
    if (expr_is(step, 0)) break;
    quotient = poly_add(quotient, step);
    *rest = poly_sub(*rest, poly_mul(step, divisor));
  }
  return quotient;
}

Expr *poly_divide(Expr *p, Expr *divisor, Expr **rest) {
  if (divisor->op == OP_ADD) return divide_by_sum(p, divisor, rest);
  Expr *quotient = divide_terms(p, divisor, rest);
  if (!expr_is_const(divisor) || divisor->integer < 2) return quotient;
  int64_t constant = poly_constant(*rest), multiples = floor_divide(constant, divisor->integer);
  if (multiples) *rest = poly_offset(poly_without_constant(*rest), floor_modulo(constant, divisor->integer));
  return poly_offset(quotient, multiples);
}
