// What the kernels of sorts share: their entries and objects, and the plan's expressions at a position.
#pragma once

#include "passes/index/sort/sort.h"
#include "passes/index/writer.h"
#include "passes/schedule/sort/sort.h"

typedef struct {
  Writer *out;
  KernelBuilder *builder;
  const SortStep *step; // NULL in a search
  int threads;
  Expr *row;     // once it is known
  Map *replaced; // the variables that stand for reductions -> their results
} SortWriter;

// What a helper's object knows of one element.
enum { MEMBER_VALUE, MEMBER_POSITION, FIRST_OWN_MEMBER };

SortWriter start_kernel(KernelBuilder *builder, const Task *task, Block *into, const SortStep *step);
// A named index that is held below `limit`, so that loads at it need no mask.
Expr *clamped_index(const SortWriter *w, const char *name, Expr *value, Expr *limit);
// Opens a loop over `count` indices from `first` + the thread's number on, a block's threads apart.
Block *open_turns(const SortWriter *w, int count, Expr *first, Expr **turn, Expr **index);
void add_method(const SortWriter *w, Expr *object, const char *method, ExprList operands);

// The C++ type of the step's entries.
const char *entry_type(const SortWriter *w);
// `members` spell what can be read of it, with `%s` for an index.
Expr *declare_shared_object(const SortWriter *w, const char *name, const char *type, const char *const *members);
// An array of `count` entries, or with 0 a single one.
Expr *declare_entries(const SortWriter *w, const char *name, int count);
Expr *item_of(Expr *array, Expr *index);
// `index` may be NULL.
Expr *member_of(Expr *object, int member, Type type, Expr *index);
Expr *index_member_of(const SortWriter *w, Expr *object, int member, Expr *index, const char *name, Expr *limit);

// An expression of the plan, over the sort's row and position.
Expr *at_position(const SortWriter *w, Expr *e, Expr *position);
// Makes the sort's stores for the object's element number `index`, which takes this place.
void write_stores(const SortWriter *w, Expr *object, Expr *index, Expr *place);
