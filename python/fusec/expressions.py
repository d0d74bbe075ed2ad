"""The manifest's size expressions. Values are integers, or PyTorch's symbolic ones."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // b if b != 0 else 0,
    ast.Mod: lambda a, b: a % b if b != 0 else 0,
    ast.Pow: lambda a, b: a ** min(b, 64) if abs(a) > 1 else a**b,  # anything larger is no extent either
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
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "where": lambda condition, a, b: a if condition else b,
}


@functools.cache
def parse(text: str) -> ast.expr:
    # A prefix hides a size called `lambda` from Python's parser.
    tree = ast.parse(re.sub(r"\b(?!(?:and|or|not|True|False)\b)(?=[A-Za-z_])", "_", text), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = node.id[1:]
    return tree


class Scope:
    """Values of sizes and scalars, with the manifest's definitions, which are evaluated when first needed."""

    def __init__(self, values: Mapping[str, Any], definitions: Mapping[str, str]) -> None:
        self.values = dict(values)
        self.definitions = definitions

    def with_value(self, name: str, value: Any) -> "Scope":
        return Scope({**self.values, name: value}, self.definitions)

    def unknowns(self, tree: ast.expr) -> set[str]:
        """The names that have no value yet."""
        found, seen, pending = set(), set(self.values), [tree]
        while pending:
            match pending.pop():
                case ast.Call(args=operands):
                    pending += operands
                case ast.Name(name) if name not in seen:
                    seen.add(name)
                    if name in self.definitions:
                        pending.append(parse(self.definitions[name]))
                    else:
                        found.add(name)
                case node:
                    pending += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return found

    def evaluate(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                if name not in self.values:
                    self.values[name] = self.evaluate(parse(self.definitions[name]))
                return self.values[name]
            case ast.UnaryOp(op, operand):
                return OPERATORS[type(op)](self.evaluate(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                return OPERATORS[type(op)](self.evaluate(left), self.evaluate(right))
            case ast.BoolOp(op, operands):
                return (all if isinstance(op, ast.And) else any)(map(self.evaluate, operands))
            case ast.Call(ast.Name(name), operands) if name in FUNCTIONS:
                return FUNCTIONS[name](*map(self.evaluate, operands))
        raise ValueError(f"{ast.unparse(tree)} is not integer arithmetic")
