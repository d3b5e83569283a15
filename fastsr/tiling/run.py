"""Carrying out a plan over the whole output, in one piece or in tiles."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import Box
from fastsr.model.burst import Burst
from fastsr.model.motion import Motion
from fastsr.solve.descent import Descent
from fastsr.solve.plan import Plan
from fastsr.tiling.executors import Cluster, Local, Outputs, write_pixels
from fastsr.tiling.journal import Journal, fingerprint
from fastsr.tiling.tiles import Job, Solution, bytes_per_pixel, halo, split

MEMORY = 500e6
"""The bytes that work may take by default."""

_CACHED = 800  # the side of a tile whose planes about fit in the processor's cache


class Cancelled(Exception):
    """A callback stopped a tiled run, so the image is not whole."""


@dataclass(frozen=True)
class State:
    """What a callback is told, after each step of the solver or, in a tiled run, after each tile.

    Attributes
    ----------
    iteration : int
        The steps, or the tiles, that are finished.
    fraction : float
        The share of the work that is done.
    cost : float
        The present cost, of the last tile if there are tiles.
    """

    iteration: int
    fraction: float
    cost: float
    _image: Callable[[], Any]

    @property
    def image(self) -> Any:
        """The image so far, which is computed when it is asked for."""
        return self._image()


Callback = Callable[[State], object]


def _asks_to_stop(callback: Callback | None, state: State) -> bool:
    try:
        answer = callback(state) if callback else None
        return answer is True or answer is np.True_
    except StopIteration:
        return True


class Outcome:
    """What the tiles gave besides their pixels, put together."""

    def __init__(self, job: Job) -> None:
        self.motion: Motion = job.plan.camera.motion.copy() if job.plan.refining else job.plan.camera.motion
        self.weights = np.zeros((job.burst.count, *job.burst.shape), job.burst.dtype) if job.keep_weights else None
        self.trusted, self.converged, self.stopped, self.tiles = np.zeros((job.burst.count, 2)), True, False, 1
        self._costs: dict[Box, list[float]] = {}
        self._trusted: dict[Box, Array] = {}

    def add(self, tile: Box, solution: Solution) -> None:
        """Take in the solution of one tile."""
        self.converged &= solution.converged
        self._costs[tile], self._trusted[tile] = solution.costs, solution.trusted
        for name, array in (
            ("weights", self.weights),
            ("matrices", self.motion.matrices),
            ("nodes", self.motion.nodes),
        ):
            for place, values in solution.pieces.get(name, []) if array is not None else []:
                array[place] = values  # type: ignore[index]

    def totals(self) -> tuple[Array, Array]:
        """Return the cost after each step and each frame's trusted and offered weight, summed in a fixed order."""
        order = sorted(self._costs, key=lambda tile: tile.corner)
        costs = np.zeros(max(map(len, self._costs.values()), default=0))
        for history in filter(None, map(self._costs.get, order)):
            costs += np.pad(history, (0, len(costs) - len(history)), "edge")
        return costs, sum((self._trusted[tile] for tile in order), self.trusted)


@dataclass(frozen=True)
class Delivery:
    """The keywords of `fastsr.super_resolve` that say where and how the work is done, not what it gives."""

    outputs: Outputs
    executor: Local | Cluster = field(default_factory=Local)
    memory: float = MEMORY
    tile: int | None = None
    keep_weights: bool = False
    callback: Callback | None = None
    progress: Callback | None = None
    samples: Array | None = None
    """Where to write samples of the posterior, one after the other."""

    def asks_to_stop(self, state: State) -> bool:
        """Tell both callbacks how it stands."""
        return _asks_to_stop(self.progress, state) | _asks_to_stop(self.callback, state)


def _tile_side(job: Job, delivery: Delivery) -> int:
    """Return the side of the tiles. Those that stay in the cache are fastest, but a callback wants whole images."""
    spare, shape = halo(job.plan), job.plan.grid.image_shape
    pixels = 0.6 * delivery.memory / bytes_per_pixel(job.burst, job.plan)
    cached = _CACHED if job.burst.device == "cpu" else 8 * _CACHED
    whole = pixels if delivery.callback or job.plan.strides is None else min(pixels, 2 * cached**2)
    if delivery.tile is None and np.prod(shape) <= whole:
        return max(shape)
    return delivery.tile or max(min(int(np.sqrt(pixels)) - 2 * spare, max(cached, 12 * spare)), 64)


def run(burst: Burst, plan: Plan, delivery: Delivery) -> Outcome:
    """Write the image to the outputs. The views of the frames get 40% of the memory, and the tiles' planes the rest."""
    executor, memory, samples = delivery.executor, delivery.memory, () if delivery.samples is None else delivery.samples
    outputs = delivery.outputs | {f"sample {index}": sample for index, sample in enumerate(samples)}
    job = Job(burst, plan, 0.4 * memory, delivery.keep_weights, "std" in outputs, len(samples))
    out, shape, side = outputs["image"], plan.grid.image_shape, _tile_side(job, delivery)
    # Two machines may not write to one chunk of a store.
    chunks = (
        (256, 256)
        if hasattr(out, "journal")
        else (getattr(out, "shards", None) or out.chunks)[:2]
        if hasattr(out, "store")
        else None
    )
    tiles = split(shape, side, chunks if side < max(shape) else None)
    if len(tiles) > 1 and isinstance(job.plan.refining, str) and job.plan.refining != "dense":
        job = replace(job, plan=replace(job.plan, refining=None))  # one tile does not see enough to fit a matrix
    outcome = Outcome(job)
    outcome.tiles = len(tiles)

    if len(tiles) == 1 and isinstance(executor, Local) and not hasattr(out, "journal"):

        def after_step(descent: Descent) -> bool:
            state = State(
                len(descent.costs), len(descent.costs) / sum(job.plan.steps), descent.costs[-1], descent.image
            )
            outcome.stopped = delivery.asks_to_stop(state)
            return outcome.stopped

        def write(descent: Descent, part: tuple[slice, slice]) -> None:
            write_pixels(outputs, tiles[0], job.pixels(descent, part))

        outcome.add(tiles[0], job.solve(tiles[0], write, after_step))
        return outcome

    journal = Journal(Path(out.journal), executor.call(fingerprint, job)) if hasattr(out, "journal") else None
    # The journal knows only of the image, so the tiles are solved again if more is asked for.
    earlier = journal.finished if journal and len(outputs) == 1 and not job.keep_weights else {}
    waiting = [tile for tile in tiles if tile not in earlier]
    for finished in earlier.keys() & tiles:
        outcome.add(finished, earlier[finished])
    need = max(np.prod(np.add(tile.shape, 2 * halo(job.plan))) for tile in tiles) * bytes_per_pixel(job.burst, job.plan)
    # The posterior takes about twice as much. Smaller tiles would make room for it, but change the image.
    room = max(int(0.6 * memory // (need * (1 if len(outputs) == 1 else 2))), 1) if burst.device == "cpu" else 1
    with closing(executor.solve(replace(job, memory=0.4 * memory / min(room, 4)), waiting, outputs, room)) as solved:
        for done, (finished, solution) in enumerate(solved, len(tiles) - len(waiting) + 1):
            outcome.add(finished, solution)
            if journal:
                journal.record(finished, solution)
            state = State(done, done / len(tiles), solution.costs[-1] if solution.costs else 0.0, lambda: out)
            if (delivery.asks_to_stop(state)) and (done < len(tiles) or journal):
                raise Cancelled(f"the callback stopped the run after {done} of {len(tiles)} tiles")
    return outcome
