"""The library of operators, against PyTorch. `make test-operators` runs every sample of PyTorch's own tests."""

import math
import re
from collections import Counter

import pytest
import torch

from harness import opinfo
from harness.opinfo_cases import OPERATORS, Case, make_case
from harness.program import find_programs
from harness.toolchain import ROOT
from mk import operator_table

# Each has samples whose shape or length depends on data, that need a decomposition, that draw noise without a seed, or
# whose result PyTorch leaves open.
PARTLY_REFUSED = r"""__getitem__|repeat_interleave|tensor_split|matrix_exp|mode
|linalg\.(matrix_norm|matrix_power|norm.*)
|special\.(hermite|laguerre|legendre)_.*|nn\.functional\.(one_hot|multi_head_attention_forward|scaled_dot_product_.*)"""
SHARDS = 4

SIZES = [0, 1e-30, 1e-4, 0.1, 0.3, 0.49, 0.51, 0.9, 0.999, 1, 1.5, 1.99, 2.01, 3.99, 4.1, 8.9, 9.1, 19.9, 20.2, 87, 1e4]
HARD_VALUES = [sign * size for size in [*SIZES, 3e9, 1e30, math.inf] for sign in (1, -1)] + [math.nan]
OF_ONE = """asin acos atan sinh cosh asinh acosh atanh log10 sinc erfc erfinv lgamma digamma i0 logit frac signbit frexp
nan_to_num special.erfcx special.ndtr special.ndtri special.log_ndtr special.i0e special.i1 special.i1e special.entr
special.modified_bessel_k0 special.scaled_modified_bessel_k1 special.spherical_bessel_j0 nn.functional.elu
nn.functional.logsigmoid nn.functional.softplus nn.functional.mish nn.functional.hardtanh""".split()
OF_TWO = "hypot logaddexp logaddexp2 xlogy special.xlog1py fmax fmin copysign nextafter isclose".split()

# The forms that PyTorch's samples lack. x0 is f32[2, 3, 6, 8], and x1 is f32[6, 8].
CALLS = [
    "F.interpolate(x0, scale_factor=(2, 3), mode='bilinear')",
    "F.interpolate(x0, scale_factor=4, mode='bicubic')",
    "F.interpolate(x0, scale_factor=1.1) + F.interpolate(x0, scale_factor=1.1, mode='bilinear')",
    "F.interpolate(x0, (12, 16), mode='nearest-exact')",
    "F.interpolate(x0, (4, 3), mode='bicubic', antialias=True)",
    "F.interpolate(x0, scale_factor=(0.4, 1.6), mode='bilinear', antialias=True, align_corners=True)",
    "F.fold(x0.flatten(1, 2), (4, 6), (3, 3))",
    "F.fold(x0.reshape(72, 4), (12, 10), (9, 8), stride=(3, 2))",
    "F.lp_pool2d(x0, 2, (2, 3), 2, True)",
    "F.max_pool2d(x0.masked_fill(x0 < 1, float('-inf')), 3, 1, 1, (1, 2), return_indices=True)",
    "F.max_pool2d(x0.masked_fill(x0 > 0, float('nan')), 2, return_indices=True)",
    "F.max_pool2d((x0 * 9).to(torch.int32) - 99, 3, 2, 1)",
    "F.affine_grid(x0[:, :2, 0, :3], (2, 1, 3, 4), align_corners=True)",
    "F.mse_loss(x0, x0.flip(0), reduce=False)",
    "F.l1_loss(x1, x0[0, 0], weight=x1.abs())",
    "F.rrelu(x1) + F.alpha_dropout(x1) + F.dropout2d(x0, training=False) + F.dropout(x1, 0.5, False)",
    "torch.embedding(x1, (x1 > 0).long())",
    "torch.einsum('bchw,hw,bdhv->cdv', x0, x1, x0)",
    "torch.einsum('...w, hw', x0, x1)",
    "torch.einsum('bcii->cib', x0[..., :6])",
    "torch.vander(x1[0], 3)",
    "torch.special.legendre_polynomial_p(x1, 5) + torch.special.laguerre_polynomial_l(x1, 4)",
    "torch.special.hermite_polynomial_h(x1, 3) + torch.special.hermite_polynomial_he(x1, 0)",
    "torch.special.chebyshev_polynomial_t(x1, 5)",
    "torch.hamming_window(7) + torch.kaiser_window(7, False, 5.0) + torch.bartlett_window(7)",
    "torch.div((x1 * 9).long(), -4, rounding_mode='trunc')",
    "torch.nan_to_num((x1 / (x1 > 0)).bfloat16() * 1)",
    "x1 * torch.finfo(torch.bfloat16).eps + torch.finfo(torch.float16).max + torch.iinfo(torch.int8).min",
    "torch.aminmax(x0, dim=1).max + torch.frexp(x1).exponent",
    "x1.clone().fill_diagonal_(7).asinh_().nan_to_num_()",
    "torch.add(x1, 1, out=torch.empty(6, 8))",
    "torch.fake_quantize_per_tensor_affine(x0, 0.1, 3, -8, 7)",
    "torch.fake_quantize_per_channel_affine(x0, x1[0, :3].abs(), (x1[1, :3] > 0).int(), 1, -8, 7)",
    "torch.max(x1.data, other=x0.real) * x0.shape.numel() * divmod(7, 2)[1] * x1.half().dtype.itemsize",
    "x1 * all([x1.dtype.is_floating_point, torch.is_tensor(x1)]) + any(d > 9 for d in x0.shape)",
    "x1.to(torch.promote_types(torch.int64, torch.bfloat16)) + x1.to(torch.result_type(x1.half(), x1[0, 0])).float()",
    "x1 * torch.promote_types(torch.uint8, torch.int8).itemsize + torch.result_type(x1.char(), 0.5).itemsize",
    "x0[:1, :, :1].squeeze().to('cpu', non_blocking=True)",
]

REFUSALS = [
    ("y = torch.nonzero(x)", "a shape cannot depend on data; use nonzero_static"),
    ("y = x.masked_select(x > 0)", "use where or masked_fill"),
    ("y, = torch.where(x > 0)", "a shape cannot depend on data"),
    ("y = F.one_hot(k)", "give num_classes"),
    ("y = x.repeat_interleave(k, 0)", "give 'output_size'"),
    ("y = torch.fft.rfft(x)", "no complex numbers"),
    ("y = x.to(torch.complex64)", "no complex numbers"),
    ("y = torch.linalg.svd(x)", "call cuSOLVER"),
    ("y = torch.linalg.matrix_norm(x, 2)", "singular values"),
    ("y = torch.linalg.nrom(x)", "did you mean 'linalg.norm'"),
    ("y = torch.linalg.relu(x)", "unknown function 'linalg.relu'"),
    ("y = torch.kl_div(x, x)", "write 'F.' before the name"),
    ("y = x.squeeze()", "N may or may not be 1"),
    ("y = multinomial(x, 1)", "needs a seed"),
    ("y = einsum('ij,jk->iz', x, x)", "each subscript of the result"),
    ("y = einsum('ijk', x)", "one subscript for each dimension"),
    ("y = einsum('i.j', x)", "outside an ellipsis"),
    ("y = einsum(x, x)", "the equation must be a string"),
    ("y = x.clone(memory_format=3)", "memory_format must be"),
    ("a = x + 1; b = a.contiguous(memory_format=torch.channels_last); b += 1; y = a", "makes a copy"),
    ("y = stack([x for i in range(3) if i < N])", "known only at launch"),
]


def faults(toolchain, cases, tolerance=1e-4):
    return [outcome for outcome in opinfo.compare(toolchain, cases, tolerance) if outcome.verdict != "right"]


@pytest.fixture
def toolchain(toolchain):
    toolchain.device = "cpu"
    return toolchain


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_one_of_pytorchs_samples_of_each_operator(toolchain, shard):
    cases = opinfo.draw(sorted(OPERATORS)[shard::SHARDS], 1, range(1))
    assert len(cases) > 120
    for outcome in faults(toolchain, cases):
        assert outcome.verdict == "refused" and re.fullmatch(PARTLY_REFUSED, outcome.operator, re.X), outcome


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_hard_values(toolchain, dtype, tolerance):
    x = torch.tensor(HARD_VALUES, dtype=dtype)
    pairs = list(torch.cartesian_prod(x, x).T.contiguous())
    cases = [make_case(name, f"torch.{name}(x0)", [x]) for name in OF_ONE]
    cases += [make_case(name, f"torch.{name}(x0, x1)", pairs) for name in OF_TWO]
    assert not faults(toolchain, cases, tolerance)


@pytest.mark.filterwarnings("ignore")
def test_other_forms(toolchain):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, 6, 8), torch.randn(6, 8)]
    assert not faults(toolchain, [make_case(call, call, inputs) for call in CALLS])


def test_noise_has_its_distribution(toolchain):
    weights, draws = torch.tensor([0.0, 1, 3, 0, 4, 0]), 40_000
    shares, quarters = weights / 8, torch.full([4], 0.25)
    second = (shares * ((shares / (1 - shares)).sum() - shares / (1 - shares))).float()
    means = {
        f"one_hot(multinomial(w, {draws}, True, seed=1), 6)": shares,
        f"one_hot(multinomial(w.expand({draws}, 6), 1, seed=2)[:, 0], 6)": shares,
        f"one_hot(multinomial(w.expand({draws}, 6), 2, seed=3)[:, 1], 6)": second,
        f"gumbel_softmax(log(w).expand({draws}, 6), hard=True, seed=4)": shares,
        f"bernoulli(w.expand({draws}, 6) / 4, seed=5)": weights / 4,
        f"one_hot(randint(3, 7, ({draws},), seed=6) - 3, 4)": quarters,
        f"one_hot(randperm({draws}, seed=7)[:{draws // 2}] // {draws // 4}, 4)": quarters,
        f"square(normal(1.0, 2.0, ({draws},), seed=8)) / 5": torch.tensor(1.0),
        f"square(alpha_dropout(randn({draws}, seed=9), 0.3, True, seed=10))": torch.tensor(1.0),
    }
    cases = [Case(e, f"(w: f32[6]) -> (y: f32) {{ y = mean({e}, 0) }}", [weights], [y]) for e, y in means.items()]
    assert not faults(toolchain, cases, 0.03)


@pytest.mark.parametrize("path", find_programs([ROOT / "tests/operators"]), ids=lambda path: path.stem)
def test_launch_time_extents(check, path):
    check(path)


@pytest.mark.parametrize(("body", "message"), REFUSALS)
def test_refusal(run_fusec, tmp_path, body, message):
    (tmp_path / "model.fus").write_text(f"fusion f(x: f32[M, N], k: i64[M]) -> (y: f32) {{ {body} }}")
    done = run_fusec("model.fus", "-o", "kernel.cu", cwd=tmp_path)
    assert done.returncode == 1 and re.match(r"model.fus:1:\d+: error: ", done.stderr) and message in done.stderr


def test_a_def_takes_starred_parameters(compiled):
    header = "fusion f(x: f32[N]) -> (y: f32) "
    total = "def total(x, *rest, scale=1) { return sum([x, *[r for r in rest if r != 3]]) * scale } "
    starred = compiled(total + header + "{ y = total(x, 2, 3, 4, scale=5) + total(x) }").read_text()
    plain = "def total(x, scale) { return x * scale } "
    assert starred == compiled(plain + header + "{ y = total(x + 2 + 4, 5) + total(x, 1) }").read_text()


def test_every_def_parses_and_has_a_name_of_its_own(compiled):
    """A def is parsed only when it is called, so here the prelude is given as a user's file."""
    names = Counter(operator.name for operator in [*operator_table.defs(), *operator_table.built_ins()])
    assert [name for name, count in names.items() if count > 1] == []
    prelude = "".join(path.read_text() for path in (operator_table.FRONTEND / "prelude").glob("*.fus"))
    compiled(re.sub(r"^def (\w+)\.", r"def \1__", prelude, flags=re.M) + "fusion f(x: f32[N]) -> (y: f32) { y = x }")


def test_the_table_in_the_docs_is_current():
    assert operator_table.PAGE.read_text() == operator_table.page(), "run `make operator-table`"
