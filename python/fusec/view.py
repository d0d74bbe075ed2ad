"""An array's memory, whichever library owns it."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy

OVERLAP_WORK = 1_000_000  # candidates that NumPy may try

# fusec's types, with the names that NumPy, ml_dtypes and PyTorch share.
DTYPE_NAMES = {
    "bool": "bool",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "u16": "uint16",
    "i32": "int32",
    "u32": "uint32",
    "i64": "int64",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}

# A GPU's number, or None for host memory.
Device = int | None


def device_name(device: Device) -> str:
    return "the CPU" if device is None else f"GPU {device}"


class View(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: str  # the library's name
    itemsize: int
    device: Device
    owner: object  # keeps the memory alive
    writable: bool = True

    def is_contiguous(self) -> bool:
        expected = 1
        for extent, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if extent != 1 and stride != expected:
                return 0 in self.shape
            expected *= extent
        return True

    def repeats_elements(self) -> bool:
        """Whether some stride may step onto what the shorter ones have covered."""
        covered = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride <= covered:
                return 0 not in self.shape
            covered += stride * (extent - 1)
        return False

    def overlaps(self, other: "View") -> bool:
        """Exact, also for arrays that interleave, unless that would take long: then it says yes."""
        (start, stop), (other_start, other_stop) = self._bounds(), other._bounds()
        if stop <= other_start or other_stop <= start or 0 in self.shape or 0 in other.shape:
            return False
        try:
            return numpy.shares_memory(self._outline(), other._outline(), max_work=OVERLAP_WORK)
        except numpy.exceptions.TooHardError:
            return True

    def _bounds(self) -> tuple[int, int]:
        reaches = [stride * (extent - 1) for stride, extent in zip(self.strides, self.shape, strict=True)]
        below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.address + below * self.itemsize, self.address + (above + 1) * self.itemsize

    def _outline(self) -> Any:
        """A NumPy array at the same addresses, which is never read."""
        strides = tuple(stride * self.itemsize for stride in self.strides)
        layout = {"shape": self.shape, "strides": strides, "typestr": f"|V{self.itemsize}"}
        return numpy.asarray(SimpleNamespace(__array_interface__=layout | {"data": (self.address, True), "version": 3}))
