"""The samples of PyTorch's OpInfo database, each as one line of text that both PyTorch and fusec can run."""

import random
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db

from harness.torch_ops import DTYPES

# Each pattern is matched against a whole `name` or `name.variant`.
OUT_OF_DOMAIN = {
    "sparse": r".*sparse.*",
    "complex": r".*complex|polar|view_as_real|imag|c(double|float|half)",
    "fft": r"fft\..*|i?stft",
    "decomposition": r"(linalg\.)?(cholesky|lu|qr|svd|eig|ldl|lstsq|solve|inv|pinv|det|slogdet|cond|matrix_rank).*"
    r"|linalg\.(tensorinv|tensorsolve|householder_product)|geqrf|ormqr|logdet|triangular_solve|pca_lowrank|norm\.nuc",
    "data-dependent shape": r"nonzero|argwhere|unique.*|masked_select|bincount",
    "random or uninitialised": r"rand.*|normal\b.*|bernoulli|multinomial|cauchy|exponential|geometric|log_normal"
    r"|uniform|nn\.functional\.(.*dropout.*|rrelu|fractional_max_pool.*)|(new_)?empty.*",
    "private or jiterator": r"_[a-z].*|torch\..*|.*_backward|slice|jiterator.*",
    "storage": r"as_strided.*|resize_.*",
}
OPERATORS = {op.full_name: op for op in op_db if not re.fullmatch("|".join(OUT_OF_DOMAIN.values()), op.full_name)}
SIGNS = dict(zip("add sub mul div mod pow matmul and or xor".split(), "+ - * / % ** @ & | ^".split(), strict=True))
# The samples of these have their first two arguments the other way round.
SWAPPED = ("where", "einsum", "polygamma", "special.polygamma", "nn.functional.embedding")
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class Case(NamedTuple):
    operator: str
    text: str  # a fusion, after its name
    inputs: list[Tensor]
    expected: list[Tensor]


def spell(value: Any, tensors: list[Tensor]) -> str:
    """The value as source text. A tensor joins `tensors`, and is named by its place there."""
    if isinstance(value, Tensor):
        tensors.append(value.detach().contiguous())
        return f"x{len(tensors) - 1}"
    if isinstance(value, list | tuple):
        items = ", ".join(spell(item, tensors) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, slice):
        return ":".join("" if part is None else str(part) for part in (value.start, value.stop, value.step))
    if isinstance(value, str | torch.device):
        return f'"{value}"'
    return f'float("{value}")' if str(value) in ("inf", "-inf", "nan") else "..." if value is ... else str(value)


def spell_call(name: str, sample: Any, tensors: list[Tensor]) -> str:
    args = [spell(value, tensors) for value in (sample.input, *sample.args)]
    args += [f"{key}={spell(value, tensors)}" for key, value in sample.kwargs.items()]
    if name in SWAPPED:
        args[:2] = args[1], args[0]
    if name == "__getitem__":
        return "x0[" + re.sub(r"^\((.+)\)$", r"\1", args[1]) + "]"
    if name.startswith("__r"):
        return f"({args[1]}) {SIGNS[name[3:-2]]} {args[0]}"
    if "." in name or callable(getattr(torch, name, None)):
        return f"torch.{name}({', '.join(args)})".replace("torch.nn.functional.", "F.")
    return f"x0.{name}({', '.join(args[1:])})" if callable(getattr(Tensor, name)) else f"x0.{name}"


def make_case(operator: str, call: str, inputs: list[Tensor]) -> Case:
    """`call` names its inputs x0, x1 and so on. Raises whatever PyTorch does."""
    result = eval(call, {"torch": torch, "F": F} | {f"x{i}": x.clone() for i, x in enumerate(inputs)})
    is_many = isinstance(result, list | tuple)
    expected = [torch.as_tensor(y) for y in (result if is_many else [result])]
    params = ", ".join(f"x{i}: {TYPE_NAMES[x.dtype]}{list(x.shape)}" for i, x in enumerate(inputs))
    outputs = ", ".join(f"y{i}: {TYPE_NAMES[y.dtype]}" for i, y in enumerate(expected))
    names = ", ".join(f"y{i}" for i in range(len(expected))) + "," * (is_many and len(expected) == 1)
    return Case(operator, f"({params}) -> ({outputs}) {{ {names} = {call} }}", inputs, expected)


def cases_of(name: str, seed: int, dtype: torch.dtype | None = None) -> Iterator[Case]:
    """In random order. Without a type, it is the first of f32, i64 and bool that the operator takes."""
    op = OPERATORS[name]
    types = [dtype] if dtype else [torch.float32, torch.int64, torch.bool]
    torch.manual_seed(seed)
    random.seed(seed)
    supported = [t for t in types if op.supports_dtype(t, "cpu")]
    samples = list(op.sample_inputs("cpu", supported[0], set_seed=False)) if supported else []
    random.shuffle(samples)
    for sample in samples:
        inputs: list[Tensor] = []
        call = spell_call(op.name, sample, inputs)
        try:
            case = make_case(name, call, inputs)
        except Exception:  # it cannot be printed, or has a tensor outside the domain
            continue
        if case.expected:
            yield case
