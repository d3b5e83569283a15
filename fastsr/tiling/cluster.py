"""Running the work on a Dask cluster."""

import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastsr.core import heap, parallel
from fastsr.core.arrays import Array
from fastsr.core.grid import Box
from fastsr.model.burst import Burst
from fastsr.model.levels import Levels, telling_sample
from fastsr.tiling.executors import Stage, TileTask, Value, written
from fastsr.tiling.job import Job, Solved
from fastsr.tiling.sinks import Sink

_SMALL = 1e6  # bytes that may go along with a task


def _on_worker(workers: int, function: Callable[..., Value], burst: Burst, *arguments: Any) -> Value:
    """Run a function of a burst as a task, on `workers` threads."""
    import dask

    heap.keep_for(burst)
    # Windows of a Dask array are computed on the spot: a task that waits for other tasks can deadlock.
    with dask.config.set(scheduler="synchronous"), parallel.using(workers):
        return function(burst, *arguments)


def _run_stage(burst: Burst, stage: Stage[..., Value], pickled: bytes) -> Value:
    return stage(burst.on("cpu"), *pickle.loads(pickled))


def _sees_frames(burst: Burst) -> bool:
    """Return whether this machine reads what the client did. Zarr takes chunks that it cannot find for zeros."""
    return bool(np.allclose(Levels.of(telling_sample(burst.stack)).centres, burst.levels.centres, rtol=1e-6, atol=0))


def _sees_token(pickled: bytes, pixel: Box, token: Array) -> bool:
    try:
        return np.array_equal(pickle.loads(pickled)[pixel.slices()], token)
    except OSError:
        return False


def _solve(burst: Burst, task: TileTask, job: Job, tile: Box, sinks: Sequence[Sink], writers: set[str]) -> Solved:
    """Solve a tile, and write its image if this worker is one of the `writers`."""
    from distributed import get_worker

    return written(task(burst, job, tile), tile, sinks if get_worker().address in writers else ())


@contextmanager
def _naming_lost_workers() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except (CancelledError, KilledWorker) as error:
        raise ConnectionError(
            f"the Dask cluster lost its workers before the image was whole; their logs say why ({error!r})"
        ) from error


class Cluster:
    """Runs everything that reads frames on the workers of a ``dask.distributed.Client``."""

    def __init__(self, client: Any, workers: int | None) -> None:
        if not hasattr(client, "submit"):
            raise TypeError(f"client must be a dask.distributed.Client, not {client!r}")
        # Dask runs a task for each of a worker's threads, so a task takes one unless the user asks for more.
        self.client, self.workers = client, workers or 1
        self._bursts: dict[Burst, Any] = {}

    def _submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return self.client.submit(_on_worker, self.workers, function, *arguments, pure=False, **options)

    def _sent(self, value: Any) -> Any:
        """Put a value on every worker, so that it outlives any one of them."""
        return self.client.scatter([value], broadcast=True, hash=False)[0]

    def _packed(self, arguments: tuple[Any, ...]) -> Any:
        """Return arguments as bytes, which Dask need not search for tasks. Only large ones are worth a round trip."""
        import cloudpickle

        pickled = cloudpickle.dumps(arguments)
        return pickled if len(pickled) < _SMALL else self._sent(pickled)

    def _sent_burst(self, burst: Burst) -> Any:
        """Send the frames once, and check that every worker can read them."""
        if burst not in self._bursts:
            self._bursts[burst] = sent = self._sent(burst)
            workers = self.client.nthreads()
            checks = [self._submit(_sees_frames, sent, workers=each, allow_other_workers=True) for each in workers]
            if not all(self.client.gather(checks)):
                raise ValueError("a Dask worker does not reach the frames; put them where every worker does")
        return self._bursts[burst]

    def _writers(self, sink: Sink, tile: Box) -> set[str]:
        """Return the workers for which a sink is the client's own, and neither a copy nor a namesake on their disk.

        They are those that see a token, which is written to a pixel that is still to be solved.
        """
        if sink.chunks is None:
            return set()
        pickled, pixel = pickle.dumps(sink.array), Box(tile.corner, (1, 1))
        before = np.nan_to_num(sink.array[pixel.slices()])
        sink.write(pixel, np.where(before > 0, -1, 1) * np.random.default_rng().uniform(1, 2, before.shape))
        answers = self.client.run(_sees_token, pickled, pixel, sink.array[pixel.slices()])
        return {address for address, sees in answers.items() if sees}

    def call(self, stage: Stage[..., Value], burst: Burst, *arguments: Any) -> Value:  # noqa: D102
        with _naming_lost_workers():
            result: Value = self._submit(_run_stage, self._sent_burst(burst), stage, self._packed(arguments)).result()
        return result

    def solve(  # noqa: D102
        self, task: TileTask, burst: Burst, job: Job, tiles: list[Box], sinks: Sequence[Sink], room: int
    ) -> Generator[tuple[Box, Solved]]:
        import distributed

        with _naming_lost_workers():
            writers = self._writers(sinks[0], tiles[0]) if sinks and tiles else set()
            sent, shared = (self._sent_burst(burst), task, self._sent(job)), sinks[:1] if writers else []
            waiting = {self._submit(_solve, *sent, tile, shared, writers): tile for tile in tiles}
            try:
                for future in distributed.as_completed(waiting, loop=self.client.loop):  # type: ignore[no-untyped-call]
                    solved, tile = future.result(), waiting.pop(future)
                    future.release()
                    yield tile, written(solved, tile, sinks)
            finally:
                self.client.cancel(list(waiting))
