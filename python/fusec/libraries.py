"""The array libraries. None is imported until one of its arrays turns up."""

import functools
import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy

from fusec import dlpack, driver
from fusec.view import Device, View

OLDEST_JAX = (0, 8)  # the first with jax.enable_x64


class Library(ABC):
    """Reads and makes arrays of one library, on the device of the array `like`."""

    module_name: str
    array_type: str
    is_immutable = False

    @classmethod
    def owns(cls, array: Any) -> bool:
        return isinstance(array, getattr(sys.modules.get(cls.module_name), cls.array_type, ()))

    def __init__(self, like: Any) -> None:
        self.module: Any = sys.modules[self.module_name]
        self.like = like
        self.device: Device = None
        self.stream = 0

    @abstractmethod
    def view(self, array: Any) -> View: ...

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: str) -> Any: ...

    @abstractmethod
    def contiguous_copy(self, array: Any) -> Any: ...

    def after_launch(self, changed: Sequence[Any]) -> None:  # noqa: B027
        """`changed` are the caller's arrays that were written."""


def numpy_dtype(name: str) -> Any:
    return numpy.dtype(getattr(numpy, name, None) or getattr(importlib.import_module("ml_dtypes"), name))


@functools.cache
def dtype_name(dtype: Any) -> str:
    """NumPy takes microseconds to spell one."""
    return str(dtype)


def numpy_like_view(array: Any, address: int, device: Device, writable: bool) -> View:
    if any(stride % array.itemsize for stride in array.strides):
        raise ValueError(f"the strides {array.strides} are not whole elements of {array.itemsize} bytes")
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return View(address, array.shape, strides, dtype_name(array.dtype), array.itemsize, device, array, writable)


class NumPy(Library):
    module_name, array_type = "numpy", "ndarray"

    def view(self, array: Any) -> View:
        return numpy_like_view(array, array.ctypes.data, None, array.flags.writeable)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        return numpy.empty(shape, numpy_dtype(dtype))

    def contiguous_copy(self, array: Any) -> Any:
        return array.copy(order="C")


class CuPy(Library):
    module_name, array_type = "cupy", "ndarray"

    def __init__(self, like: Any) -> None:
        super().__init__(like)
        self.device = like.device.id
        self.stream = self.module.cuda.get_current_stream(self.device).ptr

    def view(self, array: Any) -> View:
        return numpy_like_view(array, array.data.ptr, array.device.id, True)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        with self.like.device:
            return self.module.empty(shape, numpy_dtype(dtype))

    def contiguous_copy(self, array: Any) -> Any:
        with self.like.device:
            return array.copy(order="C")


class Torch(Library):
    module_name, array_type = "torch", "Tensor"

    def __init__(self, like: Any) -> None:
        super().__init__(like)
        if like.is_cuda:
            self.device = like.device.index
            self.stream = self.module.cuda.current_stream(self.device).cuda_stream

    def view(self, array: Any) -> View:
        if not (array.is_cuda or array.is_cpu):
            raise ValueError(f"the device '{array.device}' is neither a CUDA GPU nor the CPU")
        dtype = str(array.dtype).removeprefix("torch.")
        device = array.device.index if array.is_cuda else None
        return View(array.data_ptr(), tuple(array.shape), array.stride(), dtype, array.itemsize, device, array)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        return self.module.empty(shape, dtype=getattr(self.module, dtype), device=self.like.device)

    def contiguous_copy(self, array: Any) -> Any:
        return array.detach().contiguous()

    def after_launch(self, changed: Sequence[Any]) -> None:
        # Autograd then refuses to use a value that it saved before the change.
        for array in changed:
            self.module.autograd.graph.increment_version(array)


class Jax(Library):
    """JAX does not expose its stream, so a call runs on the default one and waits for it."""

    module_name, array_type = "jax", "Array"
    is_immutable = True

    def __init__(self, like: Any) -> None:
        super().__init__(like)
        if self.module.__version_info__ < OLDEST_JAX:
            raise TypeError(f"fusec needs JAX {'.'.join(map(str, OLDEST_JAX))} or later, not {self.module.__version__}")
        if isinstance(like, self.module.core.Tracer):
            raise TypeError("a fusion cannot be called under jax.jit or another transformation")
        self.device = self.view(like).device

    def view(self, array: Any) -> View:
        return dlpack.read(array.block_until_ready(), self.stream)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        with self.module.enable_x64(True):
            return self.module.numpy.zeros(shape, numpy_dtype(dtype), device=self.like.device)

    def contiguous_copy(self, array: Any) -> Any:
        with self.module.enable_x64(True):
            return self.module.numpy.array(array, copy=True)

    def after_launch(self, changed: Sequence[Any]) -> None:
        if self.device is not None:
            driver.wait_for_default_stream(self.device)


def is_lazily_negated(array: Any) -> bool:
    """PyTorch's `z.conj().imag` only notes its sign, so its memory holds the opposite values."""
    return Torch.owns(array) and bool(array.is_neg())


def library_of(array: Any) -> Library | None:
    for library in (Torch, NumPy, CuPy, Jax):
        if library.owns(array):
            return library(array)
    return None
