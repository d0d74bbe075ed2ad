"""Runs the C programs in tests/unit, which `make unit-tests` builds beside the compiler."""

import subprocess

import pytest

from harness.toolchain import ROOT, default_fusec


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tests/unit").glob("*_test.c")))
def test_unit(name):
    program = default_fusec().parent / "tests" / name
    done = subprocess.run([program], cwd=ROOT, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
