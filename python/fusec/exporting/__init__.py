"""Turns a PyTorch module into `.fus` text and a safetensors file.

| Step | Does |
|---|---|
| `tracing` | Runs torch.export, and reads its graph into the `Model` of `graph` |
| `tidying`, `patterns` | Drop what does nothing, and turn the pieces of norms and attention back into calls |
| `complex_numbers` | Splits complex tensors into real ones |
| `rounding` | Adds `.to` where computing narrow types in wide ones would show |
| `spelling` | Writes one operator in the language |
| `blocks` | Finds the modules that repeat, and the loops over layers |
| `naming`, `text` | Write statements, named after the Python that they came from |

The compiler says which operators it has: one that it refuses is replaced by PyTorch's decomposition, if there is one.
"""

import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fusec.build import find_compiler, run
from fusec.errors import CompileError, ExportError
from fusec.exporting import blocks, complex_numbers, patterns, rounding, text, tidying, tracing
from fusec.exporting.graph import Model, UnsupportedError
from fusec.exporting.saving import save_weights


def check_text(source: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.fus")
        path.write_text(source, "utf-8")
        run(find_compiler(), path, "--syntax-only")


def check_operators(model: Model) -> None:
    source, value_on_line = text.one_operator_per_line(model)
    try:
        check_text(source)
    except CompileError as error:
        lines = [int(line) for line in re.findall(r"model\.fus:(\d+):", str(error))]
        reason = re.search(r"error: (.*)", str(error))
        if reason and lines and lines[0] in value_on_line:
            raise UnsupportedError(value_on_line[lines[0]], reason[1]) from None
        raise


def translate(trace: tracing.Trace) -> Model:
    refusals: list[UnsupportedError] = []
    while True:
        try:
            model = trace.model()
            for step in (
                tidying.tidy,
                complex_numbers.split_complex,
                patterns.find_calls,
                rounding.add_roundings,
                check_operators,
            ):
                step(model)
            return model
        except UnsupportedError as refusal:
            refusals.append(refusal)
            if not trace.decompose(refusal.value.target):
                # The first refusal of that line names what the user wrote, not a piece of its decomposition.
                first = next(each for each in refusals if each.value.frames == refusal.value.frames)
                raise ExportError(
                    str(first) if first is refusal else f"{first}\nDecomposed, it needs: {refusal}"
                ) from None


def export(
    module: Callable[..., Any], args: Sequence[Any], path: Path, dynamic_shapes: Any, kwargs: Mapping[str, Any] | None
) -> None:
    weights_path = path.with_suffix(".safetensors")
    if weights_path == path:
        raise ValueError(f"{path} would hold both the text and the weights; name it .fus")
    model = translate(tracing.Trace(module, tuple(args), dict(kwargs or {}), dynamic_shapes))
    outline = blocks.outline(model)
    source, weights = text.source_and_weights(model, outline, weights_path.name)
    check_text(source)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".fusec-") as folder:
        Path(folder, path.name).write_text(source, "utf-8")
        save_weights(Path(folder, weights_path.name), weights)
        for destination in (weights_path, path):
            os.replace(Path(folder, destination.name), destination)
