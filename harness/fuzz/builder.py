"""Grows a draft one statement at a time. Each is run at once, so the next can depend on its actual shape."""

import random
import string
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from harness.fuzz.draft import Draft, Effect, Input, Simulation, Statement, Unsuitable

TYPES = {
    "float": ["f32", "f32", "f32", "bf16", "bf16", "f16", "f16", "f64", "f8e4m3", "f8e5m2"],
    "int": ["i32", "i32", "i64", "i64", "i8", "u8", "i16", "u16", "u32"],
    "bool": ["bool"],
}
ANY, NUMBERS, FLOATS, INTEGERS = tuple(TYPES), ("float", "int"), ("float",), ("int",)


@dataclass
class Value:
    name: str
    shape: list[int]
    dtype: torch.dtype  # as computed
    is_exact: bool

    def __str__(self) -> str:
        return self.name

    @property
    def kind(self) -> str:
        return "float" if self.dtype.is_floating_point else "bool" if self.dtype == torch.bool else "int"

    @property
    def rank(self) -> int:
        return len(self.shape)


class Builder(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.suffix = str(seed)  # --bind reaches a whole file, so no two fusions share the name of a size
        self.draft = Draft(f"random{seed}")
        self.simulation = Simulation({})
        self.values: list[Value] = []

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def extent(self) -> int:
        small, even, odd = [2, 3, 4, 5, 6, 7], [8, 12, 16, 24, 32, 64, 128], [9, 17, 31, 33, 65, 127, 130]
        long = [257, 512, 1000, 1031, 2048, 4099, 8192, 20001, 40000]
        return self.choice(self.choices([[0], [1], small, even, odd, long], [2, 9, 38, 30, 14, 7])[0])

    def declare(self, stem: str, value: float) -> str:
        name = f"{stem}{self.suffix}"
        while name in self.draft.launches[0]:
            name = stem[0] + name
        self.draft.launches[0][name] = value
        self.simulation.define(name, value)
        return name

    def scalar(self, value: float) -> str:
        """A number in the source, or a parameter that holds it at the first launch."""
        if self.chance(0.7):
            return str(value) if value >= 0 else f"({value})"
        name = self.declare(self.choice("kmnpq"), value)
        self.draft.scalars[name] = self.choice(["f32", "f64"] if isinstance(value, float) else ["i32", "i64"])
        return name

    def size(self, extent: int) -> str:
        """An extent in a signature."""
        same = [name for name, value in self.draft.launches[0].items() if value == extent and name[0].isupper()]
        if same and self.chance(0.85):
            return self.choice(same)
        if self.chance(0.6 if extent == 1 else 0.15):
            return str(extent)
        factor = self.choice([1, 1, 1, 1, 2, 3, 8])
        if factor > 1 and extent % factor == 0:
            return f"{factor} * {self.declare(self.choice(string.ascii_uppercase), extent // factor)}"
        return self.declare(self.choice(string.ascii_uppercase), extent)

    def remember(self, name: str) -> Value:
        tensor = self.simulation.noisy[name]
        self.values.append(Value(name, list(tensor.shape), tensor.dtype, not self.simulation.errors[name]))
        return self.values[-1]

    def input(self, shape: Sequence[int], kind: str) -> Value:
        extents = [self.size(extent) for extent in shape]
        tensor = Input(f"x{len(self.values)}", self.choice(TYPES[kind]), extents, bool(shape) and self.chance(0.15))
        self.simulation.add_input(tensor)
        self.draft.inputs.append(tensor)
        return self.remember(tensor.name)

    def add(self, effect: Effect, text: str) -> Value:
        """`text` is an expression, or statements that call their result `$`."""
        name = f"v{len(self.values)}"
        statement = Statement(name, text.replace("$", name) if "$" in text else f"{name} = {text}", effect)
        self.simulation.add_statement(statement)
        self.draft.statements.append(statement)
        return self.remember(name)

    def pick(self, kinds: Sequence[str] = ANY, min_rank: int = 0, exact: bool = False) -> Value:
        """Mostly a recent value, so that programs are deep rather than wide."""
        fitting = [v for v in self.values if v.kind in kinds and v.rank >= min_rank and (v.is_exact or not exact)]
        if not fitting:
            raise Unsuitable("no operand")
        return fitting[-1] if self.chance(0.6) else self.choice(fitting)

    def partner(self, other: Value, kinds: Sequence[str], exact: bool = False) -> Value:
        """A value that broadcasts with `other`: an earlier one if there is one, or a new input."""

        def broadcasts(value: Value) -> bool:
            return all(a == b or 1 in (a, b) for a, b in zip(value.shape[::-1], other.shape[::-1], strict=False))

        fitting = [v for v in self.values if v.kind in kinds and broadcasts(v) and (v.is_exact or not exact)]
        if fitting and self.chance(0.6):
            return self.choice(fitting)
        shape = other.shape[self.choice([0, self.randint(0, other.rank)]) :]
        return self.input([1 if self.chance(0.15) else extent for extent in shape], self.choice(kinds))

    def like(self, other: Value, shape: Sequence[int]) -> Value:
        """A value of the given shape that is computed in `other`'s type."""
        fitting = [value for value in self.values if value.shape == list(shape) and value.dtype == other.dtype]
        value = self.choice(fitting) if fitting and self.chance(0.6) else self.input(shape, other.kind)
        if value.dtype != other.dtype:
            raise Unsuitable("another type")
        return value

    def dim(self, value: Value) -> int:
        return -1 if self.chance(0.3) else self.randrange(-value.rank, value.rank)

    def dims(self, value: Value) -> tuple[int, ...]:
        return tuple(self.sample(range(value.rank), self.randint(1, value.rank)))
