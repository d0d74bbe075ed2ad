"""The compiler under AddressSanitizer and UBSan, and its kernels under AddressSanitizer in several thread orders."""

import os
import subprocess
import sys

import pytest
from corpus import CASES, EXAMPLES, sample

from harness.program import Program
from harness.toolchain import ROOT, Toolchain, default_fusec, run

# One of each kind of schedule, and the programs whose threads exchange the most.
EXCHANGING = {
    "reverse": ["softmax", "cast_transpose", "causal_conv1d_silu", "sample_token", "dynamic_slice", "particles"],
    "shuffled": ["layer_norm_backward", "column_sum", "hadamard_rotate", "channel_softmax", "route_experts"],
}


def test_sanitized_clang_build_writes_the_same_bytes(tmp_path):
    """The build under test is gcc's, optimised. This one differs in its compiler, its addresses and its locale."""
    build = ROOT / "build/sanitized"
    flags = "-O0 -g -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
    run("make", "-C", ROOT, "-j2", f"BUILD={build}", "CC=clang", f"CFLAGS={flags}", "all")
    usual = Toolchain(default_fusec(), tmp_path / "usual")
    environment = os.environ | {"LC_ALL": "C.UTF-8", "ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99"}

    def sanitized(source, *flags):
        command = [build / "fusec", source.name, "-o", tmp_path / "kernel.cu", *flags]
        return subprocess.run(command, cwd=source.parent, env=environment, capture_output=True, check=False)

    for source in sample(EXAMPLES + CASES, 4):
        program = Program(source)
        done = sanitized(source, *program.flags)
        assert done.returncode == 0, f"{source}: {done.stderr.decode()}"
        for expected in usual.emit(program).parent.iterdir():
            assert (tmp_path / expected.name).read_bytes() == expected.read_bytes(), f"{source}: {expected.name}"
    for error in sorted((ROOT / "tests/golden").glob("*.err")):
        done = sanitized(error.with_suffix(".fus"))
        assert done.returncode in (0, 1), f"{error}: {done.stderr.decode(errors='replace')}"


@pytest.mark.parametrize("order", EXCHANGING)
def test_kernels_stay_in_bounds_in_any_thread_order(order, tmp_path):
    environment = os.environ | {
        "LD_PRELOAD": run("c++", "-print-file-name=libasan.so").strip(),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python's own are not ours
        "CXX": "c++",
        "FUSEC_EMULATOR_ORDER": order,
    }
    paths = [path for path in EXAMPLES + CASES if path.stem in EXCHANGING[order]]
    command = [sys.executable, "-m", "harness", "check", *paths, "--out", tmp_path, "--jobs", "1", "--general-only"]
    command += ["--compiler-flags=-g -fsanitize=address"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert f"{len(EXCHANGING[order])} passed, 0 failed" in done.stdout, done.stdout + done.stderr[-4000:]
