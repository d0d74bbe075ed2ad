"""A short run of the random programs; `make fuzz` is the long one."""

from pathlib import Path

import pytest

from harness.fuzz.draft import print_file
from harness.fuzz.generate import choose_flags, generate, read_knobs
from harness.fuzz.shrink import shrink
from harness.program import Program
from harness.toolchain import default_fusec


@pytest.mark.parametrize("batch", range(6))
def test_random_programs_agree_with_pytorch(check, batch):
    drafts = [generate(10 * batch + number) for number in range(10)]
    check(print_file(drafts, choose_flags(batch, read_knobs(default_fusec()))))


def test_a_seed_always_gives_the_same_program():
    assert print_file([generate(7)], []) == print_file([generate(7)], [])
    assert print_file([generate(7)], []) != print_file([generate(8)], [])


def test_a_failure_shrinks_to_its_cause():
    draft = next(d for d in map(generate, range(500)) if len(d.statements) > 6 and "pad(" in d.statements[4].text)
    text = shrink((draft, ["--arch sm_80"]), lambda smaller: "pad(" in smaller)
    program = Program(Path("shrunk.fus"), text=text)
    assert "pad(" in text
    assert program.flags == []
    assert len(program.fusions[0].body.splitlines()) <= 3
