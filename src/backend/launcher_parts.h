// The bodies of the launcher's two main functions.
#pragma once

#include "backend/host_scope.h"

// `_measure`: checks the sizes, and reports the outputs' shapes and the workspace's size.
void print_measuring(Scope *scope);
// The checks that need more than sizes and integer scalars.
void print_argument_checks(Scope *scope);
// Picks a variant and launches its steps.
void print_variants(Scope *scope, const Plan *plan);
// Refuses unless each of the integers fits the C++ type.
void print_overflow_check(Scope *scope, const char *type, ExprList values);
