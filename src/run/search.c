#include "run/search.h"

#include <math.h>
#include <string.h>

enum { MAX_ROUNDS = 6, DUEL_TIMINGS = 5, DUELS_PER_ROUND = 3 };
// A schedule is clearly faster when it takes less than this share of another's time.
static const double clear_lead = 0.98;

typedef VEC(const char *) WorkList;

const char *settings_text(Arena *arena, SettingList settings) {
  Text text = {.arena = arena};
  EACH(setting, settings) text_join(&text, " ", arena_printf(arena, "%s=%d", setting->name, setting->value));
  return settings.count ? text_string(&text) : "default";
}

static SettingList with_change(const Search *search, SettingList settings, const Knob *changed, int value) {
  SettingList result = {0};
  for (const Knob *knob = search->knobs; knob->name; knob++) {
    int chosen = 0;
    EACH(setting, settings) {
      if (!strcmp(setting->name, knob->name)) chosen = setting->value;
    }
    if (knob == changed) chosen = value;
    if (chosen) PUSH(search->arena, &result, (Setting){knob->name, chosen});
  }
  return result;
}

// Adds a candidate unless its work has been seen.
static void propose(const Search *search, SettingList settings, WorkList *seen, CandidateList *candidates) {
  Candidate candidate = search->plan(search->context, settings);
  if (!candidate.work) return;
  EACH(other, *seen) {
    if (!strcmp(*other, candidate.work)) return;
  }
  PUSH(search->arena, seen, candidate.work);
  PUSH(search->arena, candidates, candidate);
}

static void propose_neighbours(const Search *search, SettingList settings, WorkList *seen, CandidateList *candidates) {
  for (const Knob *knob = search->knobs; knob->name; knob++)
    for (int i = 0; i < COUNT_OF(knob->values) && knob->values[i]; i++)
      propose(search, with_change(search, settings, knob, knob->values[i]), seen, candidates);
}

static void try_all(const Search *search, CandidateList candidates) {
  if (candidates.count) search->build(search->context, candidates);
  EACH(candidate, candidates) candidate->microseconds = search->try_out(search->context, candidate);
}

// The best of many first timings is partly luck, and clocks drift. So both are timed afresh, in turns, and the
// challenger must lead every time. Each is left with its mean.
static bool wins_duel(const Search *search, Candidate *challenger, Candidate *holder) {
  bool always_leads = true;
  challenger->microseconds = holder->microseconds = 0;
  for (int i = 0; i < DUEL_TIMINGS; i++) {
    double held = search->time_again(search->context, holder);
    double challenged = search->time_again(search->context, challenger);
    always_leads &= challenged < clear_lead * held;
    holder->microseconds += held / DUEL_TIMINGS;
    challenger->microseconds += challenged / DUEL_TIMINGS;
  }
  return always_leads;
}

static bool improve(const Search *search, Candidate *best, CandidateList candidates) {
  for (int duel = 0; duel < DUELS_PER_ROUND; duel++) {
    Candidate *fastest = NULL;
    EACH(candidate, candidates) {
      if (candidate->microseconds < (fastest ? fastest->microseconds : clear_lead * best->microseconds))
        fastest = candidate;
    }
    if (!fastest) break;
    if (wins_duel(search, fastest, best)) {
      *best = *fastest;
      return true;
    }
    fastest->microseconds = INFINITY;
  }
  return false;
}

Outcome find_schedule(const Search *search) {
  WorkList seen = {0};
  Candidate usual = search->plan(search->context, (SettingList){0});
  PUSH(search->arena, &seen, usual.work);
  try_all(search, (CandidateList){.items = &usual, .count = 1});
  Candidate best = usual;
  for (int round = 0; round < MAX_ROUNDS; round++) {
    CandidateList neighbours = {0};
    propose_neighbours(search, best.settings, &seen, &neighbours);
    try_all(search, neighbours);
    if (!improve(search, &best, neighbours)) break;
  }
  if (best.settings.count && !wins_duel(search, &best, &usual)) best = usual;
  return (Outcome){best.settings, best.microseconds, best.settings.count ? usual.microseconds : best.microseconds};
}
