"""Reads a .fus file: its fusions' signatures, their bodies as Python, and the `# key: ...` notes above them."""

import ast
import ctypes
import functools
import itertools
import math
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

from harness.syntax import compile_python, python_line, python_name, split_outside_brackets, statements, user_name

Values = dict[str, Any]
PREDEFINED: Values = {"inf": math.inf, "nan": math.nan, "pi": math.pi}


@dataclass
class Param:
    name: str
    dtype: str
    shape: list[str] | None  # None for a host scalar, and for an output whose shape is inferred
    strided: bool


def option_values(flags: Sequence[str], option: str) -> list[str]:
    return [value for flag, value in itertools.pairwise(flags) if flag == option]


class Program:
    """One file. `flags` are fusec's: -D and -I change what the file means."""

    def __init__(self, path: Path, flags: Sequence[str] = (), text: str | None = None) -> None:
        self.path = path
        self.text = path.read_text(encoding="utf-8-sig") if text is None else text
        own_flags = shlex.split(" ".join(re.findall(r"^# flags: (.*)", self.text, re.M)))
        self.flags = [*own_flags, *flags]
        self.constants: dict[str, str] = {}
        self.shared = ""  # every const and def, as Python
        self.imported = {path.resolve()}
        self.fusions = list(self.read(path, self.text))

    def read(self, path: Path, text: str) -> Iterator["Fusion"]:
        notes: list[str] = []
        fusion = None
        for depth, statement in statements(text):
            if statement.startswith("#"):
                notes.append(statement)
            elif depth > 0 and fusion:
                fusion.body += python_line(depth, statement)
            elif depth == 0 and statement.startswith("fusion"):
                fusion, notes = Fusion(self, statement, "\n".join(notes)), []
                yield fusion
            else:
                fusion = None
                self.read_shared(path, depth, statement)

    def read_shared(self, path: Path, depth: int, statement: str) -> None:
        if match := re.fullmatch(r"import\s*.(.*).", statement) if depth == 0 else None:
            folders = [path.parent, *map(Path, option_values(self.flags, "-I"))]
            found = next(folder / match[1] for folder in folders if (folder / match[1]).exists())
            if found.resolve() not in self.imported:
                self.imported.add(found.resolve())
                list(self.read(found, found.read_text(encoding="utf-8-sig")))
            return
        if match := re.fullmatch(r"const\s+(\w+)\s*=\s*(.*)", statement):
            overrides = dict(text.split("=", 1) for text in option_values(self.flags, "-D"))
            self.constants[match[1]] = overrides.get(match[1], match[2])
            statement = f"{match[1]} = {self.constants[match[1]]}"
        self.shared += python_line(depth, statement)

    def type_named(self, name: str) -> str:
        return self.type_named(self.constants[name]) if name in self.constants else name


@dataclass
class Fusion:
    program: Program = field(repr=False)
    header: str
    comments: str
    body: str = ""

    def __post_init__(self) -> None:
        head, tail = split_outside_brackets(self.header, "->")
        name, params = head.removeprefix("fusion").split("(", 1)
        outputs = split_outside_brackets(tail, r"\bwhere\b")[0].removeprefix("(").removesuffix(")")
        self.name = user_name(name.strip())
        self.params = [self.read_param(text) for text in split_outside_brackets(params[:-1], ",")]
        self.tensors = [param for param in self.params if param.shape is not None]
        declared = {param.name: param for param in self.params}
        self.outputs = [declared.get(o.name, o) for o in map(self.read_param, split_outside_brackets(outputs, ","))]
        self.fresh_outputs = [output for output in self.outputs if output.name not in declared]

    def read_param(self, text: str) -> Param:
        match = re.fullmatch(r"(\w+)\s*(?::\s*(strided\s+)?(\w+)\s*(?:\[(.*)\])?)?", text)
        if not match:
            raise ValueError(f"{self.program.path}: cannot read the parameter {text!r}")
        name, strided, dtype, shape = match.groups()
        extents = None if shape is None else split_outside_brackets(shape, ",")
        return Param(user_name(name), self.program.type_named(dtype or ""), extents, bool(strided))

    @functools.cached_property
    def sizes(self) -> list[str]:
        extents = ", ".join(extent for param in self.tensors for extent in param.shape or [])
        names = dict.fromkeys(map(user_name, re.findall(r"\b[^\W\d]\w*\b(?!\s*\()", extents)))
        known = {param.name for param in self.params} | set(self.program.constants)
        return [name for name in names if name not in known]

    @functools.cached_property
    def code(self) -> CodeType:
        def listed(names: Sequence[str]) -> str:
            return "".join(f"{python_name(name)}, " for name in names)

        arguments = listed([param.name for param in self.params] + self.sizes)
        results = listed([output.name for output in self.outputs])
        source = f"{self.program.shared}def __body({arguments}):\n{self.body} return {results}\n"
        return compile_python(source, str(self.program.path))

    def function(self, operations: Values) -> Callable[[Values], tuple[Any, ...]]:
        """The body over a table of operations and types, from the parameters and sizes to the outputs."""
        scope = PREDEFINED | operations
        exec(self.code, scope)
        body, names = scope["fn___body"], [param.name for param in self.params] + self.sizes
        return lambda values: tuple(body(*(values[name] for name in names)))

    def evaluate(self, expression: str, values: Values) -> Any:
        """A size expression, from a signature or a note."""
        constants = self.program.constants
        scope = PREDEFINED | {python_name(name): value for name, value in values.items()}
        used = [name for name in re.findall(r"\w+", expression) if name in constants]
        return eval(f"({expression})", scope | {name: self.evaluate(constants[name], {}) for name in used})

    def shape(self, param: Param, values: Values) -> list[int]:
        return [self.evaluate(extent, values) for extent in param.shape or []]

    def notes(self, key: str) -> list[str]:
        return re.findall(rf"^# {key}: (.*)", self.comments, re.M)

    def settings(self, key: str) -> dict[str, str]:
        """The `name=value` pairs of all notes with this key. A value may hold spaces."""
        return dict(re.findall(r"(\w+)=(.+?)(?=\s+\w+=|\s*$)", " ".join(self.notes(key))))

    def launches(self, key: str) -> list[Values]:
        """The sizes and scalars on each `# key: M=5 eps=1e-6` note, as the launcher will receive them."""
        singles = {param.name for param in self.params if param.dtype == "f32"}

        def value(name: str, text: str) -> Any:
            return ctypes.c_float(float(text)).value if name in singles else ast.literal_eval(text)

        lines = re.findall(rf"^# {key}:(.*)", self.comments, re.M)
        return [{name: value(name, text) for name, text in re.findall(r"(\w+)=(\S+)", line)} for line in lines]

    def bind_flags(self, values: Values) -> list[str]:
        """What a user fixes at build time: every size but the first, or but those that `# free:` names."""
        free = " ".join(self.notes("free")).split() or self.sizes[:1]
        return [word for name in self.sizes if name not in free for word in ("--bind", f"{name}={values[name]}")]


def find_programs(paths: Sequence[Path]) -> list[Path]:
    return [file for path in paths for file in (sorted(path.glob("*.fus")) if path.is_dir() else [path])]
