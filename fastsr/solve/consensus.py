"""Asking the other frames, place by place, whether the scene is still.

A few jurors are compared with the estimate. Where most of them stray from it, a frame that does too is not at fault.
Either the estimate is still rough, and all get more tolerance; or the scene changes, and the reference is shown.
"""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import to_module
from fastsr.core.grid import Box
from fastsr.losses import Loss, Robust
from fastsr.model.blur import Blur
from fastsr.model.camera import Moment
from fastsr.model.sampler import enlarged
from fastsr.solve.cells import Cells, quantile, spread_in_time
from fastsr.solve.estimate import Estimate, Verdict
from fastsr.solve.moment import moved_to_the_reference
from fastsr.solve.region import STEP
from fastsr.solve.residuals import Residuals, residuals_of, slack_of

JURORS = 7
"""How many frames are asked, however many there are."""

_MANY = 0.7  # the quantile over the jurors: three of seven that stray are too many for a passer-by
_POOLING = 0.7  # cells squared: the variance of the window over a juror's residuals, which holds about ten of them
# Times the expected energy, from which the scene starts to count as changing, and does so fully. Under noise alone the
# quantile of seven windows stays below the first.
_CHANGING = 2.0, 3.5
_PLAIN = 9.0  # times its expected square, from which a residual counts as a plain difference
_BROAD = 0.4, 0.55  # the share of a cell that must differ plainly; a line of one pixel covers up to a third
_GROWTH = 4  # the gain on the blurred cells of a thing, by which those around it count in full


def judged(estimate: Estimate, loss: Loss) -> Estimate:
    """Return the estimate with the verdict of the other frames, and with the reference's moment where that is due."""
    camera = estimate.camera
    others = camera.frames[camera.frames != camera.reference]
    if not isinstance(loss, Robust) or not len(others):
        return estimate
    scenes, cells = list(estimate.scenes()), Cells.of(estimate.region, STEP)
    unrest, lasting = _unrest(estimate, scenes, spread_in_time(others, JURORS), cells, loss)
    change = np.zeros_like(unrest)
    if camera.reference is not None:
        own_group = [camera.reference in group.frames for group in estimate.groups].index(True)
        scene = scenes[own_group]
        # Against an interpolation, aliased detail cannot be told from change.
        change = change if estimate.interpolated else _ramp(lasting, *_CHANGING)
        if camera.moment is not None:
            aliasing = unrest if estimate.interpolated else unrest / (lasting + 1e-6)
            change = np.maximum(change, _own_things(estimate, scene, camera.moment, cells, aliasing, loss))
        if change.any():
            estimate = moved_to_the_reference(estimate, scene, cells, change)
    verdict = Verdict(cells, (1 - change) * np.maximum(unrest - 1, 0) - change)
    return replace(estimate, last_change=None, verdict=verdict)


def _ramp(values: Array, low: float, high: float) -> Array:
    ramp: Array = np.clip((values - low) / (high - low), 0, 1)
    return ramp


def _expected(estimate: Estimate, compared: Residuals, frames: Array) -> Array:
    """Return the squared residual that noise and a slight displacement explain."""
    noise = estimate.camera.noise
    variances = (noise.sigmas[frames, None, None, None] ** 2 * noise.scatter).astype(compared.levels.dtype)
    expected: Array = to_module(variances, estimate.burst.module) * noise.growth(compared.levels)
    expected += compared.steepness * slack_of(estimate) ** 2
    return expected


def _unrest(estimate: Estimate, scenes: list[Array], jurors: Array, cells: Cells, loss: Robust) -> Array:
    """Return, for each cell, a quantile over the jurors of their residuals' energy over the expected one.

    The second plane counts only what exceeds the solver's last step, for it is still explaining aliased detail.
    Once that is explained, no residual counts for more than a plain difference, so wild pixels add little.
    """
    ratios: list[Array] = []
    for scene, group, blur in zip(scenes, estimate.groups, estimate.blurs, strict=True):
        moving = None if estimate.last_change is None else blur(estimate.basis.image(estimate.last_change))
        for batch in estimate.region.batches(jurors[np.isin(jurors, group.frames)], STEP):
            compared = residuals_of(estimate, scene, batch)
            squares = np.square(compared.residuals).mean(axis=1)
            expected = (_expected(estimate, compared, batch.frames) * compared.usable).mean(axis=1) * loss.tolerance**2
            unsettled = expected
            if moving is not None:
                changes = estimate.region.sampler(batch, estimate.camera.motion).sample(moving) * compared.usable
                unsettled = expected + np.square(changes).mean(axis=1)
            squares = squares if estimate.interpolated else np.minimum(squares, _PLAIN * unsettled)
            sums = cells.sums(batch, estimate.camera.motion, np.stack([squares, expected, unsettled], axis=1))
            sums = Blur.gaussian(_POOLING, sums.dtype)(sums)
            ratios.extend(np.where(sums[1:] > 0, sums[0] / (sums[1:] + 1e-30), np.nan).swapaxes(0, 1))
    return np.nan_to_num(quantile(ratios, _MANY))


def _own_things(estimate: Estimate, scene: Array, moment: Moment, cells: Cells, aliasing: Array, loss: Robust) -> Array:
    """Return where, within its moment, the reference shows something broad that the estimate lacks."""
    (batch,) = estimate.region.batches(np.array([estimate.camera.reference]))
    mask = estimate.burst.module.asarray(moment.mask[None], scene.dtype)
    rows, columns = batch.views.values.shape[2:]
    corners = batch.origins / moment.step
    wanted = np.concatenate([enlarged(mask, (rows, columns), 1 / moment.step, corner) for corner in corners])
    if not wanted.any():
        return np.zeros_like(aliasing)
    box = Box.around(wanted.max(axis=0), 3 * STEP)  # which holds the whole of each cell that counts
    box = Box.between(np.array(box.corner) // 2 * 2, box.stop)  # and keeps a mosaic
    batch = batch.cropped(box)
    compared = residuals_of(estimate, scene, batch)
    expected, usable = _expected(estimate, compared, batch.frames) * loss.tolerance**2, compared.usable[:, 0]
    ratios = (np.square(compared.residuals) / expected).mean(axis=1)
    differing = np.minimum(ratios / _PLAIN, 1) * wanted[:, *box.slices()]
    sums, counts = cells.sums(batch, estimate.camera.motion, np.stack([differing, usable], axis=1))[:, 0]
    seeds = _ramp(sums / (counts + 1e-3) / np.sqrt(np.maximum(aliasing, 1)), *_BROAD)
    # A thing's rim and its thin parts go with it.
    grown: Array = np.minimum(_GROWTH * Blur.gaussian(1.0, seeds.dtype)(seeds), 1)
    return grown
