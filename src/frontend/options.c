#include "frontend/options.h"

#include <string.h>

#include "frontend/aliases.h"
#include "frontend/tensors.h"
#include "frontend/writes.h"

typedef enum { PRESERVED, CONTIGUOUS, CHANNELS_LAST, CHANNELS_LAST_3D } MemoryFormat;
static const char *const memory_formats[] = {"preserve_format", "contiguous_format", "channels_last",
                                             "channels_last_3d", NULL};

// There is one device, every tensor is dense, and `grad` needs no notice.
static const char *const ignored[] = {"device", "layout", "pin_memory", "non_blocking", "requires_grad", NULL};

static bool is_among(const char *const *names, const char *name) {
  while (*names && strcmp(*names, name) != 0) names++;
  return *names;
}

const Value *option_named(Context *c, const char *name) {
  if (strncmp(name, "complex", strlen("complex")) == 0 || is_among((const char *[]){"cfloat", "cdouble", NULL}, name))
    fail(c, "there are no complex numbers; keep the real and the imaginary parts in a last dimension of 2");
  if (!is_among(memory_formats, name) && strcmp(name, "strided") != 0) return NULL;
  return value_new(c, (Value){.kind = VALUE_STRING, .string = name});
}

bool take_option(Context *c, Options *options, const char *name, const Value *value) {
  const Value **slot = strcmp(name, "out") == 0             ? &options->out
                       : strcmp(name, "memory_format") == 0 ? &options->memory_format
                                                            : NULL;
  if (slot && !is_none(value)) *slot = value;
  if (strcmp(name, "layout") == 0) as_choice(c, value, "layout", (const char *[]){"strided", NULL});
  return slot || is_among(ignored, name);
}

// Strides are the compiler's to choose. But PyTorch's decide whether this call copies, and whether later reshapes do.
static const Value *in_format(Context *c, const Value *result, MemoryFormat format, const char *name) {
  if (format == PRESERVED || !result->alias || (format == CONTIGUOUS && is_contiguous(c, result))) return result;
  result = view_or_copy(c, result, result, name);
  result->alias->may_be_permuted = format != CONTIGUOUS;
  return result;
}

const Value *apply_options(Context *c, const Options *options, const char *name, const Value *result) {
  if (options->memory_format)
    result = in_format(c, result, as_choice(c, options->memory_format, "memory_format", memory_formats), name);
  if (!options->out) return result;
  if (!options->out->alias || result->kind != VALUE_TENSOR)
    fail(c, "'out' serves only for one tensor; assign the result of '%s' to a name", name);
  Shape room = shape_of(refreshed(c, options->out)), shape = shape_of(result);
  require_same_shape(c, &room, &shape, -1, "'out'");
  overwrite(c, options->out, snapshot(c, result));
  return options->out;
}
