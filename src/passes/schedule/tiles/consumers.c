#include "passes/schedule/tiles/consumers.h"

#include <assert.h>

#include "target/instructions.h"

enum { MOST_CONSUMERS = 96, SMALLER = 8 };

typedef struct {
  Planner *planner;
  const Map *needs;
  Reach reach;
  int start; // the first source's position
  Map excluded;
  Map inside; // Tensor -> the bits of the sources that it is made from
  TensorList members;
} Finder;

static unsigned sources_of(const Finder *f, const Tensor *tensor) {
  const unsigned *bits = map_get(&f->inside, tensor);
  return bits ? *bits : 0;
}

static void add_member(Finder *f, Tensor *tensor, unsigned sources) {
  map_put(&f->inside, tensor, arena_copy(f->planner->arena, &sources, sizeof sources));
  PUSH(f->planner->arena, &f->members, tensor);
}

static bool is_plain_reduction(const Tensor *tensor) {
  Combiner combiner = tensor->combiner;
  return tensor->kind == TENSOR_REDUCE && !tensor->is_product && !tensor->counts_if &&
         (combiner == COMBINE_SUM || combiner == COMBINE_MAX || combiner == COMBINE_MIN ||
          combiner == COMBINE_SOFTMAX || finds_position(combiner));
}

// The sources that the tensor is made from, if it can join them; otherwise 0.
static unsigned joins(const Finder *f, Tensor *tensor, double most_elements) {
  bool is_possible = tensor->kind == TENSOR_MAP ? estimated_elements(f->planner, tensor) <= most_elements
                                                : f->reach == REACH_REDUCTIONS && is_plain_reduction(tensor);
  if (!is_possible || tensor->cycle || is_stored(f->planner, tensor) || map_get(&f->excluded, tensor)) return 0;
  unsigned sources = 0;
  ExprList reads = reads_of(tensor->body);
  EACH(each, reads) {
    Expr *read = *each;
    const Need *need = need_of(f->needs, read->tensor);
    if (!sources_of(f, read->tensor)) {
      if (!need || need->last_product >= f->start) return 0;
      continue;
    }
    bool is_whole = read->tensor->kind == TENSOR_MAP || need->last_product == need->position;
    if (!is_whole || (f->reach == REACH_ELEMENTWISE && read != read_in_order(f->planner, read->tensor, 0))) return 0;
    for (int d = 0; d < read->count; d++)
      if (has_op(read->args[d], OP_READ)) return 0;
    sources |= sources_of(f, read->tensor);
  }
  return sources;
}

// Readers are tried in the order of the graph, so each after all that it reads.
static void grow(Finder *f, ProductSource *const *sources, int count) {
  f->inside = (Map){.arena = f->planner->arena};
  f->members.count = 0;
  double elements = 0;
  for (int i = 0; i < count; i++) {
    add_member(f, sources[i]->tensor, 1u << i);
    elements += estimated_elements(f->planner, sources[i]->tensor);
  }
  for (int position = f->start; f->reach != REACH_NONE && f->members.count < MOST_CONSUMERS;) {
    Tensor *next = NULL;
    EACH(member, f->members) {
      EACH(reader, need_of(f->needs, *member)->readers) {
        int place = need_of(f->needs, *reader)->position;
        if (place > position && (!next || place < need_of(f->needs, next)->position)) next = *reader;
      }
    }
    if (!next) return;
    position = need_of(f->needs, next)->position;
    unsigned made_from = sources_of(f, next) ? 0 : joins(f, next, elements);
    if (made_from) add_member(f, next, made_from);
  }
}

static bool is_reduction(const Finder *f, const Tensor *member) {
  const Need *need = need_of(f->needs, member);
  return member->kind == TENSOR_REDUCE && need->last_product != need->position;
}

static bool is_root(const Finder *f, const Tensor *member) {
  const Need *need = need_of(f->needs, member);
  bool is_read = need->is_output || need->is_pinned || is_stored(f->planner, member) || is_reduction(f, member);
  EACH(reader, need->readers) is_read |= !sources_of(f, *reader);
  return is_read;
}

// Leaves out a root that is not worth storing: a view, or what its readers can make from another root. Gives whether
// there was one.
static bool exclude_needless_roots(Finder *f, int count, bool is_chain) {
  assert(f->members.items);
  Map after_root = {.arena = f->planner->arena};
  int before = f->excluded.count;
  for (int i = count; i < f->members.count; i++) {
    Tensor *member = f->members.items[i];
    bool follows = true;
    TensorList reads = tensors_read_by(f->planner, member);
    EACH(read, reads) follows &= !sources_of(f, *read) || is_root(f, *read) || map_get(&after_root, *read);
    if (follows) map_put(&after_root, member, member);
    if (!is_root(f, member) || need_of(f->needs, member)->is_output) continue;
    bool is_view = member->kind == TENSOR_MAP && under_zero_masks(member->body, &(Expr *){0});
    bool is_narrow =
        member->kind == TENSOR_MAP && member->body->op == OP_CONVERT && type_bytes(member->body->storage) <= 2;
    if (is_view || (follows && !is_narrow && !(is_chain && is_reduction(f, member))))
      map_put(&f->excluded, member, member);
  }
  return f->excluded.count > before;
}

static bool has_costly_work(Planner *planner, Tensor *tensor) {
  Expr *value = expanded(planner, planner->variant.facts, read_in_order(planner, tensor, 0), NULL);
  ExprList parts = value ? expr_parts(value) : (ExprList){0};
  EACH(part, parts) {
    if (!(*part)->on_host && instructions_of((*part)->op) > instructions_of(OP_EXP)) return true;
  }
  return !value;
}

static void find_costly(const Finder *f, Consumers *consumers) {
  EACH(member, f->members) {
    TensorList reads = (*member)->kind == TENSOR_MAP ? tensors_read_by(f->planner, *member) : (TensorList){0};
    EACH(read, reads) {
      if ((*read)->kind == TENSOR_MAP && !sources_of(f, *read) &&
          SMALLER * estimated_elements(f->planner, *read) <= estimated_elements(f->planner, *member) &&
          has_costly_work(f->planner, *read))
        map_put(&consumers->costly, *read, *read);
    }
  }
}

Consumers consumers_of(Planner *planner, const Map *needs, ProductSource *const *sources, int count, Reach reach) {
  Map empty = {.arena = planner->arena};
  Finder f = {planner, needs, reach, need_of(needs, sources[0]->tensor)->position, empty, empty, {0}};
  do grow(&f, sources, count);
  while (exclude_needless_roots(&f, count, sources[0]->chain));

  unsigned mixed = 1;
  EACH(member, f.members) mixed |= sources_of(&f, *member) & mixed ? sources_of(&f, *member) : 0;
  Consumers consumers = {.inside = f.inside, .costly = empty};
  for (int i = 0; i < count; i++)
    if (mixed >> i & 1) PUSH(planner->arena, &consumers.sources, sources[i]);
  if (consumers.sources.count < count)
    return consumers_of(planner, needs, consumers.sources.items, consumers.sources.count, reach);
  EACH(member, f.members) {
    if (is_root(&f, *member)) PUSH(planner->arena, &consumers.roots, *member);
  }
  if (!sources[0]->chain) find_costly(&f, &consumers);
  return consumers;
}

bool is_needed_outside(const Map *needs, const Consumers *consumers, const Tensor *tensor) {
  const Need *need = need_of(needs, tensor);
  if (need->is_output || need->is_pinned || need->is_sampled) return true;
  EACH(reader, need->readers) {
    if (!map_get(&consumers->inside, *reader) &&
        ((*reader)->kind != TENSOR_MAP || is_needed_outside(needs, consumers, *reader)))
      return true;
  }
  return false;
}
