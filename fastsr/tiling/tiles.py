"""The tiles of an output, and the solution of one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.devices import moved
from fastsr.core.grid import Box, transform
from fastsr.estimation.bayes.nuisance import marginalize
from fastsr.estimation.bayes.uncertainty import Uncertainty
from fastsr.model.burst import Burst
from fastsr.solve.descent import Descent
from fastsr.solve.plan import Plan, margin
from fastsr.solve.reconstruct import Weighed
from fastsr.solve.region import Region

_REACH = 8  # frame pixels beyond which a sample hardly matters to a pixel

_PLANES = 15  # arrays of the image's size that are alive at once, for one group of frames


def halo(plan: Plan) -> int:
    """Return how many pixels beyond a tile must be solved with it for its seams not to show."""
    motion = plan.camera.motion
    reach = _REACH + (3 * motion.spacing if plan.refining else 0)
    return int(reach * plan.grid.scale.max()) + 4 * (margin(plan.camera.psfs, plan.grid) - 1)


def bytes_per_pixel(burst: Burst, plan: Plan) -> int:
    """Return the memory that solving takes for each pixel of a tile, besides the views of the frames.

    CUDA kernels keep whole planes where those of the CPU keep a few rows.
    """
    groups = len(plan.camera.groups(burst.shape, plan.grid.scale))
    return (_PLANES + 6 * (groups - 1)) * burst.planes * burst.dtype.itemsize * (1 if burst.device == "cpu" else 3)


def split(shape: Shape, side: int, multiple: Shape | None) -> list[Box]:
    """Return tiles of at most about `side` pixels a side: equal ones, or ones whose edges are multiples of a shape."""
    if multiple is None:
        edges = [np.linspace(0, size, -(-size // side) + 1).round().astype(int) for size in shape]
    else:
        edges = [
            np.r_[0 : size : max(side // unit, 1) * unit, size] for size, unit in zip(shape, multiple, strict=True)
        ]
    places = np.ndindex(len(edges[0]) - 1, len(edges[1]) - 1)
    return [Box.between((edges[0][i], edges[1][j]), (edges[0][i + 1], edges[1][j + 1])) for i, j in places]


@dataclass
class Solution:
    """What solving a tile gave, besides its pixels."""

    costs: list[float]
    converged: bool
    trusted: Array
    """(K, 2): of a sample of each frame's pixels, how many kept their weight, and how many were usable."""
    pieces: dict[str, list[tuple[Any, Array]]] = field(default_factory=dict)
    """For each larger array that tiles fill in, such as the flow or the weights, places in it and their values."""


@dataclass(frozen=True)
class Job:
    """Everything that a thread or a machine needs to solve any tile."""

    burst: Burst
    plan: Plan
    memory: float
    """For the views of one tile."""
    keep_weights: bool = False
    uncertainty: bool = False
    samples: int = 0

    def solve(
        self,
        tile: Box,
        write: Callable[[Descent, tuple[slice, slice]], object],
        after_step: Callable[[Descent], bool] | None = None,
    ) -> Solution:
        """Solve a tile with its halo, and have `write` take its part of the image. `after_step` may ask to stop."""
        plan, burst, spare = self.plan, self.burst, halo(self.plan)
        box = Box.between(
            np.maximum(np.subtract(tile.corner, spare), 0), np.minimum(tile.stop + spare, plan.grid.image_shape)
        )
        descent = Descent(plan, Region.of(burst, plan.grid, box, margin(plan.camera.psfs, plan.grid), self.memory))
        trusted, weights = np.zeros((burst.count, 2)), {}

        def watch(weighed: Weighed) -> None:
            trusted[weighed.batch.frames] = self._trusted(
                weighed, descent.region.starts[0] + np.subtract(tile.corner, box.corner), tile.shape
            )
            if self.keep_weights:
                for frame, origin, values in zip(
                    weighed.batch.frames, weighed.batch.origins, moved(weighed.weights), strict=True
                ):
                    weights[frame] = self._owned(tile, frame, origin, 1, values)

        def check() -> None:
            if after_step and after_step(descent):
                raise _Stopped

        with suppress(_Stopped):
            descent.run(check, watch)
            if plan.spread:
                marginalize(descent.estimate, plan.loss, plan.spread)
        write(descent, tile.slices(box.corner))
        motion, pieces = descent.camera.motion, {"weights": list(weights.values())}
        if plan.refining:
            pieces["matrices"] = [(..., motion.matrices)]
        if plan.refining and motion.nodes is not None:
            pieces["nodes"] = [
                self._owned(tile, frame, np.zeros(2, int), motion.spacing, motion.nodes[frame])
                for frame in plan.camera.frames
            ]
        return Solution(descent.costs, descent.converged, trusted, pieces)

    def pixels(self, descent: Descent, part: tuple[slice, slice]) -> dict[str, Array]:
        """Return a part of a solved region, for each output."""
        if not (self.uncertainty or self.samples):
            return {"image": descent.image(part)}
        image, posterior = descent.image(), Uncertainty(descent)
        pixels = {"image": image[part]} | ({"std": posterior.std(image)[part]} if self.uncertainty else {})
        return pixels | {f"sample {index}": posterior.sample(index)[part] for index in range(self.samples)}

    def _trusted(self, weighed: Weighed, corner: Array, shape: Shape) -> Array:
        """Count, in a sample of each view's pixels within a tile, those that kept their weight and those usable."""
        step = max(int(np.sqrt(weighed.weights[0].size) / 50), 2) | 1
        camera, masks, some = self.plan.camera, weighed.batch.views.weights, np.s_[:, ::step, ::step]
        within = weighed.sampler.every(step).within(
            np.repeat(corner - 0.5, 2) + np.array([0, shape[0], 0, shape[1]]), self.burst.module
        )
        usual = self.burst.module.asarray(
            (camera.sigma / camera.noise.sigmas[weighed.batch.frames, None, None]) ** 2
        ) * (1 if masks is None else masks[some])
        usable = within & (usual > 0)
        return np.stack(
            [moved(kept.sum(axis=(1, 2))) for kept in (usable & (weighed.weights[some] >= usual / 4), usable)],
            axis=1,
        )

    def _owned(self, tile: Box, frame: int, origin: Array, spacing: int, values: Array) -> tuple[Any, Array]:
        """Return the index and the values of the points of a frame's grid that are nearest to this tile."""
        grid, places = self.plan.grid, np.indices(values.shape[-2:]).reshape(2, -1).T
        points = transform(grid.placement @ self.plan.camera.motion.matrices[frame], origin + places * float(spacing))
        points = np.clip(points + 0.5, 0, np.subtract(grid.image_shape, 0.5))
        rows, columns = places[((points >= tile.corner) & (points < tile.stop)).all(axis=1)].T
        return (frame, ..., origin[0] + rows, origin[1] + columns), values[..., rows, columns].T


class _Stopped(Exception):
    """Leaves the descent early."""
