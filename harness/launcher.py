"""Calls a built fusion as users do, through the `fusec` package."""

import contextlib
import ctypes
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import fusec.launcher
from fusec.signature import Signature
from torch import Tensor

from harness.program import Fusion, Values, option_values
from harness.toolchain import Failure


class Pointer(NamedTuple):
    address: int
    strides: list[int]


def pointer_to(tensor: Tensor) -> Pointer:
    return Pointer(tensor.data_ptr(), list(tensor.stride()))


@contextlib.contextmanager
def as_failure(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, fusec.LaunchError) as error:
        raise Failure(f"{what} failed: {error}") from None


class Launcher:
    """One fusion of a library, at one set of sizes and scalars. The library's manifest lies beside it."""

    def __init__(self, fusion: Fusion, library: Path, values: Values) -> None:
        name = "".join(option_values(fusion.program.flags, "--prefix")) + fusion.name
        entries = json.loads(library.with_suffix(".json").read_bytes())["fusions"]
        signature = Signature.from_manifest(next(entry for entry in entries if entry["name"] == name))
        self.values = values
        # Until `query` has run, the workspace is taken to be large enough.
        self.plan = fusec.launcher.Plan([values[size] for size in signature.sizes], {}, sys.maxsize)
        with as_failure("init"):
            self.launcher = fusec.launcher.Launcher(ctypes.CDLL(str(library.resolve())), signature, None)

    def query(self) -> tuple[list[list[int]], int]:
        """The shape of each output that is not in place, and the workspace's size."""
        with as_failure("query"):
            self.plan = self.launcher.plan(self.values)
        return [list(shape) for shape in self.plan.output_shapes.values()], self.plan.workspace_bytes

    def prepare(self, pointers: dict[str, Pointer], workspace: int, stream: int = 0) -> Callable[[], None]:
        """A function that launches on these tensors: the parameters and the outputs, by name."""

        def launch() -> None:
            with as_failure("launch"):
                self.launcher.launch(self.plan, pointers, self.values, workspace, stream)

        return launch
