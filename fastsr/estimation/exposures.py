"""How each frame's exposure differs from the consensus: in gain, in offset and in blur.

To first order, more blur of covariance C adds ``C : (second derivatives) / 2`` to a frame. Fitting that along with the
gain keeps a soft frame from passing for a dim one. Both sides are smoothed first, which keeps the first order valid for
several pixels of shake, and leaves out the waves that alias.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur, gaussian_taps
from fastsr.model.camera import Camera
from fastsr.model.lighting import Lighting
from fastsr.psf import PSF, Smeared, unsmeared
from fastsr.registration.photometry import anchored_lighting, relit
from fastsr.solve.estimate import Estimate
from fastsr.solve.region import STEP, Batch

_SMOOTHING = 1.0  # frame pixels squared
_POOLING = 1.0  # samples squared: the variance of the window over which the steepness is taken
_PASSED = 0.7  # of the noise's variance: three standard deviations of what the smoothing passes, squared
_SLACKS = 0.5, 0.1, 0.02  # frame pixels of displacement that the fit tolerates at edges, in each of its passes
# The changes of C, gain, offset and shift that are assumed before any data.
_LIKELY = np.array([1, 1, 1, 0.3, 10, 1, 1])
_SIGNIFICANT = 3.0  # standard errors
_STRAYING = 9  # times a frame's median squared residual, to which its tolerance grows
_RIM = 2  # pixels at the border of a view, where the filters saw a mirror
_WHOLLY = 0.995  # the share of a filter's weight that must lie inside the view
_DOUBT = 2.0  # times its variance by chance, which the scatter of ten frames' lighting exceeds one time in thirty
_WIDEST = 9.0  # frame pixels squared; the frames' detail is gone long before
_MOST_GROUPS = 4  # each costs a fold, and a product in every step
_ALIKE = 0.1  # frame pixels squared between the blurs of a group: a tenth of the contrast at 4 pixels a wave
_EXPLAINED = 0.5  # times what the fit leaves of a frame: a blur must account for a third of its difference
_FAINT = 0.3  # of the noise: a difference of blur that does less to the smoothed frames is not worth a group
_WAVES = 1.2 * np.array([[1, 0], [0, 1], [0.5**0.5, 0.5**0.5], [0.5**0.5, -(0.5**0.5)]])  # radians a frame pixel
_PIXEL = 1 / 12  # frame pixels squared: no blur is narrower than the pixel's
# Output pixels squared. Bilinear sampling itself blurs by up to twice this, depending on a frame's shift.
_SAMPLING = 0.125
_SHARP, _MOST_CONTRAST = 0.25, 3  # the quantile of the frames' damping that contrasts are relative to; and their limit
_REGROUPINGS = 3  # passes of k-medians after each new group


class Exposures(NamedTuple):
    """How the exposure of each frame should change."""

    smears: Array
    """The change of C's yy, yx and xx."""
    least_smears: Array
    """The change of C below which another blur makes too little difference to be believed."""
    lighting: Array
    """The change of the gain and of the offset."""
    lighting_errors: Array
    """Their standard errors."""


@cache
def _filters(dtype: np.dtype[np.floating], mosaic: bool) -> list[Blur]:
    """Return the smoothing; then with it the terms in C's yy, yx and xx; then the slopes in y and x."""
    smooth = gaussian_taps(_SMOOTHING)
    smooth = np.convolve(smooth, [0.25, 0.5, 0.25]) if mosaic else smooth  # this takes off the pattern of colours
    slope, bend = np.convolve(smooth, [-0.5, 0, 0.5]), np.convolve(smooth, [0.5, -1, 0.5])
    pairs = (smooth, smooth), (bend, smooth), (slope, slope), (smooth, bend), (slope, smooth), (smooth, slope)
    return [Blur([pair], dtype) for pair in pairs]


def fit_exposures(estimate: Estimate, batch: Batch, seen: Array, errors: Array) -> Exposures:
    """Fit each frame of a batch, given the grey (view, row, col) scene and residuals, which are NaN outside."""
    camera, frames = estimate.camera, np.unique(batch.frames)
    masks, inside = batch.views.below(camera.ceiling).weights, np.isfinite(seen)
    seen = np.where(inside, seen, 0)
    if camera.bracketed:
        # Among brackets the image follows whichever frames alone see a highlight, so those say nothing of the gains.
        gains, offsets = camera.lighting.table[batch.frames].astype(seen.dtype).T[..., None, None]
        inside &= (seen < camera.brightest) & (seen * gains + offsets < camera.ceiling)
    usable = inside if masks is None else inside & (masks > 0)
    errors = np.where(usable, errors, 0)

    def sparse(blur: Blur, planes: Array) -> Array:
        return blur(planes, rows=range(0, planes.shape[1], STEP))[..., ::STEP].reshape(len(frames), -1)

    smooth, *derivatives = _filters(seen.dtype, estimate.burst.mosaic is not None)
    gains, shares = camera.lighting.gains[frames, None].astype(seen.dtype), sparse(smooth, usable.astype(seen.dtype))
    *bends, down, right = (sparse(each, seen) * gains for each in derivatives)
    levels, errors = sparse(smooth, seen), sparse(smooth, errors) / (shares + 1e-6)
    terms = np.stack([*bends, levels, np.ones_like(shares), down, right, errors], axis=1)
    inside[:, :_RIM] = inside[:, -_RIM:] = inside[..., :_RIM] = inside[..., -_RIM:] = False
    counts = (sparse(smooth, inside.astype(seen.dtype)) > _WHOLLY) * shares
    edges = down**2 + right**2 + bends[0] ** 2 + bends[2] ** 2
    # All of a star must count alike, or its wings would set the gain.
    by_view = edges.reshape(len(seen), -(-seen.shape[1] // STEP), -1)
    edges = Blur.gaussian(_POOLING, seen.dtype)(by_view).reshape(edges.shape)
    sigmas = camera.noise.sigmas[frames]
    changes, chance, left = _robust_fit(terms, counts, (sigmas[:, None] ** 2).astype(seen.dtype) * _PASSED, edges)
    bending = np.abs(bends[0] + bends[2])
    power = np.vecdot(counts * bending, bending) + 1e-18
    noisy = _FAINT * sigmas * np.sqrt(counts.sum(axis=1) / power)
    # Shadows that move and fields that ripen change the fine contrast too, but leave much that no blur explains.
    unexplained = np.vecdot(counts * bending, np.abs(left)) / power
    return Exposures(changes[:, :3], np.maximum(noisy, unexplained), changes[:, 3:5], chance[:, 3:5])


def _robust_fit(terms: Array, counts: Array, noise: Array, edges: Array) -> tuple[Array, Array, Array]:
    """Fit the last of (frame, term, sample) by the others, and return the standard errors and what is left too.

    Changes of C that chance explains are dropped.
    """
    left = terms[:, -1]
    for slack in _SLACKS:
        tolerances = noise + edges * slack**2
        # Where all of a frame strays, as under a wrong gain, the tolerance follows.
        typical = np.median(np.square(left[:, ::3]) / tolerances[:, ::3], axis=1, keepdims=True)
        widened = tolerances * np.maximum(_STRAYING * typical, 1)
        weights = counts / tolerances / np.square(1 + np.square(left) / widened)
        products = ((terms * weights[:, None]) @ terms.swapaxes(1, 2)).astype(float)
        variances = np.vecdot(weights * left, left) / (counts.sum(axis=1) + 1) + 1e-12
        inverses = np.linalg.inv(products[:, :-1, :-1] + variances[:, None, None] * np.diag(_LIKELY**-2))
        changes = np.vecdot(inverses, products[:, None, -1, :-1])
        left = terms[:, -1] - np.einsum("ft,ftn->fn", changes.astype(terms.dtype), terms[:, :-1])
    errors = np.sqrt(np.abs(np.diagonal(inverses, axis1=1, axis2=2)) * variances[:, None])
    changes[(np.abs(changes) < _SIGNIFICANT * errors)[:, :3].all(axis=1), :3] = 0
    return changes, errors, left


def relit_by(camera: Camera, changes: Exposures) -> Lighting:
    """Return the lighting after some changes."""
    table, used = camera.lighting.table.copy(), camera.frames
    fitted = relit(table[used], changes.lighting)
    # The reference's error would pass to the whole image, so differences that chance explains are dropped.
    deviations, chance = fitted - fitted.mean(axis=0), _DOUBT * np.median(changes.lighting_errors**2, axis=0)
    fitted -= deviations * np.minimum(chance / (np.mean(deviations**2, axis=0) + 1e-24), 1)
    relit_table = anchored_lighting(fitted, camera.anchors)
    table[used] = np.where(changes.lighting.any(axis=1, keepdims=True), relit_table, table[used])  # some saw no patch
    return camera.lighting.with_table(table)


def smears_of(camera: Camera) -> Array:
    """Return the yy, yx and xx of the covariance that each used frame's blur has on top of the camera's."""
    psfs = (camera.psfs[frame] for frame in camera.frames)
    return np.array([psf.covariance if isinstance(psf, Smeared) else (0, 0, 0) for psf in psfs], float)


def smeared_by(camera: Camera, changes: Exposures, scale: Array, *, given: bool) -> tuple[PSF, ...]:
    """Return the PSFs after some changes, in a few groups of like blur.

    A PSF that was `given` is that of the usual frame. Otherwise it is that of the sharpest.
    """
    base, smears = unsmeared(camera.psfs[0]), smears_of(camera) + changes.smears
    usual = np.median(smears, axis=0)
    smears[np.abs(smears - usual).max(axis=1) <= _EXPLAINED * changes.least_smears] = usual
    labels = _clusters(smears, max(_ALIKE + _SAMPLING / scale.prod(), float(np.median(changes.least_smears))))
    centres = np.array([np.median(smears[labels == label], axis=0) for label in range(labels.max() + 1)])
    traces = (centres[:, 0] + centres[:, 2])[labels]
    anchor = labels[np.argsort(traces)[(len(traces) - 1) // 2 if given else 0]]
    spare = max(base.width(scale) ** 2 - _PIXEL, 0) if given else 0.0
    shapes = [
        base if label == anchor else _smeared(base, each - centres[anchor], spare) for label, each in enumerate(centres)
    ]
    label_of = dict(zip(camera.frames.tolist(), labels, strict=True))
    return tuple(shapes[label_of[frame]] if frame in label_of else base for frame in range(len(camera.psfs)))


def _smeared(base: PSF, covariance: Array, spare: float) -> PSF:
    variances, axes = np.linalg.eigh(covariance[[[0, 1], [1, 2]]])
    yy, yx, _, xx = ((axes * np.clip(variances, -spare, _WIDEST)) @ axes.T).ravel().round(3).tolist()
    # Upright, the blur is separable, and several times cheaper.
    return Smeared(base, (yy, yx if abs(yx) > _ALIKE * (1 + yy + xx) else 0.0, xx))


def _clusters(smears: Array, tolerance: float) -> Array:
    """Label the frames so that, as far as a few groups allow, each lies within `tolerance` of its group's median."""
    down, right = _WAVES.T
    damping = smears @ np.stack([down**2, 2 * down * right, right**2]) / 2
    contrasts = np.exp(np.quantile(damping.mean(axis=1), _SHARP) - damping).clip(max=_MOST_CONTRAST)
    centres, labels = np.median(contrasts, axis=0)[None], np.zeros(len(smears), int)
    while len(centres) < _MOST_GROUPS:
        distances = np.abs(contrasts - centres[labels]).max(axis=1)
        if distances.max() < tolerance * np.square(_WAVES[0]).sum() / 2:
            break
        centres, before = np.vstack([centres, contrasts[np.argmax(distances)]]), len(centres)
        for _ in range(_REGROUPINGS):
            nearest = np.square(contrasts[:, None] - centres).sum(axis=2).argmin(axis=1)
            labels = np.unique(nearest, return_inverse=True)[1]
            centres = np.array([np.median(contrasts[labels == label], axis=0) for label in range(labels.max() + 1)])
        if len(centres) <= before:
            break
    return labels
