"""Total variation, plain and bilateral. Absolute values are rounded off below `smoothing`, as by Huber."""

from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

import numpy as np

from fastsr.core.arrays import require_positive
from fastsr.priors.base import Markov, Scene
from fastsr.priors.field import Clique
from fastsr.priors.huber import edge_slope

_WEIGHT, _BILATERAL_WEIGHT = 2.5, 0.6  # first guesses, in units of `edge_slope`; the second is shared by more pairs
_SMOOTHING = 0.2  # the first guess, as a share of the detail between two output pixels
_MOST_DECAY, _MOST_RADIUS = 10, 8


@dataclass(frozen=True)
class TotalVariation(Markov):
    """``weight * sum(|gradient of x|)``, with the Euclidean norm of the forward differences.

    Parameters
    ----------
    weight, smoothing : float, optional
        Both in the units of the frames.
    """

    smoothing: float | None = None

    group: ClassVar[int] = 2

    def __post_init__(self) -> None:
        require_positive(self, "weight", "smoothing")

    def cliques(self) -> list[Clique]:  # noqa: D102
        smoothing = self.smoothing or 1
        return [Clique(taps, 1 / smoothing, smoothing) for taps in ([[-1, 1], [0, 0]], [[-1, 0], [1, 0]])]

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        return {"weight": _WEIGHT * edge_slope(scene), "smoothing": _SMOOTHING * scene.detail / scene.scale}


@dataclass(frozen=True)
class BilateralTV(TotalVariation):
    """``weight * sum(decay**(|m| + |n|) * |x - x shifted by (m, n)|)`` over each pair of pixels within `radius`.

    It is from Farsiu, Robinson, Elad and Milanfar, "Fast and Robust Multiframe Super Resolution".

    Parameters
    ----------
    weight, smoothing : float, optional
        Both in the units of the frames.
    decay : float
    radius : int
    """

    decay: float = 0.5
    radius: int = 2

    group: ClassVar[int] = 1

    def __post_init__(self) -> None:
        require_positive(self, "weight", "smoothing")
        require_positive(self, "decay", most=_MOST_DECAY)
        if not (isinstance(self.radius, Integral) and 1 <= self.radius <= _MOST_RADIUS):
            allowed = f"a whole number from 1 to {_MOST_RADIUS}"
            raise ValueError(f"the radius of BilateralTV must be {allowed}, not {self.radius!r}")

    def cliques(self) -> list[Clique]:  # noqa: D102
        smoothing, members = self.smoothing or 1, []
        for down in range(self.radius + 1):
            for right in range(-self.radius if down else 1, self.radius + 1):
                taps = np.zeros((down + 1, abs(right) + 1))
                taps[0, 0], taps[-1, -1] = -1, 1
                weight = self.decay ** (down + abs(right)) / smoothing
                members.append(Clique(taps[:, ::-1] if right < 0 else taps, weight, smoothing))
        return members

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        return super().suggestions(scene) | {"weight": _BILATERAL_WEIGHT * edge_slope(scene)}
