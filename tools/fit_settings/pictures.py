"""Scenes of the kinds that users bring, as (row, col, 3) values from 0 to 255."""

from functools import cache

import numpy as np
import skimage
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont
from scipy import fft, ndimage

from fastsr import scenes
from fastsr.core.arrays import Array

# Each is CC0 or in the public domain, and is given with how often it is used.
_SAMPLES = {"astronaut": 5, "brick": 1, "camera": 5, "chelsea": 2, "coffee": 4, "coins": 1, "grass": 2, "gravel": 1}
_SAMPLES |= {"hubble_deep_field": 1, "immunohistochemistry": 1, "rocket": 3, "text": 1}

_COARSE, _FINE = 0.18, 0.675  # shares of Nyquist's frequency
# A scene that is sampled by square pixels is alike at all scales, but for their blur, which leaves this crispness.
# The sample photographs have their own lens's blur too, which is made up for as far as their noise allows.
_CRISP, _CORRECTIONS = -0.5, (-0.3, 1.4)


@cache
def _sample(name: str) -> Array:
    return np.atleast_3d(getattr(skimage.data, name)()) * np.ones(3, np.float32)


def smooth_noise(shape: tuple[int, ...], sigma: float, random: np.random.Generator) -> Array:
    """Return a smooth field with a standard deviation of one."""
    waves = ndimage.fourier_gaussian(fft.rfft2(random.normal(size=shape)), sigma, shape[-1])
    field = fft.irfft2(waves, shape)
    return (field - field.mean()) / field.std()


def _piece(side: int, random: np.random.Generator) -> Array:
    """Return a part of a photograph, mostly reduced, which hides its own blur and compression."""
    shares = np.array(list(_SAMPLES.values()))
    sample = _sample(random.choice(list(_SAMPLES), p=shares / shares.sum()))
    size = int(side / random.uniform(0.35, 1))
    sample = np.pad(sample, [*((0, max(size - n, 0)) for n in sample.shape[:2]), (0, 0)], "symmetric")
    top, left = (random.integers(n - size + 1) for n in sample.shape[:2])
    filter_ = random.choice([Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.BOX])
    planes = np.moveaxis(sample[top : top + size, left : left + size], 2, 0)
    piece = np.dstack([Image.fromarray(plane.copy()).resize((side, side), filter_) for plane in planes])
    piece = _tilted(piece, (_COARSE, _FINE), [0, np.clip(_CRISP - _crispness(piece), *_CORRECTIONS) / 2])
    return np.rot90(piece, random.integers(4))[:: random.choice([-1, 1])]


def _frequencies(picture: Array) -> Array:
    """Return those of the cosine waves, as shares of Nyquist's."""
    return np.hypot(*np.ogrid[: len(picture), : len(picture)]) / len(picture)


def _crispness(picture: Array) -> float:
    """Return the logarithm of the finest power over that of a scene that is alike at all scales."""
    frequencies = _frequencies(picture)
    powers = np.square(fft.dctn(picture.mean(axis=2)) * frequencies)
    fine, coarse = (powers[np.abs(frequencies / middle - 1) < 1 / 3].mean() + 1e-9 for middle in (_FINE, _COARSE))
    return float(np.log(fine / coarse))


def _tilted(picture: Array, frequencies: ArrayLike, gains: ArrayLike) -> Array:
    """Return a picture whose waves are amplified. The logarithms of the gains are given at some frequencies."""
    tilt = np.exp(np.interp(_frequencies(picture), frequencies, gains)).astype(np.float32)
    return fft.idctn(fft.dctn(picture.astype(np.float32), axes=(0, 1)) * tilt[..., None], axes=(0, 1))


def _part(side: int, share: float, random: np.random.Generator) -> Array:
    """Return a (row, col, 1) mask with a round outline that covers a share of a picture."""
    field = smooth_noise((side, side), side / 10, random)
    return ((field - np.quantile(field, 1 - share)) * side / 15).clip(0, 1)[..., None]


def _slats(side: int, random: np.random.Generator) -> Array:
    """Return the soft or hard stripes of blinds, fences and roofs."""
    angle = random.choice([0, np.pi / 2]) + random.normal(0, 0.25)
    waves = np.tensordot([np.sin(angle), np.cos(angle)], np.indices((side, side)), 1) / np.exp(random.uniform(1.4, 3.3))
    hardness = np.exp(random.uniform(-1.5, 1.2))
    stripes = np.tanh(hardness * (np.sin(2 * np.pi * waves) + random.normal(0, 0.3))) / np.tanh(hardness)
    return _grey(random.uniform(80, 170) + random.uniform(15, 70) * stripes)


def photograph(side: int, random: np.random.Generator) -> Array:
    """Return a collage of photographs with another spectrum, texture and tone, so that a few stand for many."""
    picture = _piece(side, random)
    for chance, draw, most in (0.5, _piece, 0.5), (0.2, _slats, 0.7), (0.12, smooth, 0.8), (0.08, text, 0.3):
        if random.random() < chance:
            share = _part(side, random.uniform(0.1, most), random)
            picture = share * draw(side, random) + (1 - share) * picture
    if random.random() < 0.3:
        grain = smooth_noise((side, side), np.exp(random.uniform(-0.7, 0.4)), random)[..., None]
        picture = picture + grain * _part(side, random.uniform(0.2, 0.9), random) * np.exp(random.uniform(0.5, 2.7))
    picture = _tilted(picture, (0.02, 0.06, 0.15, 0.35, 0.8), np.cumsum(np.r_[0, random.normal(0, 0.11, 4)]))
    return 255 * (picture.clip(0, 255) / 255) ** np.exp(random.normal(0, 0.25))


def leaves(side: int, random: np.random.Generator) -> Array:
    """Return overlapping shapes."""
    return scenes.dead_leaves((side, side), colour=True, rng=random)


def text(side: int, random: np.random.Generator) -> Array:
    """Return lines of letters, or a part of the test chart."""
    if random.random() < 0.35:
        top, left = random.integers(side // 2, size=2)
        return _grey(scenes.chart((3 * side // 2, 2 * side))[top : top + side, 2 * left : 2 * left + side])
    paper, ink = random.permutation([random.integers(170, 250), random.integers(5, 90)]).tolist()
    canvas, size = Image.new("L", (3 * side, 3 * side), paper), 3 * random.uniform(8, 28)
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(size)
    for top in np.arange(0, 3 * side, size * random.uniform(1.1, 2)):
        draw.text((0, top), "".join(map(chr, random.integers(40, 123, int(7 * side / size)))), ink, font)
    turned = canvas.rotate(random.normal(0, 3), Image.Resampling.BILINEAR, fillcolor=paper)
    return _grey(np.asarray(turned.reduce(3), float))


def stars(side: int, random: np.random.Generator) -> Array:
    """Return points of very different brightness on a dark sky."""
    count, sky = int(side**2 / np.exp(random.uniform(5.5, 8))) + 8, np.zeros((2 * side, 2 * side))
    np.add.at(sky, tuple(random.integers(2 * side, size=(2, count))), 300 ** random.random(count) ** 2)
    sky = ndimage.gaussian_filter(sky, random.uniform(1.0, 2.0)).reshape(side, 2, side, 2).mean(axis=(1, 3))
    return _grey(5 + sky * (250 / sky.max()))


def cells(side: int, random: np.random.Generator) -> Array:
    """Return fluorescent bodies, membranes and spots."""
    field = smooth_noise((side, side), random.uniform(5, 14), random)
    bodies = ((field - 0.7) * 6).clip(0, 1) * (1 + 0.3 * smooth_noise((side, side), 1.5, random))
    membranes = np.exp(-np.square(field / np.hypot(*np.gradient(field)).clip(1e-3) / random.uniform(0.8, 2)))
    spots = ndimage.gaussian_filter(1.0 * (random.random((side, side)) < 0.002), 1.2) * 9
    return 8 + (np.dstack([bodies, membranes, spots]) @ (150 * random.random((3, 3)) ** 2)).clip(0, 245)


def smooth(side: int, random: np.random.Generator) -> Array:
    """Return a field without edges, as of clouds or of temperatures."""
    sigma = np.exp(random.uniform(0.4, 2.2))
    field = sum(smooth_noise((side, side), sigma * 2**octave, random) for octave in range(random.integers(1, 4)))
    return _grey(128 + 100 * field / np.abs(field).max())


def periodic(side: int, random: np.random.Generator) -> Array:
    """Return a grid with soft or hard edges, and enough else to register it by."""
    rows, columns = np.indices((side, side)) * 2 * np.pi / np.exp(random.uniform(2, 3.7))
    sine, cosine = np.sin(angle := random.normal(0, 0.4)), np.cos(angle)
    first, second = np.sin(cosine * rows + sine * columns), np.sin(cosine * columns - sine * rows)
    grid, hardness = first * second if random.random() < 0.5 else (first + second) / 2, np.exp(random.uniform(-2, 1.5))
    return _grey(128 + 70 * np.tanh(hardness * grid) / np.tanh(hardness) + 8 * smooth_noise((side, side), 12, random))


def _grey(plane: Array) -> Array:
    return np.dstack([plane] * 3).clip(0, 255)


KINDS = {photograph: 74, leaves: 4, text: 6, stars: 6, cells: 4, smooth: 3, periodic: 3}
"""With how often each is drawn."""


def softened(picture: Array, random: np.random.Generator) -> Array:
    """Return a picture as it is, or a little soft all over, or sharp only in a part."""
    draw, side = random.random(), len(picture)
    if draw < 0.68:
        return picture
    if draw < 0.82:
        return ndimage.gaussian_filter(picture, random.uniform(0.4, 1.0), axes=(0, 1))
    sharp = _part(side, np.exp(random.uniform(-3.7, -0.3)), random)
    return sharp * picture + (1 - sharp) * ndimage.gaussian_filter(picture, random.uniform(1.2, 4), axes=(0, 1))
