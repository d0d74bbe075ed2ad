"""A Llama with seeded weights under torch.compile, in CUDA graphs, as gpt-fast runs one."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.graphs import microseconds_in_a_graph
from bench.llama.shapes import CONTEXT, VOCABULARY, Shape, Step


def weight(rows: int, columns: int) -> Tensor:
    return torch.randn(rows, columns, device="cuda", dtype=torch.bfloat16) / math.sqrt(columns)


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    (a, b), (c, s) = x.chunk(2, -1), turns
    return torch.cat([a * c - b * s, b * c + a * s], -1)


def layer(x: Tensor, at: Tensor, turns: Tensor, keys: Tensor, values: Tensor, weights: Sequence[Tensor]) -> Tensor:
    first_norm, qkv, out, second_norm, gate, up, down = weights
    (requests, tokens, width), (_, key_heads, _, head_width) = x.shape, keys.shape
    heads = F.linear(F.rms_norm(x, (width,), first_norm), qkv).view(requests, tokens, -1, head_width).transpose(1, 2)
    q, k, v = heads.split([heads.size(1) - 2 * key_heads, key_heads, key_heads], 1)
    q, k = rotate(q, turns[:, at]), rotate(k, turns[:, at])
    keys[:, :, at], values[:, :, at] = k, v
    if tokens > 1:
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    else:
        y = F.scaled_dot_product_attention(q.reshape(requests, key_heads, -1, head_width), keys, values).reshape(
            q.shape
        )
    x = x + F.linear(y.transpose(1, 2).reshape(requests, tokens, -1), out)
    normal = F.rms_norm(x, (width,), second_norm)
    return x + F.linear(F.silu(F.linear(normal, gate)) * F.linear(normal, up), down)


def pick(x: Tensor, head: Tensor) -> Tensor:
    return F.linear(F.rms_norm(x[:, -1], x.shape[-1:]), head).argmax(-1)


@torch.no_grad()
def time_step(shape: Shape, step: Step) -> float:
    torch.compiler.reset()
    tuned = torch.compile(dynamic=False, options={"coordinate_descent_tuning": True})
    fast_layer, fast_pick = tuned(layer), tuned(pick)
    count, width, heads, key_heads, head_width, hidden = shape
    head = weight(VOCABULARY, width)
    turns, ones = torch.randn_like(head).flatten()[: 4096 * head_width].view(2, 4096, -1).clone(), head.new_ones(width)
    qkv, out = ((heads + 2 * key_heads) * head_width, width), (width, heads * head_width)
    layers = [
        (ones, weight(*qkv), weight(*out), ones, weight(hidden, width), weight(hidden, width), weight(width, hidden))
        for _ in range(count)
    ]
    cache = head.new_empty(step.requests, key_heads, max(CONTEXT, step.tokens), head_width)
    caches = [(torch.randn_like(cache), torch.randn_like(cache)) for _ in range(count)]
    tokens = torch.randint(VOCABULARY, step, device="cuda")
    at = torch.arange(step.tokens, device="cuda") + (CONTEXT - 1) * (step.tokens == 1)

    def run() -> None:
        x = head[tokens]
        for weights, (keys, values) in zip(layers, caches, strict=True):
            x = fast_layer(x, at, turns, keys, values, weights)
        fast_pick(x, head)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if step.tokens > 1 else SDPBackend.FLASH_ATTENTION):
        return microseconds_in_a_graph(run)
