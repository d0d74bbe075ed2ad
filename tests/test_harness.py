"""The harness must notice what is wrong, or every other test of numbers proves nothing."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from bench.clock import busy_nanoseconds
from bench.report import results_of, summary, table
from bench.rows import expand_trial
from harness import sanitize
from harness.accuracy import Tolerance, disagreement
from harness.isolation import isolated
from harness.memory import Placed
from harness.noise import philox
from harness.program import Program
from harness.reference import evaluate
from harness.toolchain import ROOT, run

STRICT = Tolerance(has_steps=False, relative=0, absolute=0)


@pytest.mark.parametrize("wrong", [1.01, math.nan, math.inf, -1.0])
def test_one_wrong_element_is_noticed(wrong):
    exact = torch.ones(1000, dtype=torch.float64)
    got = exact.half()
    assert disagreement(got, exact, exact.float(), STRICT) is None
    got[77] = wrong
    assert "1 of 1000 wrong; at [77]" in disagreement(got, exact, exact.float(), STRICT)


def test_truncation_is_not_taken_for_rounding():
    exact = torch.linspace(1, 2, 1000, dtype=torch.float64)
    truncated = (exact.float().view(torch.int32) & -65536).view(torch.float32).bfloat16()
    assert "one side" in disagreement(truncated, exact, exact.float(), STRICT)


def test_a_few_values_on_the_edge_of_the_program_s_own_rounding_may_all_fall_one_way():
    exact = torch.linspace(1, 2, 100_000).bfloat16().double()
    got = exact.bfloat16()
    got[1000::2000] -= 2.0**-7
    assert disagreement(got, exact, exact.float(), STRICT) is None


def test_integers_past_53_bits_are_compared_exactly():
    exact = torch.tensor([2**60])
    assert "1 of 1 wrong" in disagreement(exact + 1, exact, exact, STRICT)


@pytest.mark.parametrize("offset", [-1, 4, 48])
def test_a_write_beside_a_strided_tensor_is_noticed(offset):
    placed = Placed([2, 3], torch.float32, "cpu", "misaligned", strided=True)
    placed.fill(torch.zeros(2, 3))
    assert placed.fences_hold()
    placed.bytes[placed.start + offset] = 0
    assert not placed.fences_hold()


def test_a_crash_is_a_fault():
    assert isolated(lambda: os._exit(3)) == ["ended with status 3"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x // 0", [0, 0, 0]),
        ("x >> 32", [-1, 0, 0]),
        ("x * 2 ** 30", [2**30, 0, -(2**31)]),
        ("x * sum(x) * 2 ** 40", [3 * 2**40, 0, -(2**41)]),
        ("x[x + 1]", [0, 0, 0]),
        ("gather(x, 0, x)", [0, -3, 2]),
        ("(x * 100.0).to(u8)", [0, 0, 200]),
        ("x.to(i8).view(u8)", [253, 0, 2]),
        ("x[5:0:-1]", [2, 0]),
    ],
)
def test_reference_follows_the_language_where_pytorch_differs(expression, expected):
    fusion = Program(Path("test.fus"), text=f"fusion f(x: i32[3]) -> (y: i64) {{ y = {expression} }}").fusions[0]
    assert evaluate(fusion, {}, [torch.tensor([-3, 0, 2]).int()], torch.float64, "cpu")[0].tolist() == expected


def test_reference_philox_gives_the_published_vector():
    counter = [np.array([word], dtype=np.uint64) for word in (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344)]
    words = philox(counter, (0xA4093822, 0x299F31D0))
    assert [word.item() for word in words] == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_benchmark_clock_skips_gaps_and_counts_overlaps_once():
    assert busy_nanoseconds([(0, 10), (5, 12), (6, 8), (20, 25)]) == 17


def test_benchmark_trials_are_crossed():
    assert expand_trial("a=1/2,b=3") == [["a=1", "b=3"], ["a=2", "b=3"]]


def test_benchmark_report_takes_the_best_peer():
    row = {"kind": "bench", "bytes": 300e6, "general": 150, "bound": 125, "eager": 500, "xla": 250}
    results = results_of({"copy_gb_s": 3000, "rows": {"f N=1": row}})
    assert list(table(results))[-1] == "| `f N=1` | 100.0 | 150.0 | 125.0 | 80% | 250.0 (xla) | 2.00x |"
    assert "80% of the limit" in next(summary(results))


def test_readme_example_runs():
    assert "8000 of 8000 results are right" in run(ROOT / "scripts/example.sh")


def test_sanitizing_one_program_takes_one_part_and_names_it_on_failure(tmp_path, monkeypatch, capsys):
    program = tmp_path / "model.fus"
    program.write_text("# check: N=4\nfusion twice(x: f32[N]) -> (y: f32) { y = x * 2 }\n")
    tool = tmp_path / "compute-sanitizer"
    tool.write_text("#!/bin/sh\necho starting first.fus; echo starting model.fus; echo == illegal address; exit 1\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(sanitize, "cores", lambda: 16)
    monkeypatch.setattr("sys.argv", ["sanitize", str(program), "--tools", "synccheck", "--out", str(tmp_path)])
    assert sanitize.main() == 1
    report = "synccheck, part 1: FAIL\n== illegal address\n\nThe last program to start: model.fus\n"
    assert capsys.readouterr().out == report
