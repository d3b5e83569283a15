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
from fastsr.registration.flow_pairs import FINE, SMOOTH, Pair
from fastsr.registration.flow_step import respaced

# Lengths are in pixels of a picture. tools/check_flow.py shows what halving or doubling these numbers costs.
_SOFTENING = 0.8  # the sigma that takes most of the aliasing out of residuals
_PLACE = 3.0  # the sigma over which a fine flow is judged against a smooth one
_WORSE = 3.0  # times the energy of the residuals under a fine flow
_DISPLACEMENT = 0.1  # that must be left unexplained besides
_REGION = 8.0  # the sigma over which a smooth flow is judged against none
_OVERFIT = 1.2  # times the energy of the residuals under a smooth flow that a still region has without it
_SLIGHT = 1.0  # a greater difference is kept without evidence, as on the blank parts of a moving thing
_BROAD = 0.25  # the share of a place that it must cover; strong aliasing misleads a few nodes at a time as far


def simplified(pair: Pair, fine: Motion) -> Motion:
    """Return a fine flow, made smooth or zero wherever that fits about as well."""
    picture, sigma, shape = pair.source, pair.sigma(fine), pair.source.frame_shape
    smooth = respaced(pair.improved(respaced(fine, shape, SMOOTH * picture.step), sigma), shape, fine.spacing)
    rigid = respaced(Motion(fine.matrices), shape, fine.spacing)
    softening = Blur.gaussian(_SOFTENING**2)

    def energies(*motions: Motion) -> Array:
        residuals = np.concatenate([pair.residuals(motion) for motion in motions])
        residuals[:, ~np.isfinite(residuals).all(axis=0)] = 0
        return np.square(softening(residuals))

    def chosen(simple: Motion, rich: Motion, evidence: Array, pooling: float) -> Motion:
        plain, detailed = np.asarray(simple.nodes), np.asarray(rich.nodes)
        pooled = enlarged(Blur.gaussian(pooling**2)(evidence[None]), (plain.shape[2], plain.shape[3]), FINE)
        apart = np.abs(detailed - plain).max(axis=1) > _SLIGHT * picture.step
        broadly = Blur.gaussian((_PLACE / FINE) ** 2)(apart.astype(np.float32)) > _BROAD
        needed = (pooled > 0) | (apart & broadly)
        return replace(simple, nodes=np.where(needed, detailed, plain))

    # Each pixel has one vote at most, or a moving thing would outvote a wide band of the ground around it.
    worse, better = energies(rigid, smooth)
    coarse = chosen(rigid, smooth, (worse - _OVERFIT * better) / (worse + better + sigma**2), _REGION)
    worse, better = energies(coarse, fine)
    tolerance = _DISPLACEMENT**2 * np.square(softening(picture.scene[1:, 0])).sum(axis=0) + (sigma / 2) ** 2
    return chosen(coarse, fine, worse - _WORSE * better - tolerance, _PLACE)
