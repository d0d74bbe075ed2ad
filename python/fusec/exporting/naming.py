"""Names for values, taken from the Python statements and the modules that made them."""

import itertools
import keyword
import re
from collections import defaultdict
from collections.abc import Iterable

import torch

from fusec.exporting.graph import Model, Value
from fusec.view import DTYPE_NAMES

RESERVED = {
    *keyword.kwlist,
    *DTYPE_NAMES,
    *(name for name, dtype in vars(torch).items() if isinstance(dtype, torch.dtype)),
    *("const", "fusion", "where", "strided", "inf", "nan", "pi", "torch", "F", "np", "math", "forward", "like", "_"),
}
ASSIGNMENT = re.compile(r"(\w+(?:, \w+)*)(?:: [^=]+)? [-+*/]?= ")


def identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]", "_", text) or "value"
    return f"layer_{name}" if name[0].isdigit() else f"{name}_" if name in RESERVED else name


def spellings(wanted: str) -> Iterable[str]:
    name = identifier(wanted)
    return itertools.chain([name], (f"{name.rstrip('_')}_{i}" for i in itertools.count(2)))


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)

    def take(self, wanted: str) -> str:
        name = next(name for name in spellings(wanted) if name not in self.taken)
        self.taken.add(name)
        return name


def python_names(model: Model) -> dict[Value, str]:
    """The variable that Python assigned each value to, where its source shows that. The innermost frame wins."""
    users = model.users()
    results = defaultdict(list)  # the values that leave each statement
    runs: list[int] = []  # for each frame, where this execution of its statement began
    for place, value in enumerate(model.values):
        before = model.values[place - 1].frames if place else ()
        runs = [runs[d] if value.frames[: d + 1] == before[: d + 1] else place for d in range(len(value.frames))]
        for depth in range(1, len(value.frames) + 1):
            leaves = not users[value] or any(user.frames[:depth] != value.frames[:depth] for user in users[value])
            if leaves and not isinstance(value.example, list | tuple):
                results[value.frames[:depth], runs[depth - 1]].append(value)
    names: dict[Value, str] = {}
    for (frames, _), values in sorted(results.items(), key=lambda item: len(item[0][0])):
        targets = match[1].split(", ") if (match := ASSIGNMENT.match(frames[-1].code)) else []
        if all(value.op == "getitem" and len(value[0].example) == len(targets) for value in values):
            names |= {value: targets[value[1]] for value in values}
        elif len(targets) == 1:
            names[values[-1]] = targets[0]
        elif len(values) in (1, len(targets)):
            names |= dict(zip(values, targets, strict=False))
    return {value: name for value, name in names.items() if name != "_"}


def fallback_name(value: Value) -> str:
    """That of the module whose result it is, or of its operator."""
    if (
        value.op in ("to", "getitem", "reshape", "new_axes", "transpose", "permute", "expand", "slice")
        and not value[0].name
    ):
        return fallback_name(value[0])
    words = [part for part in value.calls[-1].path.split(".") if not part.isdigit()] if value.calls else []
    is_whole_module = words and value.calls[-1].class_name in vars(torch.nn)
    return words[-1] if is_whole_module else value.op.rpartition(":")[2].strip("_").replace("new_axes", "view")
