// The schedule pass. It plans the fusion once for each mode and each class of sizes that planning asks about.
#include <assert.h>

#include "ir/expr_print.h"
#include "ir/graph_print.h"
#include "passes/schedule/layout/alternatives.h"
#include "passes/schedule/layout/invariance.h"
#include "passes/schedule/layout/launches.h"
#include "passes/schedule/loops/plan_loops.h"
#include "passes/schedule/rewrite/arithmetic.h"

// Once a mode has this many variants, or the fusion this much code, open questions get the answer that always works.
enum {
  VARIANTS_PER_MODE = 6,
  CLASSES_PER_MODE = 14,
  MOST_QUESTIONS = 8,
  MOST_LAUNCHES = 16,
  MOST_SCHEDULED_TENSORS = 2000,
  MOST_CLASSIFIED_TENSORS = 4000,
  COSTLY_LAUNCHES = 200
};

static void assume_ordinary_arguments(Planner *planner) {
  EACH(size, planner->graph->sizes) assume(planner, expr_at_most(number(planner, 1), *size));
  if (planner->mode == MODE_SCALAR) return;
  EACH(condition, planner->graph->ordinary_scalars) assume(planner, *condition);
  VEC(const Param *) tensors = {0};
  EACH(param, planner->graph->params) PUSH(planner->arena, &tensors, *param);
  EACH(output, planner->graph->outputs) PUSH(planner->arena, &tensors, output->param);
  EACH(param, tensors) {
    if ((*param)->is_strided && (*param)->rank)
      assume(planner, expr_with_int(OP_EQ, (*param)->strides[(*param)->rank - 1], 1));
  }
}

// Each "yes" owes a variant for its "no".
static int questions_within_budget(const Graph *graph) {
  int affordable = MOST_SCHEDULED_TENSORS / (graph->tensors.count + 1);
  return affordable < MOST_QUESTIONS ? affordable : MOST_QUESTIONS;
}

typedef struct {
  Mode mode;
  Answers *answers;
  bool explores, is_rare, is_second_try, has_own_guards;
  ScheduledVariant *replaced; // NULL, or the variant with large clusters whose guard this one starts from
  ExprList *repeated;         // the counters of the loops that have not fitted in a kernel
  bool has_room_for_classes;
} Attempt;

static bool plan_graph(Planner *planner) {
  GroupList groups = {0};
  if (!segment(planner, &groups)) return false;
  if (dumps_after(planner->options, "fuse")) {
    Text text = {.arena = planner->arena, .depth = 1};
    if (planner->variant.groups) text_printf(&text, "%s", planner->variant.groups);
    print_groups(&text, &groups);
    planner->variant.groups = text_string(&text);
  }
  return add_launches(planner, &groups);
}

static bool plan_variant(Program *program, Attempt attempt) {
  static const char *const suffixes[] = {
      [MODE_VECTOR] = "", [MODE_RAGGED] = "_ragged", [MODE_SCALAR] = "_scalar", [MODE_GENERAL] = "_general"};
  Mode mode = attempt.mode;
  Answers *answers = attempt.answers;
  const Concretization *concrete = mode == MODE_GENERAL ? &program->general : &program->likely;
  Arena *arena = pool_arena(program->graph->pool);
  Map empty = {.arena = arena};
  Planner shared = {
      .workspace_start = expr_index(program->graph->pool, 0),
      .options = program->options,
      .graph = concrete->graph,
      .pool = program->graph->pool,
      .arena = arena,
      .mode = mode,
      .mode_was_used = mode >= MODE_SCALAR,
      .answers = answers,
      .most_questions = attempt.explores && !attempt.is_rare ? questions_within_budget(concrete->graph) : 0,
      .is_rare = attempt.is_rare || mode == MODE_GENERAL,
      .has_room_for_classes = attempt.has_room_for_classes,
      .is_second_try = attempt.is_second_try,
      .has_own_guards = attempt.has_own_guards,
      .variant = {.facts = concrete->facts,
                  .is_general = mode == MODE_GENERAL,
                  .is_stand_in = attempt.replaced != NULL,
                  .name_suffix = attempt.has_own_guards ? "" : suffixes[mode],
                  .derived = empty,
                  .graph = concrete->graph},
  };
  Planner planner = planner_for(&shared, concrete->graph);
  if (attempt.replaced) {
    planner.variant.facts = attempt.replaced->facts;
    EACH(condition, attempt.replaced->guard)
    PUSH(arena, &planner.variant.guard, expr_substitute(*condition, &attempt.replaced->derived));
  } else {
    EACH(assumption, concrete->assumptions) PUSH(arena, &planner.variant.guard, *assumption);
  }
  if (mode != MODE_GENERAL) assume_ordinary_arguments(&planner);
  if (!(concrete->graph->loops.count ? plan_loops(&planner, attempt.repeated, plan_graph) : plan_graph(&planner))) {
    if (planner.unfit_loop) PUSH(arena, attempt.repeated, planner.unfit_loop);
    return false;
  }
  answers->count = planner.asked; // a second try may ask less
  if (planner.mode_was_used) PUSH(arena, &program->schedules->variants, planner.variant);
  return true;
}

// Gives whether it took a second try.
static bool plan_until_ordered(Program *program, Attempt attempt) {
  ExprList repeated = {0};
  EACH(loop, program->graph->loops) {
    if (loop->is_rolled) PUSH(pool_arena(program->graph->pool), &repeated, loop->counter);
  }
  attempt.repeated = &repeated;
  bool has_retried = false;
  for (int known = repeated.count; !plan_variant(program, attempt); known = repeated.count) {
    if (repeated.count > known) continue;
    assert(!has_retried);
    has_retried = attempt.is_second_try = true;
  }
  return has_retried;
}

static bool has_large_clusters(const ScheduledVariant *variant) {
  EACH(launch, variant->launches) {
    if (launch->regions.count && launch->regions.items[0]->has_large_clusters) return true;
  }
  return false;
}

// Whether every launch that passes the first variant's tests of sizes could pass it whole, given aligned pointers.
static bool only_pointers_can_fail(const Schedules *schedules) {
  EACH(variant, schedules->variants) {
    EACH(condition, variant->guard) {
      const Expr *left = (*condition)->op == OP_EQ ? (*condition)->args[0] : NULL;
      if (left && left->op != OP_MOD) left = (*condition)->args[1];
      if (left && left->op == OP_MOD && (left->args[0]->op != OP_VAR || left->args[0]->var->kind != VAR_ADDRESS))
        return false;
    }
  }
  return schedules->variants.count > 0;
}

static int count_launches(const Schedules *schedules) {
  int count = 0;
  EACH(variant, schedules->variants) count += variant->is_stand_in || variant->is_unusual ? 0 : variant->launches.count;
  return count;
}

static void dump(const Program *program) {
  Text *out = program->options->dump;
  text_line(out, "fusion %s", program->graph->name);
  EACH(variant, program->schedules->variants) {
    text_line(out, "when %s", expr_string(joined(program->graph->pool, OP_AND, &variant->guard)));
    if (variant->groups) {
      text_printf(out, "%s", variant->groups);
      continue;
    }
    out->depth++;
    EACH(launch, variant->launches) {
      if (!dumps_after(program->options, "layout")) print_launch(out, launch);
      EACH(region, launch->regions) {
        if (!(*region)->forecast.proposals) continue;
        text_line(out, "region %d", (*region)->forecast.group);
        text_printf(out, "%s", (*region)->forecast.proposals);
      }
    }
    out->depth--;
  }
}

// Gives whether any variant needed a second try.
static bool plan_variants(Program *program, bool is_second_try) {
  program->schedules = NEW(pool_arena(program->graph->pool), Schedules);
  bool has_retried = false;
  int tensors = program->likely.graph->tensors.count;
  for (Mode mode = MODE_VECTOR; mode <= MODE_GENERAL; mode++) {
    bool is_costly = (program->schedules->variants.count + 1) * tensors > MOST_SCHEDULED_TENSORS ||
                     count_launches(program->schedules) > COSTLY_LAUNCHES;
    if (mode == MODE_RAGGED && (is_costly || only_pointers_can_fail(program->schedules))) continue;
    if (mode == MODE_SCALAR && is_costly) continue;
    if (mode == MODE_RAGGED && program->options->batch_invariant) continue;
    // Where only a misaligned pointer gets this far, one plain variant will do.
    bool is_rare = mode == MODE_SCALAR && only_pointers_can_fail(program->schedules);
    Answers answers = {0};
    int planned = 0;
    do {
      planned++;
      bool explores = !is_costly && planned < VARIANTS_PER_MODE &&
                      count_launches(program->schedules) < MOST_LAUNCHES * (mode == MODE_VECTOR ? 2 : 1);
      int known = program->schedules->variants.count;
      bool has_room = planned < CLASSES_PER_MODE && planned * tensors <= MOST_CLASSIFIED_TENSORS;
      has_retried |= plan_until_ordered(
          program, (Attempt){mode, &answers, explores, is_rare, is_second_try, false, NULL, NULL, has_room});
      if (program->schedules->variants.count == known) continue;
      ScheduledVariant *latest = &program->schedules->variants.items[known];
      planned -= latest->is_unusual;
      if (has_large_clusters(latest))
        plan_until_ordered(program,
                           (Attempt){mode, &(Answers){0}, false, is_rare, is_second_try, false, latest, NULL, false});
    } while (next_answers(&answers));
  }
  return has_retried;
}

static void plan_with_own_guards(Program *program) {
  program->schedules = NEW(pool_arena(program->graph->pool), Schedules);
  plan_until_ordered(program, (Attempt){.mode = MODE_SCALAR, .answers = &(Answers){0}, .has_own_guards = true});
  plan_until_ordered(program, (Attempt){.mode = MODE_GENERAL, .answers = &(Answers){0}});
}

void schedule(Program *program) {
  // With loops, each variant has graphs of its own.
  if (!program->graph->loops.count) {
    choose_instructions(program->general.graph);
    if (program->likely.graph != program->general.graph) choose_instructions(program->likely.graph);
  }
  if (dumps_after(program->options, "rewrite")) print_graph(program->options->dump, program->likely.graph);
  if (has_many_unrelated_sizes(program->likely.graph) && !program->options->batch_invariant)
    plan_with_own_guards(program);
  else if (plan_variants(program, false) && program->options->batch_invariant)
    plan_variants(program, true); // sums keep one order only if all variants are cut alike
  if (program->options->batch_invariant) check_invariance(program);
  if (dumps_after(program->options, "fuse") || dumps_after(program->options, "layout") ||
      dumps_after(program->options, "schedule"))
    dump(program);
}
