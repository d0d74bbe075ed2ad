"""Flags, exit statuses, depfiles, and how output files are replaced."""

import json
import os
import re
import resource
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.toolchain import ROOT, default_fusec

SCALE = "fusion scale(x: f32[N], by: f32) -> (y: f32) {\n  y = x * by\n}\n"
TOTAL = "fusion total(x: f32[M, N]) -> (y: f32) {\n  y = sum(x, 0)\n}\n"
OUTPUTS = ("kernel.cu", "kernel.h", "kernel.json")
needs_cuda = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA Toolkit")


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.fus").write_text(SCALE)


@pytest.fixture
def compile_model(run_fusec):
    def run(*flags, status=0, **options):
        done = run_fusec("model.fus", "-o", "kernel.cu", *flags, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


def snapshot(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_help_fits_one_screen(run_fusec):
    lines = run_fusec("--help").stdout.splitlines()
    assert 10 < len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert run_fusec("--version").stdout.startswith("fusec 0.")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no input file"),
        ("model.fus", "no output file"),
        ("model.fus --explain --check", "no output file"),
        ("model.fus -o", "-o needs a value"),
        ("model.fus -o ''", "name is empty"),
        ("model.fus other.fus -o k.cu", "more than one input"),
        ("model.fus -o k.cu --fast", "unknown option '--fast'"),
        ("model.fus -o k.cu -O3", "unknown option '-O'"),
        ("model.fus -o k.cu -MX", "unknown option '-MX'"),
        ("model.fus -o k.cu -MF", "-MF needs a value"),
        ("model.fus -o k.cu -MP", "need -MD"),
        ("model.fus -o k.cu --arch sm_75", "sm_80 or later"),
        ("model.fus -o k.cu --arch hopper", "sm_80 or later"),
        ("model.fus -o k.cu --arch sm_90 --arch sm_90a", "same GPU"),
        ("model.fus -o k.cu --bind N", "NAME=INTEGER"),
        ("model.fus -o k.cu -D =3", "NAME=VALUE"),
        ("model.fus -o k.cu --prefix 9-", "C name"),
        ("model.fus -o k.cu --dump-after parse", "flatten, simplify"),
        ("model.fus -o k.cu --explain=svg", "=dot"),
        ("model.fus -o k.cu --schedule luck=1", "no choice 'luck'"),
        ("model.fus -o model.fus", "would overwrite the input"),
        ("model.fus -o k.cu -MF ./model.fus", "would overwrite the input"),
        ("model.fus -o k.h", "two outputs"),
        ("simplify", "needs an expression"),
        ("simplify a --assume", "needs a value"),
        ("simplify a + b", "one expression"),
    ],
)
def test_faulty_command_line(run_fusec, words, message):
    done = run_fusec(*shlex.split(words))
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert snapshot() == {"model.fus": SCALE.encode()}


def test_schedule_takes_the_values_that_it_lists(run_fusec, compile_model):
    name, values = run_fusec("--schedule", "help").stdout.split()[0].split("=")
    compile_model("--schedule", f"{name}={values.split('|')[0]}")
    assert values in compile_model("--schedule", f"{name}=12345", status=2).stderr


def test_simplify(run_fusec):
    assert run_fusec("simplify", "-a < 0", "--assume", "a > 0").stdout == "True\n"
    assert run_fusec("simplify", "--assume=0 <= b < 8", "(a * 8 + b) // 8").stdout == "a\n"
    assert run_fusec("simplify", "a +").returncode == 1
    assert run_fusec("simplify", "a", "--assume", "a + 1").returncode == 1


def test_missing_files_and_folders(run_fusec):
    for words in (["absent.fus", "-o", "k.cu"], ["model.fus", "-o", "absent/k.cu"]):
        done = run_fusec(*words)
        assert done.returncode == 1
        assert "absent" in done.stderr


def test_check(compile_model):
    compile_model("--check", status=1)
    assert list(snapshot()) == ["model.fus"]
    compile_model()
    assert compile_model("--check").stdout == ""
    Path("kernel.h").write_text(Path("kernel.h").read_text().replace("float by", "double by"))
    before = snapshot()
    done = compile_model("--check", "-MD", status=1)
    assert "-  double by;\n+  float by;\n" in done.stdout
    assert "'kernel.h' is out of date" in done.stderr
    assert snapshot() == before


def test_a_failed_compile_leaves_the_previous_files(compile_model):
    compile_model()
    Path("model.fus").write_text(TOTAL + "fusion broken(")
    before = snapshot()
    compile_model(status=1)
    assert snapshot() == before


def test_a_full_disk_leaves_the_previous_files(compile_model):
    compile_model()
    Path("model.fus").write_text(TOTAL)
    before = snapshot()
    done = compile_model(status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert "cannot write 'kernel.cu'" in done.stderr
    assert snapshot() == before


def test_a_fault_in_the_last_file_leaves_the_first(compile_model):
    Path("kernel.cu").write_text("old")
    Path("kernel.json").mkdir()
    assert "Is a directory" in compile_model(status=1).stderr
    assert snapshot() == {"model.fus": SCALE.encode(), "kernel.cu": b"old"}


def test_links_and_permissions_survive(compile_model):
    Path("real").mkdir()
    Path("kernel.cu").symlink_to("real/target.cu")
    Path("kernel.h").touch(0o600)
    compile_model(umask=0o027)
    assert Path("kernel.cu").is_symlink()
    assert "scale_launch" in Path("real/target.cu").read_text()
    assert [Path(name).stat().st_mode & 0o777 for name in OUTPUTS] == [0o640, 0o600, 0o640]


def test_an_output_that_links_to_an_import_is_refused(compile_model):
    Path("library.fus").write_text("const K = 1\n")
    Path("model.fus").write_text('import "library.fus"\n' + SCALE)
    Path("kernel.json").symlink_to("library.fus")
    compile_model(status=2)
    assert Path("library.fus").read_text() == "const K = 1\n"


def test_streams_get_only_the_cuda(run_fusec):
    assert "scale_launch" in run_fusec("model.fus", "-o", "-").stdout
    os.mkfifo("pipe.cu")
    with subprocess.Popen(["cat", "pipe.cu"], stdout=subprocess.PIPE, text=True) as reader:
        assert run_fusec("model.fus", "-o", "pipe.cu").returncode == 0
        assert "scale_launch" in reader.communicate()[0]
    assert sorted(os.listdir()) == ["model.fus", "pipe.cu"]


def test_depfile(compile_model):
    folder = Path("my $lib #1: new")
    folder.mkdir()
    (folder / "library.fus").write_text("const K = 1\n")
    Path("model.fus").write_text('import "library.fus"\n' + SCALE)
    escaped = r"my\ $$lib\ \#1\:\ new/library.fus"
    compile_model("-I", folder, "-MD")
    assert Path("kernel.d").read_text() == f"kernel.cu: model.fus {escaped}\n"

    Path("Makefile").write_text("kernel.cu:\n\t@true\ninclude kernel.d\n")
    assert subprocess.run(["make", "-q"], check=False).returncode == 0
    os.utime(folder / "library.fus", (0, Path("kernel.cu").stat().st_mtime + 0.001))
    assert subprocess.run(["make", "-q"], check=False).returncode == 1

    compile_model(f"-I{folder}", "-MF", "deps", "-MT", "$(A)", "-MQ", "b c", "-MP")
    assert Path("deps").read_text() == f"$(A) b\\ c: model.fus {escaped}\n\n{escaped}:\n"


def test_output_depends_on_neither_folder_nor_locale_nor_output_name(run_fusec, compile_model, tmp_path):
    Path("model.fus").write_text(SCALE.replace("by\n", "(by + 0.5)\n") + TOTAL)
    compile_model()
    Path("elsewhere").mkdir()
    environment = {**os.environ, "LC_ALL": "de_DE.UTF-8", "MALLOC_PERTURB_": "77"}
    run_fusec(tmp_path / "model.fus", "-o", "other.cu", cwd="elsewhere", env=environment)
    assert snapshot("elsewhere") == {name.replace("kernel", "other"): Path(name).read_bytes() for name in OUTPUTS}


def test_editing_one_fusion_leaves_the_text_of_the_others(compile_model):
    def paragraphs_about_total():
        compile_model()
        text = Path("kernel.cu").read_text() + Path("kernel.h").read_text()
        entry = json.loads(Path("kernel.json").read_text())["fusions"][1]
        return [paragraph for paragraph in text.split("\n\n") if "total_" in paragraph], entry

    Path("model.fus").write_text(SCALE + TOTAL)
    before = paragraphs_about_total()
    Path("model.fus").write_text(SCALE.replace("x * by", "softmax(x[1:] * by, 0)") + TOTAL)
    assert len(before[0]) > 5
    assert paragraphs_about_total() == before


def test_explain_names_every_kernel(run_fusec, compile_model):
    Path("model.fus").write_text(TOTAL)
    text, graph = (run_fusec("model.fus", flag).stdout for flag in ("--explain", "--explain=dot"))
    assert list(snapshot()) == ["model.fus"]
    compile_model()
    variants = json.loads(Path("kernel.json").read_text())["fusions"][0]["variants"]
    launches = [launch for variant in variants for launch in variant["launches"]]
    assert all(launch["kernel"] in text and launch["kernel"] in graph for launch in launches)
    assert text.count("  Runs ") == len(variants)
    assert text.count("  split ") == len(launches) - len(variants)
    assert graph.startswith("digraph")
    assert graph.count(" -> ") == len(launches)


def test_explain_gives_long_expressions_in_parts(run_fusec):
    Path("model.fus").write_text("fusion columns(x: bf16[M, N]) -> (y: f32) { y = x.sum(0) }\n")
    text = run_fusec("model.fus", "--explain").stdout
    assert max(map(len, text.splitlines())) < 300
    assert set(re.findall(r"\bt\d+\b", text)) == set(re.findall(r"^  (t\d+) = ", text, re.M)) != set()


def test_explain_counts_every_gathered_row(run_fusec):
    Path("model.fus").write_text("fusion bag(t: f32[99999, 512], ids: i64[64, 8]) -> (y: f32) { y = t[ids].sum(1) }")
    assert f"bytes     {64 * (8 * (2048 + 8) + 2048)}\n" in run_fusec("model.fus", "--explain").stdout


def test_explain_names_the_file_of_an_imported_line(run_fusec):
    Path("parts.fus").write_text("\ndef centred(x) { return x - x.sum(0) }\n")
    Path("model.fus").write_text('import "parts.fus"\nfusion f(x: f32[1000000, 512]) -> (y: f32) { y = centred(x) }')
    assert "the reduction at parts.fus:2 " in run_fusec("model.fus", "--explain").stdout


@pytest.mark.parametrize(
    "name", ["flatten", "simplify", "predicates", "concretize", "rewrite", "fuse", "schedule", "index"]
)
def test_dump_after(run_fusec, name):
    assert "scale" in run_fusec("model.fus", "--dump-after", name).stdout


@needs_cuda
def test_each_arch_gets_a_cubin_with_its_kernels(compile_model):
    compile_model("--cubin")
    assert Path("kernel.cubin").read_bytes().startswith(b"\x7fELF")
    compile_model("--cubin", "--check")
    compile_model("--cubin", "--arch", "sm_90", "--arch", "sm_80", "--arch", "sm_90")
    manifest = json.loads(Path("kernel.json").read_text())
    assert manifest["archs"] == [fusion["arch"] for fusion in manifest["fusions"]] == ["sm_80", "sm_90"]
    for fusion in manifest["fusions"]:
        cubin = Path(f"kernel.{fusion['arch']}.cubin").read_bytes()
        assert all(variant["launches"][0]["kernel"].encode() in cubin for variant in fusion["variants"])


@needs_cuda
@pytest.mark.parametrize("folder", ["lib", "lib64"])
def test_nvrtc_comes_from_cuda_home(compile_model, folder):
    toolkit = Path(shutil.which("nvcc")).resolve().parents[1]
    library = Path("cuda", folder, "libnvrtc.so").absolute()
    library.parent.mkdir(parents=True)
    library.symlink_to(next(toolkit.glob("lib*/libnvrtc.so*")))
    done = compile_model("--cubin", env=os.environ | {"CUDA_HOME": str(library.parents[1]), "LD_DEBUG": "files"})
    assert f"calling init: {library}" in done.stderr


@needs_cuda
def test_a_failure_of_nvrtc_writes_nothing(compile_model):
    assert "sm_999" in compile_model("--cubin", "--arch", "sm_999", status=1).stderr
    assert list(snapshot()) == ["model.fus"]


def test_cpu_flags_in_a_moved_installation(tmp_path):
    prefix = tmp_path / "it's moved"
    (prefix / "bin").mkdir(parents=True)
    command = [shutil.copy(default_fusec(), prefix / "bin"), "--cpu-flags"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 1
    shutil.copytree(ROOT / "emulator", prefix / "share/fusec/emulator")
    assert shlex.split(subprocess.check_output(command, text=True))[0] == f"-I{prefix}/share/fusec/emulator"
