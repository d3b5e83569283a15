"""The basis in which a prior acts.

Channels share their edges, so their differences are far smoother than any one of them. Along the principal axes of
the reference's detail, scaled to be equally rough, one prior suits every plane, and edges get no colour fringes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.core.devices import module_of
from fastsr.kernels import vectors
from fastsr.model.blur import Blur
from fastsr.priors import Markov, Prior

_SMOOTHEST = 0.1  # of the roughest axis


def colour_basis(image: Array) -> Array:
    """Return the matrix that makes channels from equally rough planes, given (channel, ..., row, col) pixels."""
    channels = len(image)
    steps = np.concatenate([np.diff(image, axis=axis).reshape(channels, -1) for axis in (-2, -1)], axis=1).astype(float)
    powers, axes = np.linalg.eigh(np.einsum("ai,bi->ab", steps, steps) / steps.shape[1])
    axes = axes[:, ::-1] * np.where(axes[:, ::-1].sum(axis=0) < 0, -1, 1)
    powers = np.maximum(powers[::-1], 1e-12)
    return np.asarray(axes * np.clip((powers / powers[0]) ** 0.5, _SMOOTHEST, 1))


def decoupled(colours: Array, precisions: Array) -> Array:
    """Return a basis as rough as `colours`, whose planes are independent under the noise of each channel too."""
    if np.ptp(precisions) == 0:
        return colours
    turned = colours @ np.linalg.eigh(colours.T * precisions @ colours)[1]
    return np.asarray(turned[:, np.argsort(-np.linalg.norm(turned, axis=0), kind="stable")])


def mix(matrix: Array, image: Array, out: Array | None = None) -> Array:
    """Return the planes ``matrix @ image`` of a (plane, row, col) image. `out` may not be `image`."""
    out = module_of(image).empty((len(matrix), *image.shape[1:]), image.dtype) if out is None else out
    parallel.run(
        vectors.mix, image.shape[1], image.size * len(out), np.ascontiguousarray(matrix, image.dtype), image, out
    )
    return out


@dataclass(frozen=True, eq=False)
class Basis:
    """The linear map from the solver's variable to the normalised image: a mix of planes, then perhaps a blur."""

    colours: Array
    synthesis: Blur | None = None

    @classmethod
    def of(cls, colours: Array, prior: Prior, dtype: DTypeLike) -> "Basis":
        """Return the basis in which a prior acts."""
        return cls(colours, prior.synthesis(dtype) if isinstance(prior, Markov) else None)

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
