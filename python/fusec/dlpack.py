"""Reads any array that has `__dlpack__`."""

import ctypes
import math
from typing import Any

from fusec.view import View

CUDA_DEVICE_TYPES = (2, 13)  # device and managed memory
HOST_DEVICE_TYPES = (1, 3)  # ordinary and pinned memory
LEGACY_DEFAULT_STREAM = 1
TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read(array: Any, stream: int) -> View:
    """On a GPU, the array's library makes `stream` wait until the data is ready."""
    device_type, device_id = array.__dlpack_device__()
    on_gpu = device_type in CUDA_DEVICE_TYPES
    if not on_gpu and device_type not in HOST_DEVICE_TYPES:
        raise ValueError(f"DLPack's device type {device_type} is neither a CUDA GPU nor the CPU")
    # The capsule is never marked as consumed, so it releases the array when the view goes.
    capsule = array.__dlpack__(stream=stream or LEGACY_DEFAULT_STREAM) if on_gpu else array.__dlpack__()
    tensor = capsule_pointer(capsule, b"dltensor").contents
    shape = tuple(tensor.shape[d] for d in range(tensor.ndim))
    strides = tuple(tensor.strides[d] if tensor.strides else math.prod(shape[d + 1 :]) for d in range(tensor.ndim))
    dtype = TYPE_NAMES.get(tensor.code, f"DLPack's type {tensor.code}").format(tensor.bits)
    address = (tensor.data or 0) + tensor.byte_offset
    return View(address, shape, strides, dtype, tensor.bits // 8, device_id if on_gpu else None, capsule)
