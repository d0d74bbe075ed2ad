"""The launcher beside CUDA itself: green contexts, kernels that load late, and nvcc's fast math."""

import ctypes
import math
import time

import fusec
import pytest
import torch

from harness.toolchain import Toolchain, default_fusec

SM_RESOURCE, DEFAULT_STREAM, NON_BLOCKING = 1, 1, 1  # from cuda.h
NORM = "fusion norm(x: f32[M, N]) -> (y: f32) { y = x * rsqrt(mean(x * x, -1, keepdim=True)) }"
SECOND_CYCLES = 1_800_000_000


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEC", str(default_fusec()))
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(tmp_path.parent / "cache"))

    def load_text(text, **options):
        (tmp_path / "model.fus").write_text(text)
        return fusec.load(tmp_path / "model.fus", **options)

    return load_text


def call(function, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments) == 0, function


def made_by(function, *arguments):
    handle = ctypes.c_void_p()
    call(function, ctypes.byref(handle), *arguments)
    return handle


def green_context(sms):
    whole, part = (ctypes.create_string_buffer(1024) for _ in range(2))
    call("cuDeviceGetDevResource", 0, whole, SM_RESOURCE)
    call("cuDevSmResourceSplitByCount", part, ctypes.byref(ctypes.c_uint(1)), whole, None, 0, sms)
    return made_by("cuGreenCtxCreate", made_by("cuDevResourceGenerateDesc", part, 1), 0, DEFAULT_STREAM)


@pytest.mark.parametrize("is_current", [True, False], ids=["current", "stream"])
@pytest.mark.parametrize("sms", [8, 16, 32, 64, 128])
def test_a_long_row_in_a_green_context(load, sms, is_current):
    norm = load(NORM).norm
    rows = [torch.randn(shape, device="cuda") for shape in [(1, 16384), (2, 131072)]]
    results = [torch.zeros_like(x) for x in rows]
    torch.cuda.synchronize()
    green = green_context(sms)
    stream = torch.cuda.ExternalStream(made_by("cuGreenCtxStreamCreate", green, NON_BLOCKING, 0).value)
    if is_current:
        call("cuCtxPushCurrent_v2", made_by("cuCtxFromGreenCtx", green))
    try:
        with torch.cuda.stream(stream):
            for x, y in zip(rows, results, strict=True):
                norm(x, y=y)
        stream.synchronize()
    finally:
        if is_current:
            made_by("cuCtxPopCurrent_v2")
    for x, y in zip(rows, results, strict=True):
        torch.testing.assert_close(y, torch.nn.functional.rms_norm(x, x.shape[1:], eps=0))


class ProductArguments(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in "awy"),
        ("M", ctypes.c_int64),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("stream", ctypes.c_void_p),
    )


def test_a_launch_after_its_warm_up_waits_for_no_other_stream(compiled, tmp_path):
    source = compiled("fusion f(a: f16[M, 1024], w: f16[1024, 1024]) -> (y: f16) { y = a @ w }")
    library = ctypes.CDLL(Toolchain(default_fusec(), tmp_path, "cuda").build(source))
    a, w, y = (torch.ones(rows, 1024, dtype=torch.float16, device="cuda") for rows in (8192, 1024, 8192))
    workspace = torch.empty(1 << 26, dtype=torch.uint8, device="cuda")
    stream, busy = torch.cuda.Stream(), torch.cuda.Stream()
    pointers = [x.data_ptr() for x in (a, w, y)]
    calls = [
        ctypes.pointer(ProductArguments(*pointers, rows, workspace.data_ptr(), len(workspace), stream.cuda_stream))
        for rows in (16, 200, 1000, 8192)
    ]
    assert [library.f_warm_up(arguments) for arguments in calls] == [0] * 4
    assert y.unique().tolist() == [1]

    with torch.cuda.stream(busy):
        torch.cuda._sleep(2 * SECOND_CYCLES)
    start = time.perf_counter()
    assert [library.f_run(arguments) for arguments in calls] == [0] * 4
    stream.synchronize()
    assert time.perf_counter() - start < 0.5
    assert y.unique().tolist() == [1024]


def test_fast_math_changes_no_result(load, monkeypatch):
    source = "fusion f(x: f32[4]) -> (y: f32) { y = stack([sin(x), cos(x), tan(x), log(x), sqrt(x), 3 / x, x**1.7]) }"
    x = torch.tensor([1e6, 1.0001, 1e-39, 2e38], device="cuda")
    plain = load(source).f(x)
    assert plain[0, 0].item() == pytest.approx(math.sin(1e6), rel=1e-5)
    monkeypatch.setenv("NVCCFLAGS", "--use_fast_math --ftz=false")
    assert torch.equal(load(source).f(x), plain)


@pytest.mark.parametrize("activation", ["relu(h)", 'gelu(h, approximate="tanh")'])
def test_a_product_s_nan_passes_its_activation(load, activation):
    signature = "f(a: bf16[M, 64], w: bf16[64, 64], b: bf16[64]) -> (y: bf16)"
    f = load(f"fusion {signature} {{ h = a @ w + b; y = {activation} }}").f
    for rows in (1, 16, 4096):
        a, w, b = (torch.ones(shape, dtype=torch.bfloat16, device="cuda") for shape in [(rows, 64), (64, 64), 64])
        a[0, 0] = math.nan
        assert f(a, w, b).isnan().sum(1).tolist() == [64] + [0] * (rows - 1)
