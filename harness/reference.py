"""The reference: PyTorch's operations, amended wherever the language defines what PyTorch leaves open or refuses.

Views are PyTorch's own, and updates change its tensors in place, so it is PyTorch that says what an update reaches.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness import noise, torch_ops
from harness.program import Fusion, Values
from harness.spellings import spellings
from harness.torch_ops import Operation, load, store

PROMOTION = [torch.bool, torch.int32, torch.int64, torch.float32, torch.float64]
PROMOTING = """op_add op_sub op_mult op_div op_pow op_bitand op_bitor op_bitxor op_eq op_noteq op_lt op_lte op_gt op_gte
op_floordiv op_mod op_lshift op_rshift fn_pow fn_fmod fn_atan2 fn_maximum fn_minimum fn_lerp""".split()
REARRANGING = """op_getitem op_t fn_reshape fn_view fn_flatten fn_unflatten fn_squeeze fn_unsqueeze fn_permute
fn_transpose fn_expand fn_broadcast_to fn_repeat fn_repeat_interleave fn_flip fn_roll fn_split fn_chunk fn_unbind
fn_unfold fn_contiguous fn_clone fn_gather fn_narrow fn_index_select""".split()
SCANS = "cumprod cummax cummin logcumsumexp".split()
COMPARING = "op_eq op_noteq op_lt op_lte op_gt op_gte".split()
BOUNDED = "op_bitand op_bitor op_bitxor op_rshift fn_maximum fn_minimum fn_relu fn_amax fn_amin".split()
IN_PLACE = """abs neg sign exp sqrt rsqrt reciprocal square sin cos tanh sigmoid floor ceil round trunc relu add sub
mul div floor_divide remainder fmod pow clamp clamp_min clamp_max lerp masked_fill tril triu cumsum cumprod
index_add index_copy""".split()


def owner(x: Tensor) -> Tensor:
    return x if x._base is None else x._base


def stored_as(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Notes the type that a tensor's memory was loaded from or converted to, which `view` and `matmul` depend on."""
    owner(x).__dict__["stored_as"] = dtype
    return x


def storage_of(x: Any) -> torch.dtype | None:
    return getattr(owner(x), "stored_as", None) if isinstance(x, Tensor) else None


def loaded(x: Tensor, real: torch.dtype) -> Tensor:
    return stored_as(load(x, real).clone(memory_format=torch.contiguous_format), x.dtype)


def is_exact_in(x: Any, dtype: torch.dtype | None) -> bool:
    if isinstance(x, Tensor) or dtype is None:
        return storage_of(x) == dtype
    return bool(x != x or store(torch.tensor(x, dtype=torch.float64), dtype).double() == x)


def overwrite(x: Tensor, contents: Tensor, source: Any) -> Tensor:
    """`source` is where the new elements came from."""
    return stored_as(x.copy_(contents), storage_of(x) if is_exact_in(source, storage_of(x)) else None)


def update(old: Any, new: Any) -> Any:
    """`old += e`. A result that PyTorch has no room for replaces the tensor."""
    if isinstance(old, list):
        old[:] = new
        return old
    fits = isinstance(old, Tensor) and old.shape == new.shape and torch.can_cast(new.dtype, old.dtype)
    return overwrite(old, new, new) if fits else new


def in_place(operation: Operation) -> Operation:
    return lambda x, *args, **options: update(x, operation(x, *args, **options))


def bounded(operation: Operation) -> Operation:
    """A result that cannot leave its operands' range keeps their stored type."""

    def apply(x: Any, *args: Any, **options: Any) -> Any:
        result = operation(x, *args, **options)
        keeps = storage_of(x) and all(
            is_exact_in(y, storage_of(x)) for y in args if isinstance(y, Tensor | int | float)
        )
        return stored_as(result, storage_of(x)) if keeps else result

    return apply


def comparing(operation: Operation) -> Operation:
    """PyTorch rounds a number to the type of the tensor beside it."""

    def rounded(x: Any, other: Any) -> Any:
        is_narrow = storage_of(other) in (torch.float16, torch.bfloat16)
        return torch.tensor(float(x), dtype=storage_of(other)).item() if is_narrow and not isinstance(x, Tensor) else x

    return lambda a, b: operation(rounded(a, b), rounded(b, a))


def invert(x: Any) -> Any:
    if not storage_of(x):
        return not x if isinstance(x, bool) else ~x
    return stored_as((~x).to(type_of(x)).to(x.dtype), storage_of(x))


def type_of(x: Tensor) -> torch.dtype:
    return storage_of(x) or (torch.float32 if x.is_floating_point() else x.dtype)


def keeping_storage(operation: Operation) -> Operation:
    def apply(x: Any, *args: Any, **options: Any) -> Any:
        result = operation(x, *args, **options)
        if not storage_of(x):
            return result
        if isinstance(result, Tensor):
            return stored_as(result, storage_of(x))
        return tuple(stored_as(piece, storage_of(x)) for piece in result)

    return apply


def guarded_division(operation: Operation, by_minus_one: Operation) -> Operation:
    """An integer divisor of 0 gives 0, and one of -1 wraps instead of trapping."""

    def apply(a: Any, b: Any) -> Any:
        if not isinstance(b, Tensor) or b.is_floating_point():
            return operation(a, b)
        ordinary = operation(a, torch.where((b == 0) | (b == -1), 1, b))
        return torch.where(b == 0, 0, torch.where(b == -1, by_minus_one(a), ordinary))

    return apply


def guarded_shift(operation: Operation) -> Operation:
    def apply(a: Any, count: Any) -> Any:
        if not isinstance(a, Tensor):
            return operation(a, count)
        last = 8 * a.dtype.itemsize - 1
        emptied = operation(operation(a, last), 1)
        return torch.where((count < 0) | (count > last), emptied, operation(a, count.clamp(0, last)))

    return apply


def with_spare_slot(x: Tensor, dim: int) -> Tensor:
    """One more slot of zeros along `dim`, where indices that are out of range are sent."""
    shape = list(x.shape)
    shape[dim] = 1
    return torch.cat([x, x.new_zeros(shape)], dim)


def slots(index: Tensor, extent: int) -> Tensor:
    return torch.where((index < 0) | (index >= extent), extent, index.long())


def redirect_index(x: Tensor, index: Any) -> tuple[Tensor, tuple[Any, ...]]:
    items: list[Any] = []
    for dim, item in torch_ops.indexed_dims(x, index):
        if isinstance(item, Tensor) and item.ndim == 0 and -x.shape[dim] <= item < x.shape[dim]:
            items.append(int(item))
        elif isinstance(item, Tensor):
            extent, x = x.shape[dim], with_spare_slot(x, dim)
            items.append(slots(torch.where(item < 0, item.long() + extent, item), extent))
        else:
            items.append(item)
    return x, tuple(items)


def getitem(x: Any, index: Any) -> Any:
    return torch_ops.getitem(*redirect_index(x, index)) if isinstance(x, Tensor) else x[index]


def setitem(x: Any, index: Any, value: Any) -> Any:
    if isinstance(x, list):
        x[index] = value
        return x
    cast = store(torch_ops.as_tensor(value, torch.float64, str(x.device)), x.dtype)
    if isinstance(index, Tensor) and index.dtype == torch.bool:
        return overwrite(x, x.index_put((index,), cast), value)
    return overwrite(x, torch_ops.setitem(*redirect_index(x, index), cast)[tuple(map(slice, x.shape))], value)


def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    if any(index.shape[d] > x.shape[d] for d in range(min(x.ndim, index.ndim)) if d != dim % x.ndim):
        raise ValueError("the index is larger than the tensor")  # which PyTorch overlooks when it is empty
    return with_spare_slot(x, dim).gather(dim, slots(index, x.shape[dim]))


def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return with_spare_slot(x, dim).index_select(dim, slots(index, x.shape[dim]))


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    size = -(-x.shape[dim] // chunks)
    return x.tensor_split([size * i for i in range(1, chunks)], dim)


def squeeze(x: Tensor, dim: Any) -> Tensor:
    if any(x.shape[d] != 1 for d in torch_ops.dims((dim,))):
        raise ValueError("only an extent of 1 can be squeezed")
    return x.squeeze(dim)


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, ...]:
    """Equal values come in the order of their positions."""
    return tuple(part.narrow(dim, 0, k) for part in x.sort(dim=dim, descending=largest, stable=True))


def searchsorted(edges: Tensor, x: Any, **options: Any) -> Tensor:
    """NaN sorts last. PyTorch's bisection goes astray once it meets one."""
    x = torch_ops.as_tensor(x, edges.dtype, str(edges.device))
    found = torch.searchsorted(edges.nan_to_num(math.inf, math.inf, -math.inf), x, **options)
    numbers = (~edges.isnan()).sum(-1, keepdim=edges.ndim > 1)
    return torch.where(x.isnan(), found, found.minimum(numbers)).to(found.dtype)


def pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    if mode == "constant":
        return F.pad(x, pad, value=value)
    lead = x.dim() - len(pad) // 2  # PyTorch wants a batch and a channel before the padded dimensions
    padded = F.pad(x.reshape(1, math.prod(x.shape[:lead]), *x.shape[lead:]), pad, mode)
    return padded.reshape(*x.shape[:lead], *padded.shape[2:])


class Reference:
    """The operations, computing every float in `real` or wider."""

    def __init__(self, real: torch.dtype, device: str) -> None:
        self.real, self.device = real, device
        self.plain = torch_ops.operations(real, device)

    def promote(self, *operands: Any) -> list[Any]:
        """Ranks play no part, and a number takes the type of a tensor of its own kind."""
        types = [x.dtype for x in operands if isinstance(x, Tensor)]
        if not types:
            return list(operands)
        if any(isinstance(x, float) for x in operands):
            types.append(self.real)
        elif set(types) == {torch.bool} and any(type(x) is int for x in operands):
            types.append(torch.int64)
        dtype = max(types, key=PROMOTION.index)
        return [torch_ops.as_tensor(x, torch.float64, self.device).to(dtype) for x in operands]

    def promoting(self, operation: Operation) -> Operation:
        return lambda *operands, **named: operation(*self.promote(*operands, *named.values()))

    def on_host(self, operation: Operation) -> Operation:
        """A function of numbers alone gives a number."""

        def apply(*args: Any, **options: Any) -> Any:
            if any(isinstance(x, Tensor) for x in [*args, *options.values()]):
                return operation(*args, **options)
            return operation(*(torch_ops.as_tensor(x, torch.float64, "cpu") for x in args), **options).item()

        return apply

    def to(self, x: Any, dtype: torch.dtype) -> Tensor:
        return x if storage_of(x) == dtype else stored_as(self.plain["fn_to"](x, dtype).clone(), dtype)

    def view(self, x: Tensor, *shape: Any) -> Any:
        if not (shape and isinstance(shape[0], torch.dtype)):
            return keeping_storage(torch_ops.view)(x, *shape)
        stored = store(x, type_of(x)).clone(memory_format=torch.contiguous_format)
        return loaded(stored.view(shape[0]), self.real)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return self.plain["fn_where"](condition, *self.promote(a, b))

    def clamp(self, x: Any, min: Any = None, max: Any = None) -> Any:
        x = x if min is None else torch.maximum(*self.promote(x, min))
        return x if max is None else torch.minimum(*self.promote(x, max))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        types = {dtype for dtype in map(storage_of, (a, b)) if dtype and dtype.is_floating_point}
        widest = [dtype for dtype in types if dtype.itemsize == max(other.itemsize for other in types)]
        if len(widest) == 1:
            dtype = torch.bfloat16 if widest[0].itemsize == 1 else widest[0]
            a, b = self.to(a, dtype), self.to(b, dtype)
        return torch.matmul(*self.promote(a, b, 0.0)[:2])

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        product = self.matmul(x, weight.t())
        return product if bias is None else product + bias

    def grouped_mm(self, a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
        """Rows past the last group give 0."""
        ends = offs.tolist()
        groups = [self.matmul(a[start:end], b[e]) for e, (start, end) in enumerate(itertools.pairwise([0, *ends]))]
        return F.pad(torch.cat(groups), (0, 0, 0, len(a) - ends[-1]))

    def random(self, distribution: Operation, shape: Any, seed: Any, offset: Any = 0) -> Tensor:
        values: Tensor = distribution(torch_ops.dims((shape,)), int(seed), int(offset))
        return values.to(self.device, self.real)

    def dropout(self, x: Tensor, p: float, seed: Any, offset: Any = 0) -> Tensor:
        kept = self.random(noise.rand, x.shape, seed, offset).float() >= p
        return torch.where(kept, x / (1 - p), 0)

    def scope(self) -> Values:
        scope: Values = self.plain | {
            "op_getitem": getitem,
            "op_setitem": setitem,
            "op_floordiv": guarded_division(self.plain["op_floordiv"], torch.neg),
            "op_mod": guarded_division(self.plain["op_mod"], torch.zeros_like),
            "op_lshift": guarded_shift(self.plain["op_lshift"]),
            "op_rshift": guarded_shift(self.plain["op_rshift"]),
            "op_invert": invert,
            "op_update": update,
            "fn_copy_": lambda x, source: setitem(x, ..., source),
            "fn_fill_": lambda x, value: setitem(x, ..., value),
            "fn_zero_": lambda x: setitem(x, ..., 0),
            "op_matmult": self.matmul,
            "op_dtype": type_of,
            "fn_fmod": guarded_division(torch.fmod, torch.zeros_like),
            "fn_lerp": lambda start, end, weight: start + weight * (end - start),
            "fn_float": lambda x: float(x) if isinstance(x, str) else self.to(x, torch.float32),
            "fn_masked_fill": lambda x, mask, value: self.where(mask, value, x),
            "fn_rand": functools.partial(self.random, noise.rand),
            "fn_randn": functools.partial(self.random, noise.randn),
        }
        amended: list[Operation] = [gather, index_select, chunk, squeeze, topk, pad, self.to, self.where, self.clamp]
        amended += [self.matmul, self.linear, self.grouped_mm, self.dropout, searchsorted]
        scope |= {f"fn_{function.__name__}": torch_ops.with_synonyms(function) for function in amended}
        scope |= {f"fn_{name}": torch_ops.with_synonyms(getattr(torch, name)) for name in SCANS}
        scope |= {name: self.promoting(scope[name]) for name in PROMOTING}
        scope |= {name: keeping_storage(scope[name]) for name in REARRANGING}
        for name in [*torch_ops.ELEMENTWISE, "maximum", "minimum", "atan2", "fmod", "clamp", "where"]:
            scope[f"fn_{name}"] = self.on_host(scope[f"fn_{name}"])
        scope |= {name: comparing(scope[name]) for name in COMPARING}
        scope |= {name: bounded(scope[name]) for name in BOUNDED}
        scope |= spellings(scope, self.device) | {"fn_view": self.view}
        return scope | {f"fn_{name}_": in_place(scope[f"fn_{name}"]) for name in IN_PLACE}


def evaluate(fusion: Fusion, values: Values, inputs: Sequence[Tensor], real: torch.dtype, device: str) -> list[Tensor]:
    """The fusion's results, before they are stored."""
    body = fusion.function(Reference(real, device).scope())
    params = zip(fusion.tensors, inputs, strict=True)
    tensors = {param.name: loaded(x, real) for param, x in params}
    torch.set_default_dtype(real)
    try:
        return [torch_ops.as_tensor(result, torch.float64, device) for result in body(values | tensors)]
    finally:
        torch.set_default_dtype(torch.float32)
