#include "ir/kernel.h"

#include <ctype.h>
#include <string.h>

#include "ir/expr_print.h"

Expr *expr_element(Pool *pool, Array *array, int count, Expr **indices) {
  return expr_intern(pool, (Expr){.op = OP_ELEMENT,
                                  .type = type_computed_as(array->type),
                                  .node = &array->node,
                                  .count = count,
                                  .args = indices});
}

Expr *expr_helper(Call call, Type type, Type storage, int count, Expr **operands) {
  Expr helper = {
      .op = OP_HELPER, .type = type, .storage = storage, .field = (int)call, .count = count, .args = operands};
  return expr_intern(operands[0]->pool, helper);
}

// `twins` maps the first kernel's variables and arrays to the second's.
static bool exprs_are_alike(const Expr *a, const Expr *b, const Map *twins) {
  if (!a || !b || a->op == OP_CONST) return a == b;
  if (a->op == OP_VAR) return map_get(twins, a) == b;
  if (a->op != b->op || a->type != b->type || a->storage != b->storage || a->field != b->field || a->count != b->count)
    return false;
  if ((a->op == OP_ELEMENT || a->op == OP_RESULT) && map_get(twins, a->node) != b->node) return false;
  for (int i = 0; i < a->count; i++)
    if (!exprs_are_alike(a->args[i], b->args[i], twins)) return false;
  return true;
}

static bool texts_are_alike(const char *a, const char *b) { return a && b ? !strcmp(a, b) : a == b; }

static bool arrays_are_alike(const Array *a, const Array *b) {
  return a->kind == b->kind && a->type == b->type && a->is_shared == b->is_shared && a->rank == b->rank &&
         a->length == b->length && a->combiner == b->combiner && a->position == b->position &&
         !strcmp(a->object_type, b->object_type) && !memcmp(a->extents, b->extents, sizeof a->extents) &&
         !a->constants == !b->constants &&
         (!a->constants || !memcmp(a->constants, b->constants, sizeof(Expr *) * (size_t)a->extents[0]));
}

static bool blocks_are_alike(const Block *first, const Block *second, Map *twins) {
  if (first->statements.count != second->statements.count) return false;
  for (int i = 0; i < first->statements.count; i++) {
    const Stmt *a = &first->statements.items[i], *b = &second->statements.items[i];
    if (a->kind != b->kind || a->call != b->call || a->storage != b->storage || a->operands.count != b->operands.count)
      return false;
    if (!texts_are_alike(a->method, b->method)) return false;
    if (a->array && !arrays_are_alike(a->array, b->array)) return false;
    if (a->array) map_put(twins, a->array, b->array);
    bool declares = a->target && a->kind != STMT_ASSIGN && a->kind != STMT_CALL;
    if (declares && a->target->type == b->target->type) map_put(twins, a->target, b->target);
    if (!exprs_are_alike(a->target, b->target, twins)) return false;
    for (int k = 0; k < a->operands.count; k++)
      if (!exprs_are_alike(a->operands.items[k], b->operands.items[k], twins)) return false;
    if (a->body && !blocks_are_alike(a->body, b->body, twins)) return false;
  }
  return true;
}

bool kernels_are_alike(Arena *arena, const Kernel *first, const Kernel *second) {
  if (first->params.count != second->params.count || first->max_threads != second->max_threads ||
      first->min_blocks != second->min_blocks || first->shared_bytes != second->shared_bytes)
    return false;
  Map twins = {.arena = arena};
  for (int i = 0; i < first->params.count; i++) {
    const KernelParam *a = &first->params.items[i], *b = &second->params.items[i];
    if (a->variable->type != b->variable->type || a->is_pointer != b->is_pointer || a->is_written != b->is_written ||
        a->may_alias != b->may_alias || a->is_tensor_map != b->is_tensor_map || a->pointee != b->pointee)
      return false;
    map_put(&twins, a->variable, b->variable);
  }
  return blocks_are_alike(first->body, second->body, &twins);
}

static const char *statement_name(Arena *arena, const Stmt *statement) {
  static const char *const kinds[] = {"let",  "declare", "assign", "call", "for",  "if",
                                      "else", "return",  "thread", "warp", "block"};
  static const char *const calls[CALL_COUNT] = {
#define CALL(enumerator, text) #enumerator,
#include "ir/calls.def"
#undef CALL
  };
  char *name =
      arena_printf(arena, "%s", statement->kind == STMT_CALL ? calls[statement->call] : kinds[statement->kind]);
  for (char *c = name; *c; c++) *c = (char)tolower(*c);
  return name;
}

static void print_block(Text *out, const Block *block) {
  out->depth++;
  EACH(statement, block->statements) {
    Text line = {.arena = out->arena};
    text_printf(&line, "%s", statement->method ? statement->method : statement_name(out->arena, statement));
    const Array *array = statement->array;
    if (array)
      text_printf(&line, " %s%s %s", array->is_shared ? "shared " : "", type_name(array->type), array->node.name);
    for (int d = 0; array && d < array->rank; d++) text_printf(&line, "[%d]", array->extents[d]);
    if (statement->target)
      text_printf(&line, " %s%s", expr_string(statement->target), statement->operands.count ? ":" : "");
    EACH(operand, statement->operands)
    text_printf(&line, "%s%s", operand == statement->operands.items ? " " : ", ", expr_string(*operand));
    text_line(out, "%s", text_string(&line));
    if (statement->body) print_block(out, statement->body);
  }
  out->depth--;
}

void print_kernel_ir(Text *out, const Kernel *kernel, const Launch *launch) {
  Text params = {.arena = out->arena};
  EACH(param, kernel->params) {
    text_printf(&params, "%s%s: %s%s", params.length ? ", " : "", param->variable->var->name,
                type_name(param->is_pointer ? param->pointee : param->variable->type), param->is_pointer ? "[]" : "");
  }
  text_line(out, "kernel %s(%s)", kernel->name, text_string(&params));
  out->depth++;
  print_layouts(out, launch);
  out->depth--;
  print_block(out, kernel->body);
}
