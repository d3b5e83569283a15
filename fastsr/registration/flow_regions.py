"""Deciding by region between a fine flow, a smooth one and none.

A finer flow always fits better, since it fits some of the aliasing too. But that is the detail which the frames are to
reveal: a flow that follows it would only copy the aliasing of the reference into the image.
"""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.motion import Motion
from fastsr.model.sampler import enlarged
from fastsr.registration.flow_pairs import SMOOTH, Pair
from fastsr.registration.flow_step import respaced

# Lengths are in pixels of a picture. tools/check_flow.py shows what halving or doubling these numbers costs.
_SOFTENING = 0.8  # the sigma that takes most of the aliasing out of residuals
_PLACE = 3.0  # the sigma over which a fine flow is judged against a smooth one
_WORSE = 3.0  # times the energy of the residuals under a fine flow
_DISPLACEMENT = 0.1  # that must be left unexplained besides
_REGION = 8.0  # the sigma over which a smooth flow is judged against none
_OVERFIT = 1.2  # times the energy of the residuals under a smooth flow that a still region has without it
_SLIGHT = 1.0  # a greater difference is kept without evidence, as on the blank parts of a moving thing
_NOISE = 1.0


def simplified(pair: Pair, fine: Motion) -> Motion:
    """Return a fine flow, made smooth or zero wherever that fits about as well."""
    picture, sigma, nodes = pair.source, pair.sigma(fine), np.asarray(fine.nodes)
    shape, step = picture.frame_shape, picture.step
    smooth = respaced(pair.improved(respaced(fine, shape, SMOOTH * step), sigma), shape, fine.spacing)
    residuals = np.concatenate([pair.residuals(motion) for motion in (fine, smooth, Motion(fine.matrices))])
    residuals[:, ~np.isfinite(residuals).all(axis=0)] = 0
    left_by_fine, left_by_smooth, left_by_matrix = np.square(Blur.gaussian(_SOFTENING**2)(residuals))
    steepness = np.square(Blur.gaussian(_SOFTENING**2)(picture.scene[1:, 0])).sum(axis=0)

    def needed(evidence: Array, pooling: float, change: Array) -> Array:
        pooled = enlarged(
            Blur.gaussian(pooling**2)(evidence[None]), (nodes.shape[2], nodes.shape[3]), fine.spacing / step
        )
        return np.asarray((pooled > 0) | (np.abs(change).max(axis=1) > _SLIGHT * step))

    tolerance = _DISPLACEMENT**2 * steepness + (_NOISE * sigma / 2) ** 2
    # Each pixel has one vote at most, or a moving thing would outvote a wide band of the ground around it.
    votes = (left_by_matrix - _OVERFIT * left_by_smooth) / (left_by_matrix + left_by_smooth + sigma**2)
    coarse = smooth.nodes * needed(votes, _REGION, np.asarray(smooth.nodes))
    left = np.where(
        enlarged(coarse[0].any(axis=0)[None].astype(np.float32), picture.shape, step / fine.spacing)[0] > 0.5,
        left_by_smooth,
        left_by_matrix,
    )
    return replace(
        fine, nodes=np.where(needed(left - _WORSE * left_by_fine - tolerance, _PLACE, nodes - coarse), nodes, coarse)
    )
