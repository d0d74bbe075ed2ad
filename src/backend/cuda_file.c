// The `.cu`: device helpers and kernels, then, hidden from NVRTC, host helpers and launchers.
#include "backend/device_expr.h"
#include "backend/device_helpers.h"
#include "backend/kernel_text.h"
#include "backend/launcher.h"
#include "backend/outline.h"
#include "backend/signature.h"
#include "backend/wgmma_text.h"
#include "support/version.h"

static bool launches(const Variant *variant, const Kernel *kernel) {
  EACH(step, variant->steps) {
    if (step->kind == STEP_KERNEL && step->kernel == kernel) return true;
  }
  return false;
}

static void print_when_it_runs(Text *out, const Plan *plan, const Kernel *kernel) {
  Outline outline = outline_new(plan->graph);
  const char *subject = "Runs";
  EACH(variant, plan->variants) {
    if (!launches(variant, kernel)) continue;
    bool is_first = variant == plan->variants.items;
    const char *guard = outline_expr(&outline, variant->when);
    if (outline.parts.count) guard = "a long condition in the launcher holds";
    const char *when = arena_printf(out->arena, "%s %s", is_first ? "when" : "otherwise, when", guard);
    if (expr_is(variant->when, true)) when = is_first ? "always" : "when no other variant does";
    text_wrapped(out, NULL, "// ", arena_printf(out->arena, "// %s %s.", subject, when));
    subject = "Also runs";
  }
}

static void print_kernels(Text *out, const Unit *unit, const Plan *plan) {
  const char *place = place_for_c(out->arena, plan->graph->location);
  if (uses_wgmma(plan))
    text_line(out,
              "#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)\n"
              "#error \"these kernels are for sm_90a: build with -gencode arch=compute_90a,code=sm_90a\"\n#endif\n");
  EACH(kernel, plan->kernels) {
    text_line(out, "// %s (%s): %s.", plan->graph->name, place, (*kernel)->summary);
    print_when_it_runs(out, plan, *kernel);
    print_kernel(out, *kernel, map_get(&unit->symbols, *kernel));
    text_printf(out, out->bytes[out->length - 1] == '\n' ? "\n" : "\n\n");
  }
}

// nvcc wants the same kernels in its pass for every architecture.
static void print_placeholder(Text *out, const Unit *unit, const Kernel *kernel) {
  Text types = {.arena = out->arena};
  EACH(param, kernel->params) {
    text_join(&types, ", ", param->is_pointer && !param->is_written ? "const " : "");
    const char *type = device_type(param->is_pointer ? param->pointee : param->variable->type);
    text_printf(&types, "%s%s", param->is_tensor_map ? "const __grid_constant__ TensorMap" : type,
                param->is_pointer ? " *" : "");
  }
  text_code(out, "extern \"C\" __global__ void %s(%s) {}", (char *)map_get(&unit->symbols, kernel),
            text_string(&types));
}

// A plan serves the GPUs from its own up to the next plan's, and the first also serves older ones.
static void print_kernels_for_arch(Text *out, const Unit *unit, const Fusion *fusion, int place) {
  const Plan *plan = fusion->plans.items[place];
  Text range = {.arena = out->arena};
  if (place) text_printf(&range, "__CUDA_ARCH__ >= %d0", plan->arch);
  if (place + 1 < fusion->plans.count)
    text_join(&range, " && ", arena_printf(out->arena, "__CUDA_ARCH__ < %d0", fusion->plans.items[place + 1]->arch));
  text_line(out, "#if !defined(__CUDA_ARCH__) || (%s)\n", text_string(&range));
  print_kernels(out, unit, plan);
  text_line(out, "#else");
  EACH(kernel, plan->kernels) print_placeholder(out, unit, *kernel);
  text_line(out, "#endif\n");
}

static const char toolchain_checks[] =
    "#if defined(FUSEC_EMULATOR) && __FINITE_MATH_ONLY__\n"
    "#error \"fusec's kernels need -fno-fast-math\"\n"
    "#endif\n"
    "#ifdef __CUDACC_VER_MAJOR__\n"
    "#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1201\n"
    "#error \"fusec's kernels need CUDA 12.1 or later\"\n"
    "#endif\n"
    "// --use_fast_math flushes denormals to zero. No macro shows that, so it leaves a call that cannot be linked.\n"
    "extern \"C\" __device__ int __nvvm_reflect(const char *);\n"
    "extern \"C\" __device__ void fusec_needs_ftz_false_after_use_fast_math();\n"
    "inline __device__ __attribute__((used)) void fusec_check_flags() {\n"
    "  if (__nvvm_reflect(\"__CUDA_FTZ\")) fusec_needs_ftz_false_after_use_fast_math();\n"
    "}\n"
    "#endif\n";

static void print_device_code(Text *out, const Unit *unit) {
  Text kernels = {.arena = out->arena};
  EACH(fusion, unit->fusions) {
    if (fusion->plans.count == 1)
      print_kernels(&kernels, unit, fusion->plans.items[0]);
    else
      for (int i = 0; i < fusion->plans.count; i++) print_kernels_for_arch(&kernels, unit, fusion, i);
  }
  text_line(out, "namespace " FUSEC_NAMESPACE " {\n");
  print_device_helpers(out, text_string(&kernels));
  print_wgmma_instructions(out, unit);
  text_line(out, "%s} // namespace " FUSEC_NAMESPACE "\n", text_string(&kernels));
}

static bool uses_library(const Unit *unit) {
  EACH(fusion, unit->fusions) {
    if (fusion_has_product(fusion)) return true;
  }
  return false;
}

static void print_host_code(Text *out, const Unit *unit) {
  text_printf(out, "#ifndef __CUDACC_RTC__\n%s#include <cuda_runtime.h>\n\n",
              uses_library(unit) ? "#include <cublasLt.h>\n" : "");
  text_line(
      out, "#include <atomic>\n#include <cmath>\n#include <cstdint>\n#include <initializer_list>\n#include <limits>\n");
  text_line(out, "#ifndef %s // unless the header came first\n", header_guard(unit));
  EACH(fusion, unit->fusions) {
    Signature signature = signature_of(fusion->graph);
    print_args_struct(out, fusion, &signature);
    text_printf(out, "\n");
  }
  text_line(out, "#endif\n");
  Text launchers = {.arena = out->arena};
  EACH(fusion, unit->fusions) print_launcher(&launchers, unit, fusion);
  text_line(out, "namespace " FUSEC_NAMESPACE "::host {\n");
  print_host_helpers(out, text_string(&launchers));
  text_line(out, "%s} // namespace " FUSEC_NAMESPACE "::host\n#endif", text_string(&launchers));
}

static int variant_number(const Plan *plan, const Variant *variant) {
  return (int)(variant - plan->variants.items) + 1;
}

static void print_contents(Text *out, const Unit *unit, const Plan *plan) {
  text_line(
      out,
      "// %s, for sm_%d%s, runs the first variant whose condition holds. Each kernel's comment has its conditions.",
      plan->graph->name, plan->arch, plan->has_hopper_instructions ? "a" : "");
  EACH(kernel, plan->kernels) {
    Text variants = {.arena = out->arena};
    EACH(variant, plan->variants) {
      if (launches(variant, *kernel))
        text_join(&variants, ", ", arena_printf(out->arena, "%d", variant_number(plan, variant)));
    }
    text_wrapped(out, NULL, "//       ",
                 arena_printf(out->arena, "//   %s: %s (variant %s)", (char *)map_get(&unit->symbols, *kernel),
                              (*kernel)->summary, text_string(&variants)));
  }
  text_printf(out, "\n");
}

void print_cuda(Text *out, const Unit *unit) {
  print_banner(out, unit);
  EACH(fusion, unit->fusions) {
    EACH(plan, fusion->plans) {
      if ((*plan)->kernels.count) print_contents(out, unit, *plan);
    }
  }
  text_line(out, "%s", toolchain_checks);
  print_device_code(out, unit);
  print_host_code(out, unit);
}
