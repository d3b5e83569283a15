"""How fine a flow a burst needs, if any, from a trial on a few of its frames."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.motion import Motion
from fastsr.registration.dense import Thumbnails
from fastsr.registration.flow_pairs import FINE, SMOOTH, Pair

_TRIED = 3  # frames
_POOLING = Blur.gaussian(3.0**2)  # in thumbnail pixels
_EDGE = 4  # sigmas of a picture's blur from its edge, within which that blur saw a mirror
_MOSAIC_BLUR = 2.5  # frame pixels: the least sigma under which a mosaic is tried
_OUTLIER = 3  # usual sizes of a residual, beyond which one adds nothing to the energy of a whole frame
# Any flow fits better than a matrix, since it fits some of the aliasing and the noise too. These lie beyond that.
_WORSE = 3.0  # times the energy of the residuals that a fine flow leaves at one place
_DISPLACEMENT = 0.1  # thumbnail pixels
_THINNED_DISPLACEMENT = 0.5  # frame pixels besides; a field puts a thin line on the nearest of its rows
_SPIKE = 5.0  # tolerances, beyond which a residual adds nothing; a flow can hide a hot pixel too
_FEW = 0.005  # of the area, for a fine flow
_MANY = 0.02  # of the area, for a smooth one
_WORSE_OVERALL = 1.1  # times the energy of the residuals that a smooth flow leaves


def needed_spacing(thumbnails: Thumbnails, *, drifting: bool = False) -> int | None:
    """Return `FINE` if things move by themselves, `SMOOTH` if the frames are only warped, and None if matrices fit.

    Less evidence of a warp will do if the frames were seen `drifting` against a reconstruction.
    """
    others = thumbnails.others
    if not len(others):
        return None
    # More blur than a flow is found under keeps out the aliasing, which moves too.
    blur = max(thumbnails.step, 1.0 if thumbnails.burst.mosaic is None else _MOSAIC_BLUR)
    soft, edge = replace(thumbnails, blur=blur), int(_EDGE * blur / thumbnails.step)
    tried = others[np.linspace(0, len(others) - 1, min(_TRIED, len(others))).round().astype(int)]
    slack = _DISPLACEMENT + _THINNED_DISPLACEMENT * thumbnails.burst.thinned / thumbnails.step
    trials = soft.map(lambda frame: _trial(soft.pair(frame), soft.matrix(frame), edge, slack), tried)
    energies, misses = zip(*trials, strict=True)
    smooth, rigid = np.sum(energies, axis=0)
    # A flow finds a likeness of almost anything, even of a passer-by that the reference does not show. But only where
    # something of the reference has moved do most frames lead to the same place.
    shares = (np.mean(misses, axis=0) > 0.5).mean(axis=(1, 2))
    if shares.min() > _FEW:
        return FINE
    return SMOOTH if shares[1] > _MANY or (drifting and rigid > _WORSE_OVERALL * smooth) else None


def _trial(pair: Pair, matrix: Motion, edge: int, slack: float) -> tuple[Array, Array]:
    """Return what a very smooth flow and a matrix leave: the energy, and where on the reference a fine flow wins."""
    from scipy.ndimage import minimum_filter

    picture = pair.source
    fine = pair.followed(matrix)
    sigma = pair.sigma(fine)
    smooth = pair.smoothly_followed(matrix, 2 * SMOOTH * picture.step)
    # A matrix that is merely off calls for no flow.
    residuals = np.concatenate([pair.residuals(motion) for motion in (fine, smooth, pair.best_matrix(matrix, sigma))])
    seen = np.isfinite(residuals).all(axis=0)
    np.copyto(residuals, 0, where=~seen)
    residuals -= _POOLING(residuals)  # a flow would make up for errors of the lighting as well
    squares = np.square(residuals)
    tolerance = slack**2 * _POOLING(np.square(picture.scene[1:, 0]).sum(axis=0)) + sigma**2
    local, broad = _POOLING(squares), _POOLING(np.minimum(squares, _SPIKE * tolerance))
    missed = (local[1:] > _WORSE * local[0] + tolerance) & (broad[1:] > broad[0] + tolerance)
    inside = minimum_filter(seen, 2 * edge + 1, mode="constant")
    energies = (np.minimum(squares[1:], (_OUTLIER * sigma) ** 2) * inside).sum(axis=(1, 2))
    return energies, pair.on_target(missed.astype(np.float32), fine) > 0.5
