"""Compiles .fus programs, runs them, and compares their results with PyTorch's. See docs/testing.md."""

import sys
from pathlib import Path

# The package of this tree, not an installed one.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "python"))
