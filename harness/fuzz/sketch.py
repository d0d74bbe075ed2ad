"""Writes one random fusion, with its `# check:` lines, from a handful of choices."""

import random


class Sketch:
    """One fusion as it is written. Each extent is a size or a constant, with a value in each of two launches."""

    def __init__(self, seed: int) -> None:
        self.seed, self.random = seed, random.Random(seed)
        self.launches: list[dict[str, int]] = [{}, {}]
        self.params: list[str] = []
        self.outputs: list[str] = []
        self.lines: list[str] = []
        self.data: list[str] = []

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def extent(self, name: str, choices: list[int]) -> str:
        if self.chance(0.4):
            return str(self.random.choice(choices))
        for values in self.launches:
            values[name] = self.random.choice(choices)
        return name

    def values_of(self, extent: str) -> list[int]:
        return [int(extent) if extent.isdigit() else values[extent] for values in self.launches]

    def tensor(self, name: str, dtype: str, shape: list[str], data: str = "", may_be_strided: bool = True) -> None:
        self.params.append(f"{name}: {'strided ' * (may_be_strided and self.chance(0.15))}{dtype}[{', '.join(shape)}]")
        if data:
            self.data.append(f"{name}={data}")

    def output(self, dtype: str, value: str) -> None:
        name = f"y{len(self.outputs)}"
        self.outputs.append(f"{name}: {'strided ' * self.chance(0.1)}{dtype}")
        self.lines.append(f"{name} = {value}")

    def text(self) -> str:
        checks = dict.fromkeys(" ".join(f"{name}={n}" for name, n in values.items()) for values in self.launches)
        notes = [f"# check: {check}" for check in checks] + [f"# data: {' '.join(self.data)}"]
        notes.append(f"# layout: {self.random.choice(['aligned', 'aligned', 'misaligned'])}")
        header = f"fusion random{self.seed}({', '.join(self.params)}) -> ({', '.join(self.outputs)}) {{"
        return "\n".join([*notes, header, *(f"  {line}" for line in self.lines), "}", ""])
