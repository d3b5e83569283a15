"""Moving one setting at a time, as far as held-out frames ask. Each function takes the best trial and returns it.

Errors of the model, and detail that no frame sampled, make held frames ask for too free an image. So a step towards a
smoother image needs little evidence, and one towards a freer image much.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastsr.estimation.validation import Trial, Validation
from fastsr.priors import Markov
from fastsr.psf import PSF, Gaussian, rebased, unsmeared

Settings = tuple[Markov, tuple[PSF, ...]]

_RINGING, _OVERSHOOT = 2.8, 1.5  # natural images stay below them
# The share of the error that a step must gain: towards a freer image, and towards a smoother one.
_FREER, _SMOOTHER = 0.15, 0.003
_WIDER = 1.25


def _walk(
    validation: Validation,
    best: Trial,
    settings: Callable[[int], Settings],
    limits: tuple[int, int],
    gains: tuple[float, float],
) -> Trial:
    """Step up, or else down, within `limits` for as long as each step gains its share of the error."""
    for way in (1, -1):
        for step in range(way, limits[way > 0] + way, way):
            trial = validation.trial(*settings(step))
            if trial.error > best.error * (1 - gains[way > 0]):
                break
            best = trial
        # The error is about convex: if it does not rise by enough one step up, it will not fall by that one down.
        if step != 1 or trial.error < best.error * (1 + gains[0]):
            break
    return best


def tune_setting(validation: Validation, best: Trial, name: str, free: list[str]) -> Trial:
    """Choose one setting of the prior; those that are `free` may follow it."""
    prior = best.prior
    if prior.adjusted(name, 1, free) == prior.adjusted(name, -1, free):
        return best
    way = -1 if name in ("threshold", "smoothing") else 1  # a larger threshold frees the image
    # Frames share the errors of a flow, so they cannot vouch for a freer image.
    limits = 0 if validation.estimate.camera.motion.dense else -2, 6 if name == "weight" else 2
    gains = _FREER / 2 if name == "mix" else _FREER, _SMOOTHER
    return _walk(validation, best, lambda step: (prior.adjusted(name, way * step, free), best.psfs), limits, gains)


def tune_shape(validation: Validation, best: Trial, gaussians: tuple[PSF, ...]) -> Trial:
    """Choose between square pixels and PSFs that are Gaussian throughout."""
    if gaussians == best.psfs:
        return best
    trial = validation.trial(best.prior, gaussians)
    return best if trial.error > best.error * (1 - _FREER) else trial


def _widened(trial: Trial, steps: int, weight_steps: float) -> Settings:
    psf = unsmeared(trial.psfs[0])
    assert isinstance(psf, Gaussian)
    wider = replace(psf, sigma=round(float(np.max(psf.sigma)) * _WIDER**steps, 3))
    return trial.prior.adjusted("weight", weight_steps, []), rebased(trial.psfs, lambda _: wider)


def tune_width(validation: Validation, best: Trial) -> Trial:
    """Choose the sigma of the one Gaussian PSF. Undoing more blur makes a rougher image, which the prior must allow."""
    rougher = -1.8 * np.log2(_WIDER)
    return _walk(validation, best, lambda step: _widened(best, step, rougher * step), (-1, 7), (_FREER / 2, 0.001))


def suppress_ringing(validation: Validation, best: Trial, *, narrow: bool, bounded: bool) -> Trial:
    """Strengthen the prior, and if allowed `narrow` the PSF, until the image does not ring.

    An image that rings, because the PSF is too wide or the camera sharpens, predicts held frames as well as any.
    If `bounded`, it may not reach far past the range of the frames either.
    """
    for _ in range(5):
        if _ringing(best) < _RINGING and not (bounded and _overshoot(best) > _OVERSHOOT):
            break
        prior, psfs = _widened(best, -1, 0.5) if narrow else (best.prior.adjusted("weight", 1, []), best.psfs)
        best = validation.trial(prior.adjusted("stiffness", 0.75, []), psfs)
    return best


def _ringing(trial: Trial) -> float:
    """Return how many times rougher the image is than the camera saw it."""
    images = trial.image, trial.blur(trial.image)
    sharp, seen = (sum(np.abs(np.diff(image, axis=axis)).sum() for axis in (1, 2)) for image in images)
    return float(sharp / (seen + 1e-9))


def _overshoot(trial: Trial) -> float:
    """Return how many times wider the image's range is than the camera saw it."""
    images = trial.image, trial.blur(trial.image)
    sharp, seen = (np.ptp(np.quantile(image[:, ::2, ::2], (0.002, 0.998))) for image in images)
    return float(sharp / (seen + 1e-9))
