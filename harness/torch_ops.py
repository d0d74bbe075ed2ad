"""The language's operations as a PyTorch user would write them. The benchmark's peers run these as they are."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.program import Values

Operation = Callable[..., Any]
DTYPES = {
    "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64,
    "f8e4m3": torch.float8_e4m3fn, "f8e5m2": torch.float8_e5m2, "bool": torch.bool,
    "i8": torch.int8, "u8": torch.uint8, "i16": torch.int16, "u16": torch.uint16,
    "i32": torch.int32, "u32": torch.uint32, "i64": torch.int64,
}  # fmt: skip
SYNTAX: Values = {
    "op_add": operator.add, "op_sub": operator.sub, "op_mult": operator.mul, "op_div": operator.truediv,
    "op_floordiv": operator.floordiv, "op_mod": operator.mod, "op_pow": operator.pow, "op_matmult": operator.matmul,
    "op_bitand": operator.and_, "op_bitor": operator.or_, "op_bitxor": operator.xor, "op_invert": operator.invert,
    "op_lshift": operator.lshift, "op_rshift": operator.rshift, "op_eq": operator.eq, "op_noteq": operator.ne,
    "op_lt": operator.lt, "op_lte": operator.le, "op_gt": operator.gt, "op_gte": operator.ge,
    "op_slice": slice, "op_getitem": operator.getitem, "op_shape": lambda x: tuple(x.shape),
    "op_ndim": lambda x: x.ndim, "op_t": lambda x: x.T, "op_update": lambda old, new: new,
    "fn_range": range, "fn_len": len,
}  # fmt: skip
ELEMENTWISE = """abs neg sign exp exp2 expm1 log log2 log1p sqrt rsqrt reciprocal square sin cos tan tanh erf sigmoid
floor ceil round trunc isnan isinf isfinite""".split()
SAME_NAME = """atan2 fmod clamp lerp sum amax amin argmax argmin any all flatten unflatten squeeze unsqueeze transpose
repeat_interleave roll cat stack split chunk unbind tril triu cumsum topk searchsorted matmul numel narrow""".split()
FIELDS = "values indices min max eps tiny bits mantissa exponent".split()
MAKERS = """linspace logspace eye empty scalar_tensor as_tensor tril_indices triu_indices hann_window hamming_window
blackman_window bartlett_window kaiser_window""".split()
STATISTICS = "mean var std var_mean logsumexp".split()
FUNCTIONAL = "leaky_relu silu gelu softplus softmax log_softmax layer_norm rms_norm group_norm linear".split()


def store(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Converts as the language does: floats saturate on their way to f8 and to integers."""
    if dtype.is_floating_point and dtype.itemsize == 1:
        largest = torch.finfo(dtype).max
        return (x if x.is_floating_point() else x.float()).clamp(-largest, largest).to(dtype)
    if not x.is_floating_point() or dtype.is_floating_point or dtype == torch.bool:
        return x.to(dtype)
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    if dtype.itemsize <= 2:
        return x.nan_to_num(0).clamp(low, high).to(dtype)
    return torch.where(x >= high, high, torch.where(x <= low, low, x.nan_to_num(0).long())).to(dtype)


def load(x: Tensor, real: torch.dtype | None) -> Tensor:
    """Widens a stored value. Floats become `real`; with None they stay as they are, as in eager PyTorch."""
    if x.is_floating_point():
        if real is None:
            return x.float() if x.dtype.itemsize == 1 else x
        return x if x.dtype == torch.float64 else x.to(real)
    if x.dtype == torch.bool:
        return x
    return x.long() if x.dtype in (torch.uint32, torch.int64) else x.int()


def dims(args: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(args[0]) if len(args) == 1 and not isinstance(args[0], int) else args


def indexed_dims(x: Tensor, index: Any) -> list[tuple[int, Any]]:
    """Each item of a subscript, after the dimension of `x` that it applies to."""
    items = index if isinstance(index, tuple) else (index,)
    named = len([item for item in items if item is not None and item is not Ellipsis])
    pairs, dim = [], 0
    for item in items:
        pairs.append((dim, item))
        if item is not None:
            dim += x.dim() - named if item is Ellipsis else 1
    return pairs


def forward_index(x: Tensor, index: Any) -> tuple[list[int], tuple[Any, ...]]:
    """The dimensions to flip, and the index that then has no negative step: PyTorch lacks those."""
    flips: list[int] = []
    items: list[Any] = []
    for dim, item in indexed_dims(x, index):
        if isinstance(item, slice) and (item.step or 1) < 0:
            flips.append(dim)
            start, stop = (None if end is None else -1 - end for end in (item.start, item.stop))
            items.append(slice(start, stop, -item.step))
        else:
            items.append(item.long() if isinstance(item, Tensor) else item)
    return flips, tuple(items)


def getitem(x: Any, index: Any) -> Any:
    if not isinstance(x, Tensor):
        return x[index]
    flips, index = forward_index(x, index)
    return (x.flip(flips) if flips else x)[index]


def setitem(x: Tensor, index: Any, value: Any) -> Tensor:
    flips, index = forward_index(x, index)
    if isinstance(value, Tensor):
        x = x.to(torch.promote_types(x.dtype, value.dtype))
        value = value.to(x.dtype)
    x = x.flip(flips) if flips else x.clone(memory_format=torch.contiguous_format)
    x[index] = value
    return x.flip(flips) if flips else x


def skipping_padding(write: Operation) -> Operation:
    def guarded(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
        if index.numel() != source.shape[dim]:
            raise ValueError("each index needs one slice of the source")
        kept = ((index >= 0) & (index < x.shape[dim])).nonzero().flatten()
        return write(x, dim, index[kept].long(), source.index_select(dim, kept).to(x.dtype))

    return guarded


def prod(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    chosen = range(x.dim()) if dim is None else [d % x.dim() for d in dims((dim,))]
    for d in sorted(chosen, reverse=True):
        x = x.prod(d, keepdim)
    return x


def extreme(of_numbers: Operation, of_tensors: Operation) -> Operation:
    def apply(first: Any, *args: Any, **options: Any) -> Any:
        return of_tensors(first, *args, **options) if isinstance(first, Tensor) else of_numbers(first, *args)

    return apply


def view(x: Tensor, *shape: Any) -> Tensor:
    return x.view(shape[0]) if shape and isinstance(shape[0], torch.dtype) else x.reshape(dims(shape))


def with_synonyms(function: Operation) -> Operation:
    synonyms = {"axis": "dim", "keepdims": "keepdim"}
    return lambda *args, **options: function(*args, **{synonyms.get(k, k): v for k, v in options.items()})


def as_tensor(x: Any, real: torch.dtype | None, device: str) -> Tensor:
    if isinstance(x, Tensor):
        return x
    return torch.full((), x, dtype=real if isinstance(x, float) else None, device=device)


def method_or_function(name: str) -> Operation:
    """`x.f(a)` and `f(x, a)` are one call here, and a method takes more forms of its arguments."""

    def apply(*args: Any, **options: Any) -> Any:
        is_method = hasattr(Tensor, name) and args and isinstance(args[0], Tensor)
        return getattr(Tensor if is_method else torch, name)(*args, **options)

    return apply


@functools.cache
def by_name() -> Values:
    """Every function of PyTorch, as it is. A name means what it does in torch.nn.functional, if it is there."""

    def functions(module: Any, prefix: str = "") -> Values:
        names = [name for name in dir(module) if not name.startswith("_")]
        return {prefix + name: getattr(module, name) for name in names if callable(getattr(module, name))}

    table = functions(torch.special) | {name: method_or_function(name) for name in functions(torch) | functions(Tensor)}
    table |= {name: function for name, function in functions(F).items() if not hasattr(Tensor, name)}
    table |= functions(F, "F_") | functions(torch.special, "special_") | functions(torch.linalg, "linalg_")
    table |= {"tuple": tuple, "list": list}
    fields = {f"op_{name}": operator.attrgetter(name) for name in FIELDS}
    return {f"fn_{name}": function for name, function in table.items()} | fields


def operations(real: torch.dtype | None, device: str) -> Values:
    """The scope in which a translated program runs."""
    tensor = functools.partial(as_tensor, real=real, device=device)

    def to(x: Any, dtype: torch.dtype) -> Tensor:
        keeps_precision = dtype == torch.float32 and real == torch.float64
        return tensor(x).to(real) if keeps_precision else load(store(tensor(x), dtype), real)

    def full(size: Any, fill_value: Any, dtype: torch.dtype | None = None) -> Tensor:
        return (to(fill_value, dtype) if dtype else tensor(fill_value)).expand(size).contiguous()

    def arange(*args: Any, dtype: torch.dtype | None = None) -> Tensor:
        ramp = torch.arange(*args, device=device)
        return to(ramp, dtype) if dtype else ramp

    def full_like(x: Tensor, fill_value: Any, dtype: torch.dtype | None = None) -> Tensor:
        return full(x.shape, fill_value, dtype) if dtype else torch.full_like(x, fill_value)

    def lifted(f: Operation) -> Operation:
        return lambda x, *args, **options: f(x if isinstance(x, list | tuple) else tensor(x), *args, **options)

    def of_floats(f: Operation) -> Operation:
        return lambda x, *args, **options: f(
            x if tensor(x).is_floating_point() else to(x, torch.float32), *args, **options
        )

    table = {name: lifted(getattr(torch, name)) for name in ELEMENTWISE + SAME_NAME}
    table |= {name: of_floats(getattr(F, name)) for name in FUNCTIONAL}
    table |= {name: of_floats(getattr(torch, name)) for name in STATISTICS}
    table |= {name: functools.partial(getattr(torch, name), device=device) for name in MAKERS}
    table |= {
        "relu": lifted(F.relu),
        "to": to,
        "float": lambda x: to(x, torch.float32),
        "prod": prod,
        "pow": operator.pow,
        "max": extreme(max, torch.max),
        "min": extreme(min, torch.min),
        "maximum": lambda a, b: torch.maximum(tensor(a), tensor(b)),
        "minimum": lambda a, b: torch.minimum(tensor(a), tensor(b)),
        "where": lambda c, a, b: torch.where(tensor(c), a, b),
        "masked_fill": lambda x, mask, value: x.masked_fill(mask, value),
        "reshape": lambda x, *shape: tensor(x).reshape(dims(shape)),
        "view": view,
        "permute": lambda x, *order: x.permute(dims(order)),
        "expand": lambda x, *shape: tensor(x).expand(dims(shape)),
        "broadcast_to": lambda x, *shape: tensor(x).expand(dims(shape)),
        "repeat": lambda x, *counts: x.repeat(dims(counts)),
        "flip": lambda x, *axes, **named: x.flip(dims(axes or tuple(named.values()))),
        "pad": F.pad,
        "contiguous": lambda x: x.contiguous(),
        "clone": torch.clone,
        "detach": torch.detach,
        "size": lambda x, dim=None: tuple(x.shape) if dim is None else x.shape[dim],
        "dim": lambda x: x.dim(),
        "gather": lambda x, dim, index: x.gather(dim, index.long()),
        "index_add": skipping_padding(torch.index_add),
        "index_copy": skipping_padding(torch.index_copy),
        "unfold": lambda x, dimension, size, step: x.unfold(dimension, size, step),
        "cross_entropy": lambda x, target, *args, **options: F.cross_entropy(x, target.long(), *args, **options),
        "arange": arange,
        "full": full,
        "zeros": lambda *shape, dtype=None: full(dims(shape), 0.0, dtype),
        "ones": lambda *shape, dtype=None: full(dims(shape), 1.0, dtype),
        "full_like": full_like,
        "zeros_like": lambda x, dtype=None: full_like(x, 0, dtype),
        "ones_like": lambda x, dtype=None: full_like(x, 1, dtype),
    }
    functions = {f"fn_{name}": with_synonyms(function) for name, function in table.items()}
    return by_name() | DTYPES | SYNTAX | functions | {"op_getitem": getitem, "op_setitem": setitem}
