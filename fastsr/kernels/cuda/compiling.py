"""Compiling the CPU kernels' helpers for a GPU, where each thread is one lane, and launching kernels."""

import math
import types
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba import cuda

from fastsr.kernels.simd.compiling import digest_of_sources

THREADS, MOST_BLOCKS = 256, 4096
"""Kernels stride over their work, so any grid will do."""

_LEAST_BLOCKS = 512  # a grid that leaves the GPU idle draws a warning, and spare blocks end at once
_SMALL = 32_768  # bytes that take about as long to compare as the shortest upload takes


def device_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that CUDA kernels call."""
    compiled: Callable[..., Any] = cuda.jit(device=True)(function)
    return compiled


def cuda_kernel(function: Callable[..., None]) -> Any:
    """Compile a kernel when it is first launched, and keep it on disk until the source of any kernel changes."""
    function.__qualname__ += f"_{digest_of_sources()}"  # this names the files of the cache
    try:
        return cuda.jit(cache=True)(function)
    except RuntimeError:  # nowhere is writable
        return cuda.jit(function)


def _scatter_add(array: Any, start: int, index: tuple[int, int], amounts: tuple[float, ...]) -> None:
    for step in range(len(amounts)):
        cuda.atomic.add(array, start + index[0] + step, amounts[step])


def _gather_corners(array: Any, start: int, stride: int, index: tuple[int, int]) -> tuple[float, ...]:
    at = start + index[0]
    return array.flat[at], array.flat[at + 1], array.flat[at + stride], array.flat[at + stride + 1]


_load = device_function(lambda array, index, count: array.flat[index])
_zeros = device_function(lambda array: np.float32(0))
_itself = device_function(lambda value: value)
_ONE_LANE = {
    "load": _load,
    "load_wide": _load,
    "zeros": _zeros,
    "zeros_wide": _zeros,
    "gather_corners": device_function(_gather_corners),
    "scatter_add": device_function(_scatter_add),
    "first_lane": _itself,
    "last_lane": _itself,
    "where": device_function(lambda mask, chosen, otherwise: chosen if mask else otherwise),
    "convert": device_function(lambda value, dtype: dtype(value)),
    "floor": device_function(lambda value: float(math.floor(value))),
    "sqrt": math.sqrt,
}
"""What `fastsr.kernels.simd` does, for a single number. Only flat arrays are added to."""


def _narrowed(constant: Any) -> Any:
    """Return a float as float32. As with lanes, a constant may not widen float32 arithmetic, named or not."""
    return np.float32(constant) if isinstance(constant, float) else constant


@cache
def shared(helper: Callable[..., Any]) -> Callable[..., Any]:
    """Return a helper of the CPU kernels, and the helpers that it calls, as a function for CUDA kernels."""
    names = dict(helper.__globals__)
    for name in names.keys() & helper.__code__.co_names:
        if name in _ONE_LANE:
            names[name] = _ONE_LANE[name]
        elif isinstance(names[name], types.FunctionType):
            names[name] = shared(names[name])
        else:
            names[name] = _narrowed(names[name])
    constants = tuple(map(_narrowed, helper.__code__.co_consts))
    return device_function(types.FunctionType(helper.__code__.replace(co_consts=constants), names, helper.__name__))


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to an array, or to the arrays of a named tuple."""
    if isinstance(value, tuple):
        return type(value)(*(_mapped(each, change) for each in value))
    return change(value) if getattr(value, "ndim", 0) else value


def _queue() -> tuple[int, int]:
    """Return CuPy's current device and the address of its current stream."""
    import cupy

    return cupy.cuda.Device().id, cupy.cuda.get_current_stream().ptr


@lru_cache(maxsize=256)
def _uploaded(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], queue: tuple[int, int]) -> Any:
    import cupy

    return cupy.asarray(np.frombuffer(content, dtype).reshape(shape))


def _upload(array: Any) -> Any:
    import cupy

    if isinstance(array, np.ndarray) and array.nbytes <= _SMALL:
        return _uploaded(array.tobytes(), array.dtype, array.shape, _queue())
    return cupy.asarray(array)


def upload(value: Any) -> Any:
    """Return an input with its arrays on the GPU. Small ones, such as taps, are kept there for the next launch."""
    return _mapped(value, _upload)


@lru_cache(maxsize=32)
def _stream(device: int, address: int) -> Any:
    return cuda.external_stream(address) if address else 0


def launch(kernel: Any, count: int, *arguments: Any) -> None:
    """Run a kernel whose loop has `count` items, on CuPy's current stream, which keeps the order."""
    views = [_mapped(argument, lambda array: cuda.as_cuda_array(array, sync=False)) for argument in arguments]
    kernel[min(max(-(-count // THREADS), _LEAST_BLOCKS), MOST_BLOCKS), THREADS, _stream(*_queue())](*views)
