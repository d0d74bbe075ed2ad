"""The trainer in examples/gpt2 follows PyTorch on a tiny model, and refuses faulty files."""

import json
import subprocess

import numpy
import pytest
import torch
from corpus import load_script, sample
from transformers import GPT2LMHeadModel

from harness.toolchain import ROOT, default_fusec, run

EXAMPLE = ROOT / "examples/gpt2"
SIZES = {"vocab_size": 101, "n_positions": 16, "n_embd": 32, "n_head": 2, "n_layer": 2}
BATCH, STEPS = (2, 12), 10


@pytest.fixture(scope="module")
def compare():
    return load_script(EXAMPLE / "compare_training.py")


@pytest.fixture(scope="module", params=sample(["bf16", "f32"], 2))
def narrow(request):
    return request.param


@pytest.fixture(scope="module")
def program(request, narrow, tmp_path_factory):
    out = tmp_path_factory.mktemp("train")
    built = out / ("train" if request.config.getoption("--gpu") else "train-emulated")
    settings = ["SIZES=V=101 S=16 H=2 D=16 F=128", "BATCH=B=2 T=12", "LAYERS=2", f"NARROW={narrow}"]
    compilers = ["CFLAGS=-Wall -Wextra -Werror", "CXX=clang++", "CXXFLAGS=-O0"]
    run("make", "-C", EXAMPLE, f"FUSEC={default_fusec()}", f"OUT={out}", *settings, *compilers, built)
    return built


@pytest.fixture
def tokens(compare):
    return compare.seeded_tokens(100, SIZES["vocab_size"])  # four steps' worth, so that the trainer starts again


@pytest.fixture
def folder(compare, tokens, tmp_path):
    compare.seeded_model(**SIZES).save_pretrained(tmp_path)
    tokens.numpy().astype("<u2").tofile(tmp_path / "tokens")
    return tmp_path


def train(program, folder, *flags, tokens="tokens", output="out"):
    command = [program, "-n", "1", "-b", "2", "-t", "12", *flags, folder, folder / tokens, folder / output]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_losses_and_weights_follow_pytorch(compare, program, narrow, folder, tokens):
    ours = compare.run_program(program, folder, folder / "tokens", folder / "out", STEPS, BATCH)
    before, model = compare.seeded_model(**SIZES), compare.seeded_model(**SIZES)
    theirs = compare.train_in_torch(model, tokens, STEPS, BATCH)
    assert theirs.losses[-1] < theirs.losses[0] - 0.1
    assert ours.losses == pytest.approx(theirs.losses, abs=2e-3 if narrow == "bf16" else 1e-5)
    assert ours.norms == pytest.approx(theirs.norms, rel=1e-2 if narrow == "bf16" else 1e-3)
    saved, report = GPT2LMHeadModel.from_pretrained(folder / "out", output_loading_info=True)
    assert not any(report.values())
    for (name, own), other, old in zip(saved.named_parameters(), model.parameters(), before.parameters(), strict=True):
        # The keys' bias has no gradient but noise, which AdamW scales up.
        if "c_attn.bias" not in name:
            assert (own - other).norm() < 0.1 * (other - old).norm(), name


def test_the_raced_pytorch_step_is_the_same_model(compare, tokens):
    model, inputs = compare.seeded_model(**SIZES), tokens[None, :13]
    loss = compare.next_token_loss(model, inputs[:, :-1], inputs[:, 1:])
    torch.testing.assert_close(loss, model(inputs, labels=inputs).loss)


def test_a_seed_gives_the_same_bits(program, folder):
    (folder / "model.safetensors").unlink()
    for seed, output in (("1", "a"), ("1", "b"), ("2", "c")):
        assert train(program, folder, "-r", seed, output=output).returncode == 0
    a, b, c = ((folder / output / "model.safetensors").read_bytes() for output in "abc")
    assert a == b != c
    layer = GPT2LMHeadModel.from_pretrained(folder / "a").transformer.h[1]
    assert layer.mlp.c_fc.weight.std().item() == pytest.approx(0.02, rel=0.1)
    assert layer.mlp.c_proj.weight.std().item() == pytest.approx(0.01, rel=0.1)
    assert layer.ln_2.weight.tolist() == pytest.approx([1] * 32, abs=1e-3)


def test_faulty_input_is_refused_before_training(program, folder, tokens):
    def refusal(*flags, **files):
        done = train(program, folder, *flags, **files)
        assert (done.returncode, done.stdout) == (1, "")
        assert not (folder / "out").exists()
        return done.stderr

    (folder / "text").write_text("Once upon a time\n" * 10)
    numpy.save(folder / "array.npy", tokens.numpy().astype("<u2"))
    tokens[:20].numpy().astype("<u2").tofile(folder / "short")
    (tokens + 100).numpy().astype("<u2").tofile(folder / "large")
    assert "not a plain file of 16-bit tokens" in refusal(tokens="text")
    assert "not a plain file of 16-bit tokens" in refusal(tokens="array.npy")
    assert "has 20 tokens, but a step takes 25" in refusal(tokens="short")
    assert "but the model has only 101" in refusal(tokens="large")
    assert "cannot read" in refusal(tokens="missing")
    assert "cannot write to" in refusal(output="tokens")
    assert "B == 2 does not hold" in refusal("-b", "3")
    assert "room for only 16 tokens" in refusal("-t", "17")
    assert "the rate must be a number" in refusal("-l", "fast")
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"n_layer": 3}))
    assert "layers == LAYERS does not hold" in refusal()
