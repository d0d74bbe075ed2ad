// Any bytes, read as a source file and as an expression of `fusec simplify`, give a result or a diagnostic.
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "frontend/frontend.h"

// What every later pass takes for granted.
static void check_graph(const Graph *graph) {
  EACH(requirement, graph->requirements) {
    assert(requirement->condition->type == TYPE_BOOL && requirement->condition->on_host);
  }
  EACH(each, graph->tensors) {
    const Tensor *tensor = *each;
    assert(tensor->type != TYPE_INDEX && tensor->type == type_computed_as(tensor->type));
    assert(!tensor->body || (tensor->body->type == tensor->type && tensor->body->newest < tensor->node.id));
    for (int d = 0; d < tensor->rank + tensor->inner_rank; d++) {
      const Expr *extent = tensor->extents[d];
      assert(extent->type == TYPE_INDEX && extent->on_host);
    }
  }
  EACH(output, graph->outputs) assert(output->value->rank == output->param->rank);
}

static void read_as_file(const FrontendOptions *options, int file) {
  if (setjmp(*options->diagnostics->on_error)) return;
  Module module = read_module(options, arena_printf(options->arena, "/proc/self/fd/%d", file));
  EACH(graph, module.fusions) check_graph(*graph);
}

static void read_as_expression(const FrontendOptions *options, const uint8_t *bytes, size_t size) {
  if (setjmp(*options->diagnostics->on_error)) return;
  const char *text = memcpy(arena_alloc(options->arena, size + 1), bytes, size);
  const Expr *e = read_scalar_expression(options, pool_new(options->arena), text, &(ExprList){0});
  assert(e->type == TYPE_INDEX || e->type == TYPE_BOOL);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  int file = memfd_create("source", 0);
  if (file < 0 || write(file, bytes, size) != (ssize_t)size) abort();
  jmp_buf on_error;
  FrontendOptions options = {.arena = arena_new(), .diagnostics = &(Diagnostics){stderr, &on_error}};
  read_as_file(&options, file);
  read_as_expression(&options, bytes, size);
  arena_free(options.arena);
  close(file);
  return 0;
}
