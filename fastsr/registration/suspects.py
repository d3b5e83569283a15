"""Pixels, rows and columns that stand out from their neighbours at the same place in most frames."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import to_module
from fastsr.model.blur import Blur
from fastsr.model.burst import Burst
from fastsr.model.levels import Levels
from fastsr.model.stack import STRIP

_RING = np.array([(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right])
_BESIDE = np.array([(0, -2), (0, -1), (0, 1), (0, 2), (0, -3), (0, 3)])
_REACH = int(np.abs(_BESIDE).max())
_STRIKING = 7.0  # usual sizes of the finest detail; in white noise that is 5.4 deviations
_EXCESS = 0.7  # the share of that by which a defect exceeds its neighbours, some of which noise has raised
_SOUND_LINES, _SOUND_PIXELS = 0.7, 0.95  # the shares that are taken to be far from any defect
_FAINTEST = 0.05  # of the frames' contrast, for frames without noise
_SHARP = 0.15  # the most that neighbours vary, over a pixel's excess, for it to be sharper than optics allow
_ALONG = 15  # pixels of a row or column whose median stands for it
_MISSED = 1 / 3  # the share of the frames in which the scene may hide a defect
_STEADY, _SPARE = 3, 4  # frames that must show a steady suspect, and those beyond which one may fail to
_ROUGH = 0.5  # of the range of its neighbours, by which a defect must exceed them too
_BAND = 96  # rows in the middle of a large photograph that tell whether to search all its pixels
_SEARCHED = 3  # frames that are searched at most; the others only confirm
_SAMPLE = 2000  # pixels that tell the usual size of the finest detail, about


class Suspects(NamedTuple):
    """Places that may be defects, or else details of a scene that does not move."""

    places: Array
    """(N, 2) as (row, col). A line is given by its middle."""
    seen: Array
    """(N, frame): where each stands out."""
    unnatural: Array
    """Which are stuck at one value, or sharper than optics allow, in every frame."""

    def select(self, chosen: Array) -> "Suspects":
        """Return some of them."""
        return Suspects(*(part[chosen] for part in self))


def find_suspects(burst: Burst, frames: Array) -> tuple[Suspects, Suspects, Suspects]:
    """Return the suspect pixels, rows and columns of a few frames."""
    height, width = burst.shape
    rows, band = max(STRIP // len(frames) // width, _BAND), range((height - _BAND) // 2, (height + _BAND) // 2)
    # A large photograph outweighs a few bad pixels, and the robust loss drops them. If there are many, a band has some.
    large = height > 3 * _BAND and not burst.levels.noisy
    with_pixels = not large or bool(len(_in_strip(burst, frames, band, with_pixels=True)[0].places))
    strips = [
        _in_strip(burst, frames, range(top, min(top + rows, height)), with_pixels=with_pixels)
        for top in range(0, height, rows)
    ]
    pixels, across, down = (
        Suspects(*map(np.concatenate, zip(*kind, strict=True))) for kind in zip(*strips, strict=True)
    )
    # An upright edge of the scene can pass for a column in one strip, but hardly in most.
    columns = down.places[:, 1]
    down = down.select(np.bincount(columns)[columns] >= len(strips) / 2)
    return _beyond_chance(pixels), _beyond_chance(across), _beyond_chance(down)


def _beyond_chance(suspects: Suspects) -> Suspects:
    """Drop those that detail of the scene may have hit in turn. Real defects are mostly seen in every frame."""
    count, seen = suspects.seen.shape[1], suspects.seen.sum(axis=1)
    steady = suspects.unnatural | (seen >= max(count - (count > _SPARE), _STEADY))
    return suspects if count > 2 and steady.sum() > len(steady) / 2 else suspects.select(steady)


def _in_strip(burst: Burst, frames: Array, own: range, *, with_pixels: bool) -> list[Suspects]:
    """Search some rows for bad lines, and if asked for bad pixels. Frames are read only while suspects remain."""
    pitch, levels = burst.pitch, burst.levels
    first, last = max(own.start - _REACH * pitch, 0), own.stop + _REACH * pitch

    @cache
    def image(index: int) -> Array:
        values, weights = burst.stack.window(int(frames[index]), slice(first, last))
        values = to_module(values)
        return values if weights is None else np.where(to_module(weights)[..., None] > 0, values, np.float32(np.nan))

    def profile(index: int, axis: int) -> Array:
        """Return the median of each row, or each column, as an image of one row."""
        lines = np.moveaxis(image(index), axis, 1)
        chosen = (2 * np.arange(_ALONG) + 1) * (len(lines) // pitch) // (2 * _ALONG) * pitch
        ordered = np.sort(lines[chosen].astype(np.result_type(lines.dtype, np.float32)), axis=0)  # floats sort faster
        return np.take_along_axis(ordered, np.isfinite(ordered).sum(axis=0, keepdims=True) // 2, axis=0)

    none = Suspects(np.zeros((0, 2), int), np.zeros((0, len(frames)), bool), np.zeros(0, bool))
    pixels = _search(image, len(frames), _RING, pitch, levels) if with_pixels else none
    rows = _search(cache(lambda index: profile(index, 0)), len(frames), _BESIDE, pitch, levels)
    columns = _search(cache(lambda index: profile(index, 1)), len(frames), _BESIDE, pitch, levels)
    kinds = (
        pixels._replace(places=pixels.places + np.array([first, 0])),
        rows._replace(places=rows.places[:, ::-1] + (first, burst.shape[1] // 2)),
        columns._replace(places=columns.places + np.array([own[len(own) // 2], 0])),
    )
    return [each.select((each.places[:, 0] >= own.start) & (each.places[:, 0] < own.stop)) for each in kinds]


def _search(image: Callable[[int], Array], count: int, steps: Array, pitch: int, levels: Levels) -> Suspects:
    """Return the places that stand out from those some `steps` away in most of `count` (row, col, channel) images."""
    order = np.roll(np.arange(count), -(count // 2)).tolist()  # the first frame is the likeliest to be blank
    parts, known, around = [], np.zeros(0, int), steps * pitch
    for source in order[:_SEARCHED]:
        flat, least = _striking(image(source), pitch, levels)
        flat = np.setdiff1d(flat, known, assume_unique=True)
        places = np.column_stack(np.unravel_index(flat, image(source).shape))
        excess, bright, sharp, value = _excess(image(source), places, around, least)
        seen, stuck = np.zeros((len(places), count), bool), np.ones(len(places), bool)
        seen[:, source], left = excess, np.flatnonzero(excess)
        for tried, other in enumerate((each for each in order if each != source), 2):
            if not len(left):
                break
            excess, alike, still_sharp, again = _excess(image(other), places[left], around, least)
            seen[left, other] = excess & (alike == bright[left])
            sharp[left] &= still_sharp & seen[left, other]
            stuck[left] &= again == value[left]
            left = left[tried - seen[left].sum(axis=1) <= _MISSED * count]
        parts.append(Suspects(places[left, :2], seen[left], (sharp | stuck)[left]))
        known = np.r_[known, flat[left]]
        if not len(left):
            break
    return Suspects(*map(np.concatenate, zip(*parts, strict=True)))


def _striking(image: Array, pitch: int, levels: Levels) -> tuple[Array, Array]:
    """Return the flat indices at which the finest detail of an image is striking, and each channel's threshold."""
    exact = np.result_type(image.dtype, np.float32)
    planes = np.moveaxis((image - levels.centres.astype(exact)) / levels.units.astype(exact), 2, 0)
    planes = np.ascontiguousarray(planes, np.float32)
    taps = np.zeros(2 * pitch + 1)
    taps[::pitch] = 1 / 3
    if image.dtype.kind == "f" and (missing := np.isnan(planes)).any():
        blur, planes = Blur([(taps, taps)]), np.where(missing, 0, planes)
        detail = np.where(missing, 0, blur(planes) / (blur((~missing).astype(planes.dtype)) + 1e-9) - planes)
    else:
        detail = Blur([(taps, taps)])(planes)
        detail -= planes
    detail = np.abs(detail, out=detail).reshape(len(planes), -1)
    sample = np.sort(detail[:, :: detail.shape[1] // _SAMPLE | 1])
    of_lines = len(image) == 1  # a profile, with one value for each row or column
    sound = _SOUND_LINES if of_lines else _SOUND_PIXELS
    usual = np.minimum(sample, sample[:, int(sample.shape[1] * sound), None]).mean(axis=1)
    least = np.maximum(_STRIKING * usual, _FAINTEST).astype(detail.dtype)
    flat = np.flatnonzero(detail > least[:, None])
    # Most are edges, which a glance along the row and the column shows.
    left, right, up, down = (
        planes.take(flat) - planes.take(flat + step * pitch, mode="clip")
        for step in (-1, 1, -planes.shape[2], planes.shape[2])
    )
    lone = np.maximum(_beyond(left, right), _beyond(up, down)) > _EXCESS * least.min()
    channels, places = np.divmod(flat[lone | of_lines], detail.shape[1])
    return places * len(planes) + channels, least * levels.units


def _beyond(first: Array, second: Array) -> Array:
    """Return by how much two differences have the same sign."""
    return np.asarray(np.maximum(np.minimum(first, second), -np.maximum(first, second)))


def _excess(image: Array, places: Array, around: Array, least: Array) -> tuple[Array, Array, Array, Array]:
    """Return which (row, col, channel) places stand out, which are bright, which sharp, and their values.

    One neighbour may be as bad as the place itself, and two may be masked.
    """
    (height, width, _), (rows, columns, channels) = image.shape, places.T
    down, right = (
        np.minimum(np.abs(last - np.abs(last - np.abs(at[:, None] + steps))), last)
        for at, steps, last in ((rows, around[:, 0], height - 1), (columns, around[:, 1], width - 1))
    )
    value = image[rows, columns, channels].astype(float)
    ordered = np.sort(image[down, right, channels[:, None]].astype(float), axis=1)
    each, last = np.arange(len(places)), np.isfinite(ordered).sum(axis=1) - 1
    low, high = ordered[:, 1], ordered[each, last - 1]
    excess = np.maximum(value - high, low - value)
    stands_out = (last >= len(around) - 3) & (excess > np.maximum(_EXCESS * least[channels], _ROUGH * (high - low)))
    return stands_out, value > high, ordered[each, last] - ordered[:, 0] < _SHARP * excess, value
