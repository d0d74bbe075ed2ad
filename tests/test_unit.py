"""Runs the C programs in tests/unit, which `make unit-tests` builds beside the compiler."""

import re
import subprocess

import pytest

from harness.toolchain import ROOT, default_fusec


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tests/unit").glob("*_test.c")))
def test_unit(name):
    program = default_fusec().parent / "tests" / name
    done = subprocess.run([program], cwd=ROOT, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


STEPS = ["support", "ir", "target", "schedule/rewrite", "schedule/fuse", "schedule/layout", "index", "backend"]


def test_includes_point_down_the_pipeline():
    def step_of(path):
        return next((i for i, step in enumerate(STEPS) if f"/{step}/" in f"/{path}"), None)

    checked = 0
    for path in (ROOT / "src").rglob("*.[ch]"):
        own = step_of(path.relative_to(ROOT / "src"))
        for header in re.findall(r'#include "(.*)"', path.read_text()):
            if own is not None and step_of(header) is not None:
                assert step_of(header) <= own, f"{path.name} includes {header}"
                checked += 1
    assert checked > 100
