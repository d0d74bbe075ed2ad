"""`grad` gives PyTorch's gradients, in as few passes as a backward kernel that is derived by hand."""

import os
import re

import pytest
from compiling import bind, first_variant
from corpus import sample

from harness.fuzz.campaign import check_batch
from harness.fuzz.gradients import random_file
from harness.program import find_programs
from harness.toolchain import ROOT

EXAMPLES = find_programs([ROOT / "examples/gradients"])
CASES = find_programs([ROOT / "tests/gradients"])
# Those whose gradients take a rule of their own, or an index that is hard to solve.
OPERATORS = (
    "amax|clamp|cumprod|cummax|logcumsumexp|median|prod|sort|std|topk|scatter_reduce.*|index_put|diagonal|unfold|pow"
    "|lgamma|einsum|nn.functional.(conv2d|max_pool2d|pad.reflect|embedding|interpolate.bilinear|batch_norm)"
)


@pytest.mark.parametrize("path", CASES + sample(EXAMPLES, 3), ids=lambda path: path.stem)
def test_program(check, path):
    check(path)


@pytest.mark.parametrize("batch", sample(range(20), 10))
def test_random_programs(toolchain, batch):
    toolchain.out.mkdir()
    assert check_batch(toolchain, "gradients", random_file, range(10 * batch, 10 * batch + 10)) == []


def test_operator_samples():
    from harness import grad_opinfo  # takes seconds

    wanted = ".*" if os.environ.get("ALL_PROGRAMS") else OPERATORS
    names = [name for name, op in grad_opinfo.OPERATORS.items() if op.supports_autograd and re.fullmatch(wanted, name)]
    count, reasons = grad_opinfo.verdicts(names, samples=2, seed=0, order=1, ties=True)
    assert reasons == []
    assert count["right"] >= 25


@pytest.mark.parametrize(
    ("name", "sizes", "tensors"),
    [
        ("layer_norm_grad", {"M": 65536, "N": 768}, 3),
        ("rms_norm_grad", {"M": 65536, "N": 768}, 4),
        ("geglu_grad", {"M": 65536, "N": 768}, 5),
        ("capped_loss_grad", {"M": 1024, "V": 49152}, 2),
        ("short_conv_grad", {"B": 16, "T": 4096, "C": 768}, 3),
        ("group_norm_grad", {"B": 48, "G": 32, "K": 8, "S": 4096}, 3),
    ],
)
def test_each_large_tensor_moves_once(run_fusec, name, sizes, tensors):
    """At these sizes, each holds 65,536 by 768 elements of two bytes."""
    plan = run_fusec(ROOT / f"examples/gradients/{name}.fus", "--explain", *bind(**sizes)).stdout
    launches = re.findall(r"^ +bytes +(\d+)$", plan.split("  Runs ")[1], re.M)
    assert sum(map(int, launches)) == pytest.approx(tensors * 65536 * 768 * 2, rel=0.02)


@pytest.mark.parametrize(
    ("weight", "forward"),
    [
        ("f32[64]", "batch_norm(x, None, None, w, None, training=True)"),
        ("f32[64, 63]", "softmax(x + w[:, arange(32)[:, None] - arange(32) + 31], -1)"),
    ],
)
def test_a_sum_over_the_batch_shares_the_pass_of_its_terms(run_fusec, tmp_path, weight, forward):
    (tmp_path / "model.fus").write_text(f"""
        fusion f(x: bf16[32, 64, 32, 32], w: {weight}, dy: bf16[32, 64, 32, 32]) -> (dx: bf16, dw: f32) {{
          dx, dw = grad({forward}, (x, w), dy)
        }}""")
    plan = run_fusec(tmp_path / "model.fus", "--dump-after", "fuse").stdout
    assert plan.split("\nwhen ")[1].count("load dy") == 1


def test_a_scatter_and_a_sum_share_the_launch_that_reads_their_rows(compiled):
    launches = first_variant(compiled("embedding_grad", *bind(B=64, T=1024, V=50257, C=768)))["launches"]
    assert sum(argument["value"] == "dy" for launch in launches for argument in launch["args"]) == 1


def test_a_label_needs_no_pass_beside_an_entropy(run_fusec):
    plan = run_fusec(ROOT / "examples/gradients/policy_grad.fus", "--dump-after", "fuse", *bind(M=1024, V=32000)).stdout
    assert plan.split("\nwhen ")[1].count("reduce ") == 1


def test_a_recurrence_stores_only_some_of_its_states(compiled):
    variant = first_variant(compiled("gated_recurrence_grad", *bind(B=32, T=2048, C=2048)))
    assert len(variant["launches"]) == 2
    assert int(variant["workspace_bytes"]) <= 32 * 2048 * 2048 * 4 // 8


@pytest.mark.parametrize(("name", "sizes", "launches"), [("max_pool_grad", {"C": 64}, 2), ("upsample_grad", {}, 1)])
def test_a_picture_is_never_transposed(compiled, name, sizes, launches):
    variant = first_variant(compiled(name, *bind(B=64, H=56, W=56, **sizes)))
    assert ["pointwise" in launch["kernel"] for launch in variant["launches"]] == [True] * launches


@pytest.mark.parametrize(
    "read",
    [
        "x[1:-1:3]",
        "x.unfold(0, 5, 2)",
        "x[2 * arange(N // 2 - 2)[:, None] + arange(4)]",
        "x.repeat_interleave(3, 0).repeat(2, 1)",
        "pad(x[None], (0, 0, 1, 1), 'replicate')",
        "gather(x, 1, labels[:, None])",
    ],
)
def test_a_regular_read_needs_no_scatter(run_fusec, tmp_path, read):
    source = f"fusion f(x: f32[N, 64], labels: i64[N]) -> (dx: f32) {{ dx, = grad(sin({read}).sum(), x) }}"
    (tmp_path / "model.fus").write_text(source)
    assert run_fusec(tmp_path / "model.fus", "-o", tmp_path / "kernel.cu", *bind(N=4096)).returncode == 0
    assert len(first_variant(tmp_path / "kernel.cu")["launches"]) == 1


def test_a_forward_value_that_is_not_needed_is_gone(compiled):
    source = compiled("fusion f(x: f32[N], w: f32[N]) -> (dx: f32) { dx, = grad((x * w + sin(w)).sum(), x) }")
    assert [argument["value"] for argument in first_variant(source)["launches"][0]["args"]].count("x") == 0
    assert "sin" not in source.read_text().split("__global__")[1].split("\n}")[0]


@pytest.mark.parametrize(
    "attended",
    [
        "softmax(where(age >= 0, 30 * tanh(s / 30), -inf), -1) @ v",
        "scaled_dot_product_attention(q, k, v, is_causal=True)",
        "dropout(softmax(s, -1), 0.1, 5) @ v",
        "softmax(pad(s, (0, 1)), -1)[..., :-1] @ v",
        "(e / e.sum(-1, keepdim=True)) @ v",
        "e @ v / e.sum(-1, keepdim=True)",
        "exp(s - logsumexp(s, -1, keepdim=True)) @ v",
    ],
)
def test_attention_stores_no_scores(run_fusec, tmp_path, attended):
    (tmp_path / "model.fus").write_text(f"""
        fusion f(q: bf16[H, T, 64], k: bf16[H, T, 64], v: bf16[H, T, 64], dy: bf16[H, T, 64])
            -> (y: bf16, dq: bf16, dk: bf16, dv: bf16) {{
          s, age = q @ k.mT / 8, arange(T)[:, None] - arange(T)
          e = exp(s - s.amax(-1, keepdim=True))
          y = {attended}
          dq, dk, dv = grad(y, (q, k, v), dy)
        }}""")
    done = run_fusec(tmp_path / "model.fus", "-o", tmp_path / "kernel.cu", *bind(H=16, T=4096))
    assert done.returncode == 0, done.stderr
    assert int(first_variant(tmp_path / "kernel.cu")["workspace_bytes"]) < 16 * 4096 * 64 * 12


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y, = grad(x.sum(), k)", "an input of 'grad' must be a float tensor, not a tensor i32[M, N]"),
        ("y, = grad(k.sum(), x)", "integers and booleans have no gradient"),
        ("y, = grad((x * s).sum(), s)", "a scalar that has a gradient is a tensor such as f32[]"),
        ("y, = grad(v * 2, v)", "has shape [6], so it needs its gradient in 'grad_outputs'"),
        ("y, = grad(v * 2, v, v[:3])", "has shape [3], which does not match [6]"),
        ("y, = grad(x * 2, x, v)", "whose rank is not that of [M, N]"),
        ("y, = grad(v * 2, v, 1.0)", "must be a tensor or None"),
        ("y, = grad((v, v), v, v)", "one gradient for each output: 2, not 1"),
        ("y = grad(v.sum(), ())", "at least one input"),
        ("h = v.logsumexp(0); y, = grad(grad(h * h, v)[0].sum(), h)", "by a tensor that the first has gone through"),
        ("y, = grad(v.max(0), v)", "take .values or .indices"),
        ("y, = grad(v.sum(), v, is_grads_batched=True)", "call 'grad' in a loop"),
        (
            "y, = grad((v.view(i32) + 1).view(f32).sum(), v)",
            "a float that is made of bits; to leave it out, use .detach()",
        ),
    ],
)
def test_refusals(run_fusec, tmp_path, body, message):
    path = tmp_path / "model.fus"
    path.write_text(f"fusion f(x: f32[M, N], k: i32[M, N], v: f32[6], s: f32) -> (y: f32) {{\n  {body}\n}}\n")
    done = run_fusec(path, "-o", tmp_path / "kernel.cu")
    assert done.returncode == 1
    assert re.search(rf"model.fus:2:\d+: error: .*{re.escape(message)}", done.stderr), done.stderr


def test_a_wrong_shape_that_shows_only_at_launch_is_refused(check):
    check("""
        # check: M=3 N=3
        # refuse: M=3 N=1
        fusion f(x: f32[M], dy: f32[N]) -> (dx: f32) { dx, = grad(x * x, x, dy) }
    """)
