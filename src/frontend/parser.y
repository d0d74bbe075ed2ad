/* The grammar: Python's expressions, in blocks with braces. */
%require "3.6"
%define api.pure full
%define api.location.type {Location}
%define api.token.prefix {TOKEN_}
%define parse.error custom
%define parse.lac full
%locations
%param {Parser *parser}
%expect 0

%code requires {
#include "frontend/syntax.h"
}

%code provides {
void start_scanner(Parser *parser, int stop);
int next_token(YYSTYPE *value, Location *location, Parser *parser);
}

%code {
#include <string.h>

#include "frontend/bounds.h"
#include "support/text.h"

#define yylex next_token
// Errors leave by longjmp, so the parser's stack never moves to the heap.
#define YYINITDEPTH (5 * MAX_BRACKET_DEPTH)
#define YYMAXDEPTH YYINITDEPTH
#define YYLLOC_DEFAULT(whole, parts, count)                                                                            \
  do {                                                                                                                 \
    (whole) = YYRHSLOC(parts, (count) ? 1 : 0);                                                                        \
    (whole).stop = YYRHSLOC(parts, count).stop;                                                                        \
  } while (0)

#define NODE(node_kind, ...) ast_new(parser, (Ast){.kind = AST_##node_kind, .location = __VA_ARGS__})
#define APPEND(list, item) ast_append(parser, list, item)
#define BINARY(whole, at, left, symbol, right)                                                                         \
  NODE(BINARY, pointing_at(whole, at), .text = (symbol), .first = (left), .second = (right))
#define NAMED(spelling) intern(parser->names, spelling)

// Syntax errors are reported below, which leaves only a full stack.
static void yyerror(const Location *location, Parser *parser, const char *message) {
  (void)location;
  (void)message;
  fail_at(parser->token, "this expression is nested too deeply");
}
}

%initial-action { @$ = (Location){.source = parser->source, .line = 1, .column = 1}; }

%union {
  Ast *node;
  const char *text;
}

%token START_FILE START_EXPRESSION
%token NEWLINE "the end of the line"
%token IMPORT "'import'" CONST "'const'" DEF "'def'" FUSION "'fusion'" WHERE "'where'" RETURN "'return'" PASS "'pass'"
%token IF "'if'" ELIF "'elif'" ELSE "'else'" FOR "'for'" IN "'in'" IS "'is'" AND "'and'" OR "'or'" NOT "'not'"
%token TRUE "'True'" FALSE "'False'" NONE "'None'" ARROW "'->'" ELLIPSIS "'...'"
%token <node> NUMBER "a number"
%token <text> NAME "a name" STRING "a string" AUGMENT "an assignment" COMPARE "a comparison"
%token <text> SHIFT DIVIDE POWER '+' '-' '*' '&' '|' '^' '~'

%type <node> items import_or_const function defaults default_list default parameters parameter_list parameter type
%type <node> shape facts fact_list block statements simple assigned compound branch targets target_list
%type <node> tuple expression logic comparison link arithmetic primary atom elements element_list element
%type <node> comprehension arguments argument_list argument subscript subscript_list index bound
%type <text> comparator dotted

%left OR
%left AND
%precedence NOT
%left '|'
%left '^'
%left '&'
%left SHIFT
%left '+' '-'
%left '*' DIVIDE
%precedence UNARY
%right POWER

%%

start
  : START_FILE items                    { parser->result = $2; }
  | START_FILE items import_or_const    { parser->result = APPEND($2, $3); }
  | START_EXPRESSION expression         { parser->result = $2; }
  ;

separator : NEWLINE | ';' ;
optional_comma : %empty | ',' ;

items
  : %empty                              { $$ = NODE(BLOCK, @$); }
  | items separator
  | items import_or_const separator     { $$ = APPEND($1, $2); }
  | items function                      { $$ = APPEND($1, $2); }
  ;

import_or_const
  : IMPORT STRING                       { $$ = NODE(IMPORT, @2, .text = $2); }
  | CONST NAME '=' expression           { $$ = NODE(CONST, @2, .text = $2, .first = $4); }
  ;

function
  : DEF dotted '(' defaults ')' block   { $$ = NODE(DEF, @2, .text = $2, .items = $4->items, .third = $6); }
  | FUSION NAME '(' parameters ')' ARROW '(' parameters ')' facts block
      { $$ = NODE(FUSION, @2, .text = $2, .items = $4->items, .first = $8, .second = $10, .third = $11); }
  ;

/* Only the prelude's defs have a module's name before their own. */
dotted
  : NAME
  | dotted '.' NAME                     { $$ = NAMED(arena_printf(parser->arena, "%s.%s", $1, $3)); }
  ;

defaults
  : %empty                              { $$ = NODE(TUPLE, @$); }
  | default_list optional_comma
  ;

default_list
  : default                             { $$ = APPEND(NODE(TUPLE, @$), $1); }
  | default_list ',' default            { $$ = APPEND($1, $3); }
  ;

default
  : NAME                                { $$ = NODE(KEYWORD, @1, .text = $1); }
  | NAME '=' expression                 { $$ = NODE(KEYWORD, @1, .text = $1, .first = $3); }
  | '*' NAME                            { $$ = NODE(SPREAD, @2, .text = $2); }
  | '*'                                 { $$ = NODE(SPREAD, @1); }
  ;

parameters
  : %empty                              { $$ = NODE(TUPLE, @$); }
  | parameter_list optional_comma
  ;

parameter_list
  : parameter                           { $$ = APPEND(NODE(TUPLE, @$), $1); }
  | parameter_list ',' parameter        { $$ = APPEND($1, $3); }
  ;

parameter
  : NAME                                { $$ = NODE(PARAMETER, @1, .text = $1); }
  | NAME ':' type shape                 { $$ = NODE(PARAMETER, @1, .text = $1, .first = $3, .second = $4); }
  | NAME ':' NAME type shape
      {
        if ($3 != NAMED("strided")) fail_at(@3, "only 'strided' may stand before a type; is a comma missing?");
        $$ = NODE(PARAMETER, @1, .text = $1, .first = $4, .second = $5, .is_strided = true);
      }
  ;

type
  : NAME                                { $$ = NODE(NAME, @1, .text = $1); }
  | type '.' NAME                       { $$ = NODE(ATTRIBUTE, @3, .text = $3, .first = $1); }
  ;

shape
  : %empty                              { $$ = NULL; }
  | '[' elements ']'                    { $$ = NODE(TUPLE, @$, .items = $2->items); }
  ;

facts
  : %empty                              { $$ = NODE(TUPLE, @$); }
  | WHERE fact_list optional_comma      { $$ = $2; }
  ;

fact_list
  : expression                          { $$ = APPEND(NODE(TUPLE, @$), NODE(KEYWORD, @1, .first = $1)); }
  | fact_list ',' expression            { $$ = APPEND($1, NODE(KEYWORD, @3, .first = $3)); }
  ;

block
  : '{' statements '}'                  { $$ = $2; $$->location = @$; }
  | '{' statements simple '}'           { $$ = APPEND($2, $3); $$->location = @$; }
  ;

statements
  : %empty                              { $$ = NODE(BLOCK, @$); }
  | statements separator
  | statements simple separator         { $$ = APPEND($1, $2); }
  | statements compound                 { $$ = APPEND($1, $2); }
  | statements branch                   { $$ = append_branch(parser, $1, $2); }
  ;

simple
  : tuple '=' assigned                  { $$ = NODE(ASSIGN, pointing_at(@$, @2), .first = $1, .second = $3); }
  | tuple AUGMENT tuple
      { $$ = NODE(AUGMENT, pointing_at(@$, @2), .first = $1, .text = $2, .second = $3); }
  | RETURN tuple                        { $$ = NODE(RETURN, @$, .first = $2); }
  | RETURN                              { $$ = NODE(RETURN, @$); }
  | PASS                                { $$ = NODE(BLOCK, @$); }
  | tuple                               { $$ = NODE(DISCARDED, @$, .first = $1); }
  ;

assigned
  : tuple
  | tuple '=' assigned                  { $$ = NODE(ASSIGN, pointing_at(@$, @2), .first = $1, .second = $3); }
  ;

compound
  : IF expression block                 { $$ = APPEND(NODE(IF, @1), NODE(BRANCH, @1, .first = $2, .second = $3)); }
  | FOR targets IN tuple block          { $$ = NODE(FOR, @1, .first = $2, .second = $4, .third = $5); }
  ;

branch
  : ELSE block                          { $$ = NODE(BRANCH, @1, .second = $2); }
  | ELSE IF expression block            { $$ = NODE(BRANCH, @1, .first = $3, .second = $4); }
  | ELIF expression block               { $$ = NODE(BRANCH, @1, .first = $2, .second = $3); }
  ;

targets : atom | target_list ;

target_list
  : atom ',' atom                       { $$ = APPEND(APPEND(NODE(TUPLE, @$), $1), $3); }
  | target_list ',' atom                { $$ = APPEND($1, $3); }
  ;

/* An expression, or a tuple without its parentheses. */
tuple
  : expression
  | element_list ','                    { $$ = NODE(TUPLE, @$, .items = $1->items); }
  | element_list ',' element            { $$ = NODE(TUPLE, @$, .items = APPEND($1, $3)->items); }
  ;

elements
  : %empty                              { $$ = NODE(TUPLE, @$); }
  | element_list optional_comma
  ;

element_list
  : element                             { $$ = APPEND(NODE(TUPLE, @$), $1); }
  | element_list ',' element            { $$ = APPEND($1, $3); }
  ;

element
  : expression
  | '*' arithmetic                      { $$ = NODE(SPREAD, @$, .first = $2); }
  ;

expression
  : logic
  | logic IF logic ELSE expression      { $$ = NODE(CONDITIONAL, @$, .first = $3, .second = $1, .third = $5); }
  ;

logic
  : arithmetic
  | comparison                          { $$ = $1; $$->location = @$; }
  | logic OR logic                      { $$ = NODE(OR, pointing_at(@$, @2), .first = $1, .second = $3); }
  | logic AND logic                     { $$ = NODE(AND, pointing_at(@$, @2), .first = $1, .second = $3); }
  | NOT logic                           { $$ = NODE(NOT, @$, .first = $2); }
  ;

comparison
  : arithmetic link                     { $$ = APPEND(NODE(COMPARISON, @$, .first = $1), $2); }
  | comparison link                     { $$ = APPEND($1, $2); }
  ;

link : comparator arithmetic            { $$ = NODE(BINARY, @$, .text = $1, .second = $2); } ;

comparator
  : COMPARE
  | IS                                  { $$ = NAMED("is"); }
  | IS NOT                              { $$ = NAMED("is not"); }
  | IN                                  { $$ = NAMED("in"); }
  | NOT IN                              { $$ = NAMED("not in"); }
  ;

arithmetic
  : primary
  | arithmetic '|' arithmetic           { $$ = BINARY(@$, @2, $1, $2, $3); }
  | arithmetic '^' arithmetic           { $$ = BINARY(@$, @2, $1, $2, $3); }
  | arithmetic '&' arithmetic           { $$ = BINARY(@$, @2, $1, $2, $3); }
  | arithmetic SHIFT arithmetic         { $$ = BINARY(@$, @2, $1, $2, $3); }
  | arithmetic '+' arithmetic           { $$ = BINARY(@$, @2, $1, $2, $3); }
  | arithmetic '-' arithmetic           { $$ = BINARY(@$, @2, $1, $2, $3); }
  | arithmetic '*' arithmetic           { $$ = BINARY(@$, @2, $1, $2, $3); }
  | arithmetic DIVIDE arithmetic        { $$ = BINARY(@$, @2, $1, $2, $3); }
  | arithmetic POWER arithmetic         { $$ = BINARY(@$, @2, $1, $2, $3); }
  | '-' arithmetic %prec UNARY          { $$ = NODE(UNARY, @$, .text = NAMED("neg"), .first = $2); }
  | '+' arithmetic %prec UNARY          { $$ = NODE(UNARY, @$, .text = NAMED("positive"), .first = $2); }
  | '~' arithmetic %prec UNARY          { $$ = NODE(UNARY, @$, .text = $1, .first = $2); }
  ;

primary
  : atom
  | primary '.' NAME                    { $$ = NODE(ATTRIBUTE, @3, .text = $3, .first = $1); }
  | primary '(' arguments ')'           { $$ = make_call(parser, $1, $3, @$); }
  | primary '[' subscript ']'           { $$ = NODE(SUBSCRIPT, pointing_at(@$, @2), .first = $1, .second = $3); }
  ;

atom
  : NUMBER
  | NAME                                { $$ = NODE(NAME, @$, .text = $1); }
  | STRING                              { $$ = NODE(STRING, @$, .text = $1); }
  | TRUE                                { $$ = NODE(BOOLEAN, @$, .integer = 1); }
  | FALSE                               { $$ = NODE(BOOLEAN, @$, .integer = 0); }
  | NONE                                { $$ = NODE(NONE, @$); }
  | ELLIPSIS                            { $$ = NODE(ELLIPSIS, @$); }
  | '(' ')'                             { $$ = NODE(TUPLE, @$); }
  | '(' tuple ')'                       { $$ = $2; }
  | '(' comprehension ')'               { $$ = $2; }
  | '[' elements ']'                    { $$ = NODE(LIST, @$, .items = $2->items); }
  | '[' comprehension ']'               { $$ = $2; }
  ;

comprehension
  : expression FOR targets IN logic     { $$ = NODE(COMPREHENSION, @$, .first = $3, .second = $5, .third = $1); }
  | comprehension IF logic              { $$ = APPEND($1, $3); }
  ;

arguments
  : %empty                              { $$ = NODE(TUPLE, @$); }
  | argument_list optional_comma
  | comprehension                       { $$ = APPEND(NODE(TUPLE, @$), $1); }
  ;

argument_list
  : argument                            { $$ = APPEND(NODE(TUPLE, @$), $1); }
  | argument_list ',' argument          { $$ = APPEND($1, $3); }
  ;

argument
  : element
  | NAME '=' expression                 { $$ = NODE(KEYWORD, @1, .text = $1, .first = $3); }
  ;

subscript
  : index
  | subscript_list ','
  | subscript_list ',' index            { $$ = APPEND($1, $3); }
  ;

subscript_list
  : index                               { $$ = APPEND(NODE(TUPLE, @$), $1); }
  | subscript_list ',' index            { $$ = APPEND($1, $3); }
  ;

index
  : expression
  | bound ':' bound                     { $$ = NODE(SLICE, @2, .first = $1, .second = $3); }
  | bound ':' bound ':' bound           { $$ = NODE(SLICE, @2, .first = $1, .second = $3, .third = $5); }
  ;

bound
  : %empty                              { $$ = NULL; }
  | expression
  ;

%%

static bool continues_expression(yysymbol_kind_t symbol) {
  return (symbol >= YYSYMBOL_AUGMENT && symbol <= YYSYMBOL_POWER) || symbol == YYSYMBOL_IF ||
         (symbol >= YYSYMBOL_IN && symbol <= YYSYMBOL_NOT) ||
         (yysymbol_name(symbol)[0] == '\'' && strchr("+-*&|^.([", yysymbol_name(symbol)[1]));
}

// Sums up the many tokens that start or continue an expression.
static const char *describe_expected(Parser *parser, const yysymbol_kind_t *symbols, int count) {
  bool after_operand = false;
  for (int i = 0; i < count; i++) {
    if (symbols[i] == YYSYMBOL_RETURN) return "a statement";
    if (symbols[i] == YYSYMBOL_FUSION) return "'import', 'const', 'def' or 'fusion'";
    after_operand |= symbols[i] == YYSYMBOL_POWER;
  }
  VEC(const char *) choices = {0};
  if (after_operand) PUSH(parser->arena, &choices, "an operator");
  for (int i = 0; i < count; i++) {
    if (symbols[i] == YYSYMBOL_NUMBER) return "an expression";
    bool is_obscure = symbols[i] == YYSYMBOL_FOR || symbols[i] == YYSYMBOL_YYEOF || yysymbol_name(symbols[i])[1] == ';';
    if (!is_obscure && !(after_operand && continues_expression(symbols[i])))
      PUSH(parser->arena, &choices, yysymbol_name(symbols[i]));
  }
  if (!choices.count || choices.count > 4) return NULL;
  Text text = {.arena = parser->arena};
  for (int i = 0; i < choices.count; i++)
    text_printf(&text, "%s%s", i == 0 ? "" : i == choices.count - 1 ? " or " : ", ", choices.items[i]);
  return text_string(&text);
}

static int yyreport_syntax_error(const yypcontext_t *context, Parser *parser) {
  yysymbol_kind_t expected[YYNTOKENS], found = yypcontext_token(context);
  int count = yypcontext_expected_tokens(context, expected, YYNTOKENS);
  const char *unprintable = found == YYSYMBOL_YYEOF     ? "the end of the text"
                            : found == YYSYMBOL_NEWLINE ? yysymbol_name(found)
                                                        : NULL;
  reject_token(parser, unprintable, describe_expected(parser, expected, count));
}

static Location whole_of(const Source *source) { return (Location){source, 1, 1, 0, (int)source->length}; }

static Ast *parse(Names *names, Location part, int first_token) {
  Parser parser = {.arena = names->arena,
                   .names = names,
                   .source = part.source,
                   .first_token = first_token,
                   .offset = part.start,
                   .line = part.line,
                   .column = 1,
                   .at_statement_start = first_token == TOKEN_START_FILE,
                   .in_header = first_token == TOKEN_START_EXPRESSION};
  start_scanner(&parser, part.stop);
  yyparse(&parser);
  return parser.result;
}

Ast *parse_file(Names *names, const Source *source) { return parse_part(names, whole_of(source)); }
Ast *parse_part(Names *names, Location part) { return parse(names, part, TOKEN_START_FILE); }

Ast *parse_expression(Names *names, const Source *source) {
  return parse(names, whole_of(source), TOKEN_START_EXPRESSION);
}
