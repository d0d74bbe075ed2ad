"""The models and the steps that are raced."""

from typing import NamedTuple

VOCABULARY, CONTEXT = 128256, 1024


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    key_heads: int
    head_width: int
    hidden: int


class Step(NamedTuple):
    requests: int
    tokens: int  # of each


SHAPES = {"1B": Shape(16, 2048, 32, 8, 64, 8192), "8B": Shape(32, 4096, 32, 8, 128, 14336)}
STEPS = {"one request": Step(1, 1), "32 requests": Step(32, 1), "a prompt of 4,096": Step(1, 4096)}
