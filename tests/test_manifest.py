"""The manifest fits its schema, and the example host makes from it the very launches that the launcher makes."""

import ctypes
import itertools
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from harness.toolchain import ROOT

EXAMPLE = ROOT / "examples/manifest_host"
sys.path.insert(0, str(EXAMPLE))

from expressions import C_TYPES, Scope, evaluate, to_c  # noqa: E402
from host import Module  # noqa: E402

SCHEMA = json.loads((ROOT / "docs/manifest.schema.json").read_text())
SIZES = [(1, 1), (0, 64), (37, 100), (4096, 1024), (33, 50257), (4, 128256), (64, 262144), (10**5, 24), (2**20, 2**13)]
OBSERVER = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, *[ctypes.c_uint] * 4, ctypes.c_size_t, ctypes.POINTER(ctypes.c_void_p)
)


@pytest.fixture
def manifest_of(run_fusec, tmp_path):
    def make(source, *flags):
        if isinstance(source, str):
            (tmp_path / "model.fus").write_text(source)
            source = tmp_path / "model.fus"
        done = run_fusec(source, "-o", tmp_path / "kernel.cu", *flags)
        assert done.returncode == 0, done.stderr
        manifest = json.loads((tmp_path / "kernel.json").read_text())
        jsonschema.validate(manifest, SCHEMA)
        return manifest

    return make


@pytest.fixture
def build_recorder(run_fusec, tmp_path):
    def build():
        flags = [*shlex.split(run_fusec("--cpu-flags").stdout), "-include", ROOT / "tests/host/record.h"]
        command = ["c++", "-std=c++17", "-shared", "-fPIC", *flags, "-x", "c++", "kernel.cu", "-o", "kernel.so"]
        subprocess.run(command, cwd=tmp_path, check=True)
        library = ctypes.CDLL(tmp_path / "kernel.so")
        library.take_record.restype = ctypes.c_char_p
        return library

    return build


def launcher_calls(library, fusion, values, stream):
    args = []
    for entry in fusion["params"] + [output for output in fusion["outputs"] if not output.get("in_place")]:
        args.append(to_c(values[entry["name"]], "pointer" if "shape" in entry else entry["dtype"]))
        if entry.get("strided"):
            args.append((ctypes.c_int64 * len(entry["shape"]))(*values[f"{entry['name']}.stride"]))
    args += [
        to_c(number, "i64") for number in [*(values[size] for size in fusion["sizes"]), values["workspace"], stream]
    ]
    assert library[f"{fusion['name']}_launch"](*args) == 0
    return [list(map(int, line.split())) for line in library.take_record().splitlines()]


def host_calls(module, library, fusion, values, stream):
    entries = [launch for variant in fusion["variants"] for launch in variant["launches"]]
    launches = {launch["kernel"]: launch for entry in entries for launch in entry.get("launches", [entry])}
    calls = []

    def observe(name, *numbers_then_args):
        *numbers, args = numbers_then_args
        sizes = [ctypes.sizeof(C_TYPES[arg["type"]]) for arg in launches[name.decode()]["args"]]
        bits = [int.from_bytes(ctypes.string_at(args[i], size), "little") for i, size in enumerate(sizes)]
        calls.append([ctypes.cast(library[name.decode()], ctypes.c_void_p).value, *numbers, *bits])

    observer = OBSERVER(observe)
    module.driver.observe(observer)
    module.launch(fusion["name"], values, stream)
    return calls


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA Toolkit")
@pytest.mark.parametrize("largest_cluster", [16, 8])
def test_the_example_host_launches_what_the_launcher_does(
    manifest_of, build_recorder, tmp_path, monkeypatch, largest_cluster
):
    monkeypatch.setenv("FUSEC_EMULATOR_CLUSTER", str(largest_cluster))
    manifest = manifest_of(EXAMPLE / "model.fus", "--cubin")
    library = build_recorder()
    mock = [ROOT / "tests/host/mock_driver.c", "-o", tmp_path / "driver.so"]
    subprocess.run(["nvcc", "-shared", "-cudart=none", "-Xcompiler", "-fPIC", *mock], check=True)
    module = Module(tmp_path / "kernel.json", str(tmp_path / "driver.so"))
    module.driver.limit_clusters(largest_cluster)
    clusters = set()
    for fusion, (rows, columns), offset in itertools.product(manifest["fusions"], SIZES, (0, 4)):
        values = {"M": rows, "N": columns, "temperature": 0.75, "decay": 0.875, "step": 3, "start": -5}
        values |= {"x": 2**40 + offset, "y": 2**41, "total": 2**42, "workspace": 2**43}
        values["x.stride"] = (1, -rows) if offset else (columns, 1)
        expected = launcher_calls(library, fusion, values, stream=0)
        assert expected or rows == 0
        assert host_calls(module, library, fusion, values, stream=0) == expected
        clusters |= {call[3] for call in expected}

        scalars = [to_c(values[p["name"]], p["dtype"]) for p in fusion["params"] if p["dtype"] in ("i32", "i64")]
        shape, most = (ctypes.c_int64 * 2)(-1, -1), ctypes.c_size_t()
        library[f"{fusion['name']}_query"](to_c(rows, "i64"), to_c(columns, "i64"), *scalars, shape, ctypes.byref(most))
        assert [extent for extent in shape if extent >= 0] == module.output_shapes(fusion["name"], values)["y"]
        assert most.value >= module.workspace_bytes(fusion["name"], values)
    assert max(clusters) == largest_cluster


def test_signature(manifest_of):
    source = """fusion f(workspace: strided f16[M, 2 * N], z: f32[], lambda: f64) -> (y: bf16, z) where N % 8 == 0 {
      y = workspace * lambda; z += 1
    }"""
    manifest = manifest_of(source, "--prefix", "my_")
    assert list(manifest) == ["format", "arch", "fusions"]
    fusion = manifest["fusions"][0]
    z = {"name": "z", "dtype": "f32", "shape": [], "in_place": True}
    tensor = {"name": "workspace_2", "dtype": "f16", "shape": ["M", "2 * N"], "strided": True}
    assert (fusion["name"], fusion["sizes"], fusion["requires"]) == ("my_f", ["M", "N"], ["N % 8 == 0"])
    assert fusion["params"] == [tensor, z, {"name": "lambda", "dtype": "f64"}]
    assert fusion["outputs"] == [{"name": "y", "dtype": "bf16", "shape": ["M", "2 * N"]}, z]
    launch = fusion["variants"][0]["launches"][0]
    assert launch["kernel"].startswith("my_f")
    assert {"type": "pointer", "value": "workspace_2"} in launch["args"]


def test_only_what_format_1_lacks_makes_format_2(manifest_of):
    source = "fusion f(h: f32[N], n: i32) -> (h) {{ for t in range(n) {{ h = sin({}) }} }}"
    assert manifest_of(source.format("h"))["format"] == 1
    assert manifest_of(source.format("roll(h, 1)"))["format"] == 2


def test_products_and_several_archs_fit_the_schema(manifest_of):
    source = "fusion f(a: bf16[M, K], w: bf16[N, K], b: bf16[N]) -> (y: bf16) { y = relu(linear(a, w, b)) }"
    manifest = manifest_of(source, "--arch", "sm_80", "--arch", "sm_100")
    for fusion in manifest["fusions"]:
        assert any(launch["kind"] == "matmul" for variant in fusion["variants"] for launch in variant["launches"])


def test_nested_slices_stay_small_and_right(manifest_of, build_recorder, tmp_path):
    source = "fusion f(x: f32[N], a: i64, b: i64) -> (y: f32) {\n for i in range(40) { x = x[a:b] }\n y = x\n}"
    fusion = manifest_of(source)["fusions"][0]
    assert all(Path(tmp_path, name).stat().st_size < 500_000 for name in ("kernel.cu", "kernel.h", "kernel.json"))
    library = build_recorder()
    for start, stop in [(1, -2), (-900, 2**63 - 1), (3, 700), (-(2**63) + 1, -1), (30, -30)]:
        expected = range(1000)
        for _ in range(40):
            expected = expected[start:stop]
        length = ctypes.c_int64()
        assert library.f_query(*(to_c(n, "i64") for n in (1000, start, stop)), ctypes.byref(length), None) == 0
        scope = Scope(fusion, {"N": 1000, "a": start, "b": stop})
        assert evaluate(fusion["outputs"][0]["shape"][0], scope) == length.value == len(expected)
