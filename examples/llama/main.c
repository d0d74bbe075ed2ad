// Answers prompts with a Llama or a Qwen3.
#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common.h"
#include "server.h"

static const char usage[] = "Usage: llama [options] FOLDER PROMPT...\n"
                            "  -c        chat: each prompt is a user's message\n"
                            "  -n 128    new tokens for each prompt, at most\n"
                            "  -t 0      temperature; 0 always takes the likeliest token\n"
                            "  -k 50     draw from this many tokens; 0 for all\n"
                            "  -p 1      and from the fewest of those with this probability\n"
                            "  -s 0      seed\n"
                            "  -b 32     requests that are decoded together, at most\n"
                            "  -i        print token ids, the prompt's too, in place of text\n"
                            "  -I        the same, and read each prompt as ids between spaces\n"
                            "  -l FILE   write for each new token its prompt's number and the logits, as floats\n";

static Tokenizer *tokenizer;
static Request *requests, *printing; // the first that is not printed whole
static int printed_tokens;
static bool prints_ids;
static FILE *logits_file;

// Answers are printed in order, so one streams while those after it wait.
static void on_token(const Model *model, const Request *request, const float *logits) {
  if (logits_file) {
    size_t count = (size_t)model->config.V;
    float *record = host_array(count + 1, sizeof *record);
    record[0] = (float)(request - requests);
    check_cuda(cudaMemcpy(record + 1, logits, count * sizeof *record, cudaMemcpyDeviceToHost));
    fwrite(record, sizeof *record, count + 1, logits_file);
    free(record);
  }
  for (;; printing++, printed_tokens = 0) {
    for (; printed_tokens < printing->tokens.count; printed_tokens++) {
      int32_t token = printing->tokens.items[printed_tokens];
      if (prints_ids)
        printf(printed_tokens ? " %d" : "%d", token);
      else if (printed_tokens >= printing->prompt_length)
        print_token(tokenizer, token, stdout);
    }
    if (!printing->is_finished) break;
    putchar('\n');
  }
  if (fflush(stdout)) err(EXIT_FAILURE, "cannot write");
}

static double number(const char *text, const char *what, double least, double most, bool is_whole) {
  char *end;
  double value = strtod(text, &end);
  if (end == text || *end || !(value >= least && value <= most) || (is_whole && value != floor(value)))
    fail("%s must be a %snumber from %.0f to %.0f, not '%s'", what, is_whole ? "whole " : "", least, most, text);
  return value;
}

// A chat template is a Jinja program. These are what those of the two usual formats make of one message.
static char *as_message(const char *text) {
  if (find_token(tokenizer, "<|im_start|>") >= 0)
    return text_of("<|im_start|>user\n%s<|im_end|>\n<|im_start|>assistant\n", text);
  if (find_token(tokenizer, "<|start_header_id|>") < 0)
    fail("-c knows the formats of ChatML and Llama 3; write this model's in the prompt");
  return text_of(
      "<|start_header_id|>user<|end_header_id|>\n\n%s<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
      text);
}

static Tokens read_ids(char *text) {
  Tokens ids = {host_array(strlen(text), sizeof(int32_t)), 0};
  for (char *word = strtok(text, " "); word; word = strtok(NULL, " "))
    ids.items[ids.count++] = (int32_t)number(word, "an id", 0, INT32_MAX, true);
  return ids;
}

static Request new_request(const Config *config, Tokens prompt, int new_tokens) {
  if (!prompt.count || prompt.count >= config->longest)
    fail("a prompt has %d tokens, but must have from 1 to %d", prompt.count, (int)config->longest - 1);
  for (int i = 0; i < prompt.count; i++)
    if (prompt.items[i] < 0 || prompt.items[i] >= config->V) fail("the model has no token %d", prompt.items[i]);
  int longest = (int)fmin((double)prompt.count + new_tokens, (double)config->longest);
  Request request = {{host_array((size_t)longest, sizeof(int32_t)), prompt.count}, prompt.count, longest, NULL, false};
  memcpy(request.tokens.items, prompt.items, (size_t)prompt.count * sizeof(int32_t));
  free(prompt.items);
  return request;
}

int main(int argc, char **argv) {
  Sampling sampling = {.top_k = 50, .top_p = 1};
  int new_tokens = 128, rows = 32, option;
  bool is_chat = false, reads_ids = false;
  while ((option = getopt(argc, argv, "cn:t:k:p:s:b:iIl:")) != -1 && option != '?') {
    if (option == 'n') new_tokens = (int)number(optarg, "-n", 1, INT32_MAX, true);
    if (option == 't') sampling.temperature = (float)number(optarg, "-t", 0, 1000, false);
    if (option == 'k') sampling.top_k = (int64_t)number(optarg, "-k", 0, INT32_MAX, true);
    if (option == 'p') sampling.top_p = (float)number(optarg, "-p", 0, 1, false);
    if (option == 's') sampling.seed = (int64_t)number(optarg, "-s", 0, 1e15, true);
    if (option == 'b') rows = (int)number(optarg, "-b", 1, 4096, true);
    if (option == 'l' && !(logits_file = fopen(optarg, "wb"))) err(EXIT_FAILURE, "cannot write %s", optarg);
    is_chat |= option == 'c', reads_ids |= option == 'I', prints_ids |= option == 'i' || option == 'I';
  }
  int count = argc - optind - 1;
  if (option == '?' || count < 1) return fputs(usage, stderr), 2;

  const char *folder = argv[optind];
  Config config = read_config(folder);
  if (!sampling.top_k || sampling.top_k > config.V) sampling.top_k = config.V;
  if (!reads_ids) tokenizer = read_tokenizer(folder);
  requests = printing = host_array((size_t)count + 1, sizeof *requests); // an empty one stops the printing
  int64_t widest = 0, all_pages = 0;
  for (int i = 0; i < count; i++) {
    char *text = argv[optind + 1 + i];
    requests[i] = new_request(
        &config, reads_ids ? read_ids(text) : encode(tokenizer, is_chat ? as_message(text) : text), new_tokens);
    int pages = (requests[i].longest + PAGE - 1) / PAGE;
    widest = pages > widest ? pages : widest;
    all_pages += pages;
  }
  rows = count < rows ? count : rows;
  Model model = load_model(config, folder, sampling, all_pages < rows * widest ? all_pages : rows * widest, widest);
  serve(&model, requests, count, rows, on_token);
  if (logits_file && (ferror(logits_file) || fclose(logits_file))) err(EXIT_FAILURE, "cannot write the logits");
  return EXIT_SUCCESS;
}
