"""Small simulated bursts to learn from, folded as a real run would fold them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from fastsr.core.arrays import Array
from fastsr.core.grid import Grid
from fastsr.model.blur import Blur
from fastsr.model.fold import Fold
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler
from fastsr.priors.base import Scene
from fastsr.priors.field import Field
from fastsr.priors.huber import HuberBlend
from fastsr.psf import Gaussian
from fastsr.simulation import simulate
from fastsr.solvers import ConjugateGradient, Problem
from fastsr.solvers.minimize import minimize
from fastsr.solvers.preconditioner import filter_radius, inverse_filter

PATCH = 96
"""The side of an example, in output pixels."""

_USUAL_STEPS = ConjugateGradient().usual_steps
_EARLY_STEPS = 3  # those of a run's first round
_BORDER = 6  # too few samples hold these pixels for their error to count
# The cameras. Both ranges are drawn from evenly in the logarithm.
_NOISES = 0.012, 0.22  # of the scene's standard deviation
_SHARPEST, _SOFTER = 0.29, 2.1  # the least sigma in frame pixels, and how many times that the greatest is
_SQUARE_PIXELS = 0.8  # the share of the cameras that have a fill of 1; the others have 0
_LEAST_DETAIL = 0.35  # of the noise


class Descent(NamedTuple):
    """The images from the start to the end, and the momentum and length of each step between them."""

    images: list[Array]
    coefficients: list[tuple[float, float]]


class Example(NamedTuple):
    """A folded burst, where the solver starts, and the (1, row, col) image that it should reach."""

    fold: Fold
    power: Array
    """The mean curvature of the data term, as a spectrum."""
    scene: Scene
    start: Array
    truth: Array
    usual_error: float
    """The summed squared error under `HuberBlend`."""

    def problem(self, field: Field) -> Problem:
        """Return the cost under a prior, preconditioned as in a real run."""
        inverse = inverse_filter(self.power + field.spectrum / 2, filter_radius(self.scene.scale), np.float32)
        return Problem(self.fold.normal, self.fold.right_side(), field, lambda x, out: inverse(x, out=out))

    def solved(self, problem: Problem, steps: int = _USUAL_STEPS) -> Descent:
        """Take some steps from the start."""
        images, solver = [self.start], ConjugateGradient(maxiter=steps, rtol=0)
        found = minimize(problem, self.start, solver, lambda image, _: images.append(image.copy()))
        return Descent(images, [step.coefficients for step in found.steps if step.coefficients])

    def error(self, image: Array) -> Array:
        """Return an image less the truth, and zero at the border."""
        error, inner = np.zeros_like(image), np.s_[:, _BORDER:-_BORDER, _BORDER:-_BORDER]
        error[inner] = image[inner] - self.truth[inner]
        return error


def examples(images: Sequence[Array], scale: int, count: int, random: np.random.Generator) -> list[Example]:
    """Photograph patches of 2-D images, in turn, with random cameras."""
    return [_example(image, scale, random) for image in itertools.islice(itertools.cycle(images), count)]


def _example(image: Array, scale: int, random: np.random.Generator) -> Example:
    side = PATCH // scale * scale
    # A real run measures the detail of a whole frame, most of which lies outside any one patch.
    around = _crop((image - image.mean()) / image.std(), 3 * side, random)
    patch = _crop(around, side, random)
    sigma, fill = _SHARPEST * _SOFTER ** random.random(), float(random.random() < _SQUARE_PIXELS)
    seen = scipy.ndimage.gaussian_filter(around, sigma * scale)[::scale, ::scale]
    noise = float(np.exp(random.uniform(*np.log(_NOISES))))
    detail = max(np.mean([np.abs(np.diff(seen, axis=axis)).mean() for axis in (0, 1)]), _LEAST_DETAIL * noise)
    count = round(np.exp(random.uniform(np.log(2 + scale), np.log(12 + 6 * scale))))
    # The patch is already blurred by its own pixels, which are part of the frame's.
    burst = simulate(patch, scale, count, psf=sigma, fill=fill * (1 - scale**-2) ** 0.5, noise=noise, rng=random)

    grid = Grid.of(burst.frames.shape[1:], scale)
    fold = Fold.empty(Gaussian(sigma, fill=fill).blur(grid.scale, np.float32), grid.image_shape)
    sampler = Sampler(Motion(burst.matrices), grid.frame_shape, grid.image_shape, grid.placement)
    fold.add(sampler, burst.frames[:, None])
    weights, smooth = np.zeros_like(fold.sums), Blur.gaussian(scale**2 / 6)
    sampler.fold(np.ones_like(burst.frames[:, None]), weights)
    start = smooth(fold.sums) / (smooth(weights) + np.float32(1e-6))

    scene = Scene(noise, float(detail), 1.0, scale, sigma, 0.0)
    example = Example(fold, fold.blur.power * count / scale**2, scene, start, burst.truth[None], 0.0)
    usual = example.problem(HuberBlend().guessed(scene).field())
    error = float(np.square(example.error(example.solved(usual, _USUAL_STEPS + _EARLY_STEPS).images[-1])).sum())
    # A small image starts from the survey's, and a large one after a first round from an interpolation.
    steps = int(random.choice([_EARLY_STEPS, _USUAL_STEPS]))
    return example._replace(start=example.solved(usual, steps).images[-1], usual_error=error)


def _crop(image: Array, side: int, random: np.random.Generator) -> Array:
    top, left = (random.integers(max(size - side, 0) + 1) for size in image.shape)
    return image[top : top + side, left : left + side]
