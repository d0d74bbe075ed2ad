"""Makes a fusion differentiable in PyTorch, with the backward pass that `fusec --backward` derives from it."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fusec import arguments
from fusec.fusion import Fusion

Gradients = Sequence[Tensor | None]
BACKWARD_PASSES: weakref.WeakKeyDictionary[Fusion, dict[str, Fusion]] = weakref.WeakKeyDictionary()


def backward_pass(fusion: Fusion, names: Sequence[str]) -> Fusion:
    """From the gradients of the named outputs to those of the named parameters. It is compiled when first needed."""
    request, passes = f"{fusion.signature.name}:{','.join(names)}", BACKWARD_PASSES.setdefault(fusion, {})
    if request not in passes:
        program = fusion.program.with_flags("--backward", request)
        [signature] = program.signatures.values()
        passes[request] = Fusion(program, signature)
    return passes[request]


def needed_gradients(
    fusion: Fusion, args: Sequence[Any], sizes: Mapping[str, Any], of_outputs: Gradients, needed: Sequence[bool]
) -> list[Tensor]:
    """The gradients of the parameters that are `needed`. At least one is, and at least one output has a gradient."""
    signature = fusion.signature
    given = {output.name: g for output, g in zip(signature.outputs, of_outputs, strict=True) if g is not None}
    wanted = [param.name for param, is_needed in zip(signature.params, needed, strict=True) if is_needed]
    like = next(iter(given.values()))
    results = backward_pass(fusion, [*wanted, *given])(*args, *given.values(), **sizes, like=like)
    return list(results) if isinstance(results, tuple) else [results]


def spread(gradients: Sequence[Tensor], needed: Sequence[bool]) -> list[Tensor | None]:
    remaining = iter(gradients)
    return [next(remaining) if is_needed else None for is_needed in needed]


def save_arguments(context: Any, args: Sequence[Any], sizes: Mapping[str, Any]) -> None:
    """A backward pass needs nothing else, since it computes again what it uses of the forward one."""
    context.set_materialize_grads(False)
    context.save_for_backward(*(value if isinstance(value, Tensor) else None for value in args))
    context.others, context.sizes = [None if isinstance(value, Tensor) else value for value in args], sizes


def saved_arguments(context: Any) -> list[Any]:
    pairs = zip(context.saved_tensors, context.others, strict=True)
    return [other if tensor is None else tensor for tensor, other in pairs]


class Recorded(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, fusion: Fusion, given: dict[str, Any], *args: Any) -> Any:
        context.fusion = fusion
        save_arguments(context, args, {size: given[size] for size in fusion.signature.sizes if size in given})
        return fusion.launch(given)

    @staticmethod
    def backward(context: Any, *of_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[2:]
        if all(gradient is None for gradient in of_outputs):
            return (None,) * len(context.needs_input_grad)
        gradients = needed_gradients(context.fusion, saved_arguments(context), context.sizes, of_outputs, needed)
        return None, None, *spread(gradients, needed)


def launch_recorded(fusion: Fusion, given: dict[str, Any]) -> Any:
    """A call that changes an array of the caller's, or gives another library's arrays, stays outside autograd."""
    signature = fusion.signature
    writes = any(output.name in given for output in signature.outputs)
    if writes or not torch.is_grad_enabled() or arguments.leading_library(signature, given).module_name != "torch":
        return fusion.launch(given)
    apply: Any = Recorded.apply
    return apply(fusion, given, *(given[param.name] for param in signature.params))
