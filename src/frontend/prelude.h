// The functions that are written in the language, in prelude/. A def is parsed when it is first called.
#pragma once

#include "frontend/library.h"
#include "frontend/value.h"

// Notes the name and the place of each def. It starts a line, and its text runs to the next one.
void index_prelude(Library *library);
// NULL where there is none. The name is interned, and may start with a module's, as `linalg.norm` does.
const Ast *prelude_def(Library *library, const char *name);
// call.c: inlines a def that exists, with positional arguments.
const Value *call_prelude(Context *c, const char *name, int count, const Value **arguments);
