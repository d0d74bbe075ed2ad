// Chooses a region's layout.
//
//   for each tile: vectors of 16, 8 or 4 bytes, and rows that share loads
//     form the bands, and have their proposer list the layouts that are legal for the variant's class of sizes
//     lay each out at typical sizes of that class, count its work, and predict its time
//   lay out the cheapest at the real sizes
//
// A proposal is laid out by one function, for its price and for good. For the price, unknown lengths are numbers, so
// the expressions for its threads and blocks are numbers too.
#include "passes/schedule/layout/proposals.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "passes/schedule/layout/counts.h"
#include "passes/schedule/layout/loop_nests.h"
#include "passes/schedule/layout/steps.h"
#include "passes/schedule/layout/tile.h"

enum { LEAST_SPARE_REGISTERS = 16, MOST_LOADED_REGISTERS = 96, MOST_BANDS = MAX_DIGITS + 2 };

// The state that a tile's proposals start from.
typedef struct {
  Draft draft;
  Region region;
  Digit *digits;
  Tile tile;
} Start;

typedef struct {
  Proposal proposal;
  const Start *start;
  int number; // which breaks ties
  Prediction prediction;
  const char *counts; // for the dump
} Candidate;

struct Search {
  void (*propose_all)(Draft *draft);
  VEC(Candidate) candidates;
  SizeClass size_class;
  Samples samples;
  Profile *profile;
  Streams streams; // of the tile and the sample that are being priced
};

SizeClass *size_class(const Draft *draft) { return &draft->search->size_class; }
const Profile *draft_profile(const Draft *draft) { return draft->search->profile; }

bool settle(const Draft *draft, Expr *condition) {
  return draft->may_ask ? ask(draft->planner, condition) : is_known(draft->planner, condition);
}

const int *choices(const Draft *draft, const char *knob_name, const int *usual) {
  const int forced[] = {knob(draft->planner->options, knob_name, 0), -1};
  return forced[0] ? arena_copy(draft->planner->arena, forced, sizeof forced) : usual;
}

const int *block_sizes(const Draft *draft) {
  static const int any[] = {USUAL_THREADS / 2, USUAL_THREADS, -1};
  return choices(draft, "threads", any + draft->shares_launch);
}

bool may_repeat(const Draft *draft, int repeat, int registers) {
  if (repeat == 1 || repeat == knob(draft->planner->options, "repeat", 0)) return true;
  // Variants that seldom run had better be short.
  int most = draft->planner->mode == MODE_GENERAL ? 4 : draft->planner->is_rare ? 8 : 16;
  return repeat <= most && repeat * registers <= MOST_LOADED_REGISTERS &&
         repeat * tile_elements(draft->region, ~draft->results) <= 2 * LARGEST_TILE;
}

bool has_proposals(const Draft *draft) { return draft->search->candidates.count > 0; }

void propose(Draft *draft, Proposal proposal) {
  Search *search = draft->search;
  Candidate candidate = {.proposal = proposal, .number = search->candidates.count};
  PUSH(draft->planner->arena, &search->candidates, candidate);
}

void propose_with_caps(Draft *draft, Proposal proposal, int threads, int held) {
  static const int caps[] = {40, 48, 64, 80, 128, 168};
  proposal.waves = knob(draft->planner->options, "waves", 0);
  propose(draft, proposal);
  if (proposal.waves || draft->planner->is_rare || draft->steps) return;
  for (int i = 0; i < COUNT_OF(caps); i++) {
    int waves = REGISTERS_PER_SM / (caps[i] * threads), spare = caps[i] - held;
    if (waves == proposal.waves || waves < 1 || spare < LEAST_SPARE_REGISTERS || spare > MOST_LOADED_REGISTERS)
      continue;
    proposal.waves = waves;
    propose(draft, proposal);
  }
}

static Start *snapshot(const Draft *draft, Tile tile) {
  const DigitList *digits = &draft->region->digits;
  Start *start = NEW(draft->planner->arena, Start);
  *start = (Start){*draft, *draft->region, NEW_ARRAY(draft->planner->arena, Digit, digits->count), tile};
  for (int i = 0; i < digits->count; i++) start->digits[i] = *digits->items[i];
  return start;
}

static void restore(Draft *draft, const Start *start) {
  *draft = start->draft;
  Region *region = draft->region;
  *region = start->region;
  for (int i = 0; i < region->digits.count; i++) *region->digits.items[i] = start->digits[i];
}

// The bands go to `room`, which has space for those that a layout adds.
static void restore_with_bands(Draft *draft, const Start *start, Band *room) {
  restore(draft, start);
  Region *region = draft->region;
  for (int b = 0; b < region->bands.count; b++) room[b] = region->bands.items[b];
  region->bands.items = room;
  region->bands.capacity = region->bands.count + 2;
}

static bool lay_out(Draft *draft, const Candidate *candidate) {
  const Start *start = candidate->start;
  restore_with_bands(draft, start, NEW_ARRAY(draft->planner->arena, Band, start->region.bands.count + 2));
  return complete_layout(draft, &candidate->proposal);
}

// Each digit's tile, each band's threads and repeat, and then the counts for each sample so far.
static const char *counts_text(Planner *planner, const Region *region, const char *before, const Work *work) {
  Text text = {.arena = planner->arena};
  text_printf(&text, "%s", before ? before : ", tiles");
  if (!before) {
    EACH(digit, region->digits) text_printf(&text, " %d", (*digit)->tile);
    text_printf(&text, ", bands");
    EACH(band, region->bands) text_printf(&text, " %.0fx%d", estimate(planner, band->threads), band->repeat);
  }
  text_printf(&text, " |");
#define COUNT(name) text_printf(&text, " %.6g", work->name);
#include "target/work.def"
#undef COUNT
  return text_string(&text);
}

// Adds one sample's share to the price of the region as it is laid out.
static void add_price(Draft *draft, Candidate *candidate, const Sample *sample) {
  Work work = count_work(draft, draft->search->profile, &draft->search->streams, sample);
  Prediction prediction = predict(&h100, &work);
  prediction.microseconds = candidate->prediction.microseconds + prediction.microseconds / draft->search->samples.count;
  candidate->prediction = prediction;
  if (dumps_after(draft->planner->options, "layout"))
    candidate->counts = counts_text(draft->planner, draft->region, candidate->counts, &work);
}

// Prices the candidates from `first` on, which have one tile.
static void price(Draft *draft, int first) {
  Search *search = draft->search;
  const Start *start = search->candidates.items[first].start;
  Band room[MOST_BANDS];
  EACH(sample, search->samples) {
    restore_with_bands(draft, start, room);
    list_streams(draft, search->profile, sample, &search->streams);
    for (int i = first; i < search->candidates.count; i++) {
      restore_with_bands(draft, start, room);
      sample_bands(draft, sample);
      Candidate *candidate = &search->candidates.items[i];
      if (complete_layout(draft, &candidate->proposal))
        add_price(draft, candidate, sample);
      else
        candidate->prediction.microseconds = INFINITY;
    }
  }
  restore_with_bands(draft, start, room);
  draft->region->bands = start->region.bands;
}

// Has the region's tile as it stands proposed and priced.
static void try_tile(Draft *draft, Tile tile) {
  Search *search = draft->search;
  int first = search->candidates.count;
  search->propose_all(draft);
  draft->may_ask = false;
  if (!search->samples.count) search->samples = typical_sizes(draft, &search->size_class);
  const Start *start = snapshot(draft, tile);
  for (int i = first; i < search->candidates.count; i++) search->candidates.items[i].start = start;
  if (first < search->candidates.count) price(draft, first);
}

static bool has_tile_of(const Region *region, const Start *start) {
  for (int i = 0; i < region->digits.count; i++)
    if (region->digits.items[i]->tile != start->digits[i].tile) return false;
  return true;
}

static bool was_tried(const Draft *draft) {
  const Start *last = NULL;
  EACH(candidate, draft->search->candidates) {
    if (candidate->start != last && has_tile_of(draft->region, candidate->start)) return true;
    last = candidate->start;
  }
  return false;
}

static void try_tiles(Draft *draft) {
  const Start *blank = snapshot(draft, (Tile){0});
  Sharing sharing = {0};
  Tile tile = {.vector_bytes = knob(draft->planner->options, "vector", VECTOR_BYTES)};
  for (bool is_first = true;; is_first = false, tile.vector_bytes /= 2) {
    restore(draft, blank);
    draft->may_ask = is_first;
    bool has_vectors = take_vectors(draft, tile.vector_bytes);
    if (is_first) {
      sharing = find_sharing(draft, has_vectors);
      draft->search->profile = profile_of(draft, &sharing);
    }
    const Start *narrow = snapshot(draft, tile);
    bool may_narrow = has_vectors && may_take_narrower_vectors(draft);
    if (!is_first && !has_vectors) sharing = (Sharing){0};
    TileList tiles = tiles_to_try(draft, &sharing, tile, is_first);
    EACH(each, tiles) {
      restore(draft, narrow);
      draft->may_ask = is_first && each == tiles.items;
      take_rows(draft, &sharing, *each, has_vectors);
      if (!was_tried(draft)) try_tile(draft, *each);
    }
    if (!may_narrow) return;
  }
}

static int compare_prices(const void *first, const void *second) {
  const Candidate *a = first, *b = second;
  if (a->prediction.microseconds == b->prediction.microseconds) return a->number - b->number;
  return a->prediction.microseconds < b->prediction.microseconds ? -1 : 1;
}

// Cheapest first. Proposals that come to the same layout have the same price, and count once.
static void sort_candidates(Search *search) {
  Candidate *all = search->candidates.items;
  qsort(all, (size_t)search->candidates.count, sizeof *all, compare_prices);
  int kept = 1;
  for (int i = 1; i < search->candidates.count; i++)
    if (all[i].prediction.microseconds != all[kept - 1].prediction.microseconds) all[kept++] = all[i];
  search->candidates.count = kept;
}

// What the layout costs beyond its own time: a launch where it cannot share one, or all if it cannot be lowered.
static double surcharge(const Draft *draft) {
  const Region *region = draft->region, *neighbour = draft->neighbour;
  if (!holds_its_states(region) || reenters_a_loop(draft->planner, region)) return INFINITY;
  bool is_apart = neighbour && (neighbour->threads != region->threads || neighbour->cluster != region->cluster);
  return is_apart ? 3 * h100.launch_latency / 1000 : 0;
}

// The cheapest with its surcharge, after the `skipped` cheapest. NULL where none can be lowered.
static const Candidate *cheapest(Draft *draft, int skipped) {
  const Search *search = draft->search;
  const Candidate *best = NULL;
  double least = INFINITY;
  for (int i = skipped; i < search->candidates.count; i++) {
    const Candidate *candidate = &search->candidates.items[i];
    if (candidate->prediction.microseconds >= least) break;
    double time = lay_out(draft, candidate) ? candidate->prediction.microseconds + surcharge(draft) : INFINITY;
    if (time >= least) continue;
    least = time;
    best = candidate;
  }
  return best;
}

// As in "row_per_block vector=16 repeat=4".
static const char *describe(Arena *arena, const Candidate *candidate) {
  const Proposal *p = &candidate->proposal;
  const Tile *tile = &candidate->start->tile;
  const Setting settings[] = {{"vector", tile->vector_bytes},
                              {"reuse", tile->rows[0]},
                              {"reuse_across", tile->rows[1]},
                              {"threads", p->threads},
                              {"repeat", p->repeat},
                              {"lanes", p->lanes},
                              {"cluster", p->cluster},
                              {"rows", p->rows},
                              {"turns", p->turns},
                              {"waves", p->waves},
                              {"ahead", p->ahead},
                              {"keep", 2 * p->keeps}};
  Text text = {.arena = arena};
  text_printf(&text, "%s", strategy_name(p->strategy));
  for (int i = 0; i < COUNT_OF(settings); i++)
    if (settings[i].value) text_printf(&text, " %s=%d", settings[i].name, settings[i].value);
  return text_string(&text);
}

static void record_choice(Draft *draft, const Candidate *chosen) {
  Arena *arena = draft->planner->arena;
  const Search *search = draft->search;
  const Candidate *all = search->candidates.items, *runner_up = chosen == all ? all + 1 : all;
  Forecast *forecast = &draft->region->forecast;
  *forecast = (Forecast){.microseconds = chosen->prediction.microseconds,
                         .bound = chosen->prediction.bound,
                         .is_typical = search->samples.items[0].unknown != 0};
  if (search->candidates.count > 1 && !isinf(runner_up->prediction.microseconds)) {
    forecast->runner_up = describe(arena, runner_up);
    forecast->runner_up_microseconds = runner_up->prediction.microseconds;
  }
  if (!dumps_after(draft->planner->options, "layout")) return;
  Text text = {.arena = arena, .depth = 2};
  EACH(candidate, search->candidates) {
    if (isinf(candidate->prediction.microseconds)) continue;
    text_line(&text, "%c %s: %.2f us, %.0f registers%s", candidate == chosen ? '*' : '-', describe(arena, candidate),
              candidate->prediction.microseconds, candidate->prediction.registers, candidate->counts);
  }
  forecast->proposals = text_string(&text);
}

// A large program has thousands of regions, so each search takes over the lists of the last.
static Search *new_search(Planner *planner, void (*propose_all)(Draft *draft)) {
  if (!planner->search) planner->search = NEW(planner->arena, Search);
  Search *search = planner->search;
  *search = (Search){.propose_all = propose_all, .candidates = search->candidates, .streams = search->streams};
  search->candidates.count = 0;
  return search;
}

void choose_layout(Draft *draft, void (*propose_all)(Draft *draft)) {
  const Start *blank = snapshot(draft, (Tile){0});
  Search *search = draft->search = new_search(draft->planner, propose_all);
  try_tiles(draft);
  assert(search->candidates.count);
  sort_candidates(search);
  int skipped = knob(draft->planner->options, "rank", 1) - 1;
  const Candidate *chosen = cheapest(draft, skipped);
  if (!chosen && skipped) chosen = cheapest(draft, 0);
  // Loops that cannot nest are for the caller to find, who plans the variant again.
  if (!chosen) chosen = search->candidates.items;
  if (lay_out(draft, chosen)) {
    record_choice(draft, chosen);
    draft->search = NULL;
    return;
  }
  restore(draft, blank);
  draft->picks_in_thread = true;
  choose_layout(draft, propose_all);
}
