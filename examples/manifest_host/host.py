"""Launches fusions from a manifest and a cubin alone, through the CUDA driver API."""

import ctypes
import json
from pathlib import Path
from typing import Any

from expressions import Scope, Values, evaluate, to_c

# From cuda.h.
LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4
LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14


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


def pick_variant(fusion: Values, scope: Scope) -> Any:
    for requirement in fusion["requires"]:
        if not evaluate(requirement, scope):
            raise ValueError(f"{requirement} does not hold")
    return next(variant for variant in fusion["variants"] if evaluate(variant["when"], scope))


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

    def workspace_bytes(self, name: str, values: Values) -> int:
        scope = Scope(self.fusions[name], values)
        return int(evaluate(pick_variant(self.fusions[name], scope)["workspace_bytes"], scope))

    def launch(self, name: str, values: Values, stream: int = 0) -> None:
        scope = Scope(self.fusions[name], values)
        launches = pick_variant(self.fusions[name], scope)["launches"]
        if any(launch["kind"] != "kernel" for launch in launches):
            raise NotImplementedError("this host does not call cuBLASLt")
        for launch in launches:
            self.launch_kernel(launch, scope, stream)

    def launch_kernel(self, launch: Values, scope: Scope, stream: int) -> None:
        grid, block, cluster = (tuple(evaluate(e, scope) for e in launch[key]) for key in ("grid", "block", "cluster"))
        if 0 in grid:
            return
        kernel = ctypes.c_void_p()
        self.call("cuModuleGetFunction", ctypes.byref(kernel), self.module, launch["kernel"].encode())
        if launch["attributes"]["non_portable_cluster_size"]:
            self.call("cuFuncSetAttribute", kernel, FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)

        attributes = []
        if cluster != (1, 1, 1):
            attributes.append(LaunchAttribute(LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 0, cluster))
        if launch["attributes"]["programmatic_stream_serialization"]:
            attributes.append(LaunchAttribute(LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,)))
        array = (LaunchAttribute * len(attributes))(*attributes)
        config = LaunchConfig(grid, block, evaluate(launch["shared_bytes"], scope), stream, array, len(attributes))

        args = [to_c(evaluate(arg["value"], scope), arg["type"]) for arg in launch["args"]]
        addresses = (ctypes.c_void_p * len(args))(*map(ctypes.addressof, args))
        self.call("cuLaunchKernelEx", ctypes.byref(config), kernel, addresses, None)
