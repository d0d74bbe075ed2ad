"""Finds the modules that become defs, and the runs of layers that become loops.

Each call of a module covers a stretch of the operators. Two calls are alike if their text is, with numbers for names.
A call that has its like becomes a def, and the others are written out where they are. Like calls in a row are a loop
if each reads only the results of the one before, values that all share, and weights that differ in a layer's number:

    h1 = Layer(h0, mask, layers.0.w)          for i in rolled(range(2)) {
    h2 = Layer(h1, mask, layers.1.w)    ->      h = Layer(h, mask, layers_w[i])
                                              }
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fusec.exporting.graph import Model, ModuleCall, Value
from fusec.exporting.spelling import Code, Speller

FEWEST_OPERATORS_IN_A_DEF = 3


@dataclass(eq=False)
class Call:
    module: ModuleCall
    items: list["Value | Call"]
    inputs: list[Value]  # the weights come last
    outputs: list[Value]
    sizes: list[str]
    form: tuple[object, ...] | None  # equal for like calls; None if it can be no def


@dataclass(eq=False)
class Loop:
    calls: list[Call]
    first: int  # the layer's number in the first call
    carried: dict[int, int]  # from an input's place to that of the previous call's output which it takes


class Layer(NamedTuple):
    stack: str  # the name without the number
    number: int


@dataclass
class Outline:
    items: list[Value | Call | Loop] = field(default_factory=list)
    layers: dict[Value, Layer] = field(default_factory=dict)  # of each weight that is stacked


def with_items_beside_tuples(values: Sequence[Value]) -> list[Value]:
    """A tuple is unpacked where it is made."""
    items: dict[Value, list[Value]] = {value: [] for value in values}
    for value in values:
        if value.op == "getitem":
            value.calls = value[0].calls
            items[value[0]].append(value)
    return [each for value in values if value.op != "getitem" for each in (value, *items[value])]


class CallFinder:
    def __init__(self, model: Model) -> None:
        self.model, self.users, self.results = model, model.users(), set(model.results)
        self.counts: Counter[object] = Counter()

    def items(self, values: Sequence[Value], depth: int) -> list[Value | Call]:
        items: list[Value | Call] = []
        for modules, group in itertools.groupby(values, lambda value: value.calls[depth : depth + 1]):
            inside = list(group)
            items += [self.call(modules[0], inside, depth + 1)] if modules else inside
        return items

    def call(self, module: ModuleCall, values: list[Value], depth: int) -> Call:
        inside = set(values)
        free = dict.fromkeys(operand for value in values for operand in value.operands if operand not in inside)
        inputs = sorted(free, key=lambda value: value.op == "weight")
        outputs = [value for value in values if value in self.results or not inside.issuperset(self.users[value])]
        number = {value: i for i, value in enumerate([*inputs, *values])}
        speller = Speller(self.model.sizes, lambda value: Code(f"v{number[value]}"))
        lines = tuple(
            (number[value[0]], value[1]) if value.op == "getitem" else speller.spell(value) for value in values
        )
        weights = sum(value.op == "weight" for value in inputs)
        form = (module.class_name, len(inputs), weights, lines, tuple(number[value] for value in outputs))
        items = self.items(values, depth)
        is_wrapper = len(items) == 1 and isinstance(items[0], Call) and items[0].form is not None
        may_be_def = len(values) >= FEWEST_OPERATORS_IN_A_DEF and (
            module.path.rpartition(".")[2].isdigit() or not is_wrapper
        )
        self.counts[form] += 1
        return Call(module, items, inputs, outputs, list(speller.used_sizes), form if may_be_def else None)

    def without_single_calls(self, items: Sequence[Value | Call]) -> Iterator[Value | Call]:
        for item in items:
            if isinstance(item, Call):
                item.items = list(self.without_single_calls(item.items))
                if item.form is None or self.counts[item.form] < 2:
                    yield from item.items
                    continue
            yield item


class LoopFinder:
    def __init__(self, model: Model, items: Sequence[Value | Call]) -> None:
        self.weights = {weight.name: weight for weight in model.weights if weight not in model.updates}
        self.layers: dict[Value, Layer] = {}
        self.readers: dict[Value, set[object]] = {value: {None} for value in model.results}
        for item in items:
            for operand in item.inputs if isinstance(item, Call) else item.operands:
                self.readers.setdefault(operand, set()).add(item)

    def stack_of(self, first: Value, second: Value) -> dict[Value, Layer]:
        """All layers of the weight of which these are two in a row. It is empty unless they can be stacked."""
        parts, others = first.name.split("."), second.name.split(".")
        differences = [i for i, (a, b) in enumerate(zip(parts, others, strict=False)) if a != b]
        if len(differences) != 1 or len(parts) == 1:
            return {}
        before, after = parts[: differences[0]], parts[differences[0] + 1 :]
        found = (self.weights.get(".".join([*before, str(i), *after])) for i in itertools.count())
        name = ".".join(before + after if before else ["layers", *after])
        stack = {weight: Layer(name, i) for i, weight in enumerate(itertools.takewhile(bool, found)) if weight}
        fits = first in stack and second in stack and stack[second].number == stack[first].number + 1
        fits = fits and all((weight.shape, weight.dtype) == (first.shape, first.dtype) for weight in stack)
        is_free = all(self.layers.get(weight, layer) == layer for weight, layer in stack.items())
        is_free = is_free and all(weight in stack for weight, layer in self.layers.items() if layer.stack == name)
        return stack if fits and is_free else {}

    def link(self, call: Value | Call, following: Value | Call) -> tuple[Loop, dict[Value, Layer]] | None:
        """The loop that these two would make."""
        if not (isinstance(call, Call) and isinstance(following, Call) and call.form == following.form):
            return None
        if any(self.readers[output] != {following} for output in call.outputs):
            return None
        layers: dict[Value, Layer] = {}
        carried, numbers = {}, set()
        for place, (old, new) in enumerate(zip(call.inputs, following.inputs, strict=True)):
            if new in call.outputs:
                carried[place] = call.outputs.index(new)
            elif old is not new:
                if not (stack := self.stack_of(old, new)):
                    return None
                layers |= stack
                numbers.add(stack[old].number)
        return (Loop([call, following], min(numbers, default=0), carried), layers) if len(numbers) <= 1 else None

    def continues(self, loop: Loop, step: Loop) -> bool:
        """Whether the step treats each input as the loop's first step does."""

        def varying(each: Loop) -> list[str | bool]:
            pairs = zip(each.calls[0].inputs, each.calls[1].inputs, strict=True)
            return [old is not new and (old not in self.layers or self.layers[old].stack) for old, new in pairs]

        return step.carried == loop.carried and varying(step) == varying(loop)

    def with_loops(self, items: Sequence[Value | Call]) -> list[Value | Call | Loop]:
        result: list[Value | Call | Loop] = list(items[:1])
        for previous, item in itertools.pairwise(items):
            step, layers = self.link(previous, item) or (None, {})
            last = result[-1]
            if step and isinstance(last, Loop) and self.continues(last, step):
                last.calls.append(step.calls[1])
            elif step and last is previous:
                self.layers |= layers
                result[-1] = step
            else:
                result.append(item)
        return result


def outline(model: Model) -> Outline:
    calls = CallFinder(model)
    items = list(calls.without_single_calls(calls.items(with_items_beside_tuples(model.values), 0)))
    loops = LoopFinder(model, items)
    return Outline(loops.with_loops(items), loops.layers)
