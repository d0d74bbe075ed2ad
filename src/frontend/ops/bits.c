// Stored bytes seen as another type, and Philox noise. docs/language.md gives the recipes.
#include <math.h>

#include "frontend/ops/builtin.h"

enum { PHILOX_WORDS = 4, UNIFORM_BITS = 24 };

static Type word_for(Type storage) { return type_bytes(storage) == 8 ? TYPE_I64 : TYPE_I32; }

static Expr *bits_at(Context *c, const Value *input, Expr *last_index) {
  Shape index = axes_of(c, input->tensor->rank);
  if (index.rank) index.at[index.rank - 1] = last_index;
  return expr_bits(OP_TO_BITS, element(c, input, &index), stored_type(input));
}

// Little-endian, like the GPU.
Expr *part_of_word(Expr *word, Expr *place, Type part) {
  Expr *shift = fold_with_int(OP_MUL, place, INT64_C(8) * type_bytes(part));
  return convert(expr_binary(OP_SHIFT_RIGHT, word, convert(shift, word->type)), TYPE_I32);
}

static Expr *wider_bits(Context *c, const Value *input, Expr *axis, int ratio, Type target) {
  int64_t width = INT64_C(8) * type_bytes(stored_type(input));
  Expr *word = NULL;
  for (int i = 0; i < ratio; i++) {
    Expr *part = convert(bits_at(c, input, offset_by(fold_with_int(OP_MUL, axis, ratio), i)), word_for(target));
    if (width == 32) part = expr_with_int(OP_BIT_AND, part, UINT32_MAX);
    word = word ? expr_binary(OP_BIT_OR, word, expr_with_int(OP_SHIFT_LEFT, part, i * width)) : part;
  }
  return word;
}

const Value *reinterpreted(Context *c, const Value *input, Type target) {
  Type source = stored_type(input);
  if (source == target) return converted(c, input, target);
  Shape shape = shape_of(input);
  int last = shape.rank - 1, from = type_bytes(source), to = type_bytes(target);
  if (from != to && last < 0) fail(c, "a tensor without dimensions cannot be viewed as a type of another width");
  Expr *axis = expr_axis(c->pool, last < 0 ? 0 : last), *bits = bits_at(c, input, axis);
  if (from > to) {
    Expr *word = bits_at(c, input, fold_with_int(OP_FLOOR_DIV, axis, from / to));
    bits = part_of_word(word, fold_with_int(OP_MOD, axis, from / to), target);
    shape.at[last] = fold_with_int(OP_MUL, shape.at[last], from / to);
  } else if (from < to) {
    require(c, equals_int(fold_with_int(OP_MOD, shape.at[last], to / from), 0),
            "cannot view %s as %s: the last extent, %s, is not a multiple of %d", type_name(source), type_name(target),
            extent_text(c, shape.at[last]), to / from);
    bits = wider_bits(c, input, axis, to / from, target);
    shape.at[last] = fold_with_int(OP_FLOOR_DIV, shape.at[last], to / from);
  }
  return make_stored_map(c, &shape, expr_bits(OP_FROM_BITS, bits, target), target);
}

typedef struct {
  Expr *seed, *offset;
  Expr *position; // of the element, in row-major order
} Stream;

static Expr *stream_parameter(Context *c, const Value *value, const char *what) {
  if (!value) return expr_integer(c->pool, TYPE_I64, 0);
  if (value->wide && *value->wide > 0 && *value->wide <= UINT64_MAX)
    return expr_integer(c->pool, TYPE_I64, (int64_t)(uint64_t)*value->wide);
  Type type = type_of(as_operand(c, value, what));
  if (shape_of(value).rank || type == TYPE_BOOL || type_is_float(type)) fail_kind(c, value, what, "an i64 or an i64[]");
  return element_as(c, value, &(Shape){0}, TYPE_I64);
}

// The top 24 bits of one word of the element's block, scaled to [0, 1).
static Expr *uniform(Context *c, const Stream *stream, Expr *word) {
  Expr *block = convert(fold_with_int(OP_FLOOR_DIV, stream->position, PHILOX_WORDS), TYPE_I64);
  Expr *bits = expr_op(OP_PHILOX, 4, (Expr *[]){stream->seed, block, stream->offset, convert(word, TYPE_I64)});
  Expr *top =
      expr_with_int(OP_BIT_AND, expr_with_int(OP_SHIFT_RIGHT, bits, 32 - UNIFORM_BITS), (1 << UNIFORM_BITS) - 1);
  return times(convert(top, TYPE_F32), expr_real(c->pool, TYPE_F32, 1.0 / (1 << UNIFORM_BITS)));
}

// Box and Muller's transform: each pair of words gives a pair of elements.
static Expr *normal(Context *c, const Stream *stream) {
  Expr *first_word =
      fold_with_int(OP_MUL, fold_with_int(OP_MOD, fold_with_int(OP_FLOOR_DIV, stream->position, 2), 2), 2);
  Expr *positive = minus(expr_real(c->pool, TYPE_F32, 1), uniform(c, stream, first_word));
  Expr *radius = expr_unary(OP_SQRT, fold_with_int(OP_MUL, expr_unary(OP_LOG, positive), -2));
  Expr *angle = times(uniform(c, stream, offset_by(first_word, 1)), expr_real(c->pool, TYPE_F32, 2 * M_PI));
  Expr *is_first = equals_int(fold_with_int(OP_MOD, stream->position, 2), 0);
  return times(radius, choose(is_first, expr_unary(OP_COS, angle), expr_unary(OP_SIN, angle)));
}

static const Value *noise(Context *c, const Call *call, Shape shape, const Value *seed, const Value *offset) {
  if (!seed)
    fail(c, "'%s' needs a seed, because a kernel has no generator: write %s(..., seed=seed)", call->name, call->name);
  Shape axes = axes_of(c, shape.rank);
  Stream stream = {.position = linear_position(c, &shape, &axes), .seed = stream_parameter(c, seed, "the seed")};
  stream.offset = stream_parameter(c, offset, "the offset");
  bool is_normal = call->variant;
  Expr *value =
      is_normal ? normal(c, &stream) : uniform(c, &stream, fold_with_int(OP_MOD, stream.position, PHILOX_WORDS));
  if (!call->args[3]) return make_map(c, &shape, value);
  Type type = as_type(c, call->args[3], "dtype");
  if (!type_is_float(type)) fail_kind(c, call->args[3], "dtype", "a float type");
  // What rounds up to 1 wraps to 0, as in PyTorch.
  value = convert(value, type);
  if (!is_normal) value = choose(equals_int(value, 1), expr_integer(c->pool, value->type, 0), value);
  return make_stored_map(c, &shape, value, type);
}

// PyTorch reads separate integers as extents, so a seed can be given by position only after a tuple.
static const Value *run_random(Context *c, const Call *call) {
  const Value *given[] = {call->args[0], call->args[1], call->args[2]};
  ValueList positional = as_one_or_many(c, given[0]);
  if (positional.count > 1 && positional.items[0]->kind == VALUE_SEQUENCE) {
    if (positional.count > COUNT_OF(given) || given[1] || (positional.count > 2 && given[2]))
      fail(c, "'%s' takes a shape, a seed and an offset, once each", call->name);
    for (int i = 0; i < positional.count; i++) given[i] = positional.items[i];
  }
  return noise(c, call, given[1] ? as_shape(c, given[0]) : (Shape){0}, given[1], given[2]);
}

static const Value *run_random_like(Context *c, const Call *call) {
  return noise(c, call, shape_of(input_of(c, call)), call->args[1], call->args[2]);
}

const Builtin bit_builtins[] = {
    {"rand", "*shape seed? offset? dtype?", run_random, false, COMPUTES},
    {"randn", "*shape seed? offset? dtype?", run_random, true, COMPUTES},
    {"rand_like", "input seed? offset? * dtype?", run_random_like, false, INSPECTS},
    {"randn_like", "input seed? offset? * dtype?", run_random_like, true, INSPECTS},
    {0},
};
