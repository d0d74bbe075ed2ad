#include "passes/schedule/tiles/contraction.h"

#include "passes/schedule/fuse/product_operands.h"

enum { MOST_SPLITS = 8, MOST_PIECES = 4, MOST_PRODUCTS = 4 };

typedef enum { USE_BATCH, USE_ROW, USE_COLUMN } Use;

typedef struct {
  Counter counter;
  bool is_inner;
  Use use;
} RootDigit;

// One root on its way. A `cat` of two halves is two pieces, which one thread computes from the same sums.
typedef struct {
  Planner *planner;
  const Consumers *consumers;
  VEC(RootDigit) digits;
  int digits_made;
  Facts *facts;
  VEC(Root) pieces;
} RootSpace;

Tensor *ends_of_groups(Planner *planner, const Tensor *tensor) {
  if (tensor->kind != TENSOR_REDUCE || tensor->combiner != COMBINE_MIN || tensor->rank != 1 || tensor->inner_rank != 1)
    return NULL;
  Expr *body = tensor->body, *row = expr_axis(planner->pool, 0), *group = expr_axis(planner->pool, 1);
  ExprList reads = reads_of(body);
  if (tensor->counts_if || body->op != OP_SELECT || reads.count != 1 ||
      reads.items[0] != expr_read(planner->pool, reads.items[0]->tensor, 0, &group))
    return NULL;
  Facts *facts = facts_with(facts_with(planner->variant.facts, (Counter){row, tensor->extents[0]}),
                            (Counter){group, tensor->extents[1]});
  Expr *ends_later = expr_less(row, expr_convert(reads.items[0], TYPE_INDEX));
  Expr *wanted = expr_select(ends_later, expr_convert(group, TYPE_I32), expr_convert(tensor->extents[1], TYPE_I32));
  return simplify_expr(facts, body) == simplify_expr(facts, wanted) ? reads.items[0]->tensor : NULL;
}

static Expr *add_digit(RootSpace *space, Expr *extent, bool is_inner) {
  extent = on_sizes(space->planner, extent);
  if (expr_is(extent, 1)) return number(space->planner, 0);
  RootDigit digit = {{index_variable(space->planner, ROLE_DIGIT, space->digits_made++), extent}, is_inner, USE_BATCH};
  PUSH(space->planner->arena, &space->digits, digit);
  space->facts = facts_with(space->facts, digit.counter);
  return digit.counter.variable;
}

static Root changed_root(Facts *facts, Root root, Map *replacements) {
  for (int d = 0; d < root.tensor->rank; d++)
    root.index[d] = simplify_expr(facts, expr_substitute(root.index[d], replacements));
  if (root.position) root.position = simplify_expr(facts, expr_substitute(root.position, replacements));
  root.value = simplify_expr(facts, expr_substitute(root.value, replacements));
  return root;
}

static Root root_with(const RootSpace *space, Root root, Expr *variable, Expr *value) {
  Map replacements = {.arena = space->planner->arena};
  map_put(&replacements, variable, value);
  return changed_root(space->facts, root, &replacements);
}

static RootDigit take_digit(RootSpace *space, int place) {
  RootDigit taken = space->digits.items[place];
  space->digits.count--;
  for (int i = place; i < space->digits.count; i++) space->digits.items[i] = space->digits.items[i + 1];
  return taken;
}

static const ProductSource *source_read_by(const RootSpace *space, const Expr *read) {
  EACH(source, space->consumers->sources) {
    if ((*source)->tensor == read->tensor) return *source;
  }
  return NULL;
}

static ExprList reads_of_sources(const RootSpace *space) {
  ExprList found = {0};
  EACH(piece, space->pieces) {
    ExprList reads = reads_of(piece->value);
    EACH(read, reads) {
      if (source_read_by(space, *read)) expr_list_add_once(&found, *read);
    }
  }
  return found;
}

// Takes a source's expressions to where it is read.
typedef struct {
  Planner *planner;
  Facts *facts;
  Expr *read;
  bool has_failed;
} Reader;

static Expr *at_read(void *context, Expr *e) {
  Reader *reader = context;
  Expr *result = expanded(reader->planner, reader->facts, at_indices(e, reader->read->count, reader->read->args), NULL);
  reader->has_failed |= !result;
  return result ? result : e;
}

static Facts *facts_in_walk(Facts *facts, const ProductSource *source) {
  facts = facts_with(facts_with(facts, source->factors.depth), source->repeat);
  if (source->chain) EACH(scores, source->chain->scores) facts = facts_with(facts, scores->depth);
  return facts;
}

static Factors factors_read(Reader *reader, const ProductSource *source) {
  Factors factors = source->factors;
  factors.left = at_read(reader, source->chain ? factors.left : source->operands[0]);
  factors.right = at_read(reader, source->operands[1]);
  return factors;
}

// With a variable in place of the group of a row.
static Expr *with_group_variable(Planner *planner, Expr *e, const Tensor *groups, Expr *group) {
  ExprList reads = reads_of(e);
  Map replacements = {.arena = planner->arena};
  EACH(read, reads) {
    if (groups ? (*read)->tensor != groups || (*read)->args[0] != index_variable(planner, ROLE_ROW, 0)
               : !ends_of_groups(planner, (*read)->tensor))
      continue;
    map_put(&replacements, expr_convert(*read, TYPE_INDEX), group);
    map_put(&replacements, *read, expr_convert(group, TYPE_I32));
  }
  return expr_substitute(e, &replacements);
}

// What the left and the right operands are made of. Scores' right operands count as both, so that they make no rows.
typedef struct {
  ExprList lefts, rights;
} Operands;

static Operands operands_in(const RootSpace *space) {
  Planner *planner = space->planner;
  Operands operands = {0};
  ExprList reads = reads_of_sources(space);
  EACH(read, reads) {
    const ProductSource *source = source_read_by(space, *read);
    Reader reader = {planner, facts_in_walk(space->facts, source), *read, false};
    Factors factors = factors_read(&reader, source);
    PUSH(planner->arena, &operands.lefts, factors.left);
    PUSH(planner->arena, &operands.rights,
         source->chain ? factors.right : with_group_variable(planner, factors.right, NULL, number(planner, 0)));
    if (!source->chain) continue;
    Chain *chain = changed_chain(planner, source->chain, at_read, &reader);
    ExprList terms = chain_terms(planner, chain);
    EACH(term, terms) PUSH(planner->arena, &operands.lefts, *term);
    EACH(scores, chain->scores) {
      PUSH(planner->arena, &operands.lefts, scores->left);
      PUSH(planner->arena, &operands.lefts, scores->right);
      PUSH(planner->arena, &operands.rights, scores->right);
    }
  }
  return operands;
}

// Splits a digit that an index divides, if there is one.
static bool split_divided_digit(RootSpace *space, const ExprList *expressions) {
  ExprList parts = expr_parts_of(expressions);
  EACH(each, parts) {
    Expr *part = *each;
    if ((part->op != OP_FLOOR_DIV && part->op != OP_MOD) || part->type != TYPE_INDEX || !part->args[1]->on_host)
      continue;
    for (int i = 0; i < space->digits.count; i++) {
      Counter counter = space->digits.items[i].counter;
      Expr *rest =
          counter.variable == part->args[0] ? exact_quotient(space->facts, counter.extent, part->args[1]) : NULL;
      if (!rest || !prove(space->facts, expr_at_most(number(space->planner, 0), part->args[1]))) continue;
      bool is_inner = take_digit(space, i).is_inner;
      Expr *high = add_digit(space, rest, is_inner), *low = add_digit(space, part->args[1], is_inner);
      EACH(piece, space->pieces) *piece =
          root_with(space, *piece, counter.variable, expr_add(expr_mul(high, part->args[1]), low));
      return true;
    }
  }
  return false;
}

// Makes two pieces of a digit's halves, if a selection among sums tells them apart.
static bool split_halves(RootSpace *space) {
  Planner *planner = space->planner;
  ExprList parts = space->pieces.count < MOST_PIECES && !space->pieces.items[0].position
                       ? expr_parts(space->pieces.items[0].value)
                       : (ExprList){0};
  EACH(part, parts) {
    for (int i = 0; (*part)->op == OP_SELECT && i < space->digits.count; i++) {
      Counter counter = space->digits.items[i].counter;
      Expr *condition = (*part)->args[0];
      Expr *half = mentions(condition, counter.variable)
                       ? exact_quotient(space->facts, counter.extent, number(planner, 2))
                       : NULL;
      if (!half) continue;
      Expr *trial = index_variable(planner, ROLE_LOCAL, 0);
      Facts *facts = facts_with(space->facts, (Counter){trial, half});
      if (!expr_is_const(with_value(facts, condition, counter.variable, trial)) ||
          !expr_is_const(with_value(facts, condition, counter.variable, expr_add(trial, half))))
        continue;
      take_digit(space, i);
      Expr *low = add_digit(space, half, false);
      for (int k = space->pieces.count - 1; k >= 0; k--) {
        PUSH(planner->arena, &space->pieces,
             root_with(space, space->pieces.items[k], counter.variable, expr_add(low, half)));
        space->pieces.items[k] = root_with(space, space->pieces.items[k], counter.variable, low);
      }
      return true;
    }
  }
  return false;
}

static bool any_mentions(const ExprList *expressions, const Expr *variable) {
  EACH(e, *expressions) {
    if (mentions(*e, variable)) return true;
  }
  return false;
}

static void split_digits(RootSpace *space) {
  for (int i = 0; i < MOST_SPLITS; i++) {
    ExprList reads = reads_of_sources(space);
    if (split_divided_digit(space, &reads) || (reads.count > 1 && split_halves(space))) continue;
    if (!space->consumers->sources.items[0]->chain) return;
    Operands operands = operands_in(space);
    if (!split_divided_digit(space, &operands.rights)) return;
  }
}

static double stride_in(const RootSpace *space, Expr *read, Expr *digit) {
  Expr *offset = row_major_offset(read);
  Map zeros = {.arena = space->planner->arena};
  EACH(other, space->digits) {
    if (other->counter.variable != digit) map_put(&zeros, other->counter.variable, number(space->planner, 0));
  }
  offset = expr_substitute(offset, &zeros);
  return estimate(space->planner, expr_sub(replaced_in(offset, digit, number(space->planner, 1)),
                                           replaced_in(offset, digit, number(space->planner, 0))));
}

// Sorts the digits as the first source has them, slowest first, and says what each is part of.
static bool classify_digits(RootSpace *space) {
  Operands operands = operands_in(space);
  ExprList reads = reads_of_sources(space);
  if (!reads.count) return false;
  const ProductSource *source = source_read_by(space, reads.items[0]);
  RootDigit *digits = space->digits.items;
  for (int i = 0; i < space->digits.count; i++) {
    RootDigit digit = digits[i];
    Expr *variable = digit.counter.variable;
    if (!any_mentions(&reads, variable)) return false;
    bool in_left = any_mentions(&operands.lefts, variable), in_right = any_mentions(&operands.rights, variable);
    digit.use = !in_right ? USE_ROW : in_left ? USE_BATCH : USE_COLUMN;
    // Many rows stay those of one head, so that a mask bounds their walk.
    if (digit.use == USE_ROW && source->chain && !source->chain->has_few_rows && source->row_axis >= 0 &&
        !mentions(reads.items[0]->args[source->row_axis], variable))
      digit.use = USE_BATCH;
    double stride = stride_in(space, reads.items[0], variable);
    int place = i;
    for (; place && stride_in(space, reads.items[0], digits[place - 1].counter.variable) < stride; place--)
      digits[place] = digits[place - 1];
    digits[place] = digit;
  }
  return true;
}

// The digits of one use, as those of a new variable.
static Counter joined_digits(const RootSpace *space, Use use, Expr *variable, Map *replacements) {
  Expr *stride = number(space->planner, 1);
  int first = 0;
  while (first < space->digits.count && space->digits.items[first].use != use) first++;
  for (int i = space->digits.count - 1; i >= first; i--) {
    const RootDigit *digit = &space->digits.items[i];
    if (digit->use != use) continue;
    Expr *rest = expr_div(variable, stride);
    map_put(replacements, digit->counter.variable, i == first ? rest : expr_mod(rest, digit->counter.extent));
    stride = on_sizes(space->planner, expr_mul(stride, digit->counter.extent));
  }
  return (Counter){variable, stride};
}

// A reduction takes a whole side. So the digits of that side which it keeps become batches, as the documents do in
// `einsum("qd,bsd->bqs", q, documents).amax(-1)`.
static void batch_kept_digits(RootSpace *space) {
  bool is_reduced[3] = {false};
  EACH(digit, space->digits) is_reduced[digit->use] |= digit->is_inner;
  EACH(digit, space->digits) digit->use = is_reduced[digit->use] && !digit->is_inner ? USE_BATCH : digit->use;
}

// False unless a reduction runs over the rows, the columns, or both.
static bool find_reduced_sides(const RootSpace *space, Root *root) {
  bool has_inner[3] = {false};
  EACH(digit, space->digits) has_inner[digit->use] |= digit->is_inner;
  root->reduces_rows = has_inner[USE_ROW];
  root->reduces_columns = has_inner[USE_COLUMN];
  return !has_inner[USE_BATCH] && (!root->position || root->reduces_rows || root->reduces_columns);
}

static bool join_digits(RootSpace *space, Contraction *c) {
  Planner *planner = space->planner;
  Map replacements = {.arena = planner->arena};
  if (!c->source->chain) batch_kept_digits(space);
  c->row = joined_digits(space, USE_ROW, index_variable(planner, ROLE_ROW, 0), &replacements);
  c->column = joined_digits(space, USE_COLUMN, index_variable(planner, ROLE_COLUMN, 0), &replacements);
  c->facts = facts_with(facts_with(planner->variant.facts, c->row), c->column);
  EACH(digit, space->digits) {
    c->facts = facts_copy(c->facts);
    facts_assume(c->facts, expr_less(number(planner, 0), digit->counter.extent));
    if (digit->use != USE_BATCH) continue;
    Counter batch = {index_variable(planner, ROLE_BATCH, c->batch.count), digit->counter.extent};
    PUSH(planner->arena, &c->batch, batch);
    map_put(&replacements, digit->counter.variable, batch.variable);
    c->facts = facts_with(c->facts, batch);
  }
  EACH(piece, space->pieces) {
    if (!find_reduced_sides(space, piece)) return false;
    *piece = changed_root(c->facts, *piece, &replacements);
  }
  return true;
}

static void find_groups(Planner *planner, Contraction *c, Factors *factors) {
  ExprList reads = reads_of(factors->right);
  EACH(read, reads) {
    Tensor *groups = (*read)->tensor, *ends = ends_of_groups(planner, groups);
    if (!ends || (*read)->args[0] != c->row.variable || (c->group_ends && c->group_ends != ends)) continue;
    c->group_ends = ends;
    c->group = (Counter){index_variable(planner, ROLE_GROUP, 0), on_sizes(planner, groups->extents[1])};
    factors->right = with_group_variable(planner, factors->right, groups, c->group.variable);
    EACH(root, c->roots) root->value = with_group_variable(planner, root->value, groups, c->group.variable);
  }
}

// Whether the roots read anything that is made from what the chain finds on its way, and so has to wait for it.
static bool waits_for_itself(Planner *planner, const Contraction *c) {
  EACH(result, c->chain->results) {
    Map seen = {.arena = planner->arena};
    EACH(root, c->roots) {
      ExprList reads = reads_of(root->value);
      EACH(read, reads) {
        if (depends_on(planner, (*read)->tensor, result->read->tensor, &seen)) return true;
      }
    }
  }
  return false;
}

static bool add_product(const RootSpace *space, Contraction *c, Expr *read, Map *values) {
  Planner *planner = space->planner;
  const ProductSource *source = source_read_by(space, read);
  Reader in_walk = {planner, facts_in_walk(c->facts, source), read, false}, after = {planner, c->facts, read, false};
  Factors factors = factors_read(&in_walk, source);
  factors.result = value_variable(planner, ROLE_SUM, c->products.count, factors.result->type);
  if (!source->chain) find_groups(planner, c, &factors);
  PUSH(planner->arena, &c->products, factors);
  map_put(values, read, replaced_in(at_read(&after, source->finish), source->factors.result, factors.result));
  if (source->fold)
    c->fold = at_read(&(Reader){planner, facts_with(c->facts, source->repeat), read, false}, source->fold);
  if (source->chain) {
    c->chain = changed_chain(planner, source->chain, at_read, &in_walk);
    c->chain->results = changed_chain(planner, source->chain, at_read, &after)->results;
    EACH(result, c->chain->results) {
      for (int field = 0; field < COUNT_OF(result->values) && result->values[field]; field++)
        map_put(values, expr_read(planner->pool, result->read->tensor, field, result->read->args),
                result->values[field]);
    }
  }
  return !in_walk.has_failed && !after.has_failed && !mentions(factors.right, c->row.variable) &&
         !mentions(factors.left, c->column.variable);
}

static bool restate(Planner *planner, const Consumers *consumers, Tensor *tensor, Contraction *c) {
  RootSpace space = {planner, consumers, {0}, 0, planner->variant.facts, {0}};
  Root root = {.tensor = tensor};
  bool is_reduction = tensor->kind == TENSOR_REDUCE && !source_read_by(&space, read_in_order(planner, tensor, 0));
  int rank = tensor->rank + (is_reduction ? tensor->inner_rank : 0);
  if (is_reduction) root.position = number(planner, 0);
  for (int d = 0; d < rank; d++) {
    root.index[d] = add_digit(&space, tensor->extents[d], d >= tensor->rank);
    if (d >= tensor->rank) root.position = expr_add(expr_mul(root.position, tensor->extents[d]), root.index[d]);
  }
  Expr *value = tensor->kind == TENSOR_MAP || is_reduction ? at_indices(tensor->body, rank, root.index)
                                                           : expr_read(planner->pool, tensor, 0, root.index);
  if (!(root.value = expanded(planner, space.facts, value, &consumers->costly))) return false;
  PUSH(planner->arena, &space.pieces, root);
  split_digits(&space);
  *c = (Contraction){.source = consumers->sources.items[0]};
  if (!classify_digits(&space) || !join_digits(&space, c)) return false;

  ExprList reads = reads_of_sources(&space);
  bool is_simple = !c->source->chain && !c->source->fold;
  if (!reads.count || reads.count > (is_simple ? MOST_PRODUCTS : 1)) return false;
  EACH(piece, space.pieces) PUSH(planner->arena, &c->roots, *piece);
  // In one order, so that roots which need the same products agree on their results.
  for (int i = 1; i < reads.count; i++)
    for (int k = i; k && expr_compare(reads.items[k - 1], reads.items[k]) > 0; k--) {
      Expr *earlier = reads.items[k - 1];
      reads.items[k - 1] = reads.items[k];
      reads.items[k] = earlier;
    }
  Map values = {.arena = planner->arena};
  EACH(read, reads) {
    if (!add_product(&space, c, *read, &values)) return false;
  }
  EACH(piece, c->roots) piece->value = expr_substitute(piece->value, &values);
  return !c->chain || !waits_for_itself(planner, c);
}

static bool has_same_products(const Contraction *a, const Contraction *b) {
  bool is_same = a->row.extent == b->row.extent && a->column.extent == b->column.extent &&
                 a->batch.count == b->batch.count && a->products.count == b->products.count && a->fold == b->fold;
  for (int i = 0; is_same && i < a->batch.count; i++) is_same = a->batch.items[i].extent == b->batch.items[i].extent;
  for (int i = 0; is_same && i < a->products.count; i++)
    is_same = a->products.items[i].left == b->products.items[i].left &&
              a->products.items[i].right == b->products.items[i].right;
  for (int i = 0; is_same && a->chain && i < a->chain->scores.count; i++)
    is_same = a->chain->scores.items[i].left == b->chain->scores.items[i].left &&
              a->chain->scores.items[i].right == b->chain->scores.items[i].right;
  return is_same && (!a->chain || a->chain->weighing.logit == b->chain->weighing.logit);
}

static double sums_in(Planner *planner, const Contraction *c) {
  Expr *sums = expr_mul(c->row.extent, c->column.extent);
  EACH(batch, c->batch) sums = expr_mul(sums, batch->extent);
  return estimate(planner, sums) * c->products.count;
}

Contractions contractions_of(Planner *planner, const Consumers *consumers) {
  Contractions all = {0}, none = {0};
  double surplus = 0;
  EACH(source, consumers->sources) surplus -= estimate(planner, outer_volume(planner, (*source)->tensor));
  EACH(root, consumers->roots) {
    Contraction c;
    if (!restate(planner, consumers, *root, &c)) return none;
    Contraction *same = NULL;
    EACH(other, all) same = has_same_products(other, &c) ? other : same;
    if (same) {
      EACH(piece, c.roots) PUSH(planner->arena, &same->roots, *piece);
    } else {
      PUSH(planner->arena, &all, c);
      surplus += sums_in(planner, &c);
    }
  }
  // A chain's scores serve all of its columns, so it is computed whole or not at all.
  bool is_chain = consumers->sources.items[0]->chain;
  return surplus > 0.5 || (is_chain && (all.count > 1 || surplus < -0.5)) ? none : all;
}
