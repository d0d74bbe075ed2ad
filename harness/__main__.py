"""Checks programs against PyTorch. `pack` only runs fusec, for a later `check --packed` on another machine."""

import argparse
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.check import bound_flags, check_program
from harness.isolation import cores, each_isolated
from harness.program import Program, find_programs
from harness.toolchain import Failure, Toolchain, default_fusec


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m harness", description=__doc__)
    parser.add_argument("command", choices=["check", "pack"])
    parser.add_argument("paths", nargs="+", type=Path, help=".fus files, or folders of them")
    parser.add_argument("--fusec", type=Path, default=default_fusec())
    parser.add_argument("--out", type=Path, default=Path("build/check"), help="where generated files go")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more flags for fusec: --flags='--arch sm_80'")
    parser.add_argument("--compiler-flags", type=shlex.split, default=[], help="more flags for c++ or nvcc")
    parser.add_argument("--gpu", action="store_true", help="run on the GPU, not on the emulator")
    parser.add_argument("--packed", action="store_true", help="use the sources that `pack` wrote; needs no fusec")
    parser.add_argument("--general-only", action="store_true", help="skip the second build, with --bind")
    parser.add_argument("--jobs", type=int, default=cores())
    parser.add_argument("--verbose", action="store_true", help="also name each program that passes")
    return parser.parse_args()


def pack(toolchain: Toolchain, program: Program) -> list[str]:
    try:
        toolchain.emit(program)
        if flags := bound_flags(program):
            toolchain.emit(program, flags)
    except Failure as failure:
        return [str(failure)]
    return []


def main() -> int:
    args = parse_arguments()
    toolchain = Toolchain(args.fusec, args.out, "cuda" if args.gpu else "cpu", args.packed, args.compiler_flags)
    programs = [Program(path, args.flags) for path in find_programs(args.paths)]
    failed = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        results = (
            zip(programs, pool.map(lambda program: pack(toolchain, program), programs), strict=True)
            if args.command == "pack"
            else each_isolated(lambda p: check_program(toolchain, p, not args.general_only), programs, args.jobs)
        )
        for program, faults in results:
            failed += bool(faults)
            for fault in faults[:3]:
                print(f"FAIL {program.path.stem}: {fault}", flush=True)
            if args.verbose and not faults:
                print(f"ok {program.path.stem}", flush=True)
    print(f"{len(programs) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
