"""Puts the compiler inside the Python package, as an installed tree in fusec/prefix."""

import os
import re
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py


class BuildWithCompiler(build_py):
    def run(self) -> None:
        super().run()
        prefix = Path("python" if self.editable_mode else self.build_lib, "fusec/prefix").resolve()
        subprocess.run(["make", f"-j{os.cpu_count()}", "install", f"PREFIX={prefix}", "DESTDIR="], check=True)


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        """The wheel holds a native program, so its name must say for which platform."""
        return True


setup(
    version=re.findall(r'FUSEC_VERSION "(.*)"', Path("src/support/version.h").read_text())[0],
    cmdclass={"build_py": BuildWithCompiler},
    distclass=PlatformDistribution,
    options={"build": {"build_base": "build/wheel"}},
)
