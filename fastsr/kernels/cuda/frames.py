"""The passes over the frames on a GPU: one thread for each sample, and atomic sums."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from fastsr.core.devices import module_of, to_module
from fastsr.kernels import alignment, flow, geometry, sampling, weights
from fastsr.kernels.alignment import TERMS
from fastsr.kernels.cuda.compiling import cuda_kernel, device_function, launch, shared
from fastsr.kernels.geometry import Geometry
from fastsr.kernels.weights import SIDE

_anchored, _locate = shared(geometry.anchored), shared(geometry.locate)
_position, _add_value, _add_ties = shared(geometry.position), shared(sampling.add_value), shared(sampling.add_ties)
_read_row, _compare = shared(weights.read_row), shared(weights.compare)
_sloping, _evidence, _judge = shared(geometry.sloping), shared(weights.evidence), shared(weights.judge)
_step_terms, _flow_terms = shared(alignment.step_terms), shared(flow.flow_terms)

# The planes in which `_residuals` leaves what `_weigh` needs of each sample, and their number.
_SQUARE, _POWER, _BASE, _VARIANCE, _STEEPNESS, _CLIPPED, _SIGNED, _PLANES = range(8)


@device_function
def _pixel(item: int, views: Any) -> tuple[int, int, int]:
    """Return the view, row and column of a sample, counted across views."""
    line = item // views.shape[3]
    return line // views.shape[2], line % views.shape[2], item % views.shape[3]


@device_function
def _place(
    where: Geometry, view: int, row: int, column: int, image: Any, masks: Any
) -> tuple[tuple[int, int], float, float, float, int, int]:
    """Return a sample's `Indices`, its place in its cell, its mask or zero outside, and the cell's row and column."""
    height, width = image.shape[image.ndim - 2], image.shape[image.ndim - 1]
    anchor = _anchored(where.matrices, view, row, column, height, width)
    y, x = _position(where, view, row, anchor, np.float64(0))
    top, left, down, right, counts = _locate(where.bounds, view, anchor[1], anchor[2], y, x, True, height, width)
    top, left = anchor[1] + int(top), anchor[2] + int(left)
    mask = 0.0 if not counts else masks[view, row, column] if masks.shape[0] else 1.0
    index = (int(where.mosaic[row & 1, column & 1]) * height + top) * width + left
    return (index, 0), down, right, mask, top, left


@cuda_kernel
def _sample(image: Any, where: Geometry, outside: float, no_masks: Any, slopes: Any, out: Any) -> None:
    for item in range(cuda.grid(1), out.size // out.shape[1], cuda.gridsize(1)):
        view, row, column = _pixel(item, out)
        index, down, right, counts, _, _ = _place(where, view, row, column, image, no_masks)
        for channel in range(out.shape[1]):
            value, slope_y, slope_x = _sloping(image, channel * image.shape[1] * image.shape[2], index, down, right)
            out[view, channel, row, column] = value if counts else outside
            if slopes.size:
                slopes[0, view, channel, row, column], slopes[1, view, channel, row, column] = slope_y, slope_x


@cuda_kernel
def _fold(views: Any, masks: Any, lighting: Any, where: Geometry, image: Any, sums: Any, stencil: Any) -> None:
    for item in range(cuda.grid(1), views.size // views.shape[1], cuda.gridsize(1)):
        view, row, column = _pixel(item, views)
        index, down, right, weight, _, _ = _place(where, view, row, column, image, masks)
        rows = index, (index[0] + image.shape[2], 0), weight - weight * down, weight * down
        gain = lighting[view, 0]
        if weight:
            for channel in range(views.shape[1]):
                value = (views[view, channel, row, column] - lighting[view, 1]) * gain
                _add_value(sums, channel * (image.size // views.shape[1]), rows, right, value)
            if stencil.size:
                _add_ties(stencil, rows, down, right, gain * gain)


@cuda_kernel
def _residuals(
    image: Any, where: Geometry, views: Any, masks: Any, table: Any, precisions: Any, verdict: Any, planes: Any
) -> None:
    channels = views.shape[1]
    for item in range(cuda.grid(1), views.size // channels, cuda.gridsize(1)):
        view, row, column = _pixel(item, views)
        index, down, right, mask, _, _ = _place(where, view, row, column, image, masks)
        given, power, square, level, steepness, signed = _read_row(table, view), 0.0, 0.0, 0.0, 0.0, 0.0
        beyond = 0.0
        for channel in range(channels):
            start, value = channel * image.shape[1] * image.shape[2], views[view, channel, row, column]
            own_power, own_square, own_level, own_steepness, own_signed, own_beyond = _compare(
                image, start, (index, down, right, mask), value, 1 / channels, precisions[channel], given
            )
            power, square, level = power + own_power, square + own_square, level + own_level
            steepness, signed, beyond = steepness + own_steepness, signed + own_signed, beyond + own_beyond
        planes[_SQUARE, view, row, column], planes[_POWER, view, row, column] = square, power
        said = verdict.flat[index[0]] if verdict.size else 0.0
        found = _evidence(mask, level, square, signed, steepness, beyond, said, given)
        for plane in range(_BASE, _PLANES):
            planes[plane, view, row, column] = found[plane - _BASE]


@cuda_kernel
def _weigh(views: Any, planes: Any, table: Any, unit: float, out: Any, losses: Any) -> None:
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        view, row, column = _pixel(item, views)
        edges = energy = bias = 0.0
        for y in range(max(row - SIDE // 2, 0), min(row + SIDE // 2 + 1, out.shape[1])):
            for x in range(max(column - SIDE // 2, 0), min(column + SIDE // 2 + 1, out.shape[2])):
                edges, energy = edges + planes[_STEEPNESS, view, y, x], energy + planes[_CLIPPED, view, y, x]
                bias += planes[_SIGNED, view, y, x]
        own, means = planes[:, view, row, column], (edges / SIDE**2, energy / SIDE**2, bias / SIDE**2)
        weight, extra = _judge(own[_SQUARE], own[_BASE], own[_VARIANCE], own[_STEEPNESS], means, _read_row(table, view))
        out[view, row, column] = weight * unit
        losses[view, row, column] = (extra * views.shape[1] + weight * own[_POWER]) / 2


@cuda_kernel
def _accumulate(scene: Any, where: Geometry, views: Any, masks: Any, camera: Any, axes: Any, products: Any) -> None:
    # A thread sums a column by itself, which keeps the atomic sums few and the reads side by side.
    sums = cuda.local.array((TERMS, TERMS), np.float64)
    for item in range(cuda.grid(1), views.shape[0] * views.shape[3], cuda.gridsize(1)):
        view, column = item // views.shape[3], item % views.shape[3]
        sums[:, :] = 0
        for row in range(views.shape[2]):
            index, down, right, mask, top, left = _place(where, view, row, column, scene, masks)
            for channel in range(views.shape[1]):
                start, value = channel * scene.shape[2] * scene.shape[3], views[view, channel, row, column]
                terms = _step_terms(scene, start, (index, down, right, mask), top, left, value, camera, axes, view)
                for first in range(TERMS):
                    for second in range(first + 1):
                        sums[first, second] += terms[first] * terms[second]
        for first in range(TERMS):
            for second in range(first + 1):
                cuda.atomic.add(products, (view, first, second), sums[first, second])


@cuda_kernel
def _evidence_of_flow(scene: Any, where: Geometry, views: Any, masks: Any, camera: Any, corners: Any, out: Any) -> None:
    lattice = where.lattice
    for item in range(cuda.grid(1), views.size // views.shape[1], cuda.gridsize(1)):
        view, row, column = _pixel(item, views)
        index, down, right, mask, _, _ = _place(where, view, row, column, scene, masks)
        y = row * lattice[view, 0, 0] + lattice[view, 1, 0] - corners[view, 0]
        x = column * lattice[view, 0, 1] + lattice[view, 1, 1] - corners[view, 1]
        for channel in range(views.shape[1]):
            start, value = channel * scene.shape[2] * scene.shape[3], views[view, channel, row, column]
            terms = _flow_terms(scene, start, (index, down, right, mask), value, camera, lattice, view)
            for corner in range(4):
                top, left = int(y) + corner // 2, int(x) + corner % 2
                for term in range(5):
                    cuda.atomic.add(
                        out, (view, top, left, term), terms[term] * (1 - abs(y - top)) * (1 - abs(x - left))
                    )


def sample(image: Any, where: Geometry, outside: float, slopes: Any, out: Any) -> None:
    """See `fastsr.kernels.sampling.sample`."""
    launch(_sample, out.size, image, where, float(outside), image[:0], slopes, out)


def fold(
    views: Any, masks: Any, lighting: Any, where: Geometry, reach: float, band: int, image: Any, stencil: Any
) -> None:
    """See `fastsr.kernels.sampling.fold`."""
    sums, ties = image.reshape(image.size), stencil.reshape(stencil.size)  # only flat arrays are added to
    launch(_fold, views.size, views, masks, lighting, where, image, sums, ties)


def weigh(
    image: Any,
    where: Geometry,
    views: Any,
    masks: Any,
    table: Any,
    precisions: Any,
    verdict: Any,
    unit: float,
    out: Any,
    losses: Any,
) -> None:
    """See `fastsr.kernels.weights.weigh`."""
    planes = module_of(out).empty((_PLANES + 1, *out.shape), out.dtype)
    launch(_residuals, out.size, image, where, views, masks, table, precisions, verdict, planes)
    launch(_weigh, out.size, views, planes, table, unit, out, planes[_PLANES])
    losses[...] = to_module(planes[_PLANES].sum(axis=2, dtype=np.float64).ravel())


def _add_to_host(kernel: Any, count: int, scene: Any, *rest: Any) -> None:
    """Run a kernel that adds to its last argument, which lies on the host."""
    total, sums = rest[-1], module_of(scene).zeros(rest[-1].shape, rest[-1].dtype)
    launch(kernel, count, scene, *rest[:-1], sums)
    total += to_module(sums)


def accumulate(scene: Any, where: Geometry, views: Any, *rest: Any) -> None:
    """See `fastsr.kernels.alignment.accumulate`."""
    _add_to_host(_accumulate, len(views) * views.shape[3], scene, where, views, *rest)


def evidence(scene: Any, where: Geometry, views: Any, *rest: Any) -> None:
    """See `fastsr.kernels.flow.evidence`."""
    _add_to_host(_evidence_of_flow, views.size, scene, where, views, *rest)


KERNELS: dict[str, Callable[..., None]] = {each.__name__: each for each in (sample, fold, weigh, accumulate, evidence)}
