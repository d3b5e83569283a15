"""What a capable user assembles from scipy, OpenCV, PyLops and drizzle."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import pylops  # type: ignore[import-untyped]
from drizzle.resample import Drizzle  # type: ignore[import-untyped]
from scipy import sparse
from scipy.optimize import minimize

from benchmarks.suite.bursts import Array, bicubic
from benchmarks.tables import timed

_DIFFERENCES = np.zeros((4, 3, 3), np.float32)
_DIFFERENCES[:, 1, 1] = -1, -1, -0.707, -0.707
_DIFFERENCES[range(4), (1, 2, 2, 2), (2, 1, 2, 0)] = -_DIFFERENCES[:, 1, 1]


def bandwidth(size: int) -> float:
    """Return the bytes a second, read plus written, at which all cores copy `size` bytes."""
    cores = os.cpu_count() or 1
    source, target = np.ones((2, cores, size // cores), np.uint8)
    with ThreadPoolExecutor(cores) as pool:
        return 2 * size / timed(lambda: list(pool.map(np.copyto, target, source)), 0.2)[0]


def ecc(frames: Array, model: str) -> Array:
    """Return the matrices that OpenCV's ECC finds in grey, started from phase correlation."""
    frames = frames.mean(axis=3) if frames.ndim == 4 else frames
    kind = getattr(cv2, "MOTION_" + {"rigid": "euclidean", "similarity": "affine"}.get(model, model).upper())
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6
    matrices, rows = np.tile(np.eye(3, dtype=np.float32), (len(frames), 1, 1)), 3 if model == "homography" else 2
    for frame, matrix in zip(frames[1:], matrices[1:], strict=True):
        matrix[:2, 2] = cv2.phaseCorrelate(frame.copy(), frames[0].copy())[0]
        matrix[:rows] = cv2.findTransformECC(frame, frames[0], matrix[:rows], kind, stop, None, 5)[1]  # type: ignore[call-overload]
    return matrices


def after_ecc(frames: Array, restore: Callable[[Array, Array], Array]) -> Array:
    """Return ``restore(frames, matrices)`` of each channel, with the affine matrices of ECC."""
    matrices = ecc(frames, "affine")
    if frames.ndim == 3:
        return restore(frames, matrices)
    return np.dstack([restore(np.ascontiguousarray(plane), matrices) for plane in np.moveaxis(frames, 3, 0)])


def dis_flow(frames: Array) -> Array:
    """Return the (K, 2, rows, cols) flow of OpenCV's DIS, with its medium preset."""
    finder: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    pictures = np.rint(frames).clip(0, 255).astype(np.uint8)
    flows = [finder.calc(picture, pictures[0], None) for picture in pictures[1:]]
    return np.moveaxis(np.array([np.zeros_like(flows[0]), *flows])[..., ::-1], 3, 1)


def positions(matrices: Array, side: int, scale: int) -> Array:
    """Return the (2, K, side, side) x and y in the output of each frame's pixels."""
    rows, columns = np.indices((side, side))
    points = np.einsum("kij,jrc->ikrc", matrices, [columns, rows, np.ones_like(rows)])
    return np.asarray(scale * (points[:2] / points[2] + 0.5) - 0.5)


class Camera:
    """OpenCV's blur, then bilinear sampling as a CSR matrix. Only the samples that are `seen` have rows."""

    def __init__(self, matrices: Array, side: int, scale: int, psf: float) -> None:
        self.size = size = side * scale
        points = positions(matrices, side, scale).reshape(2, -1)
        self.seen = ((points >= 0) & (points < size - 1)).all(axis=0)
        self.points = points[:, self.seen]
        (right, down), (column, row) = np.modf(self.points)
        weights = np.stack([(1 - right) * (1 - down), right * (1 - down), (1 - right) * down, right * down], axis=1)
        columns = (row * size + column)[:, None] + (0, 1, size, size + 1)
        starts = np.arange(0, columns.size + 1, 4, dtype=np.int32)
        entries = weights.astype(np.float32).ravel(), columns.astype(np.int32).ravel(), starts
        self.sampling = sparse.csr_array(entries, shape=(len(row), size**2))
        sigma = np.sqrt((psf * scale) ** 2 - 1 / 6)  # bilinear sampling adds the rest
        self.taps = cv2.getGaussianKernel(2 * int(np.ceil(3 * sigma)) + 1, sigma, cv2.CV_32F).ravel()

    def _blur(self, image: Array) -> Array:
        square = image.reshape(self.size, self.size)
        return cv2.sepFilter2D(square, -1, self.taps, self.taps, borderType=cv2.BORDER_REFLECT).ravel()

    def forward(self, image: Array) -> Array:
        return np.asarray(self.sampling @ self._blur(image))

    def adjoint(self, samples: Array) -> Array:
        return self._blur(self.sampling.T @ samples)

    def explicit(self) -> Any:
        """Return all of W as one CSR matrix, with zeros beyond the image."""
        offsets = np.arange(len(self.taps)) - len(self.taps) // 2
        line = sparse.diags_array(list(self.taps), offsets=offsets, shape=(self.size, self.size), dtype=np.float32)
        return self.sampling @ sparse.kron(line, line, format="csr")

    def in_pylops(self) -> Any:
        """Return W made of PyLops's operators, with zeros beyond the image."""
        shape, operators = (self.size, self.size), pylops.signalprocessing
        down, across = (
            operators.Convolve1D(shape, self.taps, len(self.taps) // 2, axis, dtype="float32") for axis in (0, 1)
        )
        return operators.Bilinear(self.points[::-1], shape, dtype="float32") @ down @ across


def huber(frames: Array, matrices: Array, scale: int, psf: float, weight: float, iterations: int) -> list[Array]:
    """Return each iterate of L-BFGS on ``|y - W x|² + weight * sum(huber(D x))``, with a threshold of 1."""
    camera = Camera(matrices, frames.shape[1], scale, psf)
    samples, shape = frames.ravel()[camera.seen], (camera.size, camera.size)

    def cost(vector: Array) -> tuple[float, Array]:
        image = vector.astype(np.float32).reshape(shape)
        residuals = camera.forward(image) - samples
        value, gradient = np.square(residuals).sum(dtype=float), 2 * camera.adjoint(residuals)
        for taps in _DIFFERENCES:
            responses: Array = cv2.filter2D(image, -1, taps)
            for edge in (0, -1):  # drop the differences that leave the image
                responses[edge] *= not taps[edge].any()
                responses[:, edge] *= not taps[:, edge].any()
            clipped = responses.clip(-1, 1)
            value += weight * (clipped * (2 * responses - clipped)).sum(dtype=float)
            pull: Array = cv2.filter2D(clipped, -1, taps[::-1, ::-1].copy(), borderType=cv2.BORDER_CONSTANT)
            gradient += np.float32(2 * weight) * pull.ravel()
        return float(value), gradient.astype(float)

    iterates: list[Array] = []
    options: dict[str, Any] = {"jac": True, "method": "L-BFGS-B", "options": {"maxiter": iterations, "maxcor": 5}}

    def keep(vector: Array) -> None:
        iterates.append(vector.reshape(shape))

    start = bicubic(frames[0], scale).ravel().astype(float)
    minimize(cost, start, callback=keep, **options)  # type: ignore[call-overload]
    return iterates


def drizzled(frames: Array, matrices: Array, scale: int) -> Array:
    """Return the frames drizzled with drops of half a pixel, and bicubic in the gaps."""
    side = frames.shape[1]
    stack = Drizzle(out_shape=(side * scale, side * scale), disable_ctx=True)
    for frame, places in zip(frames, np.moveaxis(positions(matrices, side, scale), 0, -1), strict=True):
        stack.add_image(frame, 1.0, np.ascontiguousarray(places), pixfrac=0.5)
    return np.where(np.isfinite(stack.out_img), stack.out_img, bicubic(frames[0], scale))
