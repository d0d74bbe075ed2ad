#include "frontend/syntax.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "frontend/bounds.h"
#include "support/text.h"

void advance(Parser *parser, const char *text, int length) {
  parser->token = (Location){parser->source, parser->line, parser->column, parser->offset, parser->offset + length};
  parser->offset += length;
  for (int i = 0; i < length; i++) {
    bool ends_line = text[i] == '\n' || (text[i] == '\r' && text[i + 1] != '\n');
    parser->line += ends_line;
    parser->column = ends_line ? 1 : parser->column + (((unsigned char)text[i] & 0xc0) != 0x80);
  }
}

static char first_byte(Location location) {
  return (size_t)location.start < location.source->length ? location.source->text[location.start] : '\0';
}

void open_bracket(Parser *parser) {
  if (parser->open_brackets.count + parser->open_braces.count == MAX_BRACKET_DEPTH)
    fail_at(parser->token, "brackets are nested more than %d deep", MAX_BRACKET_DEPTH);
  if (first_byte(parser->token) == '{')
    PUSH(parser->arena, &parser->open_braces, parser->token);
  else
    PUSH(parser->arena, &parser->open_brackets, parser->token);
}

void close_bracket(Parser *parser) {
  int *count = first_byte(parser->token) == '}' ? &parser->open_braces.count : &parser->open_brackets.count;
  *count -= *count > 0;
}

bool line_break_counts(const Parser *parser) { return !parser->open_brackets.count && !parser->in_header; }

static const char *without_underscores(Parser *parser, const char *digits) {
  char *kept = arena_alloc(parser->arena, strlen(digits) + 1), *end = kept;
  for (; *digits; digits++)
    if (*digits != '_') *end++ = *digits;
  return kept;
}

Ast *integer_literal(Parser *parser, const char *digits, int base) {
  digits = without_underscores(parser, digits);
  errno = 0;
  uint64_t value = strtoull(digits, NULL, base);
  if (errno) fail_at(parser->token, "this integer does not fit in 64 bits");
  if (base == 10 && value && digits[0] == '0')
    fail_at(parser->token, "an integer cannot start with 0; octal is written 0o17");
  return ast_new(parser, (Ast){.kind = AST_INTEGER, .location = parser->token, .integer = value});
}

Ast *real_literal(Parser *parser, const char *digits) {
  double value = strtod(without_underscores(parser, digits), NULL);
  return ast_new(parser, (Ast){.kind = AST_REAL, .location = parser->token, .real = value});
}

const char *string_literal(Parser *parser, const char *quoted, int length) {
  char *text = arena_alloc(parser->arena, (size_t)length), *end = text;
  for (int i = 1; i < length - 1; i++) {
    if (quoted[i] == '\\' && strchr("\\\"'", quoted[i + 1])) i++;
    *end++ = quoted[i];
  }
  return intern(parser->names, text);
}

// What word processors and web pages put in place of ASCII.
static const struct {
  const char *character, *name, *replacement;
} lookalikes[] = {
    {"\u2212", "a typographic minus sign (U+2212)", "'-'"},
    {"\u2010", "a typographic hyphen (U+2010)", "the minus sign '-'"},
    {"\u2011", "a non-breaking hyphen (U+2011)", "the minus sign '-'"},
    {"\u2013", "an en dash (U+2013)", "the minus sign '-'"},
    {"\u2014", "an em dash (U+2014)", "the minus sign '-'"},
    {"\u2018", "a typographic quote (U+2018)", "a straight quote"},
    {"\u2019", "a typographic quote (U+2019)", "a straight quote"},
    {"\u201c", "a typographic quote (U+201C)", "a straight quote"},
    {"\u201d", "a typographic quote (U+201D)", "a straight quote"},
    {"\u00a0", "a no-break space (U+00A0)", "a plain space"},
    {"\u200b", "a zero-width space (U+200B)", "nothing"},
    {"\ufeff", "a byte-order mark (U+FEFF)", "nothing"},
    {"\u00d7", "a multiplication sign (U+00D7)", "'*'"},
    {"\u2026", "an ellipsis (U+2026)", "'...'"},
    {"\u2192", "an arrow (U+2192)", "'->'"},
    {"\u2264", "a less-or-equal sign (U+2264)", "'<='"},
    {"\u2265", "a greater-or-equal sign (U+2265)", "'>='"},
};

void reject_character(Parser *parser, const char *character) {
  for (int i = 0; i < COUNT_OF(lookalikes); i++)
    if (strcmp(character, lookalikes[i].character) == 0)
      fail_at(parser->token, "this is %s; write %s in its place", lookalikes[i].name, lookalikes[i].replacement);
  unsigned char byte = (unsigned char)character[0];
  if (!byte) fail_at(parser->token, "the file holds a NUL byte, so it is UTF-16 or binary; save it as UTF-8");
  if (character[1])
    fail_at(parser->token, "'%s' is not ASCII, so it may stand only in comments and strings", character);
  if (byte >= 0x80) fail_at(parser->token, "the byte 0x%02x is not valid UTF-8; save the file as UTF-8", byte);
  if (byte < ' ' || byte == 0x7f) fail_at(parser->token, "unexpected control character 0x%02x", byte);
  if (byte == '!') fail_at(parser->token, "unexpected '!'; write 'not' for a condition, or '~' for a mask");
  if (byte == '?') fail_at(parser->token, "unexpected '?'; write where(condition, a, b)");
  fail_at(parser->token, "unexpected character '%s'", character);
}

Ast *ast_new(Parser *parser, Ast node) { return arena_copy(parser->arena, &node, sizeof node); }

Ast *ast_append(Parser *parser, Ast *list, Ast *item) {
  PUSH(parser->arena, &list->items, item);
  return list;
}

Location pointing_at(Location whole, Location part) {
  whole.line = part.line;
  whole.column = part.column;
  return whole;
}

Ast *make_call(Parser *parser, Ast *callee, Ast *arguments, Location whole) {
  if (callee->kind != AST_NAME && callee->kind != AST_ATTRIBUTE)
    fail_at(callee->location, "only a function's name can be called; is an operator or a comma missing?");
  Ast *call = ast_new(parser, *callee);
  call->kind = AST_CALL;
  call->items = arguments->items;
  call->location.stop = whole.stop;
  return call;
}

// The grammar reads `else` as a statement, so that it may start a line.
Ast *append_branch(Parser *parser, Ast *block, Ast *branch) {
  Ast *last = block->items.count ? block->items.items[block->items.count - 1] : NULL;
  if (!last || last->kind != AST_IF || !last->items.items[last->items.count - 1]->first)
    fail_at(branch->location, "this 'else' follows no 'if'");
  ast_append(parser, last, branch);
  return block;
}

static bool spells(Location token, const char *text) {
  size_t length = strlen(text);
  return token.source && (size_t)(token.stop - token.start) == length &&
         memcmp(token.source->text + token.start, text, length) == 0;
}

// Advice for the habits of Python and C.
static const char *syntax_hint(const Parser *parser) {
  Location token = parser->token, statement = parser->statement;
  bool in_body = parser->open_braces.count > 0;
  if (spells(token, ":") && parser->in_header && !parser->open_brackets.count)
    return "a block is written in braces, as in 'def f(x) { return x }'";
  if (spells(statement, "def") && !in_body && (spells(token, ":") || spells(token, "->")))
    return "a def takes no type annotations";
  if (spells(statement, "import") || spells(statement, "from"))
    return "an import names a file in quotes, at the top level; PyTorch's functions need none";
  if (spells(token, "//") || (spells(token, "/") && statement.start == token.start)) return "a comment starts with '#'";
  if (spells(statement, "while")) return "the only loop is 'for i in range(n) { }'";
  if (spells(statement, "assert")) return "state facts about sizes after 'where', in the fusion's header";
  if (in_body && (spells(statement, "const") || spells(statement, "def") || spells(statement, "fusion")))
    return "a const, def or fusion belongs at the top level; is a '}' missing?";
  if (spells(token, "&") && spells(parser->previous_token, "&")) return "write 'and' for conditions, or '&' for masks";
  if (spells(token, "|") && spells(parser->previous_token, "|")) return "write 'or' for conditions, or '|' for masks";
  if (spells(token, "=") && parser->in_header && !parser->open_brackets.count) return "equality is written '=='";
  if (in_body && statement.start == token.start && first_byte(token) && strchr("+-*/.@&|", first_byte(token)))
    return "to continue an expression on the next line, put it in parentheses";
  return NULL;
}

void reject_token(Parser *parser, const char *found, const char *expected) {
  Location token = parser->token;
  bool at_end = token.start == token.stop;
  if (at_end && parser->open_brackets.count) {
    Location bracket = parser->open_brackets.items[parser->open_brackets.count - 1];
    fail_at(bracket, "this '%c' is never closed", first_byte(bracket));
  }
  if (at_end && parser->open_braces.count)
    fail_at(parser->open_braces.items[parser->open_braces.count - 1], "this '{' is never closed");

  Text message = {.arena = parser->arena};
  if (expected)
    text_printf(&message, "expected %s, not ", expected);
  else
    text_printf(&message, "unexpected ");
  if (found)
    text_printf(&message, "%s", found);
  else
    text_printf(&message, "'%.*s'", token.stop - token.start, parser->source->text + token.start);
  const char *hint = syntax_hint(parser);
  if (hint) text_printf(&message, "; %s", hint);
  if (at_end && parser->previous_token.source) token = parser->previous_token;
  report_at(token, "error", "%s", text_string(&message));

  if (parser->open_brackets.count && !hint) {
    Location bracket = parser->open_brackets.items[parser->open_brackets.count - 1];
    if (bracket.line < token.line) report_at(bracket, "note", "this '%c' is still open", first_byte(bracket));
  }
  give_up(parser->source->diagnostics);
}
