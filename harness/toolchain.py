"""Runs fusec, and builds what it writes into a shared library for the emulator or the GPU."""

import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.program import Program

ROOT = Path(__file__).resolve().parent.parent


class Failure(Exception):
    """A tool or a launcher reported an error."""


def run(*command: str | Path, seconds: int = 600) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=seconds, env=environment, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(str(error)) from None
    if done.returncode:
        raise Failure(f"{Path(command[0]).name} exited with {done.returncode}: {done.stderr.strip()[:1500]}")
    return done.stdout


def default_fusec() -> Path:
    return Path(os.environ.get("FUSEC", ROOT / "build/fusec")).resolve()


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def code_digest(source: Path) -> str:
    """The same for two generated files that differ only in their comments."""
    return digest(re.sub(r"^\s*//.*\n", "", source.read_text(), flags=re.M))


def calls_library(source: Path) -> bool:
    return "cublasLt" in source.read_text()


def copy_manifest(source: Path, library: Path) -> None:
    """A hand-written source has none."""
    if source.with_suffix(".json").exists():
        shutil.copyfile(source.with_suffix(".json"), library.with_suffix(".json"))


@dataclass
class Toolchain:
    fusec: Path
    out: Path
    device: str = "cpu"  # PyTorch's name: "cpu" is the emulator, and "cuda" the GPU
    packed: bool = False  # the sources are in `out` already, and fusec is not needed
    compiler_flags: Sequence[str] = ()
    cxx: str = os.environ.get("CXX", "c++")  # builds for the emulator

    @functools.cached_property
    def cpu_flags(self) -> list[str]:
        return shlex.split(run(self.fusec, "--cpu-flags"))

    def emit(self, program: Program, flags: Sequence[str] = ()) -> Path:
        """The generated .cu file, with the header and the manifest beside it."""
        source = self.out / f"{program.path.stem}-{digest(program.text, *program.flags, *flags)}" / "kernel.cu"
        if not self.packed:
            source.parent.mkdir(parents=True, exist_ok=True)
            run(self.fusec, program.path, "-o", source, *program.flags, *flags, seconds=60)
        elif not source.exists():
            raise Failure(f"{source} was not packed")
        return source

    def build(self, source: Path) -> Path:
        return self.build_for_gpu(source) if self.device == "cuda" else self.build_for_emulator(source)

    def build_for_emulator(self, source: Path) -> Path:
        library = source.with_name(f"emulated-{digest(*self.compiler_flags)}.so")
        flags = ["-std=c++17", "-O0", "-shared", "-fPIC", *self.cpu_flags, *self.compiler_flags]
        run(self.cxx, *flags, "-x", "c++", source, "-o", library)
        copy_manifest(source, library)
        return library

    def build_for_gpu(self, source: Path) -> Path:
        """nvcc is slow, so a library is named after its code, and built only once."""
        library = self.out / f"cuda-{code_digest(source)}.so"
        if not library.exists():
            partial = library.with_suffix(f".{threading.get_native_id()}")
            arch = (
                "sm_90a" if "__CUDA_ARCH_FEAT_SM90_ALL" in source.read_text() else os.environ.get("CUDA_ARCH", "sm_90")
            )
            flags = [f"-gencode=arch=compute_{arch[3:]},code={arch}", "-O3", "-shared", "-Xcompiler", "-fPIC"]
            libraries = ["-lcublasLt"] if calls_library(source) else []
            run("nvcc", *flags, *self.compiler_flags, source, "-o", partial, *libraries)
            copy_manifest(source, library)
            partial.replace(library)
        return library
