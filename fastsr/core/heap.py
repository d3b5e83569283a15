"""When glibc hands freed memory back to the system. Too soon, and the next array faults it in again."""

import ctypes
import os
import platform
import threading
import weakref

_GLIBC = platform.system() == "Linux" and platform.libc_ver()[0] == "glibc"
_TRIM, _MAP = -1, -3  # the parameters of mallopt
_USUAL_MAP, _MOST_MAP = 2**17, 2**25  # bytes from which a block is mapped by itself; glibc takes no more than these

_owners: set[int] = set()
_lock = threading.RLock()  # a finaliser can run at any time


def keep_for(owner: object) -> None:
    """Let the heap keep what is freed for as long as `owner` lives, in a process that was started with a low limit.

    Dask starts its workers so. That also stops glibc from adapting, and then a run takes twice as long.
    """
    if "MALLOC_TRIM_THRESHOLD_" not in os.environ or not _GLIBC:
        return
    with _lock:
        if id(owner) not in _owners:
            _owners.add(id(owner))
            weakref.finalize(owner, _release, id(owner))
            _limit(8 * _MOST_MAP, _MOST_MAP)


def trim() -> None:
    """Hand back all that is free. Each thread has a heap of its own, and cannot use what another has freed."""
    if _GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def _release(owner: int) -> None:
    with _lock:
        _owners.remove(owner)
        if not _owners:
            _limit(int(os.environ["MALLOC_TRIM_THRESHOLD_"]), int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _USUAL_MAP)))
            trim()


def _limit(trimming: int, mapping: int) -> None:
    library = ctypes.CDLL(None)
    library.mallopt(_TRIM, trimming)
    library.mallopt(_MAP, mapping)
