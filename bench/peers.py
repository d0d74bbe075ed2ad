"""What a user would run instead of fusec. Each peer is specialised to the exact sizes."""

import functools
import os
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.clock import Contestant
from harness.program import Fusion, Values
from harness.torch_ops import DTYPES, Operation, load, operations, store

aten = torch.ops.aten


def library_call(fusion: Fusion, values: Values) -> Operation | None:
    """PyTorch's own hand-written kernel, where an example spells one out."""
    width = [values.get("N")]
    calls: dict[str, Operation] = {
        "softmax_backward": lambda dy, y: aten._softmax_backward_data(dy, y, -1, y.dtype),
        "rms_norm_backward": lambda dy, x, w, rstd: aten._fused_rms_norm_backward(dy, x, width, rstd, w, [True] * 2),
        "layer_norm_backward": lambda dy, x, w, mu, rstd: aten.native_layer_norm_backward(
            dy, x, width, mu, rstd, w, w, [True] * 3
        ),
        "batch_norm_relu": lambda x, w, b: F.batch_norm(x.permute(0, 3, 1, 2), None, None, w, b, True).relu_(),
        "gradient_norm": lambda g: torch.linalg.vector_norm(g, dtype=torch.float32),
    }
    return calls.get(fusion.name)


def as_torch(fusion: Fusion, values: Values, real: torch.dtype | None, device: str) -> Operation:
    """The fusion in PyTorch, with each result written to memory as the signature asks."""
    body = fusion.function(operations(real, device))
    names = [param.name for param in fusion.tensors]
    targets = [(names.index(o.name) if o.name in names else None, DTYPES[o.dtype]) for o in fusion.outputs]

    def run(*tensors: Tensor) -> list[Tensor]:
        results = body(values | {name: load(tensors[i], real) for i, name in enumerate(names)})
        stored = [store(results[i], dtype).contiguous() for i, (_, dtype) in enumerate(targets)]
        return [stored[i] if at is None else tensors[at].copy_(stored[i]) for i, (at, _) in enumerate(targets)]

    return run


def eager(fusion: Fusion, values: Values, sets: list[list[Tensor]], device: str) -> Contestant:
    run = library_call(fusion, values) or as_torch(fusion, values, None, device)
    return lambda i: run(*sets[i])


def inductor(
    fusion: Fusion, values: Values, sets: list[list[Tensor]], device: str, mode: str = "default"
) -> Contestant:
    torch.compiler.reset()
    has_product = any(word in fusion.body for word in ("linear(", "matmul(", "@"))  # f32 would miss the tensor cores
    function = as_torch(fusion, values, None if has_product else torch.float32, device)
    run = torch.compile(function, fullgraph=True, dynamic=False, mode=mode)
    return lambda i: run(*sets[i])


def xla(fusion: Fusion, values: Values, sets: list[list[Tensor]], device: str) -> Contestant:
    # JAX reads these on import, and would otherwise take most of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    from bench.jax_ops import as_jax

    jax.config.update("jax_enable_x64", any(param.dtype == "f64" for param in fusion.params))
    run = as_jax(fusion, values)
    arrays = [[jax.dlpack.from_dlpack(x.int() if x.dtype == torch.int64 else x) for x in tensors] for tensors in sets]
    return lambda i: jax.block_until_ready(run(*arrays[i]))


PEERS: dict[str, Callable[[Fusion, Values, list[list[Tensor]], str], Contestant]] = {
    "eager": eager,
    "compile": inductor,
    "autotune": functools.partial(inductor, mode="max-autotune-no-cudagraphs"),
    "xla": xla,
}
