"""Infers a fusion's sizes from the shapes of its arguments."""

import ast
import bisect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fusec.expressions import Scope, parse
from fusec.signature import Signature

ANY_SIZE = range(2**62)
MOST_CANDIDATES = 4096


class Equation(NamedTuple):
    tensor: str
    dimension: int
    tree: ast.expr
    extent: Any


def equations_of(signature: Signature, shapes: Mapping[str, Sequence[Any]]) -> list[Equation]:
    equations = []
    for param in (*signature.tensors, *signature.new_outputs):
        if param.shape is None or param.name not in shapes:
            continue
        shape = shapes[param.name]
        if len(shape) != len(param.shape):
            raise ValueError(f"{signature.name}: expected {param}, but got shape {tuple(shape)}")
        equations += [Equation(param.name, d, parse(text), shape[d]) for d, text in enumerate(param.shape)]
    # A size is best read where it stands alone, and a mismatch then blames the other place.
    return sorted(equations, key=lambda equation: not isinstance(equation.tree, ast.Name))


def invert(tree: ast.expr, extent: Any, scope: Scope) -> Any:
    """Undoes sums and products down to the one unknown, or gives None. Symbolic extents stay symbolic."""
    match tree:
        case ast.Name(name) if name not in scope.definitions:
            return extent
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as op, right):
            inner, other = (left, right) if scope.unknowns(left) else (right, left)
            if scope.unknowns(other):
                return None
            operand = scope.evaluate(other)
            if isinstance(op, ast.Add):
                return invert(inner, extent - operand, scope)
            if isinstance(op, ast.Sub):
                return invert(inner, extent + operand if inner is left else operand - extent, scope)
            return invert(inner, extent // operand, scope) if operand != 0 else None
    return None


def narrow(candidates: range, size: str, equation: Equation, scope: Scope) -> range:
    """The candidates that give the extent, if it grows with the size."""

    def extent_at(value: int) -> int:
        return int(scope.with_value(size, value).evaluate(equation.tree))

    first = bisect.bisect_left(candidates, int(equation.extent), key=extent_at)
    return candidates[first : bisect.bisect_right(candidates, int(equation.extent), first, key=extent_at)]


def search(size: str, equations: Sequence[Equation], facts: Sequence[ast.expr], scope: Scope) -> int | None:
    """The only value that fits, as for `N // 8` where `N % 8 == 0`, or None."""
    candidates = ANY_SIZE
    for equation in equations:
        candidates = narrow(candidates, size, equation, scope)
    if len(candidates) > MOST_CANDIDATES:
        return None
    fitting = [value for value in candidates if all(map(scope.with_value(size, value).evaluate, facts))]
    return fitting[0] if len(fitting) == 1 else None


def solve(size: str, equations: Sequence[Equation], facts: Sequence[ast.expr], scope: Scope) -> Any:
    equations = [equation for equation in equations if scope.unknowns(equation.tree) == {size}]
    for equation in equations:
        if (value := invert(equation.tree, equation.extent, scope)) is not None:
            return value
    facts = [fact for fact in facts if scope.unknowns(fact) == {size}]
    for fact in facts:
        match fact:
            case ast.Compare(ast.Name(name), [ast.Eq()], [other]) if name == size and not scope.unknowns(other):
                return scope.evaluate(other)
    return search(size, equations, facts, scope)


def infer_sizes(signature: Signature, shapes: Mapping[str, Sequence[Any]], known: Mapping[str, Any]) -> Scope:
    """`known` holds the integer scalars, and any sizes that the caller gave. Every shape is checked."""
    equations = equations_of(signature, shapes)
    facts = [parse(text) for text in signature.requires]
    scope = Scope(known, signature.definitions)
    for equation in equations:
        if isinstance(equation.tree, ast.Name) and equation.tree.id in signature.sizes:
            scope.values.setdefault(equation.tree.id, equation.extent)

    while missing := [size for size in signature.sizes if size not in scope.values]:
        for size in missing:
            if (value := solve(size, equations, facts, scope)) is not None:
                scope.values[size] = value
                break
        else:
            raise ValueError(f"{signature.name}: the shapes give no single value for {missing[0]}; pass {missing[0]}=")

    for tensor, dimension, tree, extent in equations:
        if scope.evaluate(tree) != extent:
            sizes = ", ".join(f"{size}={scope.values[size]}" for size in signature.sizes)
            wanted = f"{ast.unparse(tree)} ({sizes})" if sizes else ast.unparse(tree)
            raise ValueError(f"{signature.name}: {tensor}.shape[{dimension}] is {extent}, but must be {wanted}")
    return scope
