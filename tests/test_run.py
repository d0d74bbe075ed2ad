"""`fusec run`, on the emulator or with `--gpu` on a GPU."""

import io
import os

import numpy as np
import pytest
import torch

SOURCE = """
fusion mixed(qkv: strided f32[M, 3 * D], ids: i32[T], total: f64[M], scale: f32, start: i64, flip: bool)
    -> (y: f32, total, count: i64) {
  q = qkv[ids, start:D] * scale
  y = where(flip, -q, q)
  total += qkv.sum(1)
  count = (ids > 0).sum()
}
fusion narrow(a: bf16[N], b: f8e4m3[N], c: f8e5m2[N], d: f16[N], raw: bf16[N]) -> (a, b, c, d, raw) {
  a = -a; b = -b; c = -c; d = -d; raw = -raw
}
fusion drawn(a: f32[N], b: f32[N], c: i64[N], d: i32[N], e: u8[N], f: bool[N], g: f32[]) -> (a, b, c, d, e, f, g) {}
fusion total(x: f32[M, N]) -> (y: f32) { y = x.sum(0) }
fusion halves(x: u8[N // 2], at: i32) -> (y: i32) where N % 4 == 0 { y = x + at }
fusion brain(x: bf16[N]) -> (y: f32) { y = x }
"""


@pytest.fixture
def run(run_fusec, tmp_path, request):
    """Saves each array that is given by keyword, and passes it. Gives the process, with the outputs as `arrays`."""
    (tmp_path / "model.fus").write_text(SOURCE)
    (tmp_path / "scratch space").mkdir()

    def run(fusion, *args, env=None, **inputs):
        for name, array in inputs.items():
            (tmp_path / f"{name}.npy").write_bytes(array if isinstance(array, bytes) else npy(array))
        words = ["--fusion", fusion, "--device", "gpu" if request.config.getoption("--gpu") else "cpu"]
        words += [*args, *(f"{name}={name}.npy" for name in inputs), *([] if "-o" in args else ["-o", "out"])]
        environment = os.environ | {"TMPDIR": str(tmp_path / "scratch space")} | (env or {})
        done = run_fusec("run", "model.fus", *words, cwd=tmp_path, env=environment)
        done.arrays = {path.stem: np.load(path) for path in tmp_path.glob("out/*.npy")}
        assert not list((tmp_path / "scratch space").iterdir())
        return done

    return run


def npy(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def test_arrays_in_any_layout_decide_the_sizes(run):
    qkv = np.random.default_rng(0).normal(size=(5, 12)).astype("f4")
    ids = np.array([4, 0, -1], dtype="i8")
    arrays = {"qkv": np.asfortranarray(qkv.astype(">f8")), "ids": npy(ids, (2, 0)), "total": np.arange(5)}
    done = run("mixed", "scale=0.5", "start=1", "flip=True", **arrays)
    assert done.stdout.startswith("mixed M=5 D=4 T=3 start=1 on "), done.stderr
    assert "count: i64[]\n  1\n" in done.stdout
    assert [done.arrays[name].dtype for name in ("y", "total", "count")] == ["f4", "f8", "i8"]
    np.testing.assert_array_equal(done.arrays["y"], -0.5 * qkv[ids, 1:4])
    np.testing.assert_allclose(done.arrays["total"], np.arange(5) + qkv.sum(1), atol=1e-5)


def test_narrow_floats_round_as_in_pytorch(run):
    x = torch.cat([torch.randn(300, generator=torch.manual_seed(0)) * 9, torch.tensor([1e-3, 1e-7, 0, torch.nan])])
    raw = x.bfloat16().view(torch.int16).numpy().view("V2")
    done = run("narrow", **dict.fromkeys("abcd", x.numpy()), raw=raw)
    types = [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16]
    for name, dtype in zip(["a", "b", "c", "d", "raw"], types, strict=True):
        assert done.arrays[name].dtype == ("f2" if name == "d" else "f4")
        np.testing.assert_array_equal(done.arrays[name], -x.to(dtype).float().numpy())
    assert done.stdout.count(", 1 NaN\n") == 5


def test_random_inputs_follow_their_distributions_and_the_seed(run):
    words = ["drawn", "--bind", "N=4000", "b=uniform(2, 3)", "d=randint(-1,N)", "g=1.5"]
    first, again, other = (run(*words, "--seed", seed).arrays for seed in (1, 1, 2))
    assert (first["a"].mean(), first["a"].std()) == pytest.approx((0, 1), abs=0.05)
    assert (first["b"].min(), first["b"].max()) == pytest.approx((2, 3), abs=0.01)
    assert sorted(first["c"]) == list(range(4000))
    assert -1 <= first["d"].min() < 20 < 3980 < first["d"].max() < 4000
    assert (set(first["e"]), set(first["f"]), first["g"]) == (set(range(256)), {False, True}, 1.5)
    for name in "abcdef":
        assert np.array_equal(first[name], again[name])
        assert not np.array_equal(first[name], other[name])


def test_workspace_and_large_inputs(run):
    done = run("total", "M=400000", "N=3", "x=uniform(0,2)", "--schedule", "split=2")
    np.testing.assert_allclose(done.arrays["y"], [400000] * 3, rtol=0.01)


def test_empty_tensors(run):
    done = run("total", x=np.zeros((3, 0), "f4"))
    assert done.stdout.endswith("\ny: f32[0]\n")
    assert done.arrays["y"].shape == (0,)


def test_an_input_is_not_overwritten(run, tmp_path):
    done = run("narrow", "-o", ".", a=np.ones(2))
    assert done.returncode == 2
    assert list(np.load(tmp_path / "a.npy")) == [1, 1]


def test_missing_compiler(run):
    done = run("brain", "N=1", env={"CXX": "no-such-compiler", "NVCC": "no-such-compiler"})
    assert done.returncode == 1
    assert "fusec: error: cannot build for the" in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("mixed M=1 T=1 flip=0", 2, "'mixed' needs more values; add D=... scale=... start=..."),
        ("nothing", 2, "there is no fusion 'nothing'; the file has mixed, narrow,"),
        ("brain N=1 M=1", 2, "'M' is not a size or a parameter"),
        ("brain N=1 x.npy", 2, "expected NAME=VALUE, not 'x.npy'"),
        ("brain N=-1", 2, "the size 'N' cannot be negative"),
        ("brain N=4k", 2, "N=4k: expected an integer"),
        ("brain N=1 --seed -1", 2, "--seed takes a whole number"),
        ("brain N=1 --cubin", 2, "fusec run does not take --cubin"),
        ("brain N=1 x=normal(1)", 2, "expected a .npy file, a number, normal(MEAN,STD)"),
        ("brain x=missing.npy", 1, "cannot read 'missing.npy': No such file"),
        ("brain N=2 --bind N=3", 1, "N == 3 does not hold"),
        ("total M=4000000000 N=4000000000", 1, "'x' is too large"),
        ("halves N=4 at=3000000000", 2, "at=3000000000 does not fit in i32"),
        ("halves N=4 at=0 x=randint(0,257)", 2, "cannot fill a tensor of u8"),
        ("halves N=6 at=0", 1, "error: N % 4 == 0 does not hold, with N=6 at=0"),
    ],
)
def test_bad_command(run, words, status, message):
    done = run(*words.split())
    assert (done.returncode, done.stdout, done.arrays) == (status, "", {})
    assert message in done.stderr


def test_several_fusions_need_a_choice(run_fusec, tmp_path):
    (tmp_path / "model.fus").write_text(SOURCE)
    done = run_fusec("run", "model.fus", "--device", "cpu", cwd=tmp_path)
    assert done.returncode == 2
    assert "choose one, as in --fusion mixed" in done.stderr


GOOD = npy(np.ones(4, "f4"))
BAD_ARRAYS = [
    ("brain", b"", "x.npy: error: this is not a .npy file"),
    ("brain", b"PK\3\4", "x.npy: error: this is a zip archive"),
    ("brain", GOOD[:40], "x.npy: error: the .npy header is damaged"),
    ("brain", GOOD[:-1], "x.npy: error: f32[4] takes 16 bytes, but the file holds 15"),
    ("brain", GOOD.replace(b"NUMPY\1", b"NUMPY\4"), "this is version 4 of .npy"),
    ("brain", np.ones(4, "c8"), "cannot read NumPy's type '<c8' as bf16"),
    ("brain", np.array([None]), "cannot read NumPy's type '|O' as bf16"),
    ("brain", np.ones(4, "f4,f4"), "the array holds records"),
    ("brain", np.ones(4, "u2"), "could hold values or the bits of bf16"),
    ("brain", np.ones((2, 2)), "'x' has 1 dimension, but 'x.npy' has the shape [2, 2]"),
    ("brain N=3", GOOD, "'x' has the shape [3], with N=3, but 'x.npy' has [4]"),
    ("halves at=0", np.ones(2, "u1"), "add N=..."),
    ("halves", GOOD, "the array holds f32, but u8 is needed"),
    ("halves", np.array([1, 256]), "element 1 is 256, which does not fit in u8"),
]


@pytest.mark.parametrize(("words", "x", "message"), BAD_ARRAYS, ids=[case[2] for case in BAD_ARRAYS])
def test_bad_array(run, words, x, message):
    done = run(*words.split(), x=x)
    assert done.returncode in (1, 2)
    assert message in done.stderr
