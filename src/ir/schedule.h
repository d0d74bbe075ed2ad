// A schedule is data: what a region of a kernel computes over one set of digits, and where each digit's values live.
#pragma once

#include "ir/conversion.h"
#include "ir/plan.h"
#include "support/text.h"

enum {
  MAX_DIGITS = 48,
  MAX_FIELDS = 12,
  MOST_BROADCASTS = 6,
  LONGEST_BROADCAST = 16, // elements
  REGISTERS_PER_SM = 65536
};

// One bit per variable, by `Var.dimension`: digits in a region, and loop variables in a kernel.
typedef uint64_t VarSet;

// What the cost model said of a region's layout.
typedef struct {
  double microseconds;
  const char *bound;     // "memory"
  bool is_typical;       // some sizes are unknown, and typical ones stood for them
  const char *runner_up; // NULL where there was one proposal
  double runner_up_microseconds;
  int group;             // its number in the variant, for the dump
  const char *proposals; // as `--dump-after layout` prints them, or NULL
} Forecast;

typedef struct Buffer Buffer;
struct Buffer {
  Node node;
  Type storage;
  int rank;
  Expr *shape[MAX_AXES], *strides[MAX_AXES];
  Expr *elements;     // NULL when it is strided
  Expr *address;      // in the workspace, NULL until that is laid out
  const Param *param; // NULL in the workspace
  Buffer *overwrites; // the input whose memory this is
  Buffer *follows;    // an earlier version in that memory, which is written first; or NULL
};

typedef VEC(Buffer *) BufferList;

// One place of a mixed-radix index. Axes are split into digits until accesses are affine in them.
typedef struct {
  Node node;
  Expr *variable, *extent;
  VarSet bit;
  bool is_inner;     // only reductions run over it
  bool is_leading;   // the outermost of its axis, so that it may overshoot behind a mask
  bool may_be_empty; // its extent may be 0 while the region has work to do
  bool is_atomic;    // it cannot be split or expanded: a scan or a chain runs along it
  bool is_mirrored;  // its axis runs backwards, for a scan from the end
  bool is_padded;    // it starts before its axis does, so that stretches of steps begin at its multiples
  bool is_owned;     // one thread holds all of its values
  bool has_pieces;   // a selection tells its values apart, as that of a `cat` does
  bool is_slot;      // it is its region's `slot`
  bool is_step;      // recurrences run along it, so each thread takes all of its values, in order
  bool is_picked;    // its two values are exchanged, within a thread or between lanes

  int tile;         // a thread holds this many consecutive values
  bool is_expanded; // the compiler writes its tile out, to share and fold; otherwise it is an unrolled loop
  Expr *shift;      // NULL, or how far below 0 its first tile starts, so that vectors are aligned
} Digit;

typedef VEC(Digit *) DigitList;

typedef enum {
  REDUCE_BLOCKING, // every thread that took part gets the result
  REDUCE_PARTIAL,  // each block stores its state, for a later kernel to merge
  REDUCE_SCAN,     // each element gets the state so far
  REDUCE_CHAIN,    // one thread follows links; the last two operands are the first position and the next
} ReductionKind;

// The operands of its OP_REDUCE are the condition under which an element counts, then the element's fields.
typedef struct {
  Node node;
  ReductionKind kind;
  Combiner combiner;
  Type type;
  bool merges;        // its elements are the states of a partial reduction
  bool is_over_parts; // of a tile program's walk, which are few and still in L2
  int arity;          // operands per element
  VarSet over;
  Expr *elements; // per result
} Reduction;

typedef struct {
  Buffer *buffer;
  Expr *offset, *condition, *value;
  VarSet digits;     // it happens once for each value of these
  bool is_last_turn; // of the slots with one key, only the last makes it
  // NULL, or in place of memory the OP_STATE that has `value` in the next step, and `initial` in the first.
  Expr *state, *initial;
} Store;

// Digits that are walked as one line of tiles. Tile number ((chunk * repeat) + r) * threads + thread goes to that
// thread's r-th registers, and a block takes one chunk or, when looped, every `blocks`-th.
typedef struct {
  DigitList digits; // fastest first
  VarSet set;
  Expr *tiles;
  Expr *threads, *blocks;
  Expr *group;          // NULL, or how many of its blocks walk the next band together
  Expr *interleaves_if; // NULL, or when neighbouring tiles go to different warps
  int repeat;
  bool is_looped;
  bool is_blocking; // a blocking reduction runs along it, so its blocks are one cluster
} Band;

// Where a value leaves its region's layout, or enters it: at an access, across a butterfly's digit, or with neither,
// in every store of a few vectors side by side.
typedef struct {
  const Buffer *buffer;
  const Expr *offset;
  const Digit *digit;
  bool is_store;
  Conversion plan;
} RegionConversion;

typedef struct {
  Expr *value;
  const char *name;
} Label;

typedef enum {
#define STRATEGY(constant, name, description) STRATEGY_##constant,
#include "ir/strategies.def"
#undef STRATEGY
} Strategy;

typedef VEC(Store) StoreList;
typedef VEC(Reduction *) ReductionList;
typedef VEC(Label) LabelList;

typedef struct {
  DigitList digits;
  StoreList stores;
  ReductionList reductions;
  LabelList labels;
  VarSet fenced; // threads along these read what each other overwrite, so a block holds them all, and loads before it
                 // stores
  Digit *slot;   // NULL, or a digit whose values with equal keys one block must run in turn. Its band is the last.
  Expr *slot_key;
  BufferList streams; // with step digits, whose band is the last: what is loaded a whole chunk of steps ahead
  Expr *runs_if;      // otherwise it has no blocks
  // NULL, or where this is one of several schedules of the same work: when it is the one that runs.
  Expr *is_chosen;
  struct Facts *facts; // with what that implies
  Expr *slices;        // NULL, or the turns in which it and the regions beside it share out their blocks
  Expr *part;          // in the offsets of partial stores: which block's state this is

  VEC(Band) bands; // in the order of thread numbers, fastest first
  VEC(RegionConversion) conversions;
  Expr *threads, *blocks;
  Expr *cluster; // NULL for none
  bool has_large_clusters;
  int max_threads, min_blocks;
  bool is_latency_bound;   // latency rules it, so it starts before the kernel ahead of it ends
  bool loads_evict_first;  // its large inputs must not push what it stores out of L2
  bool keeps_last_loads;   // except the last of them, which the next launch reads first
  bool stores_evict_first; // what it stores must not push its input out of L2
  int shared_bytes;        // at most
  int kept_values;         // costly ones that a thread has room to keep across a reduction
  bool runs_backwards;     // to meet what the launch before left in L2
  BufferList broadcasts;   // of which all threads of a block read the same in each step
  bool peels_chunks;       // those of its chunks of steps that need no masks have code of their own
  bool loads_early;        // every load is issued before the first reduction
  bool loads_late;         // a load that only the stores need waits until its tile's turn
  bool stays_packed;       // values are unpacked again after each reduction, to save registers
  Expr *rows_ahead; // NULL, or how far on or back along the looped or last band lie the rows that a block asks L2 for
  Expr *bytes_moved;
  Forecast forecast;
  Strategy strategy;
  const char *summary;
} Region;

// Regions side by side in one grid, a task, or a library call.
typedef struct {
  VEC(Region *) regions;
  int choice; // the place that its regions have among their alternatives
  struct Task *task;
  Product *product;
  Expr *bytes_moved; // by the product
  const char *reason;
  // In place of all those: a mark. The launches between these two are repeated.
  const CountedLoop *loop;
  bool ends_loop;
} Launch;

static inline Buffer *buffer_of_load(const Expr *load) { return (Buffer *)load->node; }
static inline Reduction *reduction_of(const Expr *reduce) { return (Reduction *)reduce->node; }

// The tiles in a chunk of a band whose threads are a constant.
static inline int span_of(const Band *band) { return (int)band->threads->integer * band->repeat; }
static inline bool is_after_steps(const Expr *e) { return e->op == OP_STATE && e->count == 2; }
static inline bool is_partial(const Store *store) {
  return store->value->op == OP_REDUCE && reduction_of(store->value)->kind == REDUCE_PARTIAL;
}

// What stands for a reduction, whichever of its fields is read.
Expr *first_field(const Expr *reduce);
const char *strategy_name(Strategy strategy);
const char *strategy_description(Strategy strategy);
// The numbered variables that `e` depends on. `memo` serves one numbering.
VarSet variables_in(Map *memo, Expr *e);
// The union of the digits that its reductions of this kind run over.
VarSet reduced_digits(const ReductionList *reductions, ReductionKind kind);
VarSet step_digits(const DigitList *digits);
VarSet owned_digits(const DigitList *digits);
bool is_overwritten(const Region *region, const Buffer *buffer);
// Every subexpression of the stores, operands first.
ExprList store_expressions(Arena *arena, const StoreList *stores);

// The number of values that the schedule gives a digit, at least one, and the tiles that cover them.
Expr *walked_extent(const Digit *digit);
Expr *tiles_of(const Digit *digit);

// A line for each reduction, load and store.
void print_work(Text *out, const DigitList *digits, const ReductionList *reductions, const StoreList *stores);
// A line for each layout and each conversion.
void print_layouts(Text *out, const Launch *launch);
void print_launch(Text *out, const Launch *launch);
