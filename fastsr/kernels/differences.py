"""The Markov field of the usual priors: first and second differences along rows, columns and both diagonals.

It is what `fastsr.kernels.cliques` gives for those filters, from half the loads and arithmetic.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.simd.compiling import helper, kernel
from fastsr.kernels.simd.lanes import WIDTH, Lanes, total
from fastsr.kernels.simd.memory import load, padded, scratch, store, zeros

DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)

Potential = tuple[float, float, float, float, float]
"""The weight and threshold of the first difference, those of the second, and the weight of its plain square."""


@helper
def _slopes(before: Lanes, here: Lanes, after: Lanes, potential: Potential) -> tuple[Lanes, ...]:
    """Return the gradient of a pixel's two cliques in the pixels before and after it, and their unweighted energies."""
    first_weight, first_threshold, weight, threshold, stiffness = potential
    first = after - here
    second = first - (here - before)
    near, clipped = min(max(first, -first_threshold), first_threshold), min(max(second, -threshold), threshold)
    backward = clipped * weight + second * stiffness
    forward = near * first_weight + backward
    return backward, forward, near * (first + near * -0.5), clipped * (second + clipped * -0.5), second * second


@helper
def _slopes_at(
    image: NDArray[Any], at: int, steps: tuple[int, int], count: int, potential: Potential
) -> tuple[Lanes, ...]:
    before, after = load(image, at - steps[0], count), load(image, at + steps[1], count)
    return _slopes(before, load(image, at, count), after, potential)


@helper
def _row(
    image: NDArray[Any],
    origin: int,
    row: int,
    direction: int,
    given: NDArray[Any],
    out: NDArray[Any],
    at: int,
    gap: int,
) -> float:
    """Write the `_slopes` of a row to two lines that lie `gap` apart. Cliques that leave the image weigh nothing."""
    (_, height, width), (down, right), zero = image.shape, DIRECTIONS[direction], given.dtype.type(0)
    step, rim = down * width + right, abs(right)
    has_next, has_last = row + down < height, row >= down
    first, second = given[direction, 0] * has_next, given[direction, 2] * (has_next and has_last)
    potential = first, given[direction, 1], second, given[direction, 3], given[direction, 4] * (has_next and has_last)
    steps, column = (step * has_last, step * has_next), rim
    firsts = seconds = squares = zeros(image)
    while column + WIDTH <= width - rim:  # with a constant count, the loads need no branch
        backward, forward, a, b, c = _slopes_at(image, origin + column, steps, WIDTH, potential)
        store(out, at + column, WIDTH, backward)
        store(out, at + gap + column, WIDTH, forward)
        firsts, seconds, squares, column = firsts + a, seconds + b, squares + c, column + WIDTH
    backward, forward, a, b, c = _slopes_at(image, origin + column, steps, width - rim - column, potential)
    store(out, at + column, WIDTH, backward)
    store(out, at + gap + column, WIDTH, forward)
    energy = float(total(((firsts + a) * first + (seconds + b) * second) * 2.0 + (squares + c) * potential[4]))
    if rim and width > 1:  # the pixel at which the direction enters the row has only a first difference
        column = 0 if right > 0 else width - 1
        here, after = image.flat[origin + column], image.flat[origin + column + steps[1]]
        _, out[at + gap + column], alone, _, _ = _slopes(here, here, after, (first, potential[1], zero, zero, zero))
        energy += 2 * first * alone
    return energy


@kernel
def differences(
    start: int,
    stop: int,
    image: NDArray[Any],
    potentials: NDArray[Any],
    base: NDArray[Any],
    out: NDArray[Any],
    energies: NDArray[np.float64],
) -> None:
    """Write rows of `base` plus the gradient at `image`, and add twice the energy of each row's cliques.

    `potentials` has a `Potential` for each of the `DIRECTIONS`.
    """
    planes, height, width = image.shape
    gap = padded(width)
    slot = 2 * len(DIRECTIONS) * gap
    ring = scratch(3 * slot + 2 * WIDTH, image.dtype)
    for plane in range(planes):
        for row in range(start - 1, stop + 1):
            above, here, below = (row + 1) % 3 * slot + WIDTH, (row + 2) % 3 * slot + WIDTH, row % 3 * slot + WIDTH
            origin, energy = (plane * height + row) * width, 0.0
            if 0 <= row < height:
                for direction in range(len(DIRECTIONS)):
                    energy += _row(image, origin, row, direction, potentials, ring, below + 2 * direction * gap, gap)
            else:
                for at in range(below, below + slot, WIDTH):
                    store(ring, at, WIDTH, zeros(image))
            if start <= row < stop:
                energies[row] += energy
            for column in range(0, width if row > start else 0, WIDTH):
                value = load(base, origin - width + column, width - column)
                for direction in range(len(DIRECTIONS)):
                    (down, right), at = DIRECTIONS[direction], 2 * direction * gap + column
                    ahead = load(ring, (below if down else here) + at + right, WIDTH) - load(ring, here + at, WIDTH)
                    behind = load(ring, (above if down else here) + at + gap - right, WIDTH)
                    value += ahead + (behind - load(ring, here + at + gap, WIDTH))
                store(out, origin - width + column, width - column, value)
