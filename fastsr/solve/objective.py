"""The cost that a solver sees: folded frames and a prior, as functions of the variable that the prior acts on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.burst import Burst
from fastsr.model.fold import Fold
from fastsr.model.vectors import combine
from fastsr.priors import Markov, Prior
from fastsr.solve.colour import mix
from fastsr.solvers import Problem
from fastsr.solvers.preconditioner import inverse_filter


class Basis:
    """The linear map from the solver's variable to the normalised image: a mix of planes, then perhaps a blur."""

    def __init__(self, colours: Array, prior: Prior, burst: Burst) -> None:
        self.colours, self.burst = colours, burst
        self.synthesis = prior.synthesis(burst.dtype) if isinstance(prior, Markov) else None

    def mixed(self, variable: Array, *, adjoint: bool = False, out: Array | None = None) -> Array:
        """Apply the mix alone. With one plane there is none, and `variable` itself is returned."""
        return variable if len(variable) == 1 else mix(self.colours.T if adjoint else self.colours, variable, out)

    def image(self, variable: Array) -> Array:
        """Return the normalised image, which may be `variable` itself."""
        return self.mixed(self.synthesis(variable) if self.synthesis else variable)

    def variable(self, image: Array) -> Array:
        """Return a variable whose image is near the given one."""
        return image if len(image) == 1 else mix(np.linalg.inv(self.colours), image)

    def before(self, blur: Blur) -> Blur:
        """Return the blur of the mixed variable that equals `blur` of the image."""
        return blur.after(self.synthesis) if self.synthesis else blur


class Objective:
    """The cost of a variable, given folds whose weights are relative to a typical sample's.

    `densities` is the mean weight of each fold's samples to a pixel, the same for every tile of an image.
    """

    def __init__(
        self, folds: Sequence[Fold], densities: Sequence[float], prior: Prior, basis: Basis, radius: int
    ) -> None:
        self.folds = [replace(fold, blur=basis.before(fold.blur)) for fold in folds]
        self.basis, self.prior, burst = basis, prior, basis.burst
        self.field = prior.field(burst.unit, burst.dtype) if isinstance(prior, Markov) else None
        shares = np.ones(burst.planes) if burst.mosaic is None else np.bincount(burst.mosaic.ravel()) / 4
        power = sum(density * fold.blur.power for fold, density in zip(self.folds, densities, strict=True))
        self.powers = [power * share for share in shares @ basis.colours**2]
        self.spectrum = self.field.spectrum if self.field else 0.05 * self.powers[0][0, 0]
        self.radius = radius

    def normal(self, variable: Array, out: Array) -> Array:
        """Write the product with the data term's matrix, and return it."""
        image = self.basis.mixed(variable, out=out)
        total = self.folds[0].normal(image, out if image is variable else None)
        for fold in self.folds[1:]:
            combine(1, total, 1, fold.normal(image), total)
        return self.basis.mixed(total, adjoint=True, out=out)

    def right_side(self) -> Array:
        """Return the data term's pull on a variable of zero."""
        total = self.folds[0].right_side()
        for fold in self.folds[1:]:
            combine(1, total, 1, fold.right_side(), total)
        return self.basis.mixed(total, adjoint=True)

    def penalty(self, variable: Array, base: Array, out: Array) -> float:
        """Write `base` plus the prior's gradient, and return its value."""
        if self.field:
            return self.field(variable, base, out)
        burst = self.basis.burst
        image = burst.restored(self.basis.image(variable))
        value, gradient = self.prior.evaluate(image)
        if np.shape(gradient) != image.shape or not (np.isfinite(value) and np.isfinite(gradient).all()):
            raise ValueError(f"the prior must return a finite value and a finite gradient of shape {image.shape}")
        planes = np.array(
            np.moveaxis(np.atleast_3d(gradient) * burst.units / burst.unit**2, 2, 0), burst.dtype, order="C"
        )
        combine(1, base, 1, self.basis.mixed(planes, adjoint=True), out)
        return float(value) / burst.unit**2

    def leverage(self) -> float:
        """Return the degrees of freedom that a flat image spends on each pixel."""
        return float(np.mean([power / (power + self.spectrum + 1e-12) for power in self.powers]))

    def problem(self, parts: Callable[[], Sequence[Callable[[Array], Array]]] | None = None) -> Problem:
        """Return the cost as a solver takes it."""
        # At edges a Huber prior is far less stiff than where the image is flat.
        filters = [
            inverse_filter(power + self.spectrum / 2, self.radius, self.basis.burst.dtype) for power in self.powers
        ]

        def precondition(gradient: Array, out: Array) -> Array:
            for plane, inverse in enumerate(filters):
                inverse(gradient[plane], out=out[plane])
            return out

        # Without a prior, the slow pace of fine detail is what keeps the noise out.
        return Problem(
            self.normal, self.right_side(), self.penalty, precondition if np.any(self.spectrum) else None, parts
        )
