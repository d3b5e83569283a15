"""The cores and the memory that this process may use, within the limits of its container."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import numba
import psutil

_ROOT = Path("/")


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folder of each Linux control group that this process is in, and of those above it, which bind too."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 names no controller
                mount, inner = root / "sys/fs/cgroup" / (controllers and controller), PurePosixPath(group.lstrip("/"))
                yield from (mount / part for part in (inner, *inner.parents))


def _positive_numbers(folder: Path, *names: str) -> list[int]:
    """Return those in some files. Where no limit is set, a file is missing or says "max" or -1."""
    with suppress(OSError):
        return [int(word) for name in names for word in (folder / name).read_text().split() if word.isdecimal()]
    return []


@cache
def cores(root: Path = _ROOT) -> int:
    """Return the cores that the affinity, ``NUMBA_NUM_THREADS`` and a container's CPU quota allow."""
    limits = [int(numba.config.NUMBA_NUM_THREADS)]
    for folder in _control_groups(root, "cpu"):
        found = _positive_numbers(folder, "cpu.max")
        found = found or _positive_numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(found) == 2:
            quota, period = found
            limits.append(math.ceil(quota / period))
    return min(limits)


@cache
def memory(root: Path = _ROOT) -> int:
    """Return the bytes of the machine's memory, or a container's limit if that is less."""
    limits = [psutil.virtual_memory().total]
    for folder in _control_groups(root, "memory"):
        limits += _positive_numbers(folder, "memory.max") or _positive_numbers(folder, "memory.limit_in_bytes")
    return min(limits)
