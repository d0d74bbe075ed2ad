#include "ir/graph_print.h"

#include "ir/expr_print.h"

// Up to this depth a subexpression is repeated; past that of a line, it is named even if it is used once.
enum { REPEATED_DEPTH = 2, LINE_DEPTH = 12 };

typedef struct {
  Text *text;
  Map uses;    // from an expression to the first one found to use it, or to itself once there is a second
  Map names;   // of tensors, and of the expressions that have a line
  Map visited; // by `define_operands`
  int named;
} Printer;

static void count_uses(Printer *p, Expr *e) {
  for (int i = 0; e && i < e->count; i++) {
    Expr *arg = e->args[i];
    bool is_new = !map_get(&p->uses, arg);
    map_put(&p->uses, arg, is_new ? e : arg);
    if (is_new) count_uses(p, arg);
  }
}

static void define_operands(Printer *p, const Expr *e) {
  for (int i = 0; i < e->count; i++) {
    Expr *arg = e->args[i];
    if (arg->depth <= REPEATED_DEPTH || map_get(&p->visited, arg)) continue;
    map_put(&p->visited, arg, arg);
    define_operands(p, arg);
    if (map_get(&p->uses, arg) != arg && arg->depth % LINE_DEPTH) continue;
    char *name = arena_printf(p->text->arena, "$%d", ++p->named);
    text_line(p->text, "%s = %s", name, expr_string_with_names(arg, &p->names));
    map_put(&p->names, arg, name);
  }
}

static const char *spell(Printer *p, Expr *e) {
  const char *name = map_get(&p->names, e);
  if (name) return name;
  count_uses(p, e);
  define_operands(p, e);
  return expr_string_with_names(e, &p->names);
}

static const char *spell_list(Printer *p, int count, Expr *const *items) {
  Text list = {.arena = p->text->arena};
  for (int i = 0; i < count; i++) text_printf(&list, "%s%s", i ? ", " : "", spell(p, items[i]));
  return text_string(&list);
}

static void spell_reduction(Printer *p, Text *line, const Tensor *t) {
  text_printf(line, "%s over [%s]", combiner_name(t->combiner), spell_list(p, t->inner_rank, t->extents + t->rank));
  text_printf(line, " of %s", spell(p, t->body));
  if (t->counts_if) text_printf(line, " if %s", spell(p, t->counts_if));
}

static void spell_update(Printer *p, Text *line, const Update *update) {
  static const char *const signs[] = {"=", "= last of", "+=", "*=", "max=", "min="};
  const char *base = map_get(&p->names, update->base);
  text_printf(line, "%s with [%s]", base, spell_list(p, update->base->rank, update->target));
  text_printf(line, " %s %s", signs[update->collision], spell(p, update->value));
  text_printf(line, " over [%s]", spell_list(p, update->rank, update->domain));
  if (update->in_range) text_printf(line, " if %s", spell(p, update->in_range));
}

static void print_tensor(Printer *p, const Tensor *t, int number) {
  Text line = {.arena = p->text->arena};
  // The user may bind one name many times.
  const char *name = t->kind == TENSOR_INPUT
                         ? t->param->name
                         : arena_printf(line.arena, "%s@%d", t->node.name ? t->node.name : "t", number);
  map_put(&p->names, t, arena_printf(line.arena, "%s", name));
  text_printf(&line, "%s: %s[%s] = ", name, type_name(t->type), spell_list(p, t->rank, t->extents));
  switch (t->kind) {
  case TENSOR_INPUT: text_printf(&line, "input of %s", type_name(t->param->storage)); break;
  case TENSOR_MAP: text_printf(&line, "%s", spell(p, t->body)); break;
  case TENSOR_REDUCE: spell_reduction(p, &line, t); break;
  case TENSOR_SCAN:
    text_printf(&line, "running %s along i%d of %s", combiner_name(t->combiner), t->scan_axis, spell(p, t->body));
    break;
  case TENSOR_SORT:
    text_printf(&line, "%s sort over [%s]", t->combiner == COMBINE_ARGMAX ? "falling" : "rising",
                spell(p, t->extents[t->rank]));
    text_printf(&line, " of %s", spell(p, t->body));
    break;
  case TENSOR_STATE:
    text_printf(&line, "carried along %s from %s", spell(p, t->counter), (char *)map_get(&p->names, t->initial));
    break;
  case TENSOR_FINAL: text_printf(&line, "last of %s", (char *)map_get(&p->names, t->state)); break;
  case TENSOR_RECURRENCE: text_printf(&line, "carried along i0 from %s", spell(p, t->body)); break;
  case TENSOR_UPDATE: spell_update(p, &line, t->update); break;
  }
  text_line(p->text, "%s", text_string(&line));
}

void print_graph(Text *text, const Graph *graph) {
  Map empty = {.arena = text->arena};
  Printer p = {.text = text, .uses = empty, .names = empty, .visited = empty};
  text_line(text, "fusion %s {", graph->name);
  text->depth++;
  EACH(requirement, graph->requirements) text_line(text, "require %s", spell(&p, requirement->condition));
  EACH(loop, graph->loops) text_line(text, "loop %s < %s", spell(&p, loop->counter), spell(&p, loop->count));
  for (int i = 0; i < graph->tensors.count; i++) print_tensor(&p, graph->tensors.items[i], i);
  EACH(tensor, graph->tensors) {
    const char *name = map_get(&p.names, *tensor);
    if ((*tensor)->next) text_line(text, "carry %s to %s", (char *)map_get(&p.names, (*tensor)->next), name);
  }
  EACH(output, graph->outputs) {
    const char *value = map_get(&p.names, output->value);
    text_line(text, "store %s to %s as %s", value, output->param->name, type_name(output->param->storage));
  }
  text->depth--;
  text_line(text, "}");
}
