"""Which reductions share a pass. tests/cases/dependent_sums.fus holds their results to PyTorch's."""

import re

import pytest
from compiling import bind, first_variant

ROWS = "fusion f(x: f32[M, N], v: f32[M, N]) -> (y: f32) {\n%s\n}"
ONE_PASS = {
    "spelled out": "m = amax(x, -1, keepdim=True); y = log(sum(exp(x - m), -1)) + m[:, 0]",
    "expectations": "p = softmax(x, -1); y = sum(p * v, -1) / sum(p * v * v, -1)",
    "entropy": "y = sum(entr(softmax(x, -1)), -1)",
    "divergence": "y = kl_div(log_softmax(x, -1), softmax(v, -1), reduction='none').sum(-1)",
    "soft targets": "y = -sum(v * log_softmax(x, -1), -1)",
    "variance": "p = softmax(x, -1); y = sum(p * (v - sum(p * v, -1, keepdim=True)) ** 2, -1)",
    "flattened": "p = softmax(x.flatten(), 0).view(M, N); y = sum(p * v)",
    "covariance of columns": "y = sum((x - mean(x, 0)) * (v - mean(v, 0)), 0)",
}
ATTENTION = """\
# check: T=70
# row-slack: y=0.03
fusion f(q: bf16[2, T, 32], k: bf16[2, T, 32], v: bf16[T, 32], bias: f32[T, T], c: f32[]) -> (y: bf16) {
  y = (%s) @ v
}"""
CHAINS = {
    "biased": ("softmax(q @ k.mT / 8 + bias, -1)", 1),
    "two slices": ("softmax(q @ k.mT / 8, -1)[0] - c * softmax(q @ k.mT / 8, -1)[1]", 1),
    "two softmaxes": ("softmax(q[0] @ k[0].T / 8, -1) * 2 - 0.4 * softmax(q[1] @ k[1].T / 8, -1)", 2),
}


@pytest.mark.parametrize("name", ONE_PASS)
def test_dependent_reductions_become_one(run_fusec, tmp_path, name):
    (tmp_path / "model.fus").write_text(ROWS % ONE_PASS[name])
    dump = run_fusec("model.fus", "--dump-after", "rewrite", "-o", "kernel.cu", cwd=tmp_path).stdout
    assert len(re.findall(r" over \[", dump)) == 1, dump


def test_a_norm_scaled_by_the_maximum_streams_its_rows(compiled):
    source = ROWS % "m = amax(abs(x), -1, keepdim=True); y = m[:, 0] * sqrt(sum((x / m) ** 2, -1))"
    [launch] = first_variant(compiled(source, *bind(M=4096, N=1 << 20)))["launches"]
    assert "streamed" in launch["kernel"]


@pytest.mark.parametrize("name", CHAINS)
def test_each_softmax_runs_in_the_pass_of_a_chain(compiled, name):
    weights, chains = CHAINS[name]
    launches = first_variant(compiled(ATTENTION % weights, *bind(T=8192)))["launches"]
    products = [launch["kernel"] for launch in launches if "product" in launch["kernel"]]
    assert len(products) == chains
    assert all("chained" in kernel for kernel in products)


@pytest.mark.parametrize("name", ["two slices", "two softmaxes"])
def test_a_distributed_product_keeps_its_value(check, name):
    check(ATTENTION % CHAINS[name][0], *bind(T=70))
