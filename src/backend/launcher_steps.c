// The launcher's variants, and the launches in them.
#include <assert.h>

#include "backend/launcher_parts.h"

enum { WORKSPACE_ALIGNMENT = 256 };

// The values that a variant refuses to launch with unless they fit. A 32-bit index is covered by the variant's guard.
typedef struct {
  ExprList in_32_bits, in_64_bits, in_128_bits;
} Widths;

// Gives the value a name, and notes that it must fit unless it plainly does.
static void prepare(Scope *scope, Expr *e, const char *hint, ExprList *checked) {
  host_local(scope, e, hint);
  if (checked && e->count && !type_is_float(e->type)) expr_list_add_once(checked, e);
}

static void prepare_count(Scope *scope, Expr *e, const char *hint, Widths *widths) {
  host_local(scope, e, hint);
  if (!expr_is_const(e) || e->integer > INT32_MAX) expr_list_add_once(&widths->in_32_bits, e);
}

static Expr *argument_of(const Step *step, int place) {
  Expr *value = step->arguments.items[place];
  Type type = step->kernel->params.items[place].variable->type;
  // `launch` passes integers on in 64 bits, so one that becomes a float is converted before that.
  return type_is_float(type) && value->count && !type_is_float(value->args[0]->type)
             ? value
             : without_final_conversion(value, type);
}

static void prepare_kernel(Scope *scope, const Step *step, Widths *widths) {
  for (int i = 0; i < step->arguments.count; i++) {
    const KernelParam *param = &step->kernel->params.items[i];
    Type type = param->variable->type;
    ExprList *checked = type == TYPE_INDEX ? &widths->in_64_bits : &widths->in_128_bits;
    if (param->is_pointer || type == TYPE_INDEX32) checked = NULL;
    prepare(scope, argument_of(step, i), param->variable->var->name, checked);
  }
  prepare_count(scope, step->blocks, "blocks", widths);
}

static void prepare_product(Scope *scope, const Step *step, Widths *widths) {
  const Product *product = step->product;
  prepare_count(scope, product->batches, "batches", widths);
  prepare(scope, product->rows, "rows", NULL);
  prepare(scope, product->columns, "columns", NULL);
  prepare(scope, product->depth, "depth", NULL);
  ExprList values = {0};
  step_expressions(step, &values);
  EACH(value, values) prepare(scope, *value, NULL, &widths->in_64_bits);
}

// A float cannot carry an overflow, so the integers that floats are made from are checked themselves.
static void find_operands_of_floats(Arena *arena, ExprList roots, ExprList *found) {
  Map seen = {.arena = arena};
  ExprList parts = {0};
  EACH(root, roots) expr_collect(*root, &seen, &parts);
  EACH(part, parts) {
    for (int i = 0; type_is_float((*part)->type) && i < (*part)->count; i++) {
      Expr *operand = (*part)->args[i];
      if (operand->count && !type_is_float(operand->type)) expr_list_add_once(found, operand);
    }
  }
}

// A call of `function` with the kernel, its grid and the stream, which lacks its closing bracket.
static Text open_call(Scope *scope, const char *function, const Step *step) {
  Text call = {.arena = scope->out->arena};
  const char *symbol = map_get(&scope->launcher->unit->symbols, step->kernel);
  text_printf(&call, "%s(%s, {%s", function, symbol, host_expr(scope, step->blocks));
  text_join(&call, ", ", host_expr(scope, step->threads));
  int shared_bytes = step->kernel->shared_bytes;
  if (step->cluster || step->is_dependent || shared_bytes)
    text_join(&call, ", ", step->cluster ? host_expr(scope, step->cluster) : "1");
  if (step->is_dependent || shared_bytes)
    text_printf(&call, ", /*is_dependent=*/%s", step->is_dependent ? "true" : "false");
  if (shared_bytes) text_printf(&call, ", /*shared_bytes=*/%d", shared_bytes);
  text_printf(&call, "}, %s", scope_argument(scope, ROLE_STREAM, NULL));
  return call;
}

// Prints the making of a tensor map, and gives its name.
static const char *encoded_map(Scope *scope, const char *address, const TensorMap *map) {
  const char *extents = host_list(scope, COUNT_OF(map->extents), map->extents);
  const char *strides = host_list(scope, COUNT_OF(map->strides), map->strides);
  const char *name = claim_name(&scope->names, "map");
  text_line(scope->out, "TensorMap %s;", name);
  text_code(scope->out, "if (int status = encode_map(%s, {%s, %d, %s, %s, %d})) return status;", name, address,
            map->element_bytes, extents, strides, map->lines);
  return name;
}

static const char *kernel_call(Scope *scope, const Step *step) {
  Text call = open_call(scope, "launch", step);
  const TensorMap *map = step->maps.items;
  for (int i = 0; i < step->arguments.count; i++) {
    const char *argument = host_expr(scope, argument_of(step, i));
    text_join(&call, ", ",
              step->kernel->params.items[i].is_tensor_map ? encoded_map(scope, argument, map++) : argument);
  }
  return arena_printf(call.arena, "%s)", text_string(&call));
}

static Matrix transposed(Matrix m) {
  return (Matrix){m.address, m.storage, m.column_stride, m.row_stride, m.batch_stride};
}

// The library writes only row-major results. Any other is the transpose of right.T @ left.T.
static Product with_row_major_result(Product p) {
  if (expr_is(p.result.column_stride, 1)) return p;
  assert(!p.bias.address);
  Product turned = p;
  turned.rows = p.columns;
  turned.columns = p.rows;
  turned.left = transposed(p.right);
  turned.right = transposed(p.left);
  turned.addend = transposed(p.addend);
  turned.result = transposed(p.result);
  return turned;
}

static const char *library_type(Type type) {
  static const char *const names[TYPE_COUNT] = {
      [TYPE_F16] = "CUDA_R_16F", [TYPE_BF16] = "CUDA_R_16BF", [TYPE_F32] = "CUDA_R_32F", [TYPE_F64] = "CUDA_R_64F"};
  assert(names[type]);
  return names[type];
}

static void add_matrix(Scope *scope, Text *call, const Matrix *m) {
  if (!m->address) {
    text_printf(call, ", {}");
    return;
  }
  bool is_transposed = !expr_is(m->column_stride, 1);
  text_printf(call, ", {%s, %s, %d", host_expr(scope, m->address), library_type(m->storage), type_bytes(m->storage));
  text_join(call, ", ", host_expr(scope, is_transposed ? m->column_stride : m->row_stride));
  text_printf(call, ", %s%s}", host_expr(scope, m->batch_stride), is_transposed ? ", /*is_transposed=*/true" : "");
}

static const char *product_call(Scope *scope, Product p) {
  static const char *const epilogues[][2] = {[EPILOGUE_NONE] = {"DEFAULT", "BIAS"},

                                             [EPILOGUE_GELU] = {"GELU", "GELU_BIAS"}};
  Text call = {.arena = scope->out->arena};
  const char *real = p.result.storage == TYPE_F64 ? "double" : "float";
  text_printf(&call, "multiply<%s>({%s", real, host_expr(scope, p.batches));
  Expr *numbers[] = {p.rows, p.columns, p.depth, p.scale};
  for (int i = 0; i < COUNT_OF(numbers); i++) text_join(&call, ", ", host_expr(scope, numbers[i]));
  const Matrix *matrices[] = {&p.left, &p.right, &p.result, &p.addend};
  for (int i = 0; i < COUNT_OF(matrices); i++) add_matrix(scope, &call, matrices[i]);
  text_printf(&call, ", {%s}", p.bias.address ? host_expr(scope, p.bias.address) : "");
  text_printf(&call, ", CUBLASLT_EPILOGUE_%s", epilogues[p.epilogue][p.bias.address != NULL]);
  text_join(&call, ", ", host_expr(scope, p.scratch));
  text_join(&call, ", ", host_expr(scope, p.scratch_bytes));
  return arena_printf(call.arena, "%s}, %s)", text_string(&call), scope_argument(scope, ROLE_STREAM, NULL));
}

static void print_workspace_check(Scope *scope, Expr *bytes) {
  if (expr_is(bytes, 0)) return;
  Arena *arena = scope->out->arena;
  const char *workspace = scope_argument(scope, ROLE_WORKSPACE, NULL);
  const char *check =
      arena_printf(arena, "points_to(%s, {%s}, %d)", workspace, host_expr(scope, bytes), WORKSPACE_ALIGNMENT);
  refuse_unless(scope, check, scope->launcher->fusion->graph->location,
                arena_printf(arena, "the workspace is null, or not aligned to %d bytes", WORKSPACE_ALIGNMENT));
}

// The step after this one, and after all that it repeats.
static const Step *next_step(const Step *step) {
  int depth = 0;
  do depth += (step->kind == STEP_LOOP) - (step->kind == STEP_END), step++;
  while (depth);
  return step;
}

// Computes and checks what these steps need, short of what their loops repeat.
static void prepare_steps(Scope *scope, const Step *first, const Step *end, Expr *workspace_bytes) {
  Arena *arena = scope->out->arena;
  ExprList roots = {0};
  if (workspace_bytes) PUSH(arena, &roots, workspace_bytes);
  for (const Step *step = first; step < end; step = next_step(step)) step_expressions(step, &roots);
  scope->uses = arena_copy(arena, &(Map){.arena = arena}, sizeof(Map));
  EACH(root, roots) scope_expect(scope, *root);

  Widths widths = {0};
  find_operands_of_floats(arena, roots, &widths.in_128_bits);
  EACH(value, widths.in_128_bits) host_local(scope, *value, NULL);
  for (const Step *step = first; step < end; step = next_step(step)) {
    if (step->kind == STEP_LOOP)
      prepare(scope, step->count, "steps", &widths.in_64_bits);
    else
      (step->kind == STEP_KERNEL ? prepare_kernel : prepare_product)(scope, step, &widths);
  }
  if (workspace_bytes) prepare(scope, workspace_bytes, "needed", &widths.in_64_bits);
  print_overflow_check(scope, "int32_t", widths.in_32_bits);
  print_overflow_check(scope, "int64_t", widths.in_64_bits);
  print_overflow_check(scope, "__int128_t", widths.in_128_bits);
}

// With `returns`, the status of the last is the launcher's.
static void print_steps(Scope *scope, const Step *first, const Step *end, bool returns) {
  for (const Step *step = first; step < end; step = next_step(step)) {
    if (step->kind != STEP_LOOP) {
      const char *call = step->kind == STEP_KERNEL ? kernel_call(scope, step)
                                                   : product_call(scope, with_row_major_result(*step->product));
      text_code(scope->out, step + 1 < end || !returns ? "if (int status = %s) return status;" : "return %s;", call);
      continue;
    }
    const char *count = host_expr(scope, step->count);
    Scope body = scope_nested(scope);
    const char *name = take_name(&body.names, step->counter->var->name);
    body.counters = map_copy(&scope->counters);
    map_put(&body.counters, step->counter->var->name, (void *)name);
    text_code(scope->out, "for (Size %s = 0; holds(%s < %s); %s = %s + 1) {", name, name, count, name, name);
    scope->out->depth++;
    prepare_steps(&body, step + 1, next_step(step) - 1, NULL);
    print_steps(&body, step + 1, next_step(step) - 1, false);
    scope->out->depth--;
    text_line(scope->out, "}");
  }
  if (returns && (first == end || end[-1].kind == STEP_END)) text_line(scope->out, "return 0;");
}

// Everything outside loops is computed and checked before the first launch.
static void print_variant(Scope scope, const Variant *variant) {
  const Step *first = variant->steps.items, *end = variant->steps.count ? first + variant->steps.count : first;
  prepare_steps(&scope, first, end, variant->workspace_bytes);
  print_workspace_check(&scope, variant->workspace_bytes);
  print_steps(&scope, first, end, true);
}

static const char *guard_of(Scope *scope, const Variant *variant) {
  Arena *arena = scope->out->arena;
  const char *guard = host_condition(scope, variant->when);
  if (variant_has_large_clusters(variant)) guard = arena_printf(arena, "holds(%s)", guard);
  EACH(step, variant->steps) {
    if (!step->has_large_clusters) continue;
    Text call = open_call(scope, "has_room", step);
    guard = arena_printf(arena, "%s && %s)", guard, text_string(&call));
  }
  return guard;
}

void print_variants(Scope *scope, const Plan *plan) {
  EACH(variant, plan->variants) scope_expect(scope, variant->when);
  EACH(variant, plan->variants) {
    if (expr_is(variant->when, true) && !variant_has_large_clusters(variant)) {
      print_variant(scope_nested(scope), variant);
      return;
    }
    text_code(scope->out, "if (%s) {", guard_of(scope, variant));
    scope->out->depth++;
    print_variant(scope_nested(scope), variant);
    scope->out->depth--;
    text_line(scope->out, "}");
  }
  assert(!"the last variant always runs");
}
