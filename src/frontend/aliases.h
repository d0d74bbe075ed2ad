// Which tensors share memory in PyTorch, so that an update reaches them all. The graph itself stays immutable.
//
// A tensor's Value is a snapshot. Its Alias is the Python object: a node in a tree of views, whose root owns the
// memory. An update gives the root new contents (writes.c), and a view that is read after that is taken again.
//
//   q, k = x.chunk(2)    x -+- q       x0
//   q *= 2                  +- k       x1 = x0 with [:n] = x0[:n] * 2
//   y = k + x[:n]                      y = x1[n:] + x1[:n]
//
// Where PyTorch may give either a view or a copy, the result is a root of its own, in one Family with its source.
// Once a member of a family is updated, the others cannot be read: their values would depend on which it was.
#pragma once

#include "frontend/value.h"

typedef enum {
  VIEW_SAME,        // the whole parent, under another name
  VIEW_SECOND_NAME, // the same, made by a bare `b = a`
  VIEW_DETACHED,    // the same, and no gradient passes
  VIEW_STRIDED,     // each index is fixed, or is `axis * step + start`; only a diagonal uses an axis twice
  VIEW_RESHAPE,     // all elements, in row-major order
  VIEW_OVERLAPPING, // several of its elements may be one of the parent's
  VIEW_BITS,        // the parent's bytes, as another type
} ViewKind;

typedef struct {
  ViewKind kind;
  Shape index;      // into the parent, over the view's axes
  Shape strides;    // in elements; NULL where unknown
  Expr *in_range;   // of the indices that come from data, or NULL
  Type parent_type; // whose bytes a VIEW_BITS shows
  Type own_type;
} View;

typedef struct {
  Alias *through; // NULL before the first
  Location location;
  int time;
} Write;

typedef struct {
  Write last_write;
} Family;

typedef struct {
  Family *family;
  const Param *input; // or NULL
  const char *copier; // the operation that may have copied it from another of its family, or NULL
  Location made_at;
  int made, changed; // times
  bool has_views;
  bool may_have_gaps;
  Write through_other_name; // the last such update
} Memory;

struct Alias {
  Alias *parent; // NULL for the root
  Memory *memory;
  View *view;
  const Value *value; // as of `time`
  int made, time;
  bool is_named;
  bool may_be_permuted; // then so may what is computed from it, since PyTorch keeps the order of strides
  Write last_write;     // to this object, through any of its bare names
};

// A new object with memory of its own.
const Value *new_object(Context *c, const Value *tensor, bool may_be_permuted);
const Value *input_object(Context *c, const Value *tensor, const Param *param);
// `result`, as a view of `source`. It stays a snapshot if that is one.
const Value *as_view_of(Context *c, const Value *source, const Value *result, View view);
// `result`, which in PyTorch is either a view of `source` or a copy.
const Value *view_or_copy(Context *c, const Value *source, const Value *result, const char *copier);
// What the variable of the user's gets. With `is_bare`, the value came straight from another variable.
const Value *under_new_name(Context *c, const Value *value, bool is_bare);

// The object as it is now. Fails where reading it is ambiguous. Any other value passes as it is.
const Value *current(Context *c, const Value *value);
// The same without that check, for its shape and type.
const Value *refreshed(Context *c, const Value *value);
// The current contents alone, also of a sequence's items.
const Value *snapshot(Context *c, const Value *value);
// Notes that `alias` holds `contents` now.
void set_contents(Context *c, Alias *alias, const Value *contents);

// Of an object or a snapshot. Each is NULL where it is not known.
Shape strides_of(Context *c, const Value *tensor);
Shape row_major_strides(Context *c, const Shape *shape);
bool is_contiguous(Context *c, const Value *tensor);
// Whether the dimensions [start, stop) are known to lie as one, whose stride then goes to `stride`.
bool lie_as_one(const Shape *shape, const Shape *strides, int start, int stop, Expr **stride);

// One index of a VIEW_STRIDED.
typedef struct {
  int axis; // -1 where the index is fixed at `start`
  Expr *start, *step;
} Walk;

Walk walk_of(Expr *index);
