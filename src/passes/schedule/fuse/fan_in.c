#include "passes/schedule/fuse/fan_in.h"

enum { FEW_COPIES = 4, MOST_GATHERED = 128, MOST_BROADCAST_SOURCES = 32, MANY_READERS = 16 };

// Behind one element. Both counts stop soon after their limits.
typedef struct {
  int loads;          // as a tree
  TensorList sources; // the distinct tensors that those come from
} FanIn;

static void add_source(Arena *arena, FanIn *fan_in, Tensor *source) {
  EACH(known, fan_in->sources) {
    if (*known == source) return;
  }
  if (fan_in->sources.count <= MOST_BROADCAST_SOURCES) PUSH(arena, &fan_in->sources, source);
}

static bool is_computed(const Planner *planner, const Tensor *tensor) {
  return tensor->kind == TENSOR_MAP && !is_stored(planner, tensor);
}

static const FanIn *fan_in_of(Planner *planner, const Tensor *tensor) {
  FanIn *fan_in = map_get(&planner->fan_ins, tensor);
  if (fan_in) return fan_in;
  fan_in = NEW(planner->arena, FanIn);
  ExprList parts = expr_parts(tensor->body);
  EACH(part, parts) {
    if ((*part)->op != OP_READ) continue;
    Tensor **read = &(*part)->tensor;
    FanIn own = is_computed(planner, *read) ? *fan_in_of(planner, *read) : (FanIn){1, {read, 1, 0}};
    if (fan_in->loads <= MOST_GATHERED) fan_in->loads += own.loads;
    EACH(source, own.sources) add_source(planner->arena, fan_in, *source);
  }
  map_put(&planner->fan_ins, tensor, fan_in);
  return fan_in;
}

bool gathers_too_much(Space *space, const Tensor *tensor, int copies) {
  Planner *planner = space->planner;
  if (!is_computed(planner, tensor) || tensor->cut == CUT_RARELY) return false;
  const FanIn *fan_in = fan_in_of(planner, tensor);
  bool multiplies = copies > FEW_COPIES && fan_in->loads >= copies && copies * fan_in->loads > MOST_GATHERED;
  bool has_many_sources = fan_in->sources.count > MOST_BROADCAST_SOURCES;
  if (!multiplies && !has_many_sources) return false;
  double own = estimated_elements(planner, tensor);
  double readers = estimate(planner, volume(planner, &space->digits, ~inner_digits(space)));
  // Storing computes every element, which is a waste where few of them are read.
  bool reads_all_once = own >= copies * readers && own <= FEW_COPIES * copies * readers;
  // One that outnumbers its sources, as a table of pairs does, would move more than all those loads do.
  double sources = 0;
  EACH(source, fan_in->sources) sources += estimated_elements(planner, *source);
  return (multiplies && reads_all_once && own <= sources) || (has_many_sources && readers >= MANY_READERS * own);
}
