// Layouts hold what the hardware's do, and a conversion's plan moves each element where it belongs.
#include <stdio.h>
#include <string.h>

#include "ir/evaluate.h"
#include "ir/region_layout.h"
#include "ir/tile_layout.h"

enum { MOST_ELEMENTS = 1 << 12, BANKS = 32, RANDOM_PAIRS = 300 };

static Pool *pool;
static int failures;

#define EXPECT(condition) (void)((condition) || (printf("line %d: %s\n", __LINE__, #condition), failures++))

static Expr *number(int64_t value) { return expr_index(pool, value); }
static int value_of(Expr *e) { return (int)evaluate(e, &(Map){.arena = pool_arena(pool)})->integer; }

static int coordinate(const Layout *layout, int axis, int thread, int in_register) {
  Holder holder = {.of = {[UNIT_REGISTER] = number(in_register), [UNIT_THREAD] = number(thread)}};
  return value_of(layout_coordinate(layout, axis, holder));
}

static int place(const Layout *layout, int x, int y) {
  return value_of(layout_number(layout, UNIT_MEMORY, (Expr *[]){number(x), number(y)}));
}

static void test_vector_load(void) {
  Layout *layout = layout_new(pool, "x", NULL);
  layout_add(layout, 0, UNIT_REGISTER, 2);
  layout_add(layout, 0, UNIT_THREAD, 4);
  layout_add(layout, 0, UNIT_REGISTER, 2);
  static const int threads[] = {0, 0, 1, 1, 2, 2, 3, 3, 0, 0, 1, 1, 2, 2, 3, 3};
  static const int registers[] = {0, 1, 0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3, 2, 3};
  for (int x = 0; x < COUNT_OF(threads); x++) {
    EXPECT(coordinate(layout, 0, threads[x], registers[x]) == x);
    EXPECT(value_of(layout_number(layout, UNIT_THREAD, (Expr *[]){number(x)})) == threads[x]);
    EXPECT(value_of(layout_number(layout, UNIT_REGISTER, (Expr *[]){number(x)})) == registers[x]);
  }
  EXPECT(!strcmp(layout_string(layout), "x: register:2 thread:4 register/2:2"));
}

// By the PTX manual's figures for mma.m16n8 and wgmma.m64nN.
static void test_fragments(void) {
  TileShape warps = {.row_warps = 2, .column_warps = 2, .row_blocks = 2, .columns = 48};
  TileShape warpgroups = {.uses_warpgroups = true, .row_warps = 8, .column_warps = 1, .row_blocks = 2, .columns = 24};
  const Layout *mma = fragment_layout(pool, &warps, 2), *wgmma = fragment_layout(pool, &warpgroups, 2);
  for (int thread = 0; thread < 256; thread++)
    for (int i = 0; i < 24; i++) {
      int warp = thread / 32, m = i / 12, row = thread % 32 / 4 + i % 4 / 2 * 8;
      int column = i % 12 / 4 * 8 + thread % 4 * 2 + i % 2;
      EXPECT(coordinate(wgmma, AXIS_ROW, thread, i) == warp / 4 * 128 + m * 64 + warp % 4 * 16 + row);
      EXPECT(coordinate(wgmma, AXIS_COLUMN, thread, i) == column);
      if (warp >= 4) continue;
      EXPECT(coordinate(mma, AXIS_ROW, thread, i) == warp / 2 * 32 + m * 16 + row);
      EXPECT(coordinate(mma, AXIS_COLUMN, thread, i) == warp % 2 * 24 + column);
    }
}

// The 128-byte swizzle XORs bits 4 to 6 of an address with bits 7 to 9.
static void test_swizzled_tile(void) {
  TileAxis lines = {.tile = 16}, run = {.tile = 128};
  const Layout *layout = shared_tile_layout(pool, &(SharedTile){.lines = &lines, .run = &run, .storage = TYPE_F16});
  for (int line = 0; line < 16; line++)
    for (int byte = 0; byte < 256; byte += 6) {
      int plain = (byte / 128 * 16 + line) * 128 + byte % 128;
      EXPECT(place(layout, byte, line) == (plain ^ (plain >> 7 & 7) << 4));
    }
}

static Region region_of(int columns, int rows, int column_repeat, int row_repeat) {
  Region region = {.max_threads = columns * rows};
  const int threads[] = {columns, rows}, repeats[] = {column_repeat, row_repeat};
  for (int b = 0; b < 2; b++) {
    Band band = {.tiles = number(1000), .threads = number(threads[b]), .blocks = number(5), .repeat = repeats[b]};
    PUSH(pool_arena(pool), &region.bands, band);
  }
  return region;
}

static void test_bands(void) {
  Region region = region_of(24, 4, 3, 2);
  const Layout *layout = region_layout(&region);
  Holder holder = {.of = {[UNIT_REGISTER] = number(5), [UNIT_THREAD] = number(50), [UNIT_BLOCK] = number(13)}};
  EXPECT(value_of(layout_coordinate(layout, 0, holder)) == (13 % 5 * 3 + 5 % 3) * 24 + 50 % 24);
  EXPECT(value_of(layout_coordinate(layout, 1, holder)) == (13 / 5 * 2 + 5 / 3) * 4 + 50 / 24);
}

static void test_transposition(void) {
  Region region = region_of(32, 8, 2, 8);
  TileSize tile = {TYPE_F32, number(64), .height = 64};
  Conversion c = plan_conversion(transposed_layout(&region, 32, NULL), region_layout(&region), tile);
  EXPECT(c.kind == CONVERSION_SHARED && !c.is_within_warp && c.shared_bytes == 64 * 65 * 4);
  const Layout *sides[] = {c.from, c.to};
  for (int side = 0; side < 2; side++) {
    unsigned banks = 0;
    for (int lane = 0; lane < WARP; lane++)
      banks |= 1U << place(c.shared, coordinate(sides[side], 0, lane, 3), coordinate(sides[side], 1, lane, 3)) % BANKS;
    EXPECT(banks == ~0U);
  }
}

static void test_coalescing(void) {
  Region region = region_of(96, 1, 1, 1);
  for (int vectors = 2; vectors <= 9; vectors++) {
    Conversion c = coalescing_conversion(&region, vectors, TYPE_F32);
    EXPECT(c.kind == CONVERSION_SHARED && c.is_within_warp && c.shared_bytes == 96 * (vectors | 1) * VECTOR_BYTES);
    for (int element = 0; element < 96 * 4 * vectors; element += 7) {
      int from = place(c.shared, element % (4 * vectors), element / (4 * vectors));
      EXPECT(value_of(shared_place(&c, c.to, (Expr *[]){number(element)})) == from);
    }
  }
}

static unsigned next_random(void) {
  static unsigned state = 1;
  state = state * 1664525 + 1013904223;
  return state >> 16;
}

// Each bit of the axis goes to the unit's bit that `owners` names: the first 3 are of registers, and 6 of threads.
static Layout *layout_of_bits(const int *owners) {
  Layout *layout = layout_new(pool, "x", NULL);
  for (int bit = 0; bit < 9; bit++)
    for (int i = 0; i < 9; i++)
      if (owners[i] == bit)
        layout_add(layout, 0, bit < 3 ? UNIT_REGISTER : UNIT_THREAD, 2)->axis_stride = number(1 << i);
  return layout;
}

// Carries the plan out, and compares it with where each element has to go.
static void check_plan(const Layout *from, const Layout *to, int *kinds) {
  Conversion c = plan_conversion(from, to, (TileSize){TYPE_F32, number(512), .height = 1});
  int holder[MOST_ELEMENTS] = {0};
  for (int i = 0; i < 512; i++) holder[coordinate(to, 0, i / 8, i % 8)] = i / 8;
  bool threads_stay = true, warps_stay = true;
  for (int i = 0; i < 512; i += 1 + (int)(next_random() % 8)) {
    int thread = i / 8, in_register = i % 8, element = coordinate(from, 0, thread, in_register);
    threads_stay &= holder[element] == thread;
    warps_stay &= holder[element] / WARP == thread / WARP;
    EACH(swap, c.swaps) {
      if (!(thread & swap->lane_bit) == !(in_register & swap->register_bit)) continue;
      thread ^= swap->lane_bit;
      in_register ^= swap->register_bit;
    }
    if (c.kind != CONVERSION_SHARED) EXPECT(holder[element] == (thread ^ c.lane_flip));
    if (c.swaps.count) EXPECT(coordinate(to, 0, thread, in_register) == element);
  }
  EXPECT((c.kind == CONVERSION_RENAME) == threads_stay);
  EXPECT(c.is_within_warp == warps_stay);
  kinds[c.kind]++;
}

static void test_random_conversions(void) {
  int kinds[3] = {0};
  for (int pair = 0; pair < RANDOM_PAIRS; pair++) {
    int owners[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
    const Layout *from = NULL;
    for (int turn = 0; turn < 9 + pair % 3; turn++) {
      int a = (int)(next_random() % 9), b = (int)(next_random() % 9), kept = owners[a];
      owners[a] = owners[b];
      owners[b] = kept;
      if (turn == 8) from = layout_of_bits(owners);
    }
    Layout *to = layout_of_bits(owners);
    if (pair % 3 == 0) to->flipped_bit = 1 << next_random() % 9;
    check_plan(from, to, kinds);
  }
  EXPECT(kinds[CONVERSION_RENAME] > 20 && kinds[CONVERSION_SHUFFLE] > 20 && kinds[CONVERSION_SHARED] > 20);
}

static void test_fragment_stores(void) {
  TileShape shape = {.row_warps = 2, .column_warps = 2, .row_blocks = 1, .columns = 128};
  TileStore store = {.buffer = &(Buffer){.storage = TYPE_BF16}, .offset = number(0), .width = 2};
  EXPECT(store_conversion(&shape, &store).kind == CONVERSION_RENAME);
  store.width = 8;
  Conversion c = store_conversion(&shape, &store);
  EXPECT(c.kind == CONVERSION_SHUFFLE && c.swaps.count == 2 && !c.shared_bytes && vector_length(c.to) == 8);
}

int main(void) {
  Arena *arena = arena_new();
  pool = pool_new(arena);
  test_vector_load();
  test_fragments();
  test_swizzled_tile();
  test_bands();
  test_transposition();
  test_coalescing();
  test_random_conversions();
  test_fragment_stores();
  arena_free(arena);
  return failures != 0;
}
