"""Huber-Markov priors, which keep edges: ``weight * sum(huber(D x)) / 2``.

``huber(u)`` is ``u**2`` up to the threshold T, and ``2 T |u| - T**2`` beyond it. Two of them are from Hu He and
Lisimachos Kondi, "MAP Based Resolution Enhancement of Video Sequences Using a Huber-Markov Random Field Image Prior
Model".
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastsr.core.arrays import require_positive
from fastsr.priors.base import Markov, Scene
from fastsr.priors.field import Clique

_DIAGONAL = np.diag([-1, 1]) / np.sqrt(2)
FIRST: list[ArrayLike] = [[[-1, 1]], [[-1], [1]], _DIAGONAL, _DIAGONAL[::-1]]
SECOND: list[ArrayLike] = [[[1, -2, 1]], [[1], [-2], [1]], np.diag([0.5, -1, 0.5]), np.diag([0.5, -1, 0.5])[::-1]]
# `edge_slope` is a power law, whose exponents were fitted to the best weights of simulated bursts of many scenes and
# cameras. Its factor is the slope, in deviations of the noise, at which all of its ratios are one.
_SLOPE = 0.17
_NOISE_POWER, _DETAIL_POWER, _SCALE_POWER, _BLUR_POWER = 0.6, 0.5, 1.8, 0.8
_USUAL_SCALE, _LEAST_SCALE = 2, 1.5  # the law is taken no further than the least
_USUAL_BLUR, _LEAST_BLUR = 0.38, 0.25  # frame pixels

_THRESHOLD = 0.4  # the first guess, as a share of `Scene.detail` at a scale of one
_MIX, _MIX_STEP = 0.4, 0.3  # the first guess, and a change that makes a noticeable difference
_HARMLESS_ERROR = 0.015  # frame pixels of `Scene.model_error` that call for no stiffness
_STIFFNESS = 2  # for each squared frame pixel beyond that, at a scale of one


def edge_slope(scene: Scene) -> float:
    """Return a first guess at weight times threshold, which sets how much a strong edge costs."""
    coarseness = (_USUAL_SCALE / max(scene.scale, _LEAST_SCALE)) ** _SCALE_POWER
    sharpness = (_USUAL_BLUR / max(scene.blur, _LEAST_BLUR)) ** _BLUR_POWER
    noisiness = (scene.noise / scene.contrast) ** _NOISE_POWER
    smoothness = (scene.contrast / scene.detail) ** _DETAIL_POWER
    return float(_SLOPE * scene.noise * noisiness * smoothness * (coarseness * sharpness))


@dataclass(frozen=True)
class Huber(Markov):
    """Huber potentials on first differences along rows, columns and both diagonals.

    Parameters
    ----------
    weight : float, optional
    threshold : float, optional
        In the units of the frames.
    """

    threshold: float | None = None

    filters: ClassVar[list[ArrayLike]] = FIRST
    strength: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        require_positive(self, "weight", "threshold")

    @classmethod
    def from_paper(cls, temperature: float, threshold: float, noise_variance: float) -> Self:
        """Make the prior from He and Kondi's λ, T and noise variance; the cost is theirs times that variance."""
        return cls(noise_variance / temperature, threshold)

    def cliques(self) -> list[Clique]:  # noqa: D102
        return [Clique(taps, 1.0, self.threshold or 0) for taps in self.filters]

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        threshold = self.threshold or _THRESHOLD * scene.detail / scene.scale**0.5
        return {"weight": self.strength * edge_slope(scene) / threshold, "threshold": threshold}

    def adjusted(self, name: str, steps: float, free: list[str]) -> Self:  # noqa: D102
        changed = super().adjusted(name, steps, free)
        # The weight follows the threshold, so that edges go on costing the same.
        return changed.adjusted("weight", -steps, free) if name == "threshold" and "weight" in free else changed


@dataclass(frozen=True)
class HuberLaplacian(Huber):
    """He and Kondi's approach I: one potential on a pixel less the mean of its four neighbours."""

    filters: ClassVar[list[ArrayLike]] = [[[0, -0.25, 0], [-0.25, 1, -0.25], [0, -0.25, 0]]]
    strength: ClassVar[float] = 8.0


@dataclass(frozen=True)
class HuberDirectional(Huber):
    """He and Kondi's approach II: a potential on each second difference along rows, columns and both diagonals."""

    filters: ClassVar[list[ArrayLike]] = SECOND


@dataclass(frozen=True)
class HuberBlend(Huber):
    """A blend of `Huber`, which suits sharp edges, and `HuberDirectional`, which suits smooth shading.

    Parameters
    ----------
    weight, threshold : float, optional
    mix : float, optional
        The share of the second differences, from 0 to 1.
    stiffness : float, optional
        Adds ``stiffness * sum((D x)**2) / 2`` over the second differences. Errors of the model grow with the contrast,
        and without this the brightest edges and stars would follow them.
    """

    mix: float | None = None
    stiffness: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 <= (self.mix or 0) <= 1 and 0 <= (self.stiffness or 0) < np.inf):
            raise ValueError(f"HuberBlend needs a mix from 0 to 1 and a stiffness of at least 0, not {self}")

    def cliques(self) -> list[Clique]:  # noqa: D102
        mix, threshold, stiffness = self.mix or 0, self.threshold or 0, (self.stiffness or 0) / (self.weight or 1)
        first = [Clique(taps, 1 - mix, threshold) for taps in FIRST if mix < 1]
        return first + [Clique(taps, mix, threshold, stiffness) for taps in SECOND if mix or stiffness]

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        stiffness = _STIFFNESS * scene.scale * max(scene.model_error**2 - _HARMLESS_ERROR**2, 0)
        return super().suggestions(scene) | {"mix": _MIX, "stiffness": stiffness}

    def adjusted(self, name: str, steps: float, free: list[str]) -> Self:  # noqa: D102
        if name == "mix":
            return replace(self, mix=float(np.clip((self.mix or 0) + _MIX_STEP * steps, 0, 1)))
        return super().adjusted(name, 2 * steps if name == "stiffness" else steps, free)
