#include "passes/schedule/fuse/versions.h"

#include "passes/footprint.h"
#include "passes/graph_rewrite.h"
#include "passes/schedule/fuse/sinks.h"

typedef struct {
  Tensor *version;
  Footprint footprint;
  const Tensor *consumer; // the one update that needs it, or NULL
} VersionRead;

// Of an output that is updated in place.
typedef struct {
  Tensor *last;
  Type storage;
  VEC(VersionRead) reads;
} History;

typedef struct {
  Planner *planner;
  Map histories; // each version -> History
  Map consumers; // a tensor whose values are needed -> the one update that needs them, or else `planner`
  Map written;
} Survey;

Tensor *first_version(Tensor *tensor) {
  while (tensor->kind == TENSOR_UPDATE) tensor = tensor->update->base;
  return tensor;
}

static void note_need(Survey *survey, const Tensor *tensor, const void *consumer) {
  const void *known = map_get(&survey->consumers, tensor);
  map_put(&survey->consumers, tensor, !known || known == consumer ? (void *)consumer : survey->planner);
}

static void note_read(Survey *survey, Tensor *version, Footprint footprint, const void *consumer) {
  History *history = map_get(&survey->histories, version);
  PUSH(survey->histories.arena, &history->reads,
       (VersionRead){version, footprint, consumer == survey->planner ? NULL : consumer});
}

static void note_reads(Survey *survey, const Tensor *reader, const void *consumer, bool is_version) {
  Planner *planner = survey->planner;
  // A version is written, and so its body is never used.
  Tensor definition = *reader;
  if (is_version) definition.body = NULL;
  ExprList parts = definition_parts(&definition);
  EACH(part, parts) {
    Tensor *read = (*part)->op == OP_READ ? (*part)->tensor : NULL;
    if (read) note_need(survey, read, consumer);
    if (!read || !map_get(&survey->histories, read)) continue;
    Facts *facts = planner->variant.facts;
    if (!reader->update) facts = facts_within(facts, reader->rank + reader->inner_rank, reader->extents);
    if (is_version) facts = facts_within(facts, reader->update->rank, reader->update->domain);
    note_read(survey, read, footprint_of(facts, read->rank, (*part)->args), consumer);
  }
  if (!reader->update) return;
  Tensor *base = reader->update->base;
  if (!is_version) note_need(survey, base, consumer);
  if (!map_get(&survey->histories, base)) return;
  if (!is_version) {
    Expr *everywhere = read_in_order(planner, base, 0);
    note_read(survey, base, footprint_of(planner->variant.facts, base->rank, everywhere->args), NULL);
  } else if (reader->update->collision) {
    note_read(survey, base, *written_footprint(planner->variant.facts, reader, &survey->written), reader);
  }
}

// A read of the input that only one update needs comes before that update, as in_place.c sees to.
static bool is_safe(Survey *survey, const History *history, const VersionRead *read) {
  const Tensor *later = history->last;
  if (!read->version->update && read->consumer && map_get(&survey->histories, read->consumer) == history)
    later = read->consumer->update->base;
  for (; later != read->version && later->update; later = later->update->base)
    if (!are_disjoint(&read->footprint, written_footprint(survey->planner->variant.facts, later, &survey->written)))
      return false;
  return true;
}

static bool should_be_held(Survey *survey, const History *history) {
  bool would_be_copied = false;
  EACH(read, history->reads) would_be_copied |= read->version->update && !read->version->body;
  // In memory they are rounded, which their readers must not see.
  for (Tensor *version = history->last; would_be_copied && version->update; version = version->update->base) {
    bool is_read = map_get(&survey->consumers, version);
    if (is_read && exact_storage(read_in_order(survey->planner, version, 0)) != history->storage) return false;
  }
  EACH(read, history->reads) {
    if (!would_be_copied || !is_safe(survey, history, read)) return false;
  }
  return would_be_copied;
}

Map versions_in_place(Planner *planner) {
  Map held = {.arena = planner->arena};
  Survey survey = {planner, held, held, held};
  VEC(History *) histories = {0};
  EACH(output, planner->graph->outputs) {
    if (!output->value->update || first_version(output->value)->param != output->param) continue;
    History *history = NEW(planner->arena, History);
    *history = (History){.last = output->value, .storage = output->param->storage};
    PUSH(planner->arena, &histories, history);
    for (Tensor *version = output->value; version; version = version->update ? version->update->base : NULL)
      map_put(&survey.histories, version, history);
  }
  // The survey goes from readers to what they read, which a cycle has no order for.
  EACH(tensor, planner->graph->tensors) histories.count *= !(*tensor)->next;
  if (!histories.count) return held;

  EACH(output, planner->graph->outputs) {
    const History *history = map_get(&survey.histories, output->value);
    if (history && first_version(output->value)->param == output->param) continue;
    note_need(&survey, output->value, planner);
    Expr *everywhere = read_in_order(planner, output->value, 0);
    if (history)
      note_read(&survey, output->value, footprint_of(planner->variant.facts, everywhere->count, everywhere->args),
                NULL);
  }
  for (int i = planner->graph->tensors.count - 1; i >= 0; i--) {
    const Tensor *tensor = planner->graph->tensors.items[i];
    bool is_version = map_get(&survey.histories, tensor);
    const void *consumer = is_version ? tensor : map_get(&survey.consumers, tensor);
    if (consumer) note_reads(&survey, tensor, consumer, is_version);
  }
  EACH(history, histories) {
    if (!should_be_held(&survey, *history)) continue;
    EACH(read, (*history)->reads) {
      if (read->version->update) map_put(&held, read->version, *history);
    }
  }
  return held;
}
