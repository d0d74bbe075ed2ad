"""Evaluates a manifest's expressions. Their syntax is a part of Python's, so `ast` can parse them."""

import ast
import ctypes
import math
import operator
import re
from collections.abc import Callable
from typing import Any

Values = dict[str, Any]

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a / b if b else a * math.copysign(math.inf, b),
    ast.FloorDiv: lambda a, b: a // b if b else 0,
    ast.Mod: lambda a, b: a % b if b else 0,
    ast.Pow: operator.pow,
    ast.LShift: lambda a, b: a << b if 0 <= b < 64 else 0,
    ast.RShift: lambda a, b: a >> (b if 0 <= b < 64 else 64),
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
C_TYPES: Values = {
    "pointer": ctypes.c_uint64,
    "bool": ctypes.c_bool,
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
}
FUNCTIONS: Values = {**vars(math), "min": min, "max": max, "abs": abs, "rsqrt": lambda a: 1 / math.sqrt(a)}


def to_c(value: Any, dtype: str) -> Any:
    return C_TYPES[dtype](value if dtype in ("f32", "f64", "bool") else int(value))


def name_of(node: ast.expr) -> str:
    assert isinstance(node, ast.Name)
    return node.id[1:]


def call(function: ast.expr, args: list[ast.expr], values: Values) -> Any:
    if isinstance(function, ast.Attribute):
        return values[f"{name_of(function.value)}.stride"][walk(args[0], values)]
    if name_of(function) == "where":
        return walk(args[1] if walk(args[0], values) else args[2], values)
    if name_of(function) == "to":
        return to_c(walk(args[0], values), name_of(args[1])).value
    return FUNCTIONS[name_of(function)](*(walk(arg, values) for arg in args))


def walk(node: ast.expr, values: Values) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name():
            return values[name_of(node)]
        case ast.UnaryOp(op, operand):
            return OPERATORS[type(op)](walk(operand, values))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return OPERATORS[type(op)](walk(left, values), walk(right, values))
        case ast.BoolOp(op, operands):
            return (all if isinstance(op, ast.And) else any)(walk(operand, values) for operand in operands)
        case ast.Call(function, args):
            return call(function, args, values)
    raise ValueError(f"unexpected expression: {ast.unparse(node)}")


def evaluate(text: str, values: Values) -> Any:
    # The prefix keeps a name such as `lambda` from being read as Python's keyword.
    prefixed = re.sub(r"\b(?!(?:and|or|not|True|False)\b)(?=[A-Za-z_])", "_", text)
    return walk(ast.parse(prefixed, mode="eval").body, values)


class Scope(Values):
    """The caller's values, and the fusion's definitions, each evaluated when it is first needed."""

    def __init__(self, fusion: Values, values: Values) -> None:
        super().__init__({"inf": math.inf, "nan": math.nan, **values})
        self.definitions = {entry["name"]: entry["value"] for entry in fusion.get("definitions", [])}

    def __missing__(self, name: str) -> Any:
        self[name] = evaluate(self.definitions[name], self)
        return self[name]
