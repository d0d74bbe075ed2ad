// A vector of elements goes in by stages, so that each stage's references already allow for it:
//
//   raise(its greatest values)   peaks and units move, and the sums are repaired
//   add(each element)            to the sums that need no centre
//   recentre()                   centres move to the new means, and the other sums are repaired
//   add_deviations(each element) to those
//
// A merge takes both states through the same stages.
#include "backend/online_states.h"

#include "ir/combiner.h"
#include "support/text.h"

#define METHOD "__device__ __forceinline__ void "

typedef struct {
  Text *out;
  Arena *arena;
  Combiner combiner;
  const OnlineState *state;
} Printer;

#define EACH_FIELD(field, p)                                                                                           \
  for (const OnlineField *(field) = (p)->state->fields; (field) < (p)->state->fields + (p)->state->count; (field)++)

static const OnlineField *field_at(const Printer *p, int number) { return &p->state->fields[number]; }
static int number_of(const Printer *p, const OnlineField *field) { return (int)(field - p->state->fields); }

static const char *name_of(const Printer *p, const OnlineField *field) {
  return state_field_name(p->combiner, number_of(p, field));
}

static bool is_mask(const Printer *p, int operand) {
  EACH_FIELD(field, p) if (field->mask == operand) return true;
  return false;
}

static const char *operand_name(const Printer *p, int operand) {
  const char *stem = is_mask(p, operand) ? "counts" : "x";
  return operand ? arena_printf(p->arena, "%s%d", stem, operand + 1) : stem;
}

static bool is_centre(const OnlineField *field) { return field->kind == FIELD_CENTRE; }

static bool has_any(const Printer *p, bool (*is_wanted)(const OnlineField *)) {
  EACH_FIELD(field, p) if (is_wanted(field)) return true;
  return false;
}

static int degree_of(const OnlineField *sum) {
  return (sum->deviations[0] != NO_FIELD) + (sum->deviations[1] != NO_FIELD);
}

static bool is_sum_of_stage(const OnlineField *field, bool is_centred) {
  return field->kind == FIELD_SUM && field->is_centred == is_centred;
}

// The names of the wanted fields, each between `before` and `after`.
static const char *listed(const Printer *p, bool (*is_wanted)(const OnlineField *), const char *before,
                          const char *after) {
  Text list = {.arena = p->arena};
  EACH_FIELD(field, p) {
    if (is_wanted(field)) text_join(&list, ", ", arena_printf(p->arena, "%s%s%s", before, name_of(p, field), after));
  }
  return text_string(&list);
}

static const char *product(const Printer *p, const char *a, const char *b) {
  return a && b ? arena_printf(p->arena, "mul(%s, %s)", a, b) : a ? a : b;
}

// The sum's weights. For a repair they are those of the old references under the new ones. NULL stands for 1.
static const char *weight_of(const Printer *p, const OnlineField *sum, bool is_repair) {
  const char *weight = NULL;
  for (int i = 0; i < MOST_FACTORS && sum->weights[i] != NO_FIELD; i++) {
    const OnlineField *bound = field_at(p, sum->weights[i]);
    const char *x = is_repair ? name_of(p, bound) : operand_name(p, bound->operand);
    const char *reference = arena_printf(p->arena, "%s%s", is_repair ? "new_" : "", name_of(p, bound));
    const char *rate = sum->powers[i] == 1 ? "" : arena_printf(p->arena, ", %.9g", sum->powers[i]);
    if (bound->kind == FIELD_PEAK)
      weight = product(p, weight, arena_printf(p->arena, "weight_at(%s - origin_at(%s)%s)", x, reference, rate));
    for (int k = 0; bound->kind == FIELD_UNIT && k < (int)sum->powers[i]; k++)
      weight = product(p, weight, arena_printf(p->arena, "in_units(%s, %s)", x, reference));
  }
  return weight;
}

static const char *origin_of(const Printer *p, const OnlineField *reference, const char *prefix) {
  return arena_printf(p->arena, is_centre(reference) ? "%s%s" : "origin_at(%s%s)", prefix, name_of(p, reference));
}

static const char *formula_of(const Printer *p, const OnlineField *field) {
  const char *x = field->operand == NO_OPERAND ? NULL : operand_name(p, field->operand);
  if (field->kind == FIELD_PEAK) return arena_printf(p->arena, "the greatest %s", x);
  if (field->kind == FIELD_UNIT) return arena_printf(p->arena, "a power of two near the greatest |%s|", x);
  if (is_centre(field))
    return arena_printf(p->arena, "near %s / %s", name_of(p, field_at(p, field->moment)),
                        name_of(p, field_at(p, field->total)));
  Text term = {.arena = p->arena};
  for (int i = 0; i < MOST_FACTORS && field->weights[i] != NO_FIELD; i++) {
    const OnlineField *bound = field_at(p, field->weights[i]);
    text_join(&term, " * ",
              arena_printf(p->arena, bound->kind == FIELD_PEAK ? "exp(%s - %s)" : "(%s / %s)",
                           operand_name(p, bound->operand), name_of(p, bound)));
    if (field->powers[i] != 1) text_printf(&term, " ** %g", field->powers[i]);
  }
  for (int i = 0; i < degree_of(field); i++) {
    const OnlineField *reference = field_at(p, field->deviations[i]);
    text_join(&term, " * ",
              arena_printf(p->arena, "(%s - %s)", operand_name(p, reference->operand), name_of(p, reference)));
  }
  if (x || !term.length) text_join(&term, " * ", x ? x : "1");
  if (field->mask != NO_OPERAND) text_printf(&term, ", where %s", operand_name(p, field->mask));
  return arena_printf(p->arena, "of %s", text_string(&term));
}

static void open_method(const Printer *p, const char *name, const char *parameters) {
  text_code(p->out, METHOD "%s(%s) {", name, parameters);
  p->out->depth++;
}

static void close_method(const Printer *p) {
  p->out->depth--;
  text_line(p->out, "}");
}

static const char *without_deviation(const Printer *p, OnlineField sum, int dropped) {
  if (!dropped) sum.deviations[0] = sum.deviations[1];
  sum.deviations[1] = NO_FIELD;
  sum.skips_weightless = has_weightless_terms(&sum);
  return name_of(p, field_at(p, find_field(p->state, &sum)));
}

// (x - new) = (x - old) + shift, so a sum gains the shift times the sum that lacks that deviation. Taking a square's
// two deviations in turn, with the sums of one deviation in between, never squares the shift, which may be huge.
static void print_shifts(const Printer *p, const OnlineField *reference) {
  const char *name = name_of(p, reference);
  bool is_declared = false;
  const struct { int degree, place; } turns[] = {{2, 0}, {1, 0}, {2, 1}};
  for (int turn = 0; turn < COUNT_OF(turns); turn++) {
    EACH_FIELD(sum, p) {
      if (degree_of(sum) != turns[turn].degree || sum->deviations[turns[turn].place] != number_of(p, reference))
        continue;
      if (!is_declared)
        text_line(p->out, "const T %s_shift = %s - %s;", name, origin_of(p, reference, ""),
                  origin_of(p, reference, "new_"));
      is_declared = true;
      text_line(p->out, "%s = plus_product(%s, %s_shift, %s);", name_of(p, sum), name_of(p, sum), name,
                without_deviation(p, *sum, turns[turn].place));
    }
  }
  text_line(p->out, "%s = new_%s;", name, name);
}

static void print_raising(const Printer *p) {
  open_method(p, "repair", listed(p, follows_maximum, "T new_", ""));
  EACH_FIELD(sum, p) {
    const char *ratio = weight_of(p, sum, true), *name = name_of(p, sum);
    if (ratio && sum->skips_weightless)
      text_code(p->out, "%s = choose<T>(%s == 0, 0, mul(%s, %s));", name, ratio, name, ratio);
    else if (ratio)
      text_code(p->out, "%s = mul(%s, %s);", name, name, ratio);
  }
  EACH_FIELD(field, p) if (follows_maximum(field)) print_shifts(p, field);
  close_method(p);
  Text raised = {.arena = p->arena};
  EACH_FIELD(field, p) {
    const char *name = name_of(p, field);
    if (follows_maximum(field))
      text_join(&raised, ", ",
                arena_printf(p->arena,
                             field->kind == FIELD_PEAK ? "maximum(%s, other_%s)" : "maximum(%s, unit_of(other_%s))",
                             name, name));
  }
  open_method(p, "raise", listed(p, follows_maximum, "T other_", ""));
  text_code(p->out, "repair(%s);", text_string(&raised));
  close_method(p);
}

static void print_recentring(const Printer *p) {
  open_method(p, "move_centres", listed(p, is_centre, "T new_", ""));
  EACH_FIELD(field, p) if (is_centre(field)) print_shifts(p, field);
  close_method(p);
  Text centres = {.arena = p->arena};
  EACH_FIELD(field, p) {
    if (is_centre(field))
      text_join(&centres, ", ",
                arena_printf(p->arena, "centre_of(%s, %s)", name_of(p, field_at(p, field->moment)),
                             name_of(p, field_at(p, field->total))));
  }
  open_method(p, "recentre", "");
  text_code(p->out, "move_centres(%s);", text_string(&centres));
  close_method(p);
}

static void print_term(const Printer *p, const OnlineField *sum) {
  const char *name = name_of(p, sum), *weight = weight_of(p, sum, false), *leading = NULL, *last = weight;
  for (int i = 0; i < degree_of(sum); i++) {
    const OnlineField *reference = field_at(p, sum->deviations[i]);
    leading = product(p, leading, last);
    last = arena_printf(p->arena, "%s - %s", operand_name(p, reference->operand), origin_of(p, reference, ""));
  }
  if (sum->mask != NO_OPERAND) {
    const char *counted = last ? product(p, leading, last) : "1";
    last = arena_printf(p->arena, "choose<T>(%s, %s, 0)", operand_name(p, sum->mask), counted);
    leading = NULL;
  }
  if (sum->operand != NO_OPERAND) {
    leading = product(p, leading, last);
    last = operand_name(p, sum->operand);
  }
  bool is_difference = degree_of(sum) && sum->mask == NO_OPERAND;
  const char *total = leading
                          ? arena_printf(p->arena, "plus_product(%s, %s, %s)", name, leading, last)
                          : arena_printf(p->arena, is_difference ? "%s + (%s)" : "%s + %s", name, last ? last : "1");
  if (sum->skips_weightless)
    text_code(p->out, "%s = choose<T>(%s == 0, %s, %s);", name, weight, name, total);
  else
    text_code(p->out, "%s = %s;", name, total);
}

static bool stage_reads(const Printer *p, bool is_centred, int operand) {
  bool reads = false;
  EACH_FIELD(sum, p) {
    if (!is_sum_of_stage(sum, is_centred)) continue;
    reads |= sum->operand == operand || sum->mask == operand;
    for (int i = 0; i < MOST_FACTORS; i++) {
      reads |= sum->weights[i] != NO_FIELD && field_at(p, sum->weights[i])->operand == operand;
      reads |= sum->deviations[i] != NO_FIELD && field_at(p, sum->deviations[i])->operand == operand;
    }
  }
  return reads;
}

static void print_adding(const Printer *p, bool is_centred) {
  int last = 0;
  EACH_FIELD(field, p) {
    if (field->operand > last) last = field->operand;
    if (field->mask > last) last = field->mask;
  }
  Text parameters = {.arena = p->arena};
  for (int operand = 0; operand <= last; operand++) {
    text_join(&parameters, ", ", is_mask(p, operand) ? "bool" : "T");
    if (stage_reads(p, is_centred, operand)) text_printf(&parameters, " %s", operand_name(p, operand));
  }
  open_method(p, is_centred ? "add_deviations" : "add", text_string(&parameters));
  EACH_FIELD(sum, p) if (is_sum_of_stage(sum, is_centred)) print_term(p, sum);
  close_method(p);
}

static void print_merged_sums(const Printer *p, bool is_centred, bool is_across_lanes) {
  EACH_FIELD(sum, p) {
    if (!is_sum_of_stage(sum, is_centred)) continue;
    text_line(p->out, is_across_lanes ? "%s = across_lanes<Sum<T>>(%s, stride, count);" : "%s += other.%s;",
              name_of(p, sum), name_of(p, sum));
  }
}

static void print_merge(const Printer *p, bool is_across_lanes) {
  if (is_across_lanes)
    open_method(p, "merge_lanes", "int stride, int count");
  else
    open_method(p, "merge", arena_printf(p->arena, "%s other", state_type_name(p->combiner)));
  if (has_any(p, follows_maximum) && is_across_lanes) {
    text_code(p->out, "repair(%s);", listed(p, follows_maximum, "across_lanes<Max<T>>(", ", stride, count)"));
  } else if (has_any(p, follows_maximum)) {
    text_code(p->out, "raise(%s);", listed(p, follows_maximum, "other.", ""));
    text_code(p->out, "other.repair(%s);", listed(p, follows_maximum, "", ""));
  }
  print_merged_sums(p, false, is_across_lanes);
  if (has_any(p, is_centre)) {
    text_line(p->out, "recentre();");
    if (!is_across_lanes) text_code(p->out, "other.move_centres(%s);", listed(p, is_centre, "", ""));
    print_merged_sums(p, true, is_across_lanes);
  }
  close_method(p);
}

static void print_state(const Printer *p) {
  static const char *const empty[] = {
      [FIELD_PEAK] = "-infinity()", [FIELD_UNIT] = "unit_of(T(0))", [FIELD_CENTRE] = "0", [FIELD_SUM] = "0"};
  text_line(p->out, "// Sums relative to references that move as elements arrive. Each move repairs them.");
  text_line(p->out, "template <class T> struct %s {", state_type_name(p->combiner));
  p->out->depth++;
  EACH_FIELD(field, p)
  text_line(p->out, "T %s = %s; // %s", name_of(p, field), empty[field->kind], formula_of(p, field));
  text_printf(p->out, "\n");
  if (has_any(p, follows_maximum)) print_raising(p);
  print_adding(p, false);
  if (has_any(p, is_centre)) {
    print_recentring(p);
    print_adding(p, true);
  }
  print_merge(p, false);
  print_merge(p, true);
  p->out->depth--;
  text_printf(p->out, "};\n\n");
}

const char *online_states_text(Arena *arena) {
  Text text = {.arena = arena};
  for (Combiner combiner = COMBINE_SOFTMAX; combiner < combiner_limit(); combiner++)
    print_state(&(Printer){&text, arena, combiner, online_state(combiner)});
  return text_string(&text);
}
