#include "run/tuning.h"

#include <inttypes.h>
#include <string.h>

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

const char *fingerprint(const Graph *graph, const PassOptions *options) {
  Text text = {.arena = pool_arena(graph->pool)};
  print_graph(&text, graph);
  return arena_printf(text.arena, "%016" PRIx64, hash_text(options->batch_invariant, text_string(&text)));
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

PassOptions with_tuning(const Tuning *tuning, const Graph *graph, PassOptions options) {
  Arena *arena = pool_arena(graph->pool);
  EACH(entry, tuning->entries) {
    if (entry->arch != options.arch || strcmp(entry->fusion, graph->name) != 0) continue;
    if (strcmp(entry->fingerprint, fingerprint(graph, &options)) != 0)
      fail_at(entry->location,
              "'%s' has changed since it was tuned, or --bind, -D or --batch-invariant has; "
              "run fusec tune again with this build's flags",
              graph->name);
    PassOptions tuned = options;
    memset(&tuned.settings, 0, sizeof tuned.settings);
    EACH(setting, entry->settings) PUSH(arena, &tuned.settings, *setting);
    EACH(setting, options.settings) PUSH(arena, &tuned.settings, *setting);
    return tuned;
  }
  return options;
}
