"""fastsr on a GPU beside CuPy sparse and PyTorch. The parity tests run first. Times are the least of several."""

import importlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fastsr
from benchmarks import peers
from benchmarks.suite import bursts
from benchmarks.suite.bursts import PSF
from benchmarks.tables import Rows, main, timed
from fastsr.core.devices import module_for

Product = Callable[[Any], Any]


def sparse_normal(camera: peers.Camera, library: str) -> Product:
    """Return WᵀW from CSR sampling and a separable blur, in ``"scipy"`` or ``"cupyx.scipy"``."""
    sparse, ndimage = (importlib.import_module(f"{library}.{name}") for name in ("sparse", "ndimage"))
    sampling, back = sparse.csr_matrix(camera.sampling), sparse.csr_matrix(camera.sampling.T.tocsr())
    taps = (np if library == "scipy" else module_for("cuda")).asarray(camera.taps)

    def blur(image: Any) -> Any:
        return ndimage.correlate1d(ndimage.correlate1d(image.reshape(camera.size, -1), taps, 0), taps, 1).ravel()

    return lambda image: blur(back @ (sampling @ blur(image)))


def torch_normal(camera: peers.Camera, device: str) -> Product:
    """Return WᵀW from PyTorch's convolution and ``grid_sample``, with the adjoint by autograd."""
    torch = importlib.import_module("torch")
    functional, taps = torch.nn.functional, torch.as_tensor(camera.taps, device=device)
    grid = torch.as_tensor(camera.points.T * 2 / (camera.size - 1) - 1, dtype=torch.float32, device=device)[None, None]

    def normal(image: Any) -> Any:
        x = torch.as_tensor(image, device=device).view(1, 1, camera.size, -1).requires_grad_()
        z = functional.conv2d(
            functional.conv2d(x, taps.view(1, 1, -1, 1), padding="same"), taps.view(1, 1, 1, -1), padding="same"
        )
        y = functional.grid_sample(z, grid, align_corners=True)
        return torch.autograd.grad(y, x, y.detach())[0].ravel()

    return normal


def _seconds(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
    finish = module_for("cuda").cuda.Device().synchronize
    return timed(lambda: (function(*arguments, **keywords), finish()), 1.0)[0]


def operator(quick: bool) -> Rows:
    """Milliseconds for one product with WᵀW, in float32 with affine motion."""
    yield "Frames", "fastsr", "CuPy sparse", "PyTorch grid_sample"
    for count, side, scale in [(4, 64, 2)] if quick else [(20, 128, 4), (12, 1024, 2), (20, 2048, 2)]:
        motion = bursts.affine_motion(side, count)
        ours = fastsr.ImagingOperator((side, side), scale, motion, PSF, device="cuda").normal()
        camera, image = peers.Camera(motion.matrices, side, scale, PSF), module_for("cuda").ones(ours.shape[1], "f")
        products = ours.dot, sparse_normal(camera, "cupyx.scipy"), torch_normal(camera, "cuda")
        yield f"{count} of {side}², x{scale}", *(f"{1e3 * _seconds(product, image):.3g}" for product in products)


def runs(quick: bool) -> Rows:
    """Seconds from frames on the GPU to the image there, beside the CPU. Frames repeat a small translated burst."""
    yield "Frames", "GPU", "CPU"
    cupy, small = module_for("cuda"), bursts.burst(200, 20, motion="translation").frames
    for repeats in [(1, 1)] if quick else [(5, 5), (15, 20)]:
        frames = np.tile(np.rint(small).clip(0, 255).astype(np.uint8), (1, *repeats))
        memory = cupy.cuda.Device().mem_info[1] / 2
        there = _seconds(fastsr.super_resolve, cupy.asarray(frames), 2, psf=PSF, device="cuda", memory=memory)
        yield (
            f"20 of {frames[0].size / 1e6:.2g} MP, x2",
            f"{there:.3g}",
            f"{_seconds(fastsr.super_resolve, frames, 2, psf=PSF):.3g}",
        )


if __name__ == "__main__":
    module_for("cuda")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "cuda", Path(__file__).parents[1] / "tests"], check=True
    )
    main(__doc__, {"operator": operator, "runs": runs})
