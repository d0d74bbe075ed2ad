"""Renders a benchmark's JSON results as a Markdown table, and optionally as an SVG chart."""

import argparse
import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

from harness.program import Values

PEER_NAMES = ("eager", "compile", "autotune", "xla")
DENSE_FLOPS_PER_MICROSECOND = 798e6  # the best that cuBLASLt reaches in bf16 on an H100


@dataclass
class Result:
    label: str
    row: Values
    limit: float  # microseconds for the row's bytes at the rate of a copy, or for its products if those take longer

    @property
    def ours(self) -> float:
        return float(self.row.get("bound") or self.row["general"])

    @property
    def peer(self) -> str | None:
        return min((name for name in PEER_NAMES if name in self.row), key=lambda name: self.row[name], default=None)

    @property
    def lead(self) -> float | None:
        return self.row[self.peer] / self.ours if self.peer else None


def limit_of(row: Values, copy_gb_s: float) -> float:
    return float(max(row["bytes"] / copy_gb_s / 1000, row.get("flops", 0) / DENSE_FLOPS_PER_MICROSECOND))


def results_of(run: Values) -> list[Result]:
    timed = {label: row for label, row in run["rows"].items() if "bound" in row or "general" in row}
    return [Result(label, row, limit_of(row, run["copy_gb_s"])) for label, row in timed.items()]


def line(result: Result) -> str:
    """One row on a terminal. Forced schedules come fastest first, and only where they change the time."""
    row = result.row
    text = f"{result.label}: " + " ".join(f"{name} {row[name]:.1f}" for name in ("general", "bound") if name in row)
    text += "" if row["kind"] == "small" else f" = {result.limit / result.ours:.0%}"
    text += f", {result.peer} {row[result.peer]:.1f}, lead {result.lead:.2f}" if result.peer else ""
    trials = sorted((time, name) for name, time in row.items() if "=" in name and time != result.ours)
    return text + "".join(f" | {name} {time:.1f}" for time, name in trials)


def summary(results: list[Result]) -> Iterator[str]:
    mean = statistics.geometric_mean
    for kind in dict.fromkeys(result.row["kind"] for result in results):
        chosen = [result for result in results if result.row["kind"] == kind]
        figures = []
        if kind != "small":
            shares = [result.limit / result.ours for result in chosen]
            figures.append(f"{mean(shares):.0%} of the limit (worst {min(shares):.0%})")
        if leads := [result.lead for result in chosen if result.lead]:
            figures.append(f"lead {mean(leads):.2f}x (worst {min(leads):.2f}x)")
        if ratios := [r.row["general"] / r.ours for r in chosen if "general" in r.row and "bound" in r.row]:
            figures.append(f"the general build takes {mean(ratios):.2f}x the bound one's time")
        yield f"{len(chosen)} {kind} rows, geometric means: {', '.join(figures)}"


def table(results: list[Result]) -> Iterator[str]:
    yield "| Kernel and sizes | Limit, µs | General, µs | Bound, µs | Of the limit | Best peer, µs | Lead |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for result in sorted(results, key=lambda result: result.row["kind"]):
        row, is_small = result.row, result.row["kind"] == "small"
        cells = [f"`{result.label}`", "" if is_small else f"{result.limit:.1f}"]
        cells += [f"{row[name]:.1f}" if name in row else "" for name in ("general", "bound")]
        cells += ["" if is_small else f"{result.limit / result.ours:.0%}"]
        cells += [f"{row[result.peer]:.1f} ({result.peer})", f"{result.lead:.2f}x"] if result.peer else ["", ""]
        yield f"| {' | '.join(cells)} |"


def chart(results: list[Result], card: str) -> Iterator[str]:
    """For each large row, fusec's and the best peer's share of the limit."""
    large = sorted((r for r in results if r.row["kind"] != "small"), key=lambda r: -(r.lead or 0))
    left, top, full, pitch, ours, theirs = 330, 56, 500, 20, "#1f6fb5", "#b8b8b8"
    width, bottom = left + full + 70, top + pitch * len(large)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 10}" font-family="sans-serif"'
    yield f' font-size="11"><rect width="{width}" height="{bottom + 10}" fill="white"/>'
    yield f'<text x="{left}" y="20" font-size="14">Share of the memory limit on {escape(card)}:'
    yield f' <tspan fill="{ours}">■ fusec</tspan> <tspan fill="#808080">■ best peer</tspan></text>'
    for percent in range(0, 101, 25):
        x = left + full * percent // 100
        yield f'<path d="M{x} {top - 4}V{bottom}" stroke="#ddd"/>'
        yield f'<text x="{x}" y="{top - 9}" text-anchor="middle">{percent}%</text>'
    for number, result in enumerate(large):
        y = top + pitch * number
        yield f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{escape(result.label)}</text>'
        bars = [(y, result.ours, ours)] + ([(y + 8, result.row[result.peer], theirs)] if result.peer else [])
        for at, time, colour in bars:
            yield f'<rect x="{left}" y="{at}" width="{full * result.limit / time:.0f}" height="7" fill="{colour}"/>'
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--svg", type=Path, help="write the chart here")
    args = parser.parse_args()
    run = json.loads(args.json.read_text())
    if faulty := [label for label, row in run["rows"].items() if "faults" in row]:
        parser.exit(1, f"no report, since these rows failed: {'; '.join(faulty)}\n")
    results = results_of(run)
    print(*table(results), "", *(f"- {text}" for text in summary(results)), sep="\n")
    if args.svg:
        args.svg.write_text("\n".join(chart(results, run["card"])) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
