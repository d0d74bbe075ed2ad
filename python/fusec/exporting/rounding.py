"""Adds `.to` where it matters that the language computes narrow types in wide ones.

An integer is wrapped after every operation, as in PyTorch. A float stays wide, which is only more exact, except where
narrowing makes it faster: before a product, which then runs on the tensor cores, and where it has several readers, and
so is likely to be stored.
"""

from dataclasses import replace

import torch

from fusec.exporting.graph import Model, UnsupportedError, Value, is_op

NARROW_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.uint16, torch.uint32)
HALVES = (torch.float16, torch.bfloat16)
# They move their first operand's elements, and keep its stored type.
MOVES = {
    *("reshape", "flatten", "unflatten", "new_axes", "squeeze", "transpose", "permute", "t", "mT", "numpy_T", "expand"),
    *("slice", "select", "narrow", "index", "embedding", "gather", "index_select", "repeat", "repeat_interleave"),
    *("flip", "roll", "unfold", "split", "split_with_sizes", "chunk", "unbind", "getitem"),
}
STORED = {"input", "weight", "literal", "full", "to", "view"}
PRODUCTS = {"matmul", "mm", "bmm", "einsum", "linear", "conv1d", "conv2d", "conv3d", "addmm", "baddbmm"}


def source_of(value: Value) -> Value:
    while value.op in MOVES:
        value = value[0]
    return value


def factors_of(value: Value) -> list[Value]:
    if value.op == "scaled_dot_product_attention":
        return value.operands[:3]
    if value.op not in PRODUCTS:
        return []
    factors = (
        value.operands[1:]
        if value.op in ("addmm", "baddbmm")
        else value.operands[: None if value.op == "einsum" else 2]
    )
    # The language rounds both operands to the stored type of either.
    return [] if any(source_of(factor).op in STORED for factor in factors) else factors


def width(dtype: torch.dtype) -> int:
    """Its place among the types that the language computes in."""
    if dtype.is_floating_point:
        return 4 if dtype == torch.float64 else 3
    return 0 if dtype == torch.bool else 2 if dtype in (torch.int64, torch.uint32) else 1


def is_promoted_further(value: Value) -> bool:
    """In PyTorch a tensor without dimensions does not widen one that has some."""
    if torch.Tag.pointwise not in getattr(value.target, "tags", ()) or value.op == "to":
        return False
    if value.dtype == torch.bool:
        return value.op in ("add", "mul")
    return any(operand.dtype and width(operand.dtype) > width(value.dtype) for operand in value.operands)


def hides_narrow_arithmetic(value: Value) -> bool:
    """As `pairwise_distance` does, whose difference of bytes wraps."""
    takes_narrow = any(operand.dtype in NARROW_INTEGERS for operand in value.operands)
    if not takes_narrow or not isinstance(value.target, torch._ops.OpOverload):
        return False
    return bool(value.dtype.is_floating_point and value.target._can_decompose())


def place_in_source(value: Value) -> object:
    return (value.op, value.frames, *(call.class_name for call in value.calls)) if value.calls else value


def add_roundings(model: Model) -> None:
    users = model.users()
    halved = {source_of(factor) for value in model.values for factor in factors_of(value)}
    halved |= {source_of(value[0]) for value in model.values if value.op == "view"}
    # Every layer rounds where one does, so that they stay alike.
    shared = {place_in_source(value) for value in model.values if len(set(users[value])) > 1}
    halved |= {value for value in model.values if place_in_source(value) in shared}

    def rounded(value: Value) -> Value:
        if not isinstance(value.example, torch.Tensor):
            return value
        if is_op(value, "to") and value.dtype in NARROW_INTEGERS and value[0].dtype.is_floating_point:
            # The language saturates, and PyTorch keeps the low bits.
            wide = replace(value, example=value.example.long())
            return value.as_op("to", self=wide)
        if value.op in STORED or value.op in MOVES:
            return value
        if hides_narrow_arithmetic(value):
            raise UnsupportedError(value, "its narrow integers wrap inside it")
        is_narrowed = value.dtype in NARROW_INTEGERS or (value.dtype in HALVES and value in halved)
        return value.converted(value.dtype) if is_narrowed or is_promoted_further(value) else value

    model.rewrite(rounded)
