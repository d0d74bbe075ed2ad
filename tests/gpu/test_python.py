"""The Python package with PyTorch, CuPy and JAX on a GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from harness.toolchain import ROOT, default_fusec

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
import fusec

X = np.random.default_rng(0).standard_normal((33, 520), np.float32)
W = np.linspace(1, 2, 520, dtype=np.float32)
Y = X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.5) * W
DELAY_CYCLES = 200_000_000  # a launch on the wrong stream would overtake the work that waits behind this


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSEC", str(default_fusec()))
        patch.setenv("FUSEC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        loaded = fusec.load(ROOT / "tests/package.fus")
        loaded.rms_norm(on_gpu(X), on_gpu(W), 0.5)
        yield loaded


def on_gpu(array):
    return torch.tensor(array, device="cuda")


def assert_is_y(array):
    np.testing.assert_allclose(array, Y, rtol=1e-5)


def test_torch(module):
    assert_is_y(module.rms_norm(on_gpu(X), on_gpu(W), eps=0.5).cpu())
    x = on_gpu(X).bfloat16()
    torch.testing.assert_close(module.gate(x, -7), (x[:, :260] * x[:, 260:])[-7:])
    assert module.total(torch.ones(4_000_000, device="cuda")) == 4_000_000
    with pytest.raises(ValueError, match="runs on GPU 0, but w is on the CPU"):
        module.rms_norm(on_gpu(X), W, 0.5)


def test_new_thread(module):
    with ThreadPoolExecutor() as pool:
        assert_is_y(pool.submit(module.rms_norm, on_gpu(X), on_gpu(W), 0.5).result().cpu())


def test_torch_stream(module):
    source, x, w = on_gpu(X), on_gpu(0 * X), on_gpu(W)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        assert_is_y(module.rms_norm(x.copy_(source), w, 0.5).cpu())


def test_graph_capture(module):
    x, w, ones = on_gpu(0 * X), on_gpu(W), torch.zeros(4_000_000, device="cuda")
    module.total(ones)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, total = module.rms_norm(x, w, 0.5), module.total(ones)
    x.copy_(on_gpu(X))
    ones.fill_(1)
    graph.replay()
    assert_is_y(y.cpu())
    assert total == 4_000_000


def test_cupy(module):
    cupy = pytest.importorskip("cupy")
    source, x, w = on_gpu(X), cupy.asarray(0 * X), cupy.asarray(W)
    target = torch.from_dlpack(x)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(DELAY_CYCLES)
        target.copy_(source)
        assert_is_y(module.rms_norm(x, w, 0.5).get())
    module.accumulate(x[::-1, 2], x[:, 5])
    np.testing.assert_array_equal(x.get()[:, 2], X[:, 2] + X[::-1, 5])
    assert_is_y(module.rms_norm(source, w, 0.5).cpu())


def test_jax(module):
    jnp = pytest.importorskip("jax.numpy")
    w = jnp.asarray(W)
    assert_is_y(module.rms_norm(jnp.asarray(X), w, 0.5))
    assert_is_y(module.rms_norm(on_gpu(X), w, 0.5).cpu())
    total, signs = module.accumulate(w, w)
    np.testing.assert_array_equal(total, 2 * W)
    np.testing.assert_array_equal(signs, np.ones(520, np.int64))
    np.testing.assert_array_equal(w, W)


def test_torch_compile(module):
    rms_norm, accumulate = (fusion.register_torch_op() for fusion in (module.rms_norm, module.accumulate))

    @torch.compile(fullgraph=True, dynamic=True)
    def step(total, x, w):
        y = rms_norm(x, w, 0.5)
        accumulate(total, y[3])
        return y

    total = on_gpu(W)
    assert_is_y(step(total, on_gpu(X), on_gpu(W)).cpu())
    np.testing.assert_allclose(total.cpu(), W + Y[3], atol=1e-5)
