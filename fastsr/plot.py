"""Pictures of a result. They need matplotlib, but neither pyplot nor a display."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from fastsr.core.arrays import Array, choose
from fastsr.core.grid import Box, corners, transform
from fastsr.model.burst import MOSAICS
from fastsr.result import Result

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure
    from matplotlib.patches import Rectangle
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    raise ImportError("plots and reports need matplotlib: pip install matplotlib", name="matplotlib") from error

__all__ = ["comparison", "convergence", "coverage", "rejections", "report"]

Develop = Callable[[Array], Array]

_OVERVIEW = 800  # the most pixels a side that are drawn of a whole image
_WEIGHTS_SIDE = 300  # and of the weights
_STRETCH = 0.1, 99.9  # the percentiles that are drawn as black and white
_MARGIN = 8  # frame pixels around a window, within which a spline forgets its edge
_CROP = 40  # the most frame pixels a side in a zoomed crop
_CROP_COLOURS = ("tab:orange", "tab:cyan")


def report(result: Result, frames: Any, *, bayer: str | None = None, develop: Develop | None = None) -> Figure:
    """Draw `comparison`, `coverage`, `rejections` and `convergence` on one page.

    Parameters
    ----------
    result : Result
        With ``return_weights=True`` the page shows where samples were rejected, and otherwise in which frames.
    frames, bayer
        As they were given to `fastsr.super_resolve`.
    develop : callable, optional
        Takes pixels to display values from 0 to 1, as ``metadata.raw.develop`` does. By default they are stretched.

    Returns
    -------
    matplotlib.figure.Figure
        Save it with its ``savefig``.
    """
    figure = Figure((14, 12), dpi=100, layout="constrained")
    figure.suptitle(result.verdict)
    rows = figure.add_gridspec(2, 1, height_ratios=(2.2, 1))
    top, bottom = map(figure.add_subfigure, (rows[0], rows[1]))
    comparison(result, frames, top, bayer=bayer, develop=develop)
    for draw, axes in zip((coverage, rejections, convergence), bottom.subplots(1, 3), strict=True):
        draw(result, axes)
    return figure


def comparison(
    result: Result, frames: Any, figure: Figure | SubFigure, *, bayer: str | None = None, develop: Develop | None = None
) -> None:
    """Draw the interpolated reference frame above the result, whole and in two crops.

    Parameters
    ----------
    result, frames, bayer, develop
        As for `report`.
    figure : matplotlib.figure.Figure or SubFigure
        An empty one, which gets two rows of three panels.
    """
    whole = Box((0, 0), result.grid.image_shape)
    step = math.ceil(max(whole.shape) / _OVERVIEW)
    frame = int(result.used[0] if result.reference is None else result.reference)
    # Row by row, since an image on disk may be too large to read and takes no strides.
    overview = np.stack([np.array(result.image[row : row + 1, :][0, ::step]) for row in range(0, whole.shape[0], step)])
    boxes = _detailed(overview, step, result)
    develop = develop or _stretch(overview)
    panels = figure.subplots(2, 3, width_ratios=(np.clip(whole.shape[1] / whole.shape[0], 0.6, 1.6), 1, 1))
    for column, box in enumerate([whole, *boxes]):
        before = _interpolated(result, frames, frame, bayer, box, 1 if column else step)
        after = np.asarray(result.image[box.slices()]) if column else overview
        for axes, image in zip(panels[:, column], (before, after), strict=True):
            shown = develop(np.atleast_3d(image)[..., :3] if np.atleast_3d(image).shape[2] > 2 else _grey(image))
            axes.imshow(shown.clip(0, 1), "gray", vmin=0, vmax=1, extent=_extent(box))
            if column:
                axes.set(xticks=[], yticks=[])
                axes.spines[:].set(color=_CROP_COLOURS[column - 1], linewidth=3)
    for axes, title in zip(panels[:, 0], (f"Frame {frame}, interpolated", "fastsr"), strict=True):
        axes.set_title(title)
        for box, colour in zip(boxes, _CROP_COLOURS, strict=True):
            place = box.corner[1] - 0.5, box.corner[0] - 0.5
            axes.add_patch(Rectangle(place, box.shape[1], box.shape[0], fill=False, color=colour))


def coverage(result: Result, axes: Axes) -> None:
    """Draw where each frame's samples fall within a pixel of the reference, over the grid of output pixels.

    Parameters
    ----------
    result : Result
    axes : matplotlib.axes.Axes
        Where to draw.
    """
    phases = result.phases
    colours = np.repeat(result.used, phases.shape[1])
    axes.scatter(phases[..., 1].ravel(), phases[..., 0].ravel(), 12, colours, alpha=0.7, linewidths=0)
    for draw, scale in zip((axes.axhline, axes.axvline), result.grid.scale, strict=True):
        for edge in np.arange(1, scale) / scale:
            draw(edge, color="0.8", linewidth=0.8, zorder=0)
    axes.set(xlim=(0, 1), ylim=(1, 0), aspect="equal", xlabel="frame pixels; a colour for each frame")
    axes.set_title(f"Sub-pixel positions: {result.coverage:.0%} sampled")


def rejections(result: Result, axes: Axes) -> None:
    """Draw the mean weight of the samples over the reference frame or, without weights, the trust in each frame.

    Parameters
    ----------
    result : Result
    axes : matplotlib.axes.Axes
        Where to draw.
    """
    if result.weights is None:
        axes.stairs(result.trust, np.arange(len(result.trust) + 1) - 0.5, fill=True)
        axes.set(title="Share of each frame that was trusted", xlabel="frame", ylim=(0, 1.05))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return
    box = result.grid.box
    points = _points(box, math.ceil(max(box.shape) / _WEIGHTS_SIDE))
    total, count = np.zeros((2, *points.shape[:2]))
    for frame in result.used:
        places = np.moveaxis(transform(np.linalg.inv(result.motion.matrices[frame]), points), 2, 0)
        weights = ndimage.map_coordinates(result.weights[frame], places, order=0, cval=np.nan)
        total, count = total + np.nan_to_num(weights), count + np.isfinite(weights)
    shown = axes.imshow(total / np.maximum(count, 1), "magma", vmin=0, vmax=1, extent=_extent(box))
    axes.figure.colorbar(shown, ax=axes, shrink=0.8)
    axes.set_title("Mean weight (dark: rejected, or noisier)")


def convergence(result: Result, axes: Axes) -> None:
    """Draw the cost after each step. It can jump where a new round brings new weights.

    Parameters
    ----------
    result : Result
    axes : matplotlib.axes.Axes
        Where to draw.
    """
    axes.plot(np.arange(1, len(result.costs) + 1), result.costs, marker=".")
    axes.set(title=f"Convergence ({result.status})", xlabel="step", ylabel="cost")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _extent(box: Box) -> tuple[float, float, float, float]:
    """Return the outer edges of a box in the order of ``imshow``."""
    (top, left), (bottom, right) = np.subtract(box.corner, 0.5), box.stop - 0.5
    return left, right, bottom, top


def _grey(image: Array) -> Array:
    return np.asarray(np.atleast_3d(image).mean(axis=2))


def _points(box: Box, step: int) -> Array:
    return np.stack(np.meshgrid(*map(np.arange, box.corner, box.stop, (step, step)), indexing="ij"), axis=2)


def _stretch(image: Array) -> Develop:
    low, high = np.nanpercentile(image, _STRETCH)
    return lambda pixels: (pixels - low) / (high - low or 1)


def _detailed(overview: Array, step: int, result: Result) -> list[Box]:
    """Return the two separate squares of the image that have the most fine detail."""
    shape = np.array(result.grid.image_shape)
    side = max(int(min(_CROP * result.grid.scale.max(), shape.min() / 2.5)), 1)
    reach, boxes = max(side // step, 1), []
    bends = np.nan_to_num(np.abs(ndimage.laplace(_grey(overview))))
    detail = ndimage.uniform_filter(np.sqrt(bends), reach, mode="constant")
    for _ in _CROP_COLOURS:
        row, column = np.unravel_index(detail.argmax(), detail.shape)
        corner = np.clip(np.array([row, column]) * step - side // 2, 0, shape - side)
        boxes.append(Box.between(corner, corner + side))
        detail[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = -1
    return boxes


def _interpolated(result: Result, frames: Any, frame: int, bayer: str | None, box: Box, step: int) -> Array:
    """Return one frame at every `step`-th output pixel of a box, as (row, col, channel)."""
    backwards = np.linalg.inv(result.grid.placement @ result.motion.matrices[frame])
    reached, limit = transform(backwards, box.corner + corners(box.shape)), np.array(result.grid.frame_shape)
    # The window has at least two cells of a mosaic a side, and an even corner keeps their pattern.
    corner = np.clip(reached.min(0) - _MARGIN, 0, limit - 4) // 2 * 2
    window = Box.between(corner, np.clip(reached.max(0) + _MARGIN + 1, 4, limit))
    stored = frames[(frame, *window.slices())] if hasattr(frames, "shape") else frames[frame][window.slices()]
    pixels = np.nan_to_num(np.atleast_3d(np.array(stored, np.float32)), copy=False, posinf=0, neginf=0)
    places = np.moveaxis(transform(backwards, _points(box, step)) - window.corner, 2, 0)

    def sample(plane: Array, where: Array) -> Array:
        return np.asarray(ndimage.map_coordinates(plane, where, order=3 if step == 1 else 1, mode="nearest"))

    if bayer is None:
        return np.dstack([sample(plane, places) for plane in np.moveaxis(pixels, 2, 0)])
    mosaic = np.array(choose(MOSAICS, bayer, "bayer"))
    image = np.zeros((*places.shape[1:], 3))
    for site, colour in np.ndenumerate(mosaic):
        plane = pixels[site[0] :: 2, site[1] :: 2, 0]
        image[..., colour] += sample(plane, (places - np.reshape(site, (2, 1, 1))) / 2) / np.sum(mosaic == colour)
    return image
