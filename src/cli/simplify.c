// `fusec simplify EXPR --assume FACT`
#include "passes/simplify.h"

#include <stdlib.h>

#include "cli/commands.h"
#include "ir/expr_print.h"
#include "support/report.h"

static int print_simplified(const FrontendOptions *frontend, const char *expression, const StringList *assumptions) {
  Pool *pool = pool_new(frontend->arena);
  ExprList names = {0};
  Expr *e = read_scalar_expression(frontend, pool, expression, &names);
  Facts *facts = facts_new(pool);
  EACH(assumption, *assumptions) {
    Expr *fact = read_scalar_expression(frontend, pool, *assumption, &names);
    if (fact->type != TYPE_BOOL) {
      report_error("--assume takes a condition, and '%s' is a number", *assumption);
      return EXIT_FAULTY_INPUT;
    }
    facts_assume(facts, fact);
  }
  puts(expr_string(shortest_form(facts, e)));
  return EXIT_SUCCESS;
}

int simplify_command(Arena *arena, const char *expression, StringList assumptions) {
  jmp_buf on_error;
  Diagnostics diagnostics = {.stream = stderr, .on_error = &on_error};
  FrontendOptions frontend = {.arena = arena, .diagnostics = &diagnostics};
  if (setjmp(on_error)) return EXIT_FAULTY_INPUT;
  return print_simplified(&frontend, expression, &assumptions);
}
