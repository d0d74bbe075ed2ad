"""Reads what sweeps wrote."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path

from harness.program import Values


def read_lines(paths: Sequence[Path]) -> list[Values]:
    texts = [gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in paths]
    return [json.loads(line) for text in texts for line in text.splitlines()]
