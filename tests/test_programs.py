"""Every example and case gives PyTorch's results at the sizes on its `# check:` lines."""

import pytest
from corpus import CASES, CORE, EXAMPLES


@pytest.mark.parametrize("path", EXAMPLES + CASES, ids=lambda path: path.stem)
def test_program(check, toolchain, path):
    if path not in CORE:
        toolchain.cxx = "clang++"  # nearly twice as fast, and both compilers get tested
    check(path, also_bound=True)
