"""What the output covers, which of it no frame saw, and how much the frames count at each place."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import to_module
from fastsr.core.grid import Box, Grid, affine, corners, transform
from fastsr.model.burst import Burst
from fastsr.model.motion import Motion
from fastsr.model.motion.motion import node_points, node_shape
from fastsr.model.sampler import Sampler
from fastsr.solve.plan import Plan
from fastsr.tiling.tiles import split

_SLIVER = 0.05  # frame pixels by which a frame may stick out and add no row to the output
_SIDE = 1024  # output pixels of a piece of the weight map
_OUTLINE = 9  # points along each edge of a frame, which a flow may bend
_CLOSEST = 4  # output pixels between two nodes of an inverted flow


def with_extent(burst: Burst, plan: Plan, extent: str) -> Plan:
    """Return the plan for an output that covers the ``"union"`` of the frames, or the reference without padding."""
    old, camera = plan.grid, plan.camera
    if extent == "union":
        outline = np.array([(side, along) for side in (0, 1) for along in np.linspace(0, 1, _OUTLINE)])
        points = np.vstack([outline, outline[:, ::-1]]) * burst.shapes[camera.frames, None] - 0.5
        reached = camera.motion.select(camera.frames).apply(points).reshape(-1, 2) + 0.5
        box = Box.between(np.floor(reached.min(axis=0) + _SLIVER), np.ceil(reached.max(axis=0) - _SLIVER))
    elif old.box.shape == burst.shape and camera.reference is not None:
        box = Box.between((0, 0), burst.shapes[camera.reference])
    else:
        return plan
    grid, rehearsal = Grid.of(burst.shape, old.output.scale.tolist(), box).oversampled(old.oversampling), plan.rehearsal
    if rehearsal is not None:
        rows, columns = shape = np.minimum(rehearsal.shape, grid.image_shape)
        moved = np.rint(transform(grid.placement @ np.linalg.inv(old.placement), rehearsal.corners)).astype(int)
        rehearsal = rehearsal._replace(corners=moved.clip(0, grid.image_shape - shape), shape=(int(rows), int(columns)))
    return replace(plan, grid=grid, rehearsal=rehearsal)


def unseen(burst: Burst, plan: Plan, tile: Box) -> Array:
    """Return which pixels of a tile lie in no usable pixel of any frame."""
    left = np.ones(tile.shape, bool)
    for _, usable in _masks(burst, plan, tile, weighted=False):
        left &= usable < 0.5
        if not left.any():
            break
    return left


def weight_map(burst: Burst, plan: Plan) -> Array:
    """Return how many usual frames, as bright as the reference, the masks leave at each pixel of the output."""
    weights = plan.camera.weights * plan.camera.lighting.gains**2
    total = np.zeros(plan.grid.output.image_shape, np.float32)
    for tile in split(plan.grid.output.image_shape, _SIDE, None):
        part = total[tile.slices()]
        for frame, mask in _masks(burst, plan, tile, weighted=True):
            part += mask * np.float32(weights[frame])
        part[unseen(burst, plan, tile)] = 0
    return total


def _masks(burst: Burst, plan: Plan, tile: Box, *, weighted: bool) -> Iterator[tuple[int, Array]]:
    """Yield each frame that reaches a tile, the reference first, with its mask on the tile's pixels."""
    camera, to_reference = plan.camera, np.linalg.inv(plan.grid.output.placement) @ affine(shift=tile.corner)
    for frame in sorted(camera.frames.tolist(), key=lambda frame: frame != camera.reference):
        back = _inverse(camera.motion.select(np.array([frame])), to_reference, tile)
        reached = transform(back.matrices[0], corners(tile.shape))
        spare = back.flow_reach(np.zeros(1, int))[0, 0] + 2
        window = Box.between(*np.clip([reached.min(axis=0) - spare, reached.max(axis=0) + spare], 0, burst.shape) // 1)
        if min(window.shape) < 2:
            continue
        mask = burst.stack.window(frame, *window.slices())[1]
        if mask is None:
            image = np.ones((2, 2), np.float32)  # its edges extend to the bounds
        else:
            image = np.ascontiguousarray(to_module(burst.weights_of(mask) if weighted else mask > 0), np.float32)
        bounds = -0.5, window.shape[0] - 0.5, -0.5, window.shape[1] - 0.5
        sampler = Sampler(back, tile.shape, window.shape, affine(shift=np.negative(window.corner)), bounds=bounds)
        yield frame, sampler.sample(image[None])[0, 0]


def _inverse(motion: Motion, to_reference: Array, tile: Box) -> Motion:
    """Return the motion from a tile to one frame. A flow is inverted by two steps towards its fixed point."""
    inverse = np.linalg.inv(motion.matrices[0])
    if not motion.dense:
        return Motion((inverse @ to_reference)[None])
    spacing = max(motion.spacing, _CLOSEST)
    shape = node_shape(tile.shape, spacing)
    points = transform(to_reference, node_points(shape, spacing))
    found = plain = transform(inverse, points)
    for _ in range(2):
        found = transform(inverse, points - motion.apply(found)[0] + transform(motion.matrices[0], found))
    nodes = np.ascontiguousarray((found - plain).T.reshape(1, 2, *shape), np.float32)
    return Motion((inverse @ to_reference)[None], nodes, spacing)
