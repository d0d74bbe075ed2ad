#include "backend/kernel_text.h"

#include <string.h>

#include "backend/device_expr.h"
#include "backend/device_helpers.h"
#include "backend/identifiers.h"
#include "ir/kernel.h"

enum { LINE_WIDTH = 120 };

typedef struct {
  Text *out;
  Arena *arena;
  Map names; // variable or Array -> its identifier
  Map pointees;
  Names helpers;
} Printer;

static const char *const calls[CALL_COUNT] = {
#define CALL(enumerator, text) text,
#include "ir/calls.def"
#undef CALL
};

static const char *spell(void *context, const Expr *e);

static const char *code(Printer *printer, const Expr *e) { return device_expr(&(Speller){spell, printer}, e); }

static bool reads_array(const Expr *e) {
  for (int i = 0; i < e->count; i++)
    if (reads_array(e->args[i])) return true;
  return e->op == OP_ELEMENT || e->op == OP_RESULT;
}

// nvcc never speculates inline assembly or a load. Behind `?:` either costs a branch for each element, and can neither
// leave its loop nor merge with its neighbour's.
static bool is_pinned(const Expr *e) {
  bool is_assembly = e->op == OP_MIN || e->op == OP_MAX || e->op == OP_DIV || e->op == OP_FAST_DIV ||
                     (e->op >= OP_EXP && e->op <= OP_RSQRT) || (e->op >= OP_TANH && e->op <= OP_SIGMOID);
  if (e->op == OP_HELPER && (e->field == CALL_STAGED || e->field == CALL_STAGED_OF_PAIR)) return true;
  for (int i = 0; i < e->count; i++)
    if (is_pinned(e->args[i])) return true;
  return is_assembly && e->type == TYPE_F32;
}

// Behind `i == k ?`, nvcc may read `x[k]` for `x[i]`, which moves the whole array out of its registers.
static bool compares_indices(const Expr *condition) {
  if (condition->op != OP_EQ && condition->op != OP_NE) return false;
  const Expr *a = condition->args[0], *b = condition->args[1];
  return !type_is_float(a->type) && !expr_is_const(a) && !expr_is_const(b) && !(reads_array(a) && reads_array(b));
}

static bool computes_both(const Expr *select) {
  const Expr *a = select->args[1], *b = select->args[2];
  if (compares_indices(select->args[0]) && (reads_array(a) || reads_array(b))) return true;
  return (reads_array(a) && reads_array(b)) || is_pinned(a) || is_pinned(b);
}

static const char *fetch_text(Printer *printer, const Expr *fetch) {
  const char *pointer = code(printer, fetch->args[0]), *offset = code(printer, fetch->args[1]);
  if (expr_is(fetch->args[2], true)) return arena_printf(printer->arena, "fetch(%s, %s)", pointer, offset);
  return arena_printf(printer->arena, "fetch(%s, %s, %s)", pointer, offset, code(printer, fetch->args[2]));
}

static const char *call_text(Printer *printer, const Stmt *statement);

// `text` with the first `mark` in it, if any, replaced.
static const char *filled_in(Printer *printer, const char *text, const char *mark, const char *filling) {
  const char *at = strstr(text, mark);
  return at ? arena_printf(printer->arena, "%.*s%s%s", (int)(at - text), text, filling, at + strlen(mark)) : text;
}

static const char *member_text(Printer *printer, const Expr *e) {
  const char *member =
      filled_in(printer, array_of(e)->members[e->field], "%s", e->count ? code(printer, e->args[0]) : "");
  return arena_printf(printer->arena, "%s.%s", (const char *)map_get(&printer->names, e->node), member);
}

static const char *spell(void *context, const Expr *e) {
  Printer *printer = context;
  if (e->op == OP_VAR) return map_get(&printer->names, e);
  if (e->op == OP_SELECT && computes_both(e))
    return arena_printf(printer->arena, "choose<%s>(%s, %s, %s)", device_type(e->type), code(printer, e->args[0]),
                        code(printer, e->args[1]), code(printer, e->args[2]));
  if (e->op == OP_HELPER)
    return call_text(printer,
                     &(Stmt){.call = (Call)e->field, .storage = e->storage, .operands = {e->args, e->count, 0}});
  if (e->op == OP_FETCH) return fetch_text(printer, e);
  if (e->op != OP_ELEMENT && e->op != OP_RESULT) return NULL;
  if (e->op == OP_RESULT && array_of(e)->kind == ARRAY_OBJECTS) return member_text(printer, e);
  Text text = {.arena = printer->arena};
  text_printf(&text, "%s", (const char *)map_get(&printer->names, e->node));
  for (int i = 0; i < e->count; i++) text_printf(&text, "[%s]", code(printer, e->args[i]));
  if (e->op == OP_RESULT) text_printf(&text, ".%s", state_field_name(array_of(e)->combiner, e->field));
  return text_string(&text);
}

static const char *declare(Printer *printer, Names *scope, const void *key, const char *wanted) {
  if (name_is_taken(&printer->helpers, wanted)) wanted = arena_printf(printer->arena, "%s_value", wanted);
  const char *name = claim_name(scope, wanted);
  map_put(&printer->names, key, (void *)name);
  return name;
}

static const char *element_type(Printer *printer, const Array *array) {
  const char *type = device_type(array->type);
  switch (array->kind) {
  case ARRAY_LOADED: return arena_printf(printer->arena, "Vector<%s, %d>", type, array->length);
  case ARRAY_DEVIATIONS:
    return arena_printf(printer->arena, "Deviations<%s, %s<%s>>", type,
                        array->combiner == COMBINE_VARIANCE ? "WideSum" : "Sum", type);
  case ARRAY_OBJECTS: return filled_in(printer, array->object_type, "$T", type);
  case ARRAY_VALUES: return type;
  default: break;
  }
  if (finds_position(array->combiner))
    type = arena_printf(printer->arena, "%s, %s", type, device_type(array->position));
  return arena_printf(printer->arena, "%s<%s>", state_type_name(array->combiner), type);
}

static const char *constants_text(Printer *printer, const Array *table) {
  Text text = {.arena = printer->arena};
  for (int i = 0; i < table->extents[0]; i++)
    text_printf(&text, "%s%s", !i ? "" : i % 8 ? ", " : ",\n      ", code(printer, table->constants[i]));
  return text_string(&text);
}

static void print_array(Printer *printer, Names *scope, const Array *array) {
  Text extents = {.arena = printer->arena};
  for (int d = 0; d < array->rank; d++) text_printf(&extents, "[%d]", array->extents[d]);
  const char *name = declare(printer, scope, array, array->node.name), *type = element_type(printer, array);
  if (array->is_shared && array->kind == ARRAY_OBJECTS) {
    // The commas in its type would part a macro's arguments.
    const char *alias = declare(printer, scope, array->object_type, "Shared");
    text_line(printer->out, "using %s = %s;", alias, type);
    type = alias;
  }
  if (array->is_shared)
    text_line(printer->out, "SHARED(%s%s, %s);", type, text_string(&extents), name);
  else if (array->constants)
    text_line(printer->out, "static const %s %s%s = {\n      %s};", type, name, text_string(&extents),
              constants_text(printer, array));
  else
    text_line(printer->out, "%s %s%s%s;", type, name, text_string(&extents),
              array->kind == ARRAY_LOADED ? " = {}" : "");
  if (array->rank > 1 && (array->kind == ARRAY_STATES || array->kind == ARRAY_DEVIATIONS))
    text_line(printer->out, "make_empty(%s);", name);
}

static const char *call_text(Printer *printer, const Stmt *statement) {
  Text text = {.arena = printer->arena};
  Expr **operands = statement->operands.items;
  for (const char *c = calls[statement->call]; *c; c++) {
    if (*c != '$')
      text_printf(&text, "%c", *c);
    else if (*++c == 't')
      text_printf(&text, "%s", code(printer, statement->target));
    else if (*c == 'S')
      text_printf(&text, "%s", device_type(statement->storage));
    else if (*c == 'm')
      text_printf(&text, "%s", statement->method);
    else if (*c == 'T')
      text_printf(&text, "%s",
                  operands[0]->op == OP_VAR ? (const char *)map_get(&printer->pointees, operands[0])
                                            : device_type(array_of(operands[0])->type));
    else if (*c != '*')
      text_printf(&text, "%s", code(printer, operands[*c - '0']));
    else
      for (int i = 0; i < statement->operands.count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", code(printer, operands[i]));
  }
  return text_string(&text);
}

// NULL for a statement that declares something or has a body.
static const char *simple_text(Printer *printer, const Stmt *statement) {
  if (statement->kind == STMT_CALL) return call_text(printer, statement);
  if (statement->kind == STMT_RETURN) return "return;";
  if (statement->kind != STMT_ASSIGN) return NULL;
  return arena_printf(printer->arena, "%s = %s;", code(printer, statement->target),
                      code(printer, statement->operands.items[0]));
}

static void print_block(Printer *printer, Names *scope, const Block *block);

static void print_compound(Printer *printer, Names *outer, const Stmt *statement) {
  Names scope = names_nested(outer);
  Expr **operands = statement->operands.items;
  const char *head = "else";
  if (statement->kind == STMT_IF) {
    head = arena_printf(printer->arena, "if (%s)", code(printer, operands[0]));
  } else if (statement->kind == STMT_FOR) {
    const char *name = declare(printer, &scope, statement->target, statement->target->var->name), *step = "";
    if (statement->operands.count > 2)
      step = expr_is(operands[2], 1) ? arena_printf(printer->arena, " %s++", name)
                                     : arena_printf(printer->arena, " %s += %s", name, code(printer, operands[2]));
    const char *limit = code(printer, expr_less(statement->target, operands[1]));
    head = arena_printf(printer->arena, "for (%s %s = %s; %s;%s)", device_type(statement->target->type), name,
                        code(printer, operands[0]), limit, step);
    text_line(printer->out, "#pragma unroll%s", statement->is_unrolled ? "" : " 1");
  }
  const Block *body = statement->body;
  const char *only = body->statements.count == 1 ? simple_text(printer, body->statements.items) : NULL;
  if (only && 2 * (size_t)printer->out->depth + strlen(head) + strlen(only) < LINE_WIDTH) {
    text_line(printer->out, "%s %s", head, only);
    return;
  }
  text_line(printer->out, "%s {", head);
  print_block(printer, &scope, body);
  text_line(printer->out, "}");
}

static void print_block(Printer *printer, Names *scope, const Block *block) {
  printer->out->depth++;
  EACH(statement, block->statements) {
    if (statement->comment) text_line(printer->out, "// %s", statement->comment);
    const char *simple = simple_text(printer, statement);
    if (simple) {
      text_line(printer->out, "%s", simple);
    } else if (statement->body) {
      print_compound(printer, scope, statement);
    } else if (statement->array) {
      print_array(printer, scope, statement->array);
    } else {
      const char *value = statement->kind == STMT_LET      ? code(printer, statement->operands.items[0])
                          : statement->kind == STMT_THREAD ? "threadIdx.x"
                          : statement->kind == STMT_WARP   ? "warp_number()"
                                                           : "blockIdx.x";
      const char *name = declare(printer, scope, statement->target, statement->target->var->name);
      text_line(printer->out, "const %s %s = %s;", device_type(statement->target->type), name, value);
    }
  }
  printer->out->depth--;
}

void print_kernel(Text *out, const Kernel *kernel, const char *symbol) {
  Printer printer = {out, out->arena, {.arena = out->arena}, {.arena = out->arena}, device_names(out->arena)};
  Names scope = names_nested(&printer.helpers);
  const char *blocks = kernel->min_blocks ? arena_printf(out->arena, ", %d", kernel->min_blocks) : "";
  text_printf(out, "extern \"C\" __global__ void __launch_bounds__(%d%s) %s(", kernel->max_threads, blocks, symbol);
  size_t column = LINE_WIDTH;
  EACH(param, kernel->params) {
    const char *name = declare(&printer, &scope, param->variable, param->variable->var->name);
    const char *type = device_type(param->is_pointer ? param->pointee : param->variable->type);
    if (param->is_tensor_map) type = "const __grid_constant__ TensorMap";
    map_put(&printer.pointees, param->variable, (void *)type);
    const char *text = !param->is_pointer ? arena_printf(out->arena, "%s %s", type, name)
                                          : arena_printf(out->arena, "%s%s *%s%s", param->is_written ? "" : "const ",
                                                         type, param->may_alias ? "" : "__restrict__ ", name);
    bool wraps = column + strlen(text) + 4 > LINE_WIDTH;
    text_printf(out, "%s%s%s", param > kernel->params.items ? "," : "", wraps ? "\n    " : " ", text);
    column = (wraps ? 4 : column + 2) + strlen(text);
  }
  text_printf(out, ") {\n");
  print_block(&printer, &scope, kernel->body);
  text_line(out, "}");
}
