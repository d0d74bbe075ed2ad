"""Safetensors files. src/weights/safetensors.h describes the format and the names, and reads them for C."""

import ctypes
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from fusec import driver
from fusec.libraries import Library
from fusec.signature import Param
from fusec.view import DTYPE_NAMES

FILE_TYPES = {dtype: dtype.upper().replace("F8E", "F8_E") for dtype in DTYPE_NAMES}
LANGUAGE_TYPES = {in_file: dtype for dtype, in_file in FILE_TYPES.items()}


def type_bytes(dtype: str) -> int:
    return int(bits[0]) // 8 if (bits := re.search(r"\d+", dtype)) else 1


def parameter_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


class Stored(NamedTuple):
    name: str
    path: Path
    dtype: str
    shape: tuple[int, ...]
    data: Any  # its bytes, mapped

    def __str__(self) -> str:
        return f"{self.path}: tensor '{self.name}' is {self.dtype}{list(self.shape)}"


def parse_object(text: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def read_entry(path: Path, name: str, entry: Any) -> tuple[int, int, str, tuple[int, ...]]:
    match entry:
        case {"dtype": str(in_file), "shape": list(shape), "data_offsets": [start, end]} if (
            all(type(count) is int and 0 <= count < 2**53 for count in (*shape, start, end)) and start <= end
        ):
            dtype = LANGUAGE_TYPES.get(in_file, in_file)
            if dtype in FILE_TYPES and end - start != (needed := math.prod(shape) * type_bytes(dtype)):
                raise ValueError(
                    f"{path}: tensor '{name}' has {end - start} bytes, but its type and shape need {needed}"
                )
            return start, end, dtype, tuple(shape)
    raise ValueError(f"{path}: tensor '{name}' has no valid dtype, shape and data_offsets")


def read_file(path: Path) -> dict[str, Stored]:
    content = numpy.memmap(path, mode="r") if path.stat().st_size else numpy.zeros(0, numpy.uint8)
    data_start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    if data_start > len(content) and content[8:9].tobytes() == b"{":
        raise ValueError(f"{path} is cut short in its header")
    header = parse_object(content[8:data_start].tobytes()) if data_start <= len(content) else None
    if header is None:
        raise ValueError(f"{path} is not a safetensors file")
    data, tensors = content[data_start:], {}
    entries = sorted((*read_entry(path, name, entry), name) for name, entry in header.items() if name != "__metadata__")
    for start, end, dtype, shape, name in entries:
        if end > len(data):
            raise ValueError(f"{path} is cut short in tensor '{name}'")
        tensors[name] = Stored(name, path, dtype, shape, data[start:end])
    if (claimed := sum(len(tensor.data) for tensor in tensors.values())) != len(data):
        raise ValueError(f"{path} has {len(data)} bytes of data, but its tensors have {claimed}")
    return tensors


def read_shards(index: Path) -> Iterator[Stored]:
    places = (parse_object(index.read_bytes()) or {}).get("weight_map")
    if not isinstance(places, dict):
        raise ValueError(f'{index} is not JSON with a "weight_map"')
    shards: dict[str, dict[str, Stored]] = {}
    for name, shard in places.items():
        if not isinstance(shard, str):
            raise ValueError(f"{index} names no file for tensor '{name}'")
        if shard not in shards:
            if not (index.parent / shard).is_file():
                raise FileNotFoundError(f"cannot read {index.parent / shard}, which holds tensor '{name}'")
            shards[shard] = read_file(index.parent / shard)
            yield from shards[shard].values()
        if name not in shards[shard]:
            raise ValueError(f"{index.parent / shard} lacks tensor '{name}', which its index puts there")


def read_tensors(path: Path) -> Iterable[Stored]:
    if path.is_dir():
        whole, index = path / "model.safetensors", path / "model.safetensors.index.json"
        path = index if index.exists() and not whole.exists() else whole
    return read_shards(path) if path.suffix == ".json" else read_file(path).values()


class Weights:
    """The tensors of some files, each copied to a device when a call there first needs it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._arrays: dict[tuple[Any, ...], Any] = {}
        # By a parameter's name and a layer, which is None for the tensor of that very name.
        self._tensors: dict[tuple[str, int | None], list[Stored]] = defaultdict(list)
        for tensor in (tensor for path in paths for tensor in read_tensors(path)):
            self._tensors[parameter_name(tensor.name), None].append(tensor)
            for number in re.finditer(r"\.(0|[1-9][0-9]{0,8})(?=\.|$)", tensor.name):
                stack = tensor.name[: number.start()] + tensor.name[number.end() :]
                self._tensors[parameter_name(stack), int(number[1])].append(tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weights, (self._paths,)

    def __contains__(self, name: str) -> bool:
        return (name, None) in self._tensors or (name, 0) in self._tensors

    def find(self, param: Param) -> tuple[tuple[int, ...], list[Stored]]:
        """The shape and the pieces of a parameter's tensor. What does not depend on sizes is checked."""
        layers = 0
        while (param.name, layers) in self._tensors:
            layers += 1
        is_stacked = (param.name, None) not in self._tensors
        pieces = []
        for layer in range(layers) if is_stacked else [None]:
            piece, *twins = self._tensors[param.name, layer]
            if twins:
                raise ValueError(f"'{param.name}' could be either of two: {piece}; {twins[0]}")
            pieces.append(piece)
            if (piece.dtype, piece.shape) != (pieces[0].dtype, pieces[0].shape):
                raise ValueError(f"{piece}, unlike '{pieces[0].name}'")
        shape, wanted = (layers,) * is_stacked + pieces[0].shape, param.shape or ()
        fits = all(not text.isdigit() or int(text) == extent for text, extent in zip(wanted, shape, strict=False))
        if pieces[0].dtype != param.dtype or len(shape) != len(wanted) or not fits:
            raise ValueError(f"{pieces[0]}{f', in {layers} layers' * is_stacked}, but the fusion takes {param}")
        return shape, pieces

    def array(self, param: Param, library: Library) -> Any:
        key = (param.name, type(library), library.device)
        if key not in self._arrays:
            shape, pieces = self.find(param)
            array = library.empty(shape, DTYPE_NAMES[param.dtype])
            address = library.view(array).address
            for piece in pieces:
                if library.device is None:
                    ctypes.memmove(address, piece.data.ctypes.data, len(piece.data))
                elif len(piece.data):
                    driver.upload(library.device, address, piece.data.ctypes.data, len(piece.data), library.stream)
                address += len(piece.data)
            self._arrays[key] = array
        return self._arrays[key]
