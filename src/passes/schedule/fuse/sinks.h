// A sink is something that a kernel must write: an output, a tensor at which the fusion is cut, or partial states.
#pragma once

#include "ir/task.h"
#include "passes/schedule/planner.h"

// Of an update whose indices may repeat.
typedef struct {
  const Update *update;
  Expr *key;        // which of the rows a slot writes, or -1
  Expr *slots;      // their number
  Expr *is_elected; // NULL, or whether this slot is the one that writes its row
} Repeats;

// Its expressions are over `expr_axis(0)` to `expr_axis(rank - 1)`.
struct Sink {
  int rank;
  Expr *domain[MAX_AXES];
  Buffer *buffer;
  Expr *target[MAX_AXES], *value;
  Expr *condition;   // NULL for always
  Repeats *repeats;  // NULL unless it is in place, and may write an element twice
  Tensor *defines;   // the stored tensor that this computes, or NULL
  Tensor *masked;    // the assignments in place that this makes at once, under its condition; or NULL
  Sink *before;      // the previous write to the same buffer, or NULL
  int turn;          // it follows the writes to its buffer that have the turn before
  int pieces;        // the assignments that it stands for, which no scatter with collisions counts as
  bool stands_alone; // it is some of the rows of a concatenation, which share nothing with the others
  bool is_border;    // it is little of a stencil's work, so it may compute its inputs many times over
  bool is_in_range;  // its targets are, though the prover may not see it
  bool is_staged;    // it only copies from the workspace
  const char *reason;
  Expr *slices; // NULL, or how many slices of columns its first axis takes in turn, which is therefore never split
  Sink *beside; // NULL, or one whose slices it shares, and which it therefore runs no earlier than

  // In place of `buffer`: a reduction, whose axes are the domain, and the states that `parts` blocks leave of it.
  Tensor *partial;
  Buffer *states[MAX_FIELDS];
  Expr *parts, *most_parts; // a variable, and once its region is laid out, a bound that depends on no address

  // In place of the expressions: a library call that fills `buffer`.
  struct LibraryCall *call;
  // Or a task that fills it, and perhaps others.
  Task *task;

  Space *space; // on its own
};

void add_output_sinks(Planner *planner);
// Replaces a sink that has `masked` with one for each assignment.
void write_slice_by_slice(Planner *planner, const Sink *sink);
Sink *add_sink(Planner *planner, Sink sink);
void remove_sink(Planner *planner, const Sink *removed);
// The same sink over `length` values of an axis, from `start`.
Sink slice_of_sink(Planner *planner, const Sink *sink, int axis, Expr *start, Expr *length);
// Whether it only fills new memory, and the fusion has room for more sinks.
bool can_be_sliced(const Planner *planner, const Sink *sink);
bool sink_writes(const Sink *sink, const Buffer *buffer);

Tensor *add_tensor(Planner *planner, Tensor tensor);
Buffer *workspace_buffer(Planner *planner, const char *name, Type storage, int rank, Expr *const *shape);
bool reads_a_tensor(Expr *e);
// A read of a tensor at its own axes.
Expr *read_in_order(Planner *planner, Tensor *tensor, int field);
// A tensor that stands for what a buffer holds.
Tensor *tensor_in(Planner *planner, Buffer *buffer);

// Whether kernels load this tensor instead of computing it.
bool is_stored(const Planner *planner, const Tensor *tensor);
// Makes it so: the fusion is cut here.
void store_tensor(Planner *planner, Tensor *tensor, const char *reason);
// Says where a field of the tensor is, which no sink need then write.
void hold_tensor(Planner *planner, const Tensor *tensor, int field, Buffer *buffer);
// Takes back a cut that no sink has been planned with yet.
void inline_again(Planner *planner, const Tensor *tensor);
// Where a stored tensor's field is. The first use adds the sink that writes it.
Buffer *buffer_holding(Planner *planner, Tensor *tensor, int field);
// The narrowest type that is known to hold a value exactly.
Type exact_storage(const Expr *value);
// Has the sink compute into the workspace first, so that it no longer reads what anything overwrites.
void stage_sink(Planner *planner, Sink *sink);

// `a tensor` or its name in backquotes, for explanations.
const char *describe_tensor(const Planner *planner, const Tensor *tensor);
