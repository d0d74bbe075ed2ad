"""Computes a complex tensor as two real ones. That covers what rotary embeddings do with them."""

from dataclasses import replace
from typing import Any

import torch

from fusec.exporting.graph import Model, UnsupportedError, Value, is_op
from fusec.exporting.rounding import MOVES


class Splitter:
    """Rewrites one value. Its complex operands are pairs already."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def make(self, op: str, *operands: Any) -> Any:
        """A real operator, in the place of the value."""
        if op == "mul" and any(type(operand) is int and operand == 0 for operand in operands):
            return 0
        if op in ("add", "sub") and type(operands[1]) is int and operands[1] == 0:
            return operands[0]
        if op == "add" and type(operands[0]) is int and operands[0] == 0:
            return operands[1]
        packet = getattr(torch.ops.aten, op)
        example = packet(*(getattr(operand, "example", operand) for operand in operands))
        args = {str(i): operand for i, operand in enumerate(operands)}
        return replace(self.value, op=op, args=args, example=example, target=getattr(packet, "default", None))

    def pair(self, real: Any, imaginary: Any) -> Value:
        like = self.value.example.real
        parts = [
            part if isinstance(part, Value) else replace(self.value, op="full", args={"value": part}, example=like)
            for part in (real, imaginary)
        ]
        wide = [
            part
            if part.shape == self.value.shape
            else replace(self.value, op="expand", args={"self": part, "size": like.shape}, example=like)
            for part in parts
        ]
        return self.value.as_op("pair", real=wide[0], imaginary=wide[1])

    def rewritten(self) -> Value:
        value, make = self.value, self.make
        if not any(is_complex(each) for each in (value, *value.operands)):
            return value
        (a, b), (c, d) = (parts_of(operand) for operand in [*value.args.values(), None][:2])
        match value.op:
            case "view_as_complex":
                selects = [{"self": a, "dim": -1, "index": i} for i in (0, 1)]
                return self.pair(
                    *(replace(value, op="select", args=args, example=a.example[..., 0]) for args in selects)
                )
            case "view_as_real":
                return value.as_op("stack", tensors=[a, b], dim=-1)
            case "real" | "imag":
                part: Value = a if value.op == "real" else b
                return part
            case "abs":
                return value.as_op("hypot", x=a, y=b)
            case "complex":
                return self.pair(a, c)
            case "polar":
                return self.pair(make("mul", a, make("cos", c)), make("mul", a, make("sin", c)))
            case "conj" | "_conj" | "conj_physical":
                return self.pair(a, make("neg", b))
            case "add" | "sub" if value["alpha"] == 1:
                return self.pair(make(value.op, a, c), make(value.op, b, d))
            case "mul":
                return self.pair(
                    make("sub", make("mul", a, c), make("mul", b, d)), make("add", make("mul", a, d), make("mul", b, c))
                )
        if value.op in MOVES and is_op(value[0], "pair") and isinstance(value.example, torch.Tensor):
            subject = next(iter(value.args))
            return self.pair(
                *(replace(value, args=value.args | {subject: part}, example=value.example.real) for part in (a, b))
            )
        raise UnsupportedError(value, "the language has no complex numbers, and this is more than their arithmetic")


def is_complex(value: Value) -> bool:
    return value.dtype is not None and value.dtype.is_complex


def parts_of(operand: Any) -> tuple[Any, Any]:
    if isinstance(operand, complex):
        return operand.real, operand.imag
    return (operand[0], operand[1]) if is_op(operand, "pair") else (operand, 0)


def split_complex(model: Model) -> None:
    model.rewrite(lambda value: Splitter(value).rewritten())
