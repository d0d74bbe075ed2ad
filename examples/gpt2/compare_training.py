"""Compares the trainer's losses with PyTorch's on a seeded checkpoint, and races it against torch.compile.

python examples/gpt2/compare_training.py build/gpt2/train
"""

import argparse
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel

RATE, WARM_UP = 6e-4, 3
COMPARED_STEPS, TIMED_STEPS = 10, 20
TOLERANCE = 5e-3  # of a loss


class Run(NamedTuple):
    losses: list[float]
    norms: list[float]
    milliseconds: list[float]


def seeded_model(**sizes: Any) -> Any:
    """Of the 124M shape, unless `sizes` say otherwise. Biases and norms are random too, so that they count."""
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.02 * (parameter.ndim == 1)
    return model


def seeded_tokens(count: int, vocabulary: int) -> Tensor:
    """As in a text, the n-th commonest token comes about 1 / n times as often as the first."""
    return (vocabulary ** torch.rand(count, generator=torch.Generator().manual_seed(0), device="cpu")).long() - 1


def run_program(program: Path, model: Path, tokens: Path, output: Path, steps: int, batch: tuple[int, int]) -> Run:
    command = [program, "-n", steps, "-b", batch[0], "-t", batch[1], "-l", RATE, "-w", WARM_UP, model, tokens, output]
    printed = subprocess.check_output([str(word) for word in command], text=True)
    rows = re.findall(r"loss (\S+) +norm (\S+) .* (\S+) ms", printed)
    return Run(*([float(row[i]) for row in rows] for i in range(3)))


def next_token_loss(model: Any, inputs: Tensor, targets: Tensor) -> Tensor:
    """The model's own layers, with PyTorch's fused attention and nothing that torch.compile cannot take whole."""
    body = model.transformer
    x = body.wte(inputs) + body.wpe.weight[: inputs.size(1)]
    for layer in body.h:
        q, k, v = layer.attn.c_attn(layer.ln_1(x)).unflatten(-1, (3, model.config.n_head, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + layer.attn.c_proj(attended.transpose(1, 2).flatten(2))
        x = x + layer.mlp.c_proj(functional.gelu(layer.mlp.c_fc(layer.ln_2(x)), approximate="tanh"))
    return functional.cross_entropy(model.lm_head(body.ln_f(x)).flatten(0, 1), targets.flatten())


def rate_at(step: int, steps: int) -> float:
    if step <= WARM_UP:
        return RATE * step / WARM_UP
    return RATE * (0.55 + 0.45 * math.cos(math.pi * (step - WARM_UP) / (steps - WARM_UP)))


def train_in_torch(model: Any, tokens: Tensor, steps: int, batch: tuple[int, int]) -> Run:
    """On a GPU: compiled, in bf16, with fused AdamW. Otherwise in plain f32."""
    device, size, run = model.device, math.prod(batch), Run([], [], [])
    on_gpu = device.type == "cuda"
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == rank], "weight_decay": decay}
        for rank, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=on_gpu)
    loss_of = torch.compile(next_token_loss, fullgraph=True) if on_gpu else next_token_loss
    for step in range(1, steps + 1):
        start, first = time.perf_counter(), (step - 1) % ((len(tokens) - 1) // size) * size
        window = tokens[first : first + size + 1].to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu):
            loss = loss_of(model, window[:-1].view(batch), window[1:].view(batch))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = rate_at(step, steps)
        optimizer.step()
        run.losses.append(loss.item())
        run.norms.append(norm.item())
        run.milliseconds.append((time.perf_counter() - start) * 1e3)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the trainer, built for the GPU")
    program, steps, batch = parser.parse_args().program.resolve(), COMPARED_STEPS + TIMED_STEPS, (16, 1024)
    with torch.device("cuda"):
        model = seeded_model()
    tokens = seeded_tokens(steps * math.prod(batch) + 1, model.config.vocab_size)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.save_pretrained(folder)
        tokens.numpy().astype("<u2").tofile(folder / "tokens")
        ours, _ = (run_program(program, folder, folder / "tokens", folder / out, steps, batch) for out in "ab")
        repeats = (folder / "a/model.safetensors").read_bytes() == (folder / "b/model.safetensors").read_bytes()
    print(f"the trainer: {statistics.median(ours.milliseconds[COMPARED_STEPS:]):.2f} ms per step", flush=True)
    print(f"two runs give {'the same' if repeats else 'different'} bits", flush=True)
    theirs = train_in_torch(model, tokens, steps, batch)
    print(f"torch.compile: {statistics.median(theirs.milliseconds[COMPARED_STEPS:]):.2f} ms per step")
    pairs = list(zip(ours.losses, theirs.losses, strict=True))[:COMPARED_STEPS]
    for step, (own, other) in enumerate(pairs, 1):
        print(f"step {step}: loss {own:.4f}, and {other:.4f} in PyTorch")
    if not repeats or not all(math.isclose(own, other, rel_tol=TOLERANCE) for own, other in pairs):
        sys.exit("the runs do not match")


if __name__ == "__main__":
    main()
