"""Loads a .fus file, and exports one."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fusec.build import Program
from fusec.fusion import Fusion
from fusec.weights import Weights

PathLike = str | os.PathLike[str]


class Module:
    """Has each fusion as an attribute, and under its name in `[]`."""

    def __init__(self, program: Program, weights: Weights) -> None:
        vars(self).update({name: Fusion(program, each, weights) for name, each in program.signatures.items()})

    def __getattr__(self, name: str) -> Fusion:
        raise AttributeError(f"there is no fusion '{name}'; the file has {', '.join(self)}")

    def __getitem__(self, name: str) -> Fusion:
        fusion: Fusion = vars(self)[name]
        return fusion

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __repr__(self) -> str:
        return f"<fusec.Module with {', '.join(self)}>"


def load(
    path: PathLike,
    *,
    weights: PathLike | Iterable[PathLike] | None = None,
    bind: Mapping[str, int] | None = None,
    define: Mapping[str, object] | None = None,
    import_dirs: Iterable[PathLike] = (),
    tuning: PathLike | None = None,
    flags: Iterable[str] = (),
) -> Module:
    """Compiles a file. The keywords stand for `--weights`, `--bind`, `-D`, `-I`, `--tuning` and further flags.

    The generated code is built for a device when a fusion is first called there.
    """
    arguments = [str(Path(path).absolute()), *flags]
    for name, size in (bind or {}).items():
        arguments += ["--bind", f"{name}={size}"]
    for name, value in (define or {}).items():
        arguments += ["-D", f"{name}={value}"]
    for folder in import_dirs:
        arguments += ["-I", str(Path(folder).absolute())]
    if tuning is not None:
        arguments += ["--tuning", str(Path(tuning).absolute())]
    files = [weights] if isinstance(weights, str | os.PathLike) else weights or []
    return Module(Program(arguments), Weights([Path(file).absolute() for file in files]))


def export(
    module: Callable[..., Any],
    args: Sequence[Any],
    path: PathLike,
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Writes a PyTorch module or function as the fusion `forward`, and its weights beside it in a .safetensors file.

    The other arguments are those of `torch.export.export`.
    """
    from fusec import exporting  # it needs PyTorch

    exporting.export(module, args, Path(path), dynamic_shapes, kwargs)
