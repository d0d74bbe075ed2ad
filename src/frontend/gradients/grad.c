// The operations that are about gradients.
#include "frontend/ops/builtin.h"

static const Value *run_detach(Context *c, const Call *call) { return input_of(c, call); }

const Builtin gradient_builtins[] = {
    {"detach", "input", run_detach, 0, ALIASES},
    {0},
};
