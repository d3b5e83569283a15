"""Scenes to simulate bursts from. All are drawn here, anti-aliased, as float32 in 0..255."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

__all__ = ["chart", "dead_leaves", "stars"]

# Short of black and white, so that noise and ringing are seldom clipped in an 8-bit file.
_INK, _PAPER = 20, 235
_WORDS = (
    "Many blurred frames make one sharp image. Each of them samples the scene at slightly different places, "
    "so together they hold detail that none can show alone. The quick brown fox jumps over the lazy dog. "
    "Pack my box with five dozen liquor jugs. Sphinx of black quartz, judge my vow. "
    "How vexingly quick daft zebras jump! The five boxing wizards jump quickly. If you can read this line, the "
    "frames were put together well. 3.14159 26535 89793 23846 26433 83279"
)

_Box = tuple[float, float, float, float]  # left, top, width, height


def chart(shape: tuple[int, int]) -> NDArray[np.float32]:
    """Draw a test chart: a Siemens star, bar groups, text of falling sizes and a grey ramp.

    Parameters
    ----------
    shape : (int, int)
        Rows and columns. The layout stretches to fit; at about (480, 720) the smaller lines of text are
        lost in frames a quarter of the size and come back with super-resolution.

    Returns
    -------
    ndarray of float32

    Examples
    --------
    >>> chart((48, 72)).shape
    (48, 72)
    """
    from PIL import Image, ImageDraw

    rows, cols = _checked(shape)
    fine = int(np.clip(3000 // max(rows, cols), 2, 6))  # Pillow's shapes have hard edges: draw large, then average
    height, width = rows * fine, cols * fine
    canvas = Image.new("L", (width, height), _PAPER)
    draw = ImageDraw.Draw(canvas)
    _draw_star(draw, (0.04 * width, 0.05 * height, 0.38 * width, 0.57 * height))
    _draw_bars(draw, (0.04 * width, 0.67 * height, 0.38 * width, 0.28 * height))
    _draw_text(draw, (0.47 * width, 0.04 * height, 0.49 * width, 0.79 * height))
    _draw_ramp(draw, (0.47 * width, 0.86 * height, 0.49 * width, 0.09 * height))
    return np.array(canvas.reduce(fine), dtype=np.float32)


def dead_leaves(
    shape: tuple[int, int], *, colour: bool = False, rng: int | np.random.Generator | None = 0
) -> NDArray[np.float32]:
    """Draw overlapping shaded shapes whose statistics resemble those of photographs.

    Radii have a density proportional to 1/r³, which makes the scene alike at all scales (Lee, Mumford and Huang,
    "Occlusion Models for Natural Images").

    Parameters
    ----------
    shape : (int, int)
        Rows and columns.
    colour : bool
        Add an RGB axis. As in photographs, the channels share their edges and most of their brightness.
    rng : int, Generator or None
        Seed or source of randomness.

    Returns
    -------
    ndarray of float32

    Examples
    --------
    >>> dead_leaves((32, 48), colour=True).shape
    (32, 48, 3)
    """
    rows, cols = _checked(shape)
    random = np.random.default_rng(rng)
    smallest, largest, count = 3.5, max(min(rows, cols) / 4, 8), rows * cols // 90 + 4
    radii = random.uniform(largest**-2, smallest**-2, count) ** -0.5
    centres = random.uniform(0, (rows, cols), (count, 2))
    turns = np.exp(2j * np.pi * random.random(count))
    looks = random.uniform((40, -25, 0, 0), (215, 25, 1, 9), (count, 4))  # brightness, shading, kind, roughness
    grain = scipy.ndimage.gaussian_filter(random.standard_normal((rows, cols)), 1.0) * 3.5  # about unit variance
    tints = random.normal(0, 0.14, (count, 2)) @ [[1, 0, -1], [-0.3, 0.4, -0.3]] + 1 if colour else np.ones((count, 1))

    image = np.tile(128 + 4 * grain, (tints.shape[1], 1, 1))
    plane = np.arange(cols) + 1j * np.arange(rows)[:, None]
    for radius, (row, col), turn, look, tint in zip(radii, centres, turns, looks, tints, strict=True):
        brightness, shading, kind, roughness = look
        reach = radius * 1.2 + 2
        box = np.s_[max(int(row - reach), 0) : int(row + reach), max(int(col - reach), 0) : int(col + reach)]
        local = (plane[box] - complex(col, row)) * turn
        if kind < 0.6:  # a disc, and otherwise a rectangle; `depth` is the distance inside its edge
            depth = radius - abs(local)
        else:
            depth = np.minimum(radius - abs(local.real), 0.6 * radius - abs(local.imag))
        paint = brightness + shading / radius * local.real + roughness * grain[box]
        under = image[:, box[0], box[1]]
        under += (depth / 1.2 + 0.5).clip(0, 1) * (tint[:, None, None] * paint - under)
    return np.ascontiguousarray(np.clip(np.moveaxis(image, 0, -1) if colour else image[0], 0, 255), dtype=np.float32)


def stars(shape: tuple[int, int], *, rng: int | np.random.Generator | None = 0) -> NDArray[np.float32]:
    """Draw point sources at sub-pixel positions on a dark sky, a few bright and many faint.

    Parameters
    ----------
    shape : (int, int)
        Rows and columns.
    rng : int, Generator or None
        Seed or source of randomness.

    Returns
    -------
    ndarray of float32

    Examples
    --------
    >>> float(stars((64, 64)).min())
    10.0
    """
    rows, cols = _checked(shape)
    random = np.random.default_rng(rng)
    count, sigma = rows * cols // 500 + 3, 1.2
    centres = random.uniform(0, (rows - 1, cols - 1), (count, 2))
    peaks = 30 * 8 ** random.random(count)
    image = np.full((rows, cols), 10.0)
    for (row, col), peak in zip(centres, peaks, strict=True):
        y, x = np.ogrid[max(int(row) - 5, 0) : min(int(row) + 7, rows), max(int(col) - 5, 0) : min(int(col) + 7, cols)]
        image[y, x] += peak * np.exp(-((y - row) ** 2 + (x - col) ** 2) / (2 * sigma**2))
    return np.asarray(np.minimum(image, 255), dtype=np.float32)


def _checked(shape: tuple[int, int]) -> tuple[int, int]:
    sides = np.asarray(shape)
    if sides.shape != (2,) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ValueError(f"shape must be two positive whole numbers (rows, columns), not {shape!r}")
    return int(sides[0]), int(sides[1])


def _draw_star(draw: ImageDraw, box: _Box, spokes: int = 48) -> None:
    left, top, width, height = box
    x, y, radius = left + width / 2, top + height / 2, min(width, height) / 2
    for angle in np.arange(spokes) * 2 * np.pi / spokes:
        rim = angle + np.linspace(0, np.pi / spokes, 4)
        draw.polygon([(x, y), *zip(x + radius * np.cos(rim), y + radius * np.sin(rim), strict=True)], fill=_INK)


def _draw_bars(draw: ImageDraw, box: _Box) -> None:
    """Draw groups of four upright bars above four level ones, each group finer than the last."""
    left, top, width, height = box
    sides = 0.8 ** np.arange(7)
    pitches = sides * 0.8 + 0.1 * sides**0.5
    for side, pitch in zip(sides, pitches, strict=True):
        bar = side * min(width / pitches.sum() * 0.7, height * 0.45) / 7
        middle = top + height / 2
        for start in np.arange(0, 8, 2) * bar:
            draw.rectangle((left + start, middle - 7.7 * bar, left + start + bar, middle - 0.7 * bar), fill=_INK)
            draw.rectangle((left, middle + 0.7 * bar + start, left + 7 * bar, middle + 1.7 * bar + start), fill=_INK)
        left += pitch * width / pitches.sum()


def _draw_text(draw: ImageDraw, box: _Box) -> None:
    """Fill the box with running text, each line smaller than the last."""
    from PIL import ImageFont

    left, top, width, height = box
    words = _WORDS.split() * 8
    sizes = 1 / np.linspace(1, 3.6, 13)
    for size in sizes * height / (1.25 * sizes.sum()):
        font = ImageFont.load_default(max(float(size), 2.0))
        line = words.pop(0)
        while len(words) > len(sizes) and font.getlength(f"{line} {words[0]}") <= width:
            line += f" {words.pop(0)}"
        draw.text((left, top), line, fill=_INK, font=font)
        top += 1.25 * size


def _draw_ramp(draw: ImageDraw, box: _Box) -> None:
    """Draw a smooth ramp above one of eight steps."""
    left, top, width, height = box
    for steps, start in (_PAPER - _INK, top), (8, top + height / 2):
        for step in range(steps):
            corners = (left + width * step / steps, start, left + width * (step + 1) / steps, start + height / 2)
            draw.rectangle(corners, fill=round(_INK + (_PAPER - _INK) * step / steps))
