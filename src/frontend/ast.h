// The syntax tree, and the parser that makes it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "frontend/names.h"
#include "support/diagnostics.h"

// Each comment says which members the kind uses.
typedef enum {
  AST_INTEGER, // integer
  AST_REAL,    // real
  AST_BOOLEAN, // integer
  AST_NONE,
  AST_ELLIPSIS,
  AST_STRING,        // text
  AST_NAME,          // text
  AST_TUPLE,         // (items)
  AST_LIST,          // [items]
  AST_COMPREHENSION, // [third for first in second], with an `if` for each of the items
  AST_SPREAD,        // *first
  AST_KEYWORD,       // text=first
  AST_SLICE,         // first:second:third, each of which may be NULL
  AST_UNARY,         // the built-in called `text`, of first
  AST_BINARY,        // first text second
  AST_COMPARISON,    // first, then items: each an AST_BINARY without its first
  AST_AND,           // first and second
  AST_OR,            // first or second
  AST_NOT,           // not first
  AST_CONDITIONAL,   // second if first else third
  AST_ATTRIBUTE,     // first.text
  AST_CALL,          // first.text(items), or text(items) when first is NULL
  AST_SUBSCRIPT,     // first[second]

  AST_BLOCK,     // items
  AST_ASSIGN,    // first = second, where second may be another assignment
  AST_AUGMENT,   // first text= second
  AST_RETURN,    // return first, which may be NULL
  AST_IF,        // items: an AST_BRANCH for the `if`, and for each `else`
  AST_BRANCH,    // the block second, under the condition first, which is NULL for a plain `else`
  AST_FOR,       // for first in second third
  AST_DISCARDED, // an expression, first, where a statement should be

  AST_IMPORT,    // import "text"
  AST_CONST,     // const text = first
  AST_DEF,       // def text(items) third; each item is an AST_KEYWORD, whose first is the default or NULL, or the
                 // AST_SPREAD `*text`, whose text may be NULL
  AST_FUSION,    // fusion text(items) -> first where second third; each fact is the first of an AST_KEYWORD
  AST_PARAMETER, // text: first second, the type's name and the shape. Either may be NULL.
} AstKind;

typedef struct Ast Ast;
struct Ast {
  AstKind kind;
  bool is_strided;
  Location location;
  const char *text; // interned
  union {
    uint64_t integer;
    double real;
  };
  Ast *first, *second, *third;
  VEC(Ast *) items;
};

// An AST_BLOCK of the file's items.
Ast *parse_file(Names *names, const Source *source);
// The same for some whole lines of a file.
Ast *parse_part(Names *names, Location part);
Ast *parse_expression(Names *names, const Source *source);
