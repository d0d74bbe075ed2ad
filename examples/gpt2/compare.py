"""Compares the C program with Hugging Face's GPT-2 on a seeded checkpoint, and races it against torch.compile.

python examples/gpt2/compare.py build/gpt2/gpt2
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.nn.functional import gelu
from transformers import GPT2Config, GPT2LMHeadModel

PROMPT = [15, 3, 41, 41, 8]
NEW_TOKENS = 12
TOLERANCE = 1e-4  # of the largest logit


def seeded_model(**sizes: Any) -> Any:
    """Of the 124M shape, unless `sizes` say otherwise. Biases and norms are random too, so that they count."""
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) * (0.1 if parameter.ndim == 1 else model.config.n_embd**-0.5)
    return model


def run_program(program: Path, folder: Path, *flags: str) -> tuple[list[str], Tensor]:
    """The lines that it prints, and its logits."""
    logits = folder / "logits.bin"
    command = [program, "-n", NEW_TOKENS, "-l", logits, *flags, folder, *PROMPT]
    lines = subprocess.check_output([str(word) for word in command], text=True).splitlines()
    return lines, torch.from_numpy(numpy.fromfile(logits, numpy.float32)).view(len(PROMPT) + NEW_TOKENS - 1, -1)


def reference_logits(model: Any, generated: list[int]) -> Tensor:
    tokens = torch.tensor([PROMPT + generated[:-1]], device=model.device)
    logits: Tensor = model(tokens).logits[0]
    return logits.cpu()


def relative_error(logits: Tensor, reference: Tensor) -> float:
    return float((logits - reference).abs().max() / reference.abs().max())


class Decoder:
    """The same step in PyTorch, with a static cache and no work left for the host."""

    def __init__(self, model: Any) -> None:
        self.model, config, device = model, model.config, model.device
        shape = (config.n_head, config.n_positions, config.n_embd // config.n_head)
        self.keys = [torch.zeros(shape, device=device) for _ in range(config.n_layer)]
        self.values = [torch.zeros(shape, device=device) for _ in range(config.n_layer)]
        self.token = torch.tensor(PROMPT[:1], device=device)
        self.position = torch.zeros(1, dtype=torch.int64, device=device)

    def attend(self, qkv: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        heads, length, width = keys.shape
        query, key, value = qkv.view(3, heads, 1, width)
        keys[:, self.position] = key
        values[:, self.position] = value
        is_future = torch.arange(length, device=keys.device) > self.position
        scores = (query @ keys.transpose(1, 2) * width**-0.5).masked_fill(is_future, -torch.inf)
        attended: Tensor = scores.softmax(-1) @ values
        return attended.view(1, -1)

    def step(self) -> Tensor:
        body = self.model.transformer
        x = body.wte(self.token) + body.wpe(self.position)
        for layer, keys, values in zip(body.h, self.keys, self.values, strict=True):
            x = x + layer.attn.c_proj(self.attend(layer.attn.c_attn(layer.ln_1(x)), keys, values))
            x = x + layer.mlp.c_proj(gelu(layer.mlp.c_fc(layer.ln_2(x)), approximate="tanh"))
        logits: Tensor = self.model.lm_head(body.ln_f(x))
        self.token.copy_(logits.argmax(-1))
        self.position.add_(1)
        return logits[0]


def torch_microseconds(model: Any, first_logits: Tensor, mode: str) -> float:
    decoder = Decoder(model)
    step = torch.compile(decoder.step, fullgraph=True, mode=mode)
    if not relative_error(step().cpu(), first_logits) < TOLERANCE:
        sys.exit("the compiled PyTorch step gives other logits")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    steps, times = model.config.n_positions, []
    for _ in range(2):
        decoder.position.zero_()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            graph.replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e6 / steps)
    return float(min(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, nargs="+", help="builds of the C program for the GPU")
    parser.add_argument("--mode", default="default", choices=["default", "max-autotune-no-cudagraphs", "skip"])
    args = parser.parse_args()
    with torch.device("cuda"):
        model = seeded_model()
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        for program in args.programs:
            (*tokens, timing), logits = run_program(program.resolve(), Path(folder), "-t")
            reference = reference_logits(model, [int(token) for token in tokens])
            error = relative_error(logits, reference)
            print(f"{program}: {timing}; logits differ by {error:.1e} of the largest", flush=True)
            if not error < TOLERANCE:
                sys.exit("the logits do not match")
            times[program] = float(timing.split()[0])
    if args.mode != "skip":
        theirs = torch_microseconds(model, reference[0], args.mode)
        print(f"torch.compile in a CUDA graph: {theirs:.1f} us per step")
        for program, ours in times.items():
            print(f"{program} is {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
