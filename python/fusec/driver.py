"""The few calls to CUDA's driver that do not depend on an array library."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator

from fusec.errors import LaunchError

COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    if status := getattr(library(), function)(*arguments):
        text = ctypes.c_char_p()
        library().cuGetErrorString(status, ctypes.byref(text))
        raise LaunchError(f"{function}: {(text.value or b'unknown error').decode()}")


def architecture(device: int) -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    call("cuDeviceGetAttribute", ctypes.byref(major), COMPUTE_CAPABILITY_MAJOR, device)
    call("cuDeviceGetAttribute", ctypes.byref(minor), COMPUTE_CAPABILITY_MINOR, device)
    name = f"sm_{major.value}{minor.value}"
    return "sm_90a" if name == "sm_90" else name


@functools.cache
def primary_context(device: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextlib.contextmanager
def current(device: int | None) -> Iterator[None]:
    """Makes a GPU current for the calling thread, since that is where a launcher runs."""
    if device is None:
        yield
        return
    call("cuCtxPushCurrent_v2", primary_context(device))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def wait_for_default_stream(device: int) -> None:
    with current(device):
        call("cuStreamSynchronize", None)


def upload(device: int, to: int, source: int, size: int, stream: int) -> None:
    """In `stream`, where earlier work may still use that memory. It waits, so every stream then sees the copy."""
    pointer = ctypes.c_void_p
    with current(device):
        call("cuMemcpyHtoDAsync_v2", pointer(to), pointer(source), ctypes.c_size_t(size), pointer(stream))
        call("cuStreamSynchronize", pointer(stream))
