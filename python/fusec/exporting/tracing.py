"""Runs torch.export, and reads the graph that it gives."""

import inspect
import operator
import warnings
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch._decomp import decomposition_table
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.fx.traceback import preserve_node_meta
from torch.utils import _pytree as pytree

from fusec.errors import ExportError
from fusec.exporting.frames import FrameRecorder, frames_of
from fusec.exporting.graph import TYPE_NAMES, Model, ModuleCall, UnsupportedError, Value, formula
from fusec.exporting.naming import Names
from fusec.exporting.updates import needs_retracing, out_of_place

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
LONGEST_LITERAL = 8  # elements of a constant that is written in the text, and not saved


def as_module(function: Callable[..., Any]) -> torch.nn.Module:
    """With the function's own signature, from which the inputs and `dynamic_shapes` take their names."""
    if isinstance(function, torch.nn.Module):
        return function
    module = torch.nn.Module()
    if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
        module.add_module(type(owner).__name__, owner)

    def forward(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    forward.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    module.forward = forward
    return module


def output_name(path: Any) -> str:
    parts = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", "")))) for key in path]
    return "_".join(parts if parts and not parts[0].isdigit() else ["output", *parts])


class Trace:
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], dynamic_shapes: Any) -> None:
        self._title = getattr(function, "__name__", type(function).__name__)
        self._output_names: list[str] = []
        self._positional_count = len(pytree.tree_leaves(args))
        self._decompositions: dict[Any, Any] = {}
        module = as_module(function)
        with module.register_forward_hook(self._keep_tensors), FrameRecorder(), preserve_node_meta():
            self._original = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)
        self._program = self._original
        if needs_retracing(self._original.graph):
            self._retrace()

    def _keep_tensors(self, module: Any, args: Any, result: Any) -> Any:
        leaves = [(output_name(path), leaf) for path, leaf in pytree.tree_flatten_with_path(result)[0]]
        tensors = [(name, leaf) for name, leaf in leaves if isinstance(leaf, torch.Tensor)]
        for name, leaf in leaves:
            if leaf is not None and not isinstance(leaf, torch.Tensor):
                warnings.warn(
                    f"the output '{name}' is a {type(leaf).__name__}, not a tensor, and is left out", stacklevel=1
                )
        self._output_names = [name for name, _ in tensors]
        return tuple(leaf for _, leaf in tensors)

    def _retrace(self) -> None:
        """Also turns updates in place into new values."""
        self._program = self._original.run_decompositions(dict(self._decompositions))

    def decompose(self, target: Any) -> bool:
        """From now on. False if PyTorch has no way to."""
        usual = torch.export.default_decompositions()
        if target in self._decompositions or (target not in usual and target not in decomposition_table):
            return False
        self._decompositions[target] = usual[target] if target in usual else decomposition_table[target]
        try:
            self._retrace()
        except (AssertionError, RuntimeError):  # not every decomposition can be traced
            return False
        return True

    def model(self) -> Model:
        return Reader(self._program, self._title).read(self._positional_count, self._output_names)


def calls_of(node: Node) -> tuple[ModuleCall, ...]:
    stack = (node.meta.get("nn_module_stack") or {}).items()
    return tuple(ModuleCall(key, path, str(kind).rpartition(".")[2]) for key, (path, kind) in stack if path)


class Reader:
    def __init__(self, program: torch.export.ExportedProgram, title: str) -> None:
        self.program = program
        self.model = Model(title)
        self.values: dict[Node, Any] = {}
        self.names = Names()
        self.weights: dict[Any, Value] = {}

    def read(self, positional_count: int, output_names: list[str]) -> Model:
        model, signature = self.model, self.program.graph_signature
        nodes = list(self.program.graph.nodes)
        placeholders = list(zip(nodes, signature.input_specs, strict=False))
        inputs = [node for node, spec in placeholders if spec.kind == InputKind.USER_INPUT]
        for place, node in enumerate(inputs):
            self.read_input(node, place < positional_count)
        self.read_sizes()
        for node, spec in placeholders:
            if spec.kind != InputKind.USER_INPUT:
                self.read_weight(node, spec)
        for node in nodes[len(placeholders) : -1]:
            self.read_operator(node)

        by_name = {spec.target or node.name: self.values[node] for node, spec in placeholders}
        names = iter(output_names)
        for result, spec in zip(nodes[-1].args[0], signature.output_specs, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                model.outputs[self.names.take(next(names))] = self.values[result]
            elif spec.kind != OutputKind.TOKEN:
                model.updates[by_name[spec.target]] = self.values[result]
        if not model.results:
            raise ExportError(f"{model.title} returns no tensor and changes none")
        model.drop_unused()
        for value in (*model.inputs, *model.weights):
            self.check_type(value)
        return model

    def read_input(self, node: Node, is_positional: bool) -> None:
        example = self.values[node] = node.meta.get("val")
        if isinstance(example, torch.Tensor | torch.SymInt):
            value = Value("input", {}, example, name=self.names.take(node.name))
            self.model.inputs.append(value)
            if isinstance(example, torch.Tensor):
                self.values[node] = value
            else:
                self.model.sizes[formula(example)] = value.name
        elif is_positional and isinstance(example, int | float):
            # Tracing has fixed it. It keeps its place, so that the fusion is called as the model is.
            self.model.inputs.append(Value("input", {}, example, name=self.names.take(node.name)))

    def read_sizes(self) -> None:
        """A size is named after its `Dim`, or else after its place."""
        sizes, environment = self.model.sizes, None
        for value in self.model.inputs:
            for dimension, extent in enumerate(getattr(value.example, "shape", [value.example])):
                for symbol in sorted(getattr(formula(extent), "free_symbols", ()), key=str):
                    environment = extent.node.shape_env
                    given = [
                        environment.source_name_to_debug_name.get(source_name(source), "")
                        for source in environment.var_to_sources.get(symbol, ())
                    ]
                    name = next(filter(str.isidentifier, given), f"{value.name}_dim{dimension}")
                    if symbol not in sizes:
                        sizes[symbol] = self.names.take(name)
        if environment is None:
            return
        for symbol in sizes:
            bounds = self.program.range_constraints.get(symbol) or environment.var_to_range[symbol]
            # torch.export assumes 2 or more of every size, and lets 0 and 1 pass all the same.
            if bounds.lower > 2:
                self.model.facts.append(sympy.Ge(symbol, bounds.lower, evaluate=False))
            if isinstance(bounds.upper, sympy.Integer) and bounds.upper < 2**62:
                self.model.facts.append(sympy.Le(symbol, bounds.upper, evaluate=False))
        self.read_guards(environment)

    def read_guards(self, environment: Any) -> None:
        """What Python's branches took for granted, beyond the ranges."""
        asserted = [each.expr for group in environment.deferred_runtime_asserts.values() for each in group]
        for guard in [guard.expr for guard in environment.guards] + asserted:
            fact = environment.replace(guard)
            is_of_sizes = fact.free_symbols and fact.free_symbols <= self.model.sizes.keys()
            if is_of_sizes and fact not in self.model.facts and environment.bound_sympy(fact).lower is not sympy.true:
                self.model.facts.append(fact)

    def read_weight(self, node: Node, spec: Any) -> None:
        tensor = self.program.state_dict.get(spec.target, self.program.constants.get(spec.target))
        if not isinstance(tensor, torch.Tensor):
            self.values[node] = None
            return
        if tensor.is_meta:
            raise ExportError(f"cannot save {spec.target}, which is on the meta device")
        is_anonymous = spec.kind == InputKind.CONSTANT_TENSOR and "lifted_tensor" in spec.target
        if is_anonymous and tensor.numel() <= LONGEST_LITERAL:
            self.values[node] = Value("literal", {"data": tensor.tolist()}, node.meta["val"])
            return
        # Tied weights are saved once, under the first name.
        identity = (tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        if identity not in self.weights:
            example = node.meta["val"]
            real = [
                torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in (example, tensor)
            ]
            weight = self.weights[identity] = Value("weight", {}, real[0], name=spec.target, tensor=real[1])
            self.model.weights.append(weight)
            if tensor.is_complex():
                self.weights[identity] = Value("view_as_complex", {"self": weight}, example)
                self.model.values.append(self.weights[identity])
        self.values[node] = self.weights[identity]

    def is_known_at_launch(self, example: Any) -> bool:
        return set(getattr(formula(example), "free_symbols", ())) <= self.model.sizes.keys()

    def read_operator(self, node: Node) -> None:
        example = node.meta.get("val")
        if isinstance(example, (*SYMBOLIC, int, float)) and self.is_known_at_launch(example):
            self.values[node] = example
            return
        place: dict[str, Any] = {"calls": calls_of(node), "frames": frames_of(node)}

        def operand(source: Node) -> Any:
            value = self.values[source]
            if isinstance(value, Value) and value.op == "literal":  # each use has its own, in its own module
                value = Value("literal", value.args, value.example, **place)
                self.model.values.append(value)
            return value

        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), operand)
        target = out_of_place(node.target) or node.target
        if schema := getattr(target, "_schema", None):
            given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
            named = {each.name: given.get(each.name, each.default_value) for each in schema.arguments}
            op = schema.name.removeprefix("aten::")
        else:
            named = {str(i): argument for i, argument in enumerate(args)} | kwargs
            op = "getitem" if node.target is operator.getitem else f"python::{getattr(node.target, '__name__', '')}"
        self.values[node] = Value(op, named, example, target=target, **place)
        self.model.values.append(self.values[node])

    def check_type(self, value: Value) -> None:
        if value.dtype is not None and value.dtype not in TYPE_NAMES:
            raise UnsupportedError(value, f"the language has no {value.dtype}")


def source_name(source: Any) -> str:
    """It was a method until PyTorch 2.10."""
    return str(source.name() if callable(source.name) else source.name)
