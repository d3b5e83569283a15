"""Arrays on the host and on a GPU. Code that serves both takes its array functions from `module_of`."""

import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from fastsr.core.arrays import Array, choose

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def on_device(value: object) -> bool:
    """Return whether a value is an array in a GPU's memory."""
    return hasattr(value, "__cuda_array_interface__")


def module_for(device: str) -> Any:
    """Return NumPy for ``"cpu"``, or CuPy for ``"cuda"`` once it is plain that kernels can run there."""
    if choose({"cpu": True, "cuda": False}, device, "device"):
        return np
    try:
        cuda, cupy = importlib.import_module("numba.cuda"), importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError('device="cuda" needs two libraries: pip install "numba-cuda[cu12]" cupy-cuda12x') from error
    if not cuda.is_available():
        raise ValueError('device="cuda" needs an NVIDIA GPU and its driver, and none was found')
    return cupy


def module_of(array: object) -> Any:
    """Return NumPy or CuPy, whichever makes arrays where this one lies."""
    return importlib.import_module("cupy") if on_device(array) else np


def to_module(array: Any, module: Any = np) -> Array:
    """Return an array as one of NumPy or CuPy, copied only if it lies elsewhere."""
    result: Array = module_of(array).asnumpy(array) if module is np and on_device(array) else module.asarray(array)
    return result


def memory_of(module: Any) -> int | None:
    """Return the bytes of the GPU on which CuPy makes arrays, or None for NumPy."""
    return None if module is np else int(module.cuda.Device().mem_info[1])


def for_threads(function: Callable[Arguments, Value], module: Any) -> Callable[Arguments, Value]:
    """Return a function that any thread runs on this one's GPU and stream, which CuPy keeps for each thread."""
    if module is np:
        return function
    device, stream = module.cuda.Device().id, module.cuda.get_current_stream()

    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Value:
        with module.cuda.Device(device), stream:
            return function(*arguments, **keywords)

    return run
