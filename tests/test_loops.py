"""`for` over a range whose length is known only at launch."""

import pytest
from compiling import first_variant

from harness.program import find_programs
from harness.toolchain import ROOT

LOOPS = ROOT / "tests/loops"
HEADER = "fusion f(x: f32[T, C], k: i64[T], n: i64) -> (y: f32) { y = zeros(T, C); h = zeros(C); "


@pytest.mark.parametrize("path", find_programs([LOOPS]), ids=lambda path: path.stem)
def test_program(check, path):
    check(path)


@pytest.mark.parametrize("flags", [("--schedule", "split=2"), ("--batch-invariant", "--arch", "sm_80")], ids=" ".join)
def test_affine_steps_under_other_schedules(check, flags):
    lines = (LOOPS / "affine.fus").read_text().splitlines(keepends=True)
    check("".join(line for line in lines if not line.startswith("# launches")), *flags)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("i = 0; for t in range(T) { y[i] = x[t]; i += 1 }", "the number 'i' changes in it"),
        ("for t in range(T) { h = cat([h, x[t, :1]]) }", "'h' goes from"),
        ("for t in range(T) { h = h[None] }", "'h' goes from"),
        ("h = h.long(); for t in range(T) { h = h + x[t] }", "'h' goes from"),
        ("for t in range(T) { h += x[t]; h = h * 2 + y[t] }", "write 'h = h + x'"),
        ("for t in range(T) { if t > 0 { h = h + x[t] } }", "where"),
        ("for t in range(0, T, 0) { h = h + x[t] }", "cannot be zero"),
        ("a = []; for t in range(T) { a.append(x[t]) }; y = a[0]", "stack"),
        ("a = []; for t in range(T) { a.append(x[t]) }; y = x * len(a)", "stack"),
        ("a = []; for t in range(T) { a.append(x[:t]) }; y = cat(a)", "one shape"),
        ("a = []; for t in range(T) { h += x[t]; a.append(h) }; y = stack(a)", ".clone()"),
        ("a = []; for t in range(T) { for i in range(n) { a.append(h) } }; y = stack(a)", "an inner loop appends"),
        ("y = stack([x[t] for t in range(T)])", "can only follow 'for t in'"),
    ],
)
def test_refusal(run_fusec, tmp_path, body, message):
    (tmp_path / "model.fus").write_text(HEADER + body + " }")
    done = run_fusec("model.fus", "-o", "kernel.cu", cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.startswith("model.fus:1:") and message in done.stderr, done.stderr
    assert not (tmp_path / "kernel.cu").exists()


@pytest.mark.parametrize(
    ("mask", "is_stored"),
    [
        ("arange(T) <= arange(T)[:, None]", False),
        ("~((arange(T) > arange(T)[:, None]) | (lengths[:, None, None] <= arange(T)))", False),
        ("sin(arange(T) * arange(T)[:, None]) > -0.5", True),
    ],
)
def test_repeated_launches_compute_a_cheap_mask_again(compiled, mask, is_stored):
    source = compiled(f"""fusion f(x: f32[2, 512, 512], lengths: i64[2]) -> (x) {{
      T = 512
      mask = {mask}
      for layer in rolled(range(3)) {{ x = where(mask, x * 2, x) }}
    }}""")
    assert (int(first_variant(source)["workspace_bytes"]) >= 512 * 512) == is_stored
