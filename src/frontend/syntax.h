// What the lexer and the parser share.
#pragma once

#include "frontend/ast.h"

typedef struct {
  Arena *arena;
  Names *names;
  const Source *source;
  void *scanner;
  Ast *result;
  int first_token; // tells the grammar what to expect; 0 once it is delivered

  int offset, line, column; // of the next byte
  Location token, previous_token;
  VEC(Location) open_brackets; // ( and [
  VEC(Location) open_braces;
  bool at_statement_start;
  bool in_header;     // between `def`, `fusion`, `if`, `else` or `for` and its `{`
  bool awaits_facts;  // in a fusion's header, where `where` is a keyword
  Location statement; // its first token
} Parser;

// For the lexer.
void advance(Parser *parser, const char *text, int length);
void open_bracket(Parser *parser);
void close_bracket(Parser *parser);
bool line_break_counts(const Parser *parser);
Ast *integer_literal(Parser *parser, const char *digits, int base);
Ast *real_literal(Parser *parser, const char *digits);
const char *string_literal(Parser *parser, const char *quoted, int length);
_Noreturn void reject_character(Parser *parser, const char *character);

// For the parser.
Ast *ast_new(Parser *parser, Ast node);
Ast *ast_append(Parser *parser, Ast *list, Ast *item);
// The range `whole`, with the caret at `part`.
Location pointing_at(Location whole, Location part);
Ast *make_call(Parser *parser, Ast *callee, Ast *arguments, Location whole);
Ast *append_branch(Parser *parser, Ast *block, Ast *branch);
// `expected` describes what could have come, or is NULL.
_Noreturn void reject_token(Parser *parser, const char *found, const char *expected);
