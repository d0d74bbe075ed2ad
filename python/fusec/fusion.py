"""A fusion as a Python function."""

import functools
from typing import Any

from fusec import arguments, driver
from fusec.build import Program
from fusec.launcher import Launcher, Plan
from fusec.signature import Signature
from fusec.sizes import infer_sizes
from fusec.view import DTYPE_NAMES, Device
from fusec.weights import Weights

WORKSPACE_ALIGNMENT = 256
Items = tuple[tuple[str, Any], ...]


class Fusion:
    """Takes the fusion's parameters, by position or name, and returns its output, or a tuple of its outputs.

    Further keywords give a size (`N=4096`), an array to hold an output (`y=buffer`), or an array whose library and
    device the call should use (`like=x`). Parameters that the weights hold have no position.
    """

    def __init__(self, program: Program, signature: Signature, weights: Weights | None = None) -> None:
        self.signature = signature
        self._weights = weights = weights or Weights([])
        self._stored = {param.name: param for param in signature.tensors if param.name in weights}
        for param in self._stored.values():
            weights.find(param)
        self.program = program
        self._launcher = functools.cache(self._make_launcher)
        self._plan = functools.lru_cache(maxsize=1024)(self._make_plan)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fusion, (self.program, self.signature, self._weights)

    def __repr__(self) -> str:
        return f"<fusion {self.signature}>"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        given = arguments.by_name(self.signature, args, keywords, self._stored)
        if missing := [param for name, param in self._stored.items() if name not in given]:
            library = arguments.leading_library(self.signature, given)
            given |= {param.name: self._weights.array(param, library) for param in missing}
        if any(getattr(value, "requires_grad", False) for value in given.values()):
            from fusec.autograd import launch_recorded

            return launch_recorded(self, given)
        return self.launch(given)

    def launch(self, given: dict[str, Any]) -> Any:
        """A call with every argument by name, which autograd does not record."""
        signature = self.signature
        scalars = arguments.scalars_of(signature, given)
        library = arguments.leading_library(signature, given)
        written = [output.name for output in signature.outputs if output.name in given]
        if library.is_immutable:
            given |= {name: library.contiguous_copy(given[name]) for name in written}
        views = arguments.views_of(signature, given, library)

        shapes = tuple((name, view.shape) for name, view in views.items())
        integers = tuple(item for item in scalars.items() if not isinstance(item[1], float))
        plan = self._plan(library.device, shapes, integers)
        for output in signature.new_outputs:
            if output.name not in given:
                given[output.name] = library.empty(plan.output_shapes[output.name], DTYPE_NAMES[output.dtype])
                views[output.name] = library.view(given[output.name])
        address = 0
        if plan.workspace_bytes:
            workspace = library.view(library.empty([plan.workspace_bytes + WORKSPACE_ALIGNMENT], "uint8"))
            address = workspace.address + -workspace.address % WORKSPACE_ALIGNMENT

        self._launcher(library.device).launch(plan, views, scalars, address, library.stream)
        library.after_launch([given[name] for name in written])
        results = tuple(given[output.name] for output in signature.outputs)
        return results[0] if len(results) == 1 else results

    def register_torch_op(self, name: str | None = None) -> Any:
        """Defines and returns a PyTorch operator, by default `fusec::<the fusion's name>`, for torch.compile.

        As PyTorch demands, it does not return the tensors that it changes in place. It takes the weights too.
        """
        from fusec.torch_op import register

        return register(Fusion(self.program, self.signature), name or f"fusec::{self.signature.name}")

    def _make_launcher(self, device: Device) -> Launcher:
        library = self.program.library(None if device is None else driver.architecture(device))
        return Launcher(library, self.signature, device)

    def _make_plan(self, device: Device, shapes: Items, integers: Items) -> Plan:
        scope = infer_sizes(self.signature, dict(shapes), dict(integers))
        return self._launcher(device).plan(scope.values)
