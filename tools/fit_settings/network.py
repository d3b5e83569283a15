"""Fitting the network to lose the fewest decibels, as far as the slopes of the lessons tell."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.fitted import LEAST, MOST, Choice, Network
from tools.fit_settings.lessons import STEPS

_UNITS, _MEMBERS = 24, 4  # the members are fitted apart, and averaged
_UPDATES, _BATCH, _RATE = 3000, 128, 6e-3
_DECAY, _JITTER = 0.15, 0.12  # for each unit of rate; and standard deviations of an input
_DOUBT = 0.004  # the share by which the error is taken to grow one step away from where the slopes were measured
_OUTSIDE = 0.004  # decibels for a squared step beyond the range of a setting
_TAIL = 0.003  # of the lessons, whose inputs lie beyond the range that the network keeps to
_USUAL = np.array(Choice(-0.85, 0.2, 0.1, 0.5, 0.0, 0.45, -4.5))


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


def _member(inputs: Array, centres: Array, grams: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Return the two layers for standardised inputs, by Adam with decoupled decay."""
    count = inputs.shape[1] + 1
    layers = random.normal(0, 0.7 / np.sqrt(count), (count, _UNITS)), np.zeros((count + _UNITS, len(STEPS)))
    moments = [np.zeros((2, *layer.shape)) for layer in layers]
    for update in range(1, _UPDATES + 1):
        chosen = random.integers(len(inputs), size=_BATCH)
        batch = np.column_stack([inputs[chosen] + random.normal(0, _JITTER, (_BATCH, count - 1)), np.ones(_BATCH)])
        units = np.tanh(batch @ layers[0])
        both = np.hstack([batch, units])
        gradient = losses(_USUAL + both @ layers[1] * STEPS, centres[chosen], grams[chosen])[1].clip(-3, 3)
        gradients = batch.T @ (gradient @ layers[1][count:].T * (1 - units**2)), both.T @ gradient
        rate = _RATE * min(update / 100, 1.02 - update / _UPDATES)
        for layer, each, (mean, square) in zip(layers, gradients, moments, strict=True):
            mean += 0.1 * (each - mean)
            square += 0.01 * (each**2 - square)
            layer -= rate * (mean / (np.sqrt(square / (1 - 0.99**update)) + 1e-9) + _DECAY * layer)
    return layers


def fit(inputs: list[dict[str, float]], centres: Array, grams: Array) -> Network:
    """Return the mean of a few members, as one network on the inputs as they are."""
    table = np.nan_to_num([list(each.values()) for each in inputs])
    lows, highs = np.quantile(table, (_TAIL, 1 - _TAIL), axis=0)
    table = table.clip(lows, highs)
    means, deviations = table.mean(axis=0), table.std(axis=0) + 1e-6
    standard = (table - means) / deviations
    members = [_member(standard, centres, grams, np.random.default_rng(seed)) for seed in range(_MEMBERS)]
    count = len(means) + 1
    standardising = np.diag(np.append(1 / deviations, 1))
    standardising[-1, :-1] = -means / deviations
    linear = standardising @ np.mean([output[:count] for _, output in members], axis=0) * STEPS
    linear[-1] += _USUAL
    units = np.vstack([output[count:] for _, output in members]) * STEPS / _MEMBERS
    hidden = standardising @ np.hstack([hidden for hidden, _ in members])
    return Network(list(inputs[0]), lows, highs, hidden, np.vstack([linear, units]))
