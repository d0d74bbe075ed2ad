"""From a seed to a whole fusion: its statements, outputs, launches and bound sizes."""

import contextlib
import random
import re
import resource
from collections.abc import Iterator
from pathlib import Path

from harness.fuzz import loops, steps, updates
from harness.fuzz.builder import TYPES, Builder, Value
from harness.fuzz.draft import Draft, Output, Unsuitable, output_errors
from harness.program import Values
from harness.toolchain import run

MOST_BYTES = 2**31
WEIGHTS = steps.WEIGHTS | updates.WEIGHTS | loops.WEIGHTS


def grow(g: Builder) -> None:
    while not g.values:
        with contextlib.suppress(Unsuitable):
            shape = [g.extent() for _ in range(g.choice([1, 2, 2, 2, 3, 3, 4]))]
            g.input(shape, g.choice(["float"] * 5 + ["int"]))
    length = g.choice([2, 3, 4, 6, 8, 12])
    while len(g.draft.statements) < length:
        with contextlib.suppress(Unsuitable):
            g.choices(list(WEIGHTS), list(WEIGHTS.values()))[0](g)


def choose_output(g: Builder, value: Value) -> Output:
    taken = {output.name for output in g.draft.outputs}
    alike = [v.name for v in g.values if v.name[0] == "x" and (v.shape, v.kind) == (value.shape, value.kind)]
    free = [name for name in alike if name not in taken]
    assigned = [name for name in free for s in g.draft.statements if s.text.startswith(f"{value} = {name}.")]
    if free and g.chance(0.8 if assigned else 0.35):
        return Output(g.choice(assigned or free), value.name, "")
    kind = g.choice(list(TYPES)) if value.is_exact and g.chance(0.15) else value.kind
    is_strided = value.rank > 0 and g.chance(0.08)
    return Output(f"y{len(taken)}", value.name, "strided " * is_strided + g.choice(TYPES[kind]))


def other_launch(g: Builder) -> Values:
    """Sizes that were equal mostly stay equal, or else the program would seldom be valid."""
    first = g.draft.launches[0]
    changed = {value: g.extent() if g.chance(0.6) else int(value) for value in first.values()}

    def vary(name: str, value: int) -> int:
        if name in g.draft.bound or g.draft.scalars.get(name) in ("f32", "f64"):
            return value
        if name in g.draft.scalars:
            return value + g.choice([0, 0, 1, 2])
        return 1 if g.chance(0.05) else changed[value]

    return {name: vary(name, value) for name, value in first.items()}


@contextlib.contextmanager
def bounded_memory() -> Iterator[None]:
    """A statement's size shows only once it has run. This makes a huge one fail, before it exhausts the machine."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@bounded_memory()
def generate(seed: int) -> Draft:
    g = Builder(seed)
    draft = g.draft
    grow(g)
    used = {name for statement in draft.statements for name in statement.operands()}
    computed = [value for value in g.values if value.name[0] == "v"]
    for value in [value for value in computed if value.name not in used or g.chance(0.1)][-4:]:
        draft.outputs.append(choose_output(g, value))
    draft.prune()
    share = g.choice([0, 0, 0.5, 1])
    draft.bound = [name for name, value in draft.launches[0].items() if isinstance(value, int) and g.chance(share)]
    draft.layouts = ["aligned", g.choice(["misaligned", "misaligned", "reversed", "expanded"])]
    launches: list[Values] = []
    for values in [draft.launches[0], *(other_launch(g) for _ in range(4))]:
        with contextlib.suppress(Unsuitable):
            if len(launches) < 3 and values not in launches:
                output_errors(draft, values)
                launches.append(values)
    if draft.launches[0] not in launches:  # on other data, a marginal statement may prove ill-conditioned
        return generate(seed + 2**32)
    draft.launches = launches
    return draft


def read_knobs(fusec: Path) -> dict[str, list[str]]:
    listing = run(fusec, "--schedule", "help")
    return {name: values.split("|") for name, values in re.findall(r"^\s*([\w-]+)=([\d|]+)", listing, re.M)}


def choose_flags(seed: int, knobs: dict[str, list[str]]) -> list[str]:
    """For a whole file: often none, and otherwise forced schedules or an older GPU."""
    choose = random.Random(seed)
    forced = choose.sample(sorted(knobs), min(len(knobs), choose.choice([0, 0, 1, 2, 3])))
    flags = [f"--schedule {name}={choose.choice(knobs[name])}" for name in forced]
    return flags + ["--arch sm_80"] * (choose.random() < 0.15)
