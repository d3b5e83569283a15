"""A Gauss-Newton step on the motion and lighting of frames against a scene: a reference, or a reconstruction."""

from dataclasses import dataclass

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array, Shape
from fastsr.core.devices import module_of
from fastsr.kernels.alignment import ENTRIES, GAIN, OFFSET, RESIDUAL, SHIFT_X, SHIFT_Y, TERMS, accumulate
from fastsr.model.blur import Blur
from fastsr.model.burst import Views
from fastsr.model.motion.models import GENERATORS, centring, nearest
from fastsr.model.sampler import Sampler

# What is assumed of a step before the data are seen, so that it stays small where they say nothing.
_LIKELY_MOVE, _LIKELY_GAIN, _LIKELY_OFFSET = 3.0, 0.1, 10  # frame pixels, a share, and normalised values
_TOLERATED = 4.0  # standard deviations
_BIAS = 0.01  # frame pixels by which aliasing and clipping displace detail, however little noise there is
_LOOSE = 3.0  # the `looseness` that photographs reach, with their empty skies
_FIRST_LIMIT = 2.0  # normalised: `Equations.limits` before any residual is known
_MISFIT = 9  # times the usual variance of the residuals, beyond which a frame fits no model
_MOST_VOTE = 60  # prices of a parameter: the most that one frame's error counts against a model
_EVEN = np.linspace(-0.9, 0.9, 10)  # the centres of ten equal parts of a side, in centred coordinates


def with_slopes(image: Array) -> Array:
    """Return a (plane, row, col) image and its central differences along rows and columns, stacked."""
    scene: Array = module_of(image).empty((3, *image.shape), image.dtype)
    difference, same = np.array([-0.5, 0, 0.5]), np.ones(1)
    scene[0] = image
    Blur([(difference, same)], image.dtype)(image, out=scene[1])
    Blur([(same, difference)], image.dtype)(image, out=scene[2])
    return scene


def first_camera(lighting: Array, limits: Array | float = _FIRST_LIMIT) -> Array:
    """Return the `camera` of `gather` for (K, 2) gains and offsets, which tolerates a displacement of one pixel."""
    return np.column_stack([lighting, np.broadcast_to(limits, len(lighting)), np.ones(len(lighting))])


def gather(scene: Array, sampler: Sampler, views: Views, camera: Array, frame_shape: Shape) -> Array:
    """Return the (view, term, term) products of `fastsr.kernels.alignment`, for a homography in centred coordinates."""
    to_image = sampler.placement @ np.linalg.inv(centring(frame_shape))
    axes, products = np.empty((sampler.shape[0], 4)), np.zeros((sampler.shape[0], TERMS, TERMS))
    axes[:] = to_image[..., (1, 0, 1, 0), (2, 2, 1, 0)]
    weights = views.values[:0, 0] if views.weights is None else views.weights
    arguments = scene, sampler.geometry, views.values, weights, camera.astype(scene.dtype), axes, products
    parallel.run(accumulate, len(products), views.values.size * 30, *arguments)
    return products + np.tril(products, -1).swapaxes(1, 2)


@dataclass
class Equations:
    """The normal equations of each frame, gathered at the given (K, 3, 3) matrices."""

    products: Array
    matrices: Array
    frame_shape: Shape

    @property
    def counts(self) -> Array:
        """The weighted number of samples of each frame."""
        return self.products[:, OFFSET, OFFSET]

    @property
    def variances(self) -> Array:
        """The weighted mean of each frame's squared residuals."""
        return np.asarray(self.products[:, RESIDUAL, RESIDUAL] / np.maximum(self.counts, 1e-6) + 1e-12)

    @property
    def limits(self) -> Array:
        """The residual of each frame at which a sample of the next step loses three quarters of its weight."""
        return np.asarray(_TOLERATED * np.sqrt(self.variances) + 1e-4)

    @property
    def _shifting(self) -> Array:
        """The sum of each frame's squared slopes along both axes, in centred coordinates."""
        return np.asarray(self.products[:, SHIFT_X, SHIFT_X] + self.products[:, SHIFT_Y, SHIFT_Y])

    @property
    def steepness(self) -> Array:
        """The sum of each frame's squared slopes along one axis, to a frame pixel."""
        return np.asarray(self._shifting * centring(self.frame_shape)[0, 0] ** 2 / 2)

    def solve(self, model: str | None, boost: float = 1.0) -> tuple[Array, Array, Array]:
        """Return the best matrices of a model, the (K, 2) change of gain and offset, and the squared error left.

        With no `model` the matrices stay. `boost` lengthens the step.
        """
        centred, count = centring(self.frame_shape), len(self.products)
        current = centred @ self.matrices @ np.linalg.inv(centred)
        start = nearest(current, model) if model else current
        generators = GENERATORS[model] if model else np.zeros((0, 3, 3))
        # The new matrix is (I + sum of generators) @ start, so its change from the current one is linear in them.
        jump = start @ np.linalg.inv(current)
        jump /= jump[:, 2:, 2:]
        changes = np.concatenate([generators @ jump[:, None], (jump - np.eye(3))[:, None]], axis=1)
        changes -= changes[..., 2:, 2:] * np.eye(3)
        # The columns are the model's parameters, the gain, the offset, and the error that the start leaves.
        basis, size = np.zeros((count, TERMS, len(generators) + 3)), len(generators)
        basis[:, :ENTRIES, [*range(size), -1]] = changes.reshape(count, size + 1, 9)[..., :ENTRIES].swapaxes(1, 2)
        basis[:, GAIN, size], basis[:, OFFSET, size + 1], basis[:, RESIDUAL, -1] = 1, 1, -1
        reduced = basis.swapaxes(1, 2) @ self.products @ basis
        likely = np.array([2 * _LIKELY_MOVE / max(self.frame_shape)] * size + [_LIKELY_GAIN, _LIKELY_OFFSET])
        damping = self.variances[:, None, None] * np.diag(likely**-2)
        damped = reduced[:, :-1, :-1] * (1 + 1e-6 * np.eye(size + 2)) + damping
        step = -np.linalg.solve(damped, reduced[:, :-1, -1:])[..., 0]
        error = reduced[:, -1, -1] + np.einsum("ki,ki->k", step, reduced[:, :-1, -1])
        stepped = (np.eye(3) + np.einsum("ki,iab->kab", boost * step[:, :size], generators)) @ start
        matrices = np.linalg.inv(centred) @ nearest(stepped, model) @ centred if model else self.matrices
        return matrices / matrices[:, 2:, 2:], boost * step[:, size:], error

    def looseness(self) -> Array:
        """Return for each model how much less sure the frame's corners are than if its detail were spread evenly.

        It is a ratio of variances, each over that of a shift, for a usual frame. A small planet or three bright stars
        say where they are, and little about the corners.
        """
        x, y = centring(self.frame_shape)[0, 0] * np.array(self.frame_shape)[::-1] / 2
        points = _moves(*np.meshgrid((-x, x), (-y, y)))
        everywhere = _moves(*np.meshgrid(_EVEN * x, _EVEN * y))
        information = self.products[:, :ENTRIES, :ENTRIES] / (self._shifting + 1e-30)[:, None, None]
        even = everywhere.T @ everywhere / len(everywhere)
        both, ratios = np.array([information.mean(axis=0) + 1e-9 * even, even]), []
        for generators in GENERATORS.values():
            basis = generators.reshape(-1, 9)[:, :ENTRIES]
            moves = basis @ points.T
            ours, best = (np.linalg.solve(basis @ both @ basis.T, moves) * moves).sum(axis=(1, 2))
            ratios.append(ours / best)
        return np.asarray(np.divide(ratios, ratios[0]))

    def simplest_model(self, penalty: float, aliasing: float = 0.0) -> str:
        """Return the model with the least error, when each parameter of each frame costs `penalty` variances.

        The parameters of a model that the data do not hold over the whole frame cost that much more. Each must also
        explain more than a displacement of `aliasing` frame pixels would.
        """
        errors = np.array([self.solve(model)[2] for model in GENERATORS])
        # A frame that fits no model has no vote, but one that plainly needs a model outvotes the rest.
        fitting = self.variances <= _MISFIT * np.median(self.variances)
        precision = np.median(self.steepness / self.variances)
        loose = np.maximum.accumulate(np.maximum(self.looseness() / _LOOSE - 1, 0))
        prices = penalty * (1 + loose) + precision * (aliasing**2 + _BIAS**2 * loose)
        costs = np.cumsum(prices * np.diff([len(each) for each in GENERATORS.values()], prepend=0))
        excess = np.minimum((errors - errors[-1]) / self.variances, _MOST_VOTE * prices[-1])[:, fitting].mean(axis=1)
        return list(GENERATORS)[np.argmin(excess + costs)]


def _moves(x: Array, y: Array) -> Array:
    """Return how the x, and then the y, of some centred points change with the eight entries of a homography."""
    x, y, one, zero = x.ravel(), y.ravel(), np.ones(x.size), np.zeros(x.size)
    return np.hstack([[x, y, one, zero, zero, zero, -x * x, -x * y], [zero, zero, zero, x, y, one, -x * y, -y * y]]).T
