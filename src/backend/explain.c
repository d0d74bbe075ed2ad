// `--explain`: the plans, for a person.
#include "backend/backend.h"
#include "backend/outline.h"

#include <assert.h>

enum { READABLE_SIZE = 80 }; // in operators and operands, which is about two lines

static const char *plural(int count) { return count == 1 ? "" : "s"; }

static const char *describe_guard(Outline *outline, const Plan *plan, const Variant *variant) {
  bool is_first = variant == plan->variants.items;
  if (expr_is(variant->when, true)) return is_first ? "always" : "otherwise";
  return arena_printf(outline->arena, "%swhen %s", is_first ? "" : "otherwise, ", outline_expr(outline, variant->when));
}

static const char *step_title(const Unit *unit, const Step *step) {
  return step->kind == STEP_KERNEL ? map_get(&unit->symbols, step->kernel) : "matrix product";
}

static const char *step_summary(const Step *step) {
  static const char *const products[] = {[EPILOGUE_NONE] = "cuBLASLt", [EPILOGUE_GELU] = "cuBLASLt, with GELU"};
  return step->kind == STEP_KERNEL ? step->kernel->summary : products[step->product->epilogue];
}

static const char *describe_loop(Outline *outline, const Step *step) {
  const char *counter = outline_counter(outline, step->counter);
  return arena_printf(outline->arena, "For %s in range(%s)", counter, outline_expr(outline, step->count));
}

static void print_fact(Text *out, const char *label, const char *value) {
  text_wrapped(out, NULL, "             ", arena_printf(out->arena, "   %-9s %s", label, value));
}

static void print_expr_fact(Text *out, Outline *outline, const char *label, Expr *value) {
  if (value) print_fact(out, label, outline_expr(outline, value));
}

static void print_step(Text *out, Outline *outline, const Step *step) {
  if (step->reason) print_fact(out, "split", step->reason);
  if (step->kind == STEP_KERNEL) {
    print_expr_fact(out, outline, "blocks", step->blocks);
    print_expr_fact(out, outline, "threads", step->threads);
    print_expr_fact(out, outline, "cluster", step->cluster);
  } else {
    print_expr_fact(out, outline, "batches", step->product->batches);
    print_expr_fact(out, outline, "rows", step->product->rows);
    print_expr_fact(out, outline, "columns", step->product->columns);
    print_expr_fact(out, outline, "depth", step->product->depth);
  }
  print_expr_fact(out, outline, "bytes", step->bytes_moved);
  if (step->prediction) print_fact(out, "predicted", step->prediction);
}

static void print_variant(Text *out, const Unit *unit, Outline *outline, const Variant *variant) {
  int number = 0;
  EACH(step, variant->steps) {
    if (step->kind == STEP_LOOP) text_line(out, "%s:", describe_loop(outline, step));
    out->depth += (step->kind == STEP_LOOP) - (step->kind == STEP_END);
    if (step->kind == STEP_LOOP || step->kind == STEP_END) continue;
    text_line(out, "%d. %s: %s", ++number, step_title(unit, step), step_summary(step));
    print_step(out, outline, step);
  }
  if (!number) text_line(out, "There is nothing to launch.");
  if (number > 1)
    text_wrapped(out, NULL, "    ",
                 arena_printf(out->arena, "Moves %s bytes in all.", outline_expr(outline, variant->bytes_moved)));
  if (!expr_is(variant->workspace_bytes, 0))
    text_line(out, "Needs a workspace of %s bytes.", outline_expr(outline, variant->workspace_bytes));
}

static void print_plan(Text *out, const Unit *unit, const Plan *plan) {
  const Graph *graph = plan->graph;
  Outline outline = outline_new(graph);
  outline.largest_whole = READABLE_SIZE;
  text_wrapped(out, ",", "    ", outline_fusion(&outline, graph));
  out->depth++;
  text_line(out, "%s:%d, for sm_%d%s: %d kernel%s in %d variant%s", graph->location.source->name, graph->location.line,
            plan->arch, plan->has_hopper_instructions ? "a" : "", plan->kernels.count, plural(plan->kernels.count),
            plan->variants.count, plural(plan->variants.count));
  EACH(requirement, graph->requirements) text_line(out, "Requires %s", outline_expr(&outline, requirement->condition));
  EACH(variant, plan->variants) {
    text_printf(out, "\n");
    text_wrapped(out, NULL, "    ", arena_printf(out->arena, "Runs %s:", describe_guard(&outline, plan, variant)));
    out->depth++;
    print_variant(out, unit, &outline, variant);
    out->depth--;
  }
  if (outline.parts.count) text_printf(out, "\n");
  EACH(part, outline.parts) text_line(out, "%s = %s", part->name, part->value);
  out->depth--;
}

void print_explanation(Text *out, const Unit *unit) {
  EACH(fusion, unit->fusions) {
    EACH(plan, fusion->plans) {
      if (out->length) text_printf(out, "\n");
      print_plan(out, unit, *plan);
    }
  }
}

// Wrapped, and escaped for a quoted string of Graphviz's.
static const char *label(Arena *arena, const char *text) {
  enum { COLUMNS = 40 };
  Text out = {.arena = arena};
  for (int column = 0; *text; text++) {
    bool breaks = *text == '\n' || (*text == ' ' && column >= COLUMNS);
    text_printf(&out, "%s%c", breaks || *text == '"' || *text == '\\' ? "\\" : "", breaks ? 'n' : *text);
    column = breaks ? 0 : column + 1;
  }
  return text_string(&out);
}

// A chain of steps for each variant. An edge bears the variant's guard, or the reason for a split.
static void draw_plan(Text *out, const Unit *unit, const Plan *plan, int *nodes) {
  Arena *arena = out->arena;
  Outline outline = outline_new(plan->graph);
  int root = ++*nodes;
  text_line(out, "  n%d [shape=ellipse, label=\"%s\\nsm_%d\"];", root, plan->graph->name, plan->arch);
  EACH(variant, plan->variants) {
    int previous = root;
    VEC(int) loops = {0};
    EACH(step, variant->steps) {
      if (step->kind == STEP_END) {
        assert(loops.count);
        text_line(out, "  n%d -> n%d [style=dashed];", previous, loops.items[--loops.count]);
        continue;
      }
      const char *bytes = step->bytes_moved ? outline_expr(&outline, step->bytes_moved) : "?";
      if (step->kind == STEP_LOOP) PUSH(arena, &loops, *nodes + 1);
      const char *text = step->kind == STEP_LOOP ? describe_loop(&outline, step)
                                                 : arena_printf(arena, "%s\n%s\n%s bytes", step_title(unit, step),
                                                                step_summary(step), bytes);
      const char *edge = previous == root ? describe_guard(&outline, plan, variant) : step->reason;
      text_line(out, "  n%d [label=\"%s\"];", ++*nodes, label(arena, text));
      text_line(out, "  n%d -> n%d [label=\"%s\"];", previous, *nodes, label(arena, edge ? edge : ""));
      previous = *nodes;
    }
  }
}

void print_explanation_graph(Text *out, const Unit *unit) {
  int nodes = 0;
  text_line(out, "digraph fusions {\n  node [shape=box];");
  EACH(fusion, unit->fusions) { EACH(plan, fusion->plans) draw_plan(out, unit, *plan, &nodes); }
  text_line(out, "}");
}
