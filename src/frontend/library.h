// A source file with its imports, parsed, and the prelude: every name that a fusion can refer to.
#pragma once

#include "frontend/ast.h"
#include "frontend/frontend.h"

typedef VEC(const Ast *) AstList;

typedef struct Library Library;
struct Library {
  Arena *arena;
  const FrontendOptions *options;
  Names names;
  const Source *prelude;
  StringList files_read;
  size_t source_bytes;
  int work; // steps spent so far

  // By interned name. The lists give their order.
  Map constants, defs, fusions_by_name;
  Map prelude_defs; // see prelude.h
  Map builtins;     // name -> Builtin
  Map signatures;   // a Builtin or a def's Ast -> Signature
  Map overrides;    // a const's name -> the Ast of its -D value
  AstList constant_list, def_list, fusions;
  StringList builtin_names; // those of the prelude too
};

// Holds the prelude and the built-in functions.
Library *library_new(const FrontendOptions *options);
// Adds a file and what it imports, then applies the -D options.
void library_load(Library *library, const char *path);

// Text from the command line, which errors show under the name `label`.
const Source *text_source(const Library *library, const char *label, const char *text);
// An error that belongs to no line of a file.
Location command_line(const Library *library);
