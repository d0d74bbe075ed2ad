"""Compares fusec's gradients, on the emulator, with PyTorch's on the samples of PyTorch's own operator tests."""

import argparse
import itertools
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.opinfo import compare, worst_of_each
from harness.opinfo_cases import OPERATORS, TYPE_NAMES, Case, cases_of
from harness.toolchain import Toolchain, default_fusec

TOLERANCE = 2e-3  # relative, and a tenth of it absolute; a gradient's terms often cancel
POLE = 1e8  # a larger gradient is an infinite one, but for rounding
IMPRECISE = ("logcumsumexp",)  # PyTorch's own gradient needs f64
# On the CPU, PyTorch divides some rows by the frequency of another row.
MISCOUNTED = re.compile(r"embedding_bag\(.*scale_grad_by_freq=True")
UNSETTLED_TIES = ("topk", "kthvalue", "median", "nanmedian")  # PyTorch may give any of the equals' positions


def listed(names: Sequence[str]) -> str:
    return f"({', '.join(names)},)"


def with_ties(x: Tensor) -> Tensor:
    """Whole numbers tie with each other, and lie on kinks."""
    return x.round() if x.is_floating_point() else x


def differentiated(case: Case, inputs: list[Tensor], order: int) -> Case | None:
    """The case of the gradients, given random ones for the outputs. None where PyTorch has none, or no finite ones."""
    if MISCOUNTED.search(case.text):
        return None
    if case.operator in IMPRECISE:
        inputs = [x.double() for x in inputs]
    statement = case.text[case.text.index("{") + 1 : -1].strip()
    scope = {f"x{i}": x.clone().requires_grad_(x.is_floating_point()) for i, x in enumerate(inputs)}
    wanted = [name for name, x in scope.items() if x.requires_grad]
    results: dict[str, Tensor] = {}
    for attempt in (wanted, wanted[:1]):  # PyTorch refuses to differentiate by some arguments, such as a loss's weights
        tensors = {name: x if name in attempt else x.detach() for name, x in scope.items()}
        try:
            exec(statement, {"torch": torch, "F": F} | tensors, results)
        except (RuntimeError, ValueError):
            continue
        wanted = attempt
        break
    statements, given = [statement], list(inputs)
    for level in range(order):
        results = {name: y for name, y in results.items() if isinstance(y, Tensor) and y.requires_grad}
        if not results:
            return None
        seeds = [torch.randn(y.shape).to(y.dtype) for y in results.values()]
        try:
            xs = [scope[name] for name in wanted]
            found = torch.autograd.grad(list(results.values()), xs, seeds, create_graph=True, allow_unused=True)
        except (RuntimeError, ValueError):
            return None
        names, seed_names = [f"d{level}{x}" for x in wanted], [f"x{len(given) + i}" for i in range(len(seeds))]
        statements.append(f"{listed(names)} = grad({listed(list(results))}, {listed(wanted)}, {listed(seed_names)})")
        given += seeds
        results = {name: torch.zeros_like(x) if g is None else g for name, x, g in zip(names, xs, found, strict=True)}
        expected = [g.detach().to_dense() for g in results.values()]
        if not all((g.abs() < POLE).all() for g in expected):
            return None
    params = ", ".join(f"x{i}: {TYPE_NAMES[x.dtype]}{list(x.shape)}" for i, x in enumerate(given))
    outputs = ", ".join(f"{name}: {TYPE_NAMES[g.dtype]}" for name, g in results.items())
    return Case(case.operator, f"({params}) -> ({outputs}) {{ {'; '.join(statements)} }}", given, expected)


def gradient_cases(name: str, samples: int, seed: int, order: int, ties: bool) -> Iterator[Case]:
    pairs = ((case, differentiated(case, case.inputs, order)) for case in cases_of(name, seed))
    for case, gradients in itertools.islice(((case, found) for case, found in pairs if found), samples):
        yield gradients
        is_settled = name not in UNSETTLED_TIES or "y1" not in case.text
        if ties and is_settled and (tied := differentiated(case, [with_ties(x) for x in case.inputs], order)):
            yield tied


def verdicts(names: Sequence[str], samples: int, seed: int, order: int, ties: bool) -> tuple[Counter[str], list[str]]:
    """How many operators got each verdict, and why some were not right."""
    cases = [case for name in names for case in gradient_cases(name, samples, seed, order, ties)]
    with tempfile.TemporaryDirectory() as folder:
        outcomes = compare(Toolchain(default_fusec(), Path(folder), cxx="clang++"), cases, TOLERANCE)
        # A sample whose forward pass is refused says nothing about gradients.
        worst = worst_of_each(o for o in outcomes if o.verdict != "refused" or "gradient" in o.detail.split("\n")[0])
    reasons = [f"{o.verdict} {o.operator}: {o.detail}" for o in worst.values() if o.verdict != "right"]
    return Counter(outcome.verdict for outcome in worst.values()), reasons


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m harness.grad_opinfo", description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="compare the operators whose names hold this")
    parser.add_argument("--samples", metavar="N", type=int, default=5, help="the most samples for each operator")
    parser.add_argument("--seed", metavar="S", type=int, default=0, help="picks the samples and their values")
    parser.add_argument("--order", type=int, default=1, choices=(1, 2), help="of the derivatives")
    parser.add_argument("--ties", action="store_true", help="also run each sample with its values rounded")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    names = sorted(name for name, op in OPERATORS.items() if op.supports_autograd and re.search(options.only, name))
    count, reasons = verdicts(names, options.samples, options.seed, options.order, options.ties)
    print(*reasons, sep="\n")
    print(f"{count['right']} of {count.total()} operators right, {count['refused']} refused, {count['wrong']} wrong")
    raise SystemExit(count["wrong"] > 0)


if __name__ == "__main__":
    main()
