"""An array's memory, whichever library owns it."""

import math
from typing import NamedTuple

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
        broadcast = any(extent > 1 and stride == 0 for extent, stride in zip(self.shape, self.strides, strict=True))
        return broadcast and 0 not in self.shape

    def surely_overlaps(self, other: "View") -> bool:
        """Strided arrays can interleave, so of those only a common start counts."""
        first, second = (self, other) if self.address <= other.address else (other, self)
        gap = second.address - first.address
        if gap >= math.prod(first.shape) * first.itemsize or 0 in second.shape:
            return False
        return gap == 0 or first.is_contiguous()
