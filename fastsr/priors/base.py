"""What the built-in priors share: Huber potentials on small filters, and settings that can be left open."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsr.core.arrays import Array, finite, require_positive
from fastsr.model.blur import Blur
from fastsr.priors.field import Clique, Field

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


@runtime_checkable
class Prior(Protocol):
    """All that a prior of your own needs. The cost is ``sum(weights * residuals**2) / 2`` plus the prior's value."""

    def evaluate(self, image: Array) -> tuple[float, Array]:
        """Return the value and the gradient at a (row, col[, channel]) image, in the units of the frames."""


class Scene(NamedTuple):
    """What a prior needs to know to suggest its own settings, in the units of the frames."""

    noise: float
    detail: float
    """The mean absolute difference between neighbouring frame pixels, less what the noise adds."""
    contrast: float
    """The standard deviation of a frame."""
    scale: float
    blur: float
    """The sigma of the PSF, in frame pixels."""
    model_error: float
    """The displacement, in frame pixels, that errors of the model amount to at the strongest edges."""


@dataclass(frozen=True)
class Markov(ABC):
    """A prior whose value is half a weighted sum of Huber functions of filter responses.

    A setting that is None is chosen from the data by `fastsr.super_resolve`.
    """

    weight: float | None = None

    group: ClassVar[int] = 1
    """This many consecutive cliques share one potential, of the norm of their responses."""

    def __post_init__(self) -> None:
        require_positive(self, "weight")

    @abstractmethod
    def cliques(self) -> list[Clique]:
        """Return the filters with their potentials, for a weight of one."""

    @abstractmethod
    def suggestions(self, scene: Scene) -> dict[str, float]:
        """Return a first guess at each setting."""

    def synthesis(self, dtype: DTypeLike) -> Blur | None:
        """Return the blur that makes the image from the variable that the prior acts on, if the two differ."""
        return None

    def open_settings(self) -> list[str]:
        """Return the names of the settings that are left to be chosen."""
        return [field.name for field in fields(self) if getattr(self, field.name) is None]

    def guessed(self, scene: Scene) -> Self:
        """Return this prior with a first guess for each open setting."""
        suggestions = self.suggestions(scene)
        return replace(self, **{name: float(suggestions[name]) for name in self.open_settings()})

    def adjusted(self, name: str, steps: float, free: list[str]) -> Self:
        """Return this prior with a setting moved by a number of steps that each make a noticeable difference."""
        return replace(self, **{name: float(getattr(self, name) * 2.0**steps)})

    def field(self, unit: float = 1.0, dtype: DTypeLike = np.float32) -> Field:
        """Return the prior as kernels take it, for images that were divided by `unit`."""
        if missing := self.open_settings():
            raise ValueError(f"{type(self).__name__} needs its {' and '.join(missing)} to be used on its own")
        return Field(self.cliques(), self.weight or 0.0, self.group, unit, dtype)

    def _applied(self, image: ArrayLike) -> tuple[Field, Array, Callable[[Array], Array]]:
        """Return the field, the image as (plane, row, col), and the way back from that layout."""
        array = finite(image, "the image", np.result_type(np.asarray(image).dtype, np.float32))
        if array.ndim not in (2, 3) or not array.size:
            raise ValueError(f"the image must have shape (rows, cols) or (rows, cols, channels), not {array.shape}")
        planes = np.ascontiguousarray(np.moveaxis(np.atleast_3d(array), 2, 0))
        return self.field(dtype=array.dtype), planes, lambda result: np.moveaxis(result, 0, 2).reshape(array.shape)

    def evaluate(self, image: ArrayLike) -> tuple[float, Array]:
        """Return the value and the gradient at a (row, col[, channel]) image; channels are taken one by one."""
        field, planes, restore = self._applied(image)
        gradient = np.zeros_like(planes)
        return field(planes, gradient, gradient), restore(gradient)

    def subproblem(self, image: ArrayLike) -> "LinearOperator[Any]":
        """Return the matrix A of the Gaussian prior ``x' A x / 2`` that touches this one at a 2-D image.

        ``A @ image.ravel()`` is the gradient. Solving ``(W.normal() + A) x = W.T @ y`` and repeating with the new
        image never raises the cost. For a Gaussian prior, A is the inverse covariance and the same for any image.
        """
        from fastsr.model.linear import ImageOperator, Map  # scipy.sparse is slow to import

        if np.ndim(image) != 2:
            raise ValueError("the subproblem is that of one 2-D image")
        field, planes, _ = self._applied(image)
        product = Map(field.subproblem(planes), planes.shape)
        return ImageOperator(product, product, planes.dtype)
