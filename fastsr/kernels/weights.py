"""The weight of each sample in the data term, from its residual and those of its neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.geometry import FIRST, Geometry, Placed, sloping
from fastsr.kernels.placing import empty_line, place, placed
from fastsr.kernels.simd.compiling import helper, kernel
from fastsr.kernels.simd.indexing import gather_corners
from fastsr.kernels.simd.lanes import WIDTH, Lanes, first_lane, sqrt, total, where
from fastsr.kernels.simd.memory import load, prefetch, scratch, store, zeros

GAIN, OFFSET, VARIANCE, SLOPE, LEVEL, TAILS, SCATTER, CORRELATION, SLACK, SHARE, FLOW_ERROR = range(11)
SPIKE, ENERGY, BIAS, ROUNDING, PROTECTION, CEILING, COLUMNS = range(11, 18)
"""The columns of the table of each view's parameters.

A sample's noise has the variance ``VARIANCE * (1 + SLOPE * (level - LEVEL))``. It loses weight if its own squared
residual is over SPIKE times its tolerance, if the mean square around it is over ENERGY times, or the squared mean over
BIAS times. For the three tests, the tolerance is TAILS, SCATTER and CORRELATION times that variance, plus what a
displacement of SLACK image pixels explains. It grows by as much as the verdict says that all frames stray there, or
by PROTECTION where it says that the scene changes.

The weight is SHARE over VARIANCE: at one place all frames are equally bright, so SLOPE would only make bright things
lose flux to the prior. What a displacement of FLOW_ERROR explains counts as noise in it. A positive
ROUNDING makes the loss the absolute residual, rounded off below that many standard deviations. A sample from CEILING
on is a bound, and loses its weight where the image is brighter.
"""

Row = tuple[float, ...]

SIDE = 5
"""The side of the neighbourhood."""
LEAST_VARIANCE = 0.25
"""Of that at LEVEL: however dark a sample is, it has this much."""

_AREA = SIDE * SIDE
_CLIP = 16.0  # tolerances; this keeps one wild pixel from condemning its neighbours
_BESIDE = 0.1  # the share of its neighbours' steepness that excuses one sample, on a ridge or next to a star
_RELEASE = 1 / 2**2  # a clipped sample has a quarter of its weight left where the image is 2 deviations brighter
_GHOST = 4  # times SPIKE, beyond which the weight falls with the squared residual once more
_POWER, _SQUARE, _BASE, _VARIANCE, _STEEPNESS, _CLIPPED, _SIGNED, _LINES = range(8)


@helper
def _sum(lines: NDArray[Any], at: int, stride: int) -> Lanes:
    value = load(lines, at, WIDTH)
    for step in range(1, SIDE):
        value += load(lines, at + step * stride, WIDTH)
    return value


@helper
def read_row(table: NDArray[Any], view: int) -> Row:
    """Return a view's parameters as a tuple, which stays in registers."""
    t = table[view]
    return t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9], t[10], t[11], t[12], t[13], t[14], t[15], t[16]


@helper
def compare(
    image: NDArray[Any],
    start: int,
    sample: Placed,
    value: Lanes,
    share: float,
    precision: float,
    given: Row,
) -> tuple[Lanes, ...]:
    """Return one channel's squared value; its `share` of the squared residual, level, steepness and residual; and
    by how much the image exceeds it, if it is clipped.
    """  # noqa: D205
    index, down, right, _ = sample
    level, slope_y, slope_x = sloping(image, start, index, down, right)
    clipped = value >= given[CEILING]
    seen, value = level * given[GAIN], value - given[OFFSET]
    residual, steepness = value - seen, (slope_y * slope_y + slope_x * slope_x) * (given[GAIN] ** 2 * share * precision)
    beyond = where(clipped, max(-residual, 0.0), 0.0)
    residual += beyond
    square, signed = residual * residual * (share * precision), residual * (share * precision**0.5)
    return value * value * precision, square, (seen + given[OFFSET]) * share, steepness, signed, beyond


@helper
def evidence(
    mask: Lanes, level: Lanes, square: Lanes, signed: Lanes, steepness: Lanes, beyond: Lanes, verdict: Lanes, given: Row
) -> tuple[Lanes, ...]:
    """Return a sample's plain weight and its variance, then the steepness and residuals that its neighbours see."""
    growth, change = max((level - given[LEVEL]) * given[SLOPE] + 1.0, LEAST_VARIANCE), max(-verdict, 0.0)
    binding = given[VARIANCE] / (beyond * beyond * _RELEASE + given[VARIANCE])
    weight = mask * binding * binding * (given[SHARE] / given[VARIANCE])
    leniency = max(verdict, 0.0) + change * given[PROTECTION] + 1.0
    variance, steepness = growth * leniency * given[VARIANCE], steepness * leniency
    most, counts = (variance * given[TAILS] + steepness * given[SLACK] ** 2) * _CLIP, mask > 0
    limit = sqrt(most)
    return (
        weight,
        variance,
        where(counts, steepness, 0.0),
        where(counts, min(square, most), 0.0),
        where(counts, min(max(signed, -limit), limit), 0.0),
    )


@helper
def judge(
    square: Lanes, base: Lanes, variance: Lanes, steepness: Lanes, pooled: tuple[Lanes, Lanes, Lanes], given: Row
) -> tuple[Lanes, Lanes]:
    """Return a sample's weight, and twice the constant of its loss, from the means of its neighbourhood."""
    edges, energy, bias = pooled
    noise, displaced = variance * given[TAILS], edges * given[SLACK] ** 2
    spike = square / (max(max(displaced * _BESIDE, steepness * given[SLACK] ** 2) + noise, energy) * given[SPIKE])
    rough = energy / ((variance * given[SCATTER] + displaced) * given[ENERGY])
    shifted = bias * bias * (_AREA / given[BIAS]) / (variance * given[CORRELATION] + displaced)
    trust = 1.0 / max(max(spike, rough), max(shifted, 1.0))
    trust *= trust
    if given[BIAS] < np.inf:
        # Far past the tolerance even a small weight would leave a ghost.
        trust *= min((noise + displaced) * (_GHOST * given[SPIKE]) / (square + 1e-30), 1.0)
    weight = base * trust * variance / (variance + edges * given[FLOW_ERROR] ** 2)
    if given[ROUNDING] > 0:
        distance = sqrt(square * base)
        return base / max(distance, given[ROUNDING]), max(distance - given[ROUNDING], 0.0)
    return weight, weight * 0.0


@helper
def _fetch_ahead(image: NDArray[Any], start: int, sample: Placed) -> None:
    """Start to fetch the rows of the image that the next row of the view will want."""
    for down in range(2, 4):
        prefetch(image, start + first_lane(sample[0][0]) + down * image.shape[2])


@kernel
def weigh(
    start: int,
    stop: int,
    image: NDArray[Any],
    geometry: Geometry,
    views: NDArray[Any],
    masks: NDArray[Any],
    table: NDArray[Any],
    precisions: NDArray[Any],
    verdict: NDArray[Any],
    unit: float,
    out: NDArray[Any],
    losses: NDArray[np.float64],
) -> None:
    """Fill rows of `out` (view, row, col), counted across views, with `unit` over the variance each sample deserves.

    `precisions` are those of the channels, and `verdict` is that in each cell of one channel's planes, or empty.
    `losses` gets each row's loss for an image of zero, under these weights.
    """
    _, channels, height, width = views.shape
    size, stride, half = image.shape[1] * image.shape[2], (width // WIDTH + 2) * WIDTH, SIDE // 2
    located = empty_line(width, views.dtype)
    ring = scratch((SIDE + 1) * _LINES * stride, views.dtype)  # the last slot holds the sums down the columns
    pooled = SIDE * _LINES * stride
    for view in range(start // height, (stop - 1) // height + 1):
        first, last, given = max(start - view * height, 0), min(stop - view * height, height), read_row(table, view)
        for row in range(first - half, last + half):
            slot, inside = row % SIDE * _LINES * stride, 0 <= row < height
            # Until `evidence` fills them in, the lines hold sums over the channels: _VARIANCE that of the levels,
            # and _BASE that of what lies beyond the ceiling.
            # Outside the view they keep old values, which a mask of zero hides.
            if inside:
                place(geometry, view, row, FIRST, width, image.shape[-2:], located)
                for channel in range(channels):
                    at = ((view * channels + channel) * height + row) * width
                    for column in range(0, width, WIDTH):
                        sample = placed(located, column)
                        value = load(views, at + column, width - column)
                        _fetch_ahead(image, channel * size, sample)
                        prefetch(views, at + width + column)
                        parts = compare(image, channel * size, sample, value, 1 / channels, precisions[channel], given)
                        for part, line in enumerate((_POWER, _SQUARE, _VARIANCE, _STEEPNESS, _SIGNED, _BASE)):
                            target = slot + line * stride + column
                            summed = load(ring, target, WIDTH) + parts[part] if channel else parts[part]
                            store(ring, target, WIDTH, summed)
            for column in range(0, width, WIDTH):
                sample = placed(located, column)
                mask, at = sample[3] * np.float64(inside), slot + column
                if masks.shape[0] and inside:
                    mask *= load(masks, (view * height + row) * width + column, width - column)
                level, square = load(ring, at + _VARIANCE * stride, WIDTH), load(ring, at + _SQUARE * stride, WIDTH)
                ruling = zeros(views)
                if verdict.size:
                    ruling = gather_corners(verdict, FIRST, FIRST, sample[0])[0]
                    _fetch_ahead(verdict, FIRST, sample)
                lines = evidence(
                    mask,
                    level,
                    square,
                    load(ring, at + _SIGNED * stride, WIDTH),
                    load(ring, at + _STEEPNESS * stride, WIDTH),
                    load(ring, at + _BASE * stride, WIDTH),
                    ruling,
                    given,
                )
                for line in range(_BASE, _LINES):
                    store(ring, at + line * stride, WIDTH, lines[line - _BASE])
                for line in range(_STEEPNESS, _LINES):
                    down = _sum(ring, line * stride + column, _LINES * stride) * (1 / _AREA)
                    store(ring, pooled + half + line * stride + column, WIDTH, down)
            if row - half < first:
                continue
            line, constant = view * height + row - half, zeros(views)
            for column in range(0, width, WIDTH):
                at, around = (row - half) % SIDE * _LINES * stride + column, pooled + column
                means = (
                    _sum(ring, around + _STEEPNESS * stride, 1),
                    _sum(ring, around + _CLIPPED * stride, 1),
                    _sum(ring, around + _SIGNED * stride, 1),
                )
                square, base = load(ring, at + _SQUARE * stride, WIDTH), load(ring, at + _BASE * stride, WIDTH)
                weight, extra = judge(
                    square,
                    base,
                    load(ring, at + _VARIANCE * stride, WIDTH),
                    load(ring, at + _STEEPNESS * stride, WIDTH),
                    means,
                    given,
                )
                constant += extra * channels + weight * load(ring, at + _POWER * stride, WIDTH)
                store(out, line * width + column, width - column, weight * unit)
            losses[line] = total(constant) / 2
