"""The Python package on the emulator. tests/gpu/test_python.py has its GPU side."""

import pickle
import subprocess
import sys

import fusec
import numpy as np
import pytest
import torch
from fusec.signature import Signature
from fusec.sizes import infer_sizes

from harness.toolchain import ROOT, default_fusec

X = np.random.default_rng(0).standard_normal((3, 8), np.float32)
W = np.linspace(1, 2, 8, dtype=np.float32)


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSEC", str(default_fusec()))
        patch.setenv("FUSEC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CXXFLAGS", "-O0")
        yield fusec.load(ROOT / "tests/package.fus")


def rms_norm(x, w, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    ("x", "w", "kind"),
    [
        (X, W, np.ndarray),
        (np.asfortranarray(X), W, np.ndarray),
        (X[:0], W, np.ndarray),
        (torch.tensor(X), torch.nn.Parameter(torch.tensor(W), requires_grad=True), torch.Tensor),
        (torch.tensor(X).T.contiguous().T, W, torch.Tensor),
        (OnlyDLPack(X), OnlyDLPack(torch.tensor(W)), np.ndarray),
    ],
)
def test_result_is_the_callers_kind_of_array(module, x, w, kind):
    y = module.rms_norm(x, w, eps=0.5)
    assert isinstance(y, kind)
    np.testing.assert_allclose(y.tolist() or X[:0], rms_norm(np.from_dlpack(x), W, 0.5), rtol=1e-5)


@pytest.mark.parametrize("start", [0, 2, -1, 9])
def test_output_shape_follows_sizes_and_scalars(module, start):
    x = torch.tensor(X).bfloat16()
    torch.testing.assert_close(module.gate(x, start), (x[:, :4] * x[:, 4:])[start:])


def test_strided_and_in_place(module):
    table = X.copy()
    column = table[::-1, 2]
    total, signs = module.accumulate(column, table[:, 5])
    assert total is column
    expected = X.copy()
    expected[::-1, 2] += X[:, 5]
    np.testing.assert_array_equal(table, expected)
    np.testing.assert_array_equal(signs, np.sign(X[:, 5]).astype(np.int64), strict=True)


def test_a_lazily_negated_tensor_has_its_sign(module):
    negated = torch.complex(torch.zeros(8), torch.tensor(W)).conj().imag
    assert module.accumulate(torch.zeros(8), negated)[0].tolist() == (-W).tolist()
    with pytest.raises(ValueError, match="resolve_neg"):
        module.accumulate(negated, W)


def test_strided_arrays_may_interleave_but_not_overlap(module):
    x = np.ones(17, np.float32)
    assert module.accumulate(x[:-1:2], x[1::2])[0].tolist() == [2] * 8
    for written, read in [(x[1:], x[:-1]), (x[2::2], x[:-2:2]), (x[8::-2], x[:15:3])]:
        with pytest.raises(ValueError, match="shares memory"):
            module.accumulate(written, read)


def test_a_pickle_runs_in_another_process(module, tmp_path):
    (tmp_path / "saved").write_bytes(pickle.dumps((module, module.count)))
    script = "import pickle; m, f = pickle.load(open('saved', 'rb')); print(m.count(2, True), f(3, False))"
    prefix = f"import sys; sys.path.insert(0, {str(ROOT / 'python')!r}); "
    output = subprocess.check_output([sys.executable, "-c", prefix + script], cwd=tmp_path, text=True)
    assert output == "[ 0 -1] [0 1 2]\n"


@pytest.mark.usefixtures("module")
def test_a_truncated_library_is_built_again(tmp_path, monkeypatch):
    source = tmp_path / "model.fus"
    source.write_text("fusion twice(x: f32[8]) -> (y: f32) { y = x * 2 }\n")
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(tmp_path / "whole"))
    fusec.load(source).twice(W)
    [library] = (tmp_path / "whole").iterdir()
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / library.name).write_bytes(library.read_bytes()[:4096])
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(tmp_path / "cut"))
    assert fusec.load(source).twice(W).tolist() == (2 * W).tolist()


def test_autograd_sees_a_change_in_place(module):
    saved = torch.ones(3, requires_grad=True).exp()
    module.accumulate(saved, torch.ones(3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_given_output(module):
    y = np.empty_like(X)
    assert module["rms_norm"](X, W, 0.5, y=y) is y
    np.testing.assert_allclose(y, rms_norm(X, W, 0.5), rtol=1e-5)


def test_fusion_without_tensors(module):
    assert module.count(3, False).tolist() == [0, 1, 2]
    assert torch.equal(module.count(3, down=True, like=torch.empty(0)), -torch.arange(3))


def test_workspace_and_rank_0(module):
    assert module.total(np.ones(300_000, np.float32)) == 300_000


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.rms_norm(X, W), TypeError, "missing 'eps'"),
        (lambda m: m.rms_norm(X, W, 1, 2), TypeError, "takes 3 arguments"),
        (lambda m: m.rms_norm(X, W, 1, w=W), TypeError, "'w' twice"),
        (lambda m: m.rms_norm(X, W, epsilon=1), TypeError, "no argument 'epsilon'"),
        (lambda m: m.rms_norm(X, W, "1"), TypeError, "expected eps: f32, but got str"),
        (lambda m: m.rms_norm(X, [1.0], 1), TypeError, "expected w: f32[N], but got list"),
        (lambda m: m.rms_norm(X, W.astype(float), 1), TypeError, "but got float64"),
        (lambda m: m.rms_norm(X, W.astype(">f4"), 1), TypeError, "but got >f4"),
        (lambda m: m.rms_norm(X, X, 1), ValueError, "but got shape (3, 8)"),
        (lambda m: m.rms_norm(X, W[:7], 1), ValueError, "w.shape[0] is 7, but must be N (M=3, N=8)"),
        (lambda m: m.rms_norm(X, W, 1, y=X[:2].copy()), ValueError, "y.shape[0] is 2"),
        (lambda m: m.rms_norm(X, W, 1, y=np.asfortranarray(X)), ValueError, "must be contiguous"),
        (lambda m: m.rms_norm(X, W, 1, y=X), ValueError, "shares memory with x"),
        (lambda m: m.rms_norm(torch.empty(3, 8, device="meta"), W, 1), ValueError, "'meta'"),
        (lambda m: m.gate(torch.ones(2, 5).bfloat16(), 0), ValueError, "must be 2 * N"),
        (lambda m: m.gate(torch.ones(2, 4).bfloat16(), 2**31), ValueError, "does not fit in i32"),
        (lambda m: m.count(1.5, True), TypeError, "expected n: i64"),
        (lambda m: m.accumulate(np.broadcast_to(W, 8), W.copy()), ValueError, "read-only"),
        (lambda m: m.accumulate(torch.ones(1).expand(8), W), ValueError, "broadcast"),
        (lambda m: m.total(W[:7]), ValueError, "N % 4 == 0 does not hold"),
        (lambda m: m.softmax, AttributeError, "the file has rms_norm, gate"),
    ],
)
def test_wrong_call(module, call, error, message):
    with pytest.raises(error) as raised:
        call(module)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("shape", "facts", "extents", "given", "expected"),
    [
        (["3 * (A + 1) - 2", "A * B"], [], [13, 28], {}, (4, 7)),
        (["A * B", "10 - B"], [], [12, 7], {}, (4, 3)),
        (["A * A", "2 ** B"], [], [49, 32], {}, (7, 5)),
        (["A // 8", "B"], ["A % 8 == 0"], [3, 0], {}, (24, 0)),
        (["A // 8", "B"], [], [3, 0], {"A": 27}, (27, 0)),
        (["A * B"], ["B == 4"], [12], {}, (3, 4)),
        (["A // 2", "(A + 1) // 2", "lambda * B"], [], [3, 4, 10], {"lambda": 5}, (7, 2)),
        (["A // 8", "B"], [], [3, 0], {}, None),
        (["A", "A * B"], [], [0, 0], {}, None),
        (["A * B"], [], [12], {}, None),
    ],
)
def test_size_inference(shape, facts, extents, given, expected):
    params = [{"name": "x", "dtype": "f32", "shape": shape}]
    entry = {"name": "f", "params": params, "outputs": [], "sizes": ["A", "B"], "requires": facts}
    arguments = Signature.from_manifest(entry), {"x": extents}, given
    if expected:
        values = infer_sizes(*arguments).values
        assert (values["A"], values["B"]) == expected
    else:
        with pytest.raises(ValueError, match=r"no single value for [AB]; pass [AB]="):
            infer_sizes(*arguments)


@pytest.mark.usefixtures("module")
def test_cache_follows_sources_imports_and_flags(tmp_path, monkeypatch):
    cache, source, imported = tmp_path / "cache", tmp_path / "model.fus", tmp_path / "my imports/by.fus"
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(cache))
    source.write_text('import "by.fus"\nfusion scale(x: f32[N]) -> (y: f32) { y = x * BY }\n')
    imported.parent.mkdir()

    def factor_and_builds(**options):
        y = fusec.load(source, import_dirs=[imported.parent], bind={"N": 8}, **options).scale(W)
        return y[0], {path: path.stat().st_mtime_ns for path in cache.iterdir()}

    imported.write_text("const BY = 2\n")
    first = factor_and_builds()
    assert first[0] == 2
    assert factor_and_builds() == first
    assert factor_and_builds(define={"BY": 3})[0] == 3
    imported.write_text("const BY = 4\n")
    factor, builds = factor_and_builds()
    assert (factor, len(builds)) == (4, 3)
    imported.write_text("const BY = )\n")
    with pytest.raises(fusec.CompileError, match=r"by.fus:1:12: error"):
        factor_and_builds()


def test_operators_under_torch_compile(module):
    gate, accumulate = module.gate.register_torch_op(), module.accumulate.register_torch_op("tests::accumulate")
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    @torch.compile(backend=backend, fullgraph=True, dynamic=True)
    def step(total, x):
        y = gate(x, 1).float()
        return torch.ops.tests.accumulate(total, y[0]) * y.shape[0]

    for rows, columns in ((3, 4), (5, 6)):
        total, x = torch.ones(columns), torch.full((rows, 2 * columns), 2).bfloat16()
        assert step(total, x).tolist() == [rows - 1] * columns
        assert total.tolist() == [5] * columns
    assert len(graphs) == 1
    torch.library.opcheck(accumulate, (torch.ones(4), torch.ones(8)[::2]))
