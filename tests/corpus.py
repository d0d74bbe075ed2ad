"""The .fus programs that several tests run."""

from harness.program import find_programs
from harness.toolchain import ROOT

EXAMPLES = find_programs([ROOT / "examples" / folder for folder in ("kernels", "models", "engines")])
CASES = find_programs([ROOT / "tests/cases"])
