"""Installs the compiler under test as a user would, without building it again."""

import os
import shutil
import subprocess

from harness.toolchain import ROOT, default_fusec

EXAMPLE_OUTPUT = "total 15.331, expected 15.331\n"
REUSE_BUILD = {"PREBUILT_FUSEC": str(default_fusec())}


class Shell:
    """Runs commands with an installed tree on the search paths, and no trace of the test run's own settings."""

    def __init__(self, prefix=None, **variables):
        hidden = ("FUSEC", "MAKEFLAGS", "MAKELEVEL", "BUILD", "CFLAGS", "PYTHONPATH")
        self.environment = {name: value for name, value in os.environ.items() if name not in hidden} | variables
        if prefix:
            self.environment["PATH"] = f"{prefix / 'bin'}:{self.environment['PATH']}"
            self.environment["PKG_CONFIG_PATH"] = str(prefix / "share/pkgconfig")

    def __call__(self, *command, cwd=None, succeeds=True):
        done = subprocess.run(
            command, cwd=cwd, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout


def make(*arguments, cwd=ROOT):
    return Shell(**REUSE_BUILD)("make", *arguments, cwd=cwd)


def install(prefix):
    make("install", f"PREFIX={prefix}")
    return prefix


def copy_checkout(folder):
    """A git repository with the working tree's files, on the branch main."""
    shutil.copytree(ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "tests", "__pycache__"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for command in (("init", "-b", "main"), ("add", "."), (*identity, "commit", "-m", "Copy")):
        Shell()("git", *command, cwd=folder)
    return folder


def copy_example(name, parent):
    return shutil.copytree(
        ROOT / "examples" / name, parent / "my project", ignore=shutil.ignore_patterns("build", "target")
    )
