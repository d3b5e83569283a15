"""Fitting the network to lose the fewest decibels, as far as the slopes of the lessons tell."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.fitted import LEAST, MOST, Choice, Network, squashed
from tools.fit_settings.lessons import STEPS

_UNITS, _MEMBERS, _SHARE = 64, 6, 0.8  # the last is that of the lessons which each member sees
_UPDATES, _BATCH, _RATE = 6000, 128, 6e-3
_WARMING, _LAST_RATE = 100, 0.02  # updates over which the rate rises; and the share of it to which it then falls
_MEAN_RATE, _SQUARE_RATE = 0.1, 0.01  # Adam's 1 - beta, for the gradient and for its square
_DECAY, _JITTER = 0.2, 0.15  # for each unit of rate; and standard deviations of an input
_DOUBT = 0.002  # the share by which the error is taken to grow one step away from where the slopes were measured
_OUTSIDE = 0.004  # decibels for a squared step beyond the range of a setting
_AVERSION = 10.0  # decibels behind someone who knows the camera, at which a further loss counts double
_EMPHASIS = 0.4, 3  # the least and the most that a lesson counts for that
_STEEPEST = 2.5  # decibels to a step; this keeps the few very clean scenes from ruling the fit
# Decibels to a squared step from the true width, defocus, sharpening and gamma, up to so many steps; and to one of a
# defocus or a sharpening that the camera does not have at all.
_UNTRUE, _FAR, _FALSE = np.array([0.3, 0.4, 0.7, 1.0]), 2.0, np.array([0.5, 0.6])
# These bursts are small, to save time. On larger photographs half the stiffness scored better.
_LARGER = np.array(Choice(0, 0, 0, 0, 0, 0, 0, -1))
_USUAL = np.array(Choice(-0.85, 0.2, 0.1, 1.3, 0.5, 0.0, 0.45, -4.5))


def losses(settings: Array, centres: Array, grams: Array) -> tuple[Array, Array]:
    """Return the error of each lesson in decibels, and its gradient to a step of each setting.

    `centres` and `grams` have an axis for the places at which slopes were measured. The nearest count most.
    """
    held = settings.clip(LEAST, MOST)
    changes = (held[:, None] - centres) / STEPS * (np.einsum("...ii->...i", grams)[..., 1:] > 0)
    vectors, distances = np.insert(changes, 0, 1, axis=2), np.square(changes).sum(axis=2)
    products, doubt = np.einsum("npij,npj->npi", grams, vectors), _DOUBT * grams[..., 0, 0]
    errors = np.vecdot(vectors, products) + doubt * distances
    shares = (0.5 + distances) ** -2
    shares /= shares.sum(axis=1, keepdims=True)
    slopes = 2 * (products[..., 1:] + doubt[..., None] * changes) / errors[..., None]
    gradient = 10 / np.log(10) * np.einsum("np,npi->ni", shares, slopes)
    beyond = (settings - held) / STEPS
    # Beyond its range a setting does nothing, but may still be called back.
    gradient = gradient * np.where(beyond * gradient < 0, 0, np.exp(-2 * np.abs(beyond))) + 2 * _OUTSIDE * beyond
    return np.vecdot(shares, 10 * np.log10(errors)), gradient


def _truthfulness(settings: Array, known: Array, grams: Array) -> Array:
    """Return the gradient of a penalty for straying from the camera as it is.

    A defocus, a sharpening and a gamma can each stand in for another setting, but the result reports them, and each
    costs time. The truth also teaches with less scatter than the slopes do.
    """
    excess, gradient = ((settings - known) / STEPS)[:, :4], np.zeros_like(settings)
    gradient[:, :4] = _UNTRUE * excess.clip(-_FAR, _FAR)
    absent = known[:, 1:3] == 0
    gradient[:, 1:3] = np.where(absent, _FALSE * np.maximum(excess[:, 1:3] + 0.3, 0), gradient[:, 1:3])
    gradient[:, [0, 3]] *= grams[:, [1, 4], [1, 4]] > 0  # unless the PSF is told, or the frames can have no gamma
    return gradient


def _member(inputs: Array, centres: Array, grams: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Return the two layers of one member, by Adam with decoupled decay, on its own share of the lessons."""
    count, own = inputs.shape[1], np.flatnonzero(random.random(len(inputs)) < _SHARE)
    layers = random.normal(0, 0.7 / np.sqrt(count), (count, _UNITS)), np.zeros((count + _UNITS, len(STEPS)))
    moments = [np.zeros((2, *layer.shape)) for layer in layers]
    batches = random.choice(own, (_UPDATES, _BATCH))
    for update, chosen in enumerate(batches, 1):
        batch = inputs[chosen]
        batch[:, :-1] += random.normal(0, _JITTER, (_BATCH, count - 1))
        units = np.tanh(batch @ layers[0])
        both = np.hstack([batch, units])
        settings = _USUAL + both @ layers[1] * STEPS
        errors, gradient = losses(settings, centres[chosen], grams[chosen])
        regrets = errors - 10 * np.log10(grams[chosen, 0, 0, 0])
        gradient *= (1 + regrets / _AVERSION).clip(*_EMPHASIS)[:, None]
        gradient /= np.maximum(np.linalg.norm(gradient, axis=1, keepdims=True) / _STEEPEST, 1)
        gradient += _truthfulness(settings, centres[chosen, 0], grams[chosen, 0])
        gradients = batch.T @ (gradient @ layers[1][count:].T * (1 - units**2)), both.T @ gradient
        rate = _RATE * min(update / _WARMING, 1 + _LAST_RATE - update / _UPDATES)
        for layer, each, (mean, square) in zip(layers, gradients, moments, strict=True):
            mean += _MEAN_RATE * (each - mean)
            square += _SQUARE_RATE * (each**2 - square)
            layer -= rate * (mean / (np.sqrt(square / (1 - (1 - _SQUARE_RATE) ** update)) + 1e-9) + _DECAY * layer)
    output = layers[1] * STEPS
    output[count - 1] += _USUAL + _LARGER
    return layers[0], output


def fit(inputs: list[dict[str, float]], centres: Array, grams: Array) -> Network:
    """Return the network for some lessons, whose first slopes are those near the settings of the true camera."""
    table = np.array([list(each.values()) for each in inputs])
    means, ranges = table.mean(axis=0), 2 * table.std(axis=0) + 1e-6
    table = squashed(table, means, ranges)
    members = (_member(table, centres, grams, np.random.default_rng(seed)) for seed in range(_MEMBERS))
    return Network(list(inputs[0]), means, ranges, *map(np.array, zip(*members, strict=True)))
