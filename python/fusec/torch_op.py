"""Registers a fusion with torch.library."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusec.expressions import parse
from fusec.signature import Signature
from fusec.sizes import infer_sizes
from fusec.view import DTYPE_NAMES

SCALAR_TYPES = {"bool": "bool", "i32": "SymInt", "i64": "SymInt", "f32": "float", "f64": "float"}


def schema_of(signature: Signature) -> str:
    """The parameters, then each size as an optional keyword."""
    params = []
    for i, param in enumerate(signature.params):
        tensor = f"Tensor(a{i}!)" if param.in_place else "Tensor"
        params.append(f"{SCALAR_TYPES[param.dtype] if param.shape is None else tensor} {param.name}")
    if signature.sizes:
        params += ["*", *(f"SymInt? {size}=None" for size in signature.sizes)]
    return f"({', '.join(params)}) -> ({', '.join('Tensor' for _ in signature.new_outputs)})"


def as_result(tensors: Sequence[torch.Tensor]) -> Any:
    return tuple(tensors) if len(tensors) > 1 else next(iter(tensors), None)


def fake_outputs(signature: Signature, args: Sequence[Any], sizes: dict[str, Any]) -> list[torch.Tensor]:
    """Outputs without data, whose shapes stay symbolic where the inputs' are."""
    given = {param.name: value for param, value in zip(signature.params, args, strict=True)}
    known = {name: size for name, size in sizes.items() if size is not None}
    known |= {param.name: given[param.name] for param in signature.integers}
    scope = infer_sizes(signature, {param.name: given[param.name].shape for param in signature.tensors}, known)
    like = given[signature.tensors[0].name]
    return [
        like.new_empty(
            [scope.evaluate(parse(extent)) for extent in output.shape or ()],
            dtype=getattr(torch, DTYPE_NAMES[output.dtype]),
        )
        for output in signature.new_outputs
    ]


def register(fusion: Callable[..., Any], signature: Signature, name: str) -> Any:
    if not signature.tensors:
        raise ValueError(f"{signature.name} has no tensor parameter, from which an operator would take its device")

    def run(*args: Any, **sizes: Any) -> Any:
        results = fusion(*args, **sizes)
        pairs = zip(signature.outputs, results if isinstance(results, tuple) else [results], strict=True)
        return as_result([tensor for output, tensor in pairs if not output.in_place])

    def run_fake(*args: Any, **sizes: Any) -> Any:
        return as_result(fake_outputs(signature, args, sizes))

    changed = [param.name for param in signature.params if param.in_place]
    operator = torch.library.custom_op(name, run, mutates_args=changed, schema=schema_of(signature))
    operator.register_fake(run_fake)
    return operator
