"""Checks the gradients of random programs against PyTorch's. The same seed gives the same programs."""

import dataclasses
import itertools
import random
import re
import sys
import warnings
from pathlib import Path

import torch

from harness.accuracy import make_inputs
from harness.fuzz import campaign
from harness.fuzz.draft import HELPERS, Draft, Effect, Simulation, Unsuitable, magnitude, print_fusion
from harness.fuzz.generate import generate
from harness.grad_reference import evaluate
from harness.program import Program

BATCH = 20  # fusions per file, since starting the C++ compiler costs as much as a small fusion
# Uneven, exact in every float type, and of the shape of any tensor.
WEIGHTS = "def weights(v, step) { return (arange(v.numel()) * step % 13 - 6).view(v.shape) / 4 }\n"


def listed(names: list[str]) -> str:
    return f"({', '.join(names)},)"


def gradient_statements(draft: Draft, choose: random.Random) -> tuple[list[str], list[str]]:
    """Statements that differentiate the draft's outputs, once or twice, and the names of their results."""
    simulation = Simulation(draft.launches[0])
    for tensor in draft.inputs:
        simulation.add_input(tensor)
    for statement in draft.statements:
        simulation.add_statement(statement)
    floats = {name for name in simulation.errors if simulation.clean[name].is_floating_point()}
    outputs = [output.value for output in draft.outputs if output.value in floats]
    inputs = [tensor.name for tensor in draft.inputs if tensor.name in floats]
    if not outputs or not inputs:
        raise Unsuitable("nothing to differentiate")
    # The reference copies in some places where PyTorch gives the same tensor, so those are not asked for.
    computed = [s.name for s in draft.statements if s.effect == Effect.ROUNDS and not re.search(r"float|\$|;", s.text)]
    inputs = choose.sample(inputs, min(len(inputs), 3))
    between = [name for name in computed[:-1] if name in floats and choose.random() < 0.1][:1]
    lines, names = [], outputs
    for order in range(1, 3 if choose.random() < 0.2 else 2):
        given = [f"weights({name}, {choose.choice([3, 5, 7])})" for name in names]
        wanted = inputs + between if order == 1 else inputs  # the language has no second derivative by those
        results = [f"g{order}_{name}" for name in wanted]
        lines.append(f"{', '.join(results)}, = grad({listed(names)}, {listed(wanted)}, {listed(given)})")
        names = results
    return lines, names


def tolerances(text: str, names: list[str]) -> list[float]:
    """How far each gradient may be off: a few times what f32 costs PyTorch, and a share of the largest."""
    [fusion] = Program(Path("random.fus"), text=HELPERS + WEIGHTS + text).fusions
    rounds_gradients = bool(re.search(r"@|linear\(", text))
    allowed = [0.0] * len(names)
    for values in fusion.launches("check"):
        inputs = make_inputs(fusion, values, "cpu")
        try:
            exact, single = (evaluate(fusion, values, inputs, real, "cpu") for real in (torch.float64, torch.float32))
        except RuntimeError as refusal:
            raise Unsuitable(str(refusal)) from None
        largest = max(1, *map(magnitude, exact[: len(names)]))
        for i in range(len(names)):
            error = magnitude(single[i] - exact[i])
            # PyTorch spreads a NaN from a branch that is not taken, which the language need not do.
            if not exact[i].isfinite().all() or not single[i].isfinite().all() or error > 1e-3 * largest:
                raise Unsuitable("ill-conditioned")
            allowed[i] = max(allowed[i], 4 * error + largest * (2**-7 if rounds_gradients else 2e-5))
    return allowed


def differentiated(draft: Draft, choose: random.Random) -> str:
    draft = dataclasses.replace(draft, launches=draft.launches[:2], layouts=[choose.choice(draft.layouts[:2])])
    draft.layouts = ["misaligned" if draft.layouts == ["expanded"] else draft.layouts[0]]
    statements, names = gradient_statements(draft, choose)
    lines = print_fusion(draft).splitlines()
    header, ending = next(i for i, line in enumerate(lines) if line.startswith("fusion")), -1 - len(draft.outputs)
    params, outputs = lines[header].split(" -> (")
    gradients = ", ".join(f"{name}: f32" for name in names)
    keeps_outputs = choose.random() < 0.3
    lines[header] = f"{params} -> ({gradients}{', ' + outputs if keeps_outputs else ') {'}"
    lines[ending:] = [*(f"  {line}" for line in statements), *(lines[ending:] if keeps_outputs else ["}"])]
    text = "\n".join([*lines, ""])
    allowed = [f"{name}={most:.1e}" for name, most in zip(names, tolerances(text, names), strict=True)]
    return f"# absolute: {' '.join(allowed)}\n{text}"


def random_fusion(seed: int) -> str:
    """Not every random program has a gradient worth comparing, so this takes the first of a series that does."""
    for attempt in itertools.count():
        try:
            text = differentiated(generate(seed + attempt * 10**7), random.Random(seed))
            return re.sub(r"fusion random\d+", f"fusion random{seed}", text)
        except Unsuitable:
            continue
    raise AssertionError


def random_file(seeds: range) -> str:
    return HELPERS + WEIGHTS + "\n".join(map(random_fusion, seeds))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*(degrees of freedom|non-contiguous)")
    sys.exit(campaign.run("gradients", random_file, BATCH))
