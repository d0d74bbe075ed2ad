#include "server.h"

#include <stdlib.h>

#include "common.h"

enum { PREFILL_TOKENS = 8192 }; // a longer prompt has a prefill to itself

typedef struct {
  const Model *model;
  Listener *listener;
  Batch decoding;
  Request **active; // in each row of that batch, or NULL
  int active_count;
  int32_t *free_pages;
  int free_count;
} Server;

// Takes pages until the request's tokens have room.
static void grow(Server *s, Request *request, int old_count) {
  for (int page = (old_count + PAGE - 1) / PAGE; page * PAGE < request->tokens.count; page++)
    request->pages[page] = s->free_pages[--s->free_count];
}

static void accept_token(Server *s, int row, const Batch *batch, int place) {
  const Config *config = &s->model->config;
  Request *request = s->active[row];
  int32_t token = batch->chosen[place];
  int position = request->tokens.count++;
  request->tokens.items[position] = token;
  grow(s, request, position);
  request->is_finished = request->tokens.count == request->longest;
  for (int i = 0; i < config->end_token_count; i++) request->is_finished |= token == config->end_tokens[i];
  s->listener(s->model, request, (const float *)batch->logits + place * config->V);
  set_row(&s->decoding, row, token, position, request->pages);
  if (!request->is_finished) return;
  for (int page = 0; page <= position / PAGE; page++) s->free_pages[s->free_count++] = request->pages[page];
  set_idle(&s->decoding, row);
  s->active[row] = NULL;
  s->active_count--;
}

// Packs the prompts of as many requests as find a row into one step. Gives their number.
static int admit(Server *s, Request *waiting, int waiting_count) {
  int count = 0, tokens = 0;
  while (count < waiting_count && s->active_count + count < s->decoding.B &&
         (!count || tokens + waiting[count].prompt_length <= PREFILL_TOKENS))
    tokens += waiting[count++].prompt_length;
  if (!count) return 0;
  Batch prefill = new_batch(s->model, tokens, count, true);
  int *rows = host_array((size_t)count, sizeof *rows);
  for (int i = 0, row = 0, place = 0; i < count; i++) {
    while (s->active[row]) row++;
    Request *request = s->active[rows[i] = row] = &waiting[i];
    request->pages = s->decoding.table + row * s->model->W;
    grow(s, request, 0);
    for (int position = 0; position < request->prompt_length; position++)
      set_row(&prefill, place++, request->tokens.items[position], position, request->pages);
    prefill.last[i] = place - 1;
  }
  s->active_count += count;
  take_step(s->model, &prefill);
  for (int i = 0; i < count; i++) accept_token(s, rows[i], &prefill, i);
  free(rows);
  free_batch(&prefill);
  return count;
}

void serve(const Model *model, Request *requests, int count, int rows, Listener *listener) {
  Server s = {.model = model, .listener = listener, .decoding = new_batch(model, rows, rows, false)};
  s.active = host_array((size_t)rows, sizeof *s.active);
  s.free_pages = host_array((size_t)model->P, sizeof *s.free_pages);
  for (; s.free_count < model->P; s.free_count++) s.free_pages[s.free_count] = s.free_count;
  record_step(model, &s.decoding);
  for (int admitted = 0; admitted < count || s.active_count;) {
    admitted += admit(&s, requests + admitted, count - admitted);
    if (s.active_count) take_step(model, &s.decoding);
    for (int row = 0; row < rows; row++)
      if (s.active[row]) accept_token(&s, row, &s.decoding, row);
  }
  free(s.active);
  free(s.free_pages);
  free_batch(&s.decoding);
}
