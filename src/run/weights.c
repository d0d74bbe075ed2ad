#include "run/weights.h"

#include "ir/graph.h"
#include "weights/safetensors.h"

struct Weights {
  FusecWeights files;
};

Weights *open_weights(Env env, StringList paths) {
  static Weights weights;
  EACH(path, paths) {
    if (!fusec_weights_open(&weights.files, *path)) FAIL(env, "%s", weights.files.error);
  }
  return paths.count ? &weights : NULL;
}

bool has_weight(const Weights *weights, const char *name) {
  return weights && fusec_weights_have(&weights->files, name);
}

Array read_weight(Env env, Weights *weights, const Param *param, const char **origin) {
  FusecTensor tensor;
  if (!fusec_weights_find(&weights->files, param->name, &tensor)) fail_at(param->location, "%s", weights->files.error);
  const FusecTensor *piece = fusec_weights_piece(&weights->files, &tensor, 0);
  *origin = arena_printf(env.arena, "%stensor '%s' of %s", tensor.data ? "" : "the stack that starts with ",
                         piece->name, piece->path);
  if (strcmp(tensor.type, type_name(param->storage)) != 0)
    fail_at(param->location, "'%s' is %s, but %s is %s", param->name, type_name(param->storage), *origin, tensor.type);
  Array array = {.type = param->storage, .extents.rank = tensor.rank, .data = (char *)tensor.data};
  memcpy(array.extents.at, tensor.shape, (size_t)tensor.rank * sizeof *tensor.shape);
  if (!count_elements(&array.extents, &array.count)) fail_at(param->location, "%s is too large", *origin);
  if (array.data && (uintptr_t)array.data % (size_t)type_bytes(array.type) == 0) return array;
  array.data = arena_alloc(env.arena, tensor.bytes);
  for (int i = 0; (piece = fusec_weights_piece(&weights->files, &tensor, i)); i++)
    memcpy(array.data + (size_t)i * piece->bytes, piece->data, piece->bytes);
  return array;
}
