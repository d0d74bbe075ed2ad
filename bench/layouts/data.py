"""Joins measured trials with the counts that today's fusec gives their layouts."""

import json
import pickle
import statistics
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench.layouts.model import COUNTS, Array
from bench.layouts.proposals import compile_row
from bench.layouts.results import read_lines
from bench.layouts.trials import UNMODELLED, name_of
from bench.rows import Row
from harness.program import Values

Counts = dict[str, dict[str, list[list[float]]]]  # by region, and by the proposal's name


@dataclass
class Case:
    """A row in one build, with its measurements."""

    row: Row
    build: str
    trials: list[Values] = field(default_factory=list)

    @property
    def is_held_out(self) -> bool:
        """A quarter of the programs, which show how the fit does on others."""
        return zlib.crc32(self.row.fusion.name.encode()) % 4 == 0

    def last(self, settings: str) -> float | None:
        return next((trial["us"] for trial in reversed(self.trials) if trial["settings"] == settings), None)

    def layouts(self) -> list[Values]:
        """One trial for each layout that differs from the others only in what the model sees."""
        alike: dict[str, list[Values]] = {}
        for trial in self.trials:
            if trial["chosen"] and not any(f"{name}=" in trial["settings"] for name in UNMODELLED):
                alike.setdefault(json.dumps(trial["chosen"]), []).append(trial)
        return [trials[-1] | {"us": statistics.mean(t["us"] for t in trials)} for trials in alike.values()]


def read_cases(paths: Sequence[Path], rows: Sequence[Row]) -> list[Case]:
    by_label = {row.label: row for row in rows}
    cases: dict[tuple[str, str], Case] = {}
    earlier: dict[str, dict[str, float]] = {}
    for line in read_lines(paths):
        if line["row"] not in by_label:
            continue
        # Cards differ by a percent or so. The trials that a row has in common with earlier runs say by how much.
        times = earlier.setdefault(line["row"], {})
        names = [name_of(trial["build"], trial["settings"], trial["chosen"]) for trial in line["trials"]]
        ratios = [times[name] / trial["us"] for name, trial in zip(names, line["trials"], strict=True) if name in times]
        scale = statistics.median(ratios or [1])
        for name, trial in zip(names, line["trials"], strict=True):
            times[name] = trial["us"] * scale
            case = cases.setdefault((line["row"], trial["build"]), Case(by_label[line["row"]], trial["build"]))
            case.trials.append(trial | {"us": times[name]})
    return list(cases.values())


class Counter:
    """Asks fusec for the counts of every proposal, and remembers them in a folder."""

    def __init__(self, fusec: Path, folder: Path) -> None:
        self.fusec, self.folder = fusec, folder

    def counts(self, row: Row, build: str) -> Counts:
        path = self.folder / f"{zlib.crc32(f'{row.label} {build}'.encode())}.pickle"
        if not path.exists():
            compiled = compile_row(self.fusec, row, build, "", self.folder / "kernel")
            regions = compiled.regions if compiled else {}
            path.write_bytes(pickle.dumps({n: {p.name: p.counts for p in each} for n, each in regions.items()}))
        counts: Counts = pickle.loads(path.read_bytes())
        return counts


class Table:
    """Trials as arrays. A trial's time is a weighted sum over the counts of its regions, at each typical size."""

    def __init__(self, cases: Sequence[Case], counter: Counter, exactly: bool) -> None:
        self.cases: list[Case] = []
        self.trials: list[Values] = []
        works, owners, weights, numbers, registers, spills = [], [], [], [], [], []
        for case in cases:
            counts = counter.counts(case.row, "exact" if exactly else case.build)
            matched = [t for t in case.layouts() if t["chosen"].keys() == counts.keys()]
            matched = [t for t in matched if all(name in counts[n] for n, name in t["chosen"].items())]
            frame = min(max(trial["spills"]) for trial in case.trials)  # as a sine's slow path has
            for trial in matched if len(matched) > 1 else []:
                is_one_each = len(trial["registers"]) == len(trial["chosen"])
                for place, (region, name) in enumerate(trial["chosen"].items()):
                    samples = counts[region][name]
                    works += samples
                    owners += [len(self.trials)] * len(samples)
                    weights += [1 / len(samples)] * len(samples)
                    registers += [trial["registers"][place] if is_one_each else 0] + [0] * (len(samples) - 1)
                    spills += [max(0, trial["spills"][place] - frame) / 4 if is_one_each else 0] * len(samples)
                numbers.append(len(self.cases))
                self.trials.append(trial)
            self.cases += [case] * (len(matched) > 1)
        self.works: Array = np.array(works).reshape(-1, len(COUNTS))
        self.owners, self.weights, self.registers = np.array(owners), np.array(weights), np.array(registers)
        self.spills = np.array(spills)
        self.case_of = np.array(numbers)
        self.starts = np.searchsorted(self.case_of, np.arange(len(self.cases)))
        self.measured: Array = np.log([trial["us"] for trial in self.trials])
        self.regret: Array = self.above_least(self.measured)

    def logarithms(self, times: Array) -> Array:
        return np.log(np.bincount(self.owners, times * self.weights))

    def above_least(self, values: Array) -> Array:
        return np.asarray(values - np.minimum.reduceat(values, self.starts)[self.case_of])

    def sums(self, values: Array) -> Array:
        """For each trial, the sum over its case."""
        return np.asarray(np.add.reduceat(values, self.starts)[self.case_of])

    def picks(self, predicted: Array) -> list[int]:
        stops = [*self.starts[1:], len(predicted)]
        return [start + int(predicted[start:stop].argmin()) for start, stop in zip(self.starts, stops, strict=True)]
