"""First guesses of the motion, from which the direct method descends."""

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import affine
from fastsr.model.motion.models import centring
from fastsr.registration.constellations import brightest_points, match_points
from fastsr.registration.correlation import agreement, best_shifts
from fastsr.registration.pyramid import Level, Pyramid
from fastsr.registration.sources import Relief

_TURNS = (0, -5, 5, -10, 10)  # degrees
_LANDMARK_PIXELS = 500_000  # of the largest thumbnail in which landmarks are sought


def by_turning(level: Level, shape: Shape, *, turning: bool) -> Array:
    """Return each view's best shift, under the best of a few small rotations if they are allowed."""
    centred, shifted = centring(shape), []
    for angle in np.radians(_TURNS if turning else _TURNS[:1]):
        turn = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
        shifted.append(best_shifts(level, np.linalg.inv(centred) @ turn @ centred))
    best = np.argmax([agreement(level, each) for each in shifted], axis=0)
    return np.asarray(np.array(shifted)[best, np.arange(len(best))])


def by_points(pyramid: Pyramid, level: Level) -> Array:
    """Return each view's motion by the arrangement of its point sources, or NaN."""
    targets = brightest_points(Relief.of(pyramid.references[0]).significance[0]) * pyramid.factor
    views = Relief.of(level.views, 2).significance
    matrices = (match_points(brightest_points(view) * level.step, targets, level.step) for view in views)
    return np.array([np.full((3, 3), np.nan) if matrix is None else matrix for matrix in matrices])


def by_landmarks(pyramid: Pyramid, frames: Array, model: str) -> tuple[Array, dict[int, str]]:
    """Return each frame's motion by landmarks, and for those that have none the identity and the reason."""
    from fastsr.registration import landmarks

    def detected(frame: int) -> landmarks.Landmarks:
        blur = 1.0 if step == 1 and pyramid.burst.mosaic is not None else 0.5 * np.sqrt(step**2 - 1)
        values, weights = pyramid.burst.thumbnails(np.array([frame]), step, blur)
        return landmarks.detect(values[0, 0], None if weights is None else weights[0] > 0.5)

    step = int(np.ceil(np.sqrt(np.prod(pyramid.burst.shape) / _LANDMARK_PIXELS)))
    assert pyramid.reference is not None
    reference, matrices, reasons = detected(pyramid.reference), np.tile(np.eye(3), (len(frames), 1, 1)), {}
    for index, frame in enumerate(frames.tolist()):
        try:
            matrices[index] = affine(step) @ landmarks.match(detected(frame), reference, model) @ affine(1 / step)
        except landmarks.LandmarkError as error:
            reasons[frame] = str(error)
    return matrices, reasons
