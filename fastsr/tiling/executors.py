"""Where work runs: on threads of this process, or on a Dask cluster."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.core.devices import module_of, moved
from fastsr.core.grid import Box
from fastsr.solve.descent import Descent
from fastsr.tiling.tiles import Job, Solution

Value = TypeVar("Value")
Outputs = dict[str, Any]
"""The array-likes of the output's shape that tiles are written to."""

_MOST_AT_ONCE = 8  # beyond this many tiles, the Python between the kernels would hold the threads up


class Local:
    """Solves several tiles at once, which needs less waiting than sharing out each loop of one tile."""

    def __init__(self) -> None:
        self.writing = threading.Lock()  # few stores may be written by two threads

    def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Return ``function(*arguments)``."""
        return function(*arguments)

    def solve(self, job: Job, tiles: list[Box], outputs: Outputs, room: int) -> Generator[tuple[Box, Solution]]:
        """Write tiles to the outputs, at most `room` at a time, and yield each as it is finished."""
        workers, cancelled = parallel.worker_count(), threading.Event()
        threads = max(min(workers, room, len(tiles), _MOST_AT_ONCE), 1)

        def solve(tile: Box) -> tuple[Box, Solution]:
            def write(descent: Descent, part: tuple[slice, slice]) -> None:
                if not cancelled.is_set():
                    pixels = job.pixels(descent, part)
                    with self.writing:
                        write_pixels(outputs, tile, pixels)

            with parallel.using(-(-workers // threads)):
                return tile, job.solve(tile, write, lambda _: cancelled.is_set())

        pool = ThreadPoolExecutor(threads, "fastsr-tile")
        try:
            for future in as_completed([pool.submit(solve, tile) for tile in tiles]):
                yield future.result()
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def write_pixels(outputs: Outputs, tile: Box, pixels: dict[str, Array]) -> None:
    """Move what belongs in the outputs there."""
    for name in outputs.keys() & pixels.keys():
        outputs[name][tile.slices()] = moved(pixels.pop(name), module_of(outputs[name]))


def _on_worker(workers: int | None, function: Callable[..., Value], *arguments: Any) -> Value:
    import dask

    # Windows of a Dask array are computed on the spot: a task that waits for other tasks can deadlock.
    with dask.config.set(scheduler="synchronous"), parallel.using(workers):
        return function(*arguments)


def _solve_remotely(job: Job, tile: Box, shared: Outputs) -> tuple[Box, Solution, dict[str, Array]]:
    """Solve a tile, write what belongs in stores that all machines reach, and return the rest."""
    pixels: dict[str, Array] = {}
    solution = job.solve(tile, lambda descent, part: pixels.update(job.pixels(descent, part)))
    write_pixels(shared, tile, pixels)
    return tile, solution, pixels


class Cluster:
    """Runs everything that reads frames on the workers of a ``dask.distributed.Client``."""

    def __init__(self, client: Any, workers: int | None) -> None:
        # Dask runs a task for each of a worker's threads, so a task takes one unless the user asks for more.
        self.client, self.workers = client, workers or 1

    def _sent(self, value: Any) -> Any:
        """Put a value on every worker, so that it outlives any one of them."""
        return self.client.scatter([value], broadcast=True, hash=False)[0]

    def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """Return ``function(*arguments)``, computed on a worker."""
        result: Value = self.client.submit(
            _on_worker, self.workers, function, *map(self._sent, arguments), pure=False
        ).result()
        return result

    def solve(self, job: Job, tiles: list[Box], outputs: Outputs, room: int) -> Generator[tuple[Box, Solution]]:
        """Write tiles to the outputs, and yield each as it is finished."""
        import distributed

        shared = {name: out for name, out in outputs.items() if hasattr(out, "journal") or hasattr(out, "store")}
        sent = self._sent(job)
        futures = {
            self.client.submit(_on_worker, self.workers, _solve_remotely, sent, tile, shared, pure=False)
            for tile in tiles
        }
        try:
            for future in distributed.as_completed(futures, loop=self.client.loop):  # type: ignore[no-untyped-call]
                tile, solution, pixels = future.result()
                futures.remove(future)
                future.release()
                write_pixels(outputs, tile, pixels)
                yield tile, solution
        finally:
            self.client.cancel(list(futures))
