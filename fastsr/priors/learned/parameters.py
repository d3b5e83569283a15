"""The free numbers of a bank of experts. Equal taps stay equal, so the bank stays the same when turned or mirrored."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.priors.learned.experts import SIDE, Experts

# The order of a derivative, its direction in degrees, and the shape of its filter.
_SEEDS = (
    (1, 0, (5, 4)),
    (1, 45, (4, 4)),
    (2, 0, (5, 5)),
    (2, 45, (5, 5)),
    (2, 22, (5, 5)),
    (3, 0, (3, 4)),
    (3, 45, (4, 4)),
    (4, 0, (3, 5)),
    (4, 45, (5, 5)),
)
_KNOTS, _HEIGHTS = (1.5, 10.0), (1.0, -0.6)  # of the first potentials
_LEAST_KNOT = 0.3  # of the threshold
_LEAST_GAP = 0.3  # between the logarithms of two knots
_LEAST_SLOPE = 0.02  # of a potential's slope at its first knot
_APART = 10  # more than any tap, so that a multiple of it keeps those of two families apart


def first_experts(scale: int) -> Experts:
    """Return derivatives of a Gaussian in several directions, with potentials near Huber's."""
    filters: list[Array] = []
    for order, degrees, shape in _SEEDS:
        rows, columns = np.indices(shape) - (np.array(shape)[:, None, None] - 1) / 2
        place = (columns + 1j * rows) * np.exp(-1j * np.radians(degrees)) / (0.5 + 0.1 * scale)
        bell = np.exp(-(place.real**2) / 2 - place.imag**2 / 2.3)
        seed = np.polynomial.hermite_e.hermeval(place.real, [0] * order + [1]) * bell
        for turned in (np.rot90(side, turns) for side in (seed, seed.T) for turns in range(4)):
            taps = _cornered(turned * (np.abs(turned) > 1e-9))
            if not any(np.allclose(taps, other) or np.allclose(taps, -other) for other in filters):
                filters.append(taps)
    knots, heights = (np.tile(values, (len(filters), 1)) for values in (_KNOTS, _HEIGHTS))
    return Experts(np.array(filters), knots, heights * 0.1 / scale**1.5, np.array([[0.2, -1.4], [-0.6, 0.4]]))


def _cornered(taps: Array) -> Array:
    top, left = np.argwhere(taps).min(axis=0)
    return np.pad(taps[top:, left:], [(0, SIDE - size) for size in taps[top:, left:].shape])


class Parameters:
    """The arrays that the optimiser moves, in `values`, and the way from them to experts and back."""

    def __init__(self, experts: Experts) -> None:
        sizes = np.abs(experts.filters).reshape(len(experts.filters), -1).round(9)
        # Turned and mirrored copies of a filter are a family, and have the same taps in another order.
        _, first, self.family = np.unique(np.sort(sizes), axis=0, return_index=True, return_inverse=True)
        shared, self.ties = np.unique(sizes + _APART * self.family[:, None], return_inverse=True)
        self.signs = np.sign(experts.filters).reshape(sizes.shape)
        heights = experts.heights[first]
        self.values = {
            "taps": shared % _APART,
            "knots": np.log(experts.knots[first]),
            "strengths": np.log(heights[:, :1]),
            "falls": heights[:, 1:] / heights[:, :1],
            "exponents": experts.exponents.copy(),
        }

    def _balanced(self, taps: Array) -> Array:
        """Return (filter, tap) values less their mean, so that brightness costs nothing."""
        used = self.signs != 0
        return np.asarray(used * (taps - (taps * used).sum(axis=1, keepdims=True) / used.sum(axis=1, keepdims=True)))

    def _taps(self) -> tuple[Array, Array]:
        taps = self._balanced(self.signs * self.values["taps"][self.ties])
        norms = np.linalg.norm(taps, axis=1, keepdims=True)
        return taps / norms, norms

    def experts(self) -> Experts:
        """Return the experts, with filters of unit norm."""
        values = self.values
        heights = np.exp(values["strengths"]) * np.insert(values["falls"], 0, 1, axis=1)
        filters = self._taps()[0].reshape(-1, SIDE, SIDE)
        return Experts(filters, np.exp(values["knots"])[self.family], heights[self.family], values["exponents"].copy())

    def finished(self) -> Experts:
        """Return the experts with each filter moved into its corner."""
        experts = self.experts()
        return experts._replace(filters=np.array([_cornered(taps) for taps in experts.filters]))

    def pulled_back(self, gradient: Experts) -> dict[str, Array]:
        """Return the gradient for each of `values`, given that for the experts."""
        experts, (taps, norms) = self.experts(), self._taps()
        along = gradient.filters.reshape(taps.shape)
        along = self._balanced(along - taps * (along * taps).sum(axis=1, keepdims=True)) / norms
        members = np.equal.outer(np.arange(self.family.max() + 1), self.family)
        return {
            "taps": np.bincount(self.ties.ravel(), (along * self.signs).ravel()),
            "knots": members @ (gradient.knots * experts.knots),
            "strengths": members @ (gradient.heights * experts.heights).sum(axis=1, keepdims=True),
            "falls": members @ (gradient.heights[:, 1:] * experts.heights[:, :1]),
            "exponents": gradient.exponents,
        }

    def constrain(self) -> None:
        """Keep the knots in order and every slope positive, so that the cost has a minimum."""
        knots, falls = self.values["knots"], self.values["falls"]
        gaps = _LEAST_GAP * np.arange(knots.shape[1])
        knots[:] = np.maximum.accumulate(np.maximum(knots - gaps, np.log(_LEAST_KNOT)), axis=1) + gaps
        falls[:] = np.diff(np.maximum(1 + falls.cumsum(axis=1), _LEAST_SLOPE), prepend=1)

    def prune(self, most: float) -> None:
        """Drop the weakest taps until at most so many are left. A filter keeps its two strongest sizes."""
        while np.count_nonzero(self.signs) > most:
            experts, used = self.experts(), self.signs != 0
            worth = np.where(used, np.abs(self._taps()[0]) * experts.heights[:, :1] ** 0.5, np.inf)
            for ties, row, kept in zip(self.ties, worth, used, strict=True):
                if len(set(ties[kept])) <= 2:
                    row[:] = np.inf
            if np.isinf(worth.min()):
                return
            self.signs[self.ties == self.ties.flat[worth.argmin()]] = 0
