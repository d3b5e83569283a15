"""The gradient of an example's error with respect to the experts, back through each of the solver's steps.

The lengths and momenta of the steps count as constants. The run's own kernels do most of the work, and no framework
for automatic differentiation is needed.
"""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastsr.core.arrays import Array
from fastsr.priors.field import Field
from fastsr.priors.learned.examples import Descent, Example
from fastsr.priors.learned.experts import SIDE, Experts, traits

_NUDGE = 0.02  # of the noise: the step of the difference that stands for the prior's Hessian


def field_of(experts: Experts, example: Example) -> Field:
    """Return the experts with their settings for an example."""
    weight, threshold = experts.settings(example.scene)
    return Field(experts.cliques(threshold), weight, 1, 1.0, np.float32)


def summed(gradients: Iterable[Experts]) -> Experts:
    """Return the sum of some gradients."""
    return Experts(*(np.sum(each, axis=0) for each in zip(*gradients, strict=True)))


def error_gradient(experts: Experts, example: Example, sparsity: int = 4) -> Experts:
    """Return the gradient of half the squared error, estimated from one row of cliques in `sparsity`."""
    field = field_of(experts, example)
    problem = example.problem(field)
    assert problem.precondition
    descent = example.solved(problem)
    # What the error gains for each unit of change of the image, and of the direction, after the step at hand.
    by_image, by_direction = example.error(descent.images[-1]), np.zeros_like(example.start)
    zero, parts, pairs = np.zeros_like(example.start), [], np.zeros((SIDE**2, SIDE**2))
    steps = list(zip(descent.images[:-1], _filtered(descent), descent.coefficients, strict=True))
    for image, filtered, (momentum, length) in reversed(steps):
        by_direction += np.float32(length) * by_image
        by_gradient = -problem.precondition(by_direction, np.empty_like(image))
        by_direction *= np.float32(momentum)
        windows = _windows(by_gradient, sparsity)
        parts.append(_of_slope(experts, example, _windows(image, sparsity), windows))
        pairs -= windows @ _windows(filtered, sparsity).T / 2

        nudge = np.float32(_NUDGE * example.scene.noise / (by_gradient.std() + 1e-20))
        before, after = np.empty_like(image), np.empty_like(image)
        field(image, zero, before)
        field(image + nudge * by_gradient, zero, after)
        by_image += (after - before) / nudge + problem.normal(by_gradient, np.empty_like(image))
    # The preconditioner inverts half the prior's curvature. Without this term, fitting drifts to priors that are slow.
    return Experts(*(sparsity * each for each in summed([*parts, _of_curvature(experts, example, pairs)])))


def _filtered(descent: Descent) -> list[Array]:
    """Return the preconditioned gradient at the start of each step."""
    momenta, lengths = np.array(descent.coefficients, np.float32).T[..., None, None, None]
    directions = np.diff(descent.images, axis=0) / lengths
    return list(momenta * np.roll(directions, 1, axis=0) - directions)  # the first momentum is zero


def _windows(image: Array, sparsity: int) -> Array:
    """Return the (tap, place) pixels under a filter, in one row of places in `sparsity`."""
    return sliding_window_view(image[0], (SIDE, SIDE))[::sparsity].transpose(2, 3, 0, 1).reshape(SIDE**2, -1)


def _of_slope(experts: Experts, example: Example, windows: Array, steps: Array) -> Experts:
    """Return the gradient of the prior's slope at an image along a direction, given the windows of both."""
    weight, threshold = experts.settings(example.scene)
    filters, weights = experts.filters.reshape(-1, SIDE**2).astype(np.float32), weight * experts.heights / experts.knots
    responses, changes = filters @ windows, filters @ steps
    slopes, bends, whole, inner = np.zeros_like(responses), np.zeros_like(responses), [], []
    for limit, factor in np.array([threshold * experts.knots.T, weights.T], np.float32).swapaxes(0, 1)[..., None]:
        clipped = np.minimum(np.maximum(responses, -limit), limit)
        inside = changes * (clipped == responses)
        slopes += factor * clipped
        bends += factor * inside
        whole.append(np.vecdot(clipped, changes))
        inner.append(np.vecdot(clipped, inside))
    return _gathered(experts, example, slopes @ steps.T + bends @ windows.T, np.transpose(whole), np.transpose(inner))


def _of_curvature(experts: Experts, example: Example, pairs: Array) -> Experts:
    """Return the gradient of ``u' A v``, with A the prior's Hessian at a flat image, given the windows' products."""
    filters = experts.filters.reshape(-1, SIDE**2)
    weights = experts.settings(example.scene)[0] * (experts.heights / experts.knots).sum(axis=1, keepdims=True)
    products = np.vecdot(filters @ pairs, filters)[:, None]
    return _gathered(experts, example, weights * filters @ (pairs + pairs.T), products, products)


def _gathered(experts: Experts, example: Example, filters: Array, whole: Array, inner: Array) -> Experts:
    """Return a gradient, given each ramp's sum over all responses and over those below its knot."""
    factor = experts.settings(example.scene)[0] / experts.knots
    heights, knots = whole * factor, -inner * factor * experts.heights / experts.knots
    exponents = np.outer([np.sum(heights * experts.heights), np.sum(knots * experts.knots)], traits(example.scene))
    return Experts(filters.reshape(-1, SIDE, SIDE), knots, heights, exponents)
