"""Launches fusions from a manifest and a cubin alone, through the CUDA driver API."""

import ctypes
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from expressions import Scope, Values, evaluate, to_c

# From cuda.h.
LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4
LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT = 128, 64
TENSOR_MAP_DATA_TYPES = {1: 0, 2: 1}  # u8 and u16, by their bytes
TENSOR_MAP_SWIZZLES = {128: 3}
TENSOR_MAP_L2_PROMOTION_256_BYTES = 3
PORTABLE_CLUSTER_SIZE = 8


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint), ("padding", ctypes.c_uint), ("value", ctypes.c_uint * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", ctypes.c_uint),
    )


def variants_that_hold(fusion: Values, scope: Scope) -> Iterator[Any]:
    for requirement in fusion["requires"]:
        if not evaluate(requirement, scope):
            raise ValueError(f"{requirement} does not hold")
    return (variant for variant in fusion["variants"] if evaluate(variant["when"], scope))


def each_launch(fusion: Values, launches: list[Values], values: Values) -> Iterator[tuple[Values, Scope]]:
    """The launches in order, with their loops written out, and what each one's expressions may mention."""
    scope = Scope(fusion, values)
    for launch in launches:
        if launch["kind"] != "loop":
            yield launch, scope
            continue
        for step in range(evaluate(launch["count"], scope)):
            yield from each_launch(fusion, launch["launches"], values | {launch["counter"]: step})


def calls_library(launches: list[Values]) -> bool:
    return any(launch["kind"] == "matmul" or calls_library(launch.get("launches", [])) for launch in launches)


def dimensions(launch: Values, key: str, scope: Scope) -> tuple[int, ...]:
    return tuple(evaluate(extent, scope) for extent in launch[key])


class Module:
    """`kernel.json` and `kernel.cubin`, loaded into the current CUDA context.

    The methods' `values` map each size and scalar to its value, each tensor and `workspace` to its address, and
    `x.stride` to the strides of a strided tensor `x`.
    """

    def __init__(self, manifest: Path, driver: str = "libcuda.so.1") -> None:
        self.fusions = {fusion["name"]: fusion for fusion in json.loads(manifest.read_text())["fusions"]}
        self.driver = ctypes.CDLL(driver)
        self.module = ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(self.module), manifest.with_suffix(".cubin").read_bytes())

    def call(self, function: str, *args: Any) -> None:
        if status := getattr(self.driver, function)(*args):
            raise RuntimeError(f"{function} returned {status}")

    def output_shapes(self, name: str, values: Values) -> dict[str, list[int]]:
        scope = Scope(self.fusions[name], values)
        outputs = self.fusions[name]["outputs"]
        return {output["name"]: [evaluate(extent, scope) for extent in output["shape"]] for output in outputs}

    def workspace_bytes(self, name: str, values: Values, stream: int = 0) -> int:
        scope = Scope(self.fusions[name], values)
        return int(evaluate(self.pick_variant(name, scope, stream)["workspace_bytes"], scope))

    def pick_variant(self, name: str, scope: Scope, stream: int) -> Any:
        variants = variants_that_hold(self.fusions[name], scope)
        return next(v for v in variants if all(self.has_room(launch, scope, stream) for launch in v["launches"]))

    def has_room(self, launch: Values, scope: Scope, stream: int) -> bool:
        """Some GPUs, and green contexts, run no cluster of more than 8 blocks."""
        cluster = dimensions(launch, "cluster", scope) if launch["kind"] == "kernel" else (1, 1, 1)
        if cluster[0] <= PORTABLE_CLUSTER_SIZE:
            return True
        config = LaunchConfig(
            cluster, dimensions(launch, "block", scope), evaluate(launch["shared_bytes"], scope), stream
        )
        largest = ctypes.c_int(0)
        self.driver.cuOccupancyMaxPotentialClusterSize(ctypes.byref(largest), self.kernel(launch), ctypes.byref(config))
        return cluster[0] <= largest.value

    def kernel(self, launch: Values) -> ctypes.c_void_p:
        kernel = ctypes.c_void_p()
        self.call("cuModuleGetFunction", ctypes.byref(kernel), self.module, launch["kernel"].encode())
        if launch["attributes"]["non_portable_cluster_size"]:
            # Where this fails, `has_room` says no.
            self.driver.cuFuncSetAttribute(kernel, FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        return kernel

    def launch(self, name: str, values: Values, stream: int = 0) -> None:
        scope = Scope(self.fusions[name], values)
        launches = self.pick_variant(name, scope, stream)["launches"]
        if calls_library(launches):
            raise NotImplementedError("this host does not call cuBLASLt")
        for launch, own_scope in each_launch(self.fusions[name], launches, values):
            self.launch_kernel(launch, own_scope, stream)

    def tensor_map(self, arg: Values, scope: Scope) -> Any:
        memory = (ctypes.c_char * (TENSOR_MAP_BYTES + TENSOR_MAP_ALIGNMENT))()
        encoded = (ctypes.c_char * TENSOR_MAP_BYTES).from_buffer(
            memory, -ctypes.addressof(memory) % TENSOR_MAP_ALIGNMENT
        )
        self.call(
            "cuTensorMapEncodeTiled",
            encoded,
            TENSOR_MAP_DATA_TYPES[arg["element_bytes"]],
            3,
            ctypes.c_void_p(evaluate(arg["value"], scope)),
            (ctypes.c_uint64 * 3)(*dimensions(arg, "extents", scope)),
            (ctypes.c_uint64 * 2)(*dimensions(arg, "strides", scope)),
            (ctypes.c_uint * 3)(*arg["box"]),
            (ctypes.c_uint * 3)(1, 1, 1),  # every element
            0,  # not interleaved
            TENSOR_MAP_SWIZZLES[arg["swizzle_bytes"]],
            TENSOR_MAP_L2_PROMOTION_256_BYTES,
            0,  # zeros past the edges
        )
        return encoded

    def argument(self, arg: Values, scope: Scope) -> Any:
        if arg["type"] == "tensor_map":
            return self.tensor_map(arg, scope)
        return to_c(evaluate(arg["value"], scope), arg["type"])

    def launch_kernel(self, launch: Values, scope: Scope, stream: int) -> None:
        grid, block, cluster = (dimensions(launch, key, scope) for key in ("grid", "block", "cluster"))
        if 0 in grid:
            return
        attributes = []
        if cluster != (1, 1, 1):
            attributes.append(LaunchAttribute(LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 0, cluster))
        if launch["attributes"]["programmatic_stream_serialization"]:
            attributes.append(LaunchAttribute(LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,)))
        array = (LaunchAttribute * len(attributes))(*attributes)
        config = LaunchConfig(grid, block, evaluate(launch["shared_bytes"], scope), stream, array, len(attributes))

        args = [self.argument(arg, scope) for arg in launch["args"]]
        addresses = (ctypes.c_void_p * len(args))(*map(ctypes.addressof, args))
        kernel = self.kernel(launch)
        if config.shared_bytes:
            self.call("cuFuncSetAttribute", kernel, FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, config.shared_bytes)
        self.call("cuLaunchKernelEx", ctypes.byref(config), kernel, addresses, None)
