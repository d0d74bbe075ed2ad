"""Registers a fusion with torch.library."""

import keyword
from collections.abc import Sequence
from typing import Any

import torch

from fusec import autograd
from fusec.expressions import parse
from fusec.fusion import Fusion
from fusec.signature import Signature
from fusec.sizes import infer_sizes
from fusec.view import DTYPE_NAMES

SCALAR_TYPES = {"bool": "bool", "i32": "SymInt", "i64": "SymInt", "f32": "float", "f64": "float"}


def python_name(name: str) -> str:
    """torch.compile writes an operator's argument names into Python code."""
    return f"{name}_" if keyword.iskeyword(name) or name == "self" else name


def schema_of(signature: Signature, leading: Sequence[str], results: str) -> str:
    """The parameters, then each size as an optional keyword."""
    params = list(leading)
    for i, param in enumerate(signature.params):
        tensor = f"Tensor(a{i}!)" if param.in_place else "Tensor"
        params.append(f"{SCALAR_TYPES[param.dtype] if param.shape is None else tensor} {python_name(param.name)}")
    if signature.sizes:
        params += ["*", *(f"SymInt? {python_name(size)}=None" for size in signature.sizes)]
    return f"({', '.join(params)}) -> {results}"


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


def register_backward(fusion: Fusion, operator: Any, name: str) -> None:
    """One operator serves every choice of gradients, so that a graph from torch.compile's cache finds it defined."""
    signature = fusion.signature

    def run(of_outputs: autograd.Gradients, needed: Sequence[bool], /, *args: Any, **keywords: Any) -> Any:
        return autograd.needed_gradients(fusion, args, given_sizes(signature, keywords), of_outputs, needed)

    def run_fake(_: autograd.Gradients, needed: Sequence[bool], /, *args: Any, **__: Any) -> Any:
        return [x.new_empty(x.shape) for x, is_needed in zip(args, needed, strict=True) if is_needed]

    schema = schema_of(signature, ["Tensor?[] fusec_gradients", "bool[] fusec_needed"], "Tensor[]")
    backward_operator = torch.library.custom_op(f"{name}_derived_backward", run, mutates_args=(), schema=schema)
    backward_operator.register_fake(run_fake)

    def setup_context(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        autograd.save_arguments(ctx, inputs, keyword_only_inputs or {})

    def backward(context: Any, *of_outputs: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        needed = list(context.needs_input_grad)
        if all(gradient is None for gradient in of_outputs):
            return (None,) * len(needed)
        # A direct call is recorded in turn, for a second derivative.
        call = run if torch.is_grad_enabled() else backward_operator
        gradients = call(list(of_outputs), needed, *autograd.saved_arguments(context), **context.sizes)
        return tuple(autograd.spread(gradients, needed))

    operator.register_autograd(backward, setup_context=setup_context)


def register(fusion: Fusion, name: str) -> Any:
    signature = fusion.signature
    if not signature.tensors:
        raise ValueError(f"{signature.name} has no tensor parameter, from which an operator would take its device")

    def run(*args: Any, **keywords: Any) -> Any:
        results = fusion(*args, **given_sizes(signature, keywords))
        pairs = zip(signature.outputs, results if isinstance(results, tuple) else [results], strict=True)
        return as_result([tensor for output, tensor in pairs if not output.in_place])

    def run_fake(*args: Any, **keywords: Any) -> Any:
        return as_result(fake_outputs(signature, args, given_sizes(signature, keywords)))

    changed = [python_name(param.name) for param in signature.params if param.in_place]
    schema = schema_of(signature, [], f"({', '.join('Tensor' for _ in signature.new_outputs)})")
    operator = torch.library.custom_op(name, run, mutates_args=changed, schema=schema)
    operator.register_fake(run_fake)
    if not changed:
        register_backward(fusion, operator, name)
    return operator
