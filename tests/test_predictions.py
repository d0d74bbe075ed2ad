"""The times that `--explain` predicts, against those measured on an H100."""

import json
import re

import pytest

from harness.toolchain import ROOT

MEASURED = json.loads((ROOT / "bench/results/h100_kernels.json").read_text())["rows"]
ROWS = ["--bind", "M=32768", "--bind", "N=4096"]


def explained(run_fusec, name, *flags):
    """What it says of the first variant."""
    [path] = (ROOT / "examples").glob(f"*/{name}.fus")
    return " ".join(run_fusec(path, "--explain", *flags).stdout.split("  Runs ")[1].split())


def predictions(run_fusec, name, sizes):
    plan = explained(run_fusec, name, *(word for size in sizes for word in ("--bind", size)))
    return re.findall(r"predicted ([\d.]+) us on an H100, bound by (\w+)", plan)


def proposals(run_fusec, name, *flags):
    """Those of the first region, as marks, names and microseconds."""
    [path] = (ROOT / "examples").glob(f"*/{name}.fus")
    region = run_fusec(path, "--dump-after", "layout", *flags).stdout.split("  region ")[1]
    return [(mark, name, float(time)) for mark, name, time in re.findall(r"([*-]) (.*): ([\d.]+) us", region)]


@pytest.mark.parametrize("row", ["adamw N=33554432", "add_rms_norm M=16384 N=5120", "rms_norm M=8 N=4096"])
def test_near_the_measured_time(run_fusec, row):
    name, *sizes = row.split()
    [(microseconds, _)] = predictions(run_fusec, name, sizes)
    assert float(microseconds) == pytest.approx(MEASURED[row]["bound"], rel=0.2)


def test_names_what_bounds_a_kernel(run_fusec):
    assert predictions(run_fusec, "adamw", ["N=33554432"])[0][1] == "memory"
    assert predictions(run_fusec, "moe_top8", ["T=524288"])[0][1] == "instructions"


def test_says_when_sizes_are_typical(run_fusec):
    assert "us on an H100 at typical sizes" in explained(run_fusec, "add_rms_norm", "--bind", "N=5120")


def test_the_cheapest_proposal_wins_and_the_next_is_named(run_fusec):
    _, second, *rest = listed = proposals(run_fusec, "rms_norm", *ROWS)
    assert [mark for mark, _, _ in listed] == ["*"] + ["-"] * (len(rest) + 1)
    assert [time for _, _, time in listed] == sorted(time for _, _, time in listed)
    assert {"row_per_block", "reread_rows"} <= {name.split()[0] for _, name, _ in listed}
    assert re.search(rf"the runner-up takes [\d.]+ us: {second[1]}$", explained(run_fusec, "rms_norm", *ROWS))
    assert ("*", *second[1:]) in proposals(run_fusec, "rms_norm", *ROWS, "--schedule", "rank=2")


@pytest.mark.parametrize("setting", ["repeat=2", "vector=8", "waves=3"])
def test_a_knob_narrows_the_proposals(run_fusec, setting):
    held = proposals(run_fusec, "rms_norm", *ROWS, "--schedule", setting, "--schedule", "stream=1")
    assert held
    assert all(setting in name.split() and name.startswith("row_per_") for _, name, _ in held)
