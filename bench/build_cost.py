"""What each program costs to build, for all sizes and for each timed row: fusec's time and memory, nvcc's time beyond
that for an empty kernel, and spilled registers. The exit status is 1 if one is past its limit."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.program import Program, find_programs
from harness.toolchain import ROOT, Failure, default_fusec

FUSEC_SECONDS, FUSEC_MEGABYTES = 0.1, 100
NVCC_SECONDS = {"general": 10, "bound": 3}


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    messages: str


def cost_of(*command: str | Path) -> Cost:
    """In processor time, which other work on the machine disturbs least."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise Failure(messages)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, messages)


def nvcc(source: Path) -> Cost:
    return cost_of("nvcc", "-arch=sm_90", "-O3", "-Xptxas", "-v", "-c", source, "-o", source.with_suffix(".o"))


def report(path: Path, flags: Sequence[str], source: Path, empty_seconds: float) -> bool:
    """Prints one line, and says whether the build is within its limits."""
    fusec = cost_of(default_fusec(), path, "-o", source, *flags)
    built = nvcc(source)
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", built.messages)))
    seconds, build = built.seconds - empty_seconds, "bound" if flags else "general"
    is_cheap = fusec.seconds < FUSEC_SECONDS and fusec.megabytes < FUSEC_MEGABYTES and seconds < NVCC_SECONDS[build]
    verdict = "" if is_cheap and not spilled else "  past a limit"
    label = " ".join([path.stem, *flags[1::2]])
    print(
        f"{label:<48}{fusec.seconds * 1000:>9.0f}{fusec.megabytes:>9.0f}{seconds:>9.1f}{spilled:>9}{verdict}",
        flush=True,
    )
    return not verdict


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.build_cost", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT / "examples/kernels"])
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.cu")
        source.write_text("__global__ void empty() {}\n")
        empty_seconds = nvcc(source).seconds
        print(f"{'program':<48}{'fusec ms':>9}{'MB':>9}{'nvcc s':>9}{'spilled':>9}")
        for path in find_programs(parser.parse_args().paths):
            fusion = Program(path).fusions[0]
            bound = [tuple(fusion.bind_flags(values)) for values in fusion.launches("bench") + fusion.launches("small")]
            verdicts += [report(path, flags, source, empty_seconds) for flags in dict.fromkeys([(), *bound])]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
