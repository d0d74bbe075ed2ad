"""Runs fusec on a row, and reads what `--dump-after layout` says of the variant that the row launches."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.rows import Row
from harness.program import Values
from harness.toolchain import ROOT

sys.path.insert(0, str(ROOT / "examples/manifest_host"))

from expressions import Scope, evaluate

ALIGNED = 1 << 20
PROPOSAL = re.compile(r" *([*-]) (.*?): [^|]*\|(.*)")


@dataclass
class Proposal:
    name: str
    is_chosen: bool
    counts: list[list[float]]  # for each typical size, in the order of src/target/work.def


@dataclass
class Compiled:
    fusion: Values  # its manifest, with the launched variant alone
    source: str
    regions: dict[str, list[Proposal]]  # by number, in the order of the launches

    @property
    def chosen(self) -> dict[str, str]:
        return {number: p.name for number, proposals in self.regions.items() for p in proposals if p.is_chosen}


def launch_values(row: Row, addresses: Values) -> Values:
    """What the manifest's expressions may mention. Strided tensors are contiguous."""
    values = row.values | addresses
    for param in row.fusion.tensors:
        strides = [1]
        for extent in reversed(row.fusion.shape(param, row.values)[1:]):
            strides.insert(0, strides[0] * extent)
        values[f"{param.name}.stride"] = strides
    return values


def read_regions(variant: str) -> dict[str, list[Proposal]]:
    regions: dict[str, list[Proposal]] = {}
    for line in variant.splitlines():
        if line.startswith("  region "):
            proposals = regions[line.split()[1]] = []
        elif match := PROPOSAL.match(line):
            counts = [[float(word) for word in sample.split()] for sample in match[3].split("|")]
            proposals.append(Proposal(match[2], match[1] == "*", counts))
    return regions


def compile_row(fusec: Path, row: Row, build: str, settings: str, stem: Path, dumps: bool = True) -> Compiled | None:
    """The build is "general", "bound", or "exact" with every size bound. None where fusec refuses the settings."""
    every_size = [word for name in row.fusion.sizes for word in ("--bind", f"{name}={row.values[name]}")]
    binds = {"general": [], "bound": row.fusion.bind_flags(row.values), "exact": every_size}
    flags = [*row.fusion.program.flags, *binds[build]]
    flags += [word for setting in settings.split() for word in ("--schedule", setting)]
    flags += ["--dump-after", "layout"] if dumps else []
    command = [str(fusec), str(row.fusion.program.path), "--arch", "sm_90", "-o", f"{stem}.cu", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{row.label}, {build} {settings}: {done.stderr.strip()[:300]}", flush=True)
        return None
    fusions = json.loads(Path(f"{stem}.json").read_text())["fusions"]
    place, fusion = next((i, f) for i, f in enumerate(fusions) if f["name"] == row.fusion.name)
    names = [param.name for param in [*row.fusion.tensors, *row.fusion.outputs]]
    scope = Scope(fusion, launch_values(row, dict.fromkeys([*names, "workspace"], ALIGNED)))
    number, variant = next((i, v) for i, v in enumerate(fusion["variants"]) if evaluate(v["when"], scope))
    dump = re.split(r"^when ", re.split(r"^fusion ", done.stdout, flags=re.M)[place + 1], flags=re.M) if dumps else []
    fusion |= {"variants": [variant | {"when": "True"}], "requires": []}
    return Compiled(fusion, Path(f"{stem}.cu").read_text(), read_regions(dump[number + 1]) if dumps else {})
