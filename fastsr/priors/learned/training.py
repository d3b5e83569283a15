"""Fitting experts so that the few steps that the solver takes end near the truth."""

from collections.abc import Callable, Sequence

import numpy as np

from fastsr.core.arrays import Array
from fastsr.priors.learned.examples import Example
from fastsr.priors.learned.experts import Experts
from fastsr.priors.learned.gradient import error_gradient, field_of, summed
from fastsr.priors.learned.parameters import Parameters

_BATCH = 4  # examples in a step
_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99  # Adam's two betas
# Its learning rate for each of the `Parameters`.
_RATES = {"taps": 0.02, "knots": 0.06, "strengths": 0.06, "falls": 0.05, "exponents": 0.02}
_PRUNING = (0.15, 0.55)  # the shares of the training between which taps are dropped


def gains(experts: Experts, examples: Sequence[Example]) -> Array:
    """Return the decibels by which the experts beat `HuberBlend` with its first guess at the settings."""
    errors = (each.error(each.solved(each.problem(field_of(experts, each))).images[-1]) for each in examples)
    ratios = [each.usual_error / np.square(error).sum() for each, error in zip(examples, errors, strict=True)]
    return np.asarray(10 * np.log10(ratios))


def train(
    experts: Experts,
    examples: Sequence[Example],
    steps: int,
    random: np.random.Generator,
    *,
    taps: int | None = None,
    pace: float = 1.0,
    after_step: Callable[[], object] | None = None,
) -> Experts:
    """Improve experts by Kingma and Ba's Adam, and on the way thin their filters to so many `taps` in all."""
    parameters, first = Parameters(experts), int(np.count_nonzero(experts.filters))
    # Each example counts in decibels, except that one that is nearly flat may not outweigh the rest.
    errors, noises = np.transpose([(each.usual_error, each.scene.noise) for each in examples])
    errors = errors + np.median(errors / noises) * noises
    means, squares = ({name: np.zeros_like(value) for name, value in parameters.values.items()} for _ in range(2))
    for step in range(1, steps + 1):
        parameters.prune(np.interp(step / steps, _PRUNING, (first, taps or first)))
        experts, batch = parameters.experts(), random.choice(len(examples), _BATCH)
        total = summed(Experts(*(each / errors[at] for each in error_gradient(experts, examples[at]))) for at in batch)
        rate = pace * min(1, 0.02 + 2 * (1 - step / steps))  # it falls in the second half
        for name, gradient in parameters.pulled_back(total).items():
            means[name] += (1 - _MEAN_DECAY) * (gradient - means[name])
            squares[name] += (1 - _SQUARE_DECAY) * (gradient**2 - squares[name])
            size = np.sqrt(squares[name] / (1 - _SQUARE_DECAY**step)) + 1e-12
            parameters.values[name] -= rate * _RATES[name] * means[name] / (1 - _MEAN_DECAY**step) / size
        parameters.constrain()
        if after_step:
            after_step()
    return parameters.finished()
