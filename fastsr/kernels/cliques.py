"""The value and gradient of a Markov random field: Huber potentials on the responses of small filters."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.simd.compiling import helper, kernel
from fastsr.kernels.simd.lanes import WIDE, Lanes, sqrt, total
from fastsr.kernels.simd.memory import load_wide, padded, scratch, store, zeros_wide


class Bank(NamedTuple):
    """Filters as lists of taps, and their potentials. A clique that leaves the image is dropped."""

    ends: NDArray[np.int64]
    """(filter + 1,): filter f has the taps from ``ends[f]`` to ``ends[f + 1]``."""
    offsets: NDArray[np.int64]
    """(tap, 2): (row, col) from the top left corner of the filter."""
    taps: NDArray[Any]
    sizes: NDArray[np.int64]
    """(filter, 2): the rows and columns that a filter spans."""
    weights: NDArray[Any]
    """(filter, part): each filter's potential is a weighted sum of Huber functions."""
    thresholds: NDArray[Any]
    """(filter, part)."""
    stiffness: NDArray[Any]
    """(filter,): the weight of the plain square, on top of those."""
    group: int
    """This many consecutive filters of one size share a potential of the norm of their responses."""


@helper
def _response(image: NDArray[Any], at: int, count: int, bank: Bank, index: int, places: NDArray[np.int64]) -> Lanes:
    value = zeros_wide(image)
    for tap in range(np.uint64(bank.ends[index]), np.uint64(bank.ends[index + 1])):
        value += load_wide(image, at + places[tap], count) * bank.taps[tap]
    return value


@helper
def _huber(response: Lanes, weight: float, threshold: Lanes) -> tuple[Lanes, Lanes]:
    """Return the weighted slope of half a Huber function, and the weighted function."""
    clipped = min(max(response, -threshold), threshold)
    return clipped * weight, clipped * weight * (response + response - clipped)


@helper
def influence(
    image: NDArray[Any], vector: NDArray[Any], at: int, count: int, bank: Bank, index: int, places: NDArray[np.int64]
) -> tuple[Lanes, Lanes]:
    """Return the slope of one filter's potential at a clique, or what it makes of a vector, and twice its energy."""
    response, share = _response(image, at, count, bank, index, places), zeros_wide(image) + 1.0
    if bank.group > 1:
        norm = zeros_wide(image) + 1e-30
        for other in range(index - index % bank.group, index - index % bank.group + bank.group):
            sibling = _response(image, at, count, bank, other, places)
            norm += sibling * sibling
        share = sqrt((response * response + 1e-30) / norm)
    slope = response * bank.stiffness[index]
    energy = slope * response
    for part in range(bank.weights.shape[1]):
        rise, value = _huber(response, bank.weights[index, part], share * bank.thresholds[index, part])
        slope, energy = slope + rise, energy + value
    if vector.size:
        # The weight of the quadratic that touches the potential here, slope / response, applied to the vector.
        slope = zeros_wide(image) + bank.stiffness[index]
        for part in range(bank.weights.shape[1]):
            slope += (
                min(share * bank.thresholds[index, part] / (abs(response) + 1e-30), 1.0) * bank.weights[index, part]
            )
        slope *= _response(vector, at, count, bank, index, places)
    return slope, energy


@helper
def _influence_row(
    image: NDArray[Any],
    vector: NDArray[Any],
    origin: int,
    bank: Bank,
    index: int,
    places: NDArray[np.int64],
    out: NDArray[Any],
    at: int,
) -> float:
    """Write the `influence` of one filter along a row of cliques, and return twice their energy."""
    end, energy = image.shape[2] - bank.sizes[index, 1] + 1, zeros_wide(image)
    for column in range(0, end, WIDE):
        slope, value = influence(image, vector, origin + column, end - column, bank, index, places)
        energy += value
        store(out, at + column, end - column, slope)
    return float(total(energy))


@kernel
def gradient(
    start: int,
    stop: int,
    image: NDArray[Any],
    vector: NDArray[Any],
    bank: Bank,
    base: NDArray[Any],
    out: NDArray[Any],
    energies: NDArray[np.float64],
) -> None:
    """Write rows of `base` plus the gradient at `image`, and add twice the energy of each row's cliques.

    Given a `vector` that is not empty, apply the matrix of the Gaussian subproblem at `image` to it instead.
    """
    planes, height, width = image.shape
    filters, depth, margin = len(bank.sizes), 1, 1
    for index in range(filters):
        depth, margin = max(depth, bank.sizes[index, 0]), max(margin, bank.sizes[index, 1])
    margin = padded(margin) - WIDE
    stride = margin + padded(width)
    slopes = scratch(filters * depth * stride, image.dtype)  # a ring of rows for each filter
    places, sources = np.zeros(len(bank.taps), np.int64), np.zeros(len(bank.taps), np.int64)
    for tap in range(len(places)):
        places[tap] = bank.offsets[tap, 0] * width + bank.offsets[tap, 1]
    for plane in range(planes):
        for row in range(start - depth + 1, stop):
            origin, energy, latest = (plane * height + row) * width, 0.0, row % depth
            for index in range(filters):
                at = (index * depth + latest) * stride + margin
                if 0 <= row <= height - bank.sizes[index, 0]:
                    energy += _influence_row(image, vector, origin, bank, index, places, slopes, at)
                else:
                    for column in range(0, width, WIDE):
                        store(slopes, at + column, WIDE, zeros_wide(image))
                for tap in range(bank.ends[index], bank.ends[index + 1]):
                    slot = latest - bank.offsets[tap, 0]
                    sources[tap] = (index * depth + slot + depth * (slot < 0)) * stride + margin - bank.offsets[tap, 1]
            if row >= start:
                energies[row] += energy
                for column in range(0, width, WIDE):
                    value = load_wide(base, origin + column, width - column)
                    for tap in range(np.uint64(len(sources))):
                        value += load_wide(slopes, sources[tap] + column, WIDE) * bank.taps[tap]
                    store(out, origin + column, width - column, value)
