"""Follows docs/tutorial.md. A block after a file's name is saved, an `sh` block is run, and a `text` block must be in
its output. `console` blocks need a GPU, and are run with --gpu."""

import re
import sys

from installing import Shell, install

from harness.toolchain import ROOT

BLOCK = re.compile(r"(?:^`(\S+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.M | re.S)


def test_tutorial(tmp_path, request):
    shell = Shell(
        install(tmp_path / "prefix"), PYTHONPATH=str(ROOT / "python"), FUSEC_CACHE_DIR=str(tmp_path / "cache")
    )
    project = tmp_path / "project"
    project.mkdir()
    output, outputs_checked = "", 0
    for name, kind, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if name:
            (project / name).write_text(text)
        elif kind == "text":
            assert text.strip() in output
            outputs_checked += 1
        elif kind == "sh" or request.config.getoption("--gpu"):
            script = 'python() { "$0" "$@"; }\n' + re.sub(r"^\$ ", "", text, flags=re.M)
            output = shell("bash", "-ec", script, sys.executable, cwd=project)
    assert outputs_checked == 5


def test_the_architecture_page_shows_real_dumps(run_fusec, tmp_path):
    page = (ROOT / "docs/architecture.md").read_text()
    (tmp_path / "model.fus").write_text(re.search(r"```\n(fusion .*?)```", page, re.S)[1])
    stages = re.findall(r"^After `(\w+)`.*?```\n(.*?)```", page, re.S | re.M)
    assert len(stages) == 7
    for name, shown in stages:
        dump = run_fusec(tmp_path / "model.fus", "--bind", "M=4096", "--dump-after", name).stdout
        assert shown in re.sub(r"(?<= registers), tiles.*", "", dump)
