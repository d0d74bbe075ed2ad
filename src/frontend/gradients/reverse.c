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
  void *known = map_get(&sweep->active, e);
  if (known) return known != &independent;
  bool result = false;
  for (int i = 0; i < e->count && !result; i++) result = depends(sweep, e->args[i]);
  map_put(&sweep->active, e, result ? (void *)e : &independent);
  return result;
}

bool needs_gradient(Sweep *sweep, Expr *e) { return type_is_float(e->type) && depends(sweep, e); }

static bool tensor_depends(Sweep *sweep, const Tensor *tensor) {
  Note note = note_of(sweep->c, tensor);
  if (note.route == DETACHED) return false;
  if (note.surrogate) return map_get(&sweep->dependent, note.surrogate);
  if (map_get(&sweep->open_states, tensor)) return true;
  TensorList operands = operands_of_tensor(tensor, &(Map){.arena = sweep->c->arena});
  // A step may pass on what it got.
  EACH(operand, operands) if (*operand != tensor && map_get(&sweep->dependent, *operand)) return true;
  return false;
}

static TermList *terms_of(Sweep *sweep, const void *key) {
  if (!map_get(&sweep->terms, key)) map_put(&sweep->terms, key, NEW_ARRAY(sweep->c->arena, TermList, MAX_FIELDS));
  return map_get(&sweep->terms, key);
}

static Tensor *own_sum(const Sweep *sweep, const Expr *value) {
  Tensor *sum = value->op == OP_READ && value->tensor->node.id > sweep->last_forward_id ? value->tensor : NULL;
  return sum && sum->kind == TENSOR_REDUCE && sum->combiner == COMBINE_SUM && !sum->is_product && !sum->cut ? sum
                                                                                                            : NULL;
}

// A weight that is broadcast in several places gets one sum, not one for each. Across a product that would keep the
// earlier elements waiting in memory.
static bool join_sums(Sweep *sweep, Term *earlier, Term term) {
  Tensor *a = own_sum(sweep, earlier->value), *b = own_sum(sweep, term.value);
  if (!a || !b || earlier->stage != term.stage || earlier->mask != term.mask) return false;
  Domain domain = domain_of(a);
  if (a->rank != b->rank || a->inner_rank != b->inner_rank ||
      expr_read(term.value->pool, a, 0, term.value->args) != earlier->value)
    return false;
  for (int d = 0; d < domain.rank; d++)
    if (a->extents[d] != b->extents[d]) return false;
  if (domain.rank > MAX_RANK) return false;
  Expr *both_bodies = as_read(sweep->c, &domain, plus(a->body, b->body));
  Expr *sum = reduced(sweep->c, COMBINE_SUM, &domain, a->rank, both_bodies);
  *earlier =
      (Term){.mask = term.mask, .value = at_index(sweep->c, sum, a->rank, term.value->args), .stage = term.stage};
  return true;
}

void add_term(Sweep *sweep, Tensor *tensor, int field, Term term) {
  if (!map_get(&sweep->dependent, tensor) || expr_is(term.mask, false)) return;
  note_outer_term(sweep, tensor);
  TermList *terms = &terms_of(sweep, tensor)[field];
  term.stage = sweep->stage;
  if (!terms->count || !join_sums(sweep, &terms->items[terms->count - 1], term)) PUSH(sweep->c->arena, terms, term);
}

// Leaves the tensor with one term for the field, if it has any.
static Term summed_field(Sweep *sweep, Tensor *tensor, int field) {
  TermList *terms = map_get(&sweep->terms, tensor);
  if (!terms || !terms[field].count) return (Term){0};
  Domain domain = domain_of(tensor);
  domain.rank = tensor->rank;
  terms[field].items[0] = sum_of_terms(sweep->c, &domain, terms[field]);
  terms[field].count = 1;
  return terms[field].items[0];
}

Expr *total_gradient(Sweep *sweep, Tensor *tensor, int field) {
  Term sum = summed_field(sweep, tensor, field);
  return sum.value ? dense(sum) : expr_integer(sweep->c->pool, tensor->type, 0);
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

void pass_to_read(Sweep *sweep, const Domain *domain, Expr *read, Term gradient) {
  if (defer_moving_read(sweep, domain, read, gradient)) return;
  const Tensor *reader = sweep->tensor;
  bool is_one_to_one = reader->kind == TENSOR_MAP && note_of(sweep->c, reader).route == ONE_TO_ONE;
  TermList parts = with_selected_apart(sweep, domain, read, gradient);
  EACH(part, parts) {
    TermList terms = transposed_read(sweep->c, domain, read, *part, is_one_to_one);
    EACH(term, terms) {
      term->origin = gradient.origin && terms.count == 1 && keeps_rows(reader, read) ? gradient.origin : NULL;
      add_term(sweep, read->tensor, read->field, *term);
    }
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
      if (!operand_gradient(sweep, part, part == e ? result : part, k, &term))
        refuse_gradient(c, sweep->tensor, arena_printf(c->arena, "'%s'", op_name(part->op)));
      if (!is_multiple_of(part, k)) term.origin = NULL;
      if (term.value && !expr_is(term.mask, false)) PUSH(c->arena, terms_of(sweep, part->args[k]), term);
    }
  }
}

static void visit(Sweep *sweep, Tensor *tensor) {
  Context *c = sweep->c;
  sweep->tensor = tensor;
  sweep->stage += tensor->is_product || tensor->kind == TENSOR_FINAL;
  if (tensor->kind == TENSOR_FINAL) differentiate_loop(sweep, tensor);
  if (tensor->kind == TENSOR_FINAL || !map_get(&sweep->terms, tensor)) return;
  Term fields[MAX_FIELDS];
  for (int field = 0; field < MAX_FIELDS; field++) fields[field] = summed_field(sweep, tensor, field);
  if (!tensor_depends(sweep, tensor) || is_idle_shift(sweep, tensor)) return;
  PUSH(c->arena, &sweep->passed, tensor);
  PUSH(c->arena, passages_through(c, tensor), (Passage){pool_next_id(c->pool), 0});
  Note note = note_of(c, tensor);
  if (note.surrogate) {
    if (note.route == BY_ROUNDING)
      fields[0] = unmasked(rounded_gradient(c, tensor, fields[0], note.surrogate->body->storage));
    if (note.route != BY_ORIGINAL) fields[0].origin = NULL;
    add_term(sweep, note.surrogate, 0, fields[0]);
  } else if (note.route == BY_SLOPE) {
    Domain domain = domain_of(tensor);
    Expr *x = tensor->body->args[0];
    pass_through(sweep, &domain, x, x, with_value(fields[0], times(fields[0].value, tensor->body->args[1])));
  } else {
    differentiate_tensor(sweep, tensor, fields);
  }
}

// A loop's state may depend on what comes later in the graph, so with loops this takes several rounds.
static void find_dependents(Sweep *sweep, int first) {
  Context *c = sweep->c;
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    spend(c, c->graph->tensors.count - first);
    for (int i = first; i < c->graph->tensors.count; i++) {
      Tensor *tensor = c->graph->tensors.items[i];
      if (map_get(&sweep->dependent, tensor) || tensor->type == TYPE_BOOL || !tensor_depends(sweep, tensor)) continue;
      map_put(&sweep->dependent, tensor, tensor);
      has_grown = c->graph->loops.count > 0;
    }
  }
}

void sweep_back(Sweep *sweep, int first, SeedList outputs) {
  Context *c = sweep->c;
  sweep->active.arena = sweep->outputs.arena = c->arena;
  EACH(output, outputs) map_put(&sweep->outputs, output->tensor, output);
  sweep->last_forward_id = pool_next_id(c->pool);
  find_dependents(sweep, first);
  EACH(output, outputs) add_term(sweep, output->tensor, 0, unmasked(output->gradient));
  for (int i = c->graph->tensors.count - 1; i >= first; i--) visit(sweep, c->graph->tensors.items[i]);
}

static void find_open_states(Sweep *sweep, TensorList inputs) {
  Context *c = sweep->c;
  for (const Expr *counter = c->counter; counter; counter = loop_of(c->graph, counter)->outer) {
    bool has_outer_input = false;
    EACH(input, inputs) has_outer_input |= (*input)->node.id < counter->var->id;
    EACH(tensor, c->graph->tensors) {
      if (has_outer_input && (*tensor)->counter == counter) map_put(&sweep->open_states, *tensor, *tensor);
    }
  }
}

// The slope of `y = logsumexp(x)` may be written with `y` or without it. So once a gradient has gone through `y`, its
// own derivative by `y` is an accident of that choice, here as in PyTorch.
static void refuse_passed_inputs(Context *c, SeedList outputs, TensorList inputs) {
  PassageList passages = {0};
  EACH(input, inputs) EACH(passage, *passages_through(c, *input)) PUSH(c->arena, &passages, *passage);
  Map seen = {.arena = c->arena};
  TensorList pending = {0};
  if (passages.count) EACH(output, outputs) PUSH(c->arena, &pending, output->tensor);
  while (pending.count) {
    Tensor *tensor = pending.items[--pending.count];
    if (map_get(&seen, tensor) || note_of(c, tensor).route == DETACHED) continue;
    map_put(&seen, tensor, tensor);
    EACH(passage, passages) {
      if (tensor->node.id > passage->first && tensor->node.id < passage->end)
        fail(c, "there is no second derivative by a tensor that the first has gone through; take it by what that "
                "tensor is computed from, or give the earlier 'grad' create_graph=False");
    }
    TensorList operands = operands_of_tensor(tensor, &(Map){.arena = c->arena});
    EACH(operand, operands) PUSH(c->arena, &pending, *operand);
  }
}

ExprList gradients_of(Context *c, SeedList outputs, TensorList inputs) {
  refuse_passed_inputs(c, outputs, inputs);
  Sweep sweep = {.c = c, .dependent.arena = c->arena, .open_states.arena = c->arena, .terms.arena = c->arena};
  EACH(input, inputs) map_put(&sweep.dependent, *input, *input);
  find_open_states(&sweep, inputs);
  int first = 0;
  while (first < c->graph->tensors.count && !map_get(&sweep.dependent, c->graph->tensors.items[first])) first++;
  sweep_back(&sweep, first, outputs);
  ExprList gradients = {0};
  EACH(input, inputs) PUSH(c->arena, &gradients, total_gradient(&sweep, *input, 0));
  EACH(tensor, sweep.passed) {
    PassageList *passages = passages_through(c, *tensor);
    passages->items[passages->count - 1].end = pool_next_id(c->pool);
  }
  return gradients;
}
