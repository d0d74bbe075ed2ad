/* Tokens. Errors leave by longjmp, so the scanner's memory comes from the arena. */
%option reentrant bison-bridge noyywrap nounput noinput never-interactive nodefault 8bit warn
%option noyyalloc noyyrealloc noyyfree
%option extra-type="Parser *"

%top{
#include "parser.h"
}

%{
#include <assert.h>

#define YY_DECL static int scan(YYSTYPE *yylval_param, yyscan_t yyscanner)
#define YY_USER_ACTION advance(yyextra, yytext, yyleng);
#define WITH_TEXT(token) (yylval->text = intern(yyextra->names, yytext), token)
#define KEYWORD_IF(condition, token) ((condition) ? (token) : WITH_TEXT(TOKEN_NAME))
#define STARTS_ITEM (yyextra->at_statement_start && !yyextra->open_braces.count)
#define FOLLOWS_SIGNATURE \
  (yyextra->awaits_facts && !yyextra->open_brackets.count && yyextra->previous_token.start != yyextra->statement.start)
%}

digits    [0-9](_?[0-9])*
exponent  [eE][-+]?{digits}
real      ({digits}?"."{digits}|{digits}"."){exponent}?|{digits}{exponent}
name      [A-Za-z_][A-Za-z0-9_]*
newline   \r\n|\n|\r
tail      [\x80-\xbf]
three     \xe0[\xa0-\xbf]{tail}|[\xe1-\xec\xee\xef]{tail}{2}|\xed[\x80-\x9f]{tail}
four      \xf0[\x90-\xbf]{tail}{2}|[\xf1-\xf3]{tail}{3}|\xf4[\x80-\x8f]{tail}{2}
non_ascii [\xc2-\xdf]{tail}|{three}|{four}
operator  [-+*/%@&|^]|"**"|"//"|"<<"|">>"

%%

[ \t\f]+|\\{newline}                    {}
"#"([^\0\r\n\x80-\xff]|{non_ascii})*    {}
{newline}                               { if (line_break_counts(yyextra)) return TOKEN_NEWLINE; }
\xef\xbb\xbf                            { if (yyextra->token.start) reject_character(yyextra, yytext);
                                          yyextra->column = 1; }
\xff\xfe|\xfe\xff                       { fail_at(yyextra->token, "the file is UTF-16; save it as UTF-8"); }
\xff\xfe\0\0|\0\0\xfe\xff               { fail_at(yyextra->token, "the file is UTF-32; save it as UTF-8"); }
[ -~\t\r\n]\0                          { reject_character(yyextra, ""); }

"const"     { return KEYWORD_IF(STARTS_ITEM, TOKEN_CONST); }
"fusion"    { return KEYWORD_IF(STARTS_ITEM, TOKEN_FUSION); }
"where"     { return KEYWORD_IF(FOLLOWS_SIGNATURE, TOKEN_WHERE); }
"import"    { return TOKEN_IMPORT; }
"def"       { return TOKEN_DEF; }
"return"    { return TOKEN_RETURN; }
"pass"      { return TOKEN_PASS; }
"if"        { return TOKEN_IF; }
"elif"      { return TOKEN_ELIF; }
"else"      { return TOKEN_ELSE; }
"for"       { return TOKEN_FOR; }
"in"        { return TOKEN_IN; }
"is"        { return TOKEN_IS; }
"and"       { return TOKEN_AND; }
"or"        { return TOKEN_OR; }
"not"       { return TOKEN_NOT; }
"True"      { return TOKEN_TRUE; }
"False"     { return TOKEN_FALSE; }
"None"      { return TOKEN_NONE; }
{name}      { return WITH_TEXT(TOKEN_NAME); }

{digits}                { yylval->node = integer_literal(yyextra, yytext, 10); return TOKEN_NUMBER; }
0[xX](_?[0-9a-fA-F])+   { yylval->node = integer_literal(yyextra, yytext + 2, 16); return TOKEN_NUMBER; }
0[oO](_?[0-7])+         { yylval->node = integer_literal(yyextra, yytext + 2, 8); return TOKEN_NUMBER; }
0[bB](_?[01])+          { yylval->node = integer_literal(yyextra, yytext + 2, 2); return TOKEN_NUMBER; }
{real}                  { yylval->node = real_literal(yyextra, yytext); return TOKEN_NUMBER; }
({digits}|{real}){name} { fail_at(yyextra->token, "malformed number; numbers are spelled as in Python, with no suffix"); }

\"\"\"|'''              { fail_at(yyextra->token, "there are no docstrings; a comment starts with '#'"); }
\"([^\0\r\n\\"\x80-\xff]|{non_ascii}|\\[ -~])*\" |
'([^\0\r\n\\'\x80-\xff]|{non_ascii}|\\[ -~])*' { yylval->text = string_literal(yyextra, yytext, yyleng);
                                                 return TOKEN_STRING; }
["']                    { fail_at(yyextra->token, "this string has no closing straight quote on its line"); }

{operator}"="           { yytext[yyleng - 1] = '\0'; return WITH_TEXT(TOKEN_AUGMENT); }
[<>]=?|[=!]=            { return WITH_TEXT(TOKEN_COMPARE); }
"<<"|">>"               { return WITH_TEXT(TOKEN_SHIFT); }
[/%@]|"//"              { return WITH_TEXT(TOKEN_DIVIDE); }
"**"                    { return WITH_TEXT(TOKEN_POWER); }
[-+*&|^~]               { return WITH_TEXT(yytext[0]); }
"->"                    { return TOKEN_ARROW; }
"..."                   { return TOKEN_ELLIPSIS; }
[(\[{]                  { open_bracket(yyextra); return yytext[0]; }
[)\]}]                  { close_bracket(yyextra); return yytext[0]; }
[,:;.=]                 { return yytext[0]; }

{non_ascii}|.           { reject_character(yyextra, yytext); }
<<EOF>>                 { advance(yyextra, "", 0); return TOKEN_YYEOF; }

%%

// flex asks for its own state before it can hold the parser, but passes a stand-in that does.
void *yyalloc(yy_size_t size, yyscan_t scanner) { return arena_alloc(yyget_extra(scanner)->arena, size); }

// The whole source is one buffer, which never grows.
void *yyrealloc(void *memory, yy_size_t size, yyscan_t scanner) {
  assert(!memory);
  (void)memory;
  return yyalloc(size, scanner);
}

void yyfree(void *memory, yyscan_t scanner) {
  (void)memory;
  (void)scanner;
}

void start_scanner(Parser *parser, int stop) {
  yylex_init_extra(parser, &parser->scanner);
  yy_scan_bytes(parser->source->text + parser->offset, stop - parser->offset, parser->scanner);
}

static bool starts_header(int token) {
  return token == TOKEN_DEF || token == TOKEN_FUSION || token == TOKEN_IF || token == TOKEN_ELIF ||
         token == TOKEN_ELSE || token == TOKEN_FOR;
}

// Follows statements and headers, which decide what a line break and a contextual keyword mean.
int next_token(YYSTYPE *value, Location *location, Parser *parser) {
  int token = parser->first_token;
  parser->first_token = 0;
  if (token) return token;

  if (!parser->at_statement_start) parser->previous_token = parser->token;
  token = scan(value, parser->scanner);
  *location = parser->token;
  if (parser->at_statement_start) {
    parser->statement = parser->token;
    parser->in_header = starts_header(token);
    parser->awaits_facts = token == TOKEN_FUSION;
  }
  if (token == TOKEN_WHERE || token == '{') parser->awaits_facts = false;
  if (token == '{') parser->in_header = false;
  parser->at_statement_start = token == TOKEN_NEWLINE || token == ';' || token == '{' || token == '}';
  return token;
}
