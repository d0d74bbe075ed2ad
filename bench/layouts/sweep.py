"""Times as many layouts of each row as a budget allows, and appends them to a file, a line for each row."""

import argparse
import json
import multiprocessing
import random
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from bench.layouts.results import read_lines
from bench.layouts.timing import time_trials
from bench.layouts.trials import Trial, name_of, prepare
from bench.rows import Row, noted_rows, swept_rows
from harness.isolation import cores
from harness.program import Values
from harness.toolchain import default_fusec

# The workers inherit these.
rows: list[Row] = []
earlier: list[Values] = []


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.layouts.sweep", description=__doc__)
    add = parser.add_argument
    add("paths", nargs="+", type=Path, help=".fus files, or folders of them")
    add("--out", type=Path, required=True, help="the file to append to")
    add("--seconds", type=float, default=600, help="the budget")
    add("--rows", default="", metavar="REGEX", help="only the rows whose kind and label match")
    add("--widths", nargs="*", type=int, default=[], help="also time five kernels at these widths")
    add("--fusec", type=Path, default=default_fusec())
    add("--baseline", type=Path, help="another fusec, whose default is timed too")
    add("--known", nargs="*", type=Path, default=[], help="earlier results, whose layouts are not timed again")
    return parser.parse_args()


def prepare_row(number: int, options: argparse.Namespace, folder: Path, deadline: float) -> list[Trial]:
    """Each row gets an equal share of the time that is left."""
    left = deadline - time.time()
    seconds = left / max(1.0, (len(rows) - number) / max(1, cores() - 1))
    if left < 0:
        return []
    trials = [t for line in earlier if line["row"] == rows[number].label for t in line["trials"]]
    known = {name_of(trial["build"], trial["settings"], trial["chosen"]) for trial in trials}
    return prepare(rows[number], options.fusec, options.baseline, folder / str(number), seconds, known)


def time_row(number: int, trials: list[Trial]) -> tuple[list[Values], bool]:
    return time_trials(rows[number], trials) if trials else ([], True)


def start_timer() -> ProcessPoolExecutor:
    timer = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    timer.submit(time_row, 0, [])  # starts its process
    return timer


def main() -> None:
    options = parse_arguments()
    deadline = time.time() + options.seconds
    every = noted_rows(options.paths, []) + swept_rows(options.widths, [])
    rows.extend(r for r in every if re.search(options.rows, f"{r.kind} {r.label}"))
    random.Random(0).shuffle(rows)
    earlier.extend(read_lines(options.known))
    timer = start_timer()
    compilers = ProcessPoolExecutor(max(1, cores() - 1), multiprocessing.get_context("fork"))
    with tempfile.TemporaryDirectory() as folder, compilers:
        jobs = {compilers.submit(prepare_row, n, options, Path(folder), deadline): n for n in range(len(rows))}
        for job in as_completed(jobs):
            row = rows[jobs[job]]
            try:
                results, is_usable = timer.submit(time_row, jobs[job], job.result()).result()
            except Exception as error:
                print(f"{row.label}: {error!r:.300}", flush=True)
                results, is_usable = [], job.exception() is not None
            if not is_usable:
                timer.shutdown(wait=False)
                timer = start_timer()
            if results:
                with options.out.open("a") as out:
                    print(json.dumps({"row": row.label, "kind": row.kind, "trials": results}), file=out)
    timer.shutdown()


if __name__ == "__main__":
    main()
