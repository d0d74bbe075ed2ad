"""fusec.export: what it writes runs on the emulator as the model does in PyTorch."""

import os
import re

import fusec
import pytest
import torch
import torch.nn.functional as F
from architectures import MAIN, OTHERS
from safetensors.torch import load_file
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves

from harness.toolchain import default_fusec

EVERYTHING = bool(os.environ.get("ALL_PROGRAMS"))


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    settings = {"FUSEC": default_fusec(), "FUSEC_CACHE_DIR": tmp_path / "cache", "CXX": "clang++", "CXXFLAGS": "-O0"}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fus"


@pytest.fixture
def matches(request, path):
    device = "cuda" if request.config.getoption("--gpu") else "cpu"

    @torch.no_grad()
    def check(model, *calls, tolerance=2e-5, weights=None):
        """Each call is a tuple of arguments."""
        forward = fusec.load(path, weights=weights or path.with_suffix(".safetensors")).forward
        for args in calls:
            found = tree_leaves(forward(*(x.to(device) if torch.is_tensor(x) else x for x in args)))
            expected = [leaf for leaf in tree_leaves(model(*args)) if torch.is_tensor(leaf)]
            for ours, theirs in zip(found, expected, strict=True):
                slack = tolerance * theirs.abs().max().item() if theirs.is_floating_point() else 0
                torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=slack)

    return check


@pytest.mark.parametrize("name", [*MAIN, *(OTHERS if EVERYTHING else ())])
def test_architecture(name, path, matches):
    architecture = (MAIN | OTHERS)[name]
    model, inputs = architecture.build(), architecture.inputs(7)
    fusec.export(model, (), path, architecture.dynamic_shapes(), kwargs=inputs)
    lengths = (7, 35, 3) if architecture.has_any_length and any("ids" in key for key in inputs) else (7,)
    calls = [tuple(architecture.inputs(length).values()) for length in lengths]
    matches(lambda *args: model(**dict(zip(inputs, args, strict=True))), *calls, tolerance=1e-4)
    if name in MAIN:
        assert not re.search(r"sqrt|softmax|mean\(", path.read_text())


@pytest.mark.filterwarnings("ignore:the output .* is a DynamicCache")
def test_layers_are_a_loop_over_one_def_and_take_the_original_checkpoint(path, run_fusec):
    texts, kernels, ids = [], [], torch.randint(60, (1, 5))
    for layers in (7, 3):
        model = MAIN["llama"].build(num_hidden_layers=layers, use_cache=True, attn_implementation="eager").bfloat16()
        fusec.export(model, (ids,), path)
        assert run_fusec(path, "-o", path.with_suffix(".cu")).returncode == 0
        texts.append(re.sub(rf"(?<=[\[(]){layers}\b", "L", path.read_text()))
        kernels.append(path.with_suffix(".cu").read_text().count("__global__"))
    assert texts[0] == texts[1]
    assert kernels[0] <= kernels[1]
    for words in (
        "def LlamaMLP(",
        "for i in rolled(range(L)) {",
        "query_states = ",
        "scaled_dot_product_attention(",
        "rms_norm(",
    ):
        assert words in texts[0]
    model.save_pretrained(path.parent / "hub")
    buffers = {name: tensor for name, tensor in load_file(path.with_suffix(".safetensors")).items() if "freq" in name}
    forward = fusec.load(path, weights=path.parent / "hub").forward
    torch.testing.assert_close(forward(ids, **buffers), model(ids).logits, rtol=0.03, atol=0.03)


def test_narrow_integers_wrap(path, matches):
    def f(u, i, h, x, wide):
        return (
            (u + u) // 3,
            (u * 7 > 100).sum(),
            (i << 4) >> 4,
            (-i).float() + i.abs(),
            (h * h) % 1000,
            (u - i) * 300,
            ~u >> 1,
            F.pairwise_distance(u, u.flip(0)),
            torch.where(u > 9, u + 250, u).long(),
            (x.abs() * 200).to(torch.uint8),
            (h.int() * wide) // 7,
            (u + 1).view(torch.int16),
            u.cumsum(0, dtype=torch.uint8).float(),
            ((u > 5) + (i > 5)).int(),
            u.clone().mul_(h).float(),
        )

    u, i = torch.arange(256).byte(), torch.arange(-128, 128).char()
    args = (u, i, i.short() * 201, torch.randn(256), torch.tensor(1000003))
    fusec.export(f, args, path)
    matches(f, args)


def test_assorted_operators(path, matches):
    def f(x, ids, image):
        grid = x.clone()
        grid[1:, ::2] *= 2
        grid[0] = 1
        grid[:, ids[:2]] = x[:, :2]
        grid[grid > 1] = 0.5
        seen = x[0]
        before = x + 1
        view = before.T
        before.relu_()
        with torch.no_grad():
            parts = x.split([2, 4], 1)
        return {
            "grid": grid,
            "view": view,
            "nested": [seen, parts[1], x.max(1).indices, x.topk(2).values],
            "scalars": 2 - x / x.size(0) ** 0.5 + (-2) ** ids[:1] + x.sum().item() + torch.tensor([1.0, 2, 3] * 2),
            "picked": x[ids[:, None] % 2, ids]
            + torch.div(ids, 2, rounding_mode="floor")
            + torch.add(ids, ids, alpha=2),
            "larger": F.interpolate(image, scale_factor=1.5, mode="bilinear") + F.interpolate(image, size=(6, 6)),
            "padded": F.max_pool2d(F.pad(image, (1, 1, 0, 2), mode="reflect"), 2) + F.avg_pool2d(image, 2, 1),
            "norms": F.group_norm(image, 1)
            + F.instance_norm(image)
            + F.normalize(image)
            + image.std((2, 3), keepdim=True),
            "loss": F.cross_entropy(x[:2], ids[:2]) + F.mse_loss(x, x * 2) + F.hardswish(x).sum() + F.elu(x).mean(),
            "strided": image.as_strided((3, 2), (5, 2), 1),
        }

    def args(rows):
        return torch.randn(rows, 6), torch.tensor([4, 0, 3]), torch.randn(1, 2, 4, 4)

    fusec.export(f, args(5), path, {"x": {0: Dim("rows", min=3)}, "ids": None, "image": None})
    assert "x: f32[rows, 6]" in path.read_text()
    assert "nested_1: f32" in path.read_text()
    matches(f, args(5), args(9))


def test_hand_written_norms_and_attention_become_calls(path, matches):
    def f(x, w, mask):
        mean = x.mean(-1, keepdim=True)
        first = w * ((x - mean) / torch.sqrt((x - mean).pow(2).mean(-1, keepdim=True) + 1e-5)) + w
        second = (x - mean) * torch.rsqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-3)
        attended = (x @ x.transpose(-1, -2) / 3).masked_fill(mask, -torch.inf).softmax(-1) @ first
        # These are near them, and must stay as they are.
        unbiased = (x - mean) / torch.sqrt(x.var(-1, keepdim=True) + 1e-3)
        return (
            attended,
            second,
            unbiased,
            x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 1),
            (x @ x.mT).softmax(1) @ x,
        )

    args = (torch.randn(2, 4, 4), torch.randn(4), torch.ones(4, 4, dtype=torch.bool).triu(1))
    fusec.export(f, args, path)
    counts = [path.read_text().count(word) for word in ("layer_norm(", "rms_norm(", "scaled_dot", "softmax(")]
    assert counts == [2, 0, 1, 1]
    matches(f, args)


def test_complex_rotations(path, matches):
    table = torch.polar(torch.ones(9, 3), torch.randn(9, 3))

    def f(x):
        z = torch.view_as_complex(x.unflatten(-1, (3, 2)))
        turned = z * table[None, : x.size(1)] * torch.polar(x[..., :3], x[..., 3:]).conj() * 0.5 - 1j + x[..., :1]
        return torch.view_as_real(turned).flatten(2), turned.abs() + torch.complex(x, x[0]).imag[..., :3]

    fusec.export(f, (torch.randn(2, 4, 6),), path, ({1: Dim("T", max=8)},))
    matches(f, (torch.randn(2, 7, 6),))


class Awkward(nn.Module):
    """Tied weights, names that collide, a buffer that changes, and layers with two results."""

    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.w = nn.Parameter(torch.randn(3))

        def forward(self, a, b, first):
            return b * self.w + first, (a - b).tanh()

    def __init__(self):
        super().__init__()
        self.a, self.tied, self.a_weight = nn.Linear(3, 3), nn.Linear(3, 3), nn.Parameter(torch.randn(3))
        self.tied.weight = self.a.weight
        self.steps = nn.ModuleList(self.Step() for _ in range(4))
        self.f32 = nn.Buffer(torch.zeros(3))
        self.unused = nn.Parameter(torch.randn(2))

    def forward(self, inf):
        a = b = first = self.tied(self.a(inf)) + self.a_weight
        for step in self.steps:
            a, b = step(a, b, first)
        self.f32 += a.sum(0)
        return a + b + first + self.f32


def test_names_ties_loops_and_state(path):
    model, x = Awkward(), torch.randn(2, 3)
    fusec.export(model, (x,), path)
    assert re.search(r"for i in rolled\(range\(.*4\)", path.read_text())
    saved = load_file(path.with_suffix(".safetensors"))
    assert sorted(saved) == ["a_bias", "a_weight", "a_weight_2", "f32_", "steps_w", "tied_bias"]
    forward = fusec.load(path, weights=path.with_suffix(".safetensors")).forward
    for _ in range(2):
        torch.testing.assert_close(forward(x), (model(x), model.f32))


def test_forward_takes_the_models_own_arguments(path, matches):
    def f(pair, mask, scale, count, flips, extra):
        return (pair[0] * scale + count * pair[1] + extra["b"]).flip([0] if flips else [])

    args = ((torch.randn(3), torch.randn(3)), None, 0.1, 2, True, {"b": torch.randn(3)})
    fusec.export(f, args, path)
    matches(f, args)
    with pytest.raises(ValueError, match=r"scale == 0\.1 does not hold"):
        matches(f, (*args[:2], 0.2, *args[3:]))


def test_a_branch_on_a_size_becomes_a_fact(path, matches):
    def f(x, y, shift):
        return (x * 2 if x.size(0) % 2 == 0 else x) + y[::2] + shift

    def args(length):
        return torch.randn(length), torch.randn(2 * length), length + 1

    fusec.export(f, args(4), path, ({0: Dim.AUTO}, {0: Dim.AUTO}, Dim.DYNAMIC))
    matches(f, args(6))
    with pytest.raises(ValueError, match="does not hold"):
        matches(f, args(5))


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda x: torch.linalg.eigvalsh(x) + 1, "linalg_eigvalsh"),
        (lambda x: x[x > 0].sum(), "depends on data"),
        (lambda x: F.dropout(x, 0.5), "dropout"),
    ],
)
def test_a_missing_operator_is_named_with_its_line(path, f, named):
    path.write_text("old")
    with pytest.raises(fusec.ExportError, match=named) as caught:
        fusec.export(f, (torch.randn(3, 3),), path)
    assert f'{__file__}", line {f.__code__.co_firstlineno}' in str(caught.value)
    assert [(each.name, each.read_text()) for each in path.parent.iterdir()] == [("model.fus", "old")]


def test_the_command_line_runs_an_exported_model(path, run_fusec):
    fusec.export(nn.Sequential(nn.Linear(3, 4), nn.ReLU()), (torch.randn(2, 3),), path, ({0: Dim("B")},))
    done = run_fusec("run", path, "B=5", "--weights", path.with_suffix(".safetensors"), "--device=cpu")
    assert "output: f32[5, 4]" in done.stdout, done.stderr
