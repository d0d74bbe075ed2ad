"""Safetensors files, as `fusec run`, Python and a C program read them. The reference library writes them."""

import json
import pickle
import shlex
import subprocess

import fusec
import numpy
import pytest
import torch
from safetensors.torch import load_file, save_file

from harness.toolchain import default_fusec

SOURCE = """
fusion forward(x: f32[N], scale: bf16[N], layers_w: f32[2, 2 * N // 2, 4], last_bias: f32[4]) -> (y: f32) {
  y = sum((x * scale)[:, None] * (layers_w[0] - layers_w[1]), 0) + last_bias
}"""
PROGRAM = r"""
#include "kernel.h"
int main(int count, char **words) {
  float x[3] = {1, 2, 3}, y[4];
  FusecWeights weights = {0};
  forward_args args = {.x = x, .y = y, .N = 3};
  if (!fusec_weights_open(&weights, words[1]) || !forward_bind_weights(&args, &weights))
    return fprintf(stderr, "%s\n", weights.error), 1;
  forward_query(args.N, NULL, &args.workspace_bytes);
  cudaMalloc(&args.workspace, args.workspace_bytes);
  int status = forward_run(&args);
  if (status) return fprintf(stderr, "%s\n", forward_error(status)), 1;
  fusec_weights_close(&weights);
  FusecTensor results[] = {{"y", "f32", 1, {4}, y, 0, NULL}, {"none", "bf16", 2, {0, 3}, y, 0, NULL}};
  return !fusec_save_tensors(words[count - 1], results, 2);
}"""
X = torch.tensor([1.0, 2, 3])


def tensors():
    torch.manual_seed(0)
    layers = {f"layers.{i}.w": torch.randn(3, 4) for i in range(2)}
    return {"scale": torch.randn(3).bfloat16(), **layers, "last.bias": torch.randn(4), "other": torch.zeros(1).cfloat()}


def save_shards(folder, weights):
    places = {name: f"part {i % 2}.safetensors" for i, name in enumerate(weights)}
    for shard in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}), "utf-8-sig")
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory, run_fusec):
    folder = tmp_path_factory.mktemp("weights")
    (folder / "model.fus").write_text(SOURCE)
    (folder / "main.c").write_text(PROGRAM)
    numpy.save(folder / "x.npy", X.numpy())
    assert run_fusec("model.fus", "-o", "kernel.cu", "--loader", cwd=folder).returncode == 0
    flags = shlex.split(run_fusec("--cpu-flags").stdout)
    strict = ["-Wall", "-Wextra", "-Werror", flags[0]]
    for command in (
        ["cc", "-std=c99", "-pedantic", "-O2", *strict, "-c", "main.c"],
        ["clang++", *strict, "-fsyntax-only", "-include", "kernel.h", "-include", "kernel.h", "-x", "c++", "/dev/null"],
        ["clang++", "-std=c++17", *flags, "main.o", "-x", "c++", "kernel.cu", "-lcjson"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture(params=["run", "python", "c"])
def forward(request, home, run_fusec, monkeypatch):
    """Gives the result, or the error's text."""
    monkeypatch.setenv("FUSEC", str(default_fusec()))
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("CXX", "clang++")

    def in_python(weights):
        try:
            return pickle.loads(pickle.dumps(fusec.load(home / "model.fus", weights=weights))).forward(X)
        except (ValueError, TypeError, OSError) as error:
            return str(error)

    def with_run(weights):
        done = run_fusec("run", "model.fus", "x=x.npy", "--weights", weights, "--device=cpu", "-o", ".", cwd=home)
        assert done.returncode in (0, 1)
        return done.stderr if done.returncode else torch.from_numpy(numpy.load(home / "y.npy"))

    def in_c(weights):
        done = subprocess.run(["./a.out", weights, "y.safetensors"], cwd=home, capture_output=True, text=True)
        assert done.returncode in (0, 1)
        return done.stderr if done.returncode else load_file(home / "y.safetensors")["y"]

    return {"run": with_run, "python": in_python, "c": in_c}[request.param]


@pytest.mark.parametrize("is_sharded", [False, True])
def test_tensors_are_found_by_name(forward, tmp_path, is_sharded):
    w = tensors()
    expected = (X * w["scale"]) @ (w["layers.0.w"] - w["layers.1.w"]) + w["last.bias"]
    if is_sharded:
        path = save_shards(tmp_path, w)
    else:
        path = tmp_path / "w.safetensors"
        save_file({"layers_w": torch.stack([w.pop("layers.0.w"), w.pop("layers.1.w")]), **w}, path)
    torch.testing.assert_close(forward(path), expected)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"last.bias": torch.zeros(5)}, "last.bias"),
        ({"last.bias": torch.zeros(4, 1)}, "last.bias"),
        ({"last.bias": torch.zeros(4).int()}, "last.bias"),
        ({"last.bias": None}, "last_bias"),
        ({"scale": None}, "scale"),
        ({"scale": torch.zeros(4).bfloat16()}, "scale"),
        ({"last_bias": torch.zeros(4)}, "last.bias"),
        ({"layers.1.w": torch.zeros(4, 3)}, "layers.1.w"),
        ({"layers.1.w": None}, "layers_w"),
    ],
)
def test_a_mismatch_names_the_tensor(forward, tmp_path, changes, named):
    save_file({name: value for name, value in (tensors() | changes).items() if value is not None}, tmp_path / "w")
    assert named in forward(tmp_path / "w")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "is cut short in tensor 'scale'"),
        (lambda content: content[:-30], "is cut short in tensor 'layers.1.w'"),
        (lambda content: content[:20], "is cut short in its header"),
        (lambda content: b"", "is not a safetensors file"),
        (lambda content: b"version 1\noid sha256:0\n", "is not a safetensors file"),
        (lambda content: content + b"\0", "bytes of data, but its tensors have"),
        (lambda content: content.replace(b'"shape":[4]', b'"shape":[5]'), "'last.bias' has 16 bytes"),
        (lambda content: content.replace(b'"shape":[4]', b'"shape":"4"'), "'last.bias' has no valid"),
    ],
)
def test_a_damaged_file(forward, tmp_path, damage, message):
    save_file(tensors(), tmp_path / "w")
    (tmp_path / "w").write_bytes(damage((tmp_path / "w").read_bytes()))
    assert message in forward(tmp_path / "w")


def test_a_missing_shard_or_tensor_of_a_shard(forward, tmp_path):
    save_shards(tmp_path, tensors())
    save_file({"layers.0.w": torch.zeros(3, 4)}, tmp_path / "part 1.safetensors")
    assert "lacks tensor 'last.bias'" in forward(tmp_path)
    (tmp_path / "part 1.safetensors").unlink()
    assert "part 1.safetensors, which holds tensor 'layers.0.w'" in forward(tmp_path)


def test_only_inputs_are_random(home, run_fusec, tmp_path):
    weights = tensors()
    save_file(weights, tmp_path / "all")
    del weights["last.bias"]
    save_file(weights, tmp_path / "most")
    command = ("run", home / "model.fus", "--device=cpu", "--weights")
    assert "N=3" in run_fusec(*command, tmp_path / "all").stdout
    assert "no tensor 'last_bias'" in run_fusec(*command, tmp_path / "most").stderr
