"""Calls fusions from Python: `fusec.load("model.fus").rms_norm(x, w, eps=1e-6)`."""

from fusec.errors import CompileError, LaunchError
from fusec.fusion import Fusion
from fusec.module import Module, load

__all__ = ["CompileError", "Fusion", "LaunchError", "Module", "load"]
