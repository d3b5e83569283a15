"""Linear functions of images as scipy LinearOperators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse.linalg import LinearOperator

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.core.devices import module_for, module_of, on_device, to_module


class Map(NamedTuple):
    """A real linear function, and the shape of the C-contiguous arrays that it takes."""

    function: Callable[[Array], Array]
    shape: tuple[int, ...]


class ImageOperator(LinearOperator):
    """A function and its adjoint, applied to raveled arrays. A vector on a GPU gives one there."""

    def __init__(
        self, forward: Map, backward: Map, dtype: DTypeLike, workers: int | None = None, device: str = "cpu"
    ) -> None:
        self._maps, self.workers, self.device = (forward, backward), workers, device
        super().__init__(np.dtype(dtype), (int(np.prod(backward.shape)), int(np.prod(forward.shape))))  # type: ignore[call-arg]

    def _matvec(self, x: Any) -> Any:
        (function, shape), module = self._maps[0], module_for(self.device)
        if x.dtype.kind == "c":
            return self._matvec(x.real) + 1j * self._matvec(x.imag)
        # Kernels would be compiled again for a read-only array.
        vector = (
            np.require(x, self.dtype, ["C", "A", "W", "E"])
            if module is np
            else module.ascontiguousarray(to_module(x, module), self.dtype)
        )
        with parallel.using(self.workers):
            return to_module(function(vector.reshape(shape)).ravel(), module_of(x))

    def _adjoint(self) -> "ImageOperator":
        return ImageOperator(self._maps[1], self._maps[0], self.dtype, self.workers, self.device)

    _transpose = _adjoint  # it is real; scipy's own transpose would copy each vector twice to conjugate it

    def _rmatvec(self, x: Any) -> Any:
        return self._adjoint()._matvec(x)

    def dot(self, x: Any) -> Any:
        """Return the product with a vector, a matrix or another operator."""
        if not on_device(x):
            return super().dot(x)
        # scipy would turn the vector into a NumPy array.
        if self.device != "cuda" or (x := to_module(x, module_of(x))).shape != self.shape[1:]:
            raise ValueError(f'an array on a GPU needs an operator with device="cuda", and the shape {self.shape[1:]}')
        return self._matvec(x)
