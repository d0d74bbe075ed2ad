// A layout says who holds each element of a tile.
//
// Five units have numbers: a thread's registers, a block's threads (32 lanes to a warp), the blocks, the steps of a
// loop, and the places in shared memory. A layout cuts those numbers into mixed-radix digits, and gives each digit to
// one axis of the tile. An axis is written with its fastest digit first, and `thread/4:8` is the digit `thread / 4 %
// 8`.
//
// Four threads load vectors of two elements, twice:        x: register:2 thread:4 register/2:2
//
//   x           0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15
//   thread      0  0  1  1  2  2  3  3  0  0  1  1  2  2  3  3
//   register    0  1  0  1  0  1  0  1  2  3  2  3  2  3  2  3
//
// The sums of one mma.sync, as thread.register:            row: thread/4:8 register/2:2    column: register:2 thread:4
//
//   column      0    1    2    3    4    5    6    7
//   row 0      0.0  0.1  1.0  1.1  2.0  2.1  3.0  3.1
//   row 1      4.0  4.1  5.0  5.1  6.0  6.1  7.0  7.1
//   row 8      0.2  0.3  1.2  1.3  2.2  2.3  3.2  3.3
//
// Shared memory has banks, and a column should not lie in one of them. Either rows are padded, by a stride that leaves
// gaps, or a digit is swizzled: XORed with the row. The places of the elements are then:
//
//   x: memory:4  y: memory/5:4             x: memory:4^y  y: memory/4:4
//
//    0  1  2  3                             0  1  2  3
//    5  6  7  8                             5  4  7  6
//   10 11 12 13                            10 11  8  9
//
// Sizes and strides are expressions, since the launcher may choose them, and need not be powers of two.
#pragma once

#include "ir/expr.h"

enum { WARP = 32, VECTOR_BYTES = 16, NO_AXIS = -1 };

typedef enum { UNIT_REGISTER, UNIT_THREAD, UNIT_BLOCK, UNIT_STEP, UNIT_MEMORY, UNIT_COUNT } LayoutUnit;

// It is `number / unit_stride % size` of its unit's number, and adds that times `axis_stride` to its axis.
typedef struct {
  int axis; // with NO_AXIS, its values hold copies
  LayoutUnit unit;
  Expr *size, *unit_stride, *axis_stride;
  bool is_swizzled; // in memory it is XORed with the coordinate on axis 1
} LayoutDigit;

typedef struct {
  Pool *pool;
  VEC(const char *) axes;
  VEC(LayoutDigit) digits;       // those of one unit are in order, fastest first
  int flipped_axis, flipped_bit; // the coordinate on that axis is XORed with this
} Layout;

// A number for each unit. NULL counts as 0.
typedef struct {
  Expr *of[UNIT_COUNT];
} Holder;

// `second_axis` may be NULL, and `first_axis` too.
Layout *layout_new(Pool *pool, const char *first_axis, const char *second_axis);
// Adds the next slower digit of both the axis and the unit. Its strides may be changed until another is added.
LayoutDigit *layout_add_sized(Layout *layout, int axis, LayoutUnit unit, Expr *size);
LayoutDigit *layout_add(Layout *layout, int axis, LayoutUnit unit, int size);
// One axis alone, with its registers numbered anew.
Layout *layout_along(const Layout *layout, int axis);

// The first digit of this unit on the axis, or NULL.
const LayoutDigit *layout_digit(const Layout *layout, int axis, LayoutUnit unit);
// How many numbers of the unit it takes.
Expr *layout_count(const Layout *layout, LayoutUnit unit);
// A digit's value in its unit's number. The slowest digit takes all that is left of the number.
Expr *layout_digit_value(const Layout *layout, const LayoutDigit *digit, Expr *number);
Expr *layout_coordinate(const Layout *layout, int axis, Holder holder);
// The inverse: the number, of this unit, that holds the element with one coordinate for each axis.
Expr *layout_number(const Layout *layout, LayoutUnit unit, Expr *const *coordinates);

// As above. A size or a stride that takes a formula is a `?`.
const char *layout_string(const Layout *layout);
