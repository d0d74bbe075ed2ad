// A long choice among constants by one integer, such as a code's level, is a read from a table.
#pragma once

#include "passes/index/lowering.h"

// The table's element that `choice` stands for, or NULL. A new table joins the builder's.
Expr *as_table_read(KernelBuilder *builder, Expr *choice);
