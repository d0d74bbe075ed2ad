"""The generated header and launcher, called from C as an engine would."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.toolchain import ROOT

STRICT = ["-Wall", "-Wextra", "-Werror"]
HOST = ROOT / "tests/host"
needs_cuda = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA Toolkit")

NAMES = """int int_ class stream workspace workspace_bytes I EOF NULL errno linux unix M_PI INT_MAX status arch args
    needed blocks launch holds min max Size t1 threadIdx size_t int64_t x_strides y_shape __x _X std host sm_count
    cudaSuccess main_init main_dispatch load multiply power given""".split()
HOSTILE = f"""
fusion main(x: strided f32[new, restrict], {", ".join(f"{name}: i32" for name in NAMES)}) -> (y: f32) {{
  y = x[int:] + ({" + ".join(NAMES)})
}}
fusion int(float: f32[N]) -> (double: f32) {{ double = float + 1 }}
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def build(run_fusec):
    def to_object(source, stem, *flags):
        done = run_fusec(source, "-o", f"{stem}.cu", *flags)
        assert done.returncode == 0, done.stderr
        cpu_flags = shlex.split(run_fusec("--cpu-flags").stdout)
        run("c++", "-std=c++17", *STRICT, *cpu_flags, "-x", "c++", "-c", f"{stem}.cu")
        return f"{stem}.o"

    return to_object


def link(source, *objects):
    run("cc", "-std=c99", "-pedantic", *STRICT, "-I.", "-c", source, "-o", "main.o")
    run("c++", "main.o", *objects, "-pthread", "-o", "main")
    return "./main"


def test_refusals_queries_and_threads(build):
    run(link(HOST / "caller.c", build(HOST / "caller.fus", "kernel")))


def test_several_builds_link_together_and_several_archs_run(build):
    Path("model.fus").write_text("const K = 1\nfusion add(x: f32[N]) -> (y: f32) { y = sum(x + K) }\n")
    plain = build("model.fus", "plain")
    other = build("model.fus", "other", "--prefix", "ten_", "-DK=10", "--bind", "N=2", "--arch=sm_80", "--arch=sm_90")
    Path("main.c").write_text("""
        #include <stdio.h>
        #include <stdlib.h>
        #include "other.h"
        #include "plain.h"
        int main(void) {
          static char memory[1 << 16];
          void *workspace = memory + 256 - (uintptr_t)memory % 256;
          float x[] = {1, 2, 3}, a, b;
          if (add_launch(x, &a, 3, workspace, NULL) || ten_add_launch(x, &b, 2, workspace, NULL)) return 1;
          printf("%g %g %s", a, b, ten_add_error(ten_add_launch(x, &b, 3, workspace, NULL)));
        }""")
    program = link("main.c", plain, other)
    assert re.fullmatch(r"9 23 model.fus:2: .*N.*2.*", run(program))
    Path("main.c").write_text(Path("main.c").read_text().replace("add_launch(x, &a, 3, workspace, NULL)", "(a = 0)"))
    assert run(link("main.c", other), env={**os.environ, "FUSEC_EMULATOR_ARCH": "80"}).startswith("0 23 ")


def test_warming_up_touches_no_tensor(build):
    Path("model.fus").write_text(
        "fusion f(x: f32[M, 64], w: f32[64, 64], y: f32[M, 64]) -> (y) { y += sin(x @ w) + 1 }"
    )
    Path("main.c").write_text("""
        #include <stdio.h>
        #include "kernel.h"
        int main(void) {
          static char memory[1 << 26];
          static float x[4096], w[4096], y[4096];
          f_args args = {.x = x, .w = w, .y = y, .M = 64, .workspace = memory + 256 - (uintptr_t)memory % 256};
          printf("%d ", f_warm_up(&args) < 0);
          if (f_query(64, &args.workspace_bytes) || f_warm_up(&args)) return 1;
          printf("%g ", y[0]);
          if (f_run(&args)) return 1;
          printf("%g", y[0]);
        }""")
    assert run(link("main.c", build("model.fus", "kernel"))) == "1 0 1"


def test_argmax_and_empty_sums_build_without_warnings(build):
    Path("model.fus").write_text("""
        fusion best(x: f32[M, N]) -> (i: i64, j: i64) { i = argmax(x, 1); j = argmin(x, 0) }
        fusion nothing(x: f32[M, 0]) -> (y: f32, z: f32) { y = x.sum(1); z = (x * 2).sum() }""")
    assert Path(build("model.fus", "kernel")).exists()


def failure_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode
    return done.stderr


def test_the_emulator_refuses_fast_math(compiled, run_fusec):
    flags = shlex.split(run_fusec("--cpu-flags").stdout)
    assert "-fno-fast-math" in failure_of("c++", *flags, "-ffast-math", "-x", "c++", "-E", compiled("softmax"))


@needs_cuda
def test_nvcc_s_fast_math_is_refused_or_changes_nothing(compiled):
    body = "y = stack([sin(x), cos(x), tan(x), log(x), log2(x), exp(x), tanh(x), x ** z, sqrt(x), x / z, erf(x)])"
    source = compiled(f"fusion f(x: f32[4], z: f32[4]) -> (y: f32) {{ {body} }}")
    assert "fusec_needs_ftz_false" in failure_of("nvcc", "-arch=sm_90", "--use_fast_math", "-c", source)

    def instructions(*flags):
        run("nvcc", "-arch=sm_90", *flags, "-ptx", source)
        return set(re.findall(r"^\s+(\w+\.\S*f32)\s", Path("kernel.ptx").read_text(), re.M))

    assert instructions("--use_fast_math", "--ftz=false") == instructions()


def test_an_old_toolkit_is_refused(compiled):
    version = ["-D__CUDACC_VER_MAJOR__=12", "-D__CUDACC_VER_MINOR__=0"]
    assert "need CUDA 12.1 or later" in failure_of("c++", *version, "-x", "c++", "-E", compiled("softmax"))


def test_any_name_and_path_is_harmless(build):
    source = Path("a*") / 'odd "name" ??) \\ %s é\n.fus'
    source.parent.mkdir()
    source.write_text(HOSTILE)
    Path("main.c").write_text("""
        #include <complex.h>
        #include <errno.h>
        #include <limits.h>
        #include <math.h>
        #include <stdio.h>
        #include "kernel.h"
        int main(void) {
          float x = 0.5f, y = 0;
          int64_t strides[] = {1, 1};
          main_args args = {.x = &x, .x_strides_2 = strides, .y = &y, .new_ = 1, .restrict_ = 1, .int_ = 1, .I_ = 2,
                            .stream_2 = 4, .min = 8, .x_strides = 16, .v__x = 32, .status = 64, .Size = 128};
          printf("%d ", main_run(&args));
          printf("%g %s", y, int_error(int_query(-1, NULL, NULL)));
        }""")
    assert run(link("main.c", build(source, "kernel"))).startswith(f"0 255.5 {source.name}:5: N >= 0 does not hold")
    run("c++", "-std=c++11", "-pedantic", *STRICT, "-fsyntax-only", "-x", "c++", "kernel.h")
    run("cc", "-std=gnu11", *STRICT, "-fsyntax-only", "-x", "c", "kernel.h")


@needs_cuda
def test_every_macro_of_the_included_headers_can_name_a_parameter(run_fusec):
    Path("empty.cu").write_text("#include <cublasLt.h>\n#include <atomic>\n#include <cmath>\n#include <limits>\n")
    definitions = run("nvcc", "-E", "-Xcompiler", "-dM", "empty.cu")
    macros = [name for name, value in re.findall(r"#define ([A-Za-z]\w*) (.*)", definitions) if name != value]
    assert len(macros) > 300
    groups = [macros[start : start + 50] for start in range(0, len(macros), 50)]
    params = [", ".join(f"{name}: i32" for name in group) for group in groups]
    fusions = [f"fusion f{i}(x: f32[], {text}) -> (y: f32) {{ y = x }}" for i, text in enumerate(params)]
    Path("model.fus").write_text("\n".join(fusions))
    assert run_fusec("model.fus", "-o", "kernel.cu").stderr == ""
    assert not set(macros) & set(re.findall(r"int32_t (\w+);", Path("kernel.h").read_text()))


@needs_cuda
def test_nvcc_builds_hostile_names_for_several_archs_without_warnings(run_fusec):
    Path("model.fus").write_text(HOSTILE)
    assert run_fusec("model.fus", "-o", "kernel.cu", "--arch", "sm_80", "--arch", "sm_90").returncode == 0
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in (80, 90)]
    assert run("nvcc", "-Werror", "all-warnings", *targets, "-Xcompiler", "-Wall,-Werror", "-c", "kernel.cu") == ""
    assert "cublasLt" not in Path("kernel.cu").read_text()
