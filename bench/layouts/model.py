"""The cost model of src/target/, built as a library that takes any constants."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.toolchain import ROOT

Array = NDArray[np.float64]
CONSTANTS = ROOT / "src/target/constants.def"
CONSTANT = re.compile(r"^CONSTANT\((\w+), ([^)]+)\)", re.M)
COUNTS = re.findall(r"^COUNT\((\w+)\)", (ROOT / "src/target/work.def").read_text(), re.M)
PREDICT_ALL = """
#include "target/work.c"
void predict_all(const Constants *constants, const Work *work, long count, double *results) {
  for (long i = 0; i < count; i++) {
    Prediction prediction = predict(constants, work + i);
    results[i] = prediction.microseconds;
    results[count + i] = prediction.registers;
    results[2 * count + i] = prediction.needed_registers;
  }
}
"""


class Model:
    def __init__(self, folder: Path) -> None:
        library = folder / "model.so"
        command = ["cc", "-O2", "-ffast-math", "-shared", "-fPIC", f"-I{ROOT}/src", "-xc", "-", "-o", str(library)]
        subprocess.run([*command, "-lm"], input=PREDICT_ALL, text=True, check=True)
        self.library = ctypes.CDLL(library)
        found = CONSTANT.findall(CONSTANTS.read_text())
        self.names = [name for name, _ in found]
        self.constants: Array = np.array([float(value) for _, value in found])

    def predict(self, constants: Array, works: Array) -> Array:
        """For each row of counts: the microseconds, the registers taken, and those needed."""
        results = np.empty((3, len(works)))
        self.library.predict_all(constants.ctypes, works.ctypes, ctypes.c_long(len(works)), results.ctypes)
        return results

    def save(self, constants: Array) -> None:
        values = dict(zip(self.names, constants, strict=True))
        CONSTANTS.write_text(CONSTANT.sub(lambda m: f"CONSTANT({m[1]}, {values[m[1]]:.4g})", CONSTANTS.read_text()))
