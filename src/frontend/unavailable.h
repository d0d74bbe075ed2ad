// What PyTorch has and the language cannot have, with the usual way round.
#pragma once

#include <stdbool.h>

// Whether the name is among the words of the list, each of which has a space on both sides.
bool is_listed(const char *list, const char *name);
// Why there is no such function, or NULL. The name may start with a module's, as `linalg.svd` does.
const char *why_unavailable(const char *name);
