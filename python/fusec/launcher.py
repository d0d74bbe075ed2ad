"""Calls one fusion's generated C functions."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fusec import driver
from fusec.build import Program
from fusec.errors import LaunchError
from fusec.signature import Signature
from fusec.view import Device, View

SCALAR_TYPES: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
}
LIBRARY_FAILURES = -1_000_000  # statuses between this and 0 are refusals


class Plan(NamedTuple):
    """What follows from the shapes and the integer scalars of a call."""

    sizes: Sequence[ctypes.c_int64]
    output_shapes: Mapping[str, tuple[int, ...]]
    workspace_bytes: int


class Launcher:
    def __init__(self, program: Program, signature: Signature, device: Device) -> None:
        library = program.library(None if device is None else driver.architecture(device))
        self._signature = signature
        self._device = device
        self._query, self._launch, self._error, initialise = (
            library[f"{signature.name}_{suffix}"] for suffix in ("query", "launch", "error", "init")
        )
        self._error.restype = ctypes.c_char_p
        with driver.current(device):
            self._check(initialise())

    def plan(self, values: Mapping[str, int]) -> Plan:
        signature = self._signature
        sizes = [ctypes.c_int64(values[size]) for size in signature.sizes]
        integers = [SCALAR_TYPES[param.dtype](values[param.name]) for param in signature.integers]
        shapes = {output.name: (ctypes.c_int64 * len(output.shape or ()))() for output in signature.new_outputs}
        workspace_bytes = ctypes.c_size_t()
        self._check(self._query(*sizes, *integers, *shapes.values(), ctypes.byref(workspace_bytes)))
        return Plan(sizes, {name: tuple(shape) for name, shape in shapes.items()}, workspace_bytes.value)

    def launch(
        self, plan: Plan, views: Mapping[str, View], scalars: Mapping[str, Any], workspace: int, stream: int
    ) -> None:
        arguments: list[Any] = []
        for param in (*self._signature.params, *self._signature.new_outputs):
            if param.shape is None:
                arguments.append(SCALAR_TYPES[param.dtype](scalars[param.name]))
                continue
            view = views[param.name]
            arguments.append(ctypes.c_void_p(view.address))
            if param.strided:
                arguments.append((ctypes.c_int64 * len(view.strides))(*view.strides))
        with driver.current(self._device):
            self._check(self._launch(*arguments, *plan.sizes, ctypes.c_void_p(workspace), ctypes.c_void_p(stream)))

    def _check(self, status: int) -> None:
        if status:
            kind = ValueError if LIBRARY_FAILURES < status < 0 else LaunchError
            raise kind(f"{self._signature.name}: {self._error(status).decode(errors='replace')}")
