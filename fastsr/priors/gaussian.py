"""No prior, and the three Gaussian priors of Condurache's tutorial."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from fastsr.core.arrays import require_positive
from fastsr.model.blur import Blur
from fastsr.priors.base import Markov, Scene
from fastsr.priors.field import Clique

_WIDEST = 256  # output pixels: four frame pixels at the greatest scale
_RADIUS = 0.7  # frame pixels: the first guess at that of a Gaussian process
_RADIUS_STEPS = 3  # noticeable differences in a doubling of it
_PIXEL_VARIANCE = 1 / 4  # the first guess at that of a pixel under `Tikhonov`, over the squared contrast
_STEP_VARIANCE = 3  # and at that of a difference under `Gaussian`, over the squared detail


@dataclass(frozen=True)
class Flat(Markov):
    """No prior, which gives the maximum-likelihood estimate.

    Noise takes over as that estimate converges. So unless the solver is given its `maxiter`, `fastsr.super_resolve`
    stops at the step after which frames that were held out are predicted best.
    """

    weight: float | None = 1.0

    def cliques(self) -> list[Clique]:  # noqa: D102
        return []

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        return {"weight": 1.0}


@dataclass(frozen=True)
class Tikhonov(Markov):
    """``weight * sum((x - mean)**2) / 2``: independent pixels about the reference frame's mean.

    On its own, the prior takes the mean to be zero.

    Parameters
    ----------
    weight : float, optional
    """

    def cliques(self) -> list[Clique]:  # noqa: D102
        return [Clique([[1]])]

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        return {"weight": (scene.noise / scene.contrast) ** 2 / _PIXEL_VARIANCE}


@dataclass(frozen=True)
class Gaussian(Markov):
    """``weight * sum((D x)**2) / 2``, with D the differences of neighbours along rows and along columns.

    Parameters
    ----------
    weight : float, optional
        The tutorial's ψ times the noise variance.
    """

    def cliques(self) -> list[Clique]:  # noqa: D102
        return [Clique([[-1, 1]]), Clique([[-1], [1]])]

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        return {"weight": (scene.noise / scene.detail) ** 2 / _STEP_VARIANCE}


@dataclass(frozen=True)
class GaussianProcess(Tikhonov):
    """The prior with covariance ``Z = A exp(-d**2 / radius**2)`` between pixels a distance d apart.

    Z is never inverted: the image is the mean plus a Gaussian blur of a white variable u, and the prior, on its own
    too, is ``weight * sum(u**2) / 2``.

    Parameters
    ----------
    weight : float, optional
    radius : float, optional
        In output pixels.
    """

    radius: float | None = None

    def __post_init__(self) -> None:
        require_positive(self, "weight")
        require_positive(self, "radius", most=_WIDEST)

    @classmethod
    def from_paper(cls, amplitude: float, radius: float, noise_variance: float) -> Self:
        """Make the prior from the tutorial's A and r."""
        taps, _ = Blur.gaussian(radius**2 / 4).terms[0]
        return cls(float(noise_variance * np.sum(taps**2) ** 2 / amplitude), radius)

    def synthesis(self, dtype: DTypeLike) -> Blur | None:  # noqa: D102
        return Blur.gaussian((self.radius or 0) ** 2 / 4, np.dtype(dtype))

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        return {"weight": (scene.noise / scene.contrast) ** 2, "radius": _RADIUS * scene.scale}

    def adjusted(self, name: str, steps: float, free: list[str]) -> Self:  # noqa: D102
        return super().adjusted(name, steps / _RADIUS_STEPS if name == "radius" else steps, free)
