"""What is learned: filters with their potentials for each scale, and the file that holds them."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.priors.base import Scene
from fastsr.priors.field import Clique

VERSION = 1
SIDE = 5
"""The most rows and columns of a filter."""

_NOISINESS = 5  # times the noise over the detail: the first trait is zero where that is 1
_USUAL_BLUR = 0.4  # frame pixels: the sigma at which the second is zero
_LEAST_RATIOS, _MOST_RATIOS = (0.05, 0.7), (20, 2)


def traits(scene: Scene) -> Array:
    """Return the logarithms on which the settings depend, free of units and held near the range of the training."""
    ratios = _NOISINESS * scene.noise / scene.detail, scene.blur / _USUAL_BLUR
    return np.asarray(np.log(np.clip(ratios, _LEAST_RATIOS, _MOST_RATIOS)))


class Experts(NamedTuple):
    """The filters for one scale. The slope of a potential is a sum of ramps that each level off at a knot."""

    filters: Array
    """(filter, SIDE, SIDE), each in the top left corner."""
    knots: Array
    """(filter, part), as multiples of the prior's threshold."""
    heights: Array
    """(filter, part): where each ramp ends. A negative one lets the slope fall again, so that edges stay sharp."""
    exponents: Array
    """(2, trait): how the `traits` change the greatest slope and the threshold."""

    def cliques(self, threshold: float) -> list[Clique]:
        """Return the cliques for a weight of one."""
        rows, columns = (SIDE - np.flip(self.filters.any(axis=axis), 1).argmax(axis=1) for axis in (2, 1))
        members = zip(self.filters, rows, columns, self.heights / self.knots, threshold * self.knots, strict=True)
        return [Clique(taps[:down, :right], weights, knots) for taps, down, right, weights, knots in members]

    def settings(self, scene: Scene) -> tuple[float, float]:
        """Return the weight and the threshold that suit a scene."""
        slope, threshold = scene.noise * np.exp(self.exponents @ traits(scene))
        return float(slope / threshold), float(threshold)


class Model:
    """Experts for some scales. It is compared, hashed and shown by the text of its file."""

    def __init__(self, text: str) -> None:
        content = json.loads(text)
        if (version := content["fastsr_prior_version"]) > VERSION:
            raise ValueError(f"it has version {version}; upgrade fastsr, which reads up to {VERSION}")
        self.text, self.digest = text, hashlib.sha256(text.encode()).hexdigest()[:16]
        self.banks = {int(scale): _checked(fields) for scale, fields in content["scales"].items()}
        if min(self.banks, default=0) < 1:
            raise ValueError("it needs scales of at least 1")

    @classmethod
    def of(cls, banks: Mapping[int, Experts]) -> "Model":
        """Return the model of some experts by their scale, rounded as its file has them."""
        scales = {
            str(scale): {name: values.astype(float).round(6).tolist() for name, values in experts._asdict().items()}
            for scale, experts in sorted(banks.items())
        }
        return cls(json.dumps({"fastsr_prior_version": VERSION, "scales": scales}, separators=(",", ":")) + "\n")

    def nearest(self, scale: float) -> Experts:
        """Return the experts whose scale is nearest by ratio."""
        return self.banks[min(self.banks, key=lambda own: max(own / scale, scale / own))]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<model {self.digest}>"


def _checked(fields: dict[str, Any]) -> Experts:
    experts = filters, knots, heights, exponents = Experts(*(np.array(fields[name], float) for name in Experts._fields))
    shapes = filters.shape[1:], knots.shape[:-1], heights.shape, exponents.shape
    if shapes != ((SIDE, SIDE), (len(filters),), knots.shape, (2, 2)) or not knots.size:
        raise ValueError("the shapes of its arrays do not fit each other")
    if not (all(np.isfinite(values).all() for values in experts) and filters.any(axis=(1, 2)).all()):
        raise ValueError("it has a number that is not finite, or an empty filter")
    if (np.diff(knots, prepend=0) <= 0).any() or (heights.cumsum(axis=1) < 0).any():
        raise ValueError("its knots must be positive and rise, and no potential may fall")
    return experts


@cache
def shipped() -> Model:
    """Return the model that comes with the package."""
    return Model(resources.files(__package__).joinpath("model.json").read_text("utf-8"))
