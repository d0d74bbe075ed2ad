// Writes the statements of a sort's kernels.
#pragma once

#include "passes/index/params.h"
#include "passes/index/sort/sort.h"
#include "passes/schedule/sort/sort.h"

// A copy with another `block` writes inside a loop or a branch.
typedef struct {
  KernelBuilder *builder;
  Block *block;
  const SortStep *step; // NULL in a search
  int threads;
  Expr *row;     // once it is known
  Map *replaced; // the variables that stand for reductions -> their results
} Writer;

// What a helper's object knows of one element.
enum { MEMBER_VALUE, MEMBER_POSITION, FIRST_OWN_MEMBER };

Writer start_kernel(KernelBuilder *builder, const Task *task, Block *into, const SortStep *step);
static inline Expr *literal(const Writer *w, int64_t value) { return expr_index(w->builder->pool, value); }
// An index that stays below `limit`, give or take a block's span.
Expr *named_index(const Writer *w, const char *name, Expr *value, Expr *limit);
// The same, held below `limit`, so that loads at it need no mask.
Expr *clamped_index(const Writer *w, const char *name, Expr *value, Expr *limit);

// Each gives a writer of the body.
Writer write_loop(const Writer *w, const char *name, Expr *start, Expr *stop, Expr *step, Expr **variable);
// Over `count` indices from `first` + the thread's number on, a block's threads apart.
Writer write_turns(const Writer *w, int count, Expr *first, Expr **turn, Expr **index);
// With a comment, no value is computed outside it.
Writer write_if(const Writer *w, Expr *condition, const char *comment);

// The operands end with NULL.
void write_call(const Writer *w, Call call, Expr *target, ...);
void write_method(const Writer *w, Expr *object, const char *method, ...);

// The C++ type of the step's entries.
const char *entry_type(const Writer *w);
Expr *declare_array_of(const Writer *w, Array array);
// `members` spell what can be read of it, with `%s` for an index.
Expr *declare_shared_object(const Writer *w, const char *name, const char *type, const char *const *members);
// An array of `count` entries, or with 0 a single one.
Expr *declare_entries(const Writer *w, const char *name, int count);
Expr *item_of(Expr *array, Expr *index);
// `index` may be NULL.
Expr *member_of(Expr *object, int member, Type type, Expr *index);
Expr *index_member_of(const Writer *w, Expr *object, int member, Expr *index, const char *name, Expr *limit);

// An expression of the plan, over the sort's row and position.
Expr *at_position(const Writer *w, Expr *e, Expr *position);
// Makes the sort's stores for the object's element number `index`, which takes this place.
void write_stores(const Writer *w, Expr *object, Expr *index, Expr *place);
