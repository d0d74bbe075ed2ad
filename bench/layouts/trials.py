"""Chooses a row's trials, and compiles the kernels that each one launches. This needs no GPU."""

import ctypes
import functools
import json
import os
import random
import re
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.layouts.proposals import Compiled, compile_row
from bench.rows import Row
from harness.toolchain import digest

# Knobs that change a kernel in ways that no proposal names.
UNMODELLED = ["split", "pass", "evict", "trade", "overlap"]
KERNEL = re.compile(r'^extern "C" __global__ void (?:__\w+__\(.*?\) )*(\w+)\(.*?^}\n', re.M | re.S)


@dataclass
class Trial:
    build: str  # "bound" or "general"
    settings: str  # "baseline" for the other compiler's default
    chosen: dict[str, str]
    manifest: Path  # its cubin lies beside it


def name_of(build: str, settings: str, chosen: dict[str, str]) -> str:
    """The same for trials of one layout."""
    unmodelled = [setting for setting in settings.split() if setting.split("=")[0] in UNMODELLED]
    return " ".join([build, *unmodelled, *chosen.values()])


@functools.cache
def nvrtc() -> ctypes.CDLL:
    return ctypes.CDLL(
        str(next(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")).glob("lib*/libnvrtc.so.*"), "libnvrtc.so.13"))
    )


def cubin_of(source: str) -> bytes | None:
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc().nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    options = (ctypes.c_char_p * 2)(b"--gpu-architecture=sm_90", b"--std=c++17")
    failed = nvrtc().nvrtcCompileProgram(program, len(options), options)
    nvrtc().nvrtcGetCUBINSize(program, ctypes.byref(size))
    cubin = ctypes.create_string_buffer(size.value)
    nvrtc().nvrtcGetCUBIN(program, cubin)
    nvrtc().nvrtcDestroyProgram(ctypes.byref(program))
    return None if failed else cubin.raw


def launched_source(compiled: Compiled) -> str:
    """The helpers, and the kernels that the row launches."""
    launches = json.dumps(compiled.fusion["variants"])
    device = compiled.source.split("#ifndef __CUDACC_RTC__\n#include <cuda_runtime.h>")[0]
    return KERNEL.sub(lambda match: match[0] if f'"{match[1]}"' in launches else "", device)


def identity(compiled: Compiled, source: str) -> str:
    kernels = "".join(match[0] for match in KERNEL.finditer(source))
    return digest(kernels, json.dumps(compiled.fusion["variants"]))


@functools.cache
def knob_values(fusec: Path) -> dict[str, list[str]]:
    text = subprocess.run([fusec, "--schedule", "help"], capture_output=True, text=True, check=True).stdout
    return {name: re.findall(r"\d+", values) for name, values in re.findall(r"^ *(\w+)=(\S+)", text, re.M)}


def settings_to_try(fusec: Path, default: Compiled, rng: random.Random) -> Iterator[str]:
    """The runners-up and every change of one knob, as `fusec tune` starts with, and then changes of two."""
    names = " ".join(p.name for proposals in default.regions.values() for p in proposals)
    used = [name for name in knob_values(fusec) if f" {name}=" in names]
    used += ["stream"] * ("row" in names) + ["cluster"] * ("cluster" in names) + ["rank"]
    modelled = [f"{name}={value}" for name in dict.fromkeys(used) for value in knob_values(fusec)[name]]
    others = [f"{name}={value}" for name in UNMODELLED for value in knob_values(fusec)[name]]
    yield from (f"rank={rank}" for rank in knob_values(fusec)["rank"][1:5])
    yield from rng.sample(modelled, len(modelled))
    yield from others
    for _ in range(len(modelled)):
        yield " ".join(rng.sample(modelled, min(2, len(modelled))))


def prepare(row: Row, fusec: Path, baseline: Path | None, folder: Path, seconds: float, known: set[str]) -> list[Trial]:
    """As many trials as the seconds allow. Those `known` by their `name_of` are left out, but for the defaults."""
    deadline, rng = time.monotonic() + seconds, random.Random(f"{len(known)} {row.label}")
    folder.mkdir(parents=True, exist_ok=True)
    trials: list[Trial] = []
    seen: set[str] = set()

    def add(build: str, settings: str) -> Compiled | None:
        other = baseline if settings == "baseline" else None
        compiled = compile_row(other or fusec, row, build, "" if other else settings, folder / "whole", not other)
        if not compiled or '"matmul"' in json.dumps(compiled.fusion["variants"]):
            return None
        if settings not in ("", "baseline") and name_of(build, settings, compiled.chosen) in known:
            return compiled
        source = launched_source(compiled)
        key = f"{build} {bool(other)} {identity(compiled, source)}"
        if key not in seen and (cubin := cubin_of(source)):
            manifest = folder / f"{len(trials)}.json"
            manifest.write_text(json.dumps({"fusions": [compiled.fusion]}))
            manifest.with_suffix(".cubin").write_bytes(cubin)
            trials.append(Trial(build, settings, compiled.chosen, manifest))
        seen.add(key)
        return compiled

    pending = {}
    for build in ["bound", "general"] if row.fusion.bind_flags(row.values) else ["bound"]:
        if baseline:
            add(build, "baseline")
        if default := add(build, ""):
            pending[build] = settings_to_try(fusec, default, rng)
    while pending and time.monotonic() < deadline:
        is_general_due = 3 * sum(trial.build == "general" for trial in trials) < len(trials) + 1
        build = "general" if "general" in pending and is_general_due else next(iter(pending))
        if settings := next(pending[build], None):
            add(build, settings)
        else:
            del pending[build]
    return trials
