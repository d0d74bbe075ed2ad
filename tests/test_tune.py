"""`fusec bench`, `fusec tune` and `--tuning`, on tests/fake_gpu, whose kernels take the time that a test says."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

FAKE_GPU = Path(__file__).with_name("fake_gpu")
SOURCE = "const K = 2\nfusion scale(x: f32[N]) -> (y: f32) { y = K * x }\n"
OTHER = "fusion other(x: f32[N]) -> (y: f32) { y = x + 1 }\n"


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", *flags, FAKE_GPU / "driver.c", "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture(scope="module")
def on_gpu(run_fusec, driver_folder):
    def run(folder, *args, behaviour="", arch="90", broken_threads=""):
        environment = os.environ | {
            "LD_LIBRARY_PATH": str(driver_folder),
            "PATH": f"{FAKE_GPU}:{os.environ['PATH']}",
            "CUDA_HOME": "",
            "NVCC": "",
            "FAKE_GPU_ARCH": arch,
            "FAKE_GPU_BEHAVIOUR": behaviour,
            "FAKE_GPU_BROKEN_THREADS": broken_threads,
        }
        return run_fusec(*args, cwd=folder, env=environment)

    return run


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.fus").write_text(SOURCE)
    return tmp_path


@pytest.fixture(scope="module")
def tuned_text(on_gpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    (folder / "model.fus").write_text(SOURCE)
    tune(on_gpu, folder, behaviour="if (THREADS == 512) microseconds = 5")
    return (folder / "model.tuning.json").read_text()


def tune(on_gpu, folder, *args, **gpu):
    done = on_gpu(folder, "tune", "model.fus", "N=1024", *args, **gpu)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "model.tuning.json").read_text())["entries"], done.stderr


def compile_with(run_fusec, folder, tuning, *flags):
    (folder / "t.json").write_bytes(tuning if isinstance(tuning, bytes) else tuning.encode())
    return run_fusec("model.fus", "-o", "-", "--tuning", "t.json", *flags, cwd=folder)


def test_bench_prints_time_and_rates_with_inputs_out_of_the_cache(on_gpu, folder):
    done = on_gpu(folder, "bench", "model.fus", "N=25000", behaviour="microseconds = is_cached ? 0.1 : 0.4")
    assert done.stdout.splitlines()[0] == "Fake GPU copies at 2000 GB/s"
    assert re.fullmatch(r"scale N=25000: 0.40 us, 50\d GB/s, 25% of the copy rate", done.stdout.splitlines()[1])


def test_bench_says_when_the_inputs_stay_in_the_cache(on_gpu, folder):
    assert "L2 cache" in on_gpu(folder, "bench", "model.fus", "N=4").stdout


def test_run_prefers_the_gpu(on_gpu, folder):
    done = on_gpu(folder, "run", "model.fus", "N=2", behaviour="result = 7")
    assert done.stdout == "scale N=2 on Fake GPU\ny: f32[2], min 7, mean 7, max 7\n  7 7\n"


@pytest.mark.parametrize("command", ["bench", "tune", "run --device gpu"])
@pytest.mark.parametrize(("arch", "reason"), [("", "no device"), ("75", "Fake GPU is sm_75, older than sm_80")])
def test_no_usable_gpu(on_gpu, folder, command, arch, reason):
    done = on_gpu(folder, *command.split(), "model.fus", "N=8", arch=arch)
    assert (done.returncode, done.stderr) == (1, f"fusec: error: this needs a GPU: {reason}\n")


def test_search_combines_knobs_and_builds_no_code_twice(on_gpu, folder):
    (entry,), progress = tune(on_gpu, folder, behaviour="microseconds -= 3 * (THREADS == 512) + (ELEMENTS == 32)")
    assert entry["schedule"] == {"threads": 512, "repeat": 8}
    assert entry["measured"] == "scale N=1024 on Fake GPU: 6.00 us, down from 10.00 us"
    tried = re.findall(r"\[\d+/\d+\] (.*): ", progress)
    assert len(set(tried)) == len(tried)
    assert not any("cluster" in settings or "split" in settings for settings in tried)


@pytest.mark.parametrize(
    ("behaviour", "remark"),
    [
        ("microseconds = 9.9", "9.90 us"),
        ("microseconds = is_first_timing ? 5 : 11", "5.00 us"),
        ("microseconds = 5, result = 1.01", "skipped, as 'y' differs from the default's"),
        ("microseconds = 5, written--", "skipped, as 'y' differs from the default's"),
        ("microseconds = 5, status = 9", "skipped, as the launch failed"),
    ],
)
def test_default_stays_unless_a_candidate_is_right_and_clearly_faster(on_gpu, folder, behaviour, remark):
    (entry,), progress = tune(on_gpu, folder, behaviour=f"if (THREADS == 512) {behaviour}")
    assert entry["schedule"] == {}
    assert f"threads=512: {remark}" in progress


def test_rounding_is_allowed_and_a_broken_build_is_skipped(on_gpu, folder):
    behaviour = "if (THREADS == 512) microseconds = 5, result = 1.000001"
    (entry,), progress = tune(on_gpu, folder, behaviour=behaviour, broken_threads="64")
    assert entry["schedule"] == {"threads": 512}
    assert "threads=64: skipped, as it does not build" in progress


def test_tune_keeps_the_other_entries(on_gpu, folder, tuned_text):
    (folder / "model.fus").write_text(SOURCE + OTHER)
    (folder / "model.tuning.json").write_text(tuned_text)
    tune(on_gpu, folder, "--fusion", "other", arch="89")
    entries, _ = tune(on_gpu, folder, arch="89")
    assert [(e["fusion"], e["arch"]) for e in entries] == [("other", "sm_89"), ("scale", "sm_89"), ("scale", "sm_90")]
    assert entries[2] == json.loads(tuned_text)["entries"][0]


@pytest.mark.parametrize(("output", "status"), [("model.fus", 2), ("notes.txt", 1), ("missing/t.json", 1), ("-", 2)])
def test_tune_refuses_a_bad_output_before_timing(on_gpu, folder, output, status):
    (folder / "notes.txt").write_text("notes")
    done = on_gpu(folder, "tune", "model.fus", "N=8", "-o", output)
    assert done.returncode == status
    assert "tuning scale" not in done.stderr
    assert [(folder / name).read_text() for name in ("model.fus", "notes.txt")] == [SOURCE, "notes"]


def test_failed_tune_leaves_the_file(on_gpu, folder, tuned_text):
    (folder / "model.tuning.json").write_text(tuned_text)
    done = on_gpu(folder, "tune", "model.fus", "N=8", behaviour="status = 9")
    assert done.returncode == 1
    assert (folder / "model.tuning.json").read_text() == tuned_text


def test_tuning_builds_what_the_flags_would(run_fusec, folder, tuned_text):
    def forced(*flags):
        return run_fusec("model.fus", "-o", "-", *flags, cwd=folder).stdout

    expected = forced("--schedule", "threads=512")
    assert expected != forced()
    for text in [tuned_text, "\ufeff" + tuned_text.replace("\n", "\r\n"), json.dumps(json.loads(tuned_text))]:
        done = compile_with(run_fusec, folder, text)
        assert (done.stdout, done.stderr) == (expected, "")
    override = ["--schedule", "threads=64"]
    assert compile_with(run_fusec, folder, tuned_text, *override).stdout == forced(*override)
    elsewhere = compile_with(run_fusec, folder, tuned_text, "--arch", "sm_80")
    assert elsewhere.stdout == forced("--arch", "sm_80")
    assert elsewhere.stderr == "t.json: warning: nothing is tuned for sm_80, which keeps its defaults\n"


def test_bench_uses_the_tuning(on_gpu, folder, tuned_text):
    (folder / "t.json").write_text(tuned_text)
    done = on_gpu(folder, "bench", "model.fus", "N=8", "--tuning", "t.json", behaviour="microseconds = THREADS")
    assert "512.00 us" in done.stdout


def test_tuning_is_an_input(run_fusec, folder, tuned_text):
    (folder / "t.json").write_text(tuned_text)
    assert run_fusec("model.fus", "-o", "k.cu", "-MD", "--tuning", "t.json", cwd=folder).returncode == 0
    assert (folder / "k.d").read_text() == "k.cu: model.fus t.json\n"
    assert run_fusec("model.fus", "-o", "t.cu", "--tuning", "t.json", cwd=folder).returncode == 2
    assert (folder / "t.json").read_text() == tuned_text


def test_comments_and_other_fusions_leave_an_entry_fresh(run_fusec, folder, tuned_text):
    (folder / "model.fus").write_text("# A comment.\n" + OTHER + SOURCE.replace("{ ", "{\n  "))
    assert compile_with(run_fusec, folder, tuned_text).returncode == 0


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        (SOURCE.replace("K * x", "exp(x)"), "", "'scale' has changed"),
        (SOURCE.replace("x: f32", "x: f16"), "", "'scale' has changed"),
        (SOURCE, "-D K=3", "'scale' has changed"),
        (SOURCE, "--bind N=8", "'scale' has changed"),
        (SOURCE, "--batch-invariant", "'scale' has changed"),
        (OTHER, "", "'model.fus' has no fusion 'scale'"),
    ],
)
def test_stale_entry(run_fusec, folder, tuned_text, source, flags, message):
    (folder / "model.fus").write_text(source)
    done = compile_with(run_fusec, folder, tuned_text, *shlex.split(flags))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"t.json:4:4: error: {message}")


def test_a_fingerprint_never_changes(run_fusec, folder):
    source = """const K = 2; const L = (K, 3); const UNUSED = 1
        def by(x, k=L[0]) { return x * k }  # A comment.
        fusion scale(x: f32[M, N]) -> (y: f32) { y = x.var(0).by() }"""
    (folder / "model.fus").write_text(source)
    tuning = file_of(ENTRY.replace('""', '"source-9fbecceec68f8791"'))
    flags = ["--bind", "N=8", "--bind", "M=4"]
    for more in ([], ["-D", "UNUSED=2"], ["-D", "K=2"]):
        assert compile_with(run_fusec, folder, tuning, *more, *flags[2:], *flags[:2]).stderr == ""
    assert "has changed" in compile_with(run_fusec, folder, tuning, "-D", "K=3", *flags).stderr
    (folder / "model.fus").write_text(source.replace("x * k", "x + k"))
    assert "has changed" in compile_with(run_fusec, folder, tuning, *flags).stderr


@pytest.mark.parametrize(
    ("body", "fingerprint", "status", "message"),
    [
        ("softmax(x, 0)", "80b4c0e18b5347c8", 0, "^$"),
        ("softmax(x * 2, 0)", "80b4c0e18b5347c8", 1, "has changed"),
        ("x / x.std()", "1e69fe3c01cef5d5", 0, "warning: this entry is used"),
    ],
)
def test_fingerprints_of_graphs_still_open(run_fusec, folder, body, fingerprint, status, message):
    (folder / "model.fus").write_text(SOURCE.replace("K * x", body))
    entry = ENTRY.replace('""', f'"{fingerprint}"').replace("{}", '{"threads": 64}')
    done = compile_with(run_fusec, folder, file_of(entry))
    assert (done.returncode, bool(re.search(message, done.stderr))) == (status, True)
    assert status or done.stdout == run_fusec("model.fus", "-o", "-", "--schedule", "threads=64", cwd=folder).stdout


ENTRY = '{"fusion": "scale", "arch": "sm_90", "fingerprint": "", "schedule": {}}'


def file_of(*entries):
    return '{"format": 1, "entries": [\n' + ",\n".join(entries) + "]}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1:1: error: this is not valid JSON"),
        ('\ufeff{"format": 1,\r\n "é": ]}', ":2:7: error: this is not valid JSON"),
        (file_of() + " x", ":2:4: error: this is not valid JSON"),
        (file_of().encode("utf-16"), ": error: the file holds zero bytes, as UTF-16 does"),
        ("[]", ": error: this is not a tuning file"),
        ('{"new": "a\\"b",\n "format": 2}', ":2:2: error: format 2 is from a newer fusec"),
        ('{"format": "1"}', ':1:2: error: "format" must be a number'),
        ('{"format": 1}', ':1:2: error: "entries" is missing'),
        ('{"format": 1, "fusions": []}', ':1:15: error: a tuning file has no "fusions" here'),
        (file_of(ENTRY.replace("sm_90", "sm_9")), ':2:21: error: "arch" must be "sm_80" or later'),
        (file_of(ENTRY.replace("{}", '{"warps": 4}')), ":2:70: error: this fusec has no scheduling choice 'warps'"),
        (file_of(ENTRY.replace("{}", '{"threads": 65}')), ":2:70: error: 'threads' cannot have this value"),
        (file_of(ENTRY.replace("{}", '{"split": 1, "split": 2}')), ':2:82: error: "split" is given twice'),
        (file_of(ENTRY, ENTRY), ":3:2: error: an earlier entry is for the same fusion"),
    ],
)
def test_bad_tuning_file(run_fusec, folder, text, message):
    done = compile_with(run_fusec, folder, text)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("t.json" + message)
