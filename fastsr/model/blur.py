"""Blurring an image with any kernel, and the exact adjoint of that."""

from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.core.devices import module_of
from fastsr.kernels import decimation, filtering

FREQUENCIES = (np.arange(16) + 0.5) * np.pi / 16
"""The angular frequencies, along each axis, at which spectra are given."""


def gaussian_taps(variance: float) -> Array:
    """Return Gaussian taps out to three sigma that sum to one and have the given variance."""
    if variance <= 1e-6:
        return np.ones(1)
    radius = int(np.ceil(3 * np.sqrt(variance)))
    squares = np.arange(-radius, radius + 1.0) ** 2
    # Sampling and truncation change the variance, most of all for a narrow bell: Newton's method restores it.
    decay = min(0.5 / variance, np.log(2 + 2 / variance))
    for _ in range(5):
        taps = np.exp(-decay * squares)
        taps /= taps.sum()
        moment = taps @ squares
        decay += np.log(moment / variance) * moment / (taps @ squares**2 - moment**2)
    return np.asarray(taps)


class Blur:
    """Correlation with a sum of separable kernels, on an image that is mirrored about its edges.

    Parameters
    ----------
    terms : list of (ndarray, ndarray)
        The vertical and horizontal taps of each kernel, odd in number and either symmetric or antisymmetric.
    """

    def __init__(self, terms: list[tuple[Array, Array]], dtype: DTypeLike = np.float32) -> None:
        self.terms, self.dtype = terms, np.dtype(dtype)
        self.radius = max(len(taps) // 2 for term in terms for taps in term)
        self.work = sum(len(taps) for term in terms for taps in term) / 4

    @staticmethod
    @lru_cache(maxsize=32)
    def gaussian(variance: float, dtype: Hashable = np.float32) -> "Blur":
        """Return an isotropic Gaussian blur."""
        return Blur([(gaussian_taps(variance),) * 2], cast(DTypeLike, dtype))

    @classmethod
    def tent(cls, pitch: Array, dtype: DTypeLike) -> "Blur":
        """Return the blur that makes bilinear interpolation of samples that lie a (row, col) `pitch` apart."""
        rows, columns = (1 - np.abs(np.arange(1 - np.ceil(width), np.ceil(width))) / width for width in pitch)
        return cls([(rows / rows.sum(), columns / columns.sum())], dtype)

    @classmethod
    def from_kernel(cls, kernel: Array, dtype: DTypeLike = np.float32, tolerance: float = 1e-4) -> "Blur":
        """Return the correlation with `kernel`, of odd shape, less the terms weaker than `tolerance` of its norm."""
        terms, least = [], tolerance * np.linalg.norm(kernel)
        for rows in (1, -1):
            for columns in (1, -1):
                part = kernel + rows * kernel[::-1]
                part = (part + columns * part[:, ::-1]) / 4
                if np.linalg.norm(part) > least:
                    down, strengths, right = np.linalg.svd(part)
                    ranks = np.flatnonzero(strengths > least)
                    terms += [(down[:, rank] * strengths[rank], right[rank]) for rank in ranks]
        return cls(terms, dtype)

    def _packed(self, adjoint: bool) -> filtering.Terms:
        taps = np.zeros((len(self.terms), 2, 2 * self.radius + 1), self.dtype)
        radii, signs = np.zeros(taps.shape[:2], np.int64), np.ones(taps.shape[:2], self.dtype)
        for term, axis in np.ndindex(radii.shape):
            line = self.terms[term][axis]
            taps[term, axis, : len(line)], radii[term, axis] = line[::-1] if adjoint else line, len(line) // 2
            signs[term, axis] = -1 if adjoint and line @ line[::-1] < 0 else 1
        return filtering.Terms(taps, radii, signs)

    @cached_property
    def forward(self) -> filtering.Terms:
        """The blur as kernels take it."""
        return self._packed(adjoint=False)

    @cached_property
    def backward(self) -> filtering.Terms:
        """Its adjoint as kernels take it."""
        return self._packed(adjoint=True)

    def __call__(
        self, image: Array, *, adjoint: bool = False, rows: range | None = None, out: Array | None = None
    ) -> Array:
        """Blur each plane of a C-contiguous (..., row, col) image, or only some `rows`. `out` may not be `image`."""
        height, width = image.shape[-2:]
        rows = range(height) if rows is None else rows
        out = module_of(image).empty((*image.shape[:-2], len(rows), width), image.dtype) if out is None else out
        arguments = image.reshape(-1, height, width), self.backward if adjoint else self.forward, rows.start, rows.step
        planes = out.reshape(-1, len(rows), width)
        parallel.run(filtering.blur, out.size // width, out.size * self.work, *arguments, planes)
        return out

    def decimate(self, fine: Array, steps: Array, out: Array) -> None:
        """Write the blurred (row, col) `fine` to `out`, at every (row, col) `steps` within a margin of the radius."""
        parallel.run(decimation.decimate, len(out), fine.size * self.work / steps[0], fine, self.forward, steps, out)

    def expand(self, coarse: Array, steps: Array, out: Array) -> None:
        """Write the adjoint of `decimate` to `out`."""
        parallel.run(decimation.expand, len(out), out.size * self.work / steps[0], coarse, self.forward, steps, out)

    def after(self, other: "Blur") -> "Blur":
        """Return the blur that applies the symmetric `other`, then this one."""
        pairs = [(mine, its) for mine in self.terms for its in other.terms]
        return Blur([(np.convolve(mine[0], its[0]), np.convolve(mine[1], its[1])) for mine, its in pairs], self.dtype)

    @cached_property
    def power(self) -> Array:
        """The squared transfer function on the square grid of `FREQUENCIES`."""

        def transfer(taps: Array) -> Array:
            return np.asarray(np.exp(1j * np.outer(FREQUENCIES, np.arange(len(taps)) - len(taps) // 2)) @ taps)

        return np.asarray(np.abs(sum(np.outer(transfer(rows), transfer(columns)) for rows, columns in self.terms)) ** 2)
