"""Every example and case gives PyTorch's results at the sizes on its `# check:` lines."""

import pytest
from corpus import CASES, EXAMPLES


@pytest.mark.parametrize("path", EXAMPLES + CASES, ids=lambda path: path.stem)
def test_program(check, path):
    check(path, also_bound=True)
