"""One clock for every contestant: the time for which the device is busy, read from the profiler."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from harness.toolchain import Failure

Contestant = Callable[[int], Any]  # runs once, on the input set with that number
Span = tuple[int, int]
WARM_UPS, CALLS, ROUNDS = 3, 12, 3
SLOW_SECONDS = 0.02


def mark() -> None:
    """Puts a kernel of a known name in the trace, so that one profiler session can hold many measurements."""
    torch.cuda.synchronize()
    torch.cuda._sleep(1)
    torch.cuda.synchronize()


def trace_rounds(contestants: Sequence[Contestant], sets: int) -> list[list[Span]]:
    """What ran during each contestant's timed calls, round after round."""
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        for contestant in [*contestants] * ROUNDS:
            for call in range(WARM_UPS + CALLS):
                if call == WARM_UPS:
                    mark()
                contestant(call % sets)
            mark()
    events = trace.profiler.kineto_results.events()
    between_marks: list[list[Span]] = [[]]
    for event in sorted(events, key=lambda event: event.start_ns()):
        if event.device_type().name != "CUDA":
            continue
        if "spin_kernel" in event.name():
            between_marks.append([])
        else:
            between_marks[-1].append((event.start_ns(), event.start_ns() + event.duration_ns()))
    return between_marks[1:-1:2]


def busy_nanoseconds(spans: Sequence[Span]) -> int:
    """Gaps between launches are not counted, and overlaps count once."""
    busy = reached = 0
    for start, stop in spans:
        busy += max(0, stop - max(start, reached))
        reached = max(reached, stop)
    return busy


def profiled_microseconds(contestants: Sequence[Contestant], sets: int) -> list[float]:
    for _ in range(4):  # the profiler sometimes drops records
        rounds = trace_rounds(contestants, sets)
        count = len(contestants)
        whole = [[busy_nanoseconds(spans) for spans in rounds[i::count] if len(spans) >= CALLS] for i in range(count)]
        if len(rounds) == ROUNDS * count and all(whole):
            return [statistics.median(times) / CALLS / 1000 for times in whole]
    raise Failure("the profiler saw less than one kernel per call")


def wall_seconds(contestant: Contestant) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    contestant(0)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def microseconds(contestants: dict[str, Contestant], sets: int) -> dict[str, float]:
    """Per call, the median of the rounds. For a very slow contestant the wall clock is exact enough."""
    times = {name: 1e6 * min(wall_seconds(run), wall_seconds(run)) for name, run in contestants.items()}
    if quick := [name for name in contestants if times[name] < 1e6 * SLOW_SECONDS]:
        times |= zip(quick, profiled_microseconds([contestants[name] for name in quick], sets), strict=True)
    return {name: round(value, 2) for name, value in times.items()}
