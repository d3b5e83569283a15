"""The loop runner: serial kernels that release the GIL, spread over a shared pool of threads.

Numba's own threading layers abort under concurrent callers or after a fork; this one survives both.
A kernel's result may not depend on how its range is split, so any worker count gives the same bits.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from queue import SimpleQueue
from typing import Any, TypeVar

from fastsr.core import resources
from fastsr.core.devices import on_device

First = TypeVar("First")
Second = TypeVar("Second")

# Waking a thread takes about as long as this many simple operations on a pixel.
_LEAST_WORK = 400_000

_workers: ContextVar[int | None] = ContextVar("workers", default=None)
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class Interrupted(Exception):
    """Ends work that was cancelled from another thread."""


class _Pool:
    """Daemon threads that run whatever is put on their queue; lighter than an executor's futures."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0
        self.growing = threading.Lock()

    def submit(self, job: Callable[[], None], copies: int) -> None:
        with self.growing:
            while self.size < copies:
                threading.Thread(target=self.serve, name="fastsr", daemon=True).start()
                self.size += 1
        for _ in range(copies):
            self.jobs.put(job)

    def serve(self) -> None:
        while True:
            self.jobs.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def worker_count() -> int:
    """Return the number of threads that loops may use here: by default, the cores this process may run on."""
    return _workers.get() or resources.cores()


@contextmanager
def using(workers: int | None) -> Iterator[None]:
    """Run the loops inside the block on `workers` threads. None keeps the present count, and -1 is every core."""
    if workers is not None and not (isinstance(workers, Integral) and (workers >= 1 or workers == -1)):
        raise ValueError(f"workers must be a positive whole number, -1 or None, not {workers!r}")
    token = _workers.set(None if workers == -1 else workers or _workers.get())
    try:
        yield
    finally:
        _workers.reset(token)


@contextmanager
def cancellable(event: threading.Event) -> Iterator[None]:
    """Make the next loop inside the block raise `Interrupted` once `event` is set. Ctrl-C reaches only one thread."""
    token = _cancelled.set(event)
    try:
        yield
    finally:
        _cancelled.reset(token)


def run(kernel: Callable[..., object], count: int, work: float, *arguments: Any) -> None:
    """Call ``kernel(start, stop, *arguments)`` over pieces of ``range(count)``.

    `work` is a rough count of simple operations in the whole loop; small loops stay on the calling thread. If any
    argument lies on a GPU, ``kernel.on_gpu`` runs instead. Within `cancellable`, it may raise `Interrupted`.
    """
    if (event := _cancelled.get()) and event.is_set():
        raise Interrupted
    if any(map(on_device, arguments)):
        kernel.on_gpu(*arguments)  # type: ignore[attr-defined]
        return
    pieces = min(worker_count(), count, int(work // _LEAST_WORK))
    if pieces < 2:
        kernel(0, count, *arguments)
        return
    # The caller's piece is longer by what the others lose in waking, so that it seldom has to sleep in its turn.
    lead = count * _LEAST_WORK // (2 * work)
    edges = [0, *(int(lead + (count - lead) * piece / pieces) for piece in range(1, pieces)), count]
    waiting = iter(range(pieces))
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()

    def take_pieces() -> None:
        # The caller takes pieces too, so a busy pool delays nothing and nested loops cannot deadlock.
        for piece in waiting:
            try:
                kernel(edges[piece], edges[piece + 1], *arguments)
                outcomes.put(None)
            except BaseException as error:
                outcomes.put(error)

    _pool.submit(take_pieces, pieces - 1)
    take_pieces()
    for error in [outcomes.get() for _ in range(pieces)]:
        if error is not None:
            raise error


def each(action: Callable[[int], object], count: int, work: float) -> None:
    """Call ``action(index)`` for each index below `count`, for actions that spend their time outside the GIL."""

    def piece(start: int, stop: int) -> None:
        with using(1):
            for index in range(start, stop):
                action(index)

    run(piece, count, work)


def both(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Return what two independent actions of a few milliseconds give, with half of the threads for each."""
    actions, results, share = (first, second), list[Any]((None, None)), max(worker_count() // 2, 1)

    def piece(start: int, stop: int) -> None:
        with using(share):
            results[start:stop] = [action() for action in actions[start:stop]]

    run(piece, 2, 1e3 * _LEAST_WORK)
    return results[0], results[1]
