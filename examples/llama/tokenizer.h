// The byte-pair tokenizers of tokenizer.json: over bytes (Llama 3, Qwen3), or over characters (Llama 2).
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct Tokenizer Tokenizer;

typedef struct {
  int32_t *items;
  int count;
} Tokens;

Tokenizer *read_tokenizer(const char *folder);
// The id of a token with this very text, or -1.
int find_token(const Tokenizer *tokenizer, const char *text);
// With the tokens that the model expects before any text.
Tokens encode(const Tokenizer *tokenizer, const char *text);
// A special token prints nothing. A character may take several tokens.
void print_token(const Tokenizer *tokenizer, int token, FILE *out);
