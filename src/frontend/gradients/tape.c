#include "frontend/gradients/tape.h"

#include <string.h>

#include "frontend/aliases.h"
#include "frontend/gradients/backward.h"
#include "frontend/ops/builtin.h"
#include "frontend/prelude.h"
#include "frontend/writes.h"

typedef struct Tape {
  bool differentiates;
  Map notes;    // Tensor -> Note
  Map held;     // the tensors that objects have held
  Map passages; // Tensor -> PassageList
} Tape;

// A long chain of operators is a deep tree, so this keeps a stack of its own.
static bool calls_grad(Context *c, const Ast *root) {
  AstList pending = {0};
  Map seen = {.arena = c->arena};
  PUSH(c->arena, &pending, root);
  while (pending.count) {
    const Ast *node = pending.items[--pending.count];
    if (!node) continue;
    if (node->kind == AST_CALL && !map_get(&seen, node->text)) {
      if (strcmp(node->text, "grad") == 0) return true;
      map_put(&seen, node->text, c);
      PUSH(c->arena, &pending, map_get(&c->library->defs, node->text));
    }
    PUSH(c->arena, &pending, node->first);
    PUSH(c->arena, &pending, node->second);
    PUSH(c->arena, &pending, node->third);
    EACH(item, node->items) PUSH(c->arena, &pending, *item);
  }
  return false;
}

static Tape *tape_of(Context *c) {
  if (c->tape) return c->tape;
  c->tape = NEW(c->arena, Tape);
  c->tape->notes = c->tape->held = c->tape->passages = (Map){.arena = c->arena};
  const char *name = c->graph->name;
  c->tape->differentiates = name && (is_requested(c->library->options->backward, name) ||
                                     calls_grad(c, map_get(&c->library->fusions_by_name, name)));
  return c->tape;
}

bool differentiates(Context *c) { return tape_of(c)->differentiates; }

PassageList *passages_through(Context *c, const Tensor *tensor) {
  Map *passages = &tape_of(c)->passages;
  if (!map_get(passages, tensor)) map_put(passages, tensor, NEW(c->arena, PassageList));
  return map_get(passages, tensor);
}

Note note_of(Context *c, const Tensor *tensor) {
  const Note *note = map_get(&tape_of(c)->notes, tensor);
  return note ? *note : (Note){.route = BY_DEFINITION};
}

void set_note(Context *c, const Tensor *tensor, Note note) {
  if (differentiates(c)) map_put(&tape_of(c)->notes, tensor, arena_copy(c->arena, &note, sizeof note));
}

static const Value *with_body(Context *c, const Value *value, Expr *body) {
  Shape shape = shape_of(value);
  Value copy = *value;
  copy.alias = NULL;
  copy.tensor = make_map(c, &shape, body)->tensor;
  return value_new(c, copy);
}

const Value *separate_copy(Context *c, const Value *value) {
  Shape axes = axes_of(c, value->tensor->rank);
  return with_body(c, value, element(c, value, &axes));
}

static bool has_gradient(Context *c, const Value *value) {
  return value->kind == VALUE_TENSOR && type_is_float(type_of(value)) && differentiates(c);
}

const Value *unshared(Context *c, const Value *contents) {
  if (!has_gradient(c, contents)) return contents;
  Map *held = &tape_of(c)->held;
  if (map_get(held, contents->tensor)) contents = separate_copy(c, contents);
  map_put(held, contents->tensor, c);
  return contents;
}

const Value *rerouted(Context *c, const Value *value, const Value *surrogate) {
  if (!has_gradient(c, value)) return value;
  // A formula that is stated again leaves no extra step for the scheduler's patterns to look through.
  const Tensor *tensor = value->tensor;
  bool is_formula = tensor->kind == TENSOR_MAP && tensor->cut == CUT_IF_NEEDED;
  Note note = {.route = DETACHED};
  if (surrogate && has_gradient(c, surrogate)) {
    Shape shape = shape_of(value);
    note = (Note){.route = BY_SURROGATE,
                  .surrogate = make_map(c, &shape, broadcast_element(c, surrogate, &shape, tensor->type))->tensor};
  }
  const Value *copy = is_formula ? with_body(c, value, tensor->body) : separate_copy(c, value);
  set_note(c, copy->tensor, note);
  return copy;
}

const Ast *gradient_rule(Context *c, Function function) {
  if (!differentiates(c) || (function.def && function.def->location.source != c->library->prelude)) return NULL;
  const char *name =
      arena_printf(c->arena, "_gradient_of_%s", function.def ? function.def->text : function.builtin->name);
  const Ast *rule = prelude_def(c->library, intern(&c->library->names, name));
  // A rule may call its own function, or one that calls it, to say what the slope is.
  for (const Frame *frame = c->frame; rule && frame->function; frame = frame->caller)
    if (frame->function == rule) return NULL;
  return rule;
}

const Value *with_surrogate(Context *c, const Value *result, const Value *surrogate, const Value *first) {
  if (is_none(surrogate)) return result;
  if (result->kind == VALUE_SEQUENCE) {
    Value sequence = *result;
    sequence.items = copy_of_items(c, result->items);
    sequence.items.items[0] = with_surrogate(c, result->items.items[0], surrogate, NULL);
    return value_new(c, sequence);
  }
  if (!has_gradient(c, result)) return result;
  const Value *contents = rerouted(c, snapshot(c, result), snapshot(c, surrogate));
  if (!result->alias) return contents;
  if (!first || first->alias != result->alias) return new_object(c, contents, result->alias->may_be_permuted);
  overwrite(c, result, contents);
  return result;
}
