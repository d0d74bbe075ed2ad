"""Places tensors in memory: between fences, misaligned, or with awkward strides."""

import contextlib
import ctypes
import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from harness.launcher import Pointer

FENCE = 512
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(x: Tensor) -> Tensor:
    return x.view(SIGNED[x.dtype.itemsize])


def flip(x: Tensor) -> Tensor:
    return bits(x).flip(0).view(x.dtype)


class Placed:
    """A tensor between two fences of 0xFF bytes, which is also what it holds at first.

    In the `misaligned` layout it starts one element late, and is transposed with gaps if it is strided. In the
    `reversed` layout a strided tensor's first stride is negative, and in the `expanded` layout it is zero.
    """

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, device: str, layout: str, strided: bool) -> None:
        strided = strided and math.prod(shape) > 1
        has_gaps = strided and layout == "misaligned"
        self.is_reversed = strided and layout == "reversed"
        self.is_expanded = strided and layout == "expanded"
        stored_shape = [*shape[::-1], 2] if has_gaps else list(shape)
        size = math.prod(stored_shape) * dtype.itemsize
        self.bytes = torch.full((size + 3 * FENCE,), 0xFF, dtype=torch.uint8, device=device)
        self.start = FENCE + -self.bytes.data_ptr() % 256 + dtype.itemsize * (layout == "misaligned")
        self.stop = self.start + size
        self.view = self.bytes[self.start : self.stop].view(dtype).view(stored_shape)
        self.gaps = self.view[..., 1] if has_gaps else self.bytes[:0]
        if has_gaps:
            self.view = self.view[..., 0].permute(*reversed(range(len(shape))))

    def fill(self, value: Tensor) -> None:
        bits(self.view).copy_(bits(flip(value) if self.is_reversed else value))
        if self.is_expanded:
            self.view = self.view[:1].expand(value.shape)

    def value(self) -> Tensor:
        return flip(self.view) if self.is_reversed else bits(self.view).clone().view(self.view.dtype)

    def pointer(self) -> Pointer:
        address, strides = self.bytes.data_ptr() + self.start, list(self.view.stride())
        if self.is_reversed:
            address += (len(self.view) - 1) * strides[0] * self.view.dtype.itemsize
            strides[0] *= -1
        return Pointer(address, strides)

    def fences(self) -> list[Tensor]:
        return [self.bytes[: self.start], self.bytes[self.stop :]]

    def fences_hold(self) -> bool:
        return all(bool((bits(part) == -1).all()) for part in [*self.fences(), self.gaps])


@contextlib.contextmanager
def poisoned_fences(tensors: Iterable[Placed]) -> Iterator[None]:
    """Under AddressSanitizer, makes even a read of a fence an error."""
    process = ctypes.CDLL(None)
    fences = [fence for placed in tensors for fence in placed.fences()]

    def mark(function: str) -> None:
        for fence in fences if hasattr(process, function) else []:
            process[function](ctypes.c_void_p(fence.data_ptr()), ctypes.c_size_t(len(fence)))

    mark("__asan_poison_memory_region")
    try:
        yield
    finally:
        mark("__asan_unpoison_memory_region")
