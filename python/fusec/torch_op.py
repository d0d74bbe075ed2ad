"""Registers a fusion with torch.library."""

import keyword
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusec.expressions import parse
from fusec.signature import Signature
from fusec.sizes import infer_sizes
from fusec.view import DTYPE_NAMES

SCALAR_TYPES = {"bool": "bool", "i32": "SymInt", "i64": "SymInt", "f32": "float", "f64": "float"}


def python_name(name: str) -> str:
    """torch.compile writes an operator's argument names into Python code."""
    return f"{name}_" if keyword.iskeyword(name) or name == "self" else name


def schema_of(signature: Signature) -> str:
    """The parameters, then each size as an optional keyword."""
    params = []
    for i, param in enumerate(signature.params):
        tensor = f"Tensor(a{i}!)" if param.in_place else "Tensor"
        params.append(f"{SCALAR_TYPES[param.dtype] if param.shape is None else tensor} {python_name(param.name)}")
    if signature.sizes:
        params += ["*", *(f"SymInt? {python_name(size)}=None" for size in signature.sizes)]
    return f"({', '.join(params)}) -> ({', '.join('Tensor' for _ in signature.new_outputs)})"


def given_sizes(signature: Signature, keywords: dict[str, Any]) -> dict[str, Any]:
    return {size: value for size in signature.sizes if (value := keywords.get(python_name(size))) is not None}


def as_result(tensors: Sequence[torch.Tensor]) -> Any:
    return tuple(tensors) if len(tensors) > 1 else next(iter(tensors), None)


def fake_outputs(signature: Signature, args: Sequence[Any], sizes: dict[str, Any]) -> list[torch.Tensor]:
    """Outputs without data, whose shapes stay symbolic where the inputs' are."""
    given = {param.name: value for param, value in zip(signature.params, args, strict=True)}
    known = sizes | {param.name: given[param.name] for param in signature.integers}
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

    def run(*args: Any, **keywords: Any) -> Any:
        results = fusion(*args, **given_sizes(signature, keywords))
        pairs = zip(signature.outputs, results if isinstance(results, tuple) else [results], strict=True)
        return as_result([tensor for output, tensor in pairs if not output.in_place])

    def run_fake(*args: Any, **keywords: Any) -> Any:
        return as_result(fake_outputs(signature, args, given_sizes(signature, keywords)))

    changed = [python_name(param.name) for param in signature.params if param.in_place]
    operator = torch.library.custom_op(name, run, mutates_args=changed, schema=schema_of(signature))
    operator.register_fake(run_fake)
    return operator
