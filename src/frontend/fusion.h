// One fusion's signature and body, as a graph.
#pragma once

#include "frontend/library.h"

// Adds the name of each --bind that applied to `used_binds`, and each name that could be bound to `bindable`.
Graph *build_fusion(Library *library, const Ast *fusion, Map *used_binds, StringList *bindable);
