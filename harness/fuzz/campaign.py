"""The command line that checks a series of random files against PyTorch, and keeps the programs that fail."""

import argparse
import dataclasses
import os
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.check import check_program
from harness.isolation import cores, each_isolated, isolated
from harness.program import Program
from harness.toolchain import Toolchain, default_fusec

RandomFile = Callable[[range], str]  # a fusion called `random<seed>` for each seed


def faults_of(toolchain: Toolchain, text: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "random.fus")
        path.write_text(text)
        own = dataclasses.replace(toolchain, out=Path(folder))
        return isolated(lambda: check_program(own, Program(path), also_bound=False))


def check_batch(toolchain: Toolchain, name: str, random_file: RandomFile, seeds: range) -> list[str]:
    """Each program that fails is left in the toolchain's folder."""
    together, failures = faults_of(toolchain, random_file(seeds)), []
    named = [seed for seed in seeds if any(fault.startswith(f"random{seed} ") for fault in together)]
    for seed in named or (seeds if together else []):
        text = random_file(range(seed, seed + 1))
        if faults := faults_of(toolchain, text):
            path = toolchain.out / f"{name}{seed}.fus"
            path.write_text(text)
            failures.append(f"{path}: {faults[0]}")
    return failures or together[:1]


def parse_arguments(name: str) -> argparse.Namespace:
    description = "Checks random programs against PyTorch. The same seed gives the same programs."
    parser = argparse.ArgumentParser(prog=f"python -m harness.fuzz.{name}", description=description)
    parser.add_argument("--seed", type=int, default=0, help="the first program's")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--fusec", type=Path, default=default_fusec())
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="where failing programs go")
    parser.add_argument("--compiler-flags", type=shlex.split, default=[], help="more flags for c++ or nvcc")
    parser.add_argument("--gpu", action="store_true", help="run on the GPU, not on the emulator")
    parser.add_argument("--jobs", type=int, default=cores())
    return parser.parse_args()


def run(name: str, random_file: RandomFile, batch: int) -> int:
    """Gives the exit status. A file has `batch` fusions, since starting a compiler costs as much as a small one."""
    args = parse_arguments(name)
    args.out.mkdir(parents=True, exist_ok=True)
    device, cxx = "cuda" if args.gpu else "cpu", os.environ.get("CXX", "clang++")
    toolchain = Toolchain(args.fusec, args.out, device, compiler_flags=args.compiler_flags, cxx=cxx)
    stop, failed = args.seed + args.count, 0
    starts = range(args.seed // batch * batch, stop, batch)
    batches = [range(max(start, args.seed), min(start + batch, stop)) for start in starts]
    for _, failures in each_isolated(
        lambda seeds: check_batch(toolchain, name, random_file, seeds), batches, args.jobs
    ):
        failed += len(failures)
        for failure in failures:
            print("FAIL", failure, flush=True)
    print(f"{args.count} programs, {failed} failed")
    return int(failed > 0)
