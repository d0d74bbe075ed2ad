// The definitions in `device/*.cuh`, of which a generated file holds only those that it uses.
#pragma once

#include "backend/identifiers.h"
#include "support/text.h"

// Prints each helper that `code` names, and those that they name, in the order of their files.
void print_device_helpers(Text *out, const char *code);
// The names of the helpers, and of the functions of CUDA's that expressions call.
Names device_names(Arena *arena);

// The same, for any text that is written by the helpers' rule.
void print_definitions(Text *out, const char *library, const char *code);
void reserve_defined_names(Names *names, const char *library);
