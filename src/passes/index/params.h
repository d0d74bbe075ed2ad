// A kernel's parameters, and the limits that the guard puts on them.
#pragma once

#include "passes/index/lowering.h"

enum { GUARDED = 1 << 30 };

// A host value, simplified, with what the scheduler defined later filled in.
Expr *on_host(KernelBuilder *builder, Expr *e);
// Whether a host value is known to be within `GUARDED` of 0. Any variant but the last makes it so, by its guard.
bool fits_32_bits(KernelBuilder *builder, Expr *e);
// A product of sizes passes that in tensors that people have, which should not lose their fast variant for it.
bool may_be_huge(KernelBuilder *builder, Expr *e);

Expr *pointer_to(KernelBuilder *builder, const Buffer *buffer, bool is_written);
// Where the buffer starts, as the launcher computes it.
Expr *address_of(KernelBuilder *builder, const Buffer *buffer);
// `name` may be NULL.
Expr *scalar_param(KernelBuilder *builder, Expr *value, Type type, const char *name);
// Gives a host value the name that its parameter gets unless a short formula spells it.
void name_role(KernelBuilder *builder, Expr *value, const char *role);
// That formula, as `N_over_8` for `N // 8`, or else the role, or NULL.
const char *param_name(KernelBuilder *builder, Expr *value);
