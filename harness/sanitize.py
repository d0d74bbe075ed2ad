"""Runs programs on the GPU under each tool of compute-sanitizer, at their `# check:` and `# small:` sizes."""

import argparse
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from harness.accuracy import make_inputs
from harness.check import bound_flags
from harness.isolation import cores
from harness.launcher import Launcher, pointer_to
from harness.program import Fusion, Program, Values, find_programs
from harness.toolchain import Toolchain, calls_library, default_fusec
from harness.torch_ops import DTYPES

TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
STARTING = "starting "


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m harness.sanitize", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help=".fus files, or folders of them")
    parser.add_argument("--tools", type=lambda text: text.split(","), default=TOOLS)
    parser.add_argument("--fusec", type=Path, default=default_fusec())
    parser.add_argument("--out", type=Path, default=Path("build/check"), help="where generated files go")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for fusec")
    parser.add_argument("--packed", action="store_true", help="use the sources that `harness pack` wrote")
    parser.add_argument("--shard", type=int, help=argparse.SUPPRESS)
    return parser.parse_args()


def launch(fusion: Fusion, library: Path, values: Values, offset: int, make: Callable[..., Tensor]) -> None:
    """Each tensor ends where its allocation does, and outputs and the workspace start as `make` leaves them."""

    def allocate(shape: Sequence[int], dtype: str) -> Tensor:
        return make(offset + torch.Size(shape).numel(), dtype=DTYPES[dtype], device="cuda")[offset:].view(shape)

    launcher = Launcher(fusion, library, values)
    shapes, workspace_bytes = launcher.query()
    inputs = zip(fusion.tensors, make_inputs(fusion, values, "cpu"), strict=True)
    tensors = {param.name: allocate(value.shape, param.dtype).copy_(value) for param, value in inputs}
    tensors |= {o.name: allocate(shape, o.dtype) for o, shape in zip(fusion.fresh_outputs, shapes, strict=True)}
    workspace = make(workspace_bytes, dtype=torch.uint8, device="cuda")
    launcher.prepare({name: pointer_to(tensor) for name, tensor in tensors.items()}, workspace.data_ptr())()
    for output in fusion.outputs:
        tensors[output.name].cpu()  # initcheck reports any element that was left unwritten


def launch_all(toolchain: Toolchain, program: Program, flags: list[str]) -> None:
    source = toolchain.emit(program, flags)
    library = toolchain.build(source)
    # initcheck does not see the stores of cuBLASLt's kernels.
    make = torch.zeros if calls_library(source) else torch.empty
    for fusion in program.fusions:
        for values in (fusion.launches("check") + fusion.launches("small"))[: 1 if flags else None]:
            for offset in (0, 1):
                launch(fusion, library, values, offset, make)


def failure_report(done: subprocess.CompletedProcess[str]) -> str:
    """The tool names the kernel of each error that it finds, but not of one that ends the process."""
    lines = done.stdout.splitlines(keepends=True)
    started = [line.removeprefix(STARTING) for line in lines if line.startswith(STARTING)]
    findings = "".join(line for line in lines if not line.startswith(STARTING))
    last = started[-1].strip() if started else "none"
    return f"FAIL\n{findings[:1200]}{done.stderr[-400:]}\nThe last program to start: {last}"


def sanitize(tool: str, shard: int) -> bool:
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "3"]
    command += ["--report-api-errors", "no", "--show-backtrace", "no"]
    command += [sys.executable, "-m", "harness.sanitize", *sys.argv[1:], "--packed", "--shard", str(shard)]
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    verdict = failure_report(done) if done.returncode else "clean"
    print(f"{tool}, part {shard + 1}: {verdict}", flush=True)
    return done.returncode == 0


def main() -> int:
    args = parse_arguments()
    toolchain = Toolchain(args.fusec, args.out, "cuda", args.packed)
    programs = [Program(path, args.flags) for path in find_programs(args.paths)]
    builds: list[tuple[Program, list[str]]] = [(program, []) for program in programs]
    builds += [(program, flags) for program in programs if (flags := bound_flags(program))]
    shards = max(1, min(len(builds), cores() // len(TOOLS)))  # the tool fails a process that launches nothing
    if args.shard is not None:
        for program, flags in builds[args.shard :: shards]:
            print(STARTING + shlex.join([str(program.path), *flags]), flush=True)  # a fault may abort the process
            launch_all(toolchain, program, flags)
        return 0
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(lambda build: toolchain.build(toolchain.emit(*build)), builds))
        runs = [pool.submit(sanitize, tool, shard) for tool in args.tools for shard in range(shards)]
    return int(not all(run.result() for run in runs))


if __name__ == "__main__":
    sys.exit(main())
