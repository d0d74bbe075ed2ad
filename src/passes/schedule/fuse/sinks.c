#include "passes/schedule/fuse/sinks.h"

#include <math.h>
#include <string.h>

#include "passes/schedule/fuse/repeats.h"
#include "passes/schedule/fuse/updates.h"
#include "passes/schedule/fuse/versions.h"
#include "passes/schedule/sort/scatters.h"
#include "passes/schedule/sort/sort.h"

enum { MAX_TEMPORARIES = 10000 }; // docs/language.md lists it

Sink *add_sink(Planner *planner, Sink sink) {
  Sink *added = arena_copy(planner->arena, &sink, sizeof sink);
  PUSH(planner->arena, &planner->sinks, added);
  return added;
}

Sink slice_of_sink(Planner *planner, const Sink *sink, int axis, Expr *start, Expr *length) {
  Sink slice = *sink;
  Map shifted = {.arena = planner->arena};
  map_put(&shifted, expr_axis(planner->pool, axis), expr_add(expr_axis(planner->pool, axis), start));
  slice.value = expr_substitute(sink->value, &shifted);
  for (int d = 0; d < sink->buffer->rank; d++) slice.target[d] = expr_substitute(sink->target[d], &shifted);
  slice.domain[axis] = on_sizes(planner, length);
  return slice;
}

bool can_be_sliced(const Planner *planner, const Sink *sink) {
  enum { MOST_SINKS = 16 };
  return planner->sinks.count < MOST_SINKS && !sink->partial && !sink->condition && !sink->defines &&
         !sink->buffer->overwrites && !sink->pieces;
}

void remove_sink(Planner *planner, const Sink *removed) {
  int kept = 0;
  EACH(sink, planner->sinks) {
    if (*sink != removed) planner->sinks.items[kept++] = *sink;
  }
  planner->sinks.count = kept;
}

bool sink_writes(const Sink *sink, const Buffer *buffer) {
  for (int field = 0; field < MAX_FIELDS; field++)
    if (sink->states[field] == buffer) return true;
  for (int i = 0; sink->task && i < sink->task->writes.count; i++)
    if (sink->task->writes.items[i] == buffer) return true;
  return sink->buffer == buffer;
}

Tensor *add_tensor(Planner *planner, Tensor tensor) {
  tensor.node.id = pool_next_id(planner->pool);
  Tensor *added = arena_copy(planner->arena, &tensor, sizeof tensor);
  PUSH(planner->arena, &planner->tensors, added);
  return added;
}

static Buffer *contiguous_buffer(Planner *planner, const char *name, Type storage, int rank, Expr *const *shape) {
  Buffer *buffer = NEW(planner->arena, Buffer);
  *buffer = (Buffer){.node = {pool_next_id(planner->pool), name}, .storage = storage, .rank = rank};
  buffer->elements = number(planner, 1);
  for (int d = rank - 1; d >= 0; d--) {
    buffer->shape[d] = on_sizes(planner, shape[d]);
    buffer->strides[d] = buffer->elements;
    buffer->elements = on_sizes(planner, expr_mul(buffer->elements, buffer->shape[d]));
  }
  return buffer;
}

Buffer *workspace_buffer(Planner *planner, const char *name, Type storage, int rank, Expr *const *shape) {
  if (planner->buffers.count == MAX_TEMPORARIES)
    fail_at(planner->graph->location,
            "'%s' is too large: its launches pass on more than %d tensors; split it, or make a loop's body a fusion "
            "and launch that repeatedly",
            planner->graph->name, MAX_TEMPORARIES);
  Buffer *buffer = contiguous_buffer(planner, name ? name : "temporary", storage, rank, shape);
  PUSH(planner->arena, &planner->buffers, buffer);
  return buffer;
}

static Buffer *param_buffer(Planner *planner, const Param *param, const Tensor *tensor) {
  Buffer *buffer = contiguous_buffer(planner, param->name, param->storage, tensor->rank, tensor->extents);
  buffer->param = param;
  buffer->address = param->variable;
  if (param->is_strided) {
    buffer->elements = NULL;
    memcpy(buffer->strides, param->strides, sizeof param->strides);
  }
  return buffer;
}

static void list_axes(const Planner *planner, int rank, Expr **axes) {
  for (int d = 0; d < rank; d++) axes[d] = expr_axis(planner->pool, d);
}

Expr *read_in_order(Planner *planner, Tensor *tensor, int field) {
  Expr *axes[MAX_AXES];
  list_axes(planner, tensor->rank, axes);
  return expr_read(planner->pool, tensor, field, axes);
}

static Buffer **fields_of(Planner *planner, const Tensor *tensor) {
  if (!map_get(&planner->stored, tensor))
    map_put(&planner->stored, tensor, NEW_ARRAY(planner->arena, Buffer *, MAX_FIELDS));
  return map_get(&planner->stored, tensor);
}

Tensor *tensor_in(Planner *planner, Buffer *buffer) {
  Tensor tensor = {.node.name = buffer->node.name, .type = type_computed_as(buffer->storage), .rank = buffer->rank};
  memcpy(tensor.extents, buffer->shape, sizeof tensor.extents);
  Tensor *added = add_tensor(planner, tensor);
  fields_of(planner, added)[0] = buffer;
  return added;
}

bool is_stored(const Planner *planner, const Tensor *tensor) {
  return !tensor->body || tensor->kind == TENSOR_SORT || map_get(&planner->stored, tensor);
}

void store_tensor(Planner *planner, Tensor *tensor, const char *reason) {
  fields_of(planner, tensor);
  map_put(&planner->reasons, tensor, (void *)reason);
}

void hold_tensor(Planner *planner, const Tensor *tensor, int field, Buffer *buffer) {
  fields_of(planner, tensor)[field] = buffer;
}

void inline_again(Planner *planner, const Tensor *tensor) {
  map_put(&planner->stored, tensor, NULL);
  for (int i = planner->sinks.count - 1; i >= 0; i--)
    if (planner->sinks.items[i]->defines == tensor) remove_sink(planner, planner->sinks.items[i]);
}

const char *describe_tensor(const Planner *planner, const Tensor *tensor) {
  const char *kind = tensor->kind == TENSOR_REDUCE ? "reduction"
                     : tensor->kind == TENSOR_SCAN ? "scan"
                     : tensor->kind == TENSOR_SORT ? "sort"
                                                   : "value";
  if (tensor->node.name) return arena_printf(planner->arena, "`%s`", tensor->node.name);
  return arena_printf(planner->arena, "the %s at %s:%d", tensor->is_product ? "product" : kind,
                      tensor->location.source->name, tensor->location.line);
}

static bool computes_values(const Update *update) {
  return update->collision == COLLISION_SUM || update->collision == COLLISION_PRODUCT;
}

// Whether it is a constant that paddings and masks use, and that the type holds.
static bool is_filler_of(const Expr *value, Type storage) {
  if (!expr_is_const(value)) return false;
  return !value->integer || ((storage == TYPE_BF16 || storage == TYPE_F16) && isinf(value->real));
}

// Follows views, and both sides of a selection, as far as `depth` allows.
static Type storage_of(const Expr *value, int depth) {
  if (value->op == OP_CONVERT || value->op == OP_FROM_BITS) return value->storage;
  if (!depth) return value->type;
  if (value->op == OP_SELECT) {
    Type first = storage_of(value->args[1], depth / 2), second = storage_of(value->args[2], depth / 2);
    if (first == second || is_filler_of(value->args[2], first)) return first;
    return is_filler_of(value->args[1], second) ? second : value->type;
  }
  if (value->op != OP_READ) return value->type;
  const Tensor *tensor = value->tensor;
  if (tensor->kind == TENSOR_INPUT) return tensor->param ? tensor->param->storage : value->type;
  if (tensor->kind == TENSOR_MAP || (tensor->kind == TENSOR_SORT && !value->field))
    return storage_of(tensor->body, depth - 1);
  if (tensor->kind != TENSOR_UPDATE || computes_values(tensor->update)) return value->type;
  Type written = storage_of(tensor->update->value, depth / 2);
  Expr base = {.op = OP_READ, .type = value->type, .tensor = tensor->update->base};
  const Update *first = tensor->update;
  for (; base.tensor->update; base.tensor = first->base) {
    first = base.tensor->update;
    if (computes_values(first) || storage_of(first->value, depth / 2) != written) return value->type;
  }
  return first->is_piece || written == storage_of(&base, depth - 1) ? written : value->type;
}

Type exact_storage(const Expr *value) { return storage_of(value, 64); }

static bool is_empty(Planner *planner, int rank, Expr *const *extents) {
  for (int d = 0; d < rank; d++)
    if (expr_is(on_sizes(planner, extents[d]), 0)) return true;
  return false;
}

static Sink *write_all(Planner *planner, Buffer *buffer, Expr *value, const char *reason) {
  if (is_empty(planner, buffer->rank, buffer->shape)) return NULL;
  Sink sink = {.rank = buffer->rank, .buffer = buffer, .value = value, .reason = reason};
  memcpy(sink.domain, buffer->shape, sizeof sink.domain);
  list_axes(planner, sink.rank, sink.target);
  return add_sink(planner, sink);
}

// Gives the last sink that it added. An update in place writes only what it changes.
static Sink *write_tensor(Planner *planner, Buffer *buffer, Tensor *tensor, int field, const char *reason) {
  bool starts_there = buffer->overwrites && first_version(tensor)->param == buffer->param;
  Buffer *const *fields = map_get(&planner->stored, tensor);
  if (starts_there && (tensor->kind == TENSOR_INPUT || (fields && fields[0] && fields[0]->overwrites))) return NULL;
  if (!tensor->update || (tensor->body && !starts_there && !tensor->update->is_piece))
    return write_all(planner, buffer, read_in_order(planner, tensor, field), reason);
  const Update *update = tensor->update;
  Expr *element = update->collision && !starts_there ? element_after_scatter(planner, tensor) : NULL;
  if (element) return write_all(planner, buffer, element, reason);
  bool is_first_piece = update->is_piece && !update->base->update;
  // A scatter reads its base, which is then in memory. Making that again would be quadratic in a chain of them.
  bool copies_base = update->collision && !starts_there;
  Sink *before = is_first_piece ? NULL
                 : copies_base  ? write_all(planner, buffer, read_in_order(planner, update->base, 0), reason)
                                : write_tensor(planner, buffer, update->base, 0, reason);
  if (is_empty(planner, update->rank, update->domain)) return before;
  Sink sink = {.rank = update->rank, .buffer = buffer, .value = update->value, .reason = reason};
  sink.condition = update->in_range;
  if (!reason) sink.reason = arena_printf(planner->arena, "`%s` is written in several steps", buffer->node.name);
  memcpy(sink.domain, update->domain, sizeof update->domain);
  memcpy(sink.target, update->target, sizeof update->target);
  if (update->is_piece) {
    sink.before = before;
    sink.stands_alone = sink.is_in_range = true;
    return add_sink(planner, sink);
  }
  if (update->collision)
    resolve_collisions(planner, tensor, &sink);
  else
    sink.pieces = 1;
  if (sink.pieces && buffer->overwrites) sink.repeats = find_repeats(planner, update);
  return add_update(planner, sink, before);
}

Buffer *buffer_holding(Planner *planner, Tensor *tensor, int field) {
  Buffer **fields = fields_of(planner, tensor);
  if (fields[field]) return fields[field];
  if (tensor->kind == TENSOR_INPUT) return fields[0] = param_buffer(planner, tensor->param, tensor);
  if (tensor->kind == TENSOR_SORT) return fields[field] = sorted_buffer(planner, tensor, field);
  const char *reason = map_get(&planner->reasons, tensor);
  if (!reason) reason = arena_printf(planner->arena, "%s is written through indices", describe_tensor(planner, tensor));
  Type storage = exact_storage(read_in_order(planner, tensor, field));
  fields[field] = workspace_buffer(planner, tensor->node.name, storage, tensor->rank, tensor->extents);
  Sink *sink = write_tensor(planner, fields[field], tensor, field, reason);
  if (sink && tensor->body && !sink->stands_alone) sink->defines = tensor;
  return fields[field];
}

static Tensor *input_of(const Planner *planner, const Param *param) {
  EACH(tensor, planner->graph->tensors) {
    if ((*tensor)->kind == TENSOR_INPUT && (*tensor)->param == param) return *tensor;
  }
  return NULL;
}

static void write_output(Planner *planner, Buffer *buffer, Tensor *value) {
  bool is_in_place = buffer->overwrites && first_version(value)->param == buffer->param;
  Expr *mask = is_in_place ? dense_mask(planner, value) : NULL;
  Sink *sink = mask ? write_all(planner, buffer, read_in_order(planner, value, 0), NULL) : NULL;
  if (sink) {
    sink->condition = mask;
    sink->masked = value;
  } else {
    write_tensor(planner, buffer, value, 0, NULL);
  }
}

void write_slice_by_slice(Planner *planner, const Sink *sink) {
  remove_sink(planner, sink);
  write_tensor(planner, sink->buffer, sink->masked, 0, NULL);
}

// Writes the versions that are held in the output's memory, oldest first, each after the one before.
static void write_versions(Planner *planner, const Buffer *output, Tensor *last, const Map *held) {
  TensorList versions = {0};
  for (Tensor *version = last; version->update; version = version->update->base)
    if (version == last || map_get(held, version)) PUSH(planner->arena, &versions, version);
  for (Buffer *previous = NULL; versions.count--;) {
    Tensor *version = versions.items[versions.count];
    Buffer *buffer = arena_copy(planner->arena, output, sizeof *output);
    buffer->node.id = pool_next_id(planner->pool);
    buffer->follows = previous;
    if (write_tensor(planner, buffer, version, 0, NULL) || !previous) previous = buffer;
    if (map_get(held, version)) fields_of(planner, version)[0] = previous;
  }
}

static bool has_held_version(const Tensor *tensor, const Map *held) {
  while (tensor->update && !map_get(held, tensor)) tensor = tensor->update->base;
  return tensor->update;
}

void add_output_sinks(Planner *planner) {
  Map held = planner->is_second_try ? (Map){0} : versions_in_place(planner);
  Buffer **buffers = NEW_ARRAY(planner->arena, Buffer *, planner->graph->outputs.count);
  for (int i = 0; i < planner->graph->outputs.count; i++) {
    const Output *output = &planner->graph->outputs.items[i];
    Tensor *input = input_of(planner, output->param);
    buffers[i] = param_buffer(planner, output->param, output->value);
    if (input) buffers[i]->overwrites = buffer_holding(planner, input, 0);
  }
  for (int i = 0; i < planner->graph->outputs.count; i++) {
    Tensor *value = planner->graph->outputs.items[i].value;
    if (first_version(value)->param == buffers[i]->param && has_held_version(value, &held))
      write_versions(planner, buffers[i], value, &held);
    else
      write_output(planner, buffers[i], value);
  }
  plan_sorts(planner);
}

static Expr *staged(Planner *planner, const Sink *sink, Expr *value, Type storage) {
  const char *name = sink->buffer->node.name;
  Buffer *buffer =
      workspace_buffer(planner, arena_printf(planner->arena, "new_%s", name), storage, sink->rank, sink->domain);
  write_all(planner, buffer, value,
            arena_printf(planner->arena, "the old `%s` is read by other threads than write it", name));
  return read_in_order(planner, tensor_in(planner, buffer), 0);
}

bool reads_a_tensor(Expr *e) {
  ExprList all = expr_parts(e);
  EACH(part, all) {
    if ((*part)->op == OP_READ) return true;
  }
  return false;
}

void stage_sink(Planner *planner, Sink *sink) {
  sink->value = staged(planner, sink, sink->value, sink->buffer->storage);
  if (sink->condition && reads_a_tensor(sink->condition))
    sink->condition = staged(planner, sink, sink->condition, TYPE_BOOL);
  for (int d = 0; d < sink->buffer->rank; d++)
    if (reads_a_tensor(sink->target[d]))
      sink->target[d] =
          expr_convert(staged(planner, sink, expr_convert(sink->target[d], TYPE_I64), TYPE_I64), TYPE_INDEX);
  sink->is_staged = true;
  sink->masked = NULL;
  sink->repeats = NULL;
  sink->space = NULL;
}
