"""Runs fusec, and builds what it writes into a cached shared library."""

import ctypes
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from fusec.errors import CompileError
from fusec.signature import Signature

BUNDLED_COMPILER = Path(__file__).parent / "prefix/bin/fusec"
DEFAULT_ARCH = "sm_90"
HASH_BYTES = hashlib.sha256().digest_size


def run_bundled_compiler() -> None:
    """The `fusec` command that pip installs."""
    os.execv(BUNDLED_COMPILER, ["fusec", *sys.argv[1:]])


def find_tool(variable: str, *usual: str | Path) -> str:
    """The program that an environment variable names, or else the first of the usual ones that exists."""
    candidates = [os.environ[variable]] if os.environ.get(variable) else usual
    for candidate in candidates:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise CompileError(f"cannot find {' or '.join(map(str, candidates))}; set {variable} to its path")


def find_compiler() -> str:
    return find_tool("FUSEC", BUNDLED_COMPILER, "fusec")


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise CompileError(done.stderr.rstrip() or f"{command[0]} ended with status {done.returncode}")
    return done.stdout


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return Path(os.environ.get("FUSEC_CACHE_DIR") or caches / "fusec").absolute()


def is_whole(library: Path) -> bool:
    """A cached library ends with its own hash, because loading a truncated one would end the process."""
    content = library.read_bytes() if library.exists() else b""
    return content[-HASH_BYTES:] == hashlib.sha256(content[:-HASH_BYTES]).digest()


def build_cached(code: str, command: Sequence[str], headers: Sequence[Path] = ()) -> Path:
    """The key is the generated code, which stands for the sources, their imports, the flags and fusec's version."""
    compiler = os.stat(command[0])
    parts = [code, *command, compiler.st_size, compiler.st_mtime_ns, *(header.read_bytes() for header in headers)]
    library = cache_folder() / f"{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}.so"
    if not is_whole(library):
        library.parent.mkdir(parents=True, exist_ok=True)
        # Other processes see the whole library or none.
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            source, output = Path(folder, "kernel.cu"), Path(folder, "kernel.so")
            source.write_text(code, encoding="utf-8")
            run(*(source if word == "kernel.cu" else word for word in command), "-o", output)
            content = output.read_bytes()
            output.write_bytes(content + hashlib.sha256(content).digest())
            output.replace(library)
    return library


def build_for_emulator(code: str, fusec: str) -> Path:
    cpu_flags = shlex.split(run(fusec, "--cpu-flags"))
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", *cpu_flags, *shlex.split(os.environ.get("CXXFLAGS", ""))]
    headers = sorted(Path(cpu_flags[0].removeprefix("-I")).glob("*.h"))
    return build_cached(code, [find_tool("CXX", "c++"), *flags, "-x", "c++", "kernel.cu"], headers)


def build_for_gpu(code: str, arch: str) -> Path:
    nvcc = find_tool("NVCC", "nvcc", Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin/nvcc"))
    # -arch=sm_90a would also build for plain sm_90, which lacks Hopper's own instructions.
    target = "-gencode=arch=compute_90a,code=sm_90a" if arch == "sm_90a" else f"-arch={arch}"
    flags = [target, "-O3", "-shared", "-Xcompiler", "-fPIC", *shlex.split(os.environ.get("NVCCFLAGS", ""))]
    command = [nvcc, *flags, "kernel.cu"]
    if "<cublasLt.h>" in code:
        toolkit = Path(nvcc).resolve().parents[1]
        command += ["-lcublasLt", "-Xlinker", f"-rpath={toolkit / 'lib64'}:{toolkit / 'lib'}"]
    return build_cached(code, command)


class Program:
    """A source file with its flags, and its library for each architecture that has been asked for."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = arguments
        self._join_process()
        self._default_code, self.signatures = self._generate(DEFAULT_ARCH)

    def __getstate__(self) -> tuple[Sequence[str], str, dict[str, Signature]]:
        return self._arguments, self._default_code, self.signatures

    def __setstate__(self, state: tuple[Sequence[str], str, dict[str, Signature]]) -> None:
        self._arguments, self._default_code, self.signatures = state
        self._join_process()

    def _join_process(self) -> None:
        """Sets up what a pickle leaves behind."""
        self._fusec = find_compiler()
        self._libraries: dict[str | None, ctypes.CDLL] = {}
        self._lock = threading.Lock()

    def library(self, arch: str | None) -> ctypes.CDLL:
        """With no architecture, the emulator's."""
        with self._lock:
            if arch not in self._libraries:
                self._libraries[arch] = ctypes.CDLL(str(self._build(arch)))
            return self._libraries[arch]

    def with_flags(self, *flags: str) -> "Program":
        """The same source under further flags."""
        self._check_unchanged()
        return Program([*self._arguments, *flags])

    def _build(self, arch: str | None) -> Path:
        if arch is None:
            return build_for_emulator(self._default_code, self._fusec)
        if arch == DEFAULT_ARCH:
            return build_for_gpu(self._default_code, arch)
        self._check_unchanged()
        return build_for_gpu(self._generate(arch)[0], arch)

    def _check_unchanged(self) -> None:
        if self._generate(DEFAULT_ARCH)[0] != self._default_code:
            raise CompileError(f"{self._arguments[0]} has changed since it was loaded; load it again")

    def _generate(self, arch: str) -> tuple[str, dict[str, Signature]]:
        with tempfile.TemporaryDirectory() as folder:
            code = Path(folder, "kernel.cu")
            run(self._fusec, *self._arguments, "--arch", arch, "-o", code)
            fusions = json.loads(code.with_suffix(".json").read_bytes())["fusions"]
            return code.read_text("utf-8"), {entry["name"]: Signature.from_manifest(entry) for entry in fusions}
