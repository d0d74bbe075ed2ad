"""Calls fusions from Python: `fusec.load("model.fus").rms_norm(x, w, eps=1e-6)`."""

from fusec.errors import CompileError, ExportError, LaunchError
from fusec.fusion import Fusion
from fusec.module import Module, export, load

__all__ = ["CompileError", "ExportError", "Fusion", "LaunchError", "Module", "export", "load"]
