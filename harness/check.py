"""Holds a program to its `# check:`, `# refuse:` and `# launches:` notes. Each function returns the faults it found."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

import torch

from harness.accuracy import Expected, make_inputs
from harness.launcher import Launcher, Pointer
from harness.memory import Placed, poisoned_fences
from harness.program import Fusion, Param, Program, Values
from harness.toolchain import Failure, Toolchain
from harness.torch_ops import DTYPES

LARGE = 200_000  # elements; the emulator is too slow to misalign each tensor of such a launch in turn


def check_launch(fusion: Fusion, library: Path, values: Values, layout: str, device: str) -> list[str]:
    def place(param: Param, shape: Sequence[int]) -> Placed:
        own = "misaligned" if layout == f"only {param.name} misaligned" else layout
        is_shared = own == "expanded" and param in fusion.outputs
        return Placed(shape, DTYPES[param.dtype], device, "aligned" if is_shared else own, param.strided)

    launcher = Launcher(fusion, library, values)
    shapes, workspace_bytes = launcher.query()
    placed = {param.name: place(param, fusion.shape(param, values)) for param in fusion.tensors}
    for tensor, value in zip(placed.values(), make_inputs(fusion, values, device), strict=True):
        tensor.fill(value)
    expected = Expected(fusion, values, [tensor.value() for tensor in placed.values()], device)
    before = {p.name: placed[p.name].bytes.clone() for p in fusion.tensors if p not in fusion.outputs}
    placed |= {output.name: place(output, shape) for output, shape in zip(fusion.fresh_outputs, shapes, strict=True)}
    pointers = {name: tensor.pointer() for name, tensor in placed.items()}
    workspace = placed["the workspace"] = Placed([workspace_bytes], torch.uint8, device, "aligned", False)
    with poisoned_fences(placed.values()):
        launcher.prepare(pointers, workspace.pointer().address)()
    faults = expected.faults([placed[output.name].value() for output in fusion.outputs])
    faults += [f"wrote outside {name}" for name, tensor in placed.items() if not tensor.fences_hold()]
    return faults + [f"changed {name}" for name, old in before.items() if not torch.equal(old, placed[name].bytes)]


def layouts_to_try(fusion: Fusion, values: Values, is_first: bool) -> list[str]:
    if chosen := fusion.notes("layout"):
        return chosen
    tensors = fusion.tensors + fusion.fresh_outputs
    layouts = ["aligned", "misaligned"] + (["reversed", "expanded"] if any(p.strided for p in tensors) else [])
    if is_first and all(torch.Size(fusion.shape(param, values)).numel() < LARGE for param in fusion.tensors):
        layouts += [f"only {param.name} misaligned" for param in tensors if param.shape != []]
    return layouts


def check_launches(fusion: Fusion, library: Path, launches: Sequence[Values], device: str) -> list[str]:
    faults = []
    for values in launches:
        for layout in layouts_to_try(fusion, values, values is launches[0]):
            try:
                found = check_launch(fusion, library, values, layout, device)
            except Failure as failure:
                found = [str(failure)]
            faults += [f"{fusion.name} {values} {layout}: {fault}" for fault in found]
    return faults


def check_refusals(fusion: Fusion, library: Path, device: str) -> list[str]:
    faults = []
    spare = Placed([1 << 20], torch.uint8, device, "aligned", False)
    address = spare.pointer().address
    pointers = {param.name: Pointer(address, [0] * 16) for param in fusion.tensors + fusion.fresh_outputs}
    for values in fusion.launches("refuse"):
        launcher = Launcher(fusion, library, values)
        for name, call in (("query", launcher.query), ("launch", launcher.prepare(pointers, address))):
            with contextlib.suppress(Failure):
                call()
                faults.append(f"{fusion.name} {values}: {name} did not refuse these sizes")
    return faults


def check_launch_count(fusion: Fusion, source: Path) -> list[str]:
    faults = []
    for limit in fusion.notes("launches"):
        entries = json.loads(source.with_suffix(".json").read_text())["fusions"]
        variants = [variant for entry in entries if entry["name"] == fusion.name for variant in entry["variants"]]
        if (most := max(len(variant["launches"]) for variant in variants)) > int(limit):
            faults.append(f"{fusion.name} takes {most} launches, not {limit}")
    return faults


def bound_flags(program: Program) -> list[str]:
    """For a second build, specialised to the first check. Only a lone fusion's sizes are its own to bind."""
    if len(program.fusions) != 1 or "--bind" in program.flags:
        return []
    return program.fusions[0].bind_flags(program.fusions[0].launches("check")[0])


def check_program(toolchain: Toolchain, program: Program, also_bound: bool = True) -> list[str]:
    if unchecked := [fusion.name for fusion in program.fusions if not fusion.launches("check")]:
        return [f"{name} has no `# check:` line" for name in unchecked]
    faults, device = [], toolchain.device
    try:
        source = toolchain.emit(program)
        library = toolchain.build(source)
        for fusion in program.fusions:
            faults += check_launches(fusion, library, fusion.launches("check"), device)
            faults += check_refusals(fusion, library, device) + check_launch_count(fusion, source)
        if also_bound and (flags := bound_flags(program)):
            fusion, library = program.fusions[0], toolchain.build(toolchain.emit(program, flags))
            found = check_launches(fusion, library, fusion.launches("check")[:1], device)
            faults += [f"with --bind, {fault}" for fault in found]
    except Failure as failure:
        faults.append(str(failure))
    return faults
