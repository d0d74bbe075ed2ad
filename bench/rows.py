"""What is timed: a row is a fusion at one set of sizes, and a candidate is one way to compile it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.program import Fusion, Program, Values, find_programs
from harness.toolchain import ROOT

SWEPT = ["softmax", "rms_norm", "row_sum", "column_sum", "transpose_add"]
WIDTHS = [
    16,
    24,
    33,
    64,
    127,
    200,
    384,
    769,
    1024,
    2050,
    4096,
    5121,
    12288,
    20001,
    32768,
    50257,
    100000,
    131073,
    262144,
]
SWEPT_ELEMENTS = 2**27


@dataclass
class Row:
    fusion: Fusion
    values: Values
    kind: str  # "bench", "small" or "sweep"

    @property
    def label(self) -> str:
        return " ".join([self.fusion.name, *(f"{name}={self.values[name]}" for name in self.fusion.sizes)])


def noted_rows(paths: Sequence[Path], flags: Sequence[str]) -> list[Row]:
    fusions = [fusion for path in find_programs(paths) for fusion in Program(path, flags).fusions]
    return [Row(f, values, kind) for f in fusions for kind in ("bench", "small") for values in f.launches(kind)]


def swept_rows(widths: Sequence[int], flags: Sequence[str]) -> list[Row]:
    fusions = [Program(ROOT / f"examples/kernels/{name}.fus", flags).fusions[0] for name in SWEPT]
    return [
        Row(fusion, fusion.launches("bench")[0] | {"M": SWEPT_ELEMENTS // width, "N": width}, "sweep")
        for fusion in fusions
        for width in widths
    ]


def expand_trial(trial: str) -> list[list[str]]:
    """`a=1/2,b=3` stands for the settings [a=1, b=3] and [a=2, b=3]."""
    knobs = [setting.split("=") for setting in trial.split(",")]
    choices = [[f"{name}={value}" for value in values.split("/")] for name, values in knobs]
    return [list(settings) for settings in itertools.product(*choices)]


def candidates(row: Row, builds: Sequence[str], trials: Sequence[str]) -> dict[str, list[str]]:
    """fusec's flags for each candidate. Forced schedules are tried on the last of `builds`."""
    flags = {build: row.fusion.bind_flags(row.values) if build == "bound" else [] for build in builds}
    for settings in itertools.chain.from_iterable(map(expand_trial, trials)):
        forced = [word for setting in settings for word in ("--schedule", setting)]
        flags[",".join(settings)] = flags[builds[-1]] + forced
    return flags
