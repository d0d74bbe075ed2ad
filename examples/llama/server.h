// Serves requests of different lengths together. One joins as soon as another has left a row of the batch free.
#pragma once

#include "model.h"
#include "tokenizer.h"

typedef struct {
  Tokens tokens; // the prompt, then the answer so far
  int prompt_length, longest;
  int32_t *pages;
  bool is_finished;
} Request;

// Called for each new token of a request. `logits` are on the device.
typedef void Listener(const Model *model, const Request *request, const float *logits);

// Each request's `tokens` must have room for `longest`.
void serve(const Model *model, Request *requests, int count, int rows, Listener *listener);
