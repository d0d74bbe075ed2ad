"""Drops operators that do nothing, and gives one form to those that ATen has several for."""

from dataclasses import replace
from typing import Any

import torch

from fusec.exporting.graph import Model, Value, is_op

COPIES = {"alias", "clone", "contiguous", "detach", "lift_fresh", "lift_fresh_copy", "resolve_conj", "resolve_neg"}
CONVERSIONS = {"to", "_to_copy", "type_as", "prims::convert_element_type"}
RESHAPES = {"view", "_unsafe_view", "reshape", "view_copy"}
DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
NEUTRAL_OPERANDS = {"add": 0, "sub": 0, "mul": 1, "div": 1}
# With each one's value, or the name of the argument that holds it.
FILLED: dict[str, Any] = {"scalar_tensor": "s", "fill": "value", "zero": 0, "empty_strided": 0, "empty_permuted": 0} | {
    pattern.format(op): value
    for op, value in {"zeros": 0, "empty": 0, "ones": 1, "full": "fill_value"}.items()
    for pattern in ("{}", "{}_like", "new_{}")
}


def number_in(argument: Any) -> Any:
    """The Python number that a constant tensor without dimensions holds. Anything else stays as it is."""
    if is_op(argument, "literal", "full") and argument.rank == 0 and isinstance(argument[0], int | float):
        return torch.tensor(argument[0], dtype=argument.dtype).item()
    return argument


def does_nothing(value: Value) -> bool:
    if value.op in COPIES or (value.op in DROPOUTS and not (value["train"] and value["p"])):
        return True
    source = value[0] if value.args else None
    if not (isinstance(source, Value) and value.dtype and source.dtype == value.dtype and source.shape == value.shape):
        return False
    if value.op in NEUTRAL_OPERANDS:
        return (
            type(value[1]) in (int, float)
            and value[1] == NEUTRAL_OPERANDS[value.op]
            and not value.args.get("rounding_mode")
        )
    return value.op in (*CONVERSIONS, *RESHAPES, "expand", "expand_as", "slice", "flatten", "squeeze")


def with_type_and_shape(source: Value, wanted: Value) -> Value:
    if source.dtype != wanted.dtype:
        source = replace(source.converted(wanted.dtype), calls=wanted.calls, frames=wanted.frames)
    return source if source.shape == wanted.shape else wanted.as_op("expand", self=source, size=wanted.example.shape)


def with_new_axis(value: Value) -> Value:
    """A chain of `unsqueeze` becomes `x[None, :, None]`."""
    source = value[0]
    is_chained = is_op(source, "new_axes") and source.calls == value.calls
    is_new = list(source["is_new"]) if is_chained else [False] * source.rank
    is_new.insert(value["dim"] % value.rank, True)
    return value.as_op("new_axes", self=source[0] if is_chained else source, is_new=is_new)


def as_convolution(value: Value) -> Value:
    names = ["input", "weight", "bias", "stride", "padding", "dilation", "groups"]
    names += ["output_padding"] * value["transposed"]
    name = f"conv{'_transpose' * value['transposed']}{value.rank - 2}d"
    return value.as_op(name, **{name: value[name] for name in names})


def first_result(value: Value) -> Value:
    """Of the operators that retracing makes of a batch norm."""
    norm = value[0]
    if norm.op != "_native_batch_norm_legit_no_training" or value[1] != 0:
        return value
    return replace(value, op="batch_norm", args=norm.args | {"training": False}, target=norm.target)


def simpler(value: Value) -> Value:
    op = value.op
    if does_nothing(value):
        result: Value = value[0]
        return result
    if op in CONVERSIONS:
        return value.as_op("to", self=value[0])
    if op in RESHAPES and "dtype" not in value.args:
        return value.as_op("reshape", self=value[0], shape=value[1])
    if op in ("view_as", "reshape_as"):
        return value.as_op("reshape", self=value[0], shape=value.example.shape)
    if op in ("expand_as", "copy"):
        return with_type_and_shape(value["src" if op == "copy" else "self"], value)
    if op in FILLED:
        fill = number_in(value[FILLED[op]]) if isinstance(FILLED[op], str) else FILLED[op]
        return with_type_and_shape(fill, value) if isinstance(fill, Value) else value.as_op("full", value=fill)
    if op in ("cat", "concat", "concatenate"):
        # PyTorch skips an empty vector, whatever the rank of the others.
        pieces = [piece for piece in value[0] if piece.shape != [0]] or value[0][:1]
        return (
            with_type_and_shape(pieces[0], value)
            if len(pieces) == 1
            else value.as_op("cat", tensors=pieces, dim=value[1])
        )
    if op == "unsqueeze":
        return with_new_axis(value)
    if op == "convolution":
        return as_convolution(value)
    return first_result(value) if op == "getitem" else value


def tidy(model: Model) -> None:
    model.rewrite(simpler)
