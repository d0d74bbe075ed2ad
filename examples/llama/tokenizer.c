// Text is cut at the added tokens, normalised, and cut into words by regular expressions. A word starts as a token for
// each character, and the pair of neighbours that comes first in the list of merges is joined until none is listed:
//
//   l o w e r  ->  l o w er  ->  lo w er  ->  low er
//
// The vocabulary spells a byte that is not printable as a character from U+0100 on, or else a space as U+2581.
#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <limits.h>
#include <pcre2.h>
#include <search.h>
#include <string.h>
#include <utf8proc.h>

#include "common.h"

#define SPACE_MARK "\xe2\x96\x81"
enum { MOST_PATTERNS = 8, MOST_TOKENS = 1 << 22 };

struct Tokenizer {
  const cJSON *added, *start;     // tokens, and the post-processor that puts some first
  struct hsearch_data ids, ranks; // of each token's text, and of each merge's two ids
  const char **texts;             // by id; NULL for a special token
  int *merged;                    // by rank
  pcre2_code *patterns[MOST_PATTERNS];
  int pattern_count, unknown, byte_letters[256], letter_bytes[512];
  bool is_of_bytes, prefers_whole_words, composes;
  enum { MARK_NOTHING, MARK_FIRST_UNLESS_SPACED, MARK_ALL_UNLESS_SPACED, MARK_ALL } marks; // with a space before them
};

static int look_up(const struct hsearch_data *table, const char *key, int otherwise) {
  ENTRY *found;
  return hsearch_r((ENTRY){(char *)key, NULL}, FIND, &found, (struct hsearch_data *)table) ? (int)(intptr_t)found->data
                                                                                           : otherwise;
}

static void enter(struct hsearch_data *table, char *key, intptr_t value) {
  ENTRY *entered;
  if (!hsearch_r((ENTRY){key, (void *)value}, ENTER, &entered, table)) fail("out of memory");
}

int find_token(const Tokenizer *t, const char *text) { return look_up(&t->ids, text, -1); }

static void add_pattern(Tokenizer *t, const char *pattern) {
  int error;
  size_t place;
  pcre2_code *code =
      pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &error, &place, NULL);
  if (!code || t->pattern_count == MOST_PATTERNS) fail("tokenizer.json: cannot use the pattern %s", pattern);
  t->patterns[t->pattern_count++] = code;
}

// A normalizer, a pre-tokenizer or a post-processor.
static void read_step(Tokenizer *t, const cJSON *step) {
  const char *type = json_string(step, "type", ""), *regex = json_string(json_item(step, "pattern"), "Regex", NULL);
  const cJSON *list, *inner;
  if (!strcmp(type, "Sequence")) {
    cJSON_ArrayForEach(list, step) cJSON_ArrayForEach(inner, list) read_step(t, inner);
  } else if (!strcmp(type, "Split") && regex && !strcmp(json_string(step, "behavior", ""), "Isolated")) {
    add_pattern(t, regex);
  } else if (!strcmp(type, "Digits")) {
    add_pattern(t, cJSON_IsTrue(json_item(step, "individual_digits")) ? "\\p{N}" : "\\p{N}+");
  } else if (!strcmp(type, "ByteLevel") && !cJSON_IsTrue(json_item(step, "add_prefix_space"))) {
    t->is_of_bytes = true;
    if (!cJSON_IsFalse(json_item(step, "use_regex")))
      add_pattern(t, "'(?:[stmd]|re|ve|ll)| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+");
  } else if (!strcmp(type, "Metaspace")) {
    const char *scheme = json_string(step, "prepend_scheme", "always");
    t->marks = !strcmp(scheme, "first")  ? MARK_FIRST_UNLESS_SPACED
               : strcmp(scheme, "never") ? MARK_ALL_UNLESS_SPACED
                                         : MARK_NOTHING;
    if (!cJSON_IsFalse(json_item(step, "split"))) add_pattern(t, " [^ ]*");
  } else if (!strcmp(type, "Prepend")) {
    t->marks = MARK_ALL;
  } else if (!strcmp(type, "NFC")) {
    t->composes = true;
  } else if (step && strcmp(json_string(step, "content", ""), SPACE_MARK) != 0) {
    fail("tokenizer.json: this %s is not supported", type);
  }
}

static void add_token(Tokenizer *t, const char *text, const cJSON *id, bool is_special) {
  if (!text || !cJSON_IsNumber(id) || id->valueint < 0 || id->valueint >= MOST_TOKENS)
    fail("tokenizer.json: a token has no valid text or id");
  enter(&t->ids, (char *)text, id->valueint);
  t->texts[id->valueint] = is_special ? NULL : text;
}

// A merge is "a b" or ["a", "b"].
static void add_merge(Tokenizer *t, const cJSON *merge, int rank) {
  const char *left = cJSON_GetStringValue(merge->child ? merge->child : merge),
             *space = left && !merge->child ? strchr(left, ' ') : NULL;
  const char *right = space ? space + 1 : cJSON_GetStringValue(cJSON_GetArrayItem(merge, 1));
  if (!left || !right) fail("tokenizer.json: merge %d is not a pair", rank);
  char *first = text_of("%.*s", space ? (int)(space - left) : (int)strlen(left), left),
       *both = text_of("%s%s", first, right);
  if ((t->merged[rank] = find_token(t, both)) < 0) fail("tokenizer.json: the merge %s is no token", both);
  enter(&t->ranks, text_of("%d %d", find_token(t, first), find_token(t, right)), rank);
  free(first);
  free(both);
}

Tokenizer *read_tokenizer(const char *folder) {
  const cJSON *json = read_json(folder, "tokenizer.json"), *model = json_item(json, "model"), *item;
  const cJSON *vocabulary = json_item(model, "vocab"), *merges = json_item(model, "merges");
  if (strcmp(json_string(model, "type", ""), "BPE") != 0) fail("%s has no tokenizer.json of the type BPE", folder);
  Tokenizer *t = host_array(1, sizeof *t);
  t->added = json_item(json, "added_tokens");
  t->texts = host_array(MOST_TOKENS, sizeof *t->texts);
  t->merged = host_array((size_t)cJSON_GetArraySize(merges), sizeof *t->merged);
  t->prefers_whole_words = cJSON_IsTrue(json_item(model, "ignore_merges"));
  hcreate_r(2 * (size_t)(cJSON_GetArraySize(vocabulary) + cJSON_GetArraySize(t->added)), &t->ids);
  hcreate_r(2 * (size_t)cJSON_GetArraySize(merges), &t->ranks);
  cJSON_ArrayForEach(item, vocabulary) add_token(t, item->string, item, false);
  cJSON_ArrayForEach(item, t->added)
      add_token(t, json_string(item, "content", NULL), json_item(item, "id"), cJSON_IsTrue(json_item(item, "special")));
  int rank = 0;
  cJSON_ArrayForEach(item, merges) add_merge(t, item, rank++);
  t->unknown = find_token(t, json_string(model, "unk_token", ""));
  read_step(t, json_item(json, "normalizer"));
  read_step(t, json_item(json, "pre_tokenizer"));
  t->start = json_item(json, "post_processor");
  cJSON_ArrayForEach(item, json_item(t->start, "processors")) if (json_item(item, "single")) t->start = item;
  for (int byte = 0, next = 256; byte < 256; byte++) {
    bool is_printable = (byte > ' ' && byte < 127) || (byte > 160 && byte != 173);
    t->letter_bytes[t->byte_letters[byte] = is_printable ? byte : next++] = byte;
  }
  return t;
}

static int rank_of(const Tokenizer *t, const int32_t *pair) {
  char key[32];
  snprintf(key, sizeof key, "%d %d", pair[0], pair[1]);
  return look_up(&t->ranks, key, INT_MAX);
}

// Gives how many tokens are left.
static int merge_pairs(const Tokenizer *t, int32_t *ids, int count) {
  int *ranks = host_array((size_t)count, sizeof *ranks);
  for (int i = 0; i + 1 < count; i++) ranks[i] = rank_of(t, ids + i);
  while (count > 1) {
    int best = 0;
    for (int i = 1; i + 1 < count; i++) best = ranks[i] < ranks[best] ? i : best;
    if (ranks[best] == INT_MAX) break;
    ids[best] = t->merged[ranks[best]];
    size_t rest = (size_t)(--count - best - 1);
    memmove(ids + best + 1, ids + best + 2, rest * sizeof *ids);
    memmove(ranks + best + 1, ranks + best + 2, rest * sizeof *ranks);
    for (int i = best ? best - 1 : 0; i <= best && i + 1 < count; i++) ranks[i] = rank_of(t, ids + i);
  }
  free(ranks);
  return count;
}

static void encode_word(const Tokenizer *t, const uint8_t *word, size_t length, Tokens *out) {
  char *spelled = host_array(length + 1, 3), *end = spelled, fallback[8];
  int32_t *ids = out->items + out->count, letter;
  int count = 0;
  for (size_t at = 0, width = 1; at < length; at += width) {
    if (t->is_of_bytes)
      letter = t->byte_letters[word[at]];
    else
      width = (size_t)utf8proc_iterate(word + at, -1, &letter);
    char *start = end;
    end += utf8proc_encode_char(letter == ' ' ? 0x2581 : letter, (uint8_t *)end);
    if ((ids[count] = find_token(t, start)) >= 0)
      count++;
    else
      for (const char *byte = start; byte < end; byte++) {
        snprintf(fallback, sizeof fallback, "<0x%02X>", (uint8_t)*byte);
        ids[count] = look_up(&t->ids, fallback, byte == start ? t->unknown : -1);
        count += ids[count] >= 0;
      }
  }
  int whole = t->prefers_whole_words ? find_token(t, spelled) : -1;
  if (whole >= 0) ids[0] = whole;
  out->count += whole >= 0 ? 1 : merge_pairs(t, ids, count);
  free(spelled);
}

// Each match of this pattern, and each stretch between two, is cut by the next pattern.
static void encode_words(const Tokenizer *t, int pattern, const uint8_t *text, size_t length, Tokens *out) {
  if (length && pattern == t->pattern_count) encode_word(t, text, length, out);
  if (!length || pattern == t->pattern_count) return;
  pcre2_match_data *match = pcre2_match_data_create(1, NULL);
  const size_t *span = pcre2_get_ovector_pointer(match);
  size_t at = 0;
  for (; pcre2_match(t->patterns[pattern], text, length, at, PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, match, NULL) >= 0;
       at = span[1]) {
    encode_words(t, pattern + 1, text + at, span[0] - at, out);
    encode_words(t, pattern + 1, text + span[0], span[1] - span[0], out);
  }
  encode_words(t, pattern + 1, text + at, length - at, out);
  pcre2_match_data_free(match);
}

static void encode_stretch(const Tokenizer *t, const char *text, int length, bool is_first, Tokens *out) {
  bool may_mark = t->marks == MARK_ALL_UNLESS_SPACED || (t->marks == MARK_FIRST_UNLESS_SPACED && is_first);
  bool is_marked = length && (t->marks == MARK_ALL || (may_mark && *text != ' '));
  char *marked = text_of("%s%.*s", is_marked ? " " : "", length, text);
  uint8_t *normal;
  utf8proc_option_t form = UTF8PROC_NULLTERM | (t->composes ? UTF8PROC_STABLE | UTF8PROC_COMPOSE : 0);
  utf8proc_ssize_t bytes = utf8proc_map((uint8_t *)marked, 0, &normal, form);
  if (bytes < 0) fail("a prompt is not UTF-8");
  encode_words(t, 0, normal, (size_t)bytes, out);
  free(normal);
  free(marked);
}

// The longest that `text` starts with, or "".
static const char *added_token_at(const Tokenizer *t, const char *text) {
  const char *longest = "";
  const cJSON *item;
  cJSON_ArrayForEach(item, t->added) {
    const char *content = json_string(item, "content", "");
    if (strlen(content) > strlen(longest) && !strncmp(text, content, strlen(content))) longest = content;
  }
  return longest;
}

Tokens encode(const Tokenizer *t, const char *text) {
  const cJSON *template = json_item(t->start, "single"), *item;
  // Normalising may triple the bytes, and each may be a token.
  Tokens out = {host_array(4 * strlen(text) + 4 + (size_t)cJSON_GetArraySize(template), sizeof(int32_t)), 0};
  for (item = cJSON_GetArrayItem(template, 0); json_item(item, "SpecialToken"); item = item->next)
    out.items[out.count++] = find_token(t, json_string(json_item(item, "SpecialToken"), "id", ""));
  for (const char *at = text, *stretch = text;;) {
    const char *added = added_token_at(t, at);
    if (*added || !*at) encode_stretch(t, stretch, (int)(at - stretch), stretch == text, &out);
    if (!*at) return out;
    if (*added) out.items[out.count++] = find_token(t, added);
    at += *added ? strlen(added) : 1;
    if (*added) stretch = at;
  }
}

void print_token(const Tokenizer *t, int token, FILE *out) {
  const char *text = token < MOST_TOKENS && t->texts[token] ? t->texts[token] : "";
  if (!t->is_of_bytes && strlen(text) == 6 && !strncmp(text, "<0x", 3)) {
    fputc((int)strtol(text + 3, NULL, 16), out);
    return;
  }
  int32_t letter;
  for (utf8proc_ssize_t width; *text && (width = utf8proc_iterate((const uint8_t *)text, -1, &letter)) > 0;
       text += width) {
    if (t->is_of_bytes && letter < 512 && t->byte_letters[t->letter_bytes[letter]] == letter)
      fputc(t->letter_bytes[letter], out);
    else if (!t->is_of_bytes && letter == 0x2581)
      fputc(' ', out);
    else
      fwrite(text, 1, (size_t)width, out);
  }
}
