"""Reductions of values that were reduced along another axis, at sizes where a block has to loop along both."""

import pytest

SIZES = [(3, 9, 24), (20, 300, 8), (300, 35, 5)]
CASES = {
    "variance_of_centred": ("(x - x.mean(1, keepdim=True)).var(0)", []),
    "means_below_the_largest": ("x * (x - x.amax()).mean(0, keepdim=True)", []),
    "unsplit": ("x * (x - x.amax()).mean(1, keepdim=True)", ["--schedule", "split=1"]),
    "invariant": ("x * (x - x.amax((1, 2), keepdim=True)).mean(1, keepdim=True)", ["--batch-invariant"]),
}


@pytest.mark.parametrize("case", CASES)
def test_at_any_size(check, case):
    value, flags = CASES[case]
    notes = "".join(f"# check: A={a} B={b} C={c}\n" for a, b, c in SIZES)
    check(f"{notes}fusion crossed(x: f32[A, B, C]) -> (y: f32) {{ y = {value} }}\n", *flags)


@pytest.mark.parametrize("first", [1, 2])
def test_a_small_tile_that_is_streamed(check, first):
    value = f"softmax(softmax(x, {first}), {3 - first})"
    source = f"# check: C=2\nfusion crossed(x: f32[C, 150, 200]) -> (y: f32) {{ y = {value} }}\n"
    check(source, "--schedule", "stream=2")
