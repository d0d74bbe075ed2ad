"""What a fusion takes and gives, read from the manifest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self


@dataclass(frozen=True)
class Param:
    name: str
    dtype: str
    shape: tuple[str, ...] | None  # None for a host scalar
    strided: bool
    in_place: bool

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> Self:
        shape = tuple(entry["shape"]) if "shape" in entry else None
        return cls(entry["name"], entry["dtype"], shape, "strided" in entry, "in_place" in entry)

    def __str__(self) -> str:
        shape = "" if self.shape is None else f"[{', '.join(self.shape)}]"
        return f"{self.name}: {'strided ' * self.strided}{self.dtype}{shape}"


@dataclass(frozen=True)
class Signature:
    name: str
    params: tuple[Param, ...]
    outputs: tuple[Param, ...]
    sizes: tuple[str, ...]
    requires: tuple[str, ...]
    definitions: dict[str, str]

    @classmethod
    def from_manifest(cls, entry: dict[str, Any]) -> Self:
        return cls(
            entry["name"],
            tuple(map(Param.from_manifest, entry["params"])),
            tuple(map(Param.from_manifest, entry["outputs"])),
            tuple(entry["sizes"]),
            tuple(entry["requires"]),
            {part["name"]: part["value"] for part in entry.get("definitions", [])},
        )

    @cached_property
    def tensors(self) -> list[Param]:
        return [param for param in self.params if param.shape is not None]

    @cached_property
    def scalars(self) -> list[Param]:
        return [param for param in self.params if param.shape is None]

    @cached_property
    def integers(self) -> list[Param]:
        """The scalars that shapes may depend on."""
        return [param for param in self.scalars if param.dtype in ("i32", "i64")]

    @cached_property
    def new_outputs(self) -> list[Param]:
        return [output for output in self.outputs if not output.in_place]

    def __str__(self) -> str:
        outputs = (output.name if output.in_place else str(output) for output in self.outputs)
        return f"{self.name}({', '.join(map(str, self.params))}) -> ({', '.join(outputs)})"
