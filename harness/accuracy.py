"""Makes a fusion's inputs, and holds its results to the language's accuracy bound."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from harness import grad_reference, reference
from harness.program import Fusion, Param, Values
from harness.torch_ops import DTYPES, store


def random_ends(count: int, total: int, device: str) -> Tensor:
    """Cuts `total` items into `count` runs at random places."""
    cuts = torch.randint(0, total + 1, [count], device=device).sort().values
    cuts[-1:] = total
    return cuts


def start_of_own_run(total: int, count: int, device: str) -> Tensor:
    marks = torch.zeros(total + 1, dtype=torch.int64, device=device)
    cuts = random_ends(count, total, device)
    marks[cuts] = cuts
    return marks.cummax(0).values[:total]


def make_input(fusion: Fusion, param: Param, values: Values, device: str) -> Tensor:
    shape, dtype = fusion.shape(param, values), DTYPES[param.dtype]
    blank = torch.empty(shape, dtype=torch.float64 if dtype == torch.float64 else torch.float32, device=device)
    makers = {
        "normal": blank.normal_,
        "uniform": blank.uniform_,
        "randint": lambda low, high: torch.randint(low, high, shape, device=device),
        "unique": lambda n: torch.randperm(n, device=device)[: blank.numel()].view(shape),
        "ascending": lambda low, high: blank.uniform_(low, high).sort().values,
        "ramp": lambda low, high: torch.linspace(low, high, blank.numel(), device=device).round().view(shape),
        "ends": lambda total: random_ends(blank.numel(), total, device),
        "starts": lambda count: start_of_own_run(blank.numel(), count, device),
    }
    usual = "normal(0,1)" if dtype.is_floating_point else "randint(0,2)" if dtype == torch.bool else "randint(-100,100)"
    return store(fusion.evaluate(fusion.settings("data").get(param.name, usual), values | makers), dtype)


def make_inputs(fusion: Fusion, values: Values, device: str, seed: int = 0) -> list[Tensor]:
    torch.manual_seed(seed)
    return [make_input(fusion, param, values, device) for param in fusion.tensors]


@dataclass
class Tolerance:
    has_steps: bool  # the program rounds in mid-course, so a few values on a boundary may fall on either side of it
    relative: float
    absolute: float
    has_jumps: bool = False  # and by any amount
    of_row: float = 0  # a share of each row's root mean square, which rounding a product's operands costs


def allowed_error(dtype: torch.dtype, want: Tensor, single_error: Tensor, tolerance: Tolerance) -> Tensor:
    info = torch.finfo(dtype)
    ulp = 2.0**-36 if dtype == torch.float64 else max(info.eps, 2.0**-18)
    magnitude = want.nan_to_num(0, 0, 0).abs()
    typical = magnitude.mean() * min(ulp, 2.0**-7) * (1 if dtype.itemsize >= 4 else 0.25)
    floor = typical + 8 * single_error.nan_to_num(0, 0, 0).abs().max() + info.smallest_normal * info.eps
    if tolerance.of_row:
        spread = magnitude.square().mean(-1, keepdim=True).sqrt()
        floor = floor + tolerance.of_row * spread.clamp(min=spread.median())
    return (ulp + tolerance.relative) * magnitude + floor + tolerance.absolute


def errs_to_one_side(have: Tensor, want: Tensor, exact: Tensor) -> bool:
    on_edges = 0.001 * have.numel()  # of a rounding that the program itself makes
    return bool((want.abs() - have.abs()).sign().nansum().abs() > 20 + on_edges + 0.25 * (want != exact).sum())


def disagreement(got: Tensor, exact: Tensor, single: Tensor, tolerance: Tolerance) -> str | None:
    """Why `got` is not an acceptable rounding of `exact`, given what f32 arithmetic made of it (`single`)."""
    if got.shape != exact.shape:
        return f"has shape {list(got.shape)}, not {list(exact.shape)}"
    if got.numel() == 0:
        return None
    if got.is_floating_point():
        want, have = store(exact, got.dtype).double(), got.double()
        may_lean = tolerance.absolute or tolerance.of_row  # one rounded weight can move a whole row
        if got.dtype.itemsize <= 2 and not may_lean and errs_to_one_side(have, want, exact):
            return "errs to one side: is it rounded to nearest?"
        allowed = allowed_error(got.dtype, want, single.double() - exact.double(), tolerance)
        error = torch.where((have == want) | (have.isnan() & want.isnan()), 0, (have - want).abs())
        wrong = ~(error <= allowed)
        if tolerance.of_row and wrong.sum() <= 1e-4 * got.numel():  # terms that cancel err as the largest row's do
            wrong &= ~(error <= allowed + tolerance.of_row * want.nan_to_num(0, 0, 0).square().mean(-1).max().sqrt())
        within_a_step = error <= 4 * allowed + want.nan_to_num(0, 0, 0).abs().max() * 2.0**-7
    else:
        want, have = store(exact, got.dtype).long(), got.long()
        wrong, within_a_step = have != want, (have.double() - want.double()).abs() <= 1
    may_be_edges = tolerance.has_jumps or (tolerance.has_steps and within_a_step.all())
    if not wrong.any() or (wrong.sum() <= 0.002 * got.numel() and may_be_edges):
        return None
    at = tuple(wrong.nonzero()[0].tolist())
    return f"{int(wrong.sum())} of {got.numel()} wrong; at {list(at)} it is {have[at].item()}, not {want[at].item()}"


class Expected:
    def __init__(self, fusion: Fusion, values: Values, inputs: Sequence[Tensor], device: str) -> None:
        self.fusion = fusion
        evaluate = (grad_reference if "grad(" in fusion.program.shared + fusion.body else reference).evaluate
        self.exact = evaluate(fusion, values, inputs, torch.float64, device)
        self.single = evaluate(fusion, values, inputs, torch.float32, device)
        # A count that rests on a long sum may lie anywhere between its values at two nearby thresholds.
        nudges = [sign * float(by) for by in fusion.notes("nudge") for sign in (-1, 1)]
        nudged = [[*inputs[:-1], inputs[-1].double() + by] for by in nudges]
        self.range = [evaluate(fusion, values, tensors, torch.float64, device)[0] for tensors in nudged]

    def tolerance(self, name: str, truncates: bool) -> Tolerance:
        code = self.fusion.program.shared + self.fusion.body
        rounds = bool(re.search(r"\b(to|round|floor|ceil|trunc|sign)\(", code))
        keys = ("slack", "absolute", "row-slack")
        relative, absolute, of_row = (float(self.fusion.settings(key).get(name, 0)) for key in keys)
        return Tolerance(rounds or truncates, relative, absolute, name in self.fusion.notes("jumps"), of_row)

    def faults(self, results: Sequence[Tensor]) -> list[str]:
        found = []
        for output, got, exact, single in zip(self.fusion.outputs, results, self.exact, self.single, strict=True):
            target = got.clamp(self.range[0], self.range[1]) if self.range and got.shape == exact.shape else exact
            tolerance = self.tolerance(output.name, target.is_floating_point() and not got.is_floating_point())
            if why := disagreement(got, target, single, tolerance):
                found.append(f"{output.name} {why}")
        return found
