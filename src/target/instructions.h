// What operations cost on the GPU.
#pragma once

#include "ir/expr.h"

// An H100 can issue this many while it moves one byte to or from memory.
enum { INSTRUCTIONS_PER_BYTE = 10 };

// For one element, as the device helpers compute it.
int instructions_of(Op op);
// The same, for the cheaper form that an operation may be marked with.
int instructions_for(const Expr *e);
// Those of them that run on the special function unit, conversions between floats and integers included.
int specials_of(const Expr *e);
// Whether a value that takes so many instructions, and has so many users after a reduction, is worth its registers.
bool is_worth_keeping(int instructions, int uses);
