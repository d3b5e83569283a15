"""The learned prior, as users meet it."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastsr.core.arrays import Array, finite, require_positive
from fastsr.core.files import replacing
from fastsr.priors.base import Markov, Scene
from fastsr.priors.field import Clique
from fastsr.priors.huber import SECOND, HuberBlend
from fastsr.priors.learned.examples import PATCH, examples
from fastsr.priors.learned.experts import Model, shipped
from fastsr.priors.learned.training import train

SCALES = (1, 2, 3, 4)
STEPS = 300
"""With `SCALES`, the default of `Learned.fit`."""

_MOST_EXAMPLES = 300  # bursts that are simulated for a scale
_PACE = 0.4  # of the learning rates of a training from scratch


@dataclass(frozen=True)
class Learned(Markov):
    """Small filters with potentials that were fitted to images, after Roth and Black's "Fields of Experts".

    Parameters
    ----------
    weight : float, optional
        More is smoother.
    threshold : float, optional
        Stretches every potential. It is in the units of the frames, and near their noise.
    stiffness : float, optional
        As for `HuberBlend`.
    scale : float, optional
        The filters that were fitted for the nearest scale are used. By default it is the run's.
    model : Model
        The filters and potentials, from `fit` or `load`; by default those in the package.
    """

    threshold: float | None = None
    stiffness: float | None = None
    scale: float | None = None
    model: Model = field(default_factory=shipped)

    def __post_init__(self) -> None:
        require_positive(self, "weight", "threshold", "scale")
        if not 0 <= (self.stiffness or 0) < np.inf:
            raise ValueError(f"Learned needs a stiffness of at least 0, not {self.stiffness!r}")
        if not isinstance(self.model, Model):
            raise ValueError(f"the model must be that of `Learned.fit` or `Learned.load`, not {self.model!r}")

    def cliques(self) -> list[Clique]:  # noqa: D102
        experts = self.model.nearest(self.scale or 1)
        nothing, stiffness = np.zeros_like(experts.knots[0]), (self.stiffness or 0) / (self.weight or 1)
        squares = [Clique(taps, nothing, nothing + 1, stiffness) for taps in SECOND if stiffness]
        return experts.cliques(self.threshold or 0) + squares

    def suggestions(self, scene: Scene) -> dict[str, float]:  # noqa: D102
        weight, threshold = self.model.nearest(self.scale or scene.scale).settings(scene)
        return {
            "weight": weight * threshold / (self.threshold or threshold),
            "threshold": threshold,
            "stiffness": HuberBlend().suggestions(scene)["stiffness"],
            "scale": scene.scale,
        }

    def adjusted(self, name: str, steps: float, free: list[str]) -> Self:  # noqa: D102
        # Held frames cannot judge these two: they do not show the detail that the filters were fitted to restore.
        if name in ("scale", "threshold"):
            return self
        return super().adjusted(name, 2 * steps if name == "stiffness" else steps, free)

    @classmethod
    def fit(
        cls,
        images: Iterable[ArrayLike],
        scales: Sequence[int] = SCALES,
        *,
        steps: int = STEPS,
        rng: int | np.random.Generator | None = 0,
        after_step: Callable[[], object] | None = None,
    ) -> Self:
        """Adapt the package's filters and potentials to one kind of image.

        Parameters
        ----------
        images : iterable of (row, col) or (row, col, channel) arrays
            Sharp and clean, as the results should be, in any units and at least 96 pixels a side. Channels are
            averaged.
        scales : sequence of int
            The scales to fit, from 1 to 8. The others keep the package's filters.
        steps : int
            Steps of the optimiser for each scale.
        rng : int, Generator or None
            Seed or source of randomness.
        after_step : callable, optional
            Called without arguments after each step.

        Returns
        -------
        Learned
            With every setting open.
        """
        if not (np.ndim(scales) == 1 and len(scales) and all(scale in range(1, 9) for scale in scales)):
            raise ValueError(f"scales must be a sequence of whole numbers from 1 to 8, not {scales!r}")
        if not (isinstance(steps, Integral) and steps >= 1):
            raise ValueError(f"steps must be a whole number of at least 1, not {steps!r}")
        greys, random, banks = [_grey(image) for image in images], np.random.default_rng(rng), dict(shipped().banks)
        if not greys:
            raise ValueError("fitting needs at least one image")
        for scale in map(int, scales):
            count = min(2 * steps, _MOST_EXAMPLES)
            course = examples([greys[at] for at in random.permutation(len(greys))], scale, count, random)
            banks[scale] = train(shipped().nearest(scale), course, steps, random, pace=_PACE, after_step=after_step)
        return cls(model=Model.of(banks))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the filters and potentials as JSON. The settings are left out, since they belong to a burst."""
        with replacing(path, overwrite=overwrite) as draft:
            draft.write_text(self.model.text, "utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file of `save` or of ``fastsr train``, and return a prior with every setting open."""
        try:
            return cls(model=Model(Path(path).expanduser().read_text("utf-8")))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path}: is not a prior file that fastsr can read ({error})") from error


def _grey(image: ArrayLike) -> Array:
    array = finite(image, "an image", np.float32)
    if array.ndim not in (2, 3) or min(array.shape[:2]) < PATCH or not array.size:
        raise ValueError(f"an image must be (rows, cols[, channels]) with sides of at least {PATCH}, not {array.shape}")
    grey = np.atleast_3d(array).mean(axis=2)
    if not np.ptp(grey):
        raise ValueError("an image is flat, so nothing can be learned from it")
    return np.asarray(grey)
