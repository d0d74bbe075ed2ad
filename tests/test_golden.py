"""Each golden/x.fus stands beside what fusec makes of it: x.cu, x.h and x.json, or the error x.err."""

import re
import shlex

import pytest

from harness.toolchain import ROOT, run

GOLDEN = ROOT / "tests/golden"
SOURCES = sorted(GOLDEN.glob("*.fus"))
VALID = [source for source in SOURCES if source.with_suffix(".cu").exists()]
SUFFIXES = (".cu", ".h", ".json", ".err")


def files_named(folder, stem):
    paths = [folder / (stem + suffix) for suffix in SUFFIXES]
    return {path.name: path.read_text(errors="surrogateescape") for path in paths if path.exists()}


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_output_matches(source, run_fusec, tmp_path, request):
    flags = shlex.split(" ".join(re.findall(r"^# flags: (.*)", source.read_text(errors="replace"), re.M)))
    done = run_fusec(source.name, "-o", tmp_path / f"{source.stem}.cu", *flags, cwd=GOLDEN, errors="surrogateescape")
    assert done.returncode in (0, 1), done.stderr
    made = files_named(tmp_path, source.stem) | ({f"{source.stem}.err": done.stderr} if done.returncode else {})
    if request.config.getoption("--update-goldens"):
        for name in files_named(GOLDEN, source.stem):
            (GOLDEN / name).unlink()
        for name, text in made.items():
            (GOLDEN / name).write_text(text, errors="surrogateescape")
    expected = files_named(GOLDEN, source.stem)
    assert list(made) == list(expected), done.stderr
    for name, text in made.items():
        assert text == expected[name], f"{name} changed; if that is intended, run `make update-goldens`"


@pytest.mark.parametrize("source", VALID, ids=lambda source: source.stem)
def test_output_computes_the_right_numbers(source, check):
    check(source)


@pytest.mark.parametrize("source", VALID, ids=lambda source: source.stem)
def test_output_builds_without_warnings(source, tmp_path):
    strict = ["-Werror", "all-warnings", "-Xcompiler", "-Wall,-Wextra,-Werror"]
    run("nvcc", "-arch=sm_90", *strict, "-c", source.with_suffix(".cu"), "-o", tmp_path / "kernel.o")
    run("cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", source.with_suffix(".h"))
