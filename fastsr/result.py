"""What `fastsr.super_resolve` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import Grid
from fastsr.model import coverage
from fastsr.model.burst import Burst
from fastsr.model.defects import Defects
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.psf import Sharpened
from fastsr.solve.plan import Plan
from fastsr.tiling.delivery import Delivery
from fastsr.tiling.run import Outcome

_LEAST_GAIN = 0.5  # decibels of `holdout_gain` from which the frames count as having given new detail
_REASONS = {
    "converged": "further steps would hardly change the image",
    "maxiter": "the solver took all its steps; give it a larger maxiter for more",
    "stopped": "the callback asked to stop",
}


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The image, all that was estimated on the way, and how well it went. ``print(result)`` sums it up.

    Attributes
    ----------
    image : (H, W) or (H, W, C) ndarray
        In the units of the frames, neither rescaled nor clipped. It is `out` if that was given.
    std : ndarray or None
        With ``uncertainty=True``, the standard deviation of each pixel's error, in the shape and units of `image`.
    samples : ndarray or None
        With ``samples=n``, that many images that the frames allow, along a first axis.
    motion : Motion
        What takes each frame to the reference, to pass back in.
    lighting : Lighting
        The brightness of each frame against the reference, likewise.
    settings : dict
        The keywords `psf`, `gamma`, `pattern`, `enlargement`, `noise`, `prior`, `loss`, `solver` and `oversampling`
        as they were chosen, to pass back in.
    reference : int or None
        The reference frame, or None for the mean of the frames.
    used : ndarray of int
        The frames that were registered and folded.
    rejected : dict of int to str
        The frames that could not be registered, with the reason.
    defects : fastsr.model.defects.Defects
        The bad ``pixels``, ``rows`` and ``columns`` of the sensor and the no-data ``fills`` that were found and masked.
    trust : (K,) ndarray
        The share of each frame's usable samples that kept a quarter or more of its usual weight; zero for frames
        that were not used.
    weights : (K, h, w) ndarray or None
        With ``return_weights=True``, the weight of each sample. A typical one has 1.
    weight_map : (H, W) ndarray or None
        With ``weight_map=True``, how many usual frames count at each pixel, by their masks, noise and gains.
    costs : ndarray
        The cost after each step, in the squared units of the frames. In a tiled run it is the sum over the tiles with
        their halos. New robust weights make a new cost, so it can jump between rounds.
    status : {"converged", "maxiter", "stopped"}
        Why the solver stopped; `message` says it in words.
    holdout_gain : float or None
        The decibels by which frames that were held out are predicted better by a reconstruction from the others than
        by interpolating one frame or their aligned mean, whichever is better. Near zero, the frames gave no new detail.
        None if there is only one frame.
    grid : fastsr.core.grid.Grid
        The shapes of the frames and the output, ``grid.scale``, and the ``grid.box`` of the reference that is covered.
    may_have_gaps : bool
        Whether any pixels that no frame saw are NaN, as in a union or with ``inpaint=False``.
    tiles : int
        How many tiles the image was solved in.
    """

    image: Any
    std: Array | None
    samples: Array | None
    motion: Motion
    lighting: Lighting
    settings: dict[str, Any]
    reference: int | None
    used: Array
    defects: Defects
    trust: Array
    weights: Array | None
    weight_map: Array | None
    costs: Array
    status: Literal["converged", "maxiter", "stopped"]
    holdout_gain: float | None
    grid: Grid
    may_have_gaps: bool
    tiles: int
    _pitch: float  # frame pixels between two samples of one colour of the sensor

    @property
    def rejected(self) -> dict[int, str]:  # noqa: D102
        return self.motion.failures

    @property
    def message(self) -> str:
        """Why the solver stopped."""
        return _REASONS[self.status]

    @cached_property
    def phases(self) -> Array:
        """Where the pixels of each used frame lie within the reference's, from 0 to 1, as (frame, place, 2)."""
        return coverage.phases(self.motion.select(self.used), self.grid, self._pitch)

    @property
    def coverage(self) -> float:
        """The share of the sub-pixel positions, one for each output pixel, that some frame sampled."""
        return coverage.phase_coverage(self.phases, self.grid.scale * self._pitch)

    @cached_property
    def density(self) -> Array:
        """The (H, W) number of samples to an output pixel, before masks and weights."""
        return coverage.density(self.motion.select(self.used), self.grid) / float(self.settings["enlargement"] ** 2)

    @cached_property
    def covered(self) -> Array:
        """The (H, W) mask of the region that every used frame covers."""
        return coverage.covered(self.motion.select(self.used), self.grid)

    @property
    def verdict(self) -> str:
        """Whether the frames gave new detail, in one sentence."""
        if self.holdout_gain is None:
            return "Only one frame counted, so there was no new detail to gain: the image is that frame, deblurred."
        if coverage.phase_spread(self.phases) < coverage.STILL:
            return (
                "The frames do not move by fractions of a pixel, so there was no new detail to gain, only less noise."
            )
        if self.holdout_gain < _LEAST_GAIN:
            return "Held-out frames are predicted about as well by an aligned mean: little new detail, but less noise."
        return f"Held-out frames are predicted {self.holdout_gain:.1f} dB better than by interpolation."

    def __str__(self) -> str:
        (rows, columns), trust = self.grid.image_shape, np.mean(self.trust[self.used])
        lines = [
            f"{rows} x {columns} pixels from {len(self.used)} of {len(self.motion)} frames, "
            f"with {self.motion.model} motion.",
            f"{self.coverage:.0%} of the sub-pixel positions were sampled, and {trust:.0%} of the samples trusted.",
            *(f"Frame {frame} was left out: {reason}." for frame, reason in self.rejected.items()),
            *([f"Masked in every frame: {self.defects}."] if self.defects else []),
            self.verdict,
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<Result: {self.grid.image_shape} from {len(self.used)} frames, {self.status}>"


def assemble(burst: Burst, plan: Plan, delivery: Delivery, outcome: Outcome) -> Result:
    """Put together what the stages found, in the units of the frames."""
    camera, to_input = plan.camera, (-burst.levels.centre / burst.levels.unit, 1 / burst.levels.unit)
    psfs = tuple(Sharpened(psf, *camera.sharpening) for psf in camera.psfs) if camera.sharpening else camera.psfs
    pattern = None if burst.pattern is None else np.moveaxis(burst.pattern, 0, 2) * burst.levels.units
    settings = {
        "psf": psfs[0] if len(set(psfs)) == 1 else psfs,
        "gamma": camera.gamma,
        "pattern": False if pattern is None else pattern.reshape(burst.stack.shape[1:]),
        "enlargement": burst.enlargement,
        "noise": camera.noise.converted(*to_input),
        "prior": plan.prior,
        "loss": plan.loss,
        "solver": plan.solver,
        "oversampling": plan.grid.oversampling,
    }
    return Result(
        image=delivery.image.array,
        std=delivery.std,
        samples=delivery.samples,
        motion=outcome.motion.resized(burst.shape, burst.stored_shape),
        lighting=camera.lighting.converted(*to_input),
        settings=settings,
        reference=camera.reference,
        used=camera.frames,
        defects=burst.stack.defects,
        trust=outcome.trust,
        weights=_of_stored_pixels(outcome.weights, burst),
        weight_map=outcome.weight_map,
        costs=outcome.costs,
        status=outcome.status,
        holdout_gain=plan.holdout_gain,
        grid=plan.grid.output if burst.enlargement == 1 else plan.grid.output.of_frames(burst.stored_shape),
        may_have_gaps=delivery.mark_unseen,
        tiles=outcome.tiles,
        _pitch=burst.pitch * burst.enlargement,
    )


def _of_stored_pixels(weights: Array | None, burst: Burst) -> Array | None:
    """Give each pixel of enlarged frames the weight of the sensor's pixel that it lies in."""
    if weights is None or burst.enlargement == 1:
        return weights
    sizes = zip(burst.stored_shape, burst.shape, strict=True)
    rows, columns = (((np.arange(stored) + 0.5) * size / stored).astype(int) for stored, size in sizes)
    return weights[:, rows[:, None], columns]
