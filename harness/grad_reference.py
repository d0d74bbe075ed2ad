"""The reference for programs that call `grad`: the same operations, under PyTorch's autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from harness import torch_ops
from harness.program import Fusion, Values
from harness.reference import Reference, in_place, loaded, storage_of, stored_as
from harness.torch_ops import store


class Rounded(torch.autograd.Function):
    """Rounds the value to one type, and its gradient to another. None leaves either as it is."""

    @staticmethod
    def forward(context: Any, x: Tensor, dtype: torch.dtype | None, gradient_dtype: torch.dtype | None) -> Tensor:
        context.dtype = gradient_dtype
        return (store(x, dtype).to(x.dtype) if dtype else x).clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return rounded(gradient, context.dtype, None), None, None


def rounded(x: Tensor, dtype: torch.dtype | None, gradient_dtype: torch.dtype | None) -> Tensor:
    apply: Any = Rounded.apply
    result: Tensor = apply(x, dtype, gradient_dtype)
    return result.clone()  # autograd forbids some updates of a custom function's own result


def is_narrow_float(dtype: torch.dtype | None) -> bool:
    return dtype is not None and dtype.is_floating_point and dtype.itemsize < 4


def one_or_many(tensors: Any) -> list[Any]:
    return list(tensors) if isinstance(tensors, list | tuple) else [tensors]


def grad(outputs: Any, inputs: Any, grad_outputs: Any = None, create_graph: bool = True, **_: bool) -> Any:
    """PyTorch refuses an output that depends on no input, where the language gives zeros."""
    outputs, inputs = one_or_many(outputs), one_or_many(inputs)
    given = [None] * len(outputs) if grad_outputs is None else one_or_many(grad_outputs)
    seeds = [(y, g if g is None else g.to(y.dtype)) for y, g in zip(outputs, given, strict=True) if y.requires_grad]
    if not seeds and all(x.requires_grad for x in inputs):
        return tuple(torch.zeros_like(x) for x in inputs)
    ys, gs = [y for y, _ in seeds], [g for _, g in seeds]
    found = torch.autograd.grad(ys, inputs, gs, True, create_graph, materialize_grads=True)
    return tuple(g.clone() for g in found)


class DifferentiableReference(Reference):
    def to(self, x: Any, dtype: torch.dtype) -> Tensor:
        if isinstance(x, Tensor) and x.requires_grad and is_narrow_float(dtype) and storage_of(x) != dtype:
            return stored_as(rounded(x, dtype, None), dtype)
        return super().to(x, dtype)

    def clamp(self, x: Any, min: Any = None, max: Any = None) -> Any:
        """Unlike `maximum`, it gives a tie's whole gradient to the input."""
        x, *bounds = self.promote(x, *(bound for bound in (min, max) if bound is not None))
        return torch.clamp(x, None if min is None else bounds[0], None if max is None else bounds[-1])

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """The gradient is an operand of the backward products, and is rounded as the forward ones were."""
        types = {dtype for dtype in map(storage_of, (a, b)) if dtype and dtype.is_floating_point}
        widest = [dtype for dtype in types if dtype.itemsize == max(other.itemsize for other in types)]
        product = super().matmul(a, b)
        if len(widest) != 1 or not is_narrow_float(widest[0]):
            return product
        return rounded(product, None, torch.bfloat16 if widest[0].itemsize == 1 else widest[0])

    def scope(self) -> Values:
        sides: Values = {"fn_clamp_min": self.clamp, "fn_clamp_max": lambda x, max: self.clamp(x, None, max)}
        sides |= {f"{name}_": in_place(operation) for name, operation in sides.items()}
        sides["fn_round_grad"] = lambda x, dtype: stored_as(rounded(x, None, dtype), storage_of(x))
        return super().scope() | sides | {"fn_grad": grad, "fn_requires_grad_": Tensor.requires_grad_}


def evaluate(fusion: Fusion, values: Values, inputs: Sequence[Tensor], real: torch.dtype, device: str) -> list[Tensor]:
    """The fusion's results, before they are stored."""
    body = fusion.function(DifferentiableReference(real, device).scope())
    tensors = {}
    for param, x in zip(fusion.tensors, inputs, strict=True):
        tensors[param.name] = stored_as(loaded(x, real).requires_grad_(x.is_floating_point()).clone(), x.dtype)
    torch.set_default_dtype(real)
    try:
        # Autograd saves copies, so that a later update does not make it refuse.
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
            results = body(values | tensors)
        return [torch_ops.as_tensor(result, torch.float64, device).detach() for result in results]
    finally:
        torch.set_default_dtype(torch.float32)
