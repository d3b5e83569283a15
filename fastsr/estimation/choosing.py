"""From a survey to the PSF and the prior: the fitted model's choice, and what limits it."""

from dataclasses import replace

import numpy as np

from fastsr.estimation.features import features_of
from fastsr.estimation.features.textures import widest_sigma
from fastsr.estimation.fitted import Choice, choice_for
from fastsr.estimation.scene import Statistics
from fastsr.estimation.survey import Survey, survey
from fastsr.model.burst import Burst
from fastsr.model.sharpening import Sharpening
from fastsr.psf import unsmeared
from fastsr.request import FINE_ENOUGH, Request
from fastsr.solve.flow_trust import has_edges, shared_error
from fastsr.solve.region import Region

USUAL_SIGMA = 0.38
"""That of a sharp camera, in frame pixels. Patches are surveyed under it, unless a PSF is given."""

# The logarithm of a band's mean power over its usual one, beyond which the scene is a few waves. Those tell nothing of
# the blur, which is then taken to be that of a bare pixel.
_PERIODIC, _SHARPEST = 4.5, 0.29
_LEAST_SHARPENING = 0.3  # less is within the error of its estimate
# The `Choice.gamma` from which the frames make a gamma twice as likely as none, and seven times. The second holds if
# the PSF is told: that is mostly known of instruments, and those are linear.
_LIKELY_GAMMA, _SURE_GAMMA = 1.8, 2.05
_ALIKE = 1.5  # channels that share their residuals through errors of the model alone
_CORRELATED = 1.5  # the `Noise.correlation` that white noise never reaches
_HIDDEN = 1.5  # steps of strength, which gained 0.2 to 0.6 dB on drawn scenes in H.264
_HARMLESS = 0.45  # frame pixels: a sigma under which even a sharp camera's image gains on interpolation


def chosen(
    found: Survey, features: dict[str, float], statistics: Statistics, request: Request
) -> tuple[Survey, Choice]:
    """Return the choice for a survey with some features, and that survey again if the camera turns out to sharpen."""
    burst, choice = found.estimate.burst, _choice(features, found, request)
    if request.psfs is None and _may_be_developed(burst, statistics) and choice.sharpening >= _LEAST_SHARPENING:
        found = _unsharpened(found, choice.sharpening, statistics, request)
        choice = _choice(features_of(found, statistics), found, request)
    plain = may_have_gamma(burst, statistics) and choice.gamma >= (_SURE_GAMMA if request.psfs else _LIKELY_GAMMA)
    return found, choice if plain else choice._replace(gamma=1.0)


def _may_be_developed(burst: Burst, statistics: Statistics) -> bool:
    """Return whether the frames can be pictures for the eye. Raw ones are not, and stars must keep their sums."""
    return burst.mosaic is None and not statistics.dark_ground


def may_have_gamma(burst: Burst, statistics: Statistics) -> bool:
    """Return whether the frames can be pictures for the eye that are stored in 8 bits."""
    return burst.levels.step > 0 and _may_be_developed(burst, statistics)


def _unsharpened(found: Survey, amount: float, statistics: Statistics, request: Request) -> Survey:
    """Survey the same patches with some sharpening undone. It takes all its rounds, for each frame's blur changes."""
    camera, old = replace(found.estimate.camera, sharpening=Sharpening(round(amount, 2))), found.estimate.region
    region = Region(old.burst, old.grid, old.patches, camera, request.memory)
    return survey(region, camera, statistics, request, keep_model=True)


def _choice(features: dict[str, float], found: Survey, request: Request) -> Choice:
    """Return the fitted model's choice, within what holds for reasons that its simulated bursts do not teach."""
    camera = found.estimate.camera
    told = None if request.psfs is None else unsmeared(camera.psfs[camera.frames[0]]).width(request.grid.scale)
    choice = choice_for(features, told)
    # Channels that share their noise, as those of a grey picture in RGB do, tell less than their number says.
    alike = 0.0 if has_edges(camera.motion) else float(np.log2(np.clip(features["alike channels"] / _ALIKE, 1, 2)))
    choice = choice._replace(strength=choice.strength + alike + shared_error(camera.motion, len(camera.frames)))
    if max(value for name, value in features.items() if name.startswith("peaks")) > _PERIODIC:
        choice = choice.at_most(_SHARPEST)._replace(sharpening=0.0)
    if features["dark ground"]:  # spots may have a size of their own, and shrinking them would only make rings
        choice = choice.at_most(USUAL_SIGMA)
    if told is None and choice.sigma > _HARMLESS:
        choice = choice.at_most(max(widest_sigma(features), _HARMLESS))
        if _smoothed(found):
            choice = choice._replace(strength=choice.strength + _HIDDEN, sharpening=0.0)
            # A sharpening that is undone already has widened the PSF itself.
            choice = choice if camera.sharpening else choice.at_most(_HARMLESS)
    # Near a scale of one the image is close to the scene as it is, so a wrong width would be most of its error.
    return choice.spared(USUAL_SIGMA) if request.grid.output.scale.max() < FINE_ENOUGH else choice


def _smoothed(found: Survey) -> bool:
    """Return whether a codec has taken the noise, and fine detail with it, which looks like a soft lens."""
    camera, levels = found.estimate.camera, found.estimate.burst.levels
    return camera.sigma * levels.unit < levels.step and camera.noise.correlation > _CORRELATED
