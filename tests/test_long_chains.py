"""Many reductions that each need the one before: the results are right, and the code grows as the chain does."""

import pytest

STEPS = {
    "rows_and_columns": "y / y.sum(i % 2, keepdim=True)",
    "totals": "y / y.mean() + 0.125",
    "softmaxes": "softmax(3 * y, 1)",
    "residuals": "y + tanh(y[:, None] - y[..., None]).mean(2) / 8",
}


def chain(step, length):
    body = f"y = x.abs() + 1\nfor i in range({length}) {{ y = {STEPS[step]} }}"
    return f"# check: M=5 N=37\nfusion chain(x: f64[M, N]) -> (y: f64) {{\n{body}\n}}\n"


@pytest.mark.parametrize(
    ("step", "length"), [("rows_and_columns", 26), ("totals", 26), ("softmaxes", 130), ("residuals", 26)]
)
def test_results(check, step, length):
    check(chain(step, length))


@pytest.mark.parametrize("step", ["rows_and_columns", "totals", "residuals"])
def test_code_grows_linearly(run_fusec, tmp_path, step):
    def lines(length):
        (tmp_path / "chain.fus").write_text(chain(step, length))
        assert run_fusec("chain.fus", "-o", "chain.cu", cwd=tmp_path).returncode == 0
        return (tmp_path / "chain.cu").read_text().count("\n")

    assert lines(80) < 2.5 * lines(40)


@pytest.mark.parametrize(("dtype", "row", "k"), [("f32", "N", 64), ("bf16", "9000", 65), ("f64", "100", 97)])
def test_topk_in_batches(check, dtype, row, k):
    """Rounding makes many equals, which lie on both sides of a batch's end."""
    sizes = "M=2 N=300" if row == "N" else "M=2"
    signature = f"best(x: {dtype}[M, {row}]) -> (v: {dtype}, i: i64)"
    check(f"# check: {sizes}\nfusion {signature} {{ v, i = topk(round(2 * x), {k}) }}\n")
