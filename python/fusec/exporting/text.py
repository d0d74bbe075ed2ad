"""Writes the file: its defs, and the fusion."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import torch

from fusec.exporting.blocks import Call, Loop, Outline
from fusec.exporting.graph import TYPE_NAMES, Model, Value
from fusec.exporting.naming import Names, fallback_name, python_names, spellings
from fusec.exporting.saving import Weight
from fusec.exporting.spelling import Code, Speller, Update, is_update

WIDTH = 120
MOST_OPERATORS_IN_A_STATEMENT = 8
SCALAR_TYPES: dict[type, str] = {bool: "bool", float: "f64"}
Item = Value | Call | Loop


def wrapped(line: str) -> Iterator[str]:
    """A long line is broken after a comma, where the fewest brackets are open."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    depths = list(itertools.accumulate((c in "([") - (c in ")]") for c in line))
    start, prefix = 0, ""
    while len(prefix) + len(line) - start > WIDTH:
        commas = [i for i in range(start, len(line) - 1) if line[i : i + 2] == ", " and depths[i] > 0]
        fitting = [i for i in commas if len(prefix) + i - start < WIDTH] or commas[:1]
        if not fitting:
            break
        end = max(fitting, key=lambda i: (i - start > WIDTH // 3, -depths[i], i))
        yield prefix + line[start : end + 1]
        start, prefix = end + 2, indent
    yield prefix + line[start:]


def assignment(targets: Sequence[str], code: Code | Update) -> list[str]:
    if isinstance(code, Update):
        return [f"{targets[0]} = {code.base}", f"{targets[0]}[{code.place}] = {code.value}"]
    return [f"{', '.join(targets)} = {code.text}"]


def is_tuple(value: Value) -> bool:
    return isinstance(value.example, list | tuple)


def declaration(speller: Speller, name: str, value: Value, layers: Sequence[int] = ()) -> str:
    if not isinstance(value.example, torch.Tensor):
        return f"{name}: {SCALAR_TYPES.get(type(value.example), 'i64')}"
    return f"{name}: {TYPE_NAMES[value.dtype]}[{speller.items([*layers, *value.example.shape])}]"


def signature_end(model: Model, speller: Speller, changed: Sequence[str]) -> str:
    outputs = [*(f"{name}: {TYPE_NAMES[value.dtype]}" for name, value in model.outputs.items()), *changed]
    fixed = [value for value in model.inputs if isinstance(value.example, int | float)]
    conditions = [
        *(f"{value.name} == {speller.text(value.example)}" for value in fixed),
        *map(speller.text, model.facts),
    ]
    facts = f" where {', '.join(conditions)}" if conditions else ""
    return f") -> ({', '.join(outputs)}){facts} {{"


def one_operator_per_line(model: Model) -> tuple[str, dict[int, Value]]:
    """For the compiler to check. Also gives the operator on each line, by its number."""
    names = Names([*model.outputs, *model.sizes.values(), *(value.name for value in model.inputs)])
    codes = {value: Code(value.name) for value in model.inputs}
    codes |= {value: Code(names.take(f"v{i}")) for i, value in enumerate([*model.weights, *model.values])}
    speller = Speller(model.sizes, codes.__getitem__)
    params = ", ".join(declaration(speller, codes[value].text, value) for value in (*model.inputs, *model.weights))
    for value in model.values:
        speller.check(value)
    lines = [f"fusion forward({params}{signature_end(model, speller, [codes[each].text for each in model.updates])}"]
    value_on_line = {}
    for value in model.values:
        if value.op == "getitem":
            statements = [f"{codes[value].text} = {codes[value[0]].text}_{value[1]}"]
        elif is_tuple(value):
            statements = assignment(
                unpacked([f"{codes[value].text}_{i}" for i in range(len(value.example))]), speller.spell(value)
            )
        else:
            statements = assignment([codes[value].text], speller.spell(value))
        if isinstance(value.example, torch.Tensor):  # a function of the same name may take other arguments
            statements.append(f"_ = stack([{codes[value].text}, zeros({speller.text(value.example.shape)})])")
        for statement in statements:
            lines.append(statement)
            value_on_line[len(lines)] = value
    lines += [f"{name} = {codes[value].text}" for name, value in model.outputs.items()]
    lines += [f"{codes[changed].text} = {codes[value].text}" for changed, value in model.updates.items()]
    return "\n".join([*lines, "}"]), value_on_line


def unpacked(names: list[str]) -> list[str]:
    return names if len(names) != 1 else [names[0], "*_"]


def reads_of(item: Item) -> list[Value]:
    if isinstance(item, Loop):
        return item.calls[0].inputs
    return item.inputs if isinstance(item, Call) else item.operands


class Body:
    """The statements of a def or of the fusion.

    A value with one reader is written inside that reader, unless Python gave it a name or the statement grows long.
    A name is bound again once its value has been read for the last time, as it was in Python.
    """

    def __init__(
        self,
        file: "File",
        items: Sequence[Item],
        results: Sequence[Value],
        given: Mapping[Value, str],
        reserved: Sequence[str],
    ) -> None:
        self.file, self.items = file, items
        self.codes = {value: Code(name) for value, name in given.items()}
        self.holders: dict[str, Value | None] = {name: value for value, name in given.items()}
        self.holders |= dict.fromkeys([*reserved, *file.model.sizes.values()])
        self.speller = Speller(file.model.sizes, self.refer)
        self.inlined = self.find_inlined(results)
        self.last_read = dict.fromkeys(results, len(items))
        for place, item in reversed(list(enumerate(items))):
            for operand in reads_of(item):
                read_at = self.last_read[item] if isinstance(item, Value) and item in self.inlined else place
                self.last_read[operand] = max(read_at, self.last_read.get(operand, 0))

    def find_inlined(self, results: Sequence[Value]) -> set[Value]:
        reads = Counter([*results, *(operand for item in self.items for operand in reads_of(item))])
        arguments = {operand for item in self.items if not isinstance(item, Value) for operand in reads_of(item)}
        operators: dict[Value, int] = {}
        inlined: set[Value] = set()
        for value in self.items:
            if not isinstance(value, Value):
                continue
            operands = sorted((each for each in value.operands if each in inlined), key=operators.__getitem__)
            while 1 + sum(map(operators.__getitem__, operands)) > MOST_OPERATORS_IN_A_STATEMENT:
                inlined.remove(operands.pop())
            operators[value] = 1 + sum(map(operators.__getitem__, operands))
            is_expression = not (is_tuple(value) or is_update(value) or value.op == "getitem")
            is_named = value in self.file.python_names and value not in results
            if is_expression and reads[value] == 1 and value not in arguments and not is_named:
                inlined.add(value)
        return inlined

    def refer(self, value: Value) -> Code:
        if value not in self.inlined:
            return self.codes[value]
        code = self.speller.spell(value)
        assert isinstance(code, Code)
        return code

    def bind(self, value: Value, place: int, wanted: str | None = None) -> str:
        def is_free(name: str) -> bool:
            holder = self.holders.get(name)
            return name not in self.holders or (holder is not None and self.last_read.get(holder, -1) <= place)

        name = next(filter(is_free, spellings(wanted or self.file.name_for(value))))
        self.holders[name], self.codes[value] = value, Code(name)
        return name

    def statements(self) -> Iterator[str]:
        for place, item in enumerate(self.items):
            if isinstance(item, Loop):
                yield from self.loop(item, place)
            elif isinstance(item, Call):
                call = self.call(item, [self.codes[value].text for value in item.inputs])
                yield from assignment([self.bind(value, place) for value in item.outputs], call)
            elif is_tuple(item):
                code = self.speller.spell(item)
                used = [
                    each for each in self.items if isinstance(each, Value) and each.op == "getitem" and each[0] is item
                ]
                names = {}
                for each in used:
                    if each[1] not in names:
                        names[each[1]] = self.bind(each, place)
                    self.codes[each] = Code(names[each[1]])
                yield from assignment(unpacked([names.get(i, "_") for i in range(len(item.example))]), code)
            elif item.op != "getitem" and item not in self.inlined:
                code = self.speller.spell(item)
                # An update's second statement still reads the operands.
                yield from assignment([self.bind(item, place - is_update(item))], code)

    def call(self, call: Call, arguments: Sequence[str]) -> Code:
        tensors = sum(value.op != "weight" for value in call.inputs)
        return Code(
            f"{self.file.def_for(call)}({', '.join([*arguments[:tensors], *call.sizes, *arguments[tensors:]])})"
        )

    def loop(self, loop: Loop, place: int) -> Iterator[str]:
        first, second, last = loop.calls[0], loop.calls[1], loop.calls[-1]
        arguments = [self.codes[value].text for value in first.inputs]
        counter = next(name for name in spellings("i") if name not in self.holders)
        self.holders[counter] = None
        targets = {}
        for i, (value, following) in enumerate(zip(first.inputs, second.inputs, strict=True)):
            if i in loop.carried:
                continue
            if value is not following:
                arguments[i] = f"{self.file.stacks[self.file.outline.layers[value].stack]}[{counter}]"
            self.last_read[value] = max(self.last_read[value], place + 1)
        for i, output in loop.carried.items():
            keeps_name = self.last_read[first.inputs[i]] <= place and self.holders.get(arguments[i]) is first.inputs[i]
            start = arguments[i]
            arguments[i] = targets[output] = self.bind(
                last.outputs[output], place - (not keeps_name), start if keeps_name else None
            )
            if arguments[i] != start:
                yield f"{arguments[i]} = {start}"
        start = f"{loop.first}, " if loop.first else ""
        yield f"for {counter} in rolled(range({start}{loop.first + len(loop.calls)})) {{"
        yield "  " + assignment([targets[i] for i in range(len(last.outputs))], self.call(first, arguments))[0]
        yield "}"
        del self.holders[counter]


class File:
    def __init__(self, model: Model, outline: Outline) -> None:
        self.model, self.outline = model, outline
        self.python_names = python_names(model)
        self.def_names = Names(["T", "mT"])
        self.defs: dict[object, tuple[str, list[str]]] = {}
        self.last_calls = {call.form: call for call in calls_in(outline.items)}
        for loop in (item for item in outline.items if isinstance(item, Loop)):
            for i, output in loop.carried.items():
                self.python_names[loop.calls[0].inputs[i]] = self.name_for(loop.calls[-1].outputs[output])
        self.stacks: dict[str, str] = {}  # the parameter's name for each
        self.weights: dict[str, Weight] = {}

    def name_for(self, value: Value) -> str:
        return value.name or self.python_names.get(value) or fallback_name(value)

    def def_for(self, call: Call) -> str:
        """The def is written from the last of its calls, whose inputs have the names that a loop gives them."""
        if call.form not in self.defs:
            call = self.last_calls[call.form]
            names = Names(self.model.sizes.values())
            given = {
                value: names.take(self.name_for(value).removeprefix(f"{call.module.path}.")) for value in call.inputs
            }
            body = Body(self, call.items, call.outputs, given, [])
            lines = [*body.statements(), f"return {body.speller.items(call.outputs)}"]
            name = self.def_names.take(
                call.module.class_name.lstrip("_")[:1].upper() + call.module.class_name.lstrip("_")[1:]
            )
            self.defs[call.form] = name, []
            self.defs[call.form][1].extend(
                [f"def {body.call(call, list(given.values())).text} {{", *indented(lines), "}"]
            )
        return self.defs[call.form][0]

    def declare_weights(self, names: Names, speller: Speller, given: dict[Value, str]) -> Iterator[str]:
        layers = self.outline.layers
        for weight in self.model.weights:
            layer = layers.get(weight)
            if layer is None:
                given[weight] = names.take(weight.name)
                self.weights[given[weight]] = Weight(tuple(weight.tensor.shape), [weight.tensor])
                yield declaration(speller, given[weight], weight)
                continue
            if layer.stack not in self.stacks:
                name = self.stacks[layer.stack] = names.take(layer.stack)
                pieces = sorted((each for each in layers if layers[each].stack == layer.stack), key=layers.__getitem__)
                self.weights[name] = Weight((len(pieces), *weight.tensor.shape), [each.tensor for each in pieces])
                yield declaration(speller, name, weight, [len(pieces)])
            given[weight] = f"{self.stacks[layer.stack]}[{layer.number}]"

    def fusion(self) -> list[str]:
        model = self.model
        given = {value: value.name for value in model.inputs}
        names = Names([*given.values(), *model.outputs, *model.sizes.values()])
        speller = Speller(model.sizes, lambda value: Code(given[value]))
        inputs = [declaration(speller, value.name, value) for value in model.inputs]
        weights = list(self.declare_weights(names, speller, given))
        body = Body(self, self.outline.items, model.results, given, sorted(names.taken))
        lines = [*body.statements(), *(f"{name} = {body.speller.text(value)}" for name, value in model.outputs.items())]
        changed = [given[value] for value in model.updates]
        if changed:
            lines.append(f"{', '.join(changed)} = {body.speller.items(model.updates.values())}")
        params = [f"    {param}," for param in inputs + weights]
        return ["fusion forward(", *params, signature_end(model, speller, changed), *indented(lines), "}"]


def indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def calls_in(items: Sequence[Item]) -> Iterator[Call]:
    for item in items:
        for call in item.calls if isinstance(item, Loop) else [item] if isinstance(item, Call) else []:
            yield call
            yield from calls_in(call.items)


def source_and_weights(model: Model, outline: Outline, weights_name: str) -> tuple[str, dict[str, Weight]]:
    file = File(model, outline)
    fusion = file.fusion()
    title = f"# {model.title}, exported from PyTorch. Its weights are in {weights_name}."
    parts = [[" ".join(title.split())], *(lines for _, lines in file.defs.values()), fusion]
    paragraphs = ["\n".join(piece for line in part for piece in wrapped(line)) for part in parts[1:]]
    return "\n\n".join([*parts[0], *paragraphs]) + "\n", file.weights
