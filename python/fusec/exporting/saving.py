"""Writes a safetensors file, one piece at a time."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from fusec.exporting.graph import TYPE_NAMES
from fusec.weights import FILE_TYPES


class Weight(NamedTuple):
    shape: tuple[int, ...]
    pieces: Sequence[torch.Tensor]  # the tensor, or the layers of a stack


def save_weights(path: Path, weights: Mapping[str, Weight]) -> None:
    # The widest types come first, so that every tensor is aligned.
    ordered = sorted(weights.items(), key=lambda item: -item[1].pieces[0].itemsize)
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, (shape, pieces) in ordered:
        start, end = end, end + sum(piece.nbytes for piece in pieces)
        header[name] = {"dtype": FILE_TYPES[TYPE_NAMES[pieces[0].dtype]], "shape": shape, "data_offsets": [start, end]}
    encoded = json.dumps(header, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for _, weight in ordered:
            for piece in weight.pieces:
                flat = torch.empty(piece.numel(), dtype=piece.dtype, device="cpu")
                flat.view(piece.shape).copy_(piece.detach())
                file.write(flat.view(torch.uint8).numpy().data)
