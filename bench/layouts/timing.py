"""Times a row's trials. All use of the GPU starts here, in a process of its own."""

import ctypes
import itertools
import math
import signal
from collections.abc import Sequence

import torch
from torch import Tensor

from bench.layouts.proposals import launch_values
from bench.layouts.trials import Trial
from bench.measure import PAST_L2, noted_traffic, roughly_equal
from bench.rows import Row
from harness.accuracy import make_inputs
from harness.program import Values
from harness.torch_ops import DTYPES

# isort: split
from host import Module, each_launch

LOCAL_BYTES, REGISTERS, RELAXED_CAPTURE = 3, 4, 2  # from cuda.h
SAMPLED = 4096
MARGIN = 1 << 20


class Bench:
    """A row's tensors, which all of its trials share."""

    def __init__(self, row: Row, first: Module) -> None:
        self.row = row
        self.stream = torch.cuda.current_stream().cuda_stream
        inputs = make_inputs(row.fusion, row.values, "cuda")
        shapes = first.output_shapes(row.fusion.name, launch_values(row, {}))
        self.outputs = {
            o.name: torch.empty(shapes[o.name], dtype=DTYPES[o.dtype], device="cuda") for o in row.fusion.fresh_outputs
        }
        read = min(sum(x.nbytes for x in inputs), noted_traffic(row) or math.inf)
        self.calls = 24 if row.kind == "small" else 4
        count = 1 if row.kind == "small" else min(self.calls, math.ceil(PAST_L2 / max(read, 1)))
        self.sets = [inputs] + [[x.clone() for x in inputs] for _ in range(count - 1)]
        self.expected: list[Tensor] | None = None

    def values(self, call: int, workspace: int) -> Values:
        inputs = zip(self.row.fusion.tensors, self.sets[call % len(self.sets)], strict=True)
        tensors = {param.name: x for param, x in inputs} | self.outputs
        return launch_values(self.row, {name: x.data_ptr() for name, x in tensors.items()} | {"workspace": workspace})

    def attributes(self, module: Module, attribute: int) -> list[int]:
        fusion, found = module.fusions[self.row.fusion.name], {}
        for launch, _ in each_launch(fusion, fusion["variants"][0]["launches"], self.values(0, 0)):
            value = ctypes.c_int()
            module.call("cuFuncGetAttribute", ctypes.byref(value), attribute, module.kernel(launch))
            found[launch["kernel"]] = value.value
        return list(found.values())

    def microseconds(self, module: Module) -> float:
        name, stream = self.row.fusion.name, ctypes.c_void_p(self.stream)
        needed = module.workspace_bytes(name, self.values(0, 0), self.stream)
        workspace = torch.empty(needed + MARGIN, dtype=torch.uint8, device="cuda")
        graph, runnable = ctypes.c_void_p(), ctypes.c_void_p()
        module.call("cuStreamBeginCapture_v2", stream, RELAXED_CAPTURE)
        try:
            for call in range(self.calls):
                module.launch(name, self.values(call, workspace.data_ptr()), self.stream)
        finally:
            module.call("cuStreamEndCapture", stream, ctypes.byref(graph))
        module.call("cuGraphInstantiateWithFlags", ctypes.byref(runnable), graph, ctypes.c_uint64(0))
        events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
        for event in events:
            module.call("cuGraphLaunch", runnable, stream)
            event.record()
        events[-1].synchronize()
        module.call("cuGraphExecDestroy", runnable)
        module.call("cuGraphDestroy", graph)
        times = sorted(start.elapsed_time(stop) for start, stop in itertools.pairwise(events))
        return float(times[1]) * 1000 / self.calls

    def agrees_with_first(self) -> bool:
        """On a sample of the results. Updates in place give other results in every call."""
        samples = [x.flatten()[:: x.numel() // SAMPLED | 1].clone() for x in self.outputs.values()]
        self.expected = self.expected or samples
        updates = len(self.outputs) < len(self.row.fusion.outputs)
        return updates or all(map(roughly_equal, samples, self.expected))

    def measure(self, trial: Trial) -> Values:
        module = Module(trial.manifest)
        result: Values = {"build": trial.build, "settings": trial.settings, "chosen": trial.chosen}
        result |= {"registers": self.attributes(module, REGISTERS), "spills": self.attributes(module, LOCAL_BYTES)}
        for output in self.outputs.values():
            output.flatten().view(torch.uint8).fill_(0x7B)
        result["us"] = round(self.microseconds(module), 2)
        module.call("cuModuleUnload", module.module)
        return result if self.agrees_with_first() else result | {"differs": True}


def time_trials(row: Row, trials: Sequence[Trial]) -> tuple[list[Values], bool]:
    """The results, and whether the process can go on using the GPU."""
    signal.alarm(20)
    results: list[Values] = []
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.zeros(1, device="cuda")  # makes the context current
        bench = Bench(row, Module(trials[0].manifest))
        for trial in trials:
            try:
                results.append(bench.measure(trial))
            except (RuntimeError, ValueError, KeyError, StopIteration) as error:
                print(f"{row.label}, {trial.build} {trial.settings}: {error!r:.200}", flush=True)
                if ctypes.CDLL("libcuda.so.1").cuCtxSynchronize():
                    return results, False
    signal.alarm(0)
    return results, True
