// Matrix products.
#pragma once

#include "frontend/value.h"

// Rounds below the views, so that what is stored for a product is narrow, and is not its repeated heads or its patches.
const Value *rounded_operand(Context *c, const Value *operand, Type storage);
