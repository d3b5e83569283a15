"""The keywords of `fastsr.super_resolve` that say where and how the work is done, not what it gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastsr.core.arrays import Array, require_memory
from fastsr.core.devices import memory_of, on_device, to_module
from fastsr.core.grid import Grid
from fastsr.model.burst import Burst
from fastsr.tiling.cluster import Cluster
from fastsr.tiling.executors import Executor, Local
from fastsr.tiling.sinks import Sink

MEMORY = 500e6
"""The bytes that work may take by default."""

_LEAST_MEMORY = 1e7  # bytes
_FOR_VIEWS = 0.4  # of the memory
_LEAST_TILE = 16  # output pixels a side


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


@dataclass(frozen=True, eq=False)
class Delivery:
    """The arrays to fill, the means to do it, and who is told."""

    image: Sink
    std: Array | None
    samples: Array | None
    keep_weights: bool
    mark_unseen: bool
    """Whether pixels that no frame saw become NaN."""
    map_weights: bool
    executor: Executor
    memory: float
    tile: int | None
    callback: Callback | None
    progress: Callback | None
    like_tiles: bool = True
    """Whether an image in one piece takes the steps that tiles would, which costs a rehearsal."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Delivery":
        """Check the keywords. There are no arrays until `with_room`."""
        tile, samples, client = keywords["tile"], keywords["samples"], keywords["client"]
        if not (tile is None or (isinstance(tile, Integral) and int(tile) >= _LEAST_TILE)):
            raise ValueError(f"tile must be a whole number of pixels, at least {_LEAST_TILE}, not {tile!r}")
        if not (isinstance(samples, Integral) and int(samples) >= 0):
            raise ValueError(f"samples must be a whole number, at least 0, not {samples!r}")
        for name in ("callback", "progress"):
            if not (keywords[name] is None or callable(keywords[name])):
                raise TypeError(f"{name} must be a function, not {keywords[name]!r}")
        return cls(
            image=Sink(None),
            std=None,
            samples=None,
            keep_weights=bool(keywords["return_weights"]),
            mark_unseen=keywords["extent"] == "union" or not keywords["inpaint"],
            map_weights=bool(keywords["weight_map"]),
            executor=Local() if client is None else Cluster(client, keywords["workers"]),
            memory=keywords["memory"],
            tile=None if tile is None else int(tile),
            callback=keywords["callback"],
            progress=keywords["progress"],
        )

    def with_room(self, burst: Burst, grid: Grid, keywords: Mapping[str, Any]) -> "Delivery":
        """Return the delivery with arrays for the output on a grid, unless it has them already."""
        if self.image.array is not None:
            return self
        shape, samples, out = burst.output_shape(grid.image_shape), keywords["samples"], keywords["out"]
        return replace(
            self,
            image=Sink.of(_output(out(grid) if callable(out) else out, burst, shape)),
            std=_empty(shape, burst, "the standard deviation") if keywords["uncertainty"] else None,
            samples=_empty((int(samples), *shape), burst, f"{samples} samples") if samples else None,
        )

    @property
    def memory_for_planes(self) -> float:
        """The bytes that the views of the frames leave for the tiles."""
        return self.memory - memory_for_views(self.memory)

    @property
    def sinks(self) -> list[Sink]:
        """The image, then the standard deviation and the samples if they are asked for."""
        extras = [*([] if self.std is None else [self.std]), *([] if self.samples is None else self.samples)]
        return [self.image, *map(Sink, extras)]

    def asks_to_stop(self, state: State) -> bool:
        """Tell both callbacks how it stands."""
        return _asks_to_stop(self.progress, state) | _asks_to_stop(self.callback, state)


def memory_for_views(memory: Any) -> float:
    """Check the `memory` keyword, and return the share that views of the frames get. The tiles' planes get the rest."""
    if not (isinstance(memory, Real) and float(memory) >= _LEAST_MEMORY):
        raise ValueError(f"memory must be a number of bytes, at least 1e7, not {memory!r}")
    return _FOR_VIEWS * float(memory)


def _asks_to_stop(callback: Callback | None, state: State) -> bool:
    try:
        answer = callback(state) if callback else None
        return answer is True or answer is np.True_
    except StopIteration:
        return True


def _empty(shape: tuple[int, ...], burst: Burst, what: str, advice: str = "an roi") -> Array:
    module, size = burst.module if burst.stack.on_device else np, np.prod(shape, dtype=float) * burst.dtype.itemsize
    require_memory(size, what, f"Use a smaller scale, or {advice}.", memory_of(module))
    array: Array = module.empty(shape, burst.dtype)
    return array


def _output(out: Any, burst: Burst, shape: tuple[int, ...]) -> Any:
    if out is None:
        return _empty(shape, burst, f"an image of shape {shape}", "pass a store on disk as out")
    out = to_module(out, burst.module) if on_device(out) else out
    if tuple(getattr(out, "shape", ())) != shape or np.dtype(out.dtype).kind != "f":
        raise ValueError(f"out must be an array of floats of shape {shape}")
    if isinstance(out, np.ndarray) and (not out.flags.writeable or burst.stack.overlaps(out)):
        raise ValueError("out must be writable, and may not share memory with the frames")
    return out
