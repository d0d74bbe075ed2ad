"""Fusions with very many reductions: the results are right, and the code grows as the program does."""

import json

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
def test_code_grows_linearly(compiled, step):
    def lines(length):
        return compiled(chain(step, length)).read_text().count("\n")

    assert lines(80) < 2.5 * lines(40)


def test_costly_steps_are_not_computed_again_and_again(compiled):
    def exponentials(length):
        return compiled(chain("softmaxes", length)).read_text().count("exp(")

    assert exponentials(60) < 3 * exponentials(20)


def norm_of_many(count):
    params = ", ".join(f"p{i}: f32[N{i}]" for i in range(count))
    norms = ", ".join(f"p{i}.square().sum()" for i in range(count))
    return f"fusion norm({params}) -> (y: f32) {{ y = stack([{norms}]).sum().sqrt() }}\n"


def test_the_norm_of_many_tensors(check):
    rows = [[4 * i + 4 for i in range(18)], [40000 if i % 7 == 0 else i % 5 for i in range(18)]]
    notes = "".join(f"# check: {' '.join(f'N{i}={n}' for i, n in enumerate(row))}\n" for row in rows)
    check(notes + norm_of_many(18))


def test_many_tensors_get_few_variants(compiled):
    manifest = compiled(norm_of_many(64)).with_suffix(".json")
    assert len(json.loads(manifest.read_text())["fusions"][0]["variants"]) < 16


def test_totals_that_are_outputs_are_not_copied(compiled):
    params = ", ".join(f"p{i}: f32[{1_000_000 + 8 * i}]" for i in range(20))
    outputs = ", ".join(f"y{i}: f32" for i in range(20))
    body = "".join(f"y{i} = p{i}.sum()\n" for i in range(20))
    manifest = compiled(f"fusion sums({params}) -> ({outputs}) {{\n{body}}}\n").with_suffix(".json")
    variants = json.loads(manifest.read_text())["fusions"][0]["variants"]
    assert {len(variant["launches"]) for variant in variants} == {2}
