"""Following one region of the reference frame through a sequence."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import Box, affine
from fastsr.model.burst import Burst
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler
from fastsr.registration.direct import register_parametric
from fastsr.registration.pyramid import Pyramid


def track(
    burst: Burst, frames: Array, reference: int, box: Box, model: str, method: str | None
) -> tuple[Motion, Array]:
    """Return the motion and the (K, 2) lighting of a box of the reference frame, going outwards from that frame.

    Each frame is warped onto the box by its neighbour's motion, so only the change between the two has to be found.
    """
    matrices, lighting = np.tile(np.eye(3), (burst.count, 1, 1)), np.tile((1.0, 0.0), (burst.count, 1))
    failures, to_box = {}, affine(shift=np.negative(box.corner))
    model = "affine" if model == "auto" else model

    def warped(frame: int, matrix: Array) -> Array:
        values, weights = burst.thumbnails(np.array([frame]), 1, 0.0 if burst.mosaic is None else 1.0)
        image = values[0] if weights is None else np.where(weights > 0.5, values[0], np.float32(np.nan))
        sampler = Sampler(Motion(np.linalg.inv(to_box @ matrix)[None]), box.shape, burst.shape, np.eye(3))
        return np.asarray(sampler.sample(image, np.nan)[0, 0])

    template = warped(reference, np.eye(3))
    for order in (frames[frames > reference], frames[frames < reference][::-1]):
        matrix = np.eye(3)
        for frame in order.tolist():
            pair = Burst.of([template, warped(frame, matrix)])
            change, brightness, _ = register_parametric(Pyramid.of(pair, 0), np.arange(2), model, method)
            if change.failures:
                failures[frame] = "the region was not found in it"
                continue
            matrix = matrices[frame] = np.linalg.inv(to_box) @ change.matrices[1] @ to_box @ matrix
            gain, offset = brightness[1]
            lighting[frame] = gain, offset * pair.levels.unit + pair.levels.centre * (1 - gain)
    return Motion(matrices / matrices[:, 2:, 2:], model=model, failures=failures), lighting
