"""Races exported models against torch.compile, both in CUDA graphs: bf16, seeded weights, a batch of 64."""

import argparse
from pathlib import Path
from typing import Any

import fusec
import torch
import transformers
from torch import Tensor

from bench.graphs import microseconds_in_a_graph
from harness.toolchain import ROOT

BATCH, TOKENS = 64, 128


def attend_to_all(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, scaling: float, **_: Any) -> Any:
    """When traced, transformers' own passes a mask even without padding, which rules out the fastest kernels."""
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=scaling).transpose(1, 2), None


def model_and_input(name: str) -> tuple[Any, Tensor]:
    torch.manual_seed(0)
    if name == "ViT-B":
        return transformers.ViTModel(transformers.ViTConfig()), torch.randn(BATCH, 3, 224, 224).bfloat16()
    config = transformers.BertConfig()
    return transformers.BertModel(config), torch.randint(config.vocab_size, (BATCH, TOKENS))


@torch.no_grad()
def race(name: str, out: Path, has_peer: bool) -> str:
    model, x = model_and_input(name)
    model, x = model.eval().to("cuda", torch.bfloat16), x.cuda()
    path = out / f"{name}.fus"
    fusec.export(model, (x,), path)
    forward = fusec.load(path, weights=path.with_suffix(".safetensors")).forward
    found, narrow = forward(x)[0].float(), model(x)[0].float()
    exact = model.float()(x.float() if x.is_floating_point() else x)[0]
    model.bfloat16()
    errors = [f"{((y - exact).norm() / exact.norm()).item():.1e}" for y in (found, narrow)]
    ours = microseconds_in_a_graph(lambda: forward(x))
    transformers.AttentionInterface.register("unmasked", attend_to_all)
    model.set_attn_implementation("unmasked")
    compiled = torch.compile(model, dynamic=False)
    theirs = microseconds_in_a_graph(lambda: compiled(x)) if has_peer else float("nan")
    return f"| {name} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.2f} | {' | '.join(errors)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["ViT-B", "BERT-base"])
    parser.add_argument("--out", type=Path, default=ROOT / "build/bench-exported")
    parser.add_argument("--no-peer", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print("| Model | fusec, µs | torch.compile, µs | Lead | Our error | PyTorch's |\n|---|--:|--:|--:|--:|--:|")
    for name in options.models:
        print(race(name, options.out, not options.no_peer), flush=True)


if __name__ == "__main__":
    main()
