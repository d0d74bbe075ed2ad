"""Writes one operator in the language.

Most of ATen's operators are called as PyTorch's function of the same name is. The rest are listed here.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from fusec.exporting.graph import TYPE_NAMES, UnsupportedError, Value, formula

# Python's order of precedence.
CONDITION, COMPARISON, OR, XOR, AND, SHIFT, SUM, PRODUCT, UNARY, POWER, ATOM = range(11)
BINARY = {
    name: (symbol, precedence)
    for symbol, precedence, names in (
        ("+", SUM, "add"),
        ("-", SUM, "sub"),
        ("*", PRODUCT, "mul"),
        ("/", PRODUCT, "div true_divide truediv"),
        ("//", PRODUCT, "floor_divide floordiv"),
        ("%", PRODUCT, "remainder mod"),
        ("@", PRODUCT, "matmul mm bmm"),
        ("**", POWER, "pow"),
        ("<<", SHIFT, "__lshift__ bitwise_left_shift"),
        (">>", SHIFT, "__rshift__ bitwise_right_shift"),
        ("&", AND, "__and__ bitwise_and"),
        ("^", XOR, "__xor__ bitwise_xor"),
        ("|", OR, "__or__ bitwise_or"),
        *(
            (symbol, COMPARISON, name)
            for symbol, name in zip("< <= > >= == !=".split(), "lt le gt ge eq ne".split(), strict=True)
        ),
    )
    for name in names.split()
}
METHODS = {
    *("transpose", "flatten", "unflatten", "squeeze", "narrow", "split", "chunk", "unbind", "unfold", "flip", "roll"),
    *("masked_fill", "repeat_interleave", "gather", "index_select", "t"),
}
RENAMED = {
    "split_with_sizes": "split",
    "log_sigmoid": "logsigmoid",
    "im2col": "F.unfold",
    "col2im": "F.fold",
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "cross_entropy_loss": "cross_entropy",
    "nll_loss_nd": "nll_loss",
    "_grouped_mm": "grouped_mm",
    "transformers::grouped_mm_fallback": "grouped_mm",
}
# Arguments that say where or how PyTorch runs, not what it computes.
IGNORED = {
    *("device", "layout", "pin_memory", "memory_format", "cudnn_enable", "cudnn_enabled", "implicit", "sparse_grad"),
    *("half_to_float", "generator"),
}
# What the calls that `patterns` and `tidying` make leave out.
USUAL = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "output_padding": 0}
REDUCTIONS = ("none", "mean", "sum")
DIFFERENT_IN_FUNCTIONAL = ("max_unpool", "fractional_max_pool", "rrelu")
POSITIONAL = {"dim", "dims", "start_dim", "end_dim"}


class Code(NamedTuple):
    text: str
    precedence: int = ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


class Update(NamedTuple):
    """A copy of `base`, in which `name[place] = value`."""

    base: str
    place: str
    value: str


class SizePrinter(PythonPrinter):
    def __init__(self, names: Mapping[Any, str], used: dict[str, None]) -> None:
        super().__init__()
        self.names, self.used = names, used

    def _print_Symbol(self, symbol: Any) -> str:
        self.used[self.names[symbol]] = None
        return self.names[symbol]

    def _print_ToFloat(self, call: Any) -> str:
        return f"float({self._print(call.args[0])})"

    def _print_OpaqueUnaryFn_sqrt(self, call: Any) -> str:
        return f"sqrt({self._print(call.args[0])})"


class Speller:
    """`refer` gives the code for an operand. `used_sizes` gathers the names of the sizes that were written."""

    def __init__(self, sizes: Mapping[Any, str], refer: Callable[[Value], Code]) -> None:
        self.refer = refer
        self.used_sizes: dict[str, None] = {}
        self._sizes = sizes
        self._printer = SizePrinter(sizes, self.used_sizes)

    def code(self, argument: Any) -> Code:
        argument = formula(argument)
        match argument:
            case Value():
                return self.refer(argument)
            case sympy.Integer():
                return self.code(int(argument))
            case sympy.Basic():
                text = self._printer.doprint(argument)
                return Code(re.sub(r"(?<=[\w)])\*(?=[\w(])", " * ", text), ATOM if argument.is_Symbol else CONDITION)
            case torch.dtype():
                return Code(TYPE_NAMES.get(argument, str(argument)))
            case list() | tuple():
                return Code(f"({self.items(argument)}{',' * (len(argument) == 1)})")
            case str():
                return Code('"' + re.sub(r'["\\\n]', "?", argument) + '"')
            case int() if argument == -(2**63):
                return Code(f"{argument + 1} - 1", SUM)
        return Code(repr(argument), UNARY if repr(argument).startswith("-") else ATOM)

    def text(self, argument: Any) -> str:
        return self.code(argument).text

    def items(self, arguments: Any) -> str:
        return ", ".join(map(self.text, arguments))

    def call(self, function: str, /, *args: Any, **keywords: Any) -> Code:
        named = [f"{name}={self.text(argument)}" for name, argument in keywords.items() if argument is not None]
        return Code(f"{function}({', '.join([*map(self.text, args), *named])})")

    def method(self, name: str, subject: Any, /, *args: Any, **keywords: Any) -> Code:
        return self.call(f"{self.code(subject).within(ATOM)}.{name}", *args, **keywords)

    def binary(self, op: str, left: Any, right: Any) -> Code:
        symbol, precedence = BINARY[op]
        # Brackets go wherever a reader could be in doubt.
        needed = SUM if precedence < SUM else ATOM if precedence == POWER else precedence
        first, second = self.code(left), self.code(right)
        start = first.text if first.precedence == precedence in (AND, OR) else first.within(needed)
        return Code(f"{start} {symbol} {second.within(needed + (precedence in (SUM, PRODUCT)))}", precedence)

    def index_at(self, value: Value, dim: int, item: str) -> str:
        dim %= value.rank
        return f"..., {item}" if dim == value.rank - 1 > 1 else ", ".join([":"] * dim + [item])

    def index_of(self, value: Value) -> str:
        """What stands between the brackets, for reading or for writing."""
        if "indices" in value.args:
            return ", ".join(":" if index is None else self.text(index) for index in value["indices"])
        if "index" in value.args:
            return self.index_at(value[0], value["dim"], self.text(value["index"]))
        start, end, step = (formula(value[name]) for name in ("start", "end", "step"))
        is_open = end is None or (isinstance(end, int) and end >= 2**62)
        bounds = f"{'' if start in (None, 0) else self.text(start)}:{'' if is_open else self.text(end)}"
        return self.index_at(value[0], value["dim"], bounds if step == 1 else f"{bounds}:{self.text(step)}")

    def subscript(self, subject: Value, index: str) -> Code:
        return Code(f"{self.code(subject).within(ATOM)}[{index}]")

    def subscript_by_strides(self, value: Value) -> Code:
        terms = [self.text(value["storage_offset"] or 0)]
        for d, (extent, stride) in enumerate(zip(value["size"], value["stride"], strict=True)):
            axes = ", None" * (value.rank - d - 1)
            terms.append(f"{self.call('arange', extent).text}[:{axes}] * {self.code(stride).within(ATOM)}")
        return Code(f"{self.method('flatten', value[0]).text}[{' + '.join(terms)}]")

    def spell(self, value: Value) -> Code | Update:
        if is_update(value):
            new = value["values" if "values" in value.args else "src"]
            return Update(self.method("clone", value[0]).text, self.index_of(value), self.text(new))
        return self.as_operator(value) or self.as_view(value) or self.as_special_call(value) or self.as_call(value)

    def check(self, value: Value) -> None:
        for example in value.example if isinstance(value.example, list | tuple) else [value.example]:
            if not isinstance(example, torch.Tensor):
                continue
            if example.dtype not in TYPE_NAMES:
                raise UnsupportedError(value, f"the language has no {example.dtype}")
            if any(getattr(formula(n), "free_symbols", set()) - self._sizes.keys() for n in example.shape):
                raise UnsupportedError(value, "the shape of its result depends on data; use a mask of a fixed shape")

    def as_operator(self, value: Value) -> Code | None:
        op = value.op.removeprefix("python::")
        if value.args.get("alpha", 1) != 1 or value.args.get("rounding_mode"):
            return None
        if op in BINARY:
            return self.binary(op, value[0], value[1])
        if op == "rsub":
            return self.binary("sub", value[1], value[0])
        if op in ("neg", "bitwise_not") or (op == "logical_not" and value[0].dtype == torch.bool):
            return Code(("-" if op == "neg" else "~") + self.code(value[0]).within(ATOM), UNARY)
        return None

    def as_view(self, value: Value) -> Code | None:
        match value.op:
            case "reshape" | "expand" | "permute" | "repeat":
                return self.method(value.op, value[0], *(value[1] or [()]))
            case "to" | "view":
                return self.method(value.op, value[0], value.dtype)
            case "slice" | "select" | "index" | "_unsafe_index":
                return self.subscript(value[0], self.index_of(value))
            case "embedding":
                return self.subscript(value["weight"], self.text(value["indices"]))
            case "new_axes":
                last = max(i for i, is_new in enumerate(value["is_new"]) if is_new)
                items = ["None" if is_new else ":" for is_new in value["is_new"][: last + 1]]
                is_trailing = last == value.rank - 1 and items[:3] == [":"] * 3 and items.count("None") == 1
                return self.subscript(value[0], "..., None" if is_trailing else ", ".join(items))
            case "numpy_T" | "matrix_H" | "mT" | "mH":
                return Code(f"{self.code(value[0]).within(ATOM)}.{'T' if '_' in value.op else 'mT'}")
            case "item" | "_local_scalar_dense":
                return self.method("reshape", value[0], ())
            case "as_strided" if value[0].example.is_contiguous() and not formula(value[0].example.storage_offset()):
                return self.subscript_by_strides(value)
        return None

    def as_special_call(self, value: Value) -> Code | None:
        args = value.args
        match value.op:
            case "full":
                return self.call("full", value.example.shape, value[0], dtype=value.dtype)
            case "literal":
                return Code(f"tensor({value[0]!r}, dtype={self.text(value.dtype)})")
            case "arange":
                bounds = [args[name] for name in ("start", "end", "step") if name in args]
                return self.call("arange", *bounds, dtype=None if value.dtype == torch.int64 else value.dtype)
            case "cat" | "stack":
                return Code(f"{value.op}([{self.items(value[0])}], {value[1]})")
            case "hypot":
                return self.call("hypot", *args.values())
            case "cartesian_prod" | "block_diag":
                return self.call(value.op, *value[0])
            case "einsum":
                return self.call("einsum", value["equation"], *value["tensors"])
            case "softmax" | "_softmax" | "log_softmax" | "_log_softmax":
                dtype = None if value.dtype == value[0].dtype else value.dtype
                return self.call(value.op.lstrip("_"), value[0], value["dim"], dtype=dtype)
            case "layer_norm" | "rms_norm":
                given = [args[name] for name in ("input", "normalized_shape", "weight", "bias") if name in args]
                while given[-1] is None:
                    given.pop()
                return self.call(value.op, *given, eps=value["eps"] if value["eps"] is not None else default_eps(value))
            case "batch_norm" if not value["training"] or value["running_mean"] is None:
                given = [args[name] for name in ("input", "running_mean", "running_var", "weight", "bias")]
                return self.call("F.batch_norm", *given, training=value["training"] or None, eps=value["eps"])
            case "instance_norm" if value["use_input_stats"] and value["running_mean"] is None:
                return self.call(
                    "F.instance_norm", value[0], weight=value["weight"], bias=value["bias"], eps=value["eps"]
                )
            case "adaptive_max_pool1d" | "adaptive_max_pool2d" | "adaptive_max_pool3d":
                return self.call(f"F.{value.op}", value[0], value[1], return_indices=True)
            case "pad" | "constant_pad_nd":
                mode = args.get("mode", "constant")
                return self.call(
                    "F.pad", value[0], value[1], mode=None if mode == "constant" else mode, value=value["value"] or None
                )
            case "linalg_vector_norm":
                return self.call(
                    "torch.linalg.vector_norm",
                    value[0],
                    value["ord"],
                    value["dim"],
                    value["keepdim"],
                    dtype=value["dtype"],
                )
        if "scale_factors" in args and (kind := re.fullmatch(r"_?upsample_([a-z_]+)\dd(_aa)?", value.op)):
            options = {
                "size": value["output_size"],
                "scale_factor": value["scale_factors"],
                "mode": kind[1].replace("_", "-"),
            }
            return self.call(
                "F.interpolate",
                value[0],
                **options,
                align_corners=args.get("align_corners"),
                antialias=bool(kind[2]) or None,
            )
        return None

    def as_call(self, value: Value) -> Code:
        """Required arguments, tensors and dimensions go by position. The others go by name, or not at all."""
        is_original = str(getattr(getattr(value.target, "_schema", None), "name", "")).endswith(f"::{value.op}")
        schema = (
            {each.name: each for each in value.target._schema.arguments} if is_original or value.op in RENAMED else {}
        )
        positional, keywords, has_gap = [], {}, False
        for name, argument in value.args.items():
            declared = schema.get(name)
            is_optional = (
                declared.has_default_value() if declared else name in USUAL or name in ("scale", "attn_mask", "bias")
            )
            default = declared.default_value if declared else USUAL.get(name)
            if name in IGNORED or (is_optional and is_default(argument, default)):
                has_gap = True
            elif (
                has_gap
                or (declared and declared.kwarg_only)
                or (is_optional and not isinstance(argument, Value) and name not in POSITIONAL)
            ):
                keywords[name] = argument
            else:
                positional.append(argument)
        if type(keywords.get("reduction")) is int and not hasattr(torch, value.op):
            keywords["reduction"] = REDUCTIONS[keywords["reduction"]]
        name = RENAMED.get(value.op, value.op)
        if name in METHODS:
            return self.method(name, *positional, **keywords)
        return self.call(function_name(value, name), *positional, **keywords)


def function_name(value: Value, name: str) -> str:
    """With the prefix that makes it mean what ATen's operator does."""
    functional = getattr(torch.nn.functional, name, None)
    if value.op in RENAMED or (
        hasattr(torch._C._nn, name) and functional and not name.startswith(DIFFERENT_IN_FUNCTIONAL)
    ):
        return name
    if hasattr(torch._C._VariableFunctions, name) and not name.startswith("_"):
        return f"torch.{name}" if functional not in (None, getattr(torch, name, None)) and len(value.args) > 1 else name
    if (library := name.partition("_")[0]) in ("special", "linalg"):
        return f"torch.{library}.{name.partition('_')[2]}"
    raise UnsupportedError(value, "the language has no such operator")


def default_eps(value: Value) -> float:
    return torch.finfo(torch.float64 if value.dtype == torch.float64 else torch.float32).eps


def is_default(argument: Any, default: Any) -> bool:
    if isinstance(argument, list | tuple):
        defaults = default if isinstance(default, list) else [default] * max(len(argument), 1)
        return len(argument) == len(defaults) and all(map(is_default, argument, defaults))
    return not isinstance(argument, Value) and bool(formula(argument) == default)


def is_update(value: Value) -> bool:
    return value.op in ("slice_scatter", "select_scatter") or (value.op == "index_put" and not value["accumulate"])
