// A kernel that starts early may use nothing that it loads until its predecessor has ended, but it may fill L2.
// So its statements are cut down to the vector loads and the boxes whose addresses need no data, and those become
// prefetches:
//
//   for chunk: 0, 8                                   if block < 1024
//     for r: 0, 4 (unrolled)                            for r: 0, 4 (unrolled)
//       load w[block * 8192 + chunk * 1024 + ...]  ->     prefetch w[block * 8192 + ...]
//       load x[chunk * 1024 + ...]
//
// What all blocks read, as `x` here, is likely to be the predecessor's result, and is left out. Of the vectors only
// every other stretch is fetched: were all the first loads to hit, memory would be idle while they are used.
#include "passes/index/early_loads.h"

enum {
  EARLY_BYTES = 8 << 20, // what memory delivers between two kernels; more delays the predecessor's last loads
  SMS = 132,
  RESIDENT_THREADS = SMS * 2048, // later ones start when the predecessor has ended
  LINE_BYTES = 128,
  STRETCH_BYTES = 512,
};

typedef struct {
  KernelBuilder *builder;
  Expr *block;
  Map known;            // the set of the variables that have a value before anything is loaded
  Map first_turns;      // from the counter of a loop that is not unrolled to its start
  int64_t turns, bytes; // of the unrolled loops at hand, and that a thread asks for
} Slicer;

static bool needs_no_data(const Slicer *slicer, Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    bool is_arithmetic = (*part)->op < OP_READ || (*part)->op == OP_QUOTIENT || (*part)->op == OP_PLAIN_DIV ||
                         (*part)->op == OP_PLAIN_MOD;
    if ((*part)->op == OP_VAR ? !map_get(&slicer->known, *part) : !is_arithmetic) return false;
  }
  return true;
}

// NULL if it needs data.
static Expr *early_value(Slicer *slicer, Expr *e) {
  e = expr_substitute(e, &slicer->first_turns);
  return needs_no_data(slicer, e) ? e : NULL;
}

// NULL unless it points at an input that the fusion leaves as it is.
static const KernelParam *input_at(const KernelBuilder *builder, const Expr *pointer) {
  for (int i = 0; i < builder->kernel->params.count; i++) {
    const KernelParam *param = &builder->kernel->params.items[i];
    if (param->variable != pointer) continue;
    ExprList parts = expr_parts(builder->step->arguments.items[i]);
    EACH(part, parts) {
      if ((*part)->op == OP_VAR && (*part)->var->kind == VAR_ADDRESS)
        return (*part)->var->param->is_in_place || param->is_written ? NULL : param;
    }
  }
  return NULL;
}

static Stmt branch_on(const Slicer *slicer, Expr *condition) {
  Stmt branch = {.kind = STMT_IF};
  PUSH(slicer->builder->arena, &branch.operands, condition);
  return branch;
}

static void add_prefetch(Slicer *slicer, const Stmt *load, Block *out) {
  Expr *pointer = load->operands.items[2], *offset = early_value(slicer, load->operands.items[3]);
  const KernelParam *input = input_at(slicer->builder, pointer);
  if (!offset || !input || expr_is(load->operands.items[0], 1)) return;
  ExprList parts = expr_parts(offset);
  if (expr_list_find(&parts, slicer->block) < 0) return;
  Stmt prefetch = {.kind = STMT_CALL, .call = CALL_TOUCH_LINE};
  PUSH(slicer->builder->arena, &prefetch.operands, pointer);
  PUSH(slicer->builder->arena, &prefetch.operands, offset);
  Expr *in_line = expr_with_int(OP_BIT_AND, offset, (STRETCH_BYTES + LINE_BYTES) / type_bytes(input->pointee) - 1);
  Stmt branch =
      branch_on(slicer, expr_less(in_line, expr_integer(offset->pool, offset->type, load->operands.items[0]->integer)));
  slicer->bytes += slicer->turns * load->operands.items[0]->integer * type_bytes(input->pointee) / 2;
  branch.body = NEW(slicer->builder->arena, Block);
  PUSH(slicer->builder->arena, &branch.body->statements, prefetch);
  PUSH(slicer->builder->arena, &out->statements, branch);
}

static void add_box_prefetch(Slicer *slicer, const Stmt *copy, Block *out) {
  Stmt prefetch = {.kind = STMT_CALL, .call = CALL_PREFETCH_BOX};
  for (int i = 2; i < 6; i++) {
    Expr *operand = early_value(slicer, copy->operands.items[i]);
    if (!operand) return;
    PUSH(slicer->builder->arena, &prefetch.operands, operand);
  }
  if (input_at(slicer->builder, prefetch.operands.items[0])) PUSH(slicer->builder->arena, &out->statements, prefetch);
}

// What the copy engine is asked for in one pass over a block, outside its loops.
static int64_t box_bytes(const Block *block) {
  int64_t bytes = 0;
  EACH(each, block->statements) {
    if (each->kind == STMT_CALL && each->call == CALL_EXPECT_BOXES) bytes += each->operands.items[1]->integer;
    if (each->kind == STMT_IF) bytes += box_bytes(each->body);
  }
  return bytes;
}

static void slice(Slicer *slicer, const Stmt *statements, int count, Block *out);

// Appends `head`, unless nothing is left of its statements.
static void slice_under(Slicer *slicer, Stmt head, const Stmt *statements, int count, Block *out) {
  head.body = NEW(slicer->builder->arena, Block);
  slice(slicer, statements, count, head.body);
  if (head.body->statements.count) PUSH(slicer->builder->arena, &out->statements, head);
}

static void slice_loop(Slicer *slicer, const Stmt *loop, Block *out) {
  Expr *start = early_value(slicer, loop->operands.items[0]), *stop = early_value(slicer, loop->operands.items[1]);
  const Stmt *body = loop->body->statements.items;
  int count = loop->body->statements.count;
  if (!start || !stop) return;
  if (loop->is_unrolled) {
    map_put(&slicer->known, loop->target, loop->target);
    int64_t turns = slicer->turns;
    slicer->turns *= stop->integer - start->integer;
    slice_under(slicer, *loop, body, count, out);
    slicer->turns = turns;
    return;
  }
  int64_t bytes = box_bytes(loop->body), turns = bytes ? EARLY_BYTES / SMS / bytes : 1;
  if (turns > 1 && loop->operands.count == 3) {
    Stmt first_turns = {.kind = STMT_FOR, .target = loop->target};
    Expr *operands[] = {start, expr_min(stop, expr_with_int(OP_ADD, start, turns)), loop->operands.items[2]};
    for (int i = 0; i < COUNT_OF(operands); i++) PUSH(slicer->builder->arena, &first_turns.operands, operands[i]);
    map_put(&slicer->known, loop->target, loop->target);
    slice_under(slicer, first_turns, body, count, out);
    return;
  }
  map_put(&slicer->first_turns, loop->target, start);
  if (expr_is_const(start) && expr_is_const(stop) && start->integer < stop->integer)
    slice(slicer, body, count, out);
  else
    slice_under(slicer, branch_on(slicer, expr_less(start, stop)), body, count, out);
}

static bool may_return(const Stmt *statement) {
  for (int i = 0; statement->body && i < statement->body->statements.count; i++)
    if (may_return(&statement->body->statements.items[i])) return true;
  return statement->kind == STMT_RETURN;
}

// A prefetch is a real load, so it must stay behind every test that the original is behind.
static void slice(Slicer *slicer, const Stmt *statements, int count, Block *out) {
  for (const Stmt *each = statements; each < statements + count; each++) {
    if (each->kind != STMT_IF && may_return(each)) return;
    if (each->kind == STMT_CALL &&
        (each->call == CALL_LOAD || each->call == CALL_LOAD_ONCE || each->call == CALL_LOAD_EVICT_FIRST))
      add_prefetch(slicer, each, out);
    if (each->kind == STMT_CALL && each->call == CALL_COPY_BOX) add_box_prefetch(slicer, each, out);
    if (each->kind == STMT_FOR) slice_loop(slicer, each, out);
    if (each->kind != STMT_IF) continue;
    const Stmt *body = each->body->statements.items;
    int length = each->body->statements.count;
    Expr *condition = early_value(slicer, each->operands.items[0]);
    if (condition) slice_under(slicer, branch_on(slicer, condition), body, length, out);
    if (!may_return(each)) continue;
    bool has_else = each + 1 < statements + count && each[1].kind == STMT_ELSE;
    if (condition && !has_else)
      slice_under(slicer, branch_on(slicer, expr_unary(OP_NOT, condition)), each + 1,
                  (int)(statements + count - each - 1), out);
    return;
  }
}

static void prefetch_inputs(KernelBuilder *builder, const Block *regions, Block *body) {
  Slicer slicer = {
      .builder = builder, .known = {.arena = builder->arena}, .first_turns = {.arena = builder->arena}, .turns = 1};
  EACH(param, builder->kernel->params) map_put(&slicer.known, param->variable, param);
  EACH(statement, body->statements) {
    if (statement->target) map_put(&slicer.known, statement->target, statement->target);
    if (statement->kind == STMT_BLOCK) slicer.block = statement->target;
  }
  if (!slicer.block) return;
  Block early = {0};
  slice(&slicer, regions->statements.items, regions->statements.count, &early);
  if (!early.statements.count) return;
  int64_t threads = slicer.bytes > EARLY_BYTES / RESIDENT_THREADS ? EARLY_BYTES / slicer.bytes : RESIDENT_THREADS;
  Expr *blocks = expr_integer(builder->pool, TYPE_INDEX32, threads / builder->kernel->max_threads);
  Stmt branch = branch_on(&slicer, expr_less(slicer.block, blocks));
  branch.comment = "Some of the first loads, into L2, while the previous kernel finishes.";
  branch.body = arena_copy(builder->arena, &early, sizeof early);
  PUSH(builder->arena, &body->statements, branch);
}

static bool sets_up_rings(const Stmt *statement) {
  return statement->kind == STMT_CALL &&
         (statement->call == CALL_OPEN_RING || statement->call == CALL_BARRIER || statement->call == CALL_MEET_CLUSTER);
}

void add_work_after_wait(KernelBuilder *builder, const Block *work, Release release, bool prefetches, Block *body) {
  const Stmt releasing = {.kind = STMT_CALL, .call = CALL_RELEASE_SUCCESSOR}, *next = work->statements.items,
             *end = next + work->statements.count;
  Arena *arena = builder->arena;
  if (release == RELEASE_AT_START) PUSH(arena, &body->statements, releasing);
  if (prefetches) prefetch_inputs(builder, work, body);
  for (; next < end && sets_up_rings(next); next++) PUSH(arena, &body->statements, *next);
  if (builder->step->is_dependent)
    PUSH(arena, &body->statements, (Stmt){.kind = STMT_CALL, .call = CALL_AWAIT_PREDECESSOR});
  if (release == RELEASE_AFTER_WAIT) PUSH(arena, &body->statements, releasing);
  for (; next < end; next++) PUSH(arena, &body->statements, *next);
}
