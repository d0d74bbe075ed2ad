"""The programs that several tests run."""

import os
import runpy
from types import SimpleNamespace

from harness.program import find_programs
from harness.toolchain import ROOT

CORE = find_programs([ROOT / "examples/kernels", ROOT / "examples/models"])
ENGINES = find_programs([ROOT / "examples/engines"])
TENSOR_CORES = find_programs([ROOT / "examples/products", ROOT / "examples/attention"])
CASES = find_programs([ROOT / "tests/cases"])
EXAMPLES = CORE + ENGINES


def sample(paths, step):
    """For the tests that take seconds for each program. `make test-all` takes every one."""
    return paths if os.environ.get("ALL_PROGRAMS") else paths[::step]


def load_script(path):
    """The definitions of an example's Python script, as attributes."""
    return SimpleNamespace(**runpy.run_path(str(path)))
