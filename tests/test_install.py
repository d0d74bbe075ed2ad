"""make install, the packages, and what they hold. Installed copies must work with their checkout deleted."""

import json
import re
import shlex
import shutil
import sys

import pytest
from installing import EXAMPLE_OUTPUT, REUSE_BUILD, Shell, copy_checkout, copy_example, install, make

from harness.toolchain import ROOT


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    return install(folder / "first place").rename(folder / "second place")


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def build_and_run(shell, project, *options):
    shell("cmake", "-B", "build", "-DFUSEC_BACKEND=EMULATOR", "-DCMAKE_BUILD_TYPE=Debug", *options, cwd=project)
    shell("cmake", "--build", "build", cwd=project)
    return shell(project / "build/app")


def test_uninstall_removes_exactly_what_was_installed(tmp_path):
    stage = tmp_path / "staging area"
    (stage / "opt/x/bin").mkdir(parents=True)
    (stage / "opt/x/bin/other").touch()
    make("install", f"DESTDIR={stage}", "PREFIX=/opt/x")
    assert files_in(stage / "opt/x") >= {
        "bin/fusec",
        "share/fusec/emulator/cuda_runtime.h",
        "share/man/man1/fusec.1",
        "share/bash-completion/completions/fusec",
        "share/pkgconfig/fusec.pc",
        "share/cmake/fusec/fusec-config.cmake",
    }
    make("uninstall", f"DESTDIR={stage}", "PREFIX=/opt/x")
    assert files_in(stage) == {"opt/x/bin/other"}


def test_moved_tree_finds_its_emulator(prefix):
    shell = Shell(prefix)
    include, *flags = shlex.split(shell("fusec", "--cpu-flags"))
    assert include == f"-I{prefix}/share/fusec/emulator"
    packaged_include, *packaged_flags = shlex.split(shell("pkg-config", "--cflags", "fusec"))
    assert (prefix / "share/fusec/emulator").samefile(packaged_include.removeprefix("-I"))
    assert packaged_flags == flags
    functions = (prefix / "share/cmake/fusec/fusec-functions.cmake").read_text()
    assert all(flag in functions for flag in flags)
    assert shell("fusec", "--version") == "fusec " + shell("pkg-config", "--modversion", "fusec")


def test_man_page_has_every_option(prefix):
    page = (prefix / "share/man/man1/fusec.1").read_text().replace("\\-", "-")
    options = set(re.findall(r"(?<=[ \[])--?[A-Za-z][-A-Za-z]*", Shell(prefix)("fusec", "--help")))
    assert len(options) > 10
    assert options <= set(re.findall(r"--?[A-Za-z][-A-Za-z]*", page))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--cub", ["--cubin"]),
        ("sim", ["simplify"]),
        ("tu", ["tune"]),
        ("m", ["my model.fus"]),
        ("x.fus --dump-after s", ["simplify", "schedule"]),
        ("x.fus --schedule thr", ["threads="]),
    ],
)
def test_completion(prefix, tmp_path, line, expected):
    for name in ("my model.fus", "main.c"):
        (tmp_path / name).touch()
    script = f"""source "$0"; COMP_WORDS=(fusec {line}); COMP_CWORD={len(line.split())}
        _fusec fusec "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; printf '%s\\n' "${{COMPREPLY[@]}}" """
    completion = prefix / "share/bash-completion/completions/fusec"
    assert Shell(prefix)("bash", "-c", script, completion, cwd=tmp_path).splitlines() == expected


def test_debian_package(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    make("deb", cwd=checkout)
    (package,) = checkout.glob("build/fusec_*.deb")
    assert "libcjson1" in Shell()("dpkg-deb", "--field", package, "Depends")
    Shell()("dpkg-deb", "--extract", package, tmp_path / "root")
    shutil.rmtree(checkout)
    prefix = tmp_path / "root/usr"
    assert build_and_run(Shell(prefix), prefix / "share/doc/fusec/example") == EXAMPLE_OUTPUT


def test_fetch_content_from_a_git_url(tmp_path):
    checkout, project, shell = copy_checkout(tmp_path / "checkout"), copy_example("cmake", tmp_path), Shell()
    options = [f"-DFUSEC_GIT_URL={checkout.as_uri()}", "-DFUSEC_CFLAGS=-O0", "-DFUSEC_BACKEND=EMULATOR"]
    shell("cmake", "-B", "build", "-GNinja", *options, cwd=project)
    shutil.rmtree(checkout)
    assert build_and_run(shell, project, "-DFETCHCONTENT_UPDATES_DISCONNECTED=ON") == EXAMPLE_OUTPUT
    assert "no work to do" in shell("cmake", "--build", "build", cwd=project)


def test_pip_from_a_git_url(tmp_path):
    checkout, site = copy_checkout(tmp_path / "checkout"), tmp_path / "site packages"
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")
    Shell(**REUSE_BUILD)(sys.executable, "-m", "pip", "install", *offline, "--target", site, f"git+{checkout.as_uri()}")
    shutil.rmtree(checkout)
    shell = Shell(site, PYTHONPATH=str(site), FUSEC_CACHE_DIR=str(tmp_path / "cache"), CXXFLAGS="-O0")
    script = "import fusec, numpy; print(fusec.load('total.fus').total(numpy.arange(5, dtype='f')))"
    assert shell(sys.executable, "-c", script, cwd=copy_example("cmake", tmp_path)) == "10.0\n"
    script = """import fusec, torch
model, x = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.GELU()), torch.randn(2, 3)
fusec.export(model, (x,), "model.fus")
print(torch.allclose(fusec.load("model.fus", weights="model.safetensors").forward(x), model(x), atol=1e-5))"""
    assert shell(sys.executable, "-c", script, cwd=tmp_path) == "True\n"
    assert shlex.split(shell("fusec", "--cpu-flags"))[0] == f"-I{site}/fusec/prefix/share/fusec/emulator"


def scopes_of(line):
    """TextMate's rule: the pattern that matches first wins, and among those the one listed first."""
    patterns = json.loads((ROOT / "editors/fusec.tmLanguage.json").read_text())["patterns"]
    position, scopes = 0, {}
    while matches := [
        (m, pattern) for pattern in patterns if (m := re.compile(pattern["match"]).search(line, position))
    ]:
        match, pattern = min(matches, key=lambda found: found[0].start())
        for group, capture in pattern.get("captures", {"0": pattern}).items():
            scopes[match[int(group)]] = capture["name"].split(".")[0]
        position = match.end()
    return scopes


def test_grammar():
    assert scopes_of('fusion f(x2: strided bf16[N]) -> (y: T) where N {  # "if"') == {
        "fusion": "storage",
        "f": "entity",
        "strided": "storage",
        "bf16": "storage",
        "->": "keyword",
        "where": "keyword",
        '# "if"': "comment",
    }
    assert scopes_of('y //= where(fusion, 1e-5, 0xf_f, .5, "#")') == {
        "//=": "keyword",
        "where": "support",
        "1e-5": "constant",
        "0xf_f": "constant",
        ".5": "constant",
        '"#"': "string",
    }
    keywords = re.findall(r'^"(\w+)" +{ return TOKEN', (ROOT / "src/frontend/lexer.l").read_text(), re.M)
    assert len(keywords) > 10
    assert all(keyword in scopes_of(f"{keyword} name()") for keyword in keywords)
