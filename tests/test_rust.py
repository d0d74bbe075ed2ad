"""--rust, and the Cargo example."""

import os
import shlex
import shutil
import subprocess

import pytest
from installing import EXAMPLE_OUTPUT, Shell, copy_example

from harness.toolchain import default_fusec

pytestmark = pytest.mark.skipif(not shutil.which("cargo"), reason="needs Rust")
CARGO_RUN = ("cargo", "run", "--quiet", "--offline", "--features", "emulator")

AWKWARD_NAMES = """
fusion type(self: strided f32[match, None_], Ok: f32, ref: i32, layout: i64, flag: bool, wide: f64, self_: f32[])
    -> (fn: f32, Some: f32) where ref > 0 {
  fn = (self * Ok + ref + layout + self_ + where(flag, wide, 0))[:, :ref]
  Some = self.sum()
}
fusion Error(_: f32[4]) -> (_) { _ += 1 }
"""
CALLER = """
#![deny(warnings)]
mod kernel;
use kernel::r#type;

fn main() {
    let layout = r#type::query(2, 3, 2, 100).unwrap();
    let (x, strides, extra) = ([1f32, 2., 3., 4., 5., 6.], [1i64, 2], 1000f32);
    let (mut y, mut sum) = ([0f32; 4], 0f32);
    #[repr(align(256))]
    struct Workspace([u8; 65536]);
    let mut workspace = Workspace([0; 65536]);
    let args = r#type::Args {
        self_2: x.as_ptr().cast(), self_strides: strides.as_ptr(), Ok_: 2.0, r#ref: 2, layout: 100, flag: true,
        wide: 0.5, self_: (&raw const extra).cast(), r#fn: y.as_mut_ptr().cast(), Some_: (&raw mut sum).cast(),
        r#match: 2, None_: 3, workspace: workspace.0.as_mut_ptr().cast(), workspace_bytes: 65536,
        stream: std::ptr::null_mut(),
    };
    unsafe { r#type::run(&args) }.unwrap();
    kernel::Error_::init().unwrap();
    println!("{:?} {y:?} {sum}", layout.fn_shape);
    println!("{}", r#type::query(2, 3, 0, 0).unwrap_err());
}
"""


def test_cargo_example_runs_and_follows_its_imports(tmp_path):
    project, shell = copy_example("rust", tmp_path), Shell(FUSEC=str(default_fusec()), CXX="clang++")
    assert shell(*CARGO_RUN, cwd=project) == EXAMPLE_OUTPUT
    (project / "activations.fus").write_text("def swish(x) { return y }")
    assert "activations.fus:1:23" in shell(*CARGO_RUN, cwd=project, succeeds=False)


@pytest.mark.skipif(not (shutil.which("nvcc") and os.environ.get("ALL_PROGRAMS")), reason="needs nvcc; slow")
def test_cargo_example_builds_for_cuda(tmp_path):
    project = copy_example("rust", tmp_path)
    Shell(FUSEC=str(default_fusec()), FUSEC_ARCH="sm_90a")("cargo", "build", "--offline", cwd=project)
    assert b".nv_fatbin" in (project / "target/debug/app").read_bytes()


def test_every_kind_of_argument_under_names_that_rust_reserves(run_fusec, compiled, tmp_path):
    source = compiled(AWKWARD_NAMES, "--rust")
    flags = shlex.split(run_fusec("--cpu-flags").stdout)
    subprocess.run(["clang++", "-std=c++17", "-fPIC", *flags, "-x", "c++", "-c", source], cwd=tmp_path, check=True)
    (tmp_path / "main.rs").write_text(CALLER)
    shell = Shell()
    shell("rustc", "--edition=2021", "main.rs", "-Clink-arg=kernel.o", "-Clink-arg=-lstdc++", cwd=tmp_path)
    assert shell(tmp_path / "main").splitlines() == [
        "[2, 2] [1104.5, 1108.5, 1106.5, 1110.5] 21",
        "model.fus:3: ref > 0 does not hold",
    ]
