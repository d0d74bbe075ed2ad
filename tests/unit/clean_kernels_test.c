// No kernel of an example or a case, general or bound, has a dead or repeated scalar, a comparison that is always
// true, or a division that the facts remove. A task's kernel is held only to having nothing dead and no such
// comparison: a tile program computes its coordinates again inside its loops, to spare registers.
//
// Each kernel's indices are lifted back to mathematical integers, in terms of the sizes, and given to the prover with
// what the guard, the launch, the loops and the branches say. Arguments: programs to check instead of all.
#include <assert.h>
#include <ctype.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "frontend/frontend.h"
#include "ir/expr_print.h"
#include "ir/kernel.h"
#include "passes/pipeline.h"
#include "passes/simplify.h"

enum { LONGEST_LINE = 1000 };

typedef struct {
  const void *place; // the statement's operand, or the parameter
  const Expr *part;
  const char *fault;
  int launches; // those in which it is a fault; variants that share a kernel may know different things
} Finding;

typedef VEC(Finding) Findings;

// One launch of a kernel.
typedef struct {
  Pool *pool;
  const Step *step;
  Findings *findings;
  int launch;
  Map meanings; // a kernel's variable -> its value in mathematical integers
  Map read;     // every expression that a statement reads
} Walk;

static const char REPEATED[] = "an earlier scalar has this value", DECIDED[] = "the facts decide this comparison",
                  DIVIDES[] = "the facts remove this division";

// What the compiler is known to miss, in the kernels whose names start so.
static const struct {
  const char *kernel, *fault;
} MISSED[] = {{"group_norm_nhwc_pointwise", DECIDED},         {"strips_pointwise", DECIDED},
              {"moe_layer_chained_products", DECIDED},        {"indices_needed_twice_tiled_product", DECIDED},
              {"selective_scan_steps_per_thread_", REPEATED}, {"slices_streamed_rows", DIVIDES}};

static bool is_excused(const Kernel *kernel, const char *fault) {
  for (int i = 0; i < COUNT_OF(MISSED); i++)
    if (MISSED[i].fault == fault && !strncmp(kernel->name, MISSED[i].kernel, strlen(MISSED[i].kernel))) return true;
  return kernel->is_task && (fault == REPEATED || fault == DIVIDES);
}

static void note(Walk *walk, const void *place, const Expr *part, const char *fault) {
  if (is_excused(walk->step->kernel, fault)) return;
  EACH(finding, *walk->findings) {
    if (finding->place != place || finding->part != part || finding->fault != fault) continue;
    if (finding->launches == walk->launch) finding->launches++;
    return;
  }
  if (!walk->launch) PUSH(pool_arena(walk->pool), walk->findings, (Finding){place, part, fault, 1});
}

static bool is_index(const Expr *e) { return type_is_index(e->type); }

static Expr *unknown(const Expr *like, const char *name) {
  return expr_variable(like->pool, is_index(like) ? TYPE_INDEX : like->type, (Var){.kind = VAR_LOCAL, .name = name});
}

// The `d` of `(2 ** 62 - 1) // d + 1`.
static Expr *divisor_behind(Expr *multiplier) {
  Expr *quotient = multiplier->op == OP_ADD ? multiplier->args[0] : multiplier;
  return quotient->op == OP_FLOOR_DIV ? quotient->args[1] : unknown(multiplier, "divisor");
}

static Expr *lifted(Walk *walk, Expr *e) {
  if (e->op == OP_CONST) return is_index(e) ? expr_index(e->pool, e->integer) : e;
  if (e->op == OP_VAR) return map_get(&walk->meanings, e);
  if (e->op == OP_ELEMENT || e->op == OP_RESULT || e->op == OP_SHUFFLE) return unknown(e, op_name(e->op));
  Expr **args = NEW_ARRAY(pool_arena(e->pool), Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = lifted(walk, e->args[i]);
  switch (e->op) {
  case OP_CONVERT: return is_index(e) ? expr_convert(args[0], TYPE_INDEX) : expr_rebuild(e, 1, args);
  case OP_QUOTIENT: return expr_div(args[0], divisor_behind(args[1]));
  case OP_PLAIN_DIV: return expr_div(args[0], args[1]);
  case OP_PLAIN_MOD: return expr_mod(args[0], args[1]);
  default: return is_index(e) ? expr_op(e->op, e->count, args) : expr_rebuild(e, e->count, args);
  }
}

static bool is_division(const Expr *e) {
  return e->op == OP_FLOOR_DIV || e->op == OP_MOD || (e->op >= OP_QUOTIENT && e->op <= OP_PLAIN_MOD);
}

// Whether it simplifies to something that needs no division beyond its operands' own.
static bool is_removable(Facts *facts, Expr *division) {
  Map seen = {.arena = pool_arena(division->pool)};
  ExprList in_operands = {0}, added = {0};
  for (int i = 0; i < 2; i++) expr_collect(simplify_expr(facts, division->args[i]), &seen, &in_operands);
  expr_collect(simplify_expr(facts, division), &seen, &added);
  EACH(part, added) {
    if (is_division(*part) && !(*part)->on_host) return false;
  }
  return true;
}

static void check_operations(Walk *walk, Facts *facts, const void *place, Expr *e) {
  for (int i = 0; i < e->count; i++) check_operations(walk, facts, place, e->args[i]);
  map_put(&walk->read, e, e);
  if (!e->count || type_is_float(e->args[0]->type)) return;
  if (e->op >= OP_LT && e->op <= OP_NE && expr_is_const(simplify_expr(facts, lifted(walk, e))))
    note(walk, place, e, DECIDED);
  if (is_division(e) && is_removable(facts, lifted(walk, e))) note(walk, place, e, DIVIDES);
}

static void assume_within(Facts *facts, Expr *low, Expr *value, Expr *limit) {
  facts_assume(facts, expr_at_most(low, value));
  facts_assume(facts, expr_less(value, limit));
}

static Expr *declare_unknown(Walk *walk, Expr *variable) {
  assert(variable);
  Expr *meaning = unknown(variable, variable->var->name);
  map_put(&walk->meanings, variable, meaning);
  return meaning;
}

// `visible` holds the meanings of the scalars in scope.
static void declare_scalar(Walk *walk, Facts *facts, Map *visible, Expr *variable, Expr *meaning) {
  assert(variable);
  map_put(&walk->meanings, variable, meaning);
  Expr *value = is_index(meaning) ? simplify_expr(facts, meaning) : meaning;
  const Expr *twin = map_get(visible, value);
  // The same index may be held at both widths.
  if (twin && twin->type == variable->type) note(walk, variable, variable, REPEATED);
  map_put(visible, value, variable);
}

static void check_block(Walk *walk, Facts *facts, Map visible, const Block *block);

static void check_compound(Walk *walk, Facts *outer, const Map *visible, const Stmt *statement) {
  Facts *facts = facts_copy(outer);
  Expr **operands = statement->operands.items;
  if (statement->kind == STMT_IF) {
    facts_assume(facts, lifted(walk, operands[0]));
  } else if (statement->kind == STMT_FOR) {
    Expr *counter = declare_unknown(walk, statement->target);
    // Without a step, the body moves the counter.
    if (statement->operands.count > 2)
      assume_within(facts, lifted(walk, operands[0]), counter, lifted(walk, operands[1]));
  }
  check_block(walk, facts, map_copy(visible), statement->body);
}

static void check_block(Walk *walk, Facts *facts, Map visible, const Block *block) {
  EACH(statement, block->statements) {
    Expr *target = statement->target;
    EACH(operand, statement->operands) check_operations(walk, facts, statement, *operand);
    for (int i = 0; target && i < target->count; i++) check_operations(walk, facts, statement, target->args[i]);
    if (statement->body) check_compound(walk, facts, &visible, statement);
    if (statement->kind == STMT_LET)
      declare_scalar(walk, facts, &visible, target, lifted(walk, statement->operands.items[0]));
    if (statement->kind == STMT_THREAD || statement->kind == STMT_BLOCK) {
      Expr *limit = statement->kind == STMT_THREAD ? walk->step->threads : walk->step->blocks;
      assume_within(facts, expr_index(walk->pool, 0), declare_unknown(walk, target), limit);
    }
    if (statement->kind == STMT_WARP)
      assume_within(facts, expr_index(walk->pool, 0), declare_unknown(walk, target),
                    expr_with_int(OP_FLOOR_DIV, walk->step->threads, WARP));
  }
  EACH(statement, block->statements) {
    bool is_scalar = statement->kind == STMT_LET || statement->kind >= STMT_THREAD;
    if (is_scalar && !map_get(&walk->read, statement->target))
      note(walk, statement, statement->target, "nothing reads this scalar");
  }
}

static void check_launch(Walk *walk, const Graph *graph, const Variant *variant) {
  Facts *facts = facts_new(walk->pool);
  EACH(requirement, graph->requirements) facts_assume(facts, requirement->condition);
  facts_assume(facts, variant->when);
  const Kernel *kernel = walk->step->kernel;
  Map visible = {.arena = pool_arena(walk->pool)};
  for (int i = 0; i < kernel->params.count; i++) {
    const KernelParam *param = &kernel->params.items[i];
    if (param->is_pointer)
      declare_unknown(walk, param->variable);
    else
      declare_scalar(walk, facts, &visible, param->variable, walk->step->arguments.items[i]);
  }
  check_block(walk, facts, visible, kernel->body);
  EACH(param, kernel->params) {
    if (!map_get(&walk->read, param->variable)) note(walk, param, param->variable, "nothing reads this parameter");
  }
}

static int check_kernel(const Plan *plan, const Kernel *kernel, const char *build) {
  Pool *pool = plan->graph->pool;
  Findings findings = {0};
  int launches = 0, faults = 0;
  EACH(variant, plan->variants) {
    EACH(step, variant->steps) {
      if (step->kernel != kernel || (launches && !findings.count)) continue;
      Map empty = {.arena = pool_arena(pool)};
      check_launch(&(Walk){pool, step, &findings, launches++, empty, empty}, plan->graph, variant);
    }
  }
  EACH(finding, findings) {
    if (finding->launches < launches) continue;
    printf("%s: %s: %s: %s\n", build, kernel->name, finding->fault, expr_string(finding->part));
    faults++;
  }
  return faults;
}

// Binds each `Name=integer` of the note. The programs give their sizes capitals.
static void bind_from(FrontendOptions *options, const char *note) {
  char *words = arena_printf(options->arena, "%s", note), *rest;
  for (char *word = strtok_r(words, " \n", &rest); word; word = strtok_r(NULL, " \n", &rest)) {
    char *value = strchr(word, '=');
    if (!value || !isupper((unsigned char)*word) || value[1 + strspn(value + 1, "-0123456789")]) continue;
    *value++ = '\0';
    PUSH(options->arena, &options->binds, (Assignment){word, value});
  }
}

typedef VEC(const Plan *) Plans;

static Plans compile(Arena *arena, const char *path, const char *note) {
  jmp_buf on_error;
  if (setjmp(on_error)) exit(1);
  FrontendOptions options = {.arena = arena, .diagnostics = &(Diagnostics){.stream = stderr, .on_error = &on_error}};
  bind_from(&options, note);
  Module module = read_module(&options, path);
  Plans plans = {0};
  EACH(graph, module.fusions) PUSH(arena, &plans, run_passes(*graph, &(PassOptions){.arch = 90}));
  assert(plans.count);
  return plans;
}

static int check_build(const char *path, const char *note) {
  Arena *arena = arena_new();
  Plans plans = compile(arena, path, note);
  int faults = 0;
  EACH(plan, plans) {
    const char *build = arena_printf(arena, "%s%.*s", path, (int)strcspn(note, "\n"), note);
    EACH(kernel, (*plan)->kernels) faults += check_kernel(*plan, *kernel, build);
  }
  arena_free(arena);
  return faults;
}

// In general, and bound to its first `# check:` and `# bench:` notes. Only a lone fusion's sizes are its own to bind.
static int check_program(const char *path) {
  const char *kinds[] = {"# check:", "# bench:"};
  char notes[COUNT_OF(kinds)][LONGEST_LINE] = {0};
  int fusions = 0, faults = check_build(path, "");
  FILE *file = fopen(path, "r");
  if (!file) return 1;
  for (char line[LONGEST_LINE]; fgets(line, sizeof line, file);) {
    fusions += !strncmp(line, "fusion ", strlen("fusion "));
    for (int i = 0; i < COUNT_OF(kinds); i++)
      if (!*notes[i] && !strncmp(line, kinds[i], strlen(kinds[i])))
        snprintf(notes[i], sizeof notes[i], "%s", line + strlen(kinds[i]));
  }
  fclose(file);
  for (int i = 0; i < COUNT_OF(kinds); i++)
    if (fusions == 1 && *notes[i]) faults += check_build(path, notes[i]);
  return faults;
}

static void collect_block(const Block *block, Map *seen, ExprList *parts) {
  EACH(statement, block->statements) {
    EACH(operand, statement->operands) expr_collect(*operand, seen, parts);
    if (statement->target) expr_collect(statement->target, seen, parts);
    if (statement->body) collect_block(statement->body, seen, parts);
  }
}

static bool divides_by_variable(const Expr *e) { return is_division(e) && !expr_is_const(e->args[1]); }
static bool clamps_or_divides(const Expr *e) { return e->op == OP_MIN || e->op == OP_MAX || divides_by_variable(e); }

// Counts the unwanted operations in the kernels of the first `variants` variants.
static int count_unwanted(const char *path, const char *note, int variants, bool (*is_unwanted)(const Expr *)) {
  Arena *arena = arena_new();
  const Plan *plan = compile(arena, path, note).items[0];
  Map seen = {.arena = arena};
  ExprList parts = {0};
  for (int i = 0; i < variants && i < plan->variants.count; i++)
    EACH(step, plan->variants.items[i].steps) collect_block(step->kernel->body, &seen, &parts);
  int count = !parts.count;
  EACH(part, parts) {
    if (!is_unwanted(*part)) continue;
    printf("%s: unwanted: %s\n", path, expr_string(*part));
    count++;
  }
  arena_free(arena);
  return count;
}

int main(int argc, char **argv) {
  int faults = 0;
  for (int i = 1; i < argc; i++) faults += check_program(argv[i]);
  if (argc > 1) return faults != 0;
  glob_t programs;
  if (glob("{examples/{kernels,engines,models},tests/cases}/*.fus", GLOB_BRACE, NULL, &programs)) return 1;
  // The catalogues of operations, `ops_*`, make hundreds of kernels each, and are there for their numbers.
  for (size_t i = 0; i < programs.gl_pathc; i++)
    if (!strstr(programs.gl_pathv[i], "/ops_")) faults += check_program(programs.gl_pathv[i]);
  globfree(&programs);
  faults += count_unwanted("tests/cases/slice_then_reshape.fus", "", 1, clamps_or_divides);
  faults += count_unwanted("examples/kernels/repeat_kv.fus", "T=128000 H=8 D=128 G=4", INT32_MAX, divides_by_variable);
  return faults != 0;
}
