"""Which things that only the reference shows belong in the image, decided for each as a whole.

Where the other frames agree on a background, a thing that passes is left out. One that lingers hides the background
from too many of them, so the image shows it where the reference has it. A tile sees only a part of such a thing,
which is why this is decided beforehand, on thumbnails.
"""

import numpy as np

from fastsr.core.arrays import MEDIAN_TO_SIGMA, Array
from fastsr.core.grid import affine
from fastsr.model.burst import Burst
from fastsr.model.camera import Camera, Moment
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler
from fastsr.registration.pyramid import thumbnail_step
from fastsr.solve.cells import quantile, spread_in_time
from fastsr.solve.consensus import JURORS

_PLAIN = 4.0  # standard deviations from which a difference is plain
_SLACK = 0.2  # thumbnail pixels of displacement that aliasing and interpolation amount to
_DISSENT = 0.25  # the share of the jurors that differ from their median: one fewer than makes a tile see a change
_LINGERING = 0.1  # the share of a thing on which they must not agree for it to be kept
_SMALLEST = 4  # thumbnail pixels; the tiles see smaller things whole
_GROWTH = 2  # thumbnail pixels by which differences are widened, so that the parts of a thing join
_SMOOTHING = 0.6  # thumbnail pixels: the sigma of the blur under which thumbnails are taken


def lingering_things(burst: Burst, camera: Camera) -> Moment | None:
    """Return the parts of the reference frame that show things which linger, if there are any."""
    others = camera.frames[camera.frames != camera.reference]
    if camera.reference is None or not len(others):
        return None
    step = 2 * thumbnail_step(burst.shape)
    reference, *jurors = _aligned(burst, camera, np.r_[camera.reference, spread_in_time(others, JURORS)], step)
    consensus = quantile(jurors, 0.5)
    deviations = np.abs(np.array([reference, *jurors]) - consensus)
    if not (known := np.isfinite(deviations[0])).any():
        return None
    noise = MEDIAN_TO_SIGMA * np.median(deviations[0][known])
    slopes = np.hypot(*np.gradient(np.nan_to_num(consensus)))
    differs, *dissents = deviations > _PLAIN * np.hypot(noise, _SLACK * slopes)
    # With one juror there is no consensus to go by.
    disputed = np.mean(dissents, axis=0) >= (_DISSENT if len(jurors) > 1 else 0)
    if np.count_nonzero(differs & disputed) < _SMALLEST:
        return None

    from scipy import ndimage  # slow to import, and a still scene does without it

    things, count = ndimage.label(ndimage.binary_dilation(differs, iterations=_GROWTH))
    sizes, contested = (np.bincount(things[each], minlength=count + 1) for each in (differs, differs & disputed))
    lingering = contested >= np.maximum(_LINGERING * sizes, _SMALLEST)
    return Moment(lingering[things], step) if lingering.any() else None


def _aligned(burst: Burst, camera: Camera, frames: Array, step: int) -> Array:
    """Return the thumbnails of some frames as the first would show them, with NaN where they show nothing."""
    values, weights = burst.thumbnails(frames, step, _SMOOTHING * step)
    gains, offsets = camera.lighting.table[frames].astype(np.float32).T[..., None, None, None]
    values = (values - offsets) / gains
    values = values if weights is None else np.where(weights[:, None] > 0.5, values, np.nan)
    # A flow would follow the very things that are sought.
    matrices = np.linalg.inv(camera.motion.matrices[frames]) @ camera.motion.matrices[frames[0]]
    shape = values.shape[2:]
    samplers = (Sampler(Motion(matrix[None]), shape, shape, affine(1 / step), step=step) for matrix in matrices)
    return np.array([sampler.sample(each, np.nan)[0, 0] for sampler, each in zip(samplers, values, strict=True)])
