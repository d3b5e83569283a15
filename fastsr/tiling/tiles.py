"""How the output is split into tiles."""

import numpy as np

from fastsr.core.arrays import Shape
from fastsr.core.grid import Box
from fastsr.model.burst import Burst
from fastsr.priors import Markov
from fastsr.solve.plan import Plan
from fastsr.solve.region import margin_for

_REACH = 8  # frame pixels beyond which a sample hardly matters to a pixel
_PLANES, _BUFFERS = 9, 6  # arrays of the image's size that are alive at once for one group of frames, and the solver's
_CACHED = 800  # the side of a tile whose planes about fit in the processor's cache
_GROUP_PLANES = 6  # more arrays for each further group
_GPU_SIDE, _GPU_PLANES = 8, 3  # times: the side of a tile on a GPU, and its arrays, against those on the CPU
_HALO_MARGINS = 4  # margins of the blur that a halo has besides the `_REACH`
_HALOS = 12  # the least side in halos that the cache may ask for; halos then add a third to the work
_LEAST_SIDE = 64  # output pixels, however little memory there is


def halo(plan: Plan) -> int:
    """Return how many pixels beyond a tile must be solved with it for its seams not to show."""
    reach = _REACH + (2 * plan.camera.motion.spacing if plan.joint or plan.flow_rounds else 0)
    output = plan.grid.output
    return int(reach * output.scale.max()) + _HALO_MARGINS * (margin_for(plan.camera.psfs, output) - 1)


def with_halo(tile: Box, plan: Plan) -> Box:
    """Return the box that is solved for a tile."""
    spare = halo(plan)
    first, stop = np.subtract(tile.corner, spare), tile.stop + spare
    return Box.between(np.maximum(first, 0), np.minimum(stop, plan.grid.output.image_shape))


def bytes_per_pixel(burst: Burst, plan: Plan) -> int:
    """Return the memory that solving takes for each pixel of a tile, besides the views of the frames.

    CUDA kernels keep whole planes where those of the CPU keep a few rows.
    """
    groups = len(plan.camera.groups(burst.shape, plan.grid.scale))
    # Where planes are solved one at a time, the solver's buffers hold only one.
    apart = plan.ftol and burst.mosaic is None and isinstance(plan.prior, Markov) and not plan.motion_error
    planes = (_PLANES + _GROUP_PLANES * (groups - 1)) * burst.planes + _BUFFERS * (1 if apart else burst.planes)
    planes *= plan.grid.oversampling**2
    return planes * burst.dtype.itemsize * (1 if burst.device == "cpu" else _GPU_PLANES)


def tile_side(burst: Burst, plan: Plan, memory: float, *, prefer_whole: bool) -> int:
    """Return the side of tiles whose planes fit in `memory`. Those that stay in the cache are fastest."""
    spare, shape, pixels = halo(plan), plan.grid.output.image_shape, memory / bytes_per_pixel(burst, plan)
    cached = (_CACHED if burst.device == "cpu" else _GPU_SIDE * _CACHED) // plan.grid.oversampling
    if np.prod(shape) <= (pixels if prefer_whole else min(pixels, 2 * cached**2)):
        return max(shape)
    return max(min(int(np.sqrt(pixels)) - 2 * spare, max(cached, _HALOS * spare)), _LEAST_SIDE)


def split(shape: Shape, side: int, multiple: Shape | None) -> list[Box]:
    """Return equal tiles of at most `side` pixels a side, or ones whose edges are multiples of a shape.

    Those are never smaller than that shape, whatever the `side`.
    """
    if multiple is None or side >= max(shape):
        edges = [np.linspace(0, size, -(-size // side) + 1).round().astype(int) for size in shape]
    else:
        edges = [
            np.r_[0 : size : max(side // unit, 1) * unit, size] for size, unit in zip(shape, multiple, strict=True)
        ]
    places = np.ndindex(len(edges[0]) - 1, len(edges[1]) - 1)
    return [Box.between((edges[0][i], edges[1][j]), (edges[0][i + 1], edges[1][j + 1])) for i, j in places]
