"""What whole models rely on: reproducible bits, updates that cost only what they change, and a small workspace."""

import pytest
import torch

from harness.accuracy import make_inputs
from harness.launcher import Launcher
from harness.memory import Placed, bits
from harness.program import Program
from harness.toolchain import ROOT
from harness.torch_ops import DTYPES

MODELS = ROOT / "examples/models"


class Built:
    """The first fusion of a file, ready to launch."""

    def __init__(self, toolchain, path, *flags):
        program = Program(path, flags)
        self.fusion, self.device = program.fusions[0], toolchain.device
        self.library = toolchain.build(toolchain.emit(program))

    def inputs(self, **values):
        return make_inputs(self.fusion, values, self.device)

    def workspace_bytes(self, **values):
        return Launcher(self.fusion, self.library, values).query()[1]

    def run(self, inputs, layout="aligned", **values):
        launcher = Launcher(self.fusion, self.library, values)
        shapes, workspace_bytes = launcher.query()
        params = self.fusion.tensors + self.fusion.fresh_outputs
        shapes = [tensor.shape for tensor in inputs] + shapes
        placed = {
            param.name: Placed(shape, DTYPES[param.dtype], self.device, layout, False)
            for param, shape in zip(params, shapes, strict=True)
        }
        for param, tensor in zip(self.fusion.tensors, inputs, strict=True):
            placed[param.name].fill(tensor)
        workspace = Placed([workspace_bytes], torch.uint8, self.device, "aligned", False)
        launcher.prepare({name: tensor.pointer() for name, tensor in placed.items()}, workspace.pointer().address)()
        return [placed[output.name].value() for output in self.fusion.outputs]


@pytest.fixture
def build(toolchain, tmp_path):
    def make(source, *flags):
        if isinstance(source, str):
            (tmp_path / "model.fus").write_text(source)
            source = tmp_path / "model.fus"
        return Built(toolchain, source, *flags)

    return make


def test_q4_0_blocks_decode_as_gguf_packs_them(build):
    rows, groups = 9, 6
    built = build(MODELS / "q4_0_matvec.fus")
    _, x = built.inputs(N=rows, G=groups)
    levels = torch.randint(0, 16, (rows, groups, 32), dtype=torch.uint8, device=x.device)
    scales = torch.randn(rows, groups, 1, device=x.device).half()
    blocks = torch.cat([scales.view(torch.uint8), levels[..., :16] | levels[..., 16:] << 4], -1)
    [y] = built.run([blocks, x], N=rows, G=groups)
    weights = (levels.double() - 8) * scales.double()
    torch.testing.assert_close(y.double(), weights.flatten(1) @ x.double().flatten(), rtol=1e-5, atol=1e-4)


def test_index_add_gives_the_same_bits_in_every_thread_order(build, monkeypatch):
    built, sizes = build(MODELS / "embedding_gradient.fus"), {"V": 5, "C": 40, "T": 700}
    table, dy, ids = built.inputs(**sizes)
    # Terms of very different sizes, so that the order of a sum shows.
    dy = (dy * torch.exp(4 * torch.randn(dy.shape, device=dy.device))).bfloat16()
    results = []
    for seed, order in enumerate(["forward", "reverse", "shuffled", "shuffled"]):
        monkeypatch.setenv("FUSEC_EMULATOR_ORDER", order)
        monkeypatch.setenv("FUSEC_EMULATOR_SEED", str(seed))
        results += built.run([table, dy, ids], **sizes)
    assert not torch.equal(results[0], table)
    assert all(torch.equal(bits(result), bits(results[0])) for result in results)


@pytest.mark.parametrize("update", ["cache[slots] = k", "cache = index_copy(cache, 0, slots, k)", "cache[5:7] = k"])
def test_an_update_in_place_touches_only_what_it_changes(build, update):
    built = build(f"fusion f(cache: f32[S, D], k: f32[2, D], slots: i64[2]) -> (cache) where S >= 8 {{ {update} }}")
    cache, k, _ = built.inputs(S=8, D=12)
    # Only the first 8 rows exist, so a kernel that walked the cache would fault.
    [updated] = built.run([cache, k, torch.tensor([5, 6], device=k.device)], S=1 << 24, D=12)
    assert torch.equal(updated, torch.cat([cache[:5], k, cache[7:]]))
    assert built.workspace_bytes(S=1 << 24, D=12) == 0


def test_the_workspace_of_dead_tensors_is_used_again(build):
    binds = ["--bind", "M=65536", "--bind", "C=1024"]

    def workspace(layers):
        body = f"y = x; for i in range({layers}) {{ y = tanh(y @ w) }}"
        built = build(f"fusion f(x: f32[M, C], w: f32[C, C]) -> (y: f32) {{ {body} }}", *binds)
        return built.workspace_bytes(M=65536, C=1024)

    tensor_bytes = 65536 * 1024 * 4
    assert workspace(8) == workspace(4) <= 3 * tensor_bytes


@pytest.mark.parametrize(
    ("body", "width"),
    [
        ("x.sum(-1)", 40),
        ("x.sum(-1)", 20000),
        ("rms_norm(x, (N,), w[0], 1e-5)", 1000),
        ("softmax(x, -1)", 1003),
        ("cumsum(x, -1)", 1000),
        ("linear(x, w)", 1000),
        ("x[:, :6] @ w", 64),
    ],
)
def test_batch_invariant_rows_depend_on_neither_their_number_nor_alignment(build, body, width):
    source = f"fusion f(x: f32[M, N], w: f32[6, N]) -> (y: f32) where N >= 6 {{ y = {body} }}"
    built = build(source, "--batch-invariant", "--bind", f"N={width}")
    most = 300 if width <= 1003 else 9
    x, w = built.inputs(M=most, N=width)
    [whole] = built.run([x, w], M=most, N=width)
    for first, rows, layout in [(0, 1, "aligned"), (3, 1, "aligned"), (1, 7, "aligned"), (2, 5, "misaligned")]:
        [part] = built.run([x[first : first + rows], w], layout, M=rows, N=width)
        assert torch.equal(bits(part), bits(whole[first : first + rows])), (first, rows, layout)
