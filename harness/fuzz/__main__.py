"""Checks random programs against PyTorch, and prints each failure, shrunk. The same seed gives the same programs."""

import argparse
import dataclasses
import functools
import re
import sys
import tempfile
import warnings
from pathlib import Path

from harness.check import check_program
from harness.fuzz.draft import print_file
from harness.fuzz.generate import choose_flags, generate, read_knobs
from harness.fuzz.shrink import shrink
from harness.isolation import cores, each_isolated, isolated
from harness.program import Program
from harness.toolchain import Toolchain, default_fusec

BATCH = 10  # fusions per file, since starting the C++ compiler costs as much as a small fusion


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m harness.fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first program's")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument("--pack", action="store_true", help="only fill --out, for `harness check --gpu --packed`")
    parser.add_argument("--fusec", type=Path, default=default_fusec())
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="where failing programs go")
    parser.add_argument("--jobs", type=int, default=cores())
    return parser.parse_args()


def symptom(faults: list[str]) -> str:
    """The kind of failure, which shrinking must preserve."""
    found = re.search(r"internal error|exited with -?\d+|ended by \w+|failed:|Traceback|wrong|shape|outside", faults[0])
    return found[0] if found else ""


class Fuzzer:
    def __init__(self, args: argparse.Namespace) -> None:
        self.toolchain = Toolchain(args.fusec, args.out)
        self.knobs = read_knobs(args.fusec)
        self.shrinks = not args.no_shrink

    def faults(self, text: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "random.fus")
            path.write_text(text)
            toolchain = dataclasses.replace(self.toolchain, out=Path(folder))
            return isolated(lambda: check_program(toolchain, Program(path), also_bound=False))

    def flags(self, seeds: range) -> list[str]:
        return choose_flags(seeds[0] // BATCH, self.knobs)

    def check_batch(self, seeds: range) -> list[str]:
        """The seeds that fail, as text."""
        flags = self.flags(seeds)
        drafts = {seed: generate(seed) for seed in seeds}
        if not self.faults(print_file(list(drafts.values()), flags)):
            return []
        alone = [str(seed) for seed, draft in drafts.items() if self.faults(print_file([draft], flags))]
        return alone or ["they fail only as one file"]

    def explain(self, seed: int) -> list[str]:
        draft, flags = generate(seed), self.flags(range(seed, seed + 1))
        text = print_file([draft], flags)
        if self.shrinks:
            wanted = symptom(self.faults(text))
            text = shrink(
                (draft, flags), lambda smaller: bool(found := self.faults(smaller)) and symptom(found) == wanted
            )
        path = self.toolchain.out / f"failure{seed}.fus"
        path.write_text(text)
        return [f"{path}: {self.faults(text)[0]}" + f"\n{text}" * self.shrinks]

    def pack(self, seeds: range) -> list[str]:
        path = self.toolchain.out / f"random{seeds[0]}.fus"
        path.write_text(print_file([generate(seed) for seed in seeds], self.flags(seeds)))
        self.toolchain.emit(Program(path))
        return []


def main() -> int:
    args = parse_arguments()
    args.out.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", ".*(degrees of freedom|non-contiguous)")
    fuzzer, stop = Fuzzer(args), args.seed + args.count
    starts = range(args.seed // BATCH * BATCH, stop, BATCH)
    batches = [range(max(start, args.seed), min(start + BATCH, stop)) for start in starts]
    failed = 0
    for seeds, failures in each_isolated(fuzzer.pack if args.pack else fuzzer.check_batch, batches, args.jobs):
        failed += len(failures)
        for failure in failures:
            is_seed = failure.isdigit()
            lines = isolated(functools.partial(fuzzer.explain, int(failure))) if is_seed else [f"{seeds}: {failure}"]
            print("FAIL", *lines, flush=True)
    print(f"{args.count} programs, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
