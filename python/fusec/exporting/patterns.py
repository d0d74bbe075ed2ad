"""Finds norms and attention that a model spells in pieces, and makes them calls.

Each rule looks back from the last piece, and builds on what earlier ones made of its operands:

    x * rsqrt(mean(x ** 2, -1, True) + eps)   ->   rms_norm(x, n, eps=eps)
    w * rms_norm(x, n, eps=eps)               ->   rms_norm(x, n, w, eps)
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from fusec.exporting.graph import Model, Value, is_op
from fusec.exporting.tidying import number_in


def is_number(argument: Any) -> bool:
    return type(number_in(argument)) in (int, float)


def is_float(argument: Any) -> bool:
    return isinstance(argument, Value) and argument.dtype is not None and argument.dtype.is_floating_point


def unwidened(x: Any) -> Any:
    """The language computes a narrow float as f32 anyway."""
    return x[0] if is_op(x, "to") and x.dtype == torch.float32 and is_float(x[0]) and x[0].dtype.itemsize < 4 else x


def unrounded(x: Any) -> Any:
    """Before the conversions between f32 and the 16-bit floats that a model has around a norm or a softmax."""
    while is_op(x, "to") and is_float(x) and is_float(x[0]) and {x.dtype.itemsize, x[0].dtype.itemsize} == {2, 4}:
        x = x[0]
    return x


def either_order(value: Any, op: str) -> Iterator[tuple[Any, Any]]:
    if is_op(value, op) and value.args.get("alpha", 1) == 1:
        yield value[0], value[1]
        yield value[1], value[0]


def is_last_dim(value: Value, dim: Any) -> bool:
    return value.rank > 0 and dim in (-1, value.rank - 1, [-1], [value.rank - 1])


def reduced_row(value: Any, op: str) -> Any:
    """The x of `op(x, -1, keepdim=True)`, or None."""
    fits = is_op(value, op) and value.args.get("keepdim") and is_last_dim(value, value["dim"])
    return unwidened(value[0]) if fits and value.args.get("dtype") is None else None


def squared(value: Any) -> Any:
    is_square = is_op(value, "square") or (is_op(value, "pow") and is_number(value[1]) and number_in(value[1]) == 2)
    return unwidened(value[0]) if is_square or (is_op(value, "mul") and value[0] is value[1]) else None


def centered(value: Any) -> Any:
    """The x of `x - mean(x, -1, keepdim=True)`, or None."""
    fits = is_op(value, "sub") and value["alpha"] == 1 and unwidened(value[0]) is reduced_row(value[1], "mean")
    return unwidened(value[0]) if fits else None


def divisions_by_a_root(value: Value) -> Iterator[tuple[Any, Any]]:
    for x, factor in either_order(value, "mul"):
        if is_op(factor, "rsqrt") or (is_op(factor, "pow") and is_number(factor[1]) and number_in(factor[1]) == -0.5):
            yield unwidened(x), factor[0]
    if is_op(value, "div") and not value.args.get("rounding_mode") and is_op(value[1], "sqrt"):
        yield unwidened(value[0]), value[1][0]


def as_norm(value: Value) -> Value | None:
    for x, radicand in divisions_by_a_root(value):
        for spread, eps in either_order(radicand, "add"):
            if not (is_number(eps) and is_float(x) and x.rank and x.shape == value.shape):
                continue
            rest = {"normalized_shape": [value.example.shape[-1]], "weight": None}
            root, source = squared(reduced_row(spread, "mean")), centered(x)
            is_variance = is_op(spread, "var") and (spread.args.get("correction"), spread.args.get("unbiased")) in (
                (0, None),
                (None, False),
            )
            if source and source is (reduced_row(spread, "var") if is_variance else centered(root)):
                return value.as_op("layer_norm", input=source, **rest, bias=None, eps=number_in(eps))
            if root is x:
                return value.as_op("rms_norm", input=x, **rest, eps=number_in(eps))
    return None


def with_weight_or_bias(value: Value) -> Value | None:
    role = "weight" if value.op == "mul" else "bias"
    for norm, other in either_order(value, value.op) if value.op in ("mul", "add") else ():
        norm = unrounded(norm)
        if not (is_op(norm, "rms_norm", "layer_norm") and norm.calls == value.calls and is_float(other)):
            continue
        is_open = role in norm.args and norm[role] is None and norm.args.get("bias") is None
        if is_open and other.shape == norm.shape[-len(norm["normalized_shape"]) :] and other.dtype != torch.float64:
            return replace(value, op=norm.op, args=norm.args | {role: unwidened(other)}, target=norm.target)
    return None


def as_repeated_heads(value: Value) -> Value | None:
    """`x[:, :, None].expand(b, h, n, t, d).reshape(b, h * n, t, d)`"""
    if not (value.op == "reshape" and is_op(value[0], "expand") and is_op(value[0][0], "new_axes")):
        return None
    expanded, (x, is_new) = value[0], value[0][0].args.values()
    dim = is_new.index(True) - 1
    if sum(is_new) != 1 or dim < 0:
        return None
    before, count, after = x.shape[:dim], expanded.shape[dim + 1], x.shape[dim + 1 :]
    if expanded.shape != [*before, x.shape[dim], count, *after] or value.shape != [
        *before,
        x.shape[dim] * count,
        *after,
    ]:
        return None
    return value.as_op("repeat_interleave", self=x, repeats=expanded.example.shape[dim + 1], dim=dim)


def scaled(scores: Any) -> tuple[Any, float]:
    """Takes constant factors off."""
    scores = unrounded(scores)
    for rest, factor in either_order(scores, "mul"):
        if is_number(factor):
            rest, scale = scaled(rest)
            return rest, scale * number_in(factor)
    if is_op(scores, "div") and not scores.args.get("rounding_mode") and is_number(scores[1]) and number_in(scores[1]):
        rest, scale = scaled(scores[0])
        return rest, scale / number_in(scores[1])
    return scores, 1.0


def is_product(value: Any) -> bool:
    return (
        is_op(value, "matmul", "bmm")
        and value[0].rank == value[1].rank >= 3
        and value[0].shape[:-2] == value[1].shape[:-2]
    )


def take_apart_scores(scores: Any) -> tuple[Value, float, Value | None] | None:
    """The product, its factor, and the mask, which is a bias or says where to attend."""
    product, scale = scaled(scores)
    if is_product(product):
        return product, scale, None
    scores = unrounded(scores)
    if is_op(scores, "masked_fill") and is_number(scores[2]) and number_in(scores[2]) == -math.inf:
        parts = take_apart_scores(scores[0])
        if parts and parts[2] is None and parts[0].shape == scores.shape:
            return *parts[:2], replace(scores.as_op("bitwise_not", self=scores[1]), example=scores[1].example)
    for rest, bias in either_order(scores, "add"):
        parts = take_apart_scores(rest) if is_float(bias) and bias.rank >= 2 else None
        if parts and parts[0].shape == scores.shape and (parts[2] is None or is_float(parts[2])):
            if parts[2] is not None:
                bias = replace(scores.as_op("add", self=parts[2], other=bias), example=parts[2].example + bias.example)
            return *parts[:2], bias
    return None


def as_attention(value: Value) -> Value | None:
    weights: Any = unrounded(value[0]) if is_product(value) else None
    if not (is_op(weights, "softmax", "_softmax") and is_last_dim(weights, weights["dim"])):
        return None
    parts = take_apart_scores(weights[0])
    if not parts or (value.dtype != torch.float64 and weights.dtype == torch.float64):
        return None
    product, scale, mask = parts
    keys = product[1]
    if is_op(keys, "transpose") and {keys[1] % keys.rank, keys[2] % keys.rank} == {keys.rank - 2, keys.rank - 1}:
        keys = keys[0]
    else:
        keys = replace(value.as_op("transpose", self=keys, dim0=-2, dim1=-1), example=keys.example.mT)
    operands = {"query": product[0], "key": keys, "value": value[1]}
    return value.as_op("scaled_dot_product_attention", **operands, attn_mask=mask, scale=scale)


def find_calls(model: Model) -> None:
    model.rewrite(
        lambda value: (
            as_norm(value) or with_weight_or_bias(value) or as_repeated_heads(value) or as_attention(value) or value
        )
    )
