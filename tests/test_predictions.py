"""The times that `--explain` predicts, against those measured on an H100."""

import json
import re

import pytest

from harness.toolchain import ROOT

MEASURED = json.loads((ROOT / "bench/results/h100_kernels.json").read_text())["rows"]


def predictions(run_fusec, name, sizes):
    [path] = (ROOT / "examples").glob(f"*/{name}.fus")
    plan = run_fusec(path, "--explain", *(word for size in sizes for word in ("--bind", size))).stdout
    return re.findall(r"predicted ([\d.]+) us on an H100, bound by (.*)", plan.split("  Runs ")[1])


@pytest.mark.parametrize("row", ["adamw N=33554432", "add_rms_norm M=16384 N=5120", "rms_norm M=8 N=4096"])
def test_near_the_measured_time(run_fusec, row):
    name, *sizes = row.split()
    [(microseconds, _)] = predictions(run_fusec, name, sizes)
    assert float(microseconds) == pytest.approx(MEASURED[row]["bound"], rel=0.2)


def test_names_what_bounds_a_kernel(run_fusec):
    assert predictions(run_fusec, "adamw", ["N=33554432"])[0][1] == "memory"
    assert predictions(run_fusec, "nerf_encoding", ["N=2097152"])[0][1] == "instructions"


def test_none_without_sizes(run_fusec):
    assert predictions(run_fusec, "add_rms_norm", ["N=5120"]) == []
