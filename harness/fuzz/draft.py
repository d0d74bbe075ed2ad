"""A random fusion as data, which can be simulated, edited and printed."""

import enum
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from harness.program import PREDEFINED, Values
from harness.reference import Reference, loaded
from harness.syntax import compile_python, python_line, statements
from harness.torch_ops import DTYPES, store

HELPERS = "const HALF = 0.5\ndef blend(a, b, weight=HALF) { return a * weight + b, a - b }\n"
HELPERS += "def blend_into(a) { a *= -1 }\n"
MAX_ELEMENTS, MAX_RANK, MAX_MAGNITUDE, MAX_STEPS = 150_000, 5, 1e4, 600


class Unsuitable(Exception):
    """A statement is invalid at these sizes, or too ill-conditioned to compare."""


class Effect(enum.Enum):
    ROUNDS = enum.auto()  # two correct compilers may give slightly different floats
    MOVES = enum.auto()  # the result is exact if the operands are
    DECIDES = enum.auto()  # discontinuous, so the operands must be exact


@dataclass
class Input:
    name: str
    dtype: str
    shape: list[str]
    strided: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {'strided ' * self.strided}{self.dtype}[{', '.join(self.shape)}]"


@dataclass
class Statement:
    name: str
    text: str
    effect: Effect

    def mentions(self) -> list[str]:
        return [name for name in dict.fromkeys(re.findall(r"\b[xv]\d+\b", self.text)) if name != self.name]

    def operands(self) -> list[str]:
        return [name for name in self.mentions() if re.search(rf"\b{name}\b(?!\.size|\.shape)", self.text)]


@dataclass
class Output:
    name: str  # an input's name, if it is in place
    value: str
    type: str  # empty if it is in place


@dataclass
class Draft:
    name: str
    inputs: list[Input] = field(default_factory=list)
    scalars: dict[str, str] = field(default_factory=dict)  # each one's type
    statements: list[Statement] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    launches: list[Values] = field(default_factory=lambda: [{}])
    layouts: list[str] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)

    def prune(self) -> None:
        """Drops whatever no output needs."""
        needed = {name for output in self.outputs for name in (output.name, output.value)}
        for statement in reversed(self.statements):
            needed |= set(statement.mentions()) if statement.name in needed else set()
        self.statements = [statement for statement in self.statements if statement.name in needed]
        self.inputs = [tensor for tensor in self.inputs if tensor.name in needed]
        words = set(re.findall(r"\w+", " ".join([*map(str, self.inputs), *(s.text for s in self.statements)])))
        self.scalars = {name: dtype for name, dtype in self.scalars.items() if name in words}
        self.launches = [{name: value for name, value in v.items() if name in words} for v in self.launches]
        self.bound = [name for name in self.bound if name in words]


@functools.lru_cache(256)
def translate(text: str) -> CodeType:
    return compile_python("".join(python_line(*statement) for statement in statements(text)), "<random>")


def magnitude(x: Tensor) -> float:
    return float(x.double().nan_to_num(0, 0, 0).abs().max()) if x.numel() else 0.0


def few_steps(items: Sequence[Any]) -> Sequence[Any]:
    if len(items) > MAX_STEPS:
        raise Unsuitable("too many steps")
    return items


class Simulation:
    """Runs statements twice: exactly, and in f32 with a little noise after each rounding.

    The distance between the two runs tells how far a correct kernel may stray, however the program is conditioned.
    """

    def __init__(self, values: Values) -> None:
        self.clean = PREDEFINED | Reference(torch.float64, "cpu").scope() | values
        self.noisy = PREDEFINED | Reference(torch.float32, "cpu").scope() | values
        for scope in (self.clean, self.noisy):
            scope["fn_range"] = lambda *bounds: few_steps(range(*bounds))
            scope["fn_enumerate"] = lambda items: enumerate(few_steps(items))
        self.errors: dict[str, float] = {}  # 0 for a value whose bits are certain
        self.random = torch.Generator().manual_seed(0)
        self.execute(HELPERS)

    def define(self, name: str, value: float) -> None:
        self.clean[name] = self.noisy[name] = value

    def execute(self, text: str) -> None:
        try:
            for scope, real in ((self.clean, torch.float64), (self.noisy, torch.float32)):
                torch.set_default_dtype(real)
                exec(translate(text), scope)
        except (RuntimeError, ValueError, IndexError, ZeroDivisionError) as error:
            raise Unsuitable(str(error)) from None
        finally:
            torch.set_default_dtype(torch.float32)

    def add_input(self, tensor: Input) -> None:
        shape, dtype = [eval(extent, self.clean) for extent in tensor.shape], DTYPES[tensor.dtype]
        if torch.Size(shape).numel() > MAX_ELEMENTS:
            raise Unsuitable("too large")
        normal = torch.randn(shape, generator=self.random)
        data = store(
            normal if dtype.is_floating_point else normal > 0 if dtype == torch.bool else (normal * 50).long(), dtype
        )
        self.clean[tensor.name] = loaded(data, torch.float64)
        self.noisy[tensor.name] = loaded(data, torch.float32)
        self.errors[tensor.name] = 0

    def add_statement(self, statement: Statement) -> None:
        operands = statement.operands()
        operands_are_exact = not any(self.errors[name] for name in operands)
        if statement.effect == Effect.DECIDES and not operands_are_exact:
            raise Unsuitable("decides on an inexact value")
        self.execute(statement.text)
        clean, noisy = self.clean[statement.name], self.noisy[statement.name]
        if clean.numel() > MAX_ELEMENTS or clean.dim() > MAX_RANK:
            raise Unsuitable("too large")
        agree = bool(((clean == noisy) | (clean.isnan() & noisy.isnan())).all())
        if not clean.is_floating_point() and not agree:
            raise Unsuitable("depends on rounding")
        is_exact = not clean.is_floating_point() or (statement.effect != Effect.ROUNDS and operands_are_exact and agree)
        self.errors[statement.name] = 0 if is_exact else self.disturb(statement.name, operands)

    def disturb(self, name: str, operands: Sequence[str]) -> float:
        clean, noisy = self.clean[name], self.noisy[name]
        largest = max(1, *(magnitude(self.clean[other]) for other in [name, *operands]))
        if largest > MAX_MAGNITUDE or clean.isinf().any() or not torch.equal(clean.isnan(), noisy.isnan()):
            raise Unsuitable("out of range")
        self.noisy[name] = noisy + 2e-6 * largest * torch.randn(noisy.shape, generator=self.random).sign()
        error = magnitude(self.noisy[name] - clean) + 2e-6 * largest
        if error > 1e-3 * max(1, magnitude(clean)):
            raise Unsuitable("ill-conditioned")
        return error


def output_errors(draft: Draft, values: Values) -> list[float]:
    simulation = Simulation(values)
    for tensor in draft.inputs:
        simulation.add_input(tensor)
    for statement in draft.statements:
        simulation.add_statement(statement)
    types = {tensor.name: tensor.dtype for tensor in draft.inputs}
    for output in draft.outputs:
        dtype = DTYPES[types.get(output.name) or output.type.split()[-1]]
        if simulation.errors[output.value] and not dtype.is_floating_point:
            raise Unsuitable("truncates an inexact value")
        if output.name in types and simulation.clean[output.name].shape != simulation.clean[output.value].shape:
            raise Unsuitable("changes the shape of a tensor in place")
    return [simulation.errors[output.value] for output in draft.outputs]


def print_fusion(draft: Draft) -> str:
    errors = zip(*(output_errors(draft, values) for values in draft.launches), strict=True)
    allowed = [f"{o.name}={4 * max(e):.1e}" for o, e in zip(draft.outputs, errors, strict=True) if max(e)]
    lines = [" ".join(["# check:", *(f"{k}={v}" for k, v in values.items())]) for values in draft.launches]
    lines += [f"# layout: {layout}" for layout in draft.layouts]
    lines += [f"# absolute: {' '.join(allowed)}"] if allowed else []
    lines += [f"# flags: --bind {name}={draft.launches[0][name]}" for name in draft.bound]
    params = [*map(str, draft.inputs), *(f"{name}: {dtype}" for name, dtype in draft.scalars.items())]
    outputs = [f"{output.name}: {output.type}" if output.type else output.name for output in draft.outputs]
    lines += [f"fusion {draft.name}({', '.join(params)}) -> ({', '.join(outputs)}) {{"]
    lines += [f"  {statement.text}" for statement in draft.statements]
    lines += [f"  {output.name} = {output.value}" for output in draft.outputs]
    return "\n".join([*lines, "}", ""])


def print_file(drafts: Sequence[Draft], flags: Sequence[str]) -> str:
    fusions = "\n".join(map(print_fusion, drafts))
    return "".join(f"# flags: {flag}\n" for flag in flags) + HELPERS * ("blend" in fusions) + fusions
