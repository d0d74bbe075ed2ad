"""examples/gpt2 gives the logits of Hugging Face's GPT-2 on a tiny seeded checkpoint, and refuses a faulty one."""

import json
import shutil
import subprocess

import pytest
from corpus import load_script

from harness.toolchain import ROOT, default_fusec, run

EXAMPLE = ROOT / "examples/gpt2"
SIZES = {"vocab_size": 101, "n_positions": 24, "n_embd": 48, "n_head": 3, "n_layer": 2}


@pytest.fixture(scope="module")
def compare():
    return load_script(EXAMPLE / "compare.py")


@pytest.fixture(scope="module")
def program(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("gpt2")
    built = out / ("gpt2" if request.config.getoption("--gpu") else "gpt2-emulated")
    settings = ["SIZES=V=101 S=24 C=48 H=3 D=16 F=192", "CFLAGS=-Wall -Wextra -Werror", "CXXFLAGS=-O0"]
    run("make", "-C", EXAMPLE, f"FUSEC={default_fusec()}", f"OUT={out}", *settings, built)
    return built


@pytest.fixture(scope="module")
def model(compare):
    return compare.seeded_model(**SIZES)


@pytest.fixture
def folder(model, tmp_path):
    model.save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("has_head", [True, False])
def test_logits_and_tokens_match_transformers(compare, program, model, tmp_path, has_head):
    (model if has_head else model.transformer).save_pretrained(tmp_path)
    lines, logits = compare.run_program(program, tmp_path)
    tokens = [int(line) for line in lines]
    reference = compare.reference_logits(model, tokens)
    assert compare.relative_error(logits, reference) < 1e-5
    assert tokens == reference.argmax(-1)[-compare.NEW_TOKENS :].tolist()


def test_the_raced_pytorch_step_is_the_same_model(compare, model):
    decoder = compare.Decoder(model)
    reference = compare.reference_logits(model, [0])
    for token, expected in zip(compare.PROMPT, reference, strict=True):
        decoder.token.fill_(token)
        assert compare.relative_error(decoder.step(), expected) < 1e-5


def refusal(program, *args):
    done = subprocess.run([program, *args], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"n_layer": 3}, "have no tensor 'h.2."),
        ({"n_head": 5}, "n_head does not divide n_embd"),
        ({"n_embd": "wide"}, "n_embd is missing or out of range"),
        ({"n_positions": 32}, "S == 24"),
        ({"activation_function": "relu"}, 'activation_function must be "gelu_new"'),
    ],
)
def test_another_model_is_refused(program, folder, setting, message):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | setting))
    assert message in refusal(program, folder, "1")


def test_faulty_files_are_refused(program, folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "is cut short" in refusal(program, folder, "1")
    shutil.copy(folder / "config.json", weights)
    assert "is not a safetensors file" in refusal(program, folder, "1")
    weights.unlink()
    assert "cannot read" in refusal(program, folder, "1")


def test_faulty_prompts_are_refused(program, folder):
    assert "a token must be a number from 0 to 100, not '101'" in refusal(program, folder, "101")
    assert "room for only 24 tokens" in refusal(program, "-n", "23", folder, "1", "2")
