"""The examples and cases give PyTorch's results at the sizes on their `# check:` lines."""

import pytest
from corpus import CASES, CORE, ENGINES, sample


@pytest.mark.parametrize("path", CORE + sample(ENGINES, 3) + CASES, ids=lambda path: path.stem)
def test_program(check, toolchain, path):
    if path in CORE:
        toolchain.cxx = "c++"  # so that both compilers get tested
    check(path, also_bound=True)
