"""The .fus programs that several tests run."""

from harness.program import find_programs
from harness.toolchain import ROOT

CORE = find_programs([ROOT / "examples/kernels", ROOT / "examples/models"])
ENGINES = find_programs([ROOT / "examples/engines"])
CASES = find_programs([ROOT / "tests/cases"])
EXAMPLES = CORE + ENGINES
# For the tests that take seconds for each program.
SAMPLE = CORE + ENGINES[::4]
