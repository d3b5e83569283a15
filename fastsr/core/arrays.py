"""Array types, and the checks that turn bad input into a clear error before any kernel runs."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastsr.core import resources

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, int]
Choice = TypeVar("Choice")

MOST_RATIO = 1e6
"""The greatest ratio to a usual value whose squares and products float32 still holds."""

MOST_PIXELS = 2**31 - 1
"""Kernels index an image with 32 bits."""

MEDIAN_TO_SIGMA = 1.4826
"""The standard deviation of Gaussian noise over its median absolute value: one over the normal quantile of 3/4."""

MEAN_TO_SIGMA = 1.25
"""The same over its mean absolute value: about the root of pi / 2."""

_LARGEST_BLOCK = 31e6  # bytes: just under the most to which glibc adapts


def working_type(dtype: DTypeLike) -> np.dtype[Any]:
    """Return `dtype`, which must be float32 or float64."""
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def finite(values: ArrayLike, name: str, dtype: DTypeLike = np.float64) -> Array:
    """Return a copy of `values` as floats, which must all be finite."""
    if np.asarray(values).dtype.kind not in "buif":
        raise ValueError(f"{name} must hold real numbers")
    array = np.array(values, dtype, order="C")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def require_memory(size: float, what: str, advice: str, memory: int | None = None) -> None:
    """Refuse work that needs `size` bytes if `memory` is less; by default that of the machine or the container."""
    if size > (memory := memory or resources.memory()):
        raise ValueError(f"{what} needs {size / 1e9:,.1f} GB, but there are {memory / 1e9:.1f} GB. {advice}")


def choose(choices: Mapping[str, Choice], name: object, keyword: str) -> Choice:
    """Return the choice that a keyword names."""
    if not isinstance(name, str) or name not in choices:
        raise ValueError(f"{keyword} must be one of {', '.join(map(repr, choices))}, not {name!r}")
    return choices[name]


def require_positive(owner: object, *names: str, most: float = np.inf) -> None:
    """Check that the named attributes of a settings object are None, or positive numbers below `most`."""
    for name in names:
        if (value := getattr(owner, name)) is not None and not 0 < value < most:
            limit = f" below {most:g}" if most < np.inf else ""
            raise ValueError(f"the {name} of {type(owner).__name__} must be a positive number{limit}, not {value!r}")


def spread(frames: Array, count: int) -> Array:
    """Return up to `count` frames at even steps from the first to the last."""
    return np.asarray(frames[np.unique(np.linspace(0, len(frames) - 1, count).astype(int))])


def expect_temporaries(size: float) -> None:
    """Let the allocator know that about `size` bytes will be taken and freed again and again.

    glibc hands freed memory back to the system, and faults it in anew, until it has once seen a block of that size
    (up to 32 MB) freed. On a small image those faults take a quarter of the time. The block is never touched.
    """
    np.empty(int(min(size, _LARGEST_BLOCK)), np.uint8)
