"""Where work that reads frames runs, and the threads of this process as one such place."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from fastsr.core import heap, parallel
from fastsr.core.devices import for_threads
from fastsr.core.grid import Box
from fastsr.model.burst import Burst
from fastsr.tiling.job import Job, Solved
from fastsr.tiling.sinks import Sink

Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")
Stage = Callable[Concatenate[Burst, Arguments], Value]
TileTask = Callable[[Burst, Job, Box], Solved]

_MOST_AT_ONCE = 8  # beyond this many tiles, the Python between the kernels would hold the threads up


class Executor(Protocol):
    """Runs functions of a burst."""

    def call(self, stage: Stage[..., Value], burst: Burst, *arguments: Any) -> Value:
        """Return ``stage(burst, *arguments)``, with the burst's windows on the host."""

    def solve(
        self, task: TileTask, burst: Burst, job: Job, tiles: list[Box], sinks: Sequence[Sink], room: int
    ) -> Generator[tuple[Box, Solved]]:
        """Write tiles to the sinks, at most `room` at a time in a process, and yield what else each gave."""


def written(solved: Solved, tile: Box, sinks: Sequence[Sink]) -> Solved:
    """Move a tile's pixels to those of the sinks that are given, and return the rest."""
    for number, sink in enumerate(sinks):
        if number in solved.pixels:
            sink.write(tile, solved.pixels[number])
    return solved._replace(pixels={number: each for number, each in solved.pixels.items() if number >= len(sinks)})


class Local:
    """Solves several tiles at once, which needs less waiting than sharing out each loop of one tile."""

    def call(self, stage: Stage[..., Value], burst: Burst, *arguments: Any) -> Value:  # noqa: D102
        return stage(burst.on("cpu"), *arguments)

    def solve(  # noqa: D102
        self, task: TileTask, burst: Burst, job: Job, tiles: list[Box], sinks: Sequence[Sink], room: int
    ) -> Generator[tuple[Box, Solved]]:
        workers, cancelled, writing = parallel.worker_count(), threading.Event(), threading.Lock()
        threads = max(min(workers, room, len(tiles), _MOST_AT_ONCE), 1)

        def solve(tile: Box) -> tuple[Box, Solved]:
            with parallel.using(-(-workers // threads)), parallel.cancellable(cancelled):
                solved = task(burst, job, tile)
            with writing:  # few stores may be written by two threads
                return tile, written(solved, tile, sinks)

        heap.trim()
        pool = ThreadPoolExecutor(threads, "fastsr-tile")
        try:
            for future in as_completed([pool.submit(for_threads(solve, burst.module), tile) for tile in tiles]):
                yield future.result()
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
