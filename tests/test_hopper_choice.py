"""Who chooses sm_90a, and how it is then built."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

FAKE_GPU = Path(__file__).parent / "fake_gpu"


@pytest.fixture
def beside_gpu(run_fusec, tmp_path):
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", *flags, FAKE_GPU / "driver.c", "-o", tmp_path / "libcuda.so.1"], check=True)
    (tmp_path / "model.fus").write_text("fusion twice(x: f32[N]) -> (y: f32) { y = 2 * x }")
    libraries = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"

    def run(capability, *args):
        environment = os.environ | {"LD_LIBRARY_PATH": libraries, "FAKE_GPU_ARCH": capability, "NVCC": "echo"}
        return run_fusec(*args, cwd=tmp_path, env=environment)

    return run


@pytest.mark.parametrize(
    ("capability", "flags", "target"),
    [
        ("90", [], "-gencode arch=compute_90a,code=sm_90a"),
        ("90", ["--arch", "sm_90"], "-arch=sm_90"),
        ("100", [], "-arch=sm_100"),
    ],
)
def test_bench_builds_for_the_card(beside_gpu, capability, flags, target):
    assert f"\n{target} -O3" in beside_gpu(capability, "bench", "model.fus", "N=8", *flags).stdout


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs NVRTC")
@pytest.mark.parametrize(
    ("capability", "flags", "arch"),
    [("90", ["--cubin"], "sm_90a"), ("90", [], "sm_90"), ("", ["--cubin"], "sm_90"), ("", ["--arch=sm_90a"], "sm_90a")],
)
def test_only_a_cubin_follows_the_card(beside_gpu, tmp_path, capability, flags, arch):
    assert beside_gpu(capability, "model.fus", "-o", "kernel.cu", *flags).returncode == 0
    assert json.loads((tmp_path / "kernel.json").read_text())["arch"] == arch
