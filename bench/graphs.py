"""Times a whole model's step."""

import statistics
from collections.abc import Callable

import torch

SAMPLES = 11


def microseconds_in_a_graph(run: Callable[[], object]) -> float:
    """The median over launches of a CUDA graph, each of which is waited for."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        run()
        run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    times = []
    for _ in range(SAMPLES):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(1000 * start.elapsed_time(stop))
    return float(statistics.median(times))
