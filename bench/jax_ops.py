"""The operations that the examples use, in JAX: the program that XLA compiles."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from harness.program import Fusion, Values
from harness.torch_ops import SYNTAX, dims, with_synonyms

DTYPES = {
    "f16": jnp.float16, "bf16": jnp.bfloat16, "f32": jnp.float32, "f64": jnp.float64,
    "f8e4m3": jnp.float8_e4m3fn, "f8e5m2": jnp.float8_e5m2, "bool": jnp.bool_,
    "i8": jnp.int8, "u8": jnp.uint8, "i16": jnp.int16, "u16": jnp.uint16,
    "i32": jnp.int32, "u32": jnp.uint32, "i64": jnp.int32,
}  # fmt: skip
SAME_NAME = """abs sign exp exp2 expm1 log log2 log1p sqrt reciprocal square sin cos tan tanh floor ceil round trunc
isnan isinf isfinite maximum minimum where arange zeros_like ones_like full_like full tril triu matmul""".split()


def store(x: Any, dtype: Any) -> Any:
    if dtype in (jnp.float8_e4m3fn, jnp.float8_e5m2):
        x = jnp.clip(x, -float(jnp.finfo(dtype).max), float(jnp.finfo(dtype).max))
    return jnp.asarray(x).astype(dtype)


def load(x: Any) -> Any:
    if x.dtype in (jnp.bool_, jnp.float64):
        return x
    return x.astype(jnp.float32 if jnp.issubdtype(x.dtype, jnp.floating) else jnp.int32)


def reduction(f: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: f(x, axis=dim, keepdims=keepdim)


def var(x: Any, dim: Any = None, correction: int = 1, keepdim: bool = False) -> Any:
    return jnp.var(x, axis=dim, ddof=correction, keepdims=keepdim)


def layer_norm(x: Any, shape: Any, weight: Any = 1.0, bias: Any = 0.0, eps: float = 1e-5) -> Any:
    return jax.nn.standardize(x, axis=tuple(range(-len(shape), 0)), epsilon=eps) * weight + bias


def rms_norm(x: Any, shape: Any, weight: Any = None, eps: float = 1e-6) -> Any:
    y = x * jax.lax.rsqrt(jnp.mean(x * x, axis=tuple(range(-len(shape), 0)), keepdims=True) + eps)
    return y if weight is None else y * weight


def group_norm(x: Any, groups: int, weight: Any, bias: Any, eps: float = 1e-5) -> Any:
    per_channel = (-1,) + (1,) * (x.ndim - 2)
    y = jax.nn.standardize(x.reshape(x.shape[0], groups, -1), axis=-1, epsilon=eps).reshape(x.shape)
    return y * weight.reshape(per_channel) + bias.reshape(per_channel)


def pad(x: Any, widths: Any, mode: str = "constant", value: float = 0) -> Any:
    pairs = [(widths[i], widths[i + 1], 0) for i in range(0, len(widths), 2)]
    padding = [(0, 0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    if mode == "constant":
        return jax.lax.pad(x, jnp.asarray(value, x.dtype), padding)
    return jnp.pad(x, [ends[:2] for ends in padding], {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def view(x: Any, *shape: Any) -> Any:
    return x.view(shape[0]) if shape[0] in DTYPES.values() else x.reshape(dims(shape))


def flatten(x: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    first, last = start_dim % x.ndim, end_dim % x.ndim + 1
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:])


OPERATIONS: Values = {name: getattr(jnp, name) for name in SAME_NAME}
OPERATIONS |= {name: reduction(getattr(jnp, name)) for name in "sum mean prod amax amin argmax argmin any all".split()}
OPERATIONS |= {name: getattr(jax.nn, name) for name in "relu leaky_relu silu sigmoid softplus".split()}
OPERATIONS |= {f.__name__: f for f in (var, layer_norm, rms_norm, group_norm, pad, view, flatten)}
OPERATIONS |= {
    "gather": lambda x, dim, index: jnp.take_along_axis(x, index, dim),
    "pow": lambda a, b: a**b,
    "rsqrt": jax.lax.rsqrt,
    "erf": jax.lax.erf,
    "lerp": lambda a, b, weight: a + weight * (b - a),
    "to": lambda x, dtype: load(store(x, dtype)),
    "float": lambda x: jnp.asarray(x, jnp.float32),
    "clamp": lambda x, min=None, max=None: jnp.clip(x, min, max),
    "masked_fill": lambda x, mask, value: jnp.where(mask, value, x),
    "gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "softmax": lambda x, dim: jax.nn.softmax(x, dim),
    "log_softmax": lambda x, dim: jax.nn.log_softmax(x, dim),
    "logsumexp": reduction(jax.nn.logsumexp),
    "cumsum": lambda x, dim: jnp.cumsum(x, dim),
    "linear": lambda x, w: jnp.matmul(x.astype(jnp.bfloat16), w.T.astype(jnp.bfloat16)).astype(jnp.float32),
    "var_mean": lambda x, dim=None, correction=1, keepdim=False: (
        var(x, dim, correction, keepdim),
        jnp.mean(x, axis=dim, keepdims=keepdim),
    ),
    "reshape": lambda x, *shape: x.reshape(dims(shape)),
    "permute": lambda x, *order: x.transpose(dims(order)),
    "transpose": jnp.swapaxes,
    "expand": lambda x, *shape: jnp.broadcast_to(x, dims(shape)),
    "unsqueeze": jnp.expand_dims,
    "squeeze": jnp.squeeze,
    "repeat_interleave": lambda x, repeats, dim: jnp.repeat(x, repeats, dim),
    "cat": lambda xs, dim=0: jnp.concatenate(xs, dim),
    "stack": lambda xs, dim=0: jnp.stack(xs, dim),
    "chunk": lambda x, chunks, dim=0: jnp.split(x, chunks, dim),
    "unbind": lambda x, dim=0: jnp.unstack(x, axis=dim),
    "roll": lambda x, shifts, dims=None: jnp.roll(x, shifts, dims),
    "flip": lambda x, *axes: jnp.flip(x, dims(axes)),
    "size": lambda x, dim: x.shape[dim],
    "std": lambda *args, **options: jnp.sqrt(var(*args, **options)),
    "contiguous": lambda x: x,
}


def as_jax(fusion: Fusion, values: Values) -> Any:
    """The fusion as a jitted function from its tensors to its stored results."""
    functions = {f"fn_{name}": with_synonyms(function) for name, function in OPERATIONS.items()}
    body = fusion.function(DTYPES | SYNTAX | functions | {"op_setitem": lambda x, index, value: x.at[index].set(value)})

    def run(*tensors: Any) -> list[Any]:
        results = body(values | {param.name: load(x) for param, x in zip(fusion.tensors, tensors, strict=True)})
        return [store(result, DTYPES[o.dtype]) for result, o in zip(results, fusion.outputs, strict=True)]

    return jax.jit(run)
