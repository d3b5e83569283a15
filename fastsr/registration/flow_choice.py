"""How fine a flow a burst needs, if any, from a trial on a few of its frames."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.motion import Motion
from fastsr.registration.dense import Thumbnails
from fastsr.registration.flow_pairs import FINE, SMOOTH, Pair
from fastsr.registration.flow_step import respaced

_TRIED = 3  # frames
_POOLING = Blur.gaussian(3.0**2)  # in thumbnail pixels
_INSIDE = 0.85  # of the pixels pooled
# Any flow fits better than a matrix, since it fits some of the aliasing and the noise too. These lie beyond that.
_WORSE = 3.0  # times the energy of the residuals that a fine flow leaves at one place
_DISPLACEMENT = 0.1  # thumbnail pixels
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
    soft = replace(thumbnails, blur=max(thumbnails.step, 1.5 * thumbnails.burst.pitch - 0.5))
    tried = others[np.linspace(0, len(others) - 1, min(_TRIED, len(others))).round().astype(int)]
    energies, shares = np.mean([_trial(soft.pair(frame), soft.matrix(frame)) for frame in tried], axis=0)
    if shares.min() > _FEW:
        return FINE
    return SMOOTH if shares[1] > _MANY or (drifting and energies[1] > _WORSE_OVERALL * energies[0]) else None


def _trial(pair: Pair, matrix: Motion) -> tuple[Array, Array]:
    """Return what a very smooth flow and a matrix leave: the energy, and the share that a fine flow fits far better."""
    picture = pair.source
    fine = pair.followed(matrix)
    sigma = pair.sigma(fine)
    smooth = pair.improved(respaced(fine, picture.frame_shape, 2 * SMOOTH * picture.step), sigma)
    # A matrix that is merely off calls for no flow.
    residuals = np.concatenate([pair.residuals(motion) for motion in (fine, smooth, pair.best_matrix(matrix, sigma))])
    # Near the edge of either picture, its blur saw a mirror.
    seen = np.pad(np.isfinite(residuals).all(axis=0)[2:-2, 2:-2], 2).astype(np.float32)
    residuals[:, _POOLING(seen) < _INSIDE] = 0
    residuals -= _POOLING(residuals)  # a flow would make up for errors of the lighting as well
    squares = np.square(residuals)
    local, steepness = _POOLING(squares), _POOLING(np.square(picture.scene[1:, 0]).sum(axis=0))
    missed = local[1:] > _WORSE * local[0] + _DISPLACEMENT**2 * steepness + sigma**2
    return np.minimum(squares[1:], (3 * sigma) ** 2).mean(axis=(1, 2)), missed.mean(axis=(1, 2))
