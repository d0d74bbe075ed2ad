"""Checks and times one row's contestants. All use of the GPU starts here, in a process of its own."""

import math
import signal
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from bench.clock import CALLS, Contestant, microseconds
from bench.peers import PEERS
from bench.rows import Row
from harness.accuracy import Expected, make_inputs
from harness.launcher import Launcher, pointer_to
from harness.memory import bits
from harness.program import Values
from harness.torch_ops import DTYPES

PAST_L2 = 200e6


def describe_card() -> Values:
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    copy = microseconds({"copy": lambda _: target.copy_(source)}, 1)["copy"]
    return {
        "card": torch.cuda.get_device_name(),
        "copy_gb_s": round(2 * source.nbytes / copy / 1000),
        "versions": f"CUDA {torch.version.cuda}, torch {torch.__version__}",
    }


class Entrant:
    """One build of a row's fusion, with its own outputs and workspace."""

    def __init__(self, row: Row, library: Path, sets: Sequence[Sequence[Tensor]]) -> None:
        self.fusion, self.sets = row.fusion, sets
        self.launcher = Launcher(row.fusion, library, row.values)
        shapes, workspace_bytes = self.launcher.query()
        fresh = zip(row.fusion.fresh_outputs, shapes, strict=True)
        self.outputs = {o.name: torch.empty(shape, dtype=DTYPES[o.dtype], device="cuda") for o, shape in fresh}
        self.workspace = torch.full((workspace_bytes,), 0xFF, dtype=torch.uint8, device="cuda")

    def launch(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        tensors = {param.name: x for param, x in zip(self.fusion.tensors, inputs, strict=True)} | self.outputs
        pointers = {name: pointer_to(tensor) for name, tensor in tensors.items()}
        self.launcher.prepare(pointers, self.workspace.data_ptr(), torch.cuda.current_stream().cuda_stream)()
        return [tensors[output.name] for output in self.fusion.outputs]

    def __call__(self, number: int) -> None:
        self.launch(self.sets[number])

    def results(self) -> list[Tensor]:
        for output in self.outputs.values():
            bits(output).fill_(-1)
        return [result.clone() for result in self.launch([x.clone() for x in self.sets[0]])]


def roughly_equal(a: Tensor, b: Tensor) -> bool:
    """Loose enough for any two orders of summation, and tight enough to see a wrong index."""
    step = 2 * torch.finfo(a.dtype).eps if a.is_floating_point() else 0
    a, b = a.float(), b.float()
    close = torch.isclose(a, b, rtol=step + 1e-3, atol=1e-2 * float(b.nan_to_num(0, 0, 0).abs().mean()), equal_nan=True)
    return bool((~close).sum() <= 0.002 * a.numel())


def find_faults(row: Row, entrants: dict[str, Entrant], inputs: Sequence[Tensor], exactly: bool) -> list[str]:
    """Holds each build to the reference, or only to the first build. Each must also repeat its own bits."""
    expected = Expected(row.fusion, row.values, inputs, "cuda") if exactly else None
    faults: list[str] = []
    first = None
    for name, entrant in entrants.items():
        results = entrant.results()
        first = first or results
        if not all(torch.equal(bits(a), bits(b)) for a, b in zip(results, entrant.results(), strict=True)):
            faults.append(f"{name}: two runs gave different bits")
        if expected:
            faults += [f"{name}: {fault}" for fault in expected.faults(results)]
        elif not all(map(roughly_equal, results, first)):
            faults.append(f"{name}: differs from {next(iter(entrants))}")
    return faults


def noted_traffic(row: Row) -> int | None:
    notes = row.fusion.notes("traffic")
    return int(row.fusion.evaluate(notes[0], row.values)) if notes else None


def traffic(row: Row, entrant: Entrant) -> int:
    """The bytes that must cross the memory bus: each input and each output once."""
    return noted_traffic(row) or sum(x.nbytes for x in [*entrant.sets[0], *entrant.results()])


def more_input_sets(row: Row, first: Sequence[Tensor]) -> list[list[Tensor]]:
    """Enough of them to defeat the L2 cache, except for small rows, whose inputs are cached in real use too."""
    touched = min(sum(x.nbytes for x in first), noted_traffic(row) or math.inf)
    count = 1 if row.kind == "small" else min(CALLS, math.ceil(PAST_L2 / touched))
    return [make_inputs(row.fusion, row.values, "cuda", seed) for seed in range(1, count)]


def time_peers(row: Row, peers: Sequence[str], sets: list[list[Tensor]]) -> Values:
    times: Values = {}
    for name in peers:
        try:
            times |= microseconds({name: PEERS[name](row.fusion, row.values, sets, "cuda")}, len(sets))
        except Exception as error:
            print(f"no time for {name} on {row.label}: {str(error)[:200]}", flush=True)
    return times


def measure(row: Row, libraries: dict[str, Path], peers: Sequence[str], exactly: bool) -> tuple[Values, list[str]]:
    """The row's bytes and each contestant's microseconds, and the faults found on the way."""
    signal.alarm(600 if peers else 60)
    sets = [make_inputs(row.fusion, row.values, "cuda")]
    # Candidates that compiled to the same code share a library, which is measured once, under its first name.
    names = {library: name for name, library in reversed(libraries.items())}
    entrants = {name: Entrant(row, library, sets) for name, library in libraries.items() if names[library] == name}
    faults = find_faults(row, entrants, sets[0], exactly)
    sets += more_input_sets(row, sets[0])  # only now that the reference has given its memory back
    result: Values = {"kind": row.kind, "bytes": traffic(row, next(iter(entrants.values())))}
    result["flops"] = sum(row.fusion.evaluate(note, row.values) for note in row.fusion.notes("flops"))
    contestants: dict[str, Contestant] = {**entrants}
    times = microseconds(contestants, len(sets))
    result |= {name: times[names[library]] for name, library in libraries.items()} | time_peers(row, peers, sets)
    signal.alarm(0)
    return result, faults
