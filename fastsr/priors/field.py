"""A Markov random field, ready for the kernels."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.core.devices import on_device
from fastsr.kernels import cliques, differences
from fastsr.model.blur import FREQUENCIES


class Clique(NamedTuple):
    """A 2-D filter, and the weights and thresholds of the Huber functions that are summed over its responses."""

    taps: ArrayLike
    weights: ArrayLike = 1.0
    thresholds: ArrayLike = np.inf
    stiffness: float = 0.0
    """The weight of the plain square, on top of those."""


@lru_cache(maxsize=32)
def _layout(packed: tuple[tuple[tuple[int, ...], bytes], ...]) -> tuple[Array, Array, Array, Array, Array]:
    """Return the ends, offsets, taps and sizes of some filters, and the power spectrum of each."""
    filters = [np.frombuffer(data).reshape(shape) for shape, data in packed]
    offsets = [np.argwhere(taps) for taps in filters]
    waves = np.exp(1j * np.outer(FREQUENCIES, np.arange(max((max(taps.shape) for taps in filters), default=1))))
    powers = [np.abs(waves[:, : taps.shape[0]] @ taps @ waves[:, : taps.shape[1]].T) ** 2 for taps in filters]
    return (
        np.cumsum([0, *map(len, offsets)]),
        np.array([place for places in offsets for place in places], np.int64).reshape(-1, 2),
        np.array([tap for taps in filters for tap in taps[taps != 0]]),
        np.array([taps.shape for taps in filters], np.int64).reshape(-1, 2),
        np.reshape(powers, (-1, len(waves), len(waves))),
    )


def _as_differences(bank: cliques.Bank) -> Array | None:
    """Return the `potentials` of `fastsr.kernels.differences`, if that kernel can do all that a bank asks."""
    potentials = np.zeros((len(differences.DIRECTIONS), 5), bank.taps.dtype)
    if bank.group > 1 or bank.weights.shape[1] > 1:
        return None
    for index, (first, last) in enumerate(pairwise(bank.ends.tolist())):
        taps, places = bank.taps[first:last].tolist(), bank.offsets[first:last].tolist()
        steps = {(after[0] - before[0], after[1] - before[1]) for before, after in pairwise(places)}
        if len(steps) != 1 or (step := steps.pop()) not in differences.DIRECTIONS:
            return None
        row, gain = potentials[differences.DIRECTIONS.index(step)], abs(taps[0])
        shape, stiffness = [tap / taps[0] for tap in taps], bank.stiffness[index] * gain**2
        huber = bank.weights[index, 0] * gain**2, bank.thresholds[index, 0] / gain
        if bank.sizes[index].tolist() != [abs(each) * (len(taps) - 1) + 1 for each in step]:
            return None
        if shape == [1, -1] and not (stiffness or row[:2].any()):
            row[:2] = huber
        elif shape == [1, -2, 1] and not row[2:].any():
            row[2:] = *huber, stiffness
        else:
            return None
    return potentials


class Field:
    """The sum over cliques of ``weight * huber(response) / 2``, on (plane, row, col) images."""

    def __init__(self, members: list[Clique], weight: float, group: int, unit: float, dtype: DTypeLike) -> None:
        filters = (np.asarray(member.taps, float) for member in members)
        ends, offsets, taps, sizes, powers = _layout(tuple((each.shape, each.tobytes()) for each in filters))
        shape = len(members), np.size(members[0].weights) if members else 1
        weights = weight * np.reshape([member.weights for member in members], shape)
        thresholds = np.reshape([member.thresholds for member in members], shape) / unit
        stiffness = weight * np.array([member.stiffness for member in members])
        if np.max(np.r_[weights.ravel(), stiffness, 0]) > np.sqrt(np.finfo(dtype).max):
            raise ValueError("the weight of the prior is out of all proportion to the frames")
        thresholds = np.where(thresholds > np.finfo(dtype).max, np.inf, thresholds)
        self.bank = cliques.Bank(
            ends,
            offsets,
            taps.astype(dtype),
            sizes,
            weights.astype(dtype),
            thresholds.astype(dtype),
            stiffness.astype(dtype),
            group,
        )
        self._potentials = _as_differences(self.bank)
        self.spectrum: Array = np.einsum("f,fij->ij", weights.sum(axis=1) + stiffness, powers)
        """The curvature where the image is flat, on the grid of `fastsr.model.blur.FREQUENCIES`."""

    def _run(self, image: Array, vector: Array, base: Array, out: Array) -> float:
        energies, work = np.zeros(image.shape[1]), image.size * (1 + len(self.bank.taps) / 2)
        if self._potentials is None or len(vector) or on_device(image):
            parallel.run(cliques.gradient, len(energies), work, image, vector, self.bank, base, out, energies)
        else:
            parallel.run(differences.differences, len(energies), work / 2, image, self._potentials, base, out, energies)
        return float(energies.sum() / 2)

    def __call__(self, image: Array, base: Array, out: Array) -> float:
        """Write `base` plus the gradient to `out`, which may be `base`, and return the value."""
        return self._run(image, image[:0], base, out)

    def _product(self, image: Array, vector: Array) -> Array:
        out = np.zeros_like(image)
        self._run(image, vector, out, out)
        return out

    def subproblem(self, image: Array) -> Callable[[Array], Array]:
        """Return the product with the matrix of the quadratic that touches the field at `image`."""
        return partial(self._product, image)
