"""Matches a call's arguments with a fusion's parameters, and checks them."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy

from fusec import dlpack
from fusec.libraries import Library, NumPy, is_lazily_negated, library_of
from fusec.signature import Param, Signature
from fusec.view import DTYPE_NAMES, View, device_name


def leaves_of(argument: Any) -> list[Any]:
    """An exported fusion has a parameter for each array inside its model's arguments, and none for a None."""
    if argument is None:
        return []
    items = list(argument.values()) if isinstance(argument, dict) else argument
    leaves = [leaf for item in items for leaf in leaves_of(item)] if isinstance(items, list | tuple) else []
    return leaves if any(getattr(leaf, "ndim", 0) for leaf in leaves) else [argument]


def by_name(
    signature: Signature, args: Sequence[Any], keywords: Mapping[str, Any], stored: Collection[str]
) -> dict[str, Any]:
    """Beside the parameters, keywords may name sizes, outputs and `stored` weights. None leaves one of those out."""
    params = [param.name for param in signature.params if param.name not in stored]
    if len(leaves := [leaf for argument in args for leaf in leaves_of(argument)]) == len(params):
        args = leaves
    if len(args) > len(params):
        raise TypeError(f"{signature} takes {len(params)} arguments, not {len(args)}")
    given = dict(zip(params, args, strict=False))
    for name, value in keywords.items():
        if name in given:
            raise TypeError(f"{signature} got '{name}' twice")
        if name not in (*params, *stored, *signature.sizes, *(output.name for output in signature.new_outputs), "like"):
            raise TypeError(f"{signature} has no argument '{name}'")
        if value is not None:
            given[name] = value
    if missing := [name for name in params if name not in given]:
        raise TypeError(f"{signature} is missing '{missing[0]}'{', which the weights lack too' * bool(stored)}")
    return given


def scalar(signature: Signature, name: str, dtype: str, value: Any) -> bool | int | float:
    try:
        if dtype in ("f32", "f64"):
            return float(value.__float__())  # float() alone would also read a string
        if dtype == "bool":
            return bool(value if isinstance(value, numpy.bool_) else operator.index(value))
        integer = operator.index(value)
    except (AttributeError, TypeError):
        raise TypeError(f"{signature.name}: expected {name}: {dtype}, but got {type(value).__name__}") from None
    limit = 2**31 if dtype == "i32" else 2**63
    if not -limit <= integer < limit:
        raise ValueError(f"{signature.name}: {name}={integer} does not fit in {dtype}")
    return integer


def scalars_of(signature: Signature, given: Mapping[str, Any]) -> dict[str, Any]:
    """The host scalars, and the sizes that were given."""
    dtypes = {param.name: param.dtype for param in signature.scalars} | dict.fromkeys(signature.sizes, "i64")
    return {name: scalar(signature, name, dtype, given[name]) for name, dtype in dtypes.items() if name in given}


def leading_library(signature: Signature, given: Mapping[str, Any]) -> Library:
    """The library whose device and stream the call uses, and whose arrays it returns."""
    for name in (*(param.name for param in signature.outputs), "like", *(param.name for param in signature.tensors)):
        if name in given and (library := library_of(given[name])):
            return library
    return NumPy(None)


def foreign_view(signature: Signature, param: Param, array: Any, leader: Library) -> View:
    # DLPack orders the work of two libraries' streams. Without streams, NumPy's own account knows more types.
    if isinstance(array, numpy.ndarray | numpy.generic):
        return input_view(signature, param, numpy.asarray(array), NumPy(None))
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{signature.name}: expected {param}, but got {type(array).__name__}")
    view = dlpack.read(array, leader.stream)
    if not (param.strided or view.is_contiguous()):
        raise ValueError(f"{signature.name}: {param.name} must be contiguous, or declared strided")
    return view


def input_view(signature: Signature, param: Param, array: Any, leader: Library) -> View:
    if is_lazily_negated(array):
        array = array.resolve_neg()
    if not leader.owns(array):
        return foreign_view(signature, param, array, leader)
    view = leader.view(array)
    return view if param.strided or view.is_contiguous() else leader.view(leader.contiguous_copy(array))


def output_view(signature: Signature, param: Param, array: Any, leader: Library) -> View:
    if not leader.owns(array):
        raise TypeError(f"{signature.name}: {param.name} is written, so it must be a {leader.module_name} array")
    if is_lazily_negated(array):
        raise ValueError(f"{signature.name}: {param.name} is written, but is negated lazily; pass its resolve_neg()")
    view = leader.view(array)
    if not view.writable or view.repeats_elements():
        raise ValueError(f"{signature.name}: {param.name} is written, but is read-only or broadcast")
    if not (param.strided or view.is_contiguous()):
        raise ValueError(f"{signature.name}: {param.name} is written, so it must be contiguous, or declared strided")
    return view


def views_of(signature: Signature, given: Mapping[str, Any], leader: Library) -> dict[str, View]:
    """Of the tensor parameters, and the outputs that were given."""
    views = {}
    written = [output.name for output in signature.outputs if output.name in given]
    for param in (*signature.tensors, *signature.new_outputs):
        if param.name not in given:
            continue
        read = output_view if param.name in written else input_view
        views[param.name] = view = read(signature, param, given[param.name], leader)
        if view.dtype != DTYPE_NAMES[param.dtype]:
            raise TypeError(f"{signature.name}: expected {param}, but got {view.dtype}")
        if view.device != leader.device:
            here, there = device_name(leader.device), device_name(view.device)
            raise ValueError(f"{signature.name}: the call runs on {here}, but {param.name} is on {there}")
    for name in written:
        for other, view in views.items():
            if other != name and view.overlaps(views[name]):
                raise ValueError(f"{signature.name}: {name} is written, but shares memory with {other}")
    return views
