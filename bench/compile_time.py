"""Times fusec on long programs, to show that compile time grows about as their length does.

Run as `python -m bench.compile_time [FUSEC]`. The exit status is 1 if a program takes longer than its limit.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PAIRS_OF_BOUNDS = 100


def nested_slices(count: int) -> str:
    """Each slice is of the one before, with bounds that arrive at launch. They repeat, as parameters are limited."""
    bounds = "".join(f", start{i}: i64, stop{i}: i64" for i in range(PAIRS_OF_BOUNDS))
    slices = "".join(f"  y = y[start{i % PAIRS_OF_BOUNDS}:stop{i % PAIRS_OF_BOUNDS}]\n" for i in range(count))
    return f"fusion nested(x: f32[N]{bounds}) -> (y: f32) {{\n  y = x\n{slices}}}\n"


def chained_operations(count: int) -> str:
    """Each operation uses the one before, and every fourth uses it twice."""
    steps = ["y = y * w", "y = y + 0.5", "y = tanh(y)", "y = y * y"]
    body = "".join(f"  {steps[i % len(steps)]}\n" for i in range(count))
    return f"fusion chain(x: f32[M, N], w: f32[N]) -> (y: f32) {{\n  y = x\n{body}}}\n"


def alternating_sums(count: int) -> str:
    """Sinkhorn's iteration, in which each sum needs a launch."""
    body = f"y = x\n  for i in range({count}) {{ y = y / y.sum(i % 2, keepdim=True) }}"
    return f"fusion balance(x: f32[M, N]) -> (y: f32) {{\n  {body}\n}}\n"


def top_values(count: int) -> str:
    return f"fusion best(x: f32[M, N]) -> (v: f32, i: i64) {{ v, i = topk(x, {count}) }}\n"


# The program, its length, and its limit in seconds.
ROWS: list[tuple[Callable[[int], str], int, float]] = [
    (nested_slices, 30, 1),
    (nested_slices, 300, 15),
    (chained_operations, 1_000, 1),
    (chained_operations, 10_000, 15),
    (alternating_sums, 20, 5),
    (alternating_sums, 200, 15),
    (top_values, 1024, 15),
]


def seconds_to_compile(fusec: str, source: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "long.fus"
        path.write_text(source)
        start = time.perf_counter()
        subprocess.run([fusec, path, "-o", path.with_suffix(".cu")], check=True)
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fusec", nargs="?", default=os.environ.get("FUSEC", "build/fusec"))
    fusec = parser.parse_args().fusec
    print(f"{'program':<20}{'length':>8}{'seconds':>10}{'limit':>8}")
    too_slow = False
    for program, length, limit in ROWS:
        seconds = seconds_to_compile(fusec, program(length))
        print(f"{program.__name__:<20}{length:>8}{seconds:>10.3f}{limit:>8}")
        too_slow |= seconds > limit
    return int(too_slow)


if __name__ == "__main__":
    sys.exit(main())
