// Congruences, and what assumed multiples such as `N % 8 == 0` say about the polynomials that contain them.
#include "ir/evaluate.h"
#include "passes/prover/knowledge.h"

// Divisions by an assumed multiple, each of what the one before left over.
enum { MAX_DIVIDING_DEPTH = 4 };

static const Congruence anything = {1, 0};

static Congruence congruence(int64_t modulus, int64_t residue) {
  return (Congruence){modulus, modulus ? floor_modulo(residue, modulus) : residue};
}

static Congruence sum(Congruence a, Congruence b) {
  int64_t residue;
  return __builtin_add_overflow(a.residue, b.residue, &residue) ? anything
                                                                : congruence(gcd(a.modulus, b.modulus), residue);
}

static Congruence product(Congruence a, Congruence b) {
  int64_t mm, mr, rm, rr;
  if (__builtin_mul_overflow(a.modulus, b.modulus, &mm) || __builtin_mul_overflow(a.modulus, b.residue, &mr) ||
      __builtin_mul_overflow(a.residue, b.modulus, &rm) || __builtin_mul_overflow(a.residue, b.residue, &rr))
    return anything;
  return congruence(gcd(mm, gcd(mr, rm)), rr);
}

static Congruence either(Congruence a, Congruence b) {
  int64_t apart;
  if (__builtin_sub_overflow(a.residue, b.residue, &apart)) return anything;
  return congruence(gcd(gcd(a.modulus, b.modulus), apart), a.residue);
}

// The Chinese remainder, by trial, since moduli are small. Otherwise the finer of the two.
static Congruence both(Congruence a, Congruence b) {
  enum { MAX_TRIALS = 64 };
  if (a.modulus == 0 || b.modulus == 0) return a.modulus ? b : a;
  if (a.modulus < b.modulus) return both(b, a);
  int64_t steps = b.modulus / gcd(a.modulus, b.modulus), modulus;
  if (__builtin_mul_overflow(a.modulus, steps, &modulus)) return a;
  for (int64_t step = 0; step < steps && step < MAX_TRIALS; step++)
    if ((a.residue + step * a.modulus) % b.modulus == b.residue)
      return congruence(modulus, a.residue + step * a.modulus);
  return a;
}

// A remainder by 0 is 0, which says nothing about what was divided.
static bool excludes_zero(Knowledge *k, Expr *e) {
  Interval range = interval_of(k, e);
  return range.low > 0 || range.high < 0;
}

static Congruence fold_operands(Knowledge *k, const Expr *e, int first, Congruence (*fold)(Congruence, Congruence)) {
  Congruence result = congruence_of(k, e->args[first]);
  for (int i = first + 1; i < e->count; i++) result = fold(result, congruence_of(k, e->args[i]));
  return result;
}

static Congruence quotient_congruence(Congruence a, const Expr *b) {
  if (!expr_is_const(b) || b->integer < 1 || a.modulus % b->integer) return anything;
  return congruence(a.modulus / b->integer, floor_divide(a.residue, b->integer));
}

static Congruence remainder_congruence(Knowledge *k, const Expr *e) {
  Congruence result = sum(congruence_of(k, e->args[0]), congruence(divisor_of(k, e->args[1]), 0));
  return result.residue == 0 || excludes_zero(k, e->args[1]) ? result : either(result, congruence(0, 0));
}

static Congruence operation_congruence(Knowledge *k, const Expr *e) {
  switch (e->op) {
  case OP_ADD: return fold_operands(k, e, 0, sum);
  case OP_MUL: return fold_operands(k, e, 0, product);
  case OP_MIN:
  case OP_MAX: return fold_operands(k, e, 0, either);
  case OP_SELECT: return fold_operands(k, e, 1, either);
  case OP_FLOOR_DIV: return quotient_congruence(congruence_of(k, e->args[0]), e->args[1]);
  case OP_MOD: return remainder_congruence(k, e);
  default: return anything;
  }
}

static Congruence congruence_by_multiple(Knowledge *k, Expr *e, const Multiple *multiple) {
  Expr *terms = poly_without_constant(multiple->value);
  if (!poly_has_atom(e, term_atom(term_at(terms, term_count(terms) - 1), 0))) return anything;
  Expr *rest;
  Expr *times = poly_divide(e, multiple->value, &rest);
  if (expr_is(times, 0) || term_count(rest) > term_count(e) || !excludes_zero(k, multiple->modulus)) return anything;
  Congruence value = congruence(divisor_of(k, multiple->modulus), 0);
  Congruence part = product(congruence_of(k, times), value);
  return sum(part, congruence_of(k, rest));
}

Congruence congruence_of(Knowledge *k, Expr *e) {
  if (e->type != TYPE_INDEX) return anything;
  if (expr_is_const(e)) return congruence(0, e->integer);
  k = keeper_of(k, e);
  Congruence *memo = map_get(&k->memos.congruences, e);
  if (memo) return *memo;
  // Facts can lead back to `e`, and then find what is known so far.
  memo = arena_copy(pool_arena(k->pool), &anything, sizeof anything);
  map_put(&k->memos.congruences, e, memo);
  Knowledge *delegate = delegate_for(k, e);
  *memo = delegate ? congruence_of(delegate, e) : operation_congruence(k, e);
  const Expr *alignment = e->op == OP_VAR ? map_get(&k->alignments, e) : NULL;
  if (alignment) *memo = congruence(alignment->integer, 0);
  if (k->dividing_depth == MAX_DIVIDING_DEPTH) return *memo;
  k->dividing_depth++;
  EACH(multiple, k->multiples) {
    Congruence found = congruence_by_multiple(k, e, multiple);
    if (found.modulus != anything.modulus) *memo = both(*memo, found);
  }
  k->dividing_depth--;
  return *memo;
}

int64_t divisor_of(Knowledge *k, Expr *e) {
  Congruence c = congruence_of(k, e);
  return gcd(c.modulus, c.residue);
}

// Whether the atom is the multiple's value divided by its modulus, or by a constant factor of that.
static bool is_part_of(const Multiple *multiple, const Expr *atom) {
  if (atom->op != OP_FLOOR_DIV || atom->args[0] != multiple->value) return false;
  const Expr *a = multiple->modulus, *b = atom->args[1];
  return a == b || (expr_is_const(a) && expr_is_const(b) && b->integer > 0 && a->integer % b->integer == 0);
}

bool is_exact_quotient(Knowledge *k, const Expr *atom) {
  EACH(multiple, k->multiples) {
    if (is_part_of(multiple, atom)) return excludes_zero(k, multiple->modulus);
  }
  return false;
}

static Expr *expand_multiple(Knowledge *k, Expr *p, const Multiple *multiple) {
  if (!multiple->quotient || p->newest < multiple->value->newest || !excludes_zero(k, multiple->modulus)) return p;
  Atoms atoms = poly_atoms(p);
  for (int i = 0; i < atoms.count; i++) {
    Expr *atom = atoms.items[i];
    if (atom != multiple->quotient && is_part_of(multiple, atom))
      p = poly_replace(p, atom, poly_scale(multiple->quotient, multiple->modulus->integer / atom->args[1]->integer));
  }
  if (expr_is(poly_cofactor(p, multiple->value), 0)) return p;
  return poly_replace(p, multiple->value, poly_mul(multiple->modulus, multiple->quotient));
}

static bool has_factor(Expr *p, Expr *factor) { return !expr_is(poly_cofactor(p, factor), 0); }

// A later multiple of the same value has the larger modulus, so the latest goes first.
Expr *expand_multiples(Knowledge *k, Expr *p, Expr *divisor) {
  enum { MAX_ROUNDS = 3 };
  EACH(multiple, k->multiples) {
    if (divisor && multiple->quotient && !expr_is_const(multiple->modulus) &&
        (has_factor(divisor, multiple->modulus) || has_factor(divisor, multiple->quotient)))
      p = expand_multiple(k, p, multiple);
  }
  Expr *before = NULL;
  for (int round = 0; round < MAX_ROUNDS && p != before; round++) {
    before = p;
    for (int i = k->multiples.count - 1; i >= 0; i--) p = expand_multiple(k, p, &k->multiples.items[i]);
  }
  return p;
}

// Cancels what the term has of the divisor of one exact quotient in it.
static Expr *contract_term(Knowledge *k, Expr *term) {
  for (int i = 0; i < term_degree(term); i++) {
    Expr *atom = term_atom(term, i);
    if (!is_exact_quotient(k, atom) || atom->args[1]->op == OP_ADD) continue;
    Expr *value = atom->args[0], *divisor = atom->args[1], *others = term_quotient(term, atom);
    Expr *common = expr_is_const(divisor) ? term_gcd(others, divisor) : divisor;
    Expr *left = expr_is(common, 1) ? NULL : term_quotient(others, common);
    if (left) return poly_mul(left, common == divisor ? value : expr_div(value, term_quotient(divisor, common)));
  }
  return term;
}

static Expr *contract_multiples(Knowledge *k, Expr *p) {
  Expr *terms[MAX_TERMS];
  bool has_changed = false;
  for (int i = 0; i < term_count(p) && term_count(p) <= MAX_TERMS; i++) {
    terms[i] = contract_term(k, term_at(p, i));
    has_changed |= terms[i] != term_at(p, i);
  }
  return has_changed ? contract_multiples(k, poly_sum(k->pool, term_count(p), terms)) : p;
}

Expr *normalize_multiples(Knowledge *k, Expr *p) {
  return k->multiples.count ? contract_multiples(k, expand_multiples(k, contract_multiples(k, p), NULL)) : p;
}

static Expr *divide_if_shorter(Expr *p, Expr *divisor, Expr **rest) {
  Expr *quotient = poly_divide(p, divisor, rest);
  if (divisor->op != OP_ADD || term_count(*rest) < term_count(p)) return quotient;
  *rest = p;
  return expr_index(p->pool, 0);
}

Expr *split_multiples(Knowledge *k, Expr *p, Expr *divisor, Expr **rest) {
  Expr *quotient = divide_if_shorter(p, divisor, rest), *left;
  if (!k->multiples.count || expr_is_const(*rest)) return quotient;
  Expr *expanded = expand_multiples(k, *rest, divisor);
  Expr *more = divide_if_shorter(expanded, expand_multiples(k, divisor, NULL), &left);
  if (expr_is(more, 0)) return quotient;
  *rest = contract_multiples(k, left);
  return poly_add(quotient, contract_multiples(k, more));
}
