#include "backend/wgmma_text.h"

#include "backend/device_expr.h"
#include "ir/kernel.h"

typedef struct {
  Type storage;
  int sums; // in each thread
  bool has_left_in_registers;
} Instruction;

typedef VEC(Instruction) Instructions;

static void find_instructions(Arena *arena, const Block *block, Instructions *found) {
  EACH(statement, block->statements) {
    if (statement->body) find_instructions(arena, statement->body, found);
    if (statement->call != CALL_MULTIPLY_TILES && statement->call != CALL_MULTIPLY_FRAGMENTS) continue;
    Instruction used = {statement->storage, array_of(statement->target)->extents[1],
                        statement->call == CALL_MULTIPLY_FRAGMENTS};
    bool is_new = true;
    EACH(known, *found) {
      is_new &= known->storage != used.storage || known->sums != used.sums ||
                known->has_left_in_registers != used.has_left_in_registers;
    }
    if (is_new) PUSH(arena, found, used);
  }
}

static void find_in_plan(const Plan *plan, Instructions *found) {
  EACH(kernel, plan->kernels) find_instructions(pool_arena(plan->graph->pool), (*kernel)->body, found);
}

bool uses_wgmma(const Plan *plan) {
  Instructions found = {0};
  find_in_plan(plan, &found);
  return found.count;
}

static void print_operation(Text *out, Instruction instruction) {
  enum { REGISTERS_PER_LINE = 16 };
  static const char *const suffixes[TYPE_COUNT] = {[TYPE_BF16] = "k16.f32.bf16.bf16",
                                                   [TYPE_F16] = "k16.f32.f16.f16",
                                                   [TYPE_F8E4M3] = "k32.f32.e4m3.e4m3",
                                                   [TYPE_F8E5M2] = "k32.f32.e5m2.e5m2",
                                                   [TYPE_I8] = "k32.s32.s8.s8"};
  int n = instruction.sums; // the operands after the sums: right, adds, two transpositions, left
  text_printf(out,
              "    asm volatile(\"{ .reg .pred p; setp.ne.b32 p, %%%d, 0; wgmma.mma_async.sync.aligned.m64n%d%s {\"",
              n + 1, 2 * n, suffixes[instruction.storage]);
  for (int i = 0; i < n; i++)
    text_printf(out, "%s%%%d%s",
                i % REGISTERS_PER_LINE ? " "
                : i                    ? "\"\n        \""
                                       : "\n        \"",
                i, i + 1 < n ? "," : "},\"\n");
  if (instruction.has_left_in_registers)
    text_printf(out, "        \"{%%%d, %%%d, %%%d, %%%d}, %%%d, p", n + 4, n + 5, n + 6, n + 7, n);
  else
    text_printf(out, "        \"%%%d, %%%d, p", n + 4, n);
  if (type_is_float(instruction.storage)) text_printf(out, ", 1, 1");
  // Only 16-bit tiles can be transposed.
  if (type_bytes(instruction.storage) == 2 && !instruction.has_left_in_registers) text_printf(out, ", %%%d", n + 2);
  if (type_bytes(instruction.storage) == 2) text_printf(out, ", %%%d", n + 3);
  text_printf(out, "; }\"\n");
}

static void print_instruction(Text *out, Instruction instruction) {
  enum { OPERANDS_PER_LINE = 8 };
  bool in_registers = instruction.has_left_in_registers, is_float = type_is_float(instruction.storage);
  text_line(out, "template <> struct Wgmma<%s, %d, %s> {", device_type(instruction.storage), 2 * instruction.sums,
            in_registers ? "true" : "false");
  text_line(out, "  template <int IsLeftTransposed, int IsRightTransposed>");
  text_line(out, "  static __device__ __forceinline__ void start(%s *s, %sleft, unsigned long long right, int adds) {",
            is_float ? "float" : "int", in_registers ? "const int *" : "unsigned long long ");
  print_operation(out, instruction);
  for (int i = 0; i < instruction.sums; i++)
    text_printf(out, "%s\"+%c\"(s[%d])",
                !i                      ? "      : "
                : i % OPERANDS_PER_LINE ? ", "
                                        : ",\n        ",
                is_float ? 'f' : 'r', i);
  text_line(out, "\n      : \"l\"(right), \"r\"(adds), \"n\"(IsLeftTransposed), \"n\"(IsRightTransposed),");
  text_line(out, "        %s);\n  }\n};",
            in_registers ? "\"r\"(left[0]), \"r\"(left[1]), \"r\"(left[2]), \"r\"(left[3])" : "\"l\"(left)");
}

void print_wgmma_instructions(Text *out, const Unit *unit) {
  Instructions found = {0};
  EACH(fusion, unit->fusions) { EACH(plan, fusion->plans) find_in_plan(*plan, &found); }
  if (!found.count) return;
  text_line(out, "#ifndef FUSEC_EMULATOR");
  EACH(instruction, found) print_instruction(out, *instruction);
  text_line(out, "#endif\n");
}
