// The host functions of one fusion, in C++, and the helpers from `host/*.cuh` that they use.
#pragma once

#include "backend/backend.h"
#include "backend/identifiers.h"

void print_launcher(Text *out, const Unit *unit, const Fusion *fusion);
// Marks the names that `print_launcher` defines.
void take_launcher_names(Names *names, const Fusion *fusion);
bool fusion_has_product(const Fusion *fusion);

// Prints each helper that `code` needs.
void print_host_helpers(Text *out, const char *code);
void reserve_host_helpers(Names *names);
