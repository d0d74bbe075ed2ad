"""Holds the engine's tokens and logits to those of transformers: `compare.py ENGINE FOLDER [PROMPT]...`"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy
import torch
import transformers

PROMPTS = ["The capital of France is", "def fibonacci(n):\n", "In 1969, after a flight of 4 days, two astronauts"]


class Answer(NamedTuple):
    tokens: list[int]  # with the prompt
    logits: torch.Tensor  # for each new one


def run_engine(engine: Path, folder: Path, prompts: Sequence[str], *options: str) -> list[Answer]:
    width = transformers.AutoConfig.from_pretrained(folder).vocab_size
    with tempfile.NamedTemporaryFile() as file:
        lines = subprocess.check_output([engine, "-i", "-l", file.name, *options, folder, "--", *prompts]).splitlines()
        records = torch.from_numpy(numpy.fromfile(file.name, numpy.float32)).view(-1, 1 + width)
    return [Answer(list(map(int, line.split())), records[records[:, 0] == i, 1:]) for i, line in enumerate(lines)]


@torch.no_grad()
def logits_for(model: torch.nn.Module, answer: Answer) -> torch.Tensor:
    logits: torch.Tensor = model(torch.tensor([answer.tokens[:-1]])).logits[0, -len(answer.logits) :]
    return logits.float()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("-n", default="16", help="new tokens")
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.folder)
    load = transformers.AutoModelForCausalLM.from_pretrained
    exact, narrow = load(options.folder, dtype=torch.float32), load(options.folder, dtype="auto")
    answers = run_engine(options.engine, options.folder, options.prompts, "-n", options.n)
    failures = 0
    for prompt, answer in zip(options.prompts, answers, strict=True):
        count, expected = len(answer.logits), logits_for(exact, answer)
        ours, theirs = ((each - expected).abs().max().item() for each in (answer.logits, logits_for(narrow, answer)))
        same = int((expected.argmax(-1) == torch.tensor(answer.tokens[-count:])).sum())
        print(repr(tokenizer.decode(answer.tokens)))
        print(f"  {same} of {count} tokens are f32's; logits are off by {ours:.2g}, and transformers' by {theirs:.2g}")
        is_greedy = answer.logits.argmax(-1).tolist() == answer.tokens[-count:]
        failures += not (is_greedy and answer.tokens[:-count] == tokenizer.encode(prompt) and ours <= 2 * theirs + 1e-3)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
