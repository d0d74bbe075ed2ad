"""Fits the constants of the cost model to the trials of a sweep, and reports how well it then picks."""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from bench.layouts.data import Case, Counter, Table, read_cases
from bench.layouts.model import Array, Model
from bench.rows import WIDTHS, noted_rows, swept_rows
from harness.toolchain import ROOT, default_fusec

LAST_OF_REGISTERS = "needed_in_loop"  # the constants up to this one are fitted to registers, and the others to times
NEAR = 0.15  # a trial that is and seems slower than the best by much more than this says little
ROUGH = 0.02  # errors above this count by their size, not by their square
HESITATION = 0.008  # between predictions this close, the model is taken to pick either
DRIFT = 0.02  # what it costs to move a constant by a factor of e
STEP = 1e-4


def least_squares(residuals: Callable[[Array], Array], start: Array, free: slice, steps: int) -> Array:
    """Levenberg and Marquardt's method, on the logarithms of the free constants, which so stay positive."""

    def moved(shift: Array) -> Array:
        constants = start.copy()
        constants[free] *= np.exp(shift)
        return constants

    def errors(shift: Array) -> Array:
        return np.concatenate([residuals(moved(shift)), DRIFT * shift])

    shift, damping = np.zeros_like(start[free]), 1e-3
    units = np.eye(len(shift))
    for _ in range(steps):
        here = errors(shift)
        slopes = np.array([(errors(shift + STEP * unit) - here) / STEP for unit in units])
        curvature, gradient = slopes @ slopes.T, slopes @ here
        tries = [(d, shift - np.linalg.solve(curvature + d * units, gradient)) for d in damping * np.logspace(-2, 2, 7)]
        losses = [np.square(errors(point)).sum() for _, point in tries]
        if np.nanmin(losses) < np.square(here).sum():
            damping, shift = tries[int(np.nanargmin(losses))]
        else:
            damping *= 100
    return moved(shift)


def robust(errors: Array, scale: float, weights: Array | float) -> Array:
    """Residuals whose squares grow as the errors do, once those pass the scale."""
    return errors * np.sqrt(weights / (np.sqrt(errors**2 + scale**2) + scale))


def fit_registers(model: Model, table: Table, free: slice, steps: int) -> Array:
    known = table.registers > 0
    works, taken, spills = table.works[known], table.registers[known], table.spills[known]

    def residuals(constants: Array) -> Array:
        _, usual, needed = model.predict(constants, works)
        excess = np.log(needed / (taken + spills))  # which only a kernel that spills bounds from below
        need = robust(np.where(spills > 0, excess, np.maximum(excess, 0)), 0.1, 1 / len(works))
        return np.concatenate([robust(np.log(usual / taken), 0.1, 1 / len(works)), need])

    return least_squares(residuals, model.constants, free, steps)


def time_errors(table: Table, predicted: Array) -> tuple[Array, Array]:
    """Between the trials of each case, and of the cases themselves."""
    weights = 1 / (1 + (np.minimum(table.regret, table.above_least(predicted)) / NEAR) ** 2)
    weights /= table.sums(weights)
    errors = predicted - table.measured
    offsets = table.sums(weights * errors)
    share = 1 / len(table.cases)
    return robust(errors - offsets, ROUGH, weights * share), robust(offsets[table.starts], ROUGH, share)


def regrets(table: Table, predicted: Array) -> Array:
    chances = np.exp(-table.above_least(predicted) / HESITATION)
    return robust(
        table.sums(chances * table.regret)[table.starts] / table.sums(chances)[table.starts],
        0.005,
        1 / len(table.cases),
    )


def fit_times(model: Model, exact: Table, seen: Table, start: Array, free: slice, steps: int) -> Array:
    """Times are compared at the rows' own sizes, and picks as a build makes them: at typical ones."""

    def residuals(constants: Array) -> Array:
        within, between = time_errors(exact, exact.logarithms(model.predict(constants, exact.works)[0]))
        predicted = seen.logarithms(model.predict(constants, seen.works)[0])
        return np.concatenate(
            [0.7 * within, 0.5 * between, 0.7 * time_errors(seen, predicted)[0], regrets(seen, predicted)]
        )

    return least_squares(residuals, start, free, steps)


def mean_ratio(ratios: Sequence[float]) -> float:
    return float(np.exp(np.log(ratios).mean()))


def summarise(title: str, picks: Sequence[tuple[Case, float]]) -> None:
    over_best = [time / min(trial["us"] for trial in case.trials) for case, time in picks]
    over_baseline = [time / baseline for case, time in picks if (baseline := case.last("baseline"))] or [1]
    close = sum(ratio <= 1.05 for ratio in over_best)
    print(
        f"{title:36} {close:3} of {len(picks):3} within 5% of the best trial, {mean_ratio(over_best):.3f} of its time, "
        f"{mean_ratio(over_baseline):.3f} of the baseline's"
    )


def report(title: str, picks: Sequence[tuple[Case, float]]) -> None:
    for build in ("bound", "general"):
        for is_held_out in (False, True):
            part = [pick for pick in picks if pick[0].build == build and pick[0].is_held_out == is_held_out]
            if part:
                summarise(f"{title}, {build}, {'held out' if is_held_out else 'fitted'}", part)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.layouts.fit", description=__doc__)
    add = parser.add_argument
    add("trials", nargs="+", type=Path, help="what bench.layouts.sweep wrote")
    folders = [ROOT / "examples" / name for name in ("kernels", "engines", "gradients")]
    add("--programs", nargs="+", type=Path, default=[*folders, ROOT / "bench/layouts"], help="where the rows are")
    add("--steps", type=int, default=30, help="of the fit; with 0 it only reports")
    add("--all", action="store_true", help="fit to the programs that are otherwise held out, too")
    add("--write", action="store_true", help="put the constants in src/target/constants.def")
    add("--fusec", type=Path, default=default_fusec())
    add("--cache", type=Path, help="a folder that keeps fusec's counts between runs")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    cases = read_cases(options.trials, noted_rows(options.programs, []) + swept_rows([*WIDTHS, 6144], []))
    with tempfile.TemporaryDirectory() as folder:
        model, counter = Model(Path(folder)), Counter(options.fusec, options.cache or Path(folder))
        fitted = [case for case in cases if options.all or not case.is_held_out]
        seen, every = Table(fitted, counter, False), Table(cases, counter, False)
        exact = Table([case for case in fitted if case.build == "bound"], counter, True)
    first_of_times = model.names.index(LAST_OF_REGISTERS) + 1
    constants = fit_registers(model, seen, slice(first_of_times), options.steps)
    constants = fit_times(model, exact, seen, constants, slice(first_of_times, None), options.steps)
    if options.write:
        model.save(constants)
    picks = every.picks(every.logarithms(model.predict(constants, every.works)[0]))
    report("among trials", [(case, every.trials[i]["us"]) for case, i in zip(every.cases, picks, strict=True)])
    for title, settings in (("last default", ""), ("baseline", "baseline")):
        report(title, [(case, time) for case in cases if (time := case.last(settings))])


if __name__ == "__main__":
    main()
