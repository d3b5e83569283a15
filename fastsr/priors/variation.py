"""Total variation, plain and bilateral. Absolute values are rounded off below `smoothing`, as by Huber."""

from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

import numpy as np

from fastsr.core.arrays import require_positive
from fastsr.priors.base import Markov, Scene
from fastsr.priors.field import Clique
from fastsr.priors.huber import edge_slope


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
        return {"weight": 2.5 * edge_slope(scene), "smoothing": 0.2 * scene.detail / scene.scale}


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
        require_positive(self, "decay", most=10)
        if not (isinstance(self.radius, Integral) and 1 <= self.radius <= 8):
            raise ValueError(f"the radius of BilateralTV must be a whole number from 1 to 8, not {self.radius!r}")

    def cliques(self) -> list[Clique]:  # noqa: D102
        smoothing, members = self.smoothing or 1, []
        for down in range(self.radius + 1):
            for right in range(-self.radius if down else 1, self.radius + 1):
                taps = np.zeros((down + 1, abs(right) + 1))
                taps[0, 0], taps[-1, -1] = -1, 1
                members.append(
                    Clique(taps[:, :: -1 if right < 0 else 1], self.decay ** (down + abs(right)) / smoothing, smoothing)
                )
        return members

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        return super().suggestions(scene) | {"weight": 0.6 * edge_slope(scene)}
