"""Values change their layout by the cheapest conversion, and arrive whole."""

import re

import pytest
from compiling import bind

STENCIL = "p = pad(x, (1, 1, 1, 1)); y = p[:, :-2, 1:-1] + 2 * p[:, 2:, 1:-1] - p[:, 1:-1, :-2] + p[:, 1:-1, 2:]"


@pytest.fixture
def conversions(run_fusec, compiled):
    """The dump's lines about the conversions of the first variant."""

    def dump(program, sizes, stage="schedule"):
        path = compiled(program)
        source = path.with_name("model.fus")
        done = run_fusec(source, "-o", path, "--dump-after", stage, *bind(**sizes))
        first = re.split(r"^(?:when|kernel) ", done.stdout, flags=re.M)[1]
        assert re.search(r"^ +layout .*thread:\d+", first, re.M)
        return re.findall(r"^ +convert (.*)", first, re.M)

    return dump


@pytest.mark.parametrize("stage", ["schedule", "index"])
@pytest.mark.parametrize(
    ("program", "sizes", "means"),
    [
        ("fusion f(x: f16[M, N]) -> (y: f16) { y = x.T }", {"M": 4096, "N": 4096}, "renaming"),
        ("fusion f(x: f16[M, N]) -> (y: f16) { y = x.T }", {"M": 4095, "N": 4095}, r"shared memory \[.*memory/65"),
        ("fusion f(x: f16[M, N]) -> (y: f16) { y = softmax(x, -1) }", {"M": 99999, "N": 49}, r"shared memory \["),
        ("fusion f(x: f32[3, N]) -> (y: f32) { y = x.T }", {"N": 2**22}, "shared memory, within warps"),
        ("fusion f(x: f16[M, 64], w: f16[128, 64]) -> (y: f16) { y = x @ w.T }", {"M": 2**16}, "shuffles"),
    ],
)
def test_dumps_show_layouts_and_conversions(conversions, program, sizes, means, stage):
    assert any(re.search(means, line) for line in conversions(program, sizes, stage))


@pytest.mark.parametrize(
    ("parameters", "body", "planes"),
    [
        ("x: f16[C, 14, 14]", STENCIL, 2701),
        ("x: f32[C, 7, 7]", STENCIL, 10705),
        ("x: f16[C, 7, 7], r: f16[C, 14, 14]", "y = interpolate(x[None], scale_factor=2)[0] + r", 2701),
    ],
)
def test_a_thread_takes_short_odd_rows_whole(check, conversions, parameters, body, planes):
    program = f"fusion f({parameters}) -> (y: f16) {{ {body} }}"
    assert any(re.match(r"x from .* shared memory", line) for line in conversions(program, {"C": planes}))
    check(f"# check: C={planes}\n# check: C=3\n{program}")


def test_staged_rows_end_with_their_tensor(check):
    check("# check: M=70 N=33\nfusion f(x: f16[M, N]) -> (y: f16) { y = softmax(pad(x, (0, 0, 0, 90)), -1) }")
