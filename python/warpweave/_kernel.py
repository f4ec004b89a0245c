"""Exported kernels as calls."""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import warpweave
from warpweave import _native
from warpweave._frameworks import framework_of, is_torch
from warpweave._weights import Layer

# By the hash of the export, which is how a registered op names a kernel.
LOADED: dict[str, _native.Kernel] = {}


class Kernel:
    """An exported kernel. Call it with each of its arguments by name.

    Attributes:
        name: the kernel's own.
        inputs: the type of each array that it reads.
        outputs: the type of each array that it writes. The caller allocates them.
        scalars: the names of its numbers.
        dims: the names of its sizes. One that is an array's extent need not be given.
    """

    def __init__(self, export: str) -> None:
        self._export = export
        self._key = hashlib.sha256(export.encode()).hexdigest()
        self._kernel = LOADED.setdefault(self._key, _native.Kernel(export))
        tensors = self._kernel.tensors
        self.name = self._kernel.name
        self.inputs = {name: dtype for name, dtype, output in tensors if not output}
        self.outputs = {name: dtype for name, dtype, output in tensors if output}
        self.scalars = tuple(self._kernel.scalars)
        self.dims = tuple(self._kernel.dims)
        self._first = next(iter(self.outputs), "")
        # Bound once, since each lookup in a call costs a twentieth of its time.
        self._is_slow: Callable[[], bool] = lambda: True
        tensor = getattr(sys.modules.get("torch"), "Tensor", None)
        if hasattr(tensor, "__dlpack_c_exchange_api__"):
            pytorch = warpweave._torch
            self._is_slow = pytorch.is_compiling
            self._directly = partial(self._kernel.launch_directly, pytorch.DIRECT)

    def __call__(self, /, **arguments: Any) -> None:
        """Queue the kernel on the current stream, or simulate it for host arrays.

        Raises:
            TypeError: if an argument is unknown, missing or of the wrong type.
            ValueError: if shapes, strides or devices do not fit the kernel.
            Fault: if the simulator finds a race, a hang or a stray access.
        """
        if self._is_slow() or not self._directly(arguments):
            self._launch(arguments)

    def _launch(self, arguments: dict[str, Any]) -> None:
        first = arguments.get(self._first)
        if not is_torch(first):
            return self._kernel.launch(framework_of(first), native_arguments(arguments))
        pytorch = warpweave._torch
        if pytorch.is_plain(arguments.values()):
            self._kernel.launch(pytorch.EAGER, native_arguments(arguments))
            pytorch.mark_written([arguments[name] for name in self.outputs])
            return None
        import warpweave._torch_kernel as ops

        return ops.launch(self, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self._export,)

    def __repr__(self) -> str:
        names = ", ".join([*self.inputs, *self.outputs, *self.scalars])
        return f"<Kernel {self.name}({names})>"


def native_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    if isinstance(arguments.get("b"), Layer):
        return {**arguments, "b": arguments["b"]._weights}
    return arguments


def load_kernel(path: str | os.PathLike[str]) -> Kernel:
    """Read what Rust's `Built::export` or `warpweave export` wrote.

    The file holds code that runs on your GPU unchecked: load only what you trust.

    Raises:
        ValueError: if the file is damaged, of another format or of a newer version.
    """
    try:
        return Kernel(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
