"""Compiling the CPU kernels' helpers for a GPU, where each thread is one lane, and launching kernels."""

import math
import types
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

THREADS, MOST_BLOCKS = 256, 4096
"""Kernels stride over their work, so any grid will do."""


def device_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that CUDA kernels call."""
    compiled: Callable[..., Any] = cuda.jit(device=True)(function)
    return compiled


def cuda_kernel(function: Callable[..., None]) -> Any:
    """Compile a kernel when it is first launched."""
    return cuda.jit(function)


def _scatter_add(array: Any, start: int, index: int, amounts: tuple[float, ...]) -> None:
    for step in range(len(amounts)):
        cuda.atomic.add(array, start + index + step, amounts[step])


_load, _zeros = (
    device_function(lambda array, index, count: array.flat[index]),
    device_function(lambda array: np.float32(0)),
)
_ONE_LANE = {
    "load": _load,
    "load_wide": _load,
    "zeros": _zeros,
    "zeros_wide": _zeros,
    "gather_pairs": device_function(
        lambda array, start, index: (array.flat[start + index], array.flat[start + index + 1])
    ),
    "scatter_add": device_function(_scatter_add),
    "where": device_function(lambda mask, chosen, otherwise: chosen if mask else otherwise),
    "convert": device_function(lambda value, dtype: dtype(value)),
    "floor": device_function(lambda value: float(math.floor(value))),
    "sqrt": math.sqrt,
}
"""What `fastsr.kernels.simd` does, for a single number. Only flat arrays are added to."""


@cache
def shared(helper: Callable[..., Any]) -> Callable[..., Any]:
    """Return a helper of the CPU kernels, and the helpers that it calls, as a function for CUDA kernels."""
    names = dict(helper.__globals__)
    for name in names.keys() & helper.__code__.co_names:
        if name in _ONE_LANE:
            names[name] = _ONE_LANE[name]
        elif isinstance(names[name], types.FunctionType):
            names[name] = shared(names[name])
    return device_function(types.FunctionType(helper.__code__, names, helper.__name__))


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to an array, or to the arrays of a named tuple."""
    if isinstance(value, tuple):
        return type(value)(*(_mapped(each, change) for each in value))
    return change(value) if getattr(value, "ndim", 0) else value


def upload(value: Any) -> Any:
    """Return an argument with its arrays on the GPU."""
    import cupy

    return _mapped(value, cupy.asarray)


def launch(kernel: Any, count: int, *arguments: Any) -> None:
    """Run a kernel whose loop has `count` items. CuPy and numba share the default stream, which keeps the order."""
    views = [_mapped(argument, lambda array: cuda.as_cuda_array(array, sync=False)) for argument in arguments]
    # A grid that leaves the GPU idle draws a warning, and spare blocks end at once.
    kernel[min(max(-(-count // THREADS), 512), MOST_BLOCKS), THREADS](*views)
