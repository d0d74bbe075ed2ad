"""Calls one fusion's generated C functions."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from fusec import driver
from fusec.errors import LaunchError
from fusec.signature import Signature
from fusec.view import Device

SCALAR_TYPES: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
}
STRIDES = ctypes.POINTER(ctypes.c_int64)
LIBRARY_FAILURES = -1_000_000  # statuses between this and 0 are refusals


class Memory(Protocol):
    """Where a tensor is."""

    @property
    def address(self) -> int: ...

    @property
    def strides(self) -> Sequence[int]: ...


class Plan(NamedTuple):
    """What follows from the shapes and the integer scalars of a call."""

    sizes: Sequence[int]
    output_shapes: Mapping[str, tuple[int, ...]]
    workspace_bytes: int


def arguments_struct(signature: Signature) -> type[ctypes.Structure]:
    """What `_run` takes. `_launch` would not do, because ctypes passes at most 1,024 arguments."""
    types: list[Any] = []
    for param in (*signature.params, *signature.new_outputs):
        types.append(SCALAR_TYPES[param.dtype] if param.shape is None else ctypes.c_void_p)
        types += [STRIDES] * param.strided
    types += [ctypes.c_int64] * len(signature.sizes) + [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    return type("Arguments", (ctypes.Structure,), {"_fields_": [(f"f{i}", kind) for i, kind in enumerate(types)]})


class Launcher:
    """`device` is made current for each call. With None, the caller sees to that, or the library is the emulator's."""

    def __init__(self, library: ctypes.CDLL, signature: Signature, device: Device) -> None:
        self._signature = signature
        self._device = device
        self._arguments = arguments_struct(signature)
        self._query, self._run, self._error, initialise = (
            library[f"{signature.name}_{suffix}"] for suffix in ("query", "run", "error", "init")
        )
        self._error.restype = ctypes.c_char_p
        with driver.current(device):
            self._check(initialise())

    def plan(self, values: Mapping[str, int]) -> Plan:
        signature = self._signature
        sizes = [values[size] for size in signature.sizes]
        integers = [SCALAR_TYPES[param.dtype](values[param.name]) for param in signature.integers]
        shapes = {output.name: (ctypes.c_int64 * len(output.shape or ()))() for output in signature.new_outputs}
        workspace_bytes = ctypes.c_size_t()
        arguments = [*map(ctypes.c_int64, sizes), *integers, *shapes.values(), ctypes.byref(workspace_bytes)]
        self._check(self._query(*arguments))
        return Plan(sizes, {name: tuple(shape) for name, shape in shapes.items()}, workspace_bytes.value)

    def launch(
        self, plan: Plan, tensors: Mapping[str, Memory], scalars: Mapping[str, Any], workspace: int, stream: int
    ) -> None:
        fields: list[Any] = []
        for param in (*self._signature.params, *self._signature.new_outputs):
            if param.shape is None:
                fields.append(scalars[param.name])
                continue
            tensor = tensors[param.name]
            fields.append(tensor.address)
            if param.strided:
                fields.append((ctypes.c_int64 * len(tensor.strides))(*tensor.strides))
        arguments = self._arguments(*fields, *plan.sizes, workspace, plan.workspace_bytes, stream)
        with driver.current(self._device):
            self._check(self._run(ctypes.byref(arguments)))

    def _check(self, status: int) -> None:
        if status:
            kind = ValueError if LIBRARY_FAILURES < status < 0 else LaunchError
            raise kind(f"{self._signature.name}: {self._error(status).decode(errors='replace')}")
