"""Philox4x32-10 and the distributions built on it, as docs/language.md defines them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

WORD = 0xFFFFFFFF


def philox(counter: Sequence[np.ndarray], key: tuple[int, int]) -> list[np.ndarray]:
    """Four 32-bit words from four, each held in a uint64 array."""
    c0, c1, c2, c3 = counter
    k0, k1 = key
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & WORD, (p0 >> 32) ^ c3 ^ k1, p0 & WORD
        k0, k1 = (k0 + 0x9E3779B9) & WORD, (k1 + 0xBB67AE85) & WORD
    return [c0, c1, c2, c3]


def blocks(count: int, seed: int, offset: int) -> np.ndarray:
    """The generator's first `count` outputs, one row of four words each."""
    block = np.arange(count, dtype=np.uint64)
    halves = [np.full_like(block, (offset >> shift) & WORD) for shift in (0, 32)]
    return np.stack(philox([block & WORD, block >> 32, *halves], (seed & WORD, (seed >> 32) & WORD)), -1)


def rand(shape: Sequence[int], seed: int, offset: int) -> Tensor:
    count = math.prod(shape)
    words = blocks((count + 3) // 4, seed, offset).reshape(-1)[:count]
    return torch.from_numpy((words >> 8) * 2.0**-24).reshape(tuple(shape))


def randn(shape: Sequence[int], seed: int, offset: int) -> Tensor:
    count = math.prod(shape)
    first, second = rand(((count + 1) // 2, 2), seed, offset).unbind(-1)
    radius, angle = torch.sqrt(-2 * torch.log(1 - first)), 2 * math.pi * second
    return torch.stack([radius * angle.cos(), radius * angle.sin()], -1).flatten()[:count].reshape(tuple(shape))
