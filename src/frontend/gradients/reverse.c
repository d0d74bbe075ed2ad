// Reverse-mode differentiation of the tensor graph, in which views and updates are already plain tensors.
//
// The tensors are visited last to first. A tensor's terms are added up, its rule (tensor_rules.c) makes of that the
// gradient of its body, the scalar rules carry that down to the body's reads, and each read is transposed:
//
//   y[i, j] = x[i, j + 1] * w[j]      dx[s, t] += dy[s, t - 1] * w[t - 1]     where t - 1 is a column of y
//                                     dw[t]    += sum over i of dy[i, t] * x[i, t + 1]
//
// The gradients are ordinary tensors of the same graph. So they can be differentiated in turn, and the scheduler
// decides which forward values they compute again and which they load.
#include "frontend/gradients/rules.h"
#include "frontend/gradients/tape.h"

static bool depends(Sweep *sweep, Expr *e) {
  static char independent;
  if (e->on_host || e->type == TYPE_BOOL || e->type == TYPE_INDEX) return false;
  if (e->op == OP_READ) return map_get(&sweep->dependent, e->tensor);
  void *known = map_get(&sweep->dependent, e);
  if (known) return known != &independent;
  bool result = false;
  for (int i = 0; i < e->count && !result; i++) result = depends(sweep, e->args[i]);
  map_put(&sweep->dependent, e, result ? (void *)e : &independent);
  return result;
}

bool needs_gradient(Sweep *sweep, Expr *e) { return type_is_float(e->type) && depends(sweep, e); }

static bool tensor_depends(Sweep *sweep, const Tensor *tensor) {
  Note note = note_of(sweep->c, tensor);
  if (note.route == DETACHED) return false;
  if (note.surrogate) return map_get(&sweep->dependent, note.surrogate);
  if (tensor->update && map_get(&sweep->dependent, tensor->update->base)) return true;
  ExprList parts = {0};
  collect_definition(tensor, &(Map){.arena = sweep->c->arena}, &parts);
  EACH(part, parts) if ((*part)->op == OP_READ && depends(sweep, *part)) return true;
  return false;
}

static TermList *terms_of(Sweep *sweep, const void *key) {
  if (!map_get(&sweep->terms, key)) map_put(&sweep->terms, key, NEW_ARRAY(sweep->c->arena, TermList, MAX_FIELDS));
  return map_get(&sweep->terms, key);
}

void add_term(Sweep *sweep, const Tensor *tensor, int field, Term term) {
  if (!map_get(&sweep->dependent, tensor) || expr_is(term.mask, false)) return;
  PUSH(sweep->c->arena, &terms_of(sweep, tensor)[field], term);
}

void refuse_gradient(Context *c, const Tensor *tensor, const char *what) {
  fail_with_note(c, tensor->location, "it is used here", "there is no gradient for %s; to leave it out, use .detach()",
                 what);
}

// Whether `e` is its operand times something, so that a term's origin holds for that operand too.
static bool is_multiple_of(const Expr *e, int operand) {
  if (e->op == OP_SELECT) return e->args[3 - operand] == expr_integer(e->pool, e->type, 0);
  if (e->op == OP_MUL) return e->args[0] != e->args[1];
  return (e->op == OP_CONVERT && e->type == e->args[0]->type) || e->op == OP_NEG || (e->op == OP_DIV && !operand);
}

static void pass_to_read(Sweep *sweep, const Domain *domain, Expr *read, Term gradient) {
  const Tensor *reader = sweep->tensor;
  bool is_one_to_one = note_of(sweep->c, reader).route == ONE_TO_ONE;
  TermList terms = transposed_read(sweep->c, domain, read, gradient, is_one_to_one);
  EACH(term, terms) {
    term->origin = gradient.origin && terms.count == 1 && keeps_rows(reader, read) ? gradient.origin : NULL;
    add_term(sweep, read->tensor, read->field, *term);
  }
}

void pass_through(Sweep *sweep, const Domain *domain, Expr *e, Expr *result, Term gradient) {
  Context *c = sweep->c;
  if (!needs_gradient(sweep, e)) return;
  PUSH(c->arena, terms_of(sweep, e), gradient);
  ExprList parts = expr_parts(e);
  spend(c, parts.count);
  for (int i = parts.count - 1; i >= 0; i--) {
    Expr *part = parts.items[i];
    TermList *terms = map_get(&sweep->terms, part);
    if (!terms || !terms->count) continue;
    // Selections only narrow the mask, which the reads behind them can still solve for an index.
    Term sum = terms->count == 1 ? terms->items[0] : sum_of_terms(c, domain, *terms);
    sum.value = as_read(c, domain, sum.value);
    terms->count = 0;
    if (part->op == OP_READ) pass_to_read(sweep, domain, part, sum);
    if (part->op == OP_FROM_BITS) refuse_gradient(c, sweep->tensor, "a float that is made of bits");
    for (int k = 0; part->op != OP_READ && k < part->count; k++) {
      Term term = sum;
      if (!needs_gradient(sweep, part->args[k])) continue;
      if (!operand_gradient(part, part == e ? result : part, k, &term))
        refuse_gradient(c, sweep->tensor, arena_printf(c->arena, "'%s'", op_name(part->op)));
      if (!is_multiple_of(part, k)) term.origin = NULL;
      if (term.value && !expr_is(term.mask, false)) PUSH(c->arena, terms_of(sweep, part->args[k]), term);
    }
  }
}

// Leaves the tensor with one term for each field that has any.
static void visit(Sweep *sweep, Tensor *tensor) {
  Context *c = sweep->c;
  TermList *terms = map_get(&sweep->terms, tensor);
  if (!terms) return;
  sweep->tensor = tensor;
  Domain domain = domain_of(tensor);
  domain.rank = tensor->rank;
  Term fields[MAX_FIELDS] = {0};
  for (int field = 0; field < MAX_FIELDS; field++) {
    if (!terms[field].count) continue;
    terms[field].items[0] = fields[field] = sum_of_terms(c, &domain, terms[field]);
    terms[field].count = 1;
  }
  if (!tensor_depends(sweep, tensor)) return;
  Note note = note_of(c, tensor);
  if (note.surrogate) {
    if (note.route != BY_ORIGINAL) fields[0].origin = NULL;
    add_term(sweep, note.surrogate, 0, fields[0]);
  } else if (note.route == BY_SLOPE) {
    Expr *x = tensor->body->args[0];
    pass_through(sweep, &domain, x, x, (Term){fields[0].mask, times(fields[0].value, tensor->body->args[1]), NULL});
  } else {
    differentiate_tensor(sweep, tensor, fields);
  }
}

ExprList gradients_of(Context *c, SeedList outputs, TensorList inputs) {
  Sweep sweep = {c, NULL, {.arena = c->arena}, {.arena = c->arena}};
  EACH(input, inputs) map_put(&sweep.dependent, *input, *input);
  int first = 0, end = c->graph->tensors.count;
  while (first < end && !map_get(&sweep.dependent, c->graph->tensors.items[first])) first++;
  spend(c, end - first);
  for (int i = first; i < end; i++) {
    Tensor *tensor = c->graph->tensors.items[i];
    if (tensor->type != TYPE_BOOL && tensor_depends(&sweep, tensor)) map_put(&sweep.dependent, tensor, tensor);
  }
  EACH(output, outputs) add_term(&sweep, output->tensor, 0, unmasked(output->gradient));
  for (int i = end - 1; i >= first; i--) visit(&sweep, c->graph->tensors.items[i]);

  ExprList gradients = {0};
  EACH(input, inputs) {
    const TermList *terms = terms_of(&sweep, *input);
    PUSH(c->arena, &gradients, terms->count ? dense(terms->items[0]) : expr_integer(c->pool, (*input)->type, 0));
  }
  return gradients;
}
