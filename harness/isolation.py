"""Runs checks in child processes, so that a kernel that crashes or hangs costs only its own result."""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar

import torch

Item = TypeVar("Item")
SECONDS = 600


def cores() -> int:
    return len(os.sched_getaffinity(0))


def work(check: Callable[[Item], list[str]], item: Item, results: Connection) -> None:
    signal.alarm(SECONDS)
    torch.set_num_threads(1)
    try:
        results.send(check(item))
    except Exception:
        results.send([traceback.format_exc(limit=-4)])


def collect(results: Connection, child: BaseProcess) -> list[str]:
    try:
        return list(results.recv())
    except EOFError:
        child.join()
        status = child.exitcode or 0
        return [f"ended by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"]
    finally:
        results.close()
        child.join()


def each_isolated(
    check: Callable[[Item], list[str]], items: Iterable[Item], jobs: int
) -> Iterator[tuple[Item, list[str]]]:
    """Each item with its faults, as they finish. The caller must not have used the GPU: that survives no fork."""
    fork = multiprocessing.get_context("fork")
    running: dict[Connection, tuple[Item, BaseProcess]] = {}

    def finished() -> tuple[Item, list[str]]:
        ready = wait(list(running))
        results = next(connection for connection in running if connection in ready)
        item, child = running.pop(results)
        return item, collect(results, child)

    for item in items:
        if len(running) >= jobs:
            yield finished()
        results, sender = fork.Pipe(duplex=False)
        child = fork.Process(target=work, args=(check, item, sender))
        child.start()
        sender.close()
        running[results] = (item, child)
    while running:
        yield finished()


def isolated(check: Callable[[], list[str]]) -> list[str]:
    return next(each_isolated(lambda _: check(), [None], 1))[1]
