"""Moving one setting at a time, as far as held-out frames ask. Each function takes the best trial and returns it.

Errors of the model, and detail that no frame sampled, make held frames ask for too free an image. So a step towards a
smoother image needs little evidence, and one towards a freer image much.
"""

from collections.abc import Callable

from fastsr.estimation.validation import Trial, Validation
from fastsr.priors import Markov
from fastsr.psf import PSF

Settings = tuple[Markov, tuple[PSF, ...]]

# The share of the error that a step must gain: towards a freer image, and towards a smoother one.
_FREER, _SMOOTHER = 0.15, 0.003
_MOST_STEPS, _MOST_HEAVIER = 2, 6  # of a setting either way; and of the weight towards a smoother image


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
    freest = 0 if validation.estimate.camera.motion.dense else -_MOST_STEPS
    limits = freest, _MOST_HEAVIER if name == "weight" else _MOST_STEPS
    gains = _FREER / 2 if name == "mix" else _FREER, _SMOOTHER
    return _walk(validation, best, lambda step: (prior.adjusted(name, way * step, free), best.psfs), limits, gains)


def tune_shape(validation: Validation, best: Trial, gaussians: tuple[PSF, ...]) -> Trial:
    """Choose between square pixels and PSFs that are Gaussian throughout."""
    if gaussians == best.psfs:
        return best
    trial = validation.trial(best.prior, gaussians)
    return best if trial.error > best.error * (1 - _FREER) else trial
