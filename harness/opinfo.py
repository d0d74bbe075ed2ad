"""Compares fusec, on the emulator, with PyTorch on the samples of PyTorch's own operator tests."""

import argparse
import ctypes
import functools
import itertools
import json
import re
import subprocess
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from harness.isolation import isolated
from harness.opinfo_cases import OPERATORS, Case, cases_of
from harness.toolchain import Toolchain, default_fusec
from harness.torch_ops import DTYPES

VERDICTS = ("right", "refused", "wrong")  # an operator gets the last that any of its samples gets
FUSIONS_PER_BUILD = 200  # the C++ compiler's start takes as long as dozens of them


class Outcome(NamedTuple):
    operator: str
    verdict: str
    detail: str = ""


def compile_together(toolchain: Toolchain, texts: Sequence[str]) -> tuple[list[str], dict[str, tuple[str, str]]]:
    """Writes ops.cu. Gives the texts that are in it, and a verdict and its reason for each of the others."""
    source, accepted, failures = toolchain.out / "ops.fus", list(texts), {}
    while accepted:
        source.write_text("".join(f"fusion f{i}{text}\n" for i, text in enumerate(accepted)))
        command = (toolchain.fusec, source, "-o", source.with_suffix(".cu"))
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            break
        error = re.search(r"ops\.fus:(\d+):\d+: error: (.*)", done.stderr)
        if error and done.returncode == 1:
            failures[accepted.pop(int(error[1]) - 1)] = ("wrong" if "internal" in error[2] else "refused", error[2])
        elif len(accepted) == 1:
            failures[accepted.pop()] = ("wrong", f"fusec ended with status {done.returncode}: {done.stderr[:300]}")
        else:
            culprits = {k: v for text in accepted for k, v in compile_together(toolchain, [text])[1].items()}
            if not culprits:
                raise RuntimeError(f"{source} fails only as a whole: {done.stderr}")
            failures |= culprits
            accepted = [text for text in accepted if text not in culprits]
    return accepted, failures


def launch(library: ctypes.CDLL, entry: dict[str, Any], case: Case, tolerance: float) -> tuple[str, str]:
    query, start, explain = (library[f"{entry['name']}_{suffix}"] for suffix in ("query", "launch", "error"))
    explain.restype = ctypes.c_char_p
    shapes, scratch = [(ctypes.c_int64 * len(y["shape"]))() for y in entry["outputs"]], ctypes.c_size_t()
    if status := query(*shapes, ctypes.byref(scratch)):
        return "refused", explain(status).decode()
    got = [torch.full(list(shape), 77).to(y.dtype) for shape, y in zip(shapes, case.expected, strict=True)]
    workspace = torch.empty(scratch.value + 256, dtype=torch.uint8)
    addresses = [x.data_ptr() for x in (*case.inputs, *got)] + [workspace.data_ptr() + -workspace.data_ptr() % 256]
    if status := start(*map(ctypes.c_void_p, addresses), None):
        return "wrong", explain(status).decode()
    try:
        for have, want in zip(got, case.expected, strict=True):
            slack = tolerance * want.is_floating_point()
            torch.testing.assert_close(have, want, rtol=slack, atol=slack / 10, equal_nan=True)
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    return "right", ""


def compare(toolchain: Toolchain, cases: Sequence[Case], tolerance: float = 1e-4) -> Iterator[Outcome]:
    """Cases that differ only in their values share a fusion, and many fusions share a build."""
    toolchain.out.mkdir(parents=True, exist_ok=True)
    by_text: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        by_text[case.text].append(case)
    texts = list(by_text)
    for start in range(0, len(texts), FUSIONS_PER_BUILD):
        accepted, failures = compile_together(toolchain, texts[start : start + FUSIONS_PER_BUILD])
        for text, (verdict, reason) in failures.items():
            yield from (Outcome(case.operator, verdict, f"{reason}\n  {text}") for case in by_text[text])
        if accepted:
            built = toolchain.build_for_emulator(toolchain.out / "ops.cu")
            yield from run_build(built, [by_text[text] for text in accepted], tolerance)


def run_build(built: Path, cases: list[list[Case]], tolerance: float) -> list[Outcome]:
    """In a process of its own, since a library cannot be unloaded, and a kernel may crash."""
    entries = json.loads(built.with_suffix(".json").read_text())["fusions"]
    calls = [(entry, case) for entry, alike in zip(entries, cases, strict=True) for case in alike]

    def run(chosen: list[tuple[dict[str, Any], Case]]) -> list[str]:
        library = ctypes.CDLL(str(built))
        return [" ".join(launch(library, entry, case, tolerance)) for entry, case in chosen]

    lines = isolated(lambda: run(calls))
    if len(lines) != len(calls):
        lines = [isolated(functools.partial(run, [call]))[0] for call in calls]
    outcomes = []
    for (_, case), line in zip(calls, lines, strict=True):
        verdict, _, reason = line.partition(" ") if line.startswith(VERDICTS) else ("wrong", "", line)
        outcomes.append(Outcome(case.operator, verdict, f"{reason}\n  {case.text}"))
    return outcomes


def worst_of_each(outcomes: Iterator[Outcome]) -> dict[str, Outcome]:
    ordered = sorted(outcomes, key=lambda outcome: (outcome.operator, VERDICTS.index(outcome.verdict)))
    return {outcome.operator: outcome for outcome in ordered}


def draw(names: Sequence[str], samples: int, seeds: range, dtype: torch.dtype | None = None) -> list[Case]:
    """Later seeds only give new values to the first one's texts, which costs no more compiling."""
    cases: list[Case] = []
    for name in names:
        first = list(itertools.islice(cases_of(name, seeds[0], dtype), samples))
        texts = {case.text for case in first}
        cases += first + [case for seed in seeds[1:] for case in cases_of(name, seed, dtype) if case.text in texts]
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="compare the operators whose names hold this")
    parser.add_argument("--samples", metavar="N", type=int, default=10, help="the most samples for each operator")
    parser.add_argument("--seed", metavar="S", type=int, default=0, help="picks the samples and their values")
    parser.add_argument("--repeats", metavar="N", type=int, default=1, help="run each sample with N sets of values")
    parser.add_argument("--dtype", choices=DTYPES, help="take the samples of this type")
    parser.add_argument("--tolerance", type=float, default=1e-4, help="relative; the absolute one is a tenth of it")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    names = sorted(name for name in OPERATORS if re.search(options.only, name))
    seeds = range(options.seed, options.seed + options.repeats)
    cases = draw(names, options.samples, seeds, DTYPES.get(options.dtype))
    with tempfile.TemporaryDirectory() as folder:
        toolchain = Toolchain(default_fusec(), Path(folder), cxx="clang++")
        worst = worst_of_each(compare(toolchain, cases, options.tolerance))
    for outcome in worst.values():
        if outcome.verdict != "right":
            print(f"{outcome.verdict} {outcome.operator}: {outcome.detail}")
    count = Counter(outcome.verdict for outcome in worst.values())
    print(f"{count['right']} of {len(names)} operators right, {count['refused']} refused, {count['wrong']} wrong")
    raise SystemExit(count["wrong"] > 0)


if __name__ == "__main__":
    main()
