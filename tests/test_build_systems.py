"""The example projects and the CMake functions, against an installed tree. Every path here has a space in it."""

import json
import shutil

import pytest
from installing import EXAMPLE_OUTPUT, Shell, copy_example, install

CMAKE = ("cmake", "-B", "build", "-DFUSEC_BACKEND=EMULATOR", "-DCMAKE_BUILD_TYPE=Debug")
CMAKE_BUILD = ("cmake", "--build", "build")
# The example, how to configure it, how to build it, and its program.
SYSTEMS = {
    "cmake-make": ("cmake", CMAKE, CMAKE_BUILD, "build/app"),
    "cmake-ninja": ("cmake", (*CMAKE, "-GNinja"), CMAKE_BUILD, "build/app"),
    "make": ("make", ("true",), ("make", "BACKEND=emulator", "CXXFLAGS=-O0"), "build/emulator/app"),
    "meson": (
        "meson",
        ("meson", "setup", "build", "-Dkernels=emulator", "-Dbuildtype=plain"),
        ("ninja", "-C", "build"),
        "build/app",
    ),
}


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    return Shell(install(tmp_path_factory.mktemp("install") / "my tools"))


def products(project):
    """When each generated file, object and program was written."""
    files = (project / "build").rglob("*")
    return {f: f.stat().st_mtime_ns for f in files if f.suffix in (".cu", ".cpp", ".o") or f.name == "app"}


def rebuilt(shell, project, command):
    before = products(project)
    shell(*command, cwd=project)
    return {path.name for path, time in products(project).items() if before.get(path) != time}


def write_project(parent, body, **sources):
    project = parent / "my project"
    head = "cmake_minimum_required(VERSION 3.21)\nproject(p C)\nfind_package(fusec REQUIRED)\nenable_testing()\n"
    for name, text in {"CMakeLists.txt": head + body, **sources}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    return project


@pytest.mark.parametrize("system", SYSTEMS)
def test_example(shell, tmp_path, system):
    example, configure, build, program = SYSTEMS[system]
    project = copy_example(example, tmp_path)
    shell(*configure, cwd=project)
    shell(*build, cwd=project)
    assert shell(project / program) == EXAMPLE_OUTPUT
    assert not rebuilt(shell, project, build)

    imported, source = project / "activations.fus", project / "swiglu.fus"
    imported.write_text("def swish(x) { return 0 * x }\n")
    changed = rebuilt(shell, project, build)
    assert shell(project / program, succeeds=False).startswith("total 0.000")
    assert not any("total" in name for name in changed)
    if example == "cmake":
        assert changed == {"swiglu.cu", "swiglu.cu.o", "app"}
    assert not rebuilt(shell, project, build)

    imported.rename(project / "new name.fus")
    source.write_text(source.read_text().replace(imported.name, "new name.fus"))
    assert "app" in rebuilt(shell, project, build)
    assert not rebuilt(shell, project, build)


def test_cmake_options(shell, tmp_path):
    """Two builds of one source link together."""
    project = write_project(
        tmp_path,
        """fusec_add_library(two "my model.fus" OUTPUT_NAME two PREFIX two_ IMPORT_DIRS "my imports" BIND N=2)
        fusec_add_library(three "my model.fus" OUTPUT_NAME three PREFIX three_ IMPORT_DIRS "my imports" SHARED
                          DEFINE BY=3 T=f64 ARCH sm_80 90 OPTIONS --schedule threads=64)
        add_executable(app main.c)
        target_link_libraries(app two three)""",
        **{
            "my imports/consts.fus": "const BY = 2\nconst T = f32\n",
            "my model.fus": 'import "consts.fus"\nfusion scale(x: T[N]) -> (x) { x *= BY }\n',
            "main.c": """#include <stdio.h>
                #include "two.h"
                #include "three.h"
                int main(void) {
                  float a[] = {1, 2};
                  double b[] = {1, 2};
                  if (two_scale_launch(a, 2, NULL, NULL) || three_scale_launch(b, 2, NULL, NULL)) return 1;
                  printf("%g %g %s", a[1], b[1], two_scale_error(two_scale_launch(a, 1, NULL, NULL)));
                }""",
        },
    )
    shell(*CMAKE, cwd=project)
    shell(*CMAKE_BUILD, cwd=project)
    output = shell(project / "build/app")
    assert output.startswith("4 6 ")
    assert "N == 2" in output
    assert json.loads((project / "build/three.fusec/three.json").read_text())["archs"] == ["sm_80", "sm_90"]
    assert (project / "build/libthree.so").exists()


def test_cmake_follows_the_tuning_file(shell, tmp_path):
    project = write_project(
        tmp_path,
        'fusec_add_library(kernels model.fus BIND N=8 TUNING "my tuning.json")',
        **{"model.fus": "fusion f(x: f32[N]) -> (x) { x += 1 }\n", "my tuning.json": '{"format": 1, "entries": []}'},
    )
    shell(*CMAKE, cwd=project)
    shell(*CMAKE_BUILD, cwd=project)
    (project / "my tuning.json").write_text("{")
    assert "my tuning.json:1:" in shell(*CMAKE_BUILD, cwd=project, succeeds=False)


def test_cmake_golden_test(shell, tmp_path):
    project = write_project(
        tmp_path,
        'fusec_add_golden_test(golden model.fus GOLDEN "my goldens/kernel.cu" BIND N=8)',
        **{"model.fus": "fusion f(x: f32[N]) -> (y: f32) { y = x + 1 }\n"},
    )
    shell(*CMAKE, cwd=project)
    shell("ctest", "--test-dir", "build", cwd=project, succeeds=False)
    shell(*CMAKE_BUILD, "--target", "golden-update", cwd=project)
    shell("ctest", "--test-dir", "build", cwd=project)

    (project / "model.fus").write_text("fusion f(x: f32[N]) -> (y: f32) { y = x + 2 }\n")
    assert "\n@@ " in shell("ctest", "--test-dir", "build", "--output-on-failure", cwd=project, succeeds=False)
    shell(*CMAKE_BUILD, "--target", "fusec-update-goldens", cwd=project)
    shell("ctest", "--test-dir", "build", cwd=project)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("find_package(fusec 99 REQUIRED)", 'requested version "99"'),
        ("set(FUSEC_BACKEND gpu)\nfusec_add_library(k a.fus)", "must be AUTO, CUDA or EMULATOR"),
        ("fusec_add_golden_test(t a.fus)", "usage: fusec_add_golden_test"),
    ],
)
def test_cmake_misuse(shell, tmp_path, body, message):
    project = write_project(tmp_path, body)
    assert message in " ".join(shell(*CMAKE, cwd=project, succeeds=False).split())


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cmake_builds_for_cuda(shell, tmp_path):
    """`_query` needs no GPU, so the program also runs."""
    project = write_project(
        tmp_path,
        """fusec_add_library(kernels model.fus BIND N=4096)
        add_executable(app main.c)
        target_link_libraries(app kernels)""",
        **{
            "model.fus": "fusion f(x: f32[N]) -> (y: f32) { y = x[1:] }\n",
            "main.c": """#include <cuda_runtime_api.h>
                #include "model.h"
                int main(void) {
                  int64_t shape[1];
                  return f_query(4096, shape, NULL) || shape[0] != 4095 || !cudaGetErrorName(cudaSuccess);
                }""",
        },
    )
    shell("cmake", "-B", "build", "-DCMAKE_CUDA_ARCHITECTURES=75;89", "-DCMAKE_CUDA_FLAGS=--use_fast_math", cwd=project)
    assert "code=[compute_89,sm_89]" in shell(*CMAKE_BUILD, "--verbose", cwd=project)
    assert json.loads((project / "build/kernels.fusec/model.json").read_text())["arch"] == "sm_89"
    assert "cublas" not in shell("ldd", project / "build/app")
    shell(project / "build/app")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_make_builds_for_cuda(shell, tmp_path):
    project = copy_example("make", tmp_path)
    shell("make", cwd=project)
    assert b".nv_fatbin" in (project / "build/cuda/app").read_bytes()
