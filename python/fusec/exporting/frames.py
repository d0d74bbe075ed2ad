"""The lines of Python that make each operator. torch.export alone keeps only those in methods called `forward`."""

import inspect
import linecache
import os
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node, traceback
from torch.overrides import TorchFunctionMode

from fusec.exporting.graph import Frame

OWN_FOLDERS = (torch.__path__[0] + os.sep, os.path.dirname(__file__) + os.sep, "<frozen", "<eval_with_key>")


class FrameRecorder(TorchFunctionMode):
    """Notes on each traced operator the frames between it and the function that makes this recorder."""

    def __init__(self) -> None:
        super().__init__()
        self._depth = len(inspect.stack(0)) - 1

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        places, frame = [], inspect.currentframe()
        while frame:
            places.append((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        places = [(file, line) for file, line in reversed(places[: -self._depth]) if not file.startswith(OWN_FOLDERS)]
        traceback.set_stack_trace([f'  File "{file}", line {line}\n' for file, line in places])
        return func(*args, **(kwargs or {}))


def frames_of(node: Node) -> tuple[Frame, ...]:
    places = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    users = ((file, int(line)) for file, line in places if not file.startswith(OWN_FOLDERS))
    return tuple(Frame(file, line, linecache.getline(file, line).strip()) for file, line in users)
