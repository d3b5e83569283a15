"""The small network that turns a burst's features into its PSF and its prior. ``tools/fit_settings`` fits it.

Held-out frames cannot judge what all frames share, such as the PSF. The network was fitted to lose the fewest decibels
against the truth of simulated bursts, so where the frames leave doubt it takes the side that does less harm.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.gamma import LINEAR, Gamma
from fastsr.priors import HuberBlend
from fastsr.priors.base import Scene
from fastsr.psf import PSF, Defocused, Gaussian

_SHARP = 0.2  # frame pixels: sigmas below this differ little in what they do
_IN_FOCUS = 0.3  # frame pixels: the sigma that is left without any defocus, which is about that of a bare pixel
_LEAST_DISC = 0.7  # frame pixels of radius, below which a Gaussian does the same within the band that frames show
_LIMP = -7.0  # the `Choice.stiffness` that stands for none


class Choice(NamedTuple):
    """Settings, in measures in which equal steps change the image about equally."""

    width: float
    """See `width_of`."""
    defocus: float
    """The share of the variance beyond `_IN_FOCUS` that is a disc's."""
    sharpening: float
    gamma: float
    """The network gives the mean of 1 and a picture's 2.2, each by how likely it is."""
    strength: float
    """The binary logarithm of weight times threshold, over its first guess."""
    threshold: float
    """The same for the threshold."""
    mix: float
    stiffness: float
    """The binary logarithm of its ratio to the weight."""

    @property
    def sigma(self) -> float:
        """That of the whole PSF, in frame pixels."""
        return float(np.sqrt(max(np.exp(2 * self.width) - _SHARP**2, 0)))

    def at_most(self, sigma: float) -> "Choice":
        """Return the choice whose PSF is no wider than a sigma."""
        return self._replace(width=min(self.width, width_of(sigma)))

    def spared(self, sigma: float) -> "Choice":
        """Return the choice that leaves so much blur in the image."""
        return self._replace(width=width_of(np.sqrt(max(self.sigma**2 - sigma**2, 0))))

    def psf(self) -> PSF:
        """Return the blur of optics and pixel."""
        disc = self.defocus * max(self.sigma**2 - _IN_FOCUS**2, 0)
        if (radius := 2 * disc**0.5) < _LEAST_DISC:
            return Gaussian(round(self.sigma, 3))
        return Defocused(Gaussian(round((self.sigma**2 - disc) ** 0.5, 3)), round(radius, 3))

    def encoding(self, black: float) -> Gamma:
        """Return the gamma of frames whose black is given."""
        return Gamma(round(self.gamma, 2), black) if self.gamma > 1 else LINEAR

    def prior(self, scene: Scene) -> HuberBlend:
        """Return the default prior for a scene whose blur is that of the PSF in use."""
        guess = HuberBlend().suggestions(scene)
        weight = guess["weight"] * 2 ** (self.strength - self.threshold)
        stiffness = weight * (2**self.stiffness - 2**_LIMP)
        return HuberBlend(weight, guess["threshold"] * 2**self.threshold, self.mix, stiffness)


def width_of(sigma: float) -> float:
    """Return the `Choice.width` of a sigma in frame pixels."""
    return float(np.log(np.hypot(sigma, _SHARP)))


LEAST = Choice(width_of(0.05), 0.0, 0.0, 1.0, -5.0, -3.0, 0.0, _LIMP)
MOST = Choice(width_of(2.5), 1.0, 2.5, 2.4, 9.0, 4.0, 1.0, 2.0)


class Network(NamedTuple):
    """A few members that were fitted apart, each with one hidden layer beside a linear map."""

    names: list[str]
    means: Array
    ranges: Array
    hidden: Array
    """(member, input + 1, unit), with the biases last."""
    output: Array
    """(member, input + 1 + unit, setting)."""

    def __call__(self, features: Mapping[str, float]) -> Choice:
        """Return the settings for some features."""
        inputs = squashed(np.array([features[name] for name in self.names]), self.means, self.ranges)
        units = np.tanh(inputs @ self.hidden)
        choices = np.einsum("mi,mis->ms", np.hstack([np.tile(inputs, (len(units), 1)), units]), self.output)
        return Choice(*choices.mean(axis=0).clip(LEAST, MOST).tolist())


def squashed(features: Array, means: Array, ranges: Array) -> Array:
    """Return inputs that no odd feature can take far, with a last one for the bias."""
    inputs = np.nan_to_num(2 * np.tanh((features - means) / ranges))
    return np.concatenate([inputs, np.ones_like(inputs[..., :1])], axis=-1)


@cache
def _network() -> Network:
    stored = json.loads(files("fastsr.estimation").joinpath("fitted.json").read_text("utf-8"))
    return Network(stored["names"], *(np.array(stored[name]) for name in Network._fields[1:]))


def with_told(features: Mapping[str, float], sigma: float | None) -> dict[str, float]:
    """Return the network's inputs, given the sigma of the PSF if the user told it."""
    return {**features, "told": float(sigma is not None), "told width": 0 if sigma is None else width_of(sigma) + 1}


def choice_for(features: Mapping[str, float], sigma: float | None) -> Choice:
    """Return the settings for a burst. If a `sigma` is told, those of the prior suit it and the others mean nothing."""
    return _network()(with_told(features, sigma))
