"""A traced model, as a list of operators without side effects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from fusec.view import DTYPE_NAMES

TYPE_NAMES: dict[torch.dtype, str] = {getattr(torch, name): dtype for dtype, name in DTYPE_NAMES.items()}


class ModuleCall(NamedTuple):
    key: str  # differs between two calls of one module
    path: str  # `layers.0.mlp`
    class_name: str


class Frame(NamedTuple):
    file: str
    line: int
    code: str


@dataclass(eq=False, repr=False)
class Value:
    op: str  # ATen's name without the overload; or "input", "weight", "literal" or "getitem"
    args: dict[str, Any]  # all of them, in the schema's order
    example: Any  # a fake tensor, a list of them, or a symbolic number
    calls: tuple[ModuleCall, ...] = ()  # outermost first, as `frames` is
    frames: tuple[Frame, ...] = ()
    target: Any = None  # the operator itself
    name: str = ""  # of an input or a weight
    tensor: Any = None  # of a weight

    def __getitem__(self, place: int | str) -> Any:
        return self.args[place] if isinstance(place, str) else list(self.args.values())[place]

    @property
    def operands(self) -> list["Value"]:
        return list(values_in(list(self.args.values())))

    @property
    def dtype(self) -> Any:
        return getattr(self.example, "dtype", None)

    @property
    def shape(self) -> list[Any]:
        """Numbers and SymPy's expressions, which can be compared without adding a guard."""
        return [formula(extent) for extent in self.example.shape]

    @property
    def rank(self) -> int:
        return getattr(self.example, "ndim", 0)

    def as_op(self, op: str, /, **args: Any) -> "Value":
        """Another way to compute the same value."""
        return replace(self, op=op, args=args)

    def converted(self, dtype: torch.dtype) -> "Value":
        return replace(self, op="to", args={"self": self}, example=self.example.to(dtype), name="", tensor=None)


def formula(number: Any) -> Any:
    return number.node.expr if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool) else number


def values_in(argument: Any) -> Iterator[Value]:
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from values_in(item)


def map_values(argument: Any, change: Callable[[Value], Any]) -> Any:
    if isinstance(argument, list | tuple):
        return [map_values(item, change) for item in argument]
    return change(argument) if isinstance(argument, Value) else argument


def is_op(argument: Any, *ops: str) -> bool:
    return isinstance(argument, Value) and argument.op in ops


class UnsupportedError(Exception):
    def __init__(self, value: Value, reason: str) -> None:
        self.value = value
        place = "".join(f'\n  File "{frame.file}", line {frame.line}\n    {frame.code}' for frame in value.frames[-3:])
        super().__init__(f"cannot export {value.target or value.name}: {reason}{place}")


@dataclass
class Model:
    title: str
    inputs: list[Value] = field(default_factory=list)
    weights: list[Value] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)  # each after its operands
    outputs: dict[str, Value] = field(default_factory=dict)
    updates: dict[Value, Value] = field(default_factory=dict)  # the last value of each input or weight that changes
    sizes: dict[Any, str] = field(default_factory=dict)  # the name of each of SymPy's symbols
    facts: list[Any] = field(default_factory=list)

    @property
    def results(self) -> list[Value]:
        return [*self.outputs.values(), *self.updates.values()]

    def rewrite(self, rule: Callable[[Value], Value]) -> None:
        """Puts what `rule` gives, which may be an operand or a tree of new values, in the place of each value."""
        replacements: dict[Value, Value] = {}
        placed = dict.fromkeys([*self.inputs, *self.weights])

        def place(value: Value) -> None:
            if value not in placed:
                for operand in value.operands:
                    place(operand)
                placed[value] = None

        def replaced(argument: Any) -> Any:
            return map_values(argument, lambda value: replacements.get(value, value))

        for value in self.values:
            value.args = {name: replaced(argument) for name, argument in value.args.items()}
            replacements[value] = rule(value)
            place(replacements[value])
        self.outputs = {name: replaced(value) for name, value in self.outputs.items()}
        self.updates = {changed: replaced(value) for changed, value in self.updates.items()}
        self.values = [value for value in placed if value.op not in ("input", "weight")]
        self.drop_unused()

    def drop_unused(self) -> None:
        used = {*self.results, *self.updates}
        for value in reversed(self.values):
            if value in used:
                used.update(value.operands)
        self.values = [value for value in self.values if value in used]
        self.weights = [weight for weight in self.weights if weight in used]

    def users(self) -> dict[Value, list[Value]]:
        users: dict[Value, list[Value]] = {value: [] for value in (*self.inputs, *self.weights, *self.values)}
        for value in self.values:
            for operand in value.operands:
                users[operand].append(value)
        return users
