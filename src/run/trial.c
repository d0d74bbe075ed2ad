#include "run/trial.h"

#include <math.h>
#include <string.h>

#include "backend/signature.h"

enum { ALIGNMENT = 256, MIN_LAUNCHES = 4, MAX_LAUNCHES = 1024 };
// Where outputs and the workspace start out, so that an element which is not written shows. It is NaN in every type.
enum { POISON = 0xff };

// A build, with the workspace that it asks for.
typedef struct {
  const Trial *trial;
  const Build *build;
  Signature signature;
  size_t workspace_bytes;
  void *workspace;
  Word *words;
} Call;

static Trial lay_out(const Device *device, const Problem *problem) {
  Trial trial = {.device = device, .problem = problem, .copies = 1};
  trial.offsets = NEW_ARRAY(device->env.arena, size_t, problem->operands.count);
  for (int i = 0; i < problem->operands.count; i++) {
    trial.offsets[i] = trial.set_bytes;
    trial.set_bytes += (array_bytes(&problem->operands.items[i].input) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  }
  return trial;
}

static void upload(Trial *trial) {
  const Device *device = trial->device;
  trial->memory = device_allocate(device, trial->set_bytes * (size_t)trial->copies);
  for (int i = 0; i < trial->problem->operands.count; i++) {
    const Array *input = &trial->problem->operands.items[i].input;
    if (input->data) device_copy(device, trial->memory + trial->offsets[i], input->data, array_bytes(input));
  }
  for (int copy = 1; copy < trial->copies; copy++)
    device_copy(device, trial->memory + (size_t)copy * trial->set_bytes, trial->memory, trial->set_bytes);
}

Trial trial_for_running(const Device *device, const Problem *problem) {
  Trial trial = lay_out(device, problem);
  upload(&trial);
  return trial;
}

Trial trial_for_timing(const Device *device, const Problem *problem, double bytes) {
  const double bytes_per_timing = 4e9, max_bytes_of_copies = 2e9, turnover = 4 * (double)device->cache_bytes;
  Trial trial = lay_out(device, problem);
  bytes = fmax(bytes, 1);
  double affordable = fmax(1, floor(max_bytes_of_copies / fmax(1, (double)trial.set_bytes)));
  trial.copies = (int)fmax(1, fmin(ceil(turnover / bytes), fmin(affordable, MAX_LAUNCHES)));
  trial.stays_in_cache = trial.copies * bytes < 2 * (double)device->cache_bytes;
  double launches = fmin(fmax(bytes_per_timing / bytes, MIN_LAUNCHES), MAX_LAUNCHES);
  trial.launches = trial.copies * (int)ceil(launches / trial.copies);
  upload(&trial);
  return trial;
}

void trial_free(const Trial *trial) { device_free(trial->device, trial->memory); }

Array *outputs_new(Arena *arena, const Problem *problem) {
  Array *outputs = NEW_ARRAY(arena, Array, problem->operands.count);
  for (int i = 0; i < problem->operands.count; i++) {
    const Operand *operand = &problem->operands.items[i];
    if (operand->is_output) outputs[i] = array_new(arena, operand->input.type, &operand->input.extents);
  }
  return outputs;
}

static int operand_index(const Problem *problem, const Param *param) {
  int index = 0;
  while (problem->operands.items[index].param != param) index++;
  return index;
}

static Word value_word(const Problem *problem, const Expr *variable) {
  const Expr *value = map_get(&problem->values, variable);
  return type_is_float(value->type) ? (Word){.real = value->real} : (Word){.integer = value->integer};
}

static const Word *words_for(const Call *call, ArgumentList arguments, int copy) {
  const Trial *trial = call->trial;
  const Problem *problem = trial->problem;
  char *set = trial->memory + (size_t)copy * trial->set_bytes;
  Expr **size = problem->graph->sizes.items;
  Word *word = call->words;
  EACH(argument, arguments) {
    const Param *param = argument->param;
    switch (argument->role) {
    case ROLE_TENSOR: word->pointer = set + trial->offsets[operand_index(problem, param)]; break;
    case ROLE_STRIDES: word->pointer = problem->operands.items[operand_index(problem, param)].strides; break;
    case ROLE_SCALAR: *word = value_word(problem, param->variable); break;
    case ROLE_SIZE: *word = value_word(problem, *size++); break;
    case ROLE_SHAPE: word->pointer = NULL; break;
    case ROLE_WORKSPACE: word->pointer = call->workspace; break;
    case ROLE_WORKSPACE_BYTES: word->pointer = (void *)&call->workspace_bytes; break;
    case ROLE_STREAM: word->pointer = trial->device->stream; break;
    }
    word++;
  }
  return call->words;
}

// Gives the query's status. Whatever that is, the caller frees the workspace.
static int prepare_call(Call *call, const Trial *trial, const Build *build) {
  *call = (Call){.trial = trial, .build = build, .signature = signature_of(trial->problem->graph)};
  call->words = NEW_ARRAY(trial->device->env.arena, Word, call->signature.fields.count);
  int status = build->query(words_for(call, call->signature.query, 0));
  call->workspace = device_allocate(trial->device, call->workspace_bytes);
  device_fill(trial->device, call->workspace, POISON, call->workspace_bytes);
  return status;
}

const char *run_once(const Trial *trial, const Build *build, Array *outputs) {
  const Device *device = trial->device;
  const Problem *problem = trial->problem;
  for (int i = 0; i < problem->operands.count; i++) {
    const Operand *operand = &problem->operands.items[i];
    char *memory = trial->memory + trial->offsets[i];
    if (operand->param->is_in_place)
      device_copy(device, memory, operand->input.data, array_bytes(&operand->input));
    else if (operand->is_output)
      device_fill(device, memory, POISON, array_bytes(&operand->input));
  }
  Call call;
  int status = prepare_call(&call, trial, build);
  if (!status) status = build->launch(words_for(&call, call.signature.launch, 0));
  device_wait(device);
  device_free(device, call.workspace);
  if (status) return build->error(status);
  for (int i = 0; outputs && i < problem->operands.count; i++)
    if (outputs[i].data)
      device_copy(device, outputs[i].data, trial->memory + trial->offsets[i], array_bytes(&outputs[i]));
  return NULL;
}

static void enqueue_launches(const void *context) {
  const Call *call = context;
  for (int i = 0; i < call->trial->launches; i++) {
    int status = call->build->launch(words_for(call, call->signature.launch, i % call->trial->copies));
    if (status) FAIL(call->trial->device->env, "%s", call->build->error(status));
  }
}

double time_build(const Trial *trial, const Build *build) {
  Call call;
  prepare_call(&call, trial, build);
  double microseconds = time_as_graph(trial->device, enqueue_launches, &call);
  device_free(trial->device, call.workspace);
  return microseconds / trial->launches;
}
