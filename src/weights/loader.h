// What `--loader` adds to the header: the safetensors reader, and a function for each fusion that binds its weights.
#pragma once

#include "backend/backend.h"

void print_weights_loader(Text *out, const Unit *unit);
