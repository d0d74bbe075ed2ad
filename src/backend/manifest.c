#include <cjson/cJSON.h>

#include "backend/outline.h"
#include "backend/signature.h"

typedef struct {
  const Unit *unit;
  Outline outline;
} Writer;

static cJSON *append_object(cJSON *array) {
  cJSON *object = cJSON_CreateObject();
  cJSON_AddItemToArray(array, object);
  return object;
}

static void append_string(cJSON *array, const char *text) { cJSON_AddItemToArray(array, cJSON_CreateString(text)); }

static void add_expr(Writer *w, cJSON *object, const char *key, Expr *e) {
  cJSON_AddStringToObject(object, key, outline_expr(&w->outline, e));
}

static void add_dimensions(Writer *w, cJSON *object, const char *key, Expr *x) {
  const char *dimensions[] = {x ? outline_expr(&w->outline, x) : "1", "1", "1"};
  cJSON_AddItemToObject(object, key, cJSON_CreateStringArray(dimensions, COUNT_OF(dimensions)));
}

static void write_param(Writer *w, cJSON *entry, const Param *param) {
  cJSON_AddStringToObject(entry, "name", outline_name(&w->outline, param->name));
  cJSON_AddStringToObject(entry, "dtype", type_name(param->storage));
  if (!param->is_tensor) return;
  cJSON *shape = cJSON_AddArrayToObject(entry, "shape");
  for (int d = 0; d < param->rank; d++) append_string(shape, outline_expr(&w->outline, param->shape[d]));
  if (param->is_strided) cJSON_AddTrueToObject(entry, "strided");
  if (param->is_in_place) cJSON_AddTrueToObject(entry, "in_place");
}

static void write_argument(Writer *w, cJSON *entry, const KernelParam *param, Expr *value) {
  Type type = param->variable->type;
  type = type == TYPE_INDEX ? TYPE_I64 : type == TYPE_INDEX32 ? TYPE_I32 : type;
  cJSON_AddStringToObject(entry, "type", param->is_pointer ? "pointer" : type_name(type));
  add_expr(w, entry, "value", without_final_conversion(value, type));
}

static void write_tensor_map(Writer *w, cJSON *entry, const TensorMap *map, Expr *address) {
  enum { SWIZZLE_BYTES = 128 };
  cJSON_AddStringToObject(entry, "type", "tensor_map");
  add_expr(w, entry, "value", address);
  cJSON_AddNumberToObject(entry, "element_bytes", map->element_bytes);
  cJSON *extents = cJSON_AddArrayToObject(entry, "extents"), *strides = cJSON_AddArrayToObject(entry, "strides");
  for (int d = 0; d < COUNT_OF(map->extents); d++) append_string(extents, outline_expr(&w->outline, map->extents[d]));
  for (int d = 0; d < COUNT_OF(map->strides); d++) append_string(strides, outline_expr(&w->outline, map->strides[d]));
  const int box[] = {SWIZZLE_BYTES / map->element_bytes, map->lines, 1};
  cJSON_AddItemToObject(entry, "box", cJSON_CreateIntArray(box, COUNT_OF(box)));
  cJSON_AddNumberToObject(entry, "swizzle_bytes", SWIZZLE_BYTES);
}

static void write_kernel_launch(Writer *w, cJSON *entry, const Step *step) {
  cJSON_AddStringToObject(entry, "kind", "kernel");
  cJSON_AddStringToObject(entry, "kernel", map_get(&w->unit->symbols, step->kernel));
  add_dimensions(w, entry, "grid", step->blocks);
  add_dimensions(w, entry, "block", step->threads);
  add_dimensions(w, entry, "cluster", step->cluster);
  cJSON_AddStringToObject(entry, "shared_bytes", arena_printf(w->unit->arena, "%d", step->kernel->shared_bytes));
  cJSON *attributes = cJSON_AddObjectToObject(entry, "attributes");
  cJSON_AddBoolToObject(attributes, "programmatic_stream_serialization", step->is_dependent);
  cJSON_AddBoolToObject(attributes, "non_portable_cluster_size", step->has_large_clusters);
  cJSON *arguments = cJSON_AddArrayToObject(entry, "args");
  const TensorMap *map = step->maps.items;
  for (int i = 0; i < step->arguments.count; i++) {
    const KernelParam *param = &step->kernel->params.items[i];
    if (param->is_tensor_map)
      write_tensor_map(w, append_object(arguments), map++, step->arguments.items[i]);
    else
      write_argument(w, append_object(arguments), param, step->arguments.items[i]);
  }
}

static void add_matrix(Writer *w, cJSON *product, const char *key, const Matrix *matrix) {
  if (!matrix->address) return;
  cJSON *entry = cJSON_AddObjectToObject(product, key);
  add_expr(w, entry, "address", matrix->address);
  cJSON_AddStringToObject(entry, "dtype", type_name(matrix->storage));
  if (matrix->batch_stride) add_expr(w, entry, "batch_stride", matrix->batch_stride);
  if (matrix->row_stride) add_expr(w, entry, "row_stride", matrix->row_stride);
  if (matrix->column_stride) add_expr(w, entry, "column_stride", matrix->column_stride);
}

static void write_product(Writer *w, cJSON *entry, const Product *product) {
  static const char *const epilogues[] = {[EPILOGUE_NONE] = "none", [EPILOGUE_GELU] = "gelu"};
  Type computed_as = type_computed_as(product->result.storage);
  cJSON_AddStringToObject(entry, "kind", "matmul");
  add_expr(w, entry, "batches", product->batches);
  add_expr(w, entry, "rows", product->rows);
  add_expr(w, entry, "columns", product->columns);
  add_expr(w, entry, "depth", product->depth);
  cJSON_AddStringToObject(entry, "compute", type_name(computed_as));
  add_expr(w, entry, "scale", without_final_conversion(product->scale, computed_as));
  add_matrix(w, entry, "left", &product->left);
  add_matrix(w, entry, "right", &product->right);
  add_matrix(w, entry, "addend", &product->addend);
  add_matrix(w, entry, "bias", &(Matrix){.address = product->bias.address, .storage = product->bias.storage});
  add_matrix(w, entry, "result", &product->result);
  cJSON_AddStringToObject(entry, "epilogue", epilogues[product->epilogue]);
  add_expr(w, entry, "scratch", product->scratch);
  add_expr(w, entry, "scratch_bytes", product->scratch_bytes);
}

// From `*next` to the end of their loop.
static void write_launches(Writer *w, cJSON *entry, const Variant *variant, int *next) {
  cJSON *launches = cJSON_AddArrayToObject(entry, "launches");
  while (*next < variant->steps.count) {
    const Step *step = &variant->steps.items[(*next)++];
    if (step->kind == STEP_END) return;
    cJSON *launch = append_object(launches);
    if (step->kind == STEP_KERNEL) write_kernel_launch(w, launch, step);
    if (step->kind == STEP_PRODUCT) write_product(w, launch, step->product);
    if (step->kind != STEP_LOOP) continue;
    cJSON_AddStringToObject(launch, "kind", "loop");
    cJSON_AddStringToObject(launch, "counter", outline_counter(&w->outline, step->counter));
    add_expr(w, launch, "count", step->count);
    write_launches(w, launch, variant, next);
  }
}

static void write_variant(Writer *w, cJSON *entry, const Variant *variant) {
  add_expr(w, entry, "when", variant->when);
  add_expr(w, entry, "workspace_bytes", variant->workspace_bytes);
  write_launches(w, entry, variant, &(int){0});
}

static void write_plan(Writer *w, cJSON *entry, const Plan *plan) {
  const Graph *graph = plan->graph;
  cJSON *params = cJSON_AddArrayToObject(entry, "params");
  EACH(param, graph->params) write_param(w, append_object(params), *param);
  cJSON *outputs = cJSON_AddArrayToObject(entry, "outputs");
  EACH(output, graph->outputs) write_param(w, append_object(outputs), output->param);
  cJSON *sizes = cJSON_AddArrayToObject(entry, "sizes");
  EACH(size, graph->sizes) append_string(sizes, outline_name(&w->outline, (*size)->var->name));
  cJSON *requirements = cJSON_AddArrayToObject(entry, "requires");
  EACH(requirement, graph->requirements) append_string(requirements, outline_expr(&w->outline, requirement->condition));
  cJSON *variants = cJSON_AddArrayToObject(entry, "variants");
  EACH(variant, plan->variants) write_variant(w, append_object(variants), variant);

  cJSON *definitions = w->outline.parts.count ? cJSON_AddArrayToObject(entry, "definitions") : NULL;
  EACH(part, w->outline.parts) {
    cJSON *definition = append_object(definitions);
    cJSON_AddStringToObject(definition, "name", part->name);
    cJSON_AddStringToObject(definition, "value", part->value);
  }
}

// The oldest that can say all of it, so that hosts which know only that one keep working.
static int format_of(const Unit *unit) {
  EACH(fusion, unit->fusions) {
    EACH(plan, fusion->plans) {
      if (plan_has_tensor_maps(*plan) || plan_has_step(*plan, STEP_LOOP)) return 2;
    }
  }
  return 1;
}

void print_manifest(Text *out, const Unit *unit) {
  cJSON *root = cJSON_CreateObject();
  cJSON_AddNumberToObject(root, "format", format_of(unit));
  cJSON_AddStringToObject(root, "arch", unit->archs.items[0].name);
  cJSON *archs = unit->archs.count > 1 ? cJSON_AddArrayToObject(root, "archs") : NULL;
  cJSON *fusions = cJSON_AddArrayToObject(root, "fusions");
  for (int i = 0; i < unit->archs.count; i++) {
    const char *arch = unit->archs.items[i].name;
    if (archs) append_string(archs, arch);
    EACH(fusion, unit->fusions) {
      cJSON *entry = append_object(fusions);
      cJSON_AddStringToObject(entry, "name", fusion->name);
      if (archs) cJSON_AddStringToObject(entry, "arch", arch);
      write_plan(&(Writer){unit, outline_new(fusion->graph)}, entry, fusion->plans.items[i]);
    }
  }
  char *text = cJSON_Print(root);
  text_line(out, "%s", text);
  cJSON_free(text);
  cJSON_Delete(root);
}
