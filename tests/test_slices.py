"""One list of bounds drives every form of slice: constant and at launch, read and written, with any step."""

import pytest

HUGE = 2**63 - 1
BOUNDS = [
    (0, 5), (3, 9), (3, 4), (7, 5), (0, 11), (11, 13), (-3, 8), (-3, -1), (-3, -5), (13, -1), (-11, 9), (-11, 0),
    (-13, -11), (8, -10), (0, 0), (-1, 2), (-HUGE, HUGE), (HUGE, -HUGE),
]  # fmt: skip
LENGTHS = [9, 0, 1, 40]
STEPS = [1, 3, -1, -2]


@pytest.mark.parametrize("step", STEPS)
def test_bounds_given_at_launch(check, step):
    notes = "".join(f"# check: M=3 N={n} start={start} stop={stop}\n" for n in LENGTHS for start, stop in BOUNDS)
    columns = f"x[:, start:stop:{step}]"
    check(
        f"{notes}# launches: 1\nfusion read(x: f32[M, N], start: i64, stop: i64) -> (y: f32) {{ y = {columns} }}\n"
        f"{notes}fusion total(x: strided i16[M, N], start: i64, stop: i64) -> (y: i64) {{ y = {columns}.sum(1) }}\n"
        f"{notes}fusion overwrite(x: i32[M, N], start: i64, stop: i64) -> (x) {{ {columns} += 1000 }}\n"
    )


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("flags", [[], ["--bind", f"N={LENGTHS[0]}"]], ids=["general", "bound"])
def test_constant_bounds(check, step, flags):
    notes = "".join(f"# check: N={n}\n" for n in (LENGTHS[:1] if flags else LENGTHS))
    outputs = ", ".join(f"y{i}: f32" for i in range(len(BOUNDS)))
    body = "".join(f"  y{i} = x[{start}:{stop}:{step}]\n" for i, (start, stop) in enumerate(BOUNDS))
    check(f"{notes}# launches: 1\nfusion read(x: strided f32[N]) -> ({outputs}) {{\n{body}}}\n", *flags)
