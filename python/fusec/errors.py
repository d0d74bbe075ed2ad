"""Failures other than a wrong argument, which is a TypeError or a ValueError."""


class CompileError(RuntimeError):
    """fusec, nvcc or the C++ compiler failed, or is missing. The message is the tool's own."""


class LaunchError(RuntimeError):
    """CUDA, cuBLASLt or the emulator reported an error."""


class ExportError(RuntimeError):
    """A model uses what the language lacks. The message names the operator and the line of Python."""
