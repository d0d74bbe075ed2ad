"""examples/llama on tiny seeded models, against transformers and its tokenizers."""

import json
import os
import runpy
import shutil
import subprocess

import pytest
import tokenizers
import torch
import transformers
from architectures import MAIN
from installing import Shell
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from harness.toolchain import ROOT, default_fusec

EXAMPLE = ROOT / "examples/llama"
compare = runpy.run_path(str(EXAMPLE / "compare.py"))
slow = pytest.mark.skipif(not os.environ.get("ALL_PROGRAMS"), reason="builds another engine")
VOCABULARY = 600
SCALING = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# They end before, at and after the edges of pages, and there are more than the batch has rows.
PROMPTS = [" ".join(str(2 + (7 * i + length) % 500) for i in range(length)) for length in (14, 1, 33, 16, 5)]
TEXTS = [
    "The tokens, they've said: 12345 + 6.7 = x!\n\n  indented\ttab   ",
    " leading space<|start|>and <|start|> added<|end|>",
    "naïve cafe\u0301 東京 🙂 ½ ٣",
    "I'LL don't\r\n\r\n",
    "x",
]
WORDS = r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


class Engine:
    def __init__(self, folder, model, bits=16, arch="emulator", **saving):
        self.folder, self.model, self.program = folder / "model", model, folder / "llama"
        model.generation_config.eos_token_id = model.config.eos_token_id = None
        model.save_pretrained(self.folder, **saving)
        settings = {"FUSEC": default_fusec(), "MODEL": self.folder, "OUT": folder, "BITS": bits, "ARCH": arch}
        settings |= {"CXX": "clang++", "CXXFLAGS": "-O0", "CFLAGS": "-O1 -Wall -Wextra -Werror"}
        Shell()("make", "-C", EXAMPLE, *(f"{name}={value}" for name, value in settings.items()))

    def answers(self, prompts, *options, folder=None):
        return compare["run_engine"](self.program, folder or self.folder, prompts, *options)

    def check(self, tolerance):
        answers = self.answers(PROMPTS, "-I", "-n", "5", "-b", "3")
        for prompt, answer in zip(PROMPTS, answers, strict=True):
            expected = compare["logits_for"](self.model.float(), answer)
            assert answer.tokens == [*map(int, prompt.split()), *answer.logits.argmax(-1).tolist()]
            assert len(expected) == 5
            assert (answer.logits - expected).abs().max() < tolerance * expected.abs().max()


@pytest.fixture(scope="module")
def arch(request):
    return "sm_90a" if request.config.getoption("--gpu") else "emulator"


@pytest.fixture(scope="module")
def engine(tmp_path_factory, arch):
    rope = SCALING | {"original_max_position_embeddings": 32, "rope_theta": 100.0}
    model = MAIN["qwen3"].build(vocab_size=VOCABULARY, head_dim=16, rope_parameters=rope)
    return Engine(tmp_path_factory.mktemp("llama"), model, arch=arch, max_shard_size="40KB")


def with_tokenizer(engine, folder, kind):
    if kind in ("metaspace", "prepend"):
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
        if kind == "metaspace":
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        else:
            tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=kind == "split"))
        first = (
            pre_tokenizers.Split(tokenizers.Regex(WORDS), "isolated")
            if kind == "split"
            else pre_tokenizers.Digits(True)
        )
        letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind != "split")
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([first, letters]), decoders.ByteLevel()
        tokenizer.normalizer = normalizers.NFC() if kind == "split" else None
    alphabet = pre_tokenizers.ByteLevel.alphabet() if tokenizer.decoder else []
    fallbacks = [] if tokenizer.decoder else [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        initial_alphabet=alphabet,
        special_tokens=["<|start|>", "<|end|>", *fallbacks],
        show_progress=False,
    )
    tokenizer.train_from_iterator([*(ROOT / "LICENSE").read_text().splitlines(), TEXTS[0] * 50], trainer)
    if kind != "digits":
        tokenizer.post_processor = processors.TemplateProcessing("<|start|> $A", special_tokens=[("<|start|>", 0)])
    shutil.copytree(engine.folder, folder, dirs_exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def test_requests_of_different_lengths_match_transformers(engine):
    assert len(list(engine.folder.glob("*.safetensors"))) > 1
    engine.check(1e-4)


@slow
def test_llama_in_bf16_with_tied_embeddings(tmp_path, arch):
    model = MAIN["llama"].build(vocab_size=VOCABULARY, tie_word_embeddings=True, hidden_size=256, head_dim=64)
    Engine(tmp_path, model.bfloat16(), arch=arch).check(3e-2)


def test_four_bit_weights_match_transformers_with_those_weights(tmp_path, arch):
    engine = Engine(tmp_path, MAIN["llama"].build(vocab_size=VOCABULARY, intermediate_size=64), bits=4, arch=arch)
    for name, weight in engine.model.state_dict().items():
        if name.endswith("_proj.weight"):
            groups = weight.view(-1, 32)
            scales = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
            groups.copy_((groups / scales).round().clamp(-8, 7) * scales)
    engine.check(1e-4)


@pytest.mark.parametrize("kind", ["digits", "split", "metaspace", "prepend"])
def test_prompts_become_the_tokenizers_ids(engine, tmp_path, kind):
    tokenizer = with_tokenizer(engine, tmp_path, kind)
    answers = engine.answers(TEXTS, "-n", "1", folder=tmp_path)
    assert [answer.tokens[:-1] for answer in answers] == [tokenizer.encode(text).ids for text in TEXTS]


def test_answers_are_printed_as_text_and_stop_at_an_end_token(engine, tmp_path):
    tokenizer = with_tokenizer(engine, tmp_path, "digits")
    new = engine.answers(["x"], "-n", "6", folder=tmp_path)[0].tokens[1:]
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [599, new[3]]}))
    printed = subprocess.check_output([engine.program, tmp_path, "x"]).decode(errors="replace")
    assert printed == tokenizer.decode(new[: new.index(new[3]) + 1]) + "\n"


def test_draws_follow_transformers_distribution(engine):
    count, options = 300, ("-I", "-n", "1", "-b", "100", "-t", "0.3", "-k", "6", "-p", "0.7")
    answers = engine.answers(["5"] * count, *options)
    logits = answers[0].logits / 0.3
    for warper in (transformers.TopKLogitsWarper(6), transformers.TopPLogitsWarper(0.7)):
        logits = warper(None, logits)
    expected = logits.softmax(-1)[0] * count
    drawn = torch.tensor([answer.tokens[-1] for answer in answers])
    assert 1 < (expected > 0).sum() < 6
    assert ((drawn.bincount(minlength=VOCABULARY) - expected).abs() <= 4 * expected.sqrt()).all()
    assert drawn[:100].tolist() != drawn[100:200].tolist()


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, ["-I", "600"], "the model has no token 600"),
        ({}, ["-I", "2 " * 64], "must have from 1 to 63"),
        ({}, ["text"], "has no tokenizer.json"),
        ({}, ["-It", "hot", "2"], "-t must be a number"),
        ({"hidden_size": 64}, ["-I", "2"], "built for another model"),
        ({"num_hidden_layers": 3}, ["-I", "2"], "no tensor 'model.layers.2.self_attn.q_proj.weight'"),
        ({"attention_bias": True}, ["-I", "2"], "attention_bias is not supported"),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, ["-I", "2"], "not yarn"),
    ],
)
def test_refusals(engine, tmp_path, settings, arguments, message):
    shutil.copytree(engine.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | settings))
    assert message in Shell()(engine.program, tmp_path, *arguments, succeeds=False)


def test_the_engine_has_fewer_than_a_thousand_lines():
    assert sum(len(path.read_text().splitlines()) for path in EXAMPLE.glob("*.[ch]")) < 1000
