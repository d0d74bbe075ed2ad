// The exported functions only forward to `_measure` and `_dispatch`, whose integers are checked `Size`s.
#include "backend/launcher.h"

#include "backend/device_helpers.h"
#include "backend/launcher_parts.h"

enum { FIRST_ARCH_WITH_CLUSTERS = 90, LONGEST_OPTIMIZED_BODY = 40000 };

extern const char host_helpers_text[];

void print_host_helpers(Text *out, const char *code) { print_definitions(out, host_helpers_text, code); }

void reserve_host_helpers(Names *names) { reserve_defined_names(names, host_helpers_text); }

void take_launcher_names(Names *names, const Fusion *fusion) {
  static const char *const suffixes[] = {"args",    "query", "launch",  "run",     "init",
                                         "warm_up", "error", "devices", "measure", "dispatch"};
  for (int i = 0; i < COUNT_OF(suffixes); i++)
    take_name(names, arena_printf(names->taken.arena, "%s_%s", fusion->name, suffixes[i]));
}

bool fusion_has_product(const Fusion *fusion) {
  EACH(plan, fusion->plans) {
    if (plan_has_product(*plan)) return true;
  }
  return false;
}

// Inside the launcher, an argument must also keep clear of everything that the launcher mentions.
static void rename_arguments(Launcher *launcher) {
  Arena *arena = launcher->unit->arena;
  Map renamed = {.arena = arena};
  ArgumentList lists[] = {launcher->signature.launch, launcher->signature.query};
  for (int i = 0; i < COUNT_OF(lists); i++) {
    EACH(argument, lists[i]) {
      const char *name = map_get(&renamed, argument->name);
      if (!name) name = take_name(&launcher->names, argument->name);
      map_put(&renamed, argument->name, (void *)name);
      argument->name = name;
    }
  }
}

static Launcher launcher_new(const Unit *unit, const Fusion *fusion) {
  Launcher launcher = {unit, fusion, signature_of(fusion->graph), .names = names_new(unit->arena)};
  reserve_host_helpers(&launcher.names);
  take_name(&launcher.names, "status");
  take_name(&launcher.names, "arch");
  take_launcher_names(&launcher.names, fusion);
  EACH(plan, fusion->plans) {
    EACH(kernel, (*plan)->kernels) take_name(&launcher.names, map_get(&unit->symbols, *kernel));
  }
  rename_arguments(&launcher);
  return launcher;
}

static const char *inner_type(const Argument *argument) {
  if (argument->role == ROLE_SCALAR && type_is_float(argument->param->storage)) return "double ";
  Role role = argument->role;
  return role == ROLE_SCALAR || role == ROLE_SIZE || role == ROLE_TENSOR || role == ROLE_WORKSPACE ? "Size "
                                                                                                   : argument->type;
}

// The body is printed first, so that an argument that it does not read can go without a name.
static void print_inner_function(Text *out, Launcher *launcher, const char *suffix, ArgumentList arguments,
                                 void (*print_body)(Scope *)) {
  Text body = {.arena = out->arena, .depth = 1}, list = {.arena = out->arena};
  Scope scope = scope_new(launcher, &body);
  print_body(&scope);
  EACH(argument, arguments) {
    text_join(&list, ", ", inner_type(argument));
    text_printf(&list, map_get(scope.read_names, argument->name) ? "%s" : "/*%s*/", argument->name);
  }
  if (body.length > LONGEST_OPTIMIZED_BODY) text_line(out, "UNOPTIMIZED");
  text_code(out, "static int %s_%s(%s) {", launcher->fusion->name, suffix, text_string(&list));
  text_line(out, "%s}\n", text_string(&body));
}

static void print_forwarder(Text *out, const Fusion *fusion, const char *suffix, const char *target,
                            ArgumentList arguments) {
  Text declarations = {.arena = out->arena}, names = {.arena = out->arena};
  EACH(argument, arguments) {
    text_join(&declarations, ", ", argument_declaration(out->arena, argument, argument->name));
    text_join(&names, ", ", argument->name);
  }
  text_code(out, "extern \"C\" int %s_%s(%s) {", fusion->name, suffix, text_string(&declarations));
  text_code(out, "  return %s_%s(%s);", fusion->name, target, text_string(&names));
  text_line(out, "}\n");
}

static void print_dispatching(Scope *scope) {
  const Fusion *fusion = scope->launcher->fusion;
  Text sizes = {.arena = scope->out->arena};
  EACH(argument, scope->launcher->signature.query) {
    bool is_given = argument->role == ROLE_SIZE || argument->role == ROLE_SCALAR;
    text_join(&sizes, ", ", is_given ? scope_argument(scope, argument->role, argument->user_name) : "nullptr");
  }
  text_code(scope->out, "if (int status = %s_measure(%s)) return status;", fusion->name, text_string(&sizes));
  print_argument_checks(scope);
  text_line(scope->out, "int arch;");
  text_code(scope->out, "if (int status = %s_devices.prepare_current(%s_init, arch)) return status;", fusion->name,
            fusion->name);
  for (int i = fusion->plans.count - 1; i > 0; i--) {
    Scope branch = scope_nested(scope);
    text_line(scope->out, "if (arch >= %d) {", fusion->plans.items[i]->arch);
    scope->out->depth++;
    print_variants(&branch, fusion->plans.items[i]);
    scope->out->depth--;
    text_line(scope->out, "}");
  }
  print_variants(scope, fusion->plans.items[0]);
}

static bool needs_clusters_or_dependence(const Plan *plan) {
  EACH(variant, plan->variants) {
    EACH(step, variant->steps) {
      if (step->cluster || step->is_dependent) return true;
    }
  }
  return false;
}

static bool has_large_clusters(const Plan *plan, const Kernel *kernel) {
  EACH(variant, plan->variants) {
    EACH(step, variant->steps) {
      if (step->kernel == kernel && step->has_large_clusters) return true;
    }
  }
  return false;
}

static void print_opt_ins(Text *out, const Unit *unit, const Fusion *fusion, int place) {
  const Plan *plan = fusion->plans.items[place];
  Text range = {.arena = out->arena};
  if (place) text_printf(&range, "arch >= %d", plan->arch);
  if (place + 1 < fusion->plans.count)
    text_join(&range, " && ", arena_printf(out->arena, "arch < %d", fusion->plans.items[place + 1]->arch));
  const char *test = range.length ? arena_printf(out->arena, "if (%s) ", text_string(&range)) : "";
  EACH(kernel, plan->kernels) {
    const char *symbol = map_get(&unit->symbols, *kernel);
    if (has_large_clusters(plan, *kernel)) text_line(out, "%sallow_large_clusters(%s);", test, symbol);
    if ((*kernel)->shared_bytes)
      text_code(out, "%sif (int status = allow_shared_bytes(%s, %d)) return status;", test, symbol,
                (*kernel)->shared_bytes);
  }
}

static void print_init(Text *out, Launcher *launcher) {
  const Fusion *fusion = launcher->fusion;
  const Plan *oldest = fusion->plans.items[0];
  text_line(out, "static ReadyDevices %s_devices;\n", fusion->name);
  text_line(out, "extern \"C\" int %s_init(void) {", fusion->name);
  out->depth++;
  text_line(out, "int arch = %d;", oldest->arch);
  EACH(plan, fusion->plans) {
    EACH(kernel, (*plan)->kernels) {
      const char *symbol = map_get(&launcher->unit->symbols, *kernel);
      text_line(out, "if (int status = load_kernel(%s, arch)) return status;", symbol);
    }
  }
  if (needs_clusters_or_dependence(oldest)) {
    Scope scope = scope_new(launcher, out);
    refuse_unless(&scope, arena_printf(out->arena, "(arch >= %d)", FIRST_ARCH_WITH_CLUSTERS), fusion->graph->location,
                  "the kernels need sm_90, but nvcc built them for an older GPU: give fusec and nvcc the same arch");
  }
  for (int i = 0; i < fusion->plans.count; i++) print_opt_ins(out, launcher->unit, fusion, i);
  if (fusion_has_product(fusion)) text_line(out, "if (int status = library_handle()) return status;");
  text_line(out, "return %s_devices.add_current(arch);", fusion->name);
  out->depth--;
  text_line(out, "}\n");
}

static void print_run(Text *out, Launcher *launcher) {
  const Fusion *fusion = launcher->fusion;
  Signature signature = signature_of(fusion->graph);
  Text query = {.arena = out->arena}, launch = {.arena = out->arena};
  EACH(argument, signature.query) {
    const char *field = arena_printf(out->arena, "given.%s", argument->name);
    text_join(&query, ", ",
              argument->role == ROLE_SHAPE             ? "nullptr"
              : argument->role == ROLE_WORKSPACE_BYTES ? "&needed"
                                                       : field);
  }
  EACH(argument, signature.launch) text_join(&launch, ", ", arena_printf(out->arena, "given.%s", argument->name));
  Scope scope = scope_new(launcher, out);
  text_line(out, "extern \"C\" int %s_run(const ::%s_args *args) {", fusion->name, fusion->name);
  out->depth++;
  refuse_unless(&scope, "args", fusion->graph->location, "args is null");
  text_line(out, "const auto &given = *args;\n  size_t needed = 0;");
  text_code(out, "if (int status = %s_measure(%s)) return status;", fusion->name, text_string(&query));
  refuse_unless(&scope, "(given.workspace_bytes >= needed)", fusion->graph->location,
                arena_printf(out->arena, "the workspace is smaller than %s_query asks for", fusion->name));
  text_code(out, "return %s_dispatch(%s);", fusion->name, text_string(&launch));
  out->depth--;
  text_line(out, "}\n");
}

// Only the library loads kernels after `_init`, so without it there is nothing more to do.
static void print_warm_up(Text *out, const Fusion *fusion) {
  const char *name = fusion->name;
  if (fusion_has_product(fusion)) {
    text_line(out, "extern \"C\" int %s_warm_up(const ::%s_args *args) {", name, name);
    text_line(out, "  if (int status = %s_init()) return status;", name);
    text_line(out, "  return rehearse(%s_run, args);\n}\n", name);
  } else {
    text_code(out, "extern \"C\" int %s_warm_up(const ::%s_args *) { return %s_init(); }", name, name, name);
    text_printf(out, "\n");
  }
}

static void print_error(Text *out, const Launcher *launcher) {
  text_line(out, "extern \"C\" const char *%s_error(int status) {", launcher->fusion->name);
  text_line(out, "  switch (status) {");
  for (int i = 0; i < launcher->refusals.count; i++)
    text_line(out, "  case %d: return \"%s\";", -1 - i, launcher->refusals.items[i]);
  text_line(out, "  }");
  if (fusion_has_product(launcher->fusion))
    text_line(out, "  if (status < library_failure) return library_message(status);");
  text_line(out, "  return status < 0 ? \"unknown status\" : cudaGetErrorString((cudaError_t)status);");
  text_line(out, "}\n");
}

void print_launcher(Text *out, const Unit *unit, const Fusion *fusion) {
  Launcher launcher = launcher_new(unit, fusion);
  text_line(out, "// %s (%s). %s_error, below, spells out each negative status.", fusion->graph->name,
            place_for_c(out->arena, fusion->graph->location), fusion->name);
  print_inner_function(out, &launcher, "measure", launcher.signature.query, print_measuring);
  print_init(out, &launcher);
  print_inner_function(out, &launcher, "dispatch", launcher.signature.launch, print_dispatching);
  print_forwarder(out, fusion, "query", "measure", launcher.signature.query);
  print_forwarder(out, fusion, "launch", "dispatch", launcher.signature.launch);
  print_run(out, &launcher);
  print_warm_up(out, fusion);
  print_error(out, &launcher);
}
