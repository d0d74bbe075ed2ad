#include "frontend/names.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

enum { LONGEST_COMPARED = 40, EDIT_COST = 2, CASE_COST = 1 };

static const char **slot_of(const Names *names, const char *text) {
  uint64_t hash = 0;
  for (const char *byte = text; *byte; byte++) hash = (hash + (unsigned char)*byte) * 0x9e3779b97f4a7c15ULL;
  size_t mask = names->capacity - 1, slot = (size_t)(hash >> 32) & mask;
  while (names->slots[slot] && strcmp(names->slots[slot], text) != 0) slot = (slot + 1) & mask;
  return &names->slots[slot];
}

static void grow(Names *names) {
  Names old = *names;
  names->capacity = old.capacity ? 4 * old.capacity : 1024;
  names->slots = NEW_ARRAY(names->arena, const char *, names->capacity);
  for (size_t i = 0; i < old.capacity; i++)
    if (old.slots[i]) *slot_of(names, old.slots[i]) = old.slots[i];
}

const char *intern(Names *names, const char *text) {
  if (2 * names->count >= names->capacity) grow(names);
  const char **slot = slot_of(names, text);
  if (!*slot) {
    *slot = arena_copy(names->arena, text, strlen(text) + 1);
    names->count++;
  }
  return *slot;
}

static int smaller(int a, int b) { return a < b ? a : b; }

static int replacement_cost(char a, char b) {
  return a == b ? 0 : tolower((unsigned char)a) == tolower((unsigned char)b) ? CASE_COST : EDIT_COST;
}

// Insertions, deletions, replacements and swaps of neighbours.
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
  int cost[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1] = {{0}};
  for (int i = 0; i <= a_length; i++) cost[i][0] = i * EDIT_COST;
  for (int j = 0; j <= b_length; j++) cost[0][j] = j * EDIT_COST;
  for (int i = 1; i <= a_length; i++) {
    for (int j = 1; j <= b_length; j++) {
      cost[i][j] = smaller(smaller(cost[i - 1][j], cost[i][j - 1]) + EDIT_COST,
                           cost[i - 1][j - 1] + replacement_cost(a[i - 1], b[j - 1]));
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + EDIT_COST);
    }
  }
  return cost[a_length][b_length];
}

void suggestion_consider(Suggestion *suggestion, const char *candidate) {
  int typed_length = (int)strnlen(suggestion->typed, LONGEST_COMPARED + 1);
  int length = (int)strnlen(candidate, LONGEST_COMPARED + 1);
  if (typed_length > LONGEST_COMPARED || length > LONGEST_COMPARED) return;
  int distance = edit_distance(suggestion->typed, typed_length, candidate, length);
  int tolerated = typed_length == 1 ? CASE_COST : (typed_length + 2) / 3 * EDIT_COST;
  if (!distance || distance > tolerated || (suggestion->best && distance >= suggestion->distance)) return;
  suggestion->best = candidate;
  suggestion->distance = distance;
}

const char *suggestion_text(Arena *arena, const Suggestion *suggestion) {
  return suggestion->best ? arena_printf(arena, "; did you mean '%s'?", suggestion->best) : "";
}
