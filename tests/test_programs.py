"""Every example and case gives PyTorch's results at the sizes on its `# check:` lines."""

import pytest

from harness.program import find_programs
from harness.toolchain import ROOT

PROGRAMS = find_programs([ROOT / "examples/kernels", ROOT / "examples/models", ROOT / "examples/engines"])
CASES = find_programs([ROOT / "tests/cases"])


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_example(check, path):
    check(path, also_bound=True)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(check, path):
    check(path, also_bound=True)
