#include "run/tuning.h"

#include <inttypes.h>
#include <string.h>

#include "frontend/canonical.h"
#include "ir/graph_print.h"
#include "run/random.h"

static int compare_entries(const TuningEntry *a, const TuningEntry *b) {
  int order = strcmp(a->fusion, b->fusion);
  return order ? order : a->arch - b->arch;
}

void tuning_put(Arena *arena, Tuning *tuning, TuningEntry entry) {
  EACH(old, tuning->entries) {
    if (compare_entries(old, &entry)) continue;
    *old = entry;
    return;
  }
  PUSH(arena, &tuning->entries, entry);
  TuningEntry *place = &tuning->entries.items[tuning->entries.count - 1];
  for (; place > tuning->entries.items && compare_entries(place - 1, &entry) > 0; place--) *place = place[-1];
  *place = entry;
}

static const char source_mark[] = "source-";

const char *fingerprint(const Module *module, const Graph *graph, const PassOptions *options) {
  uint64_t hash = hash_text(options->batch_invariant, canonical_source(module, graph));
  return arena_printf(pool_arena(graph->pool), "%s%016" PRIx64, source_mark, hash);
}

// What a fingerprint without `source_mark` is.
static const char *graph_fingerprint(const Graph *graph, const PassOptions *options) {
  Text text = {.arena = pool_arena(graph->pool)};
  print_graph(&text, graph);
  return arena_printf(text.arena, "%016" PRIx64, hash_text(options->batch_invariant, text_string(&text)));
}

// Only the graphs of plain float arithmetic are the same in every version of fusec.
static bool has_lasting_graph(const Graph *graph) {
  EACH(each, graph->tensors) {
    const Tensor *tensor = *each;
    if (!type_is_float(tensor->type) || tensor->kind == TENSOR_UPDATE) return false;
    if (tensor->kind == TENSOR_REDUCE && (tensor->combiner == COMBINE_VARIANCE || tensor->is_product)) return false;
  }
  return true;
}

static void check_freshness(const TuningEntry *entry, const Module *module, const Graph *graph,
                            const PassOptions *options) {
  static const char advice[] = "run fusec tune again with this build's flags";
  bool is_of_source = !strncmp(entry->fingerprint, source_mark, strlen(source_mark));
  const char *now = is_of_source ? fingerprint(module, graph, options) : graph_fingerprint(graph, options);
  if (!strcmp(entry->fingerprint, now)) return;
  if (is_of_source || has_lasting_graph(graph))
    fail_at(entry->location, "'%s' has changed since it was tuned, or --bind, -D or --batch-invariant has; %s",
            graph->name, advice);
  report_at(entry->location, "warning", "this entry is used, but cannot show whether '%s' has changed since; %s",
            graph->name, advice);
}

void check_tuned_fusions(const Tuning *tuning, const Module *module) {
  EACH(entry, tuning->entries) {
    bool exists = false;
    EACH(graph, module->fusions) exists |= !strcmp((*graph)->name, entry->fusion);
    if (!exists)
      fail_at(entry->location, "'%s' has no fusion '%s'; remove this entry, or use that program's own tuning file",
              module->files_read.items[0], entry->fusion);
  }
}

void check_tuned_arch(const Tuning *tuning, int arch) {
  EACH(entry, tuning->entries) {
    if (entry->arch == arch) return;
  }
  if (tuning->source)
    report_at((Location){.source = tuning->source}, "warning", "nothing is tuned for sm_%d, which keeps its defaults",
              arch);
}

PassOptions with_tuning(const Tuning *tuning, const Module *module, const Graph *graph, PassOptions options) {
  Arena *arena = pool_arena(graph->pool);
  EACH(entry, tuning->entries) {
    if (entry->arch != options.arch || strcmp(entry->fusion, graph->name) != 0) continue;
    check_freshness(entry, module, graph, &options);
    PassOptions tuned = options;
    memset(&tuned.settings, 0, sizeof tuned.settings);
    EACH(setting, entry->settings) PUSH(arena, &tuned.settings, *setting);
    EACH(setting, options.settings) PUSH(arena, &tuned.settings, *setting);
    return tuned;
  }
  return options;
}
