// What an expression evaluates to at compile time. Values are immutable, except for the items of a list.
#pragma once

#include "frontend/context.h"

// A shape, or one index per dimension.
typedef struct {
  int rank;
  Expr *at[MAX_RANK];
} Shape;

typedef enum {
  VALUE_NONE,
  VALUE_ELLIPSIS,
  VALUE_NUMBER, // weak, and known on the host: TYPE_BOOL, TYPE_INDEX or TYPE_F64
  VALUE_TENSOR,
  VALUE_TYPE,
  VALUE_STRING,
  VALUE_SEQUENCE, // a tuple or a list
  VALUE_SLICE,    // three items, each of which may be NULL
} ValueKind;

// The `storage` of a tensor that was computed, not loaded or converted.
#define NO_STORAGE TYPE_COUNT

typedef __int128 WideInteger;
typedef VEC(const Value *) ValueList;
typedef struct Alias Alias;

struct Value {
  ValueKind kind;
  Type storage; // a type's value, or what a tensor was loaded from or converted to, followed through views
  Type nominal; // a tensor's type in PyTorch, or NO_STORAGE while nothing is known of that; see narrow.h
  Alias *alias; // the object that a tensor is the contents of, or NULL for a snapshot; see aliases.h
  union {
    Expr *number;
    Tensor *tensor; // its field 0
    const char *string;
    ValueList items;
  };
  // An integer constant beyond 64 bits, as in `2**63 - 1`. `number` is then the nearest f64.
  const WideInteger *wide;
  // A sequence may end in empty pieces that PyTorch's lacks. Only names and indices from the start reach those.
  int surplus;       // their number, where that is known
  Expr *is_complete; // or else NULL, or the condition under which there are none
  // NULL, or a tuple of the strings that the items also answer to, as in `finfo(f16).max`.
  const Value *field_names;
  bool is_list;
  bool was_shifted; // a narrow integer, to the left, so that it may have bits that PyTorch has dropped
  bool has_indices; // a pair that answers to `.values` and `.indices`
};

const Value *value_new(Context *c, Value value);
const Value *number_value(Context *c, Expr *number);
const Value *integer_value(Context *c, WideInteger integer);
const Value *boolean_value(Context *c, bool truth);
const Value *type_value(Context *c, Type type);
const Value *tuple_value(Context *c, ValueList items);
const Value *pair_value(Context *c, const Value *first, const Value *second, bool has_indices);
const Value *shape_value(Context *c, const Shape *shape);
// Appends within MAX_SEQUENCE.
void append_value(Context *c, ValueList *list, const Value *item);
// Sequences share their arrays, so one that changes takes a copy first.
ValueList copy_of_items(Context *c, ValueList items);

static inline bool is_none(const Value *value) { return !value || value->kind == VALUE_NONE; }
static inline bool is_constant(const Value *value) {
  return value->kind == VALUE_NUMBER && expr_is_const(value->number);
}
static inline bool is_integer(const Value *value) {
  return value->kind == VALUE_NUMBER && value->number->type == TYPE_INDEX;
}

// "a tensor of shape [M, N]", "the type f16"
const char *describe(Context *c, const Value *value);
const char *shape_text(Context *c, const Shape *shape);
// Appends within MAX_RANK.
void append_dimension(Context *c, Shape *shape, Expr *item);

// Each of these fails with "`what` must be ..., not ...".
_Noreturn void fail_kind(Context *c, const Value *value, const char *what, const char *expected);
Expr *as_integer(Context *c, const Value *value, const char *what);
int64_t as_constant_integer(Context *c, const Value *value, const char *what);
// A number's truth, as Python has it.
Expr *as_condition(Context *c, const Value *value, const char *what);
bool as_flag(Context *c, const Value *value, bool if_absent, const char *what);
Type as_type(Context *c, const Value *value, const char *what);
ValueList as_sequence(Context *c, const Value *value, const char *what);
// A sequence's items, or else the value alone.
ValueList as_one_or_many(Context *c, const Value *value);
// An integer, or a sequence of them.
Shape as_integers(Context *c, const Value *value, const char *what);
// The same, required not to be negative.
Shape as_shape(Context *c, const Value *value);
// Which of the choices, which end at NULL, a string is. The first when it is absent.
int as_choice(Context *c, const Value *value, const char *what, const char *const *choices);

// A dimension, counted from the end when negative. A tensor of rank 0 answers to 0 and -1.
int as_dimension(Context *c, const Value *value, int rank);
// One or several distinct dimensions, as a set of bits.
unsigned as_dimensions(Context *c, const Value *value, int rank);
static inline bool has_dimension(unsigned dimensions, int dimension) { return dimensions >> dimension & 1; }
