"""Writes docs/operators.md from the prelude's defs and the tables of built-in functions."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent

FRONTEND = ROOT / "src/frontend"
PAGE = ROOT / "docs/operators.md"
# The prelude's file whose topic a file of built-in functions shares, where their names differ.
TOPIC_FILES = {
    "bits": "noise", "elementwise": "elementary", "gathers": "indexing", "grad": "gradients", "inspection": "types",
    "matrices": "algebra", "ordering": "sorting", "padding": "shapes", "pieces": "shapes", "reductions": "statistics",
    "reshape": "shapes", "scans": "statistics", "sequences": "math", "topk": "sorting", "views": "shapes",
}  # fmt: skip
INTRODUCTION = """# Operators

`make operator-table` writes this page from the source. Each function means what it does in PyTorch, except where
[the language](language.md#operations) says otherwise, and `x.f(a)` is `f(x, a)`.

- A name without a prefix may take `torch.`, `F.` or `torch.special.` before it. The prefixes `linalg.`, `masked.` and
  `windows.` are short for `torch.linalg.`, `torch.masked.` and `torch.signal.windows.`.
- `dim?` is optional, with PyTorch's default. `*size` takes several arguments, and those after a `*` are keywords.
- A second name that ends in `_` is the form that updates its first argument.
"""


class Operator(NamedTuple):
    name: str
    parameters: str
    topic: str  # the stem of a file of the prelude


def defs() -> Iterator[Operator]:
    for path in sorted((FRONTEND / "prelude").glob("*.fus")):
        for name, parameters in re.findall(r"^def ([\w.]+)\((.*?)\) *\{", path.read_text(), re.M | re.S):
            yield Operator(name, " ".join(parameters.split()), path.stem)


def built_ins() -> Iterator[Operator]:
    for path in sorted(FRONTEND.rglob("*.c")):
        source = path.read_text()
        macros = dict(re.findall(r'^#define (\w+) (".*")$', source, re.M))
        table = source.partition("\nconst Builtin ")[2]
        for name, signature in re.findall(r'\{"(\w+)",\s*((?:"[^"]*"\s*)+|[A-Z_]+),\s*run_', table):
            words = "".join(re.findall(r'"([^"]*)"', macros.get(signature, signature))).split()
            if name not in ("is", "in"):
                yield Operator(name, ", ".join(words), TOPIC_FILES.get(path.stem, path.stem))


def words_of(list_name: str) -> list[str]:
    """One of the lists of names in functions.c."""
    text = (FRONTEND / "functions.c").read_text().partition(f"{list_name}[] =")[2].partition(";")[0]
    return re.findall(r"\w+", text)


def title_of(topic: str) -> str:
    """A file of the prelude opens with its topic."""
    first_line = (FRONTEND / f"prelude/{topic}.fus").read_text().partition("\n")[0]
    return re.split(r"\.|, which", first_line.removeprefix("# "))[0]


def page() -> str:
    in_place, topics = words_of("with_in_place_form"), defaultdict(list)
    for name, parameters, topic in sorted([*defs(), *built_ins()]):
        if not name.startswith("_"):
            names = f"`{name}`, `{name}_`" if name in in_place else f"`{name}`"
            topics[title_of(topic)].append(f"| {names} | `{parameters}` |\n")
    same = ", ".join(f"`{name}`" for name in words_of("same_in_numpy"))
    topics["NumPy"].append(f"| After `np.`: {same} | As PyTorch's |\n")
    contents = " ·\n".join(f"[{t}](#{re.sub(r'[^a-z -]', '', t.lower()).replace(' ', '-')})" for t in sorted(topics))
    tables = (f"\n## {t}\n\n| Function | Arguments |\n|---|---|\n{''.join(topics[t])}" for t in sorted(topics))
    return f"{INTRODUCTION}\n{contents}\n{''.join(tables)}"


if __name__ == "__main__":
    PAGE.write_text(page())
