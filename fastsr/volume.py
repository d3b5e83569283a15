"""Restoring each plane of a volume that was imaged several times, with one motion for all."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastsr.api import DEFAULTS, super_resolve
from fastsr.core.arrays import Array, require_memory
from fastsr.core.grid import Scale
from fastsr.model.lighting import Lighting
from fastsr.result import Result

_OF_ONE_IMAGE = {"x0", "out"}
# These keywords are not for the mean of the planes, on which the motion is measured.
_OF_THE_PLANES = ("uncertainty", "samples", "return_weights", "weight_map", "callback", "progress", "saturation")


def super_resolve_volume(planes: Sequence[Any], scale: Scale, **keywords: Any) -> Iterator[Result]:
    """Yield the result of each plane of a volume. Depth is neither enlarged nor registered.

    The motion and the gains are measured once, on the mean of the planes. So all lie on one grid, and a plane that
    shows nothing follows the others. Blur and noise are measured for each.

    Parameters
    ----------
    planes : sequence of (K, h, w) or (K, h, w, C) arrays
        The frames of each plane: ``footage.planes``, or ``array.swapaxes(0, 1)`` of a TZYX or TZYXC array.
    scale
        As for `super_resolve`.
    **keywords
        Those of `super_resolve`, but for `x0` and `out`. Masks, darks and flats serve all planes.

    Yields
    ------
    Result
        That of each plane, in order. A plane is restored only when it is asked for.

    Examples
    --------
    >>> import fastsr
    >>> frames = fastsr.simulate(fastsr.scenes.dead_leaves((96, 96)), 2, count=5).frames
    >>> [result.image.shape for result in fastsr.super_resolve_volume([frames, frames / 2], 2)]
    [(96, 96), (96, 96)]
    """
    if unknown := keywords.keys() - (DEFAULTS.keys() - _OF_ONE_IMAGE):
        raise TypeError(f"a volume takes no {', '.join(sorted(unknown))}")
    shapes = {tuple(np.shape(plane)) for plane in planes}
    if len(shapes) != 1 or len(shape := shapes.pop()) not in (3, 4):
        raise ValueError("planes must be stacks of frames that all have one shape")
    plain = {name: value for name, value in keywords.items() if name not in _OF_THE_PLANES}
    guide = super_resolve(_mean_of(planes, shape), scale, **plain)
    unused = np.setdiff1d(np.arange(shape[0]), guide.used).tolist()
    motion = replace(guide.motion, failures=dict.fromkeys(unused, "it is not among the sharpest") | guide.rejected)
    shared: dict[str, Any] = {
        "registration": None,
        "sharpest": None,
        "motion": motion,
        "lighting": Lighting(guide.lighting.gains, guide.lighting.offsets),
    }
    if keywords.get("reference") == "sharpest":
        shared["reference"] = guide.reference
    reference = guide.reference  # the generator must not hold the guide's image
    return (replace(super_resolve(plane, scale, **keywords | shared), reference=reference) for plane in planes)


def _mean_of(planes: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """Return each frame's mean over the planes in which it has a value."""
    require_memory(4 * np.prod(shape, dtype=float), "the mean of the planes", "Use fewer frames.")
    mean = np.empty(shape, np.float32)
    for index, frame in enumerate(mean):
        total, count = np.zeros(shape[1:]), np.zeros(shape[1:], np.int32)
        for plane in planes:
            values = np.asarray(plane[index])
            np.add(total, values, out=total, where=(known := np.isfinite(values)))
            count += known
        frame[:] = np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0)
    return mean
