"""On a GPU: the manifest's host, the launcher, and a CUDA graph of the launcher must all give the same bits."""

import ctypes
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from expressions import Values, to_c
from host import Module

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
SCALARS = {"temperature": 0.75, "decay": 0.875, "step": 3, "start": -5}
SIZES = [(1, 1), (0, 64), (37, 100), (4096, 1024), (33, 50257), (4, 128256), (64, 262144), (100000, 24)]

Tensors = dict[str, torch.Tensor]


def make_tensors(module: Module, name: str, values: Values) -> Tensors:
    torch.manual_seed(0)
    fusion = module.fusions[name]
    shapes = {
        param["name"]: [values[size] for size in param["shape"]] for param in fusion["params"] if "shape" in param
    }
    shapes |= module.output_shapes(name, values)
    dtypes = {entry["name"]: entry["dtype"] for entry in fusion["params"] + fusion["outputs"]}
    return {key: torch.randn(shape, dtype=DTYPES[dtypes[key]], device="cuda") for key, shape in shapes.items()}


def addresses(tensors: Tensors) -> Values:
    strides = {f"{name}.stride": tensor.stride() for name, tensor in tensors.items()}
    return {name: tensor.data_ptr() for name, tensor in tensors.items()} | strides


def call_launcher(library: ctypes.CDLL, fusion: Values, values: Values) -> None:
    args: list[Any] = []
    for entry in fusion["params"] + [output for output in fusion["outputs"] if not output.get("in_place")]:
        args.append(to_c(values[entry["name"]], "pointer" if "shape" in entry else entry["dtype"]))
        if entry.get("strided"):
            args.append((ctypes.c_int64 * len(entry["shape"]))(*values[f"{entry['name']}.stride"]))
    args += [to_c(values[size], "i64") for size in fusion["sizes"]]
    args += [to_c(values["workspace"], "pointer"), to_c(torch.cuda.current_stream().cuda_stream, "pointer")]
    if status := getattr(library, f"{fusion['name']}_launch")(*args):
        raise RuntimeError(f"{fusion['name']}_launch returned {status}")


def agree(module: Module, library: ctypes.CDLL, name: str, values: Values) -> bool:
    def bytes_after(launch: Callable[[Values], None]) -> torch.Tensor:
        tensors = make_tensors(module, name, values)
        given = values | addresses(tensors)
        workspace = torch.empty(module.workspace_bytes(name, given), dtype=torch.uint8, device="cuda")
        launch(given | {"workspace": workspace.data_ptr()})
        torch.cuda.synchronize()
        return torch.cat(
            [tensor.flatten().view(torch.uint8) for tensor in tensors.values() if tensor.numel()] + [workspace[:0]]
        )

    def replay(given: Values) -> None:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call_launcher(library, module.fusions[name], given)
        graph.replay()

    expected = bytes_after(lambda given: call_launcher(library, module.fusions[name], given))
    from_manifest = bytes_after(lambda given: module.launch(name, given))
    return torch.equal(expected, from_manifest) and torch.equal(expected, bytes_after(replay))


def main(folder: Path) -> int:
    library = folder.resolve() / "kernel.so"
    flags = ["-arch=sm_90", "-O3", "-shared", "-Xcompiler", "-fPIC"]
    subprocess.run(["nvcc", *flags, folder / "kernel.cu", "-o", library], check=True)
    torch.zeros(1, device="cuda")  # makes a context current
    module = Module(folder / "kernel.json")
    faults = 0
    for name in module.fusions:
        for rows, columns in SIZES:
            is_same = agree(module, ctypes.CDLL(str(library)), name, {"M": rows, "N": columns, **SCALARS})
            print(f"{name} {rows} x {columns}: {'same bits' if is_same else 'DIFFERENT'}")
            faults += not is_same
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
