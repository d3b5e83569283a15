"""The passes of the solver on a GPU: one thread for each pixel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from fastsr.core.devices import module_of, to_module
from fastsr.kernels import cliques, decimation, filtering
from fastsr.kernels.cliques import Bank
from fastsr.kernels.cuda.compiling import cuda_kernel, device_function, launch, shared
from fastsr.kernels.filtering import Terms

_mirror, _tied, _influence = shared(filtering.mirror), shared(filtering.tied), shared(cliques.influence)
_reaching = shared(decimation.reaching)


@device_function
def _pixel(item: int, image: Any) -> tuple[int, int, int]:
    """Return the plane, row and column of a flat index."""
    line = item // image.shape[2]
    return line // image.shape[1], line % image.shape[1], item % image.shape[2]


@cuda_kernel
def _correlate(image: Any, terms: Terms, term: int, axis: int, first: int, step: int, out: Any) -> None:
    radius = terms.radii[term, axis]
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        plane, row, column = _pixel(item, out)
        value = out[plane, row, column] if axis and term else np.float32(0)
        for tap in range(2 * radius + 1):
            seen, mirrored = _mirror((column if axis else first + row * step) + tap - radius, image.shape[1 + axis])
            pixel = image[plane, row, seen] if axis else image[plane, seen, column]
            value += terms.taps[term, axis, tap] * (pixel * terms.signs[term, axis] if mirrored else pixel)
        out[plane, row, column] = value


@cuda_kernel
def _stencil(stencil: Any, framed: Any, out: Any) -> None:
    stride = framed.shape[2]
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        plane, row, column = _pixel(item, out)
        index = (plane % stencil.shape[1] * out.shape[1] + row) * out.shape[2] + column
        here = (plane * framed.shape[1] + row + 1) * stride + column + 1
        out[plane, row, column] = _tied(stencil, index, 1, framed, here - stride, here, here + stride)


@cuda_kernel
def _slopes(image: Any, vector: Any, bank: Bank, places: Any, slopes: Any, energies: Any) -> None:
    for item in range(cuda.grid(1), image.size, cuda.gridsize(1)):
        plane, row, column = _pixel(item, image)
        total = np.float32(0)
        for index in range(len(bank.sizes)):
            slope = energy = np.float32(0)
            if row + bank.sizes[index, 0] <= image.shape[1] and column + bank.sizes[index, 1] <= image.shape[2]:
                slope, energy = _influence(image, vector, item, 1, bank, index, places)
            slopes[index, plane, row, column] = slope
            total += energy
        energies[plane, row, column] = total


@cuda_kernel
def _gradient(slopes: Any, bank: Bank, base: Any, out: Any) -> None:
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        plane, row, column = _pixel(item, out)
        value = base[plane, row, column]
        for index in range(len(bank.sizes)):
            for tap in range(bank.ends[index], bank.ends[index + 1]):
                if row >= bank.offsets[tap, 0] and column >= bank.offsets[tap, 1]:
                    value += (
                        bank.taps[tap] * slopes[index, plane, row - bank.offsets[tap, 0], column - bank.offsets[tap, 1]]
                    )
        out[plane, row, column] = value


@cuda_kernel
def _decimate(fine: Any, terms: Terms, steps: Any, out: Any) -> None:
    taps, radii, margin = terms.taps, terms.radii, terms.taps.shape[2] // 2
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        row, column, value = item // out.shape[1], item % out.shape[1], np.float32(0)
        for term in range(len(taps)):
            top, left = margin + row * steps[0] - radii[term, 0], margin + column * steps[1] - radii[term, 1]
            for down in range(2 * radii[term, 0] + 1):
                for right in range(2 * radii[term, 1] + 1):
                    value += fine[top + down, left + right] * taps[term, 0, down] * taps[term, 1, right]
        out[row, column] = value


@cuda_kernel
def _expand(coarse: Any, terms: Terms, steps: Any, out: Any) -> None:
    taps, radii, margin = terms.taps, terms.radii, terms.taps.shape[2] // 2
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        y, x, value = item // out.shape[1] - margin, item % out.shape[1] - margin, np.float32(0)
        for term in range(len(taps)):
            top, bottom = _reaching(y, radii[term, 0], steps[0], coarse.shape[0])
            left, right = _reaching(x, radii[term, 1], steps[1], coarse.shape[1])
            for row in range(top, bottom):
                share = taps[term, 0, y + radii[term, 0] - row * steps[0]]
                for column in range(left, right):
                    value += coarse[row, column] * share * taps[term, 1, x + radii[term, 1] - column * steps[1]]
        out[y + margin, x + margin] = value


@cuda_kernel
def _mix(matrix: Any, image: Any, out: Any) -> None:
    for item in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        (plane, row, column), value = _pixel(item, out), np.float32(0)
        for source in range(len(image)):
            value += matrix[plane, source] * image[source, row, column]
        out[plane, row, column] = value


def decimate(fine: Any, terms: Terms, steps: Any, out: Any) -> None:
    """See `fastsr.kernels.decimation.decimate`."""
    launch(_decimate, out.size, fine, terms, steps, out)


def expand(coarse: Any, terms: Terms, steps: Any, out: Any) -> None:
    """See `fastsr.kernels.decimation.expand`."""
    launch(_expand, out.size, coarse, terms, steps, out)


def blur(image: Any, terms: Terms, first: int, step: int, out: Any) -> None:
    """See `fastsr.kernels.filtering.blur`."""
    down = module_of(out).empty_like(out)
    for term in range(len(terms.taps)):
        launch(_correlate, out.size, image, terms, term, 0, first, step, down)
        launch(_correlate, out.size, down, terms, term, 1, 0, 1, out)


def normal(image: Any, forward: Terms, stencil: Any, backward: Terms, out: Any) -> None:
    """See `fastsr.kernels.filtering.normal`."""
    blur(image, forward, 0, 1, out)
    weighted = module_of(out).empty_like(out)
    launch(_stencil, out.size, stencil, np.pad(out, ((0, 0), (1, 1), (1, 1))), weighted)
    blur(weighted, backward, 0, 1, out)


def gradient(image: Any, vector: Any, bank: Bank, base: Any, out: Any, energies: Any) -> None:
    """See `fastsr.kernels.cliques.gradient`."""
    slopes = module_of(out).empty((len(bank.sizes) + 1, *out.shape), out.dtype)
    places = bank.offsets[:, 0] * image.shape[2] + bank.offsets[:, 1]
    launch(_slopes, out.size, image, vector, bank, places, slopes, slopes[-1])
    launch(_gradient, out.size, slopes, bank, base, out)
    energies += to_module(slopes[-1].sum(axis=(0, 2), dtype=np.float64))


def combine(a: float, x: Any, b: float, y: Any, out: Any) -> None:
    """See `fastsr.kernels.vectors.combine`."""
    np.add(x * a, y * b, out=out)


def dot(x: Any, y: Any, sums: Any) -> None:
    """See `fastsr.kernels.vectors.dot`."""
    sums[...] = to_module((x * y).sum(axis=1, dtype=np.float64))


def advance(length: float, direction: Any, product: Any, x: Any, gradient: Any, sums: Any) -> None:
    """See `fastsr.kernels.vectors.advance`."""
    for other, out in zip((gradient, product, direction), sums, strict=True):
        dot(direction, other, out)
    x += direction * length
    gradient += product * length


def mix(matrix: Any, image: Any, out: Any) -> None:
    """See `fastsr.kernels.vectors.mix`."""
    launch(_mix, out.size, matrix, image, out)  # a product of matrices would need cuBLAS


def unpack(pixels: Any, levels: Any, top: int, out: Any) -> None:
    """See `fastsr.kernels.unpacking.unpack`."""
    planes = ((pixels.reshape(len(pixels), -1, levels.shape[1]) - levels[0]) * levels[1]).transpose(2, 0, 1)
    out[:, top : top + len(pixels)] = planes if len(planes) == len(out) else planes.sum(axis=0)


KERNELS: dict[str, Callable[..., None]] = {
    each.__name__: each for each in (blur, decimate, expand, normal, gradient, combine, dot, advance, mix, unpack)
}
