"""Other spellings that the language accepts from PyTorch, in terms of the reference's own operations."""

import functools
from typing import Any

import torch
from torch import Tensor

from harness.program import Values
from harness.torch_ops import DTYPES, with_synonyms

ALIASES = {
    "add": "op_add", "sub": "op_sub", "mul": "op_mult", "div": "op_div", "floor_divide": "op_floordiv",
    "remainder": "op_mod", "eq": "op_eq", "ne": "op_noteq", "lt": "op_lt", "le": "op_lte", "gt": "op_gt",
    "ge": "op_gte", "clip": "fn_clamp", "clamp_min": "fn_maximum", "clamp_max": "fn_minimum", "concat": "fn_cat",
    "t": "op_t", "mm": "fn_matmul", "bmm": "fn_matmul", "mv": "fn_matmul", "dot": "fn_matmul",
}  # fmt: skip
CASTS = {"half": "f16", "bfloat16": "bf16", "double": "f64", "int": "i32", "long": "i64", "bool": "bool"}


def spellings(scope: Values, device: str) -> Values:
    def add_product(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Any:
        return alpha * scope["fn_matmul"](a, b) + (beta * x if beta else 0)

    functions: Values = {name: scope[meaning] for name, meaning in ALIASES.items()}
    functions |= {name: functools.partial(scope["fn_to"], dtype=DTYPES[dtype]) for name, dtype in CASTS.items()}
    functions |= {
        "view_as": lambda x, other: scope["fn_reshape"](x, other.shape),
        "reshape_as": lambda x, other: scope["fn_reshape"](x, other.shape),
        "expand_as": lambda x, other: scope["fn_expand"](x, other.shape),
        "type_as": lambda x, other: scope["fn_to"](x, scope["op_dtype"](other)),
        "tensor": lambda data: torch.tensor(data, device=device),
        "std_mean": with_synonyms(torch.std_mean),
        "addmm": add_product,
        "baddbmm": add_product,
        "is_floating_point": torch.is_floating_point,
        "zip": zip,
        "append": list.append,
        "enumerate": enumerate,
        "reversed": reversed,
        "rolled": lambda items: items,
    }
    attributes = {
        "op_values": lambda pair: pair[0],
        "op_indices": lambda pair: pair[1],
        "op_mt": lambda x: scope["fn_transpose"](x, -1, -2),
    }
    types = {str(dtype).removeprefix("torch."): dtype for dtype in DTYPES.values()}
    return {f"fn_{name}": function for name, function in functions.items()} | attributes | types
