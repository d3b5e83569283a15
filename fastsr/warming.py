"""Compiling the kernels ahead of their first use."""

import numpy as np
from numpy.typing import DTypeLike

from fastsr.api import super_resolve


def warm_up(dtype: DTypeLike = np.float32) -> None:
    """Compile every kernel for one type and store it in numba's cache, for example while a container is built.

    The cache is specific to the processor's model, and lies beside the package or in ``NUMBA_CACHE_DIR``.
    """
    frames = np.random.default_rng(0).random((40, 40, 3)).cumsum(axis=0).cumsum(axis=1) % 9
    super_resolve([frames[shift : shift + 36, :36] for shift in range(3)], 2, motion="dense", dtype=dtype)
