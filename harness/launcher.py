"""Calls a built fusion through its C interface."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from harness.program import Fusion, Values, option_values
from harness.toolchain import Failure

SCALARS: Values = {
    "f32": ctypes.c_float, "f64": ctypes.c_double, "i32": ctypes.c_int32, "i64": ctypes.c_int64, "bool": ctypes.c_bool,
}  # fmt: skip
MAX_RANK = 64


class Pointer(NamedTuple):
    address: int
    strides: list[int]


def pointer_to(tensor: Tensor) -> Pointer:
    return Pointer(tensor.data_ptr(), list(tensor.stride()))


class Launcher:
    """One fusion of a library, at one set of sizes and scalars."""

    def __init__(self, fusion: Fusion, library: Path, values: Values) -> None:
        self.fusion, self.values = fusion, values
        self.library = ctypes.CDLL(str(library.resolve()))
        self.name = "".join(option_values(fusion.program.flags, "--prefix")) + fusion.name
        self.sizes = [ctypes.c_int64(values[name]) for name in fusion.sizes]

    def call(self, suffix: str, *args: Any) -> None:
        if status := getattr(self.library, f"{self.name}_{suffix}")(*args):
            explain = getattr(self.library, f"{self.name}_error")
            explain.restype = ctypes.c_char_p
            raise Failure(f"{suffix} returned {status}: {explain(status).decode()}")

    def query(self) -> tuple[list[list[int]], int]:
        """The shape of each output that is not in place, and the workspace's size."""
        integers = [p for p in self.fusion.params if p.shape is None and p.dtype in ("i32", "i64")]
        scalars = [SCALARS[p.dtype](self.values[p.name]) for p in integers]
        shapes = [(ctypes.c_int64 * MAX_RANK)(*[-1] * MAX_RANK) for _ in self.fusion.fresh_outputs]
        workspace = ctypes.c_size_t()
        self.call("query", *self.sizes, *scalars, *shapes, ctypes.byref(workspace))
        return [[extent for extent in shape if extent >= 0] for shape in shapes], workspace.value

    def prepare(self, pointers: dict[str, Pointer], workspace: int, stream: int = 0) -> Callable[[], None]:
        """A function that launches on these tensors: the parameters and the outputs, by name."""
        args: list[Any] = []
        for param in self.fusion.params + self.fusion.fresh_outputs:
            if param.name not in pointers:
                args.append(SCALARS[param.dtype](self.values[param.name]))
                continue
            address, strides = pointers[param.name]
            args.append(ctypes.c_void_p(address))
            if param.strided:
                args.append((ctypes.c_int64 * len(strides))(*strides))
        args += [*self.sizes, ctypes.c_void_p(workspace), ctypes.c_void_p(stream)]
        return lambda: self.call("launch", *args)
