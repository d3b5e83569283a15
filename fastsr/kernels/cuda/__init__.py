"""The kernels on a GPU. Each takes the arguments of the CPU kernel of its name, and shares its mathematics."""

from collections.abc import Callable
from typing import Any

from fastsr.kernels.cuda import frames, images
from fastsr.kernels.cuda.compiling import upload

KERNELS: dict[str, Callable[..., None]] = frames.KERNELS | images.KERNELS


def run(name: str, *arguments: Any) -> None:
    """Run a kernel. Inputs may lie on the host. The last argument is a result, and sums are written to the host."""
    KERNELS[name](*map(upload, arguments[:-1]), arguments[-1])
