"""Fixtures for every test. The compiler under test is $FUSEC, or build/fusec."""

import subprocess
from pathlib import Path

import pytest
import torch

from harness import check as checks
from harness.isolation import isolated
from harness.program import Program
from harness.toolchain import ROOT, Toolchain, default_fusec

torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run kernels on the GPU, not on the emulator")
    parser.addoption("--update-goldens", action="store_true", help="rewrite the expected files in tests/golden")


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem not in ("test_unit", "test_sanitizers"))


@pytest.fixture(scope="session")
def run_fusec():
    """run_fusec("model.fus", "-o", "kernel.cu", cwd=folder) gives the finished process, with its output as text."""

    def run(*args, **options):
        command = [default_fusec(), *map(str, args)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **{"timeout": 60, **options})

    return run


@pytest.fixture
def compiled(run_fusec, tmp_path):
    """The path of the `.cu` for an example's name, or for source text."""

    def compile_to_file(program, *flags):
        if "fusion" in program:
            path = tmp_path / "model.fus"
            path.write_text(program)
        else:
            [path] = (ROOT / "examples").glob(f"*/{program}.fus")
        done = run_fusec(path, "-o", tmp_path / "kernel.cu", *flags)
        assert done.returncode == 0, done.stderr
        return tmp_path / "kernel.cu"

    return compile_to_file


@pytest.fixture
def toolchain(request, tmp_path):
    device = "cuda" if request.config.getoption("--gpu") else "cpu"
    return Toolchain(default_fusec(), tmp_path / "out", device, cxx="clang++")  # nearly twice as fast as g++


@pytest.fixture
def check(toolchain, tmp_path):
    """check(path_or_source_text, "--schedule", "name=value") holds a program to its `# check:` and other notes."""

    def run(source, *flags, also_bound=False):
        path = source if isinstance(source, Path) else tmp_path / "model.fus"
        if path is not source:
            path.write_text(source)

        def find_faults():
            return checks.check_program(toolchain, Program(path, flags), also_bound)

        faults = find_faults() if toolchain.device == "cuda" else isolated(find_faults)
        assert not faults, "\n".join(faults[:5])

    return run
