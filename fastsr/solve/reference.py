"""How the reference frame wins where the frames disagree about the scene."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.camera import Camera
from fastsr.model.sampler import Sampler
from fastsr.solve.interpolation import spread
from fastsr.solve.region import Batch, Region


def _despiked(values: Array, step: int) -> Array:
    """Return (..., row, col) values, each limited to the range of the eight that lie `step` pixels away."""
    padded = np.pad(values, [(0, 0)] * (values.ndim - 2) + [(step, step)] * 2)
    limits = []
    for extreme in (np.minimum, np.maximum):
        sides = extreme(padded[..., : -2 * step], padded[..., 2 * step :])
        triples = extreme(sides, padded[..., step:-step])
        limits.append(
            extreme(extreme(triples[..., : -2 * step, :], triples[..., 2 * step :, :]), sides[..., step:-step, :])
        )
    limited: Array = np.minimum(np.maximum(values, limits[0]), limits[1])
    return limited


def _beyond_noise(errors: Array, seen: Array, camera: Camera, step: int) -> Array:
    """Return the part of the reference's errors that is too smooth and too strong to be its noise."""
    assert camera.reference is not None
    smoothing, pooling, noise = (
        Blur.gaussian(0.8 * step**2, errors.dtype),
        Blur.gaussian(6.0 * step**2, errors.dtype),
        camera.noise,
    )
    passed = np.sum(smoothing.terms[0][0] ** 2) ** 2
    expected = np.maximum(1 + noise.slope * (seen - noise.level), 0.25) * float(
        noise.sigmas[camera.reference] ** 2 * passed
    )
    ratio = (pooling(np.square(smoothing(errors))) / expected).mean(axis=1, keepdims=True)
    # Where the scene is known to change shape, less evidence will do.
    share = np.clip((ratio - 0.9) / 0.6 if camera.motion.model == "dense" else ratio - 2, 0, 1)
    # Interpolation and the camera both blur what is added, so it is sharpened first.
    kept: Array = share * (2 * errors - smoothing(errors))
    return kept


class Correction:
    """Gives what must be added to a blurred image of a region for it to show what the reference frame shows."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self._shares: Array | None = None

    def __call__(self, camera: Camera, blurred: Array, *, denoised: bool) -> Array:
        """Return the correction. Lone wild pixels of the reference are left out of it, and if asked its noise too."""
        assert camera.reference is not None
        region, frames, (gain, offset) = (
            self.region,
            np.array([camera.reference]),
            camera.lighting[camera.reference].tolist(),
        )

        def errors(batch: Batch, sampler: Sampler) -> Array:
            seen = sampler.sample(blurred, np.nan)
            differences = (batch.views.values - offset) / gain - seen
            unusable = (
                np.isnan(seen) if batch.views.weights is None else np.isnan(seen) | (batch.views.weights[:, None] == 0)
            )
            differences[unusable] = seen[unusable] = 0
            despiked = _despiked(differences, region.burst.pitch)
            return _beyond_noise(despiked, seen, camera, region.burst.pitch) if denoised else despiked

        if self._shares is None:
            self._shares = 1 / (
                spread(region, region.passes(frames, camera.motion), None) + float(0.01 / region.grid.scale.prod())
            )
        sums = spread(region, region.passes(frames, camera.motion), errors)
        sums *= self._shares
        return sums
