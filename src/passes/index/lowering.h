// The state of turning one launch's regions into a kernel.
#pragma once

#include "ir/kernel.h"
#include "ir/region_layout.h"
#include "passes/schedule/affine.h"
#include "passes/schedule/schedules.h"

enum { MAX_LOOPS = 64 };

// A variable that stands for `value`, so that the simplifier sees its range and not its making.
typedef struct {
  Expr *value;
  Expr *limit; // on the host: it stays below this, plus at most one block's span
} Definition;

typedef struct {
  Pool *pool;
  Arena *arena;
  ScheduledVariant *variant;
  Facts *facts; // about the host, where the region at hand runs
  Kernel *kernel;
  Step *step;
  Expr *thread, *warp, *block;
  int variables_made;
  Map pointers;    // address -> its parameter's variable
  Map scalars;     // host expression -> its parameter's variable
  Map definitions; // variable -> Definition
  Map names;       // expression -> what to call it
  Map roles;       // the same, for an expression that gets a variable only if it needs one
  Array *scratch;  // shared memory that column merges take turns with
  VEC(Array *) tables;
} KernelBuilder;

// A loop over a band's chunks, or an unrolled one over its repeats or a digit's tile. Lower numbers nest outside.
typedef struct {
  Expr *variable;
  int extent; // 0 for chunks
  bool is_tile, is_over_steps;
  Expr *start, *stop, *step;
} Loop;

// Where a thread is along one band.
typedef struct {
  Band band;
  Expr *block, *thread;
  Expr *stride; // between the numbers of its neighbouring threads
  Expr *first;  // the thread's first tile in this chunk
  Expr *local;  // the current tile's place within the chunk
  Expr *is_inside;
  Expr *chunk, *repeat; // loop variables, or NULL
} BandPlace;

typedef struct {
  Expr *tile_number;
  Expr *element; // the loop variable, or NULL
  const BandPlace *band;
} DigitPlace;

// Where a thread is in one layout. Every value is lowered in one of these.
typedef struct {
  const Layout *layout;
  BandPlace *bands;
  DigitPlace digits[MAX_DIGITS]; // by `Var.dimension`
  Map lowered;                   // the expanded digits' values -> Map of expressions
} Placement;

// Where a region has a slot digit; see slots.h.
typedef struct {
  Expr *own;  // the block's slot
  Expr *slot; // the one whose turn it is
  Expr *next;
  Expr *repeats;
} SlotTurns;

typedef struct Scope Scope;

typedef struct {
  KernelBuilder *builder;
  Pool *pool;
  Arena *arena;
  const Region *region;
  Facts *facts;
  Loop loops[MAX_LOOPS];
  int loop_count;
  VarSet chunk_loops, tile_loops;
  Placement placement; // in the region's layout
  Map placements;      // the Layout of accesses that have their own -> Placement
  Expr *part;
  SlotTurns turns;
  Map digit_use, loop_use; // memos of `variables_in`
  Map labels;              // the region's expressions -> names
  Map reductions;          // the region's OP_REDUCE -> LoweredReduction
  Map kept;                // a value -> the Held that has it
  Map surveyed;            // the memo of the latest survey; each reduction takes several
  Map unfilled;            // the set of the Buffers in shared memory that cannot be loaded from yet
  Map major_loads;
  Map runs;       // OP_LOAD -> Run
  bool shuffles;  // so every lane must compute every value
  ExprList roots; // all that the region computes
  bool has_prefetched, has_reduced;
  bool has_wide_stores_left;    // that run along a reduced row
  const struct Held *mbarriers; // in a cluster
  int cluster_rounds;           // so far
  Array *store_tile;            // shared memory in which warps coalesce their stores, once one does
  Scope *scope;
} Lowering;

typedef struct {
  Reduction reduction; // `over` holds loop variables, and the operands hold one element per expanded value
  VarSet digits;       // the bands of these take part
} LoweredReduction;

static inline VarSet loops_in(Lowering *lowering, Expr *e) { return variables_in(&lowering->loop_use, e); }
static inline Expr *simplified(Lowering *lowering, Expr *e) { return simplify_expr(lowering->facts, e); }
static inline Expr *constant(const Lowering *lowering, int64_t value) { return expr_index(lowering->pool, value); }
static inline bool is_shared(const Buffer *buffer) { return !buffer->param && !buffer->address; }
static inline int first_loop(VarSet set) { return __builtin_ctzll(set); }

// coordinates.c

// A variable that `hoist_and_narrow` replaces by its value.
Expr *define(KernelBuilder *builder, const char *name, Expr *value, Expr *limit);
void place_thread(Lowering *lowering, Expr *block);
// A new loop variable over the values of the slot digit.
Expr *slot_variable(Lowering *lowering, const char *name);
// The loops, of any kind, that walk these digits.
VarSet loops_over(const Lowering *lowering, const Placement *placement, VarSet digits);

// hoist.c: moves what the host knows into parameters, and gives each index its width.
void hoist_and_narrow(KernelBuilder *builder, Facts *facts, Block *block);

// bind.c: names what is used twice, is long, or had a name in the source.
void bind_values(KernelBuilder *builder);

// negations.c: keeps ptxas from dropping the sign of an integer in a minimum or a maximum.
void hide_negations(KernelBuilder *builder);

// region.c
void lower_region(KernelBuilder *builder, const Region *region, Expr *block, Block *into);
