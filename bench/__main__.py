"""Times the `# bench:` and `# small:` rows of .fus files on the GPU, and prints microseconds, one line per row."""

import argparse
import json
import multiprocessing
import re
import shlex
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from bench import report
from bench.measure import describe_card, measure
from bench.rows import WIDTHS, Row, candidates, noted_rows, swept_rows
from harness.isolation import cores
from harness.program import Values
from harness.toolchain import ROOT, Failure, Toolchain, code_digest, default_fusec

Builds = dict[str, Future[Path]]


def parse_arguments() -> argparse.Namespace:
    def words(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("paths", nargs="*", type=Path, help=".fus files, or folders of them")
    add("--sweep", nargs="*", type=int, metavar="WIDTH", help="also time five kernels over many widths")
    add("--rows", default="", metavar="REGEX", help="only the rows whose kind and label match: 'small softmax M=4'")
    add("--builds", type=words, default=["general", "bound"], help="general, bound, or both with a comma")
    add("--try", dest="trials", action="append", default=[], metavar="A=1/2,B=3", help="--schedule settings to try")
    add("--flags", type=shlex.split, default=[], help="more flags for fusec")
    add("--fast", action="store_true", help="compare the builds with each other, not with the reference")
    add("--peers", type=words, default=[], help="time these in this run: " + ",".join(report.PEER_NAMES))
    add("--recorded", type=Path, default=ROOT / "bench/results/h100_peers.json", help="the peers' times otherwise")
    add("--json", type=Path, help="write the results here")
    add("--prepare", nargs="?", const="sources", choices=["sources", "libraries"], help="only fill --out; needs no GPU")
    add("--packed", action="store_true", help="use what --prepare wrote, given the same rows; needs no fusec")
    add("--fusec", type=Path, default=default_fusec())
    add("--out", type=Path, default=Path("build/bench"), help="where generated files go")
    return parser.parse_args()


class Builder:
    """Builds in the background, in the order asked for, and each distinct piece of code once."""

    def __init__(self, toolchain: Toolchain, runs_nvcc: bool) -> None:
        self.toolchain, self.runs_nvcc = toolchain, runs_nvcc
        self.pool = ThreadPoolExecutor(cores())
        self.libraries: Builds = {}

    def start(self, row: Row, flags: dict[str, list[str]]) -> Builds:
        builds: Builds = {}
        for name in flags:
            try:
                source = self.toolchain.emit(row.fusion.program, flags[name])
            except Failure as failure:
                print(f"FAIL {row.label} {name}: {str(failure)[:200]}", flush=True)
                continue
            if (code := code_digest(source)) not in self.libraries:
                self.libraries[code] = self.pool.submit(self.toolchain.build if self.runs_nvcc else Path, source)
            builds[name] = self.libraries[code]
        return builds


def finish(row: Row, builds: Builds) -> dict[str, Path]:
    for name, build in builds.items():
        if build.exception():
            print(f"FAIL {row.label} {name}: {str(build.exception())[:400]}", flush=True)
    return {name: build.result() for name, build in builds.items() if not build.exception()}


def new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure_all(
    args: argparse.Namespace, worker: ProcessPoolExecutor, builds: list[tuple[Row, Builds]]
) -> Iterator[tuple[Row, Values, list[str]]]:
    """A kernel's fault spoils its process for good, so the row after one gets a new worker."""
    for row, started in builds:
        if libraries := finish(row, started):
            try:
                yield row, *worker.submit(measure, row, libraries, args.peers, not args.fast).result()
            except Exception as error:
                yield row, {}, [repr(error)[:200]]
                worker.shutdown()
                worker = new_worker()
    worker.shutdown()


def race(args: argparse.Namespace, builds: list[tuple[Row, Builds]]) -> int:
    """Returns the number of contestants that ran and were right."""
    worker = new_worker()
    run: Values = worker.submit(describe_card).result() | {"rows": {}}
    recorded = json.loads(args.recorded.read_text())
    peers = recorded["rows"] if not args.peers and recorded["card"] == run["card"] else {}
    run["peers"] = "recorded" if peers else "timed in this run" if args.peers else "none"
    print(f"{run['card']}, copy {run['copy_gb_s']} GB/s, peers: {run['peers']}", flush=True)
    right = 0
    for row, times, faults in measure_all(args, worker, builds):
        for fault in faults:
            print(f"FAIL {row.label} {fault}", flush=True)
        earlier = {name: time for name, time in peers.get(row.label, {}).items() if name in report.PEER_NAMES}
        run["rows"][row.label] = earlier | times | ({"faults": faults} if faults else {})
        right += 0 if faults else sum(name in times for name in candidates(row, args.builds, args.trials))
        for result in report.results_of(run | {"rows": {row.label: earlier | times}}):
            print(report.line(result), flush=True)
        if args.json:
            args.json.write_text(json.dumps(run, indent=1) + "\n")
    print(*report.summary(report.results_of(run)), sep="\n")
    return right


def main() -> int:
    args = parse_arguments()
    rows = noted_rows(args.paths, args.flags)
    rows += [] if args.sweep is None else swept_rows(args.sweep or WIDTHS, args.flags)
    wanted = [
        (row, candidates(row, ["general"] if row.kind == "sweep" else args.builds, args.trials))
        for row in rows
        if re.search(args.rows, f"{row.kind} {row.label}")
    ]
    builder = Builder(Toolchain(args.fusec, args.out, "cuda", args.packed), args.prepare != "sources")
    builds = [(row, builder.start(row, flags)) for row, flags in wanted]
    done = sum(len(finish(row, started)) for row, started in builds) if args.prepare else race(args, builds)
    print(f"{len(wanted)} rows, {len(builder.libraries)} distinct builds")
    return int(done < sum(len(flags) for _, flags in wanted))


if __name__ == "__main__":
    sys.exit(main())
