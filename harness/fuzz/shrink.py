"""Makes a failing draft as small as it can be while it still fails."""

import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from harness.fuzz.draft import Draft, Effect, Input, Output, Simulation, Statement, Unsuitable, print_file
from harness.torch_ops import DTYPES

Case = tuple[Draft, list[str]]  # with its flags
SECONDS = 90


def values_as_inputs(draft: Draft) -> dict[str, Input]:
    """Each computed value as a parameter of the same shape and type."""
    simulation = Simulation(draft.launches[0])
    for tensor in draft.inputs:
        simulation.add_input(tensor)
    names = {dtype: name for name, dtype in DTYPES.items()}
    inputs = {}
    for statement in draft.statements:
        simulation.add_statement(statement)
        value = simulation.noisy[statement.name]
        inputs[statement.name] = Input(statement.name, names[value.dtype], [str(extent) for extent in value.shape])
    return inputs


def simpler_drafts(draft: Draft) -> Iterator[Draft]:
    """The boldest cuts come first."""
    yield from (replace(draft, outputs=[output]) for output in draft.outputs)
    yield from (replace(draft, launches=[values]) for values in draft.launches)
    yield from (replace(draft, layouts=[layout]) for layout in draft.layouts)
    inputs = values_as_inputs(draft)
    for name in list(inputs)[:-1]:
        yield replace(draft, outputs=[Output("y0", name, inputs[name].dtype)])
    for statement in reversed(draft.statements):
        others = [other for other in draft.statements if other is not statement]
        yield replace(draft, inputs=[*draft.inputs, inputs[statement.name]], statements=others)
        for operand in statement.operands():
            bypass = Statement(statement.name, f"{statement.name} = {operand}", Effect.MOVES)
            if inputs.get(operand, inputs[statement.name]).dtype == inputs[statement.name].dtype:
                yield replace(draft, statements=[bypass if s is statement else s for s in draft.statements])
    yield replace(draft, bound=[])
    yield replace(draft, inputs=[replace(tensor, strided=False) for tensor in draft.inputs])
    first = draft.launches[0]
    for large in sorted({value for name, value in first.items() if name not in draft.scalars and value > 3}):
        for small in (3, large // 2):
            yield replace(draft, launches=[{name: small if v == large else v for name, v in first.items()}])


def simpler_cases(draft: Draft, flags: list[str]) -> Iterator[Case]:
    for flag in flags:
        yield draft, [other for other in flags if other != flag]
    for simpler in map(copy.copy, simpler_drafts(draft)):
        simpler.prune()
        yield simpler, flags


def shrink(case: Case, fails: Callable[[str], bool]) -> str:
    """The text of a smaller program for which `fails` still holds."""
    smallest, deadline = print_file([case[0]], case[1]), time.monotonic() + SECONDS
    tried, queue = {smallest}, simpler_cases(*case)
    while time.monotonic() < deadline and (simpler := next(queue, None)):
        try:
            text = print_file([simpler[0]], simpler[1])
        except Unsuitable:
            continue
        if text not in tried and fails(text):
            smallest, queue = text, simpler_cases(*simpler)
        tried.add(text)
    return smallest
