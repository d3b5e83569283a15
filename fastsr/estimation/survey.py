"""Joint estimation of the image, motion, lighting and noise on a sample of the output."""

import itertools
from dataclasses import replace

import numpy as np

from fastsr.core.grid import Box, transform
from fastsr.estimation.alignment import align, usable_frames
from fastsr.estimation.noise import ModelError, quantum, residual_noise, smooth_area_noise
from fastsr.estimation.patches import busiest, layout
from fastsr.estimation.residuals import sample_residuals
from fastsr.estimation.tuning import with_fill
from fastsr.losses import Robust
from fastsr.model.burst import Burst
from fastsr.model.camera import Camera
from fastsr.model.coverage import STILL, phase_spread, phases
from fastsr.model.lighting import Lighting
from fastsr.model.noise import Noise
from fastsr.priors import HuberBlend
from fastsr.priors.base import Scene
from fastsr.psf import Gaussian
from fastsr.registration.blocks import Blocks
from fastsr.registration.dense import register_dense
from fastsr.registration.photometry import fit_shading
from fastsr.request import Request
from fastsr.solve.colour import colour_basis
from fastsr.solve.interpolation import first_image
from fastsr.solve.plan import margin
from fastsr.solve.reconstruct import Reconstruction
from fastsr.solve.refinement import Comparisons, refine_flow, refine_matrices
from fastsr.solve.region import Region
from fastsr.solve.rings import has_dark_ground
from fastsr.solvers import ConjugateGradient

_USUAL_SIGMA = 0.38  # of a sharp camera with square pixels; the search for the PSF starts here
_ROUNDS, _STEPS = 6, 3  # two rounds usually do, but large frames were registered on thumbnails and start further off
_SETTLED = 0.06  # frame pixels by which a round may move the frames and leave too little error to pass for warping
_WARPED = 0.012  # frame pixels of local displacement from which motion counts as dense


class Survey:
    """Registers a burst, and then refines what is known of its camera against a reconstruction of a few patches."""

    def __init__(self, burst: Burst, request: Request, memory: float) -> None:
        self.burst, self.request, self.memory = burst, request, memory
        self.pyramid, motion, lighting = align(burst, request, memory)
        self.open_psfs = request.psfs or (Gaussian(_USUAL_SIGMA),) * burst.count
        frames = usable_frames(request.frames, motion)
        self.camera = Camera(
            motion, lighting, with_fill(self.open_psfs, 1.0), Noise(np.ones(burst.count)), frames, request.reference
        )
        self.model_error = ModelError()
        self.estimate: Reconstruction | None = None
        self.still = phase_spread(phases(motion.select(frames), request.grid, burst.pitch)) < STILL
        """Whether all frames sample the same points."""
        self._inspect()
        if request.lighting:
            burst.shaded = request.lighting.converted(burst.centre, burst.unit)
            self.camera.lighting = np.column_stack([burst.shaded.gains, burst.shaded.offsets])
        else:
            self._unshade()

    def patches(self, side: float, most: int, whole: float) -> Region:
        """Return about `most` by `most` patches, each of `side` frame pixels, or all if a frame has up to `whole`."""
        grid, (values, weights) = self.request.grid, self.pyramid.references[0]
        box, counts = layout(grid.image_shape, side * grid.scale, most, whole * grid.scale.prod())
        first, stop = np.array(grid.box.corner) // self.pyramid.factor, grid.box.stop // self.pyramid.factor + 2
        part = np.s_[first[0] : stop[0], first[1] : stop[1]]
        corners = busiest(
            values[0, 0][part], None if weights is None else weights[0][part], grid.image_shape, box, counts
        )
        return Region(self.burst, grid, corners, box, margin(self.camera.psfs, grid), self.memory)

    def sample(self) -> Region:
        """Return the patches that are surveyed."""
        return self.patches(np.clip(120 / self.request.grid.scale.mean(), 36, 56), 3, 40_000)

    def _inspect(self) -> None:
        """Take the first noise level, the amount of detail and the colour basis from a frame or two."""
        burst, camera, pitch = self.burst, self.camera, self.burst.pitch
        region = self.sample()
        frames = camera.frames[:3] if camera.reference is None else np.array([camera.reference])
        views = next(region.batches(frames, camera.motion)).views
        smooth = smooth_area_noise(views, pitch)
        # Frames that repeat each other hide their noise from the residuals, and rounding hides any below its step.
        self.floor = max(0.3 * quantum(views.values), (0.7 if self.still else 0.15) * smooth, 2e-4)
        first = Noise(np.full(burst.count, max(smooth, self.floor)))
        camera.noise = self.request.noise.converted(burst.centre, burst.unit) if self.request.noise else first
        grey = views.values.mean(axis=1) if burst.mosaic is None else views.values[:, 0, ::2, ::2]
        grey = grey.ravel() if views.weights is None else grey[views.weights[:, ::pitch, ::pitch] > 0]
        camera.dark_ground = bool(len(grey)) and has_dark_ground(grey, camera.sigma)
        steps = np.abs(views.values[..., pitch:] - views.values[..., :-pitch])
        steps = np.minimum(steps, 8 * steps.mean())  # wild pixels are no detail
        usable = (
            True if views.weights is None else (views.weights[..., pitch:] * views.weights[..., :-pitch] > 0)[:, None]
        )
        self.detail = (
            float(np.sum(steps, where=usable) / (np.sum(np.broadcast_to(usable, steps.shape)) + 1) / np.sqrt(pitch))
            + 1e-3
        )
        self.colours = np.eye(1)
        if burst.planes > 1:
            stride = int(region.grid.scale.max() * pitch + 0.5)
            self.colours = colour_basis(first_image(region, camera, camera.frames)[:, ::stride, ::stride])

    def _unshade(self) -> None:
        """Have the burst take off smooth differences of brightness, if they are a fair part of the noise."""
        camera = self.camera
        # The wings of bright stars would pass for shading.
        whole = self.request.grid.box.shape == self.burst.shape and min(self.burst.shape) >= 24
        if len(camera.frames) > 1 and whole and not camera.dark_ground:
            shading, spacing = fit_shading(self.pyramid, camera.frames, camera.motion, camera.lighting)
            size = np.median(np.abs(shading[camera.frames[camera.frames != camera.reference]]))
            if size > 0.3 * camera.sigma:
                self.burst.shaded = Lighting(camera.lighting[:, 0], camera.lighting[:, 1], shading, spacing)

    def scene(self, excess: float = 0.0, doubt: float = 0.0) -> Scene:
        """Return what priors need to suggest their settings."""
        unit, sigma, scale = self.burst.unit, self.camera.sigma, self.request.grid.scale
        detail = np.sqrt(max(self.detail**2 - 1.27 * sigma**2, (0.3 * self.detail) ** 2))
        blur = self.camera.psfs[self.camera.frames[0]].width(scale)
        return Scene(
            float(np.hypot(sigma, excess)) * unit, detail * unit, unit, float(np.sqrt(scale.prod())), blur, doubt
        )

    def probe(self) -> Reconstruction:
        """Return the present image on a few small patches, on which many settings can be tried."""
        assert self.estimate is not None
        region, image, side = (
            self.estimate.region,
            self.estimate.image(),
            np.clip(96 / self.request.grid.scale.mean(), 24, 48),
        )
        probe = self.patches(side, 2, 5 * side**2)
        owners = np.zeros(len(probe.corners), int)
        if len(region.corners) > 1:
            owners = np.unique(np.linspace(0, len(region.corners) - 1, 4).round().astype(int))
            box = np.minimum(side * region.grid.scale, region.box).astype(int)
            probe = Region(
                self.burst,
                region.grid,
                region.corners[owners] + (region.box - box) // 2,
                (box[0], box[1]),
                region.margin,
                self.memory,
            )
        starts = region.starts[owners] + probe.corners - region.corners[owners] - region.margin
        pieces = [image[:, *Box.between(start, start + probe.box + 2 * region.margin).slices()] for start in starts]
        estimate = Reconstruction(probe, self.camera, self.estimate.prior, self.colours, np.concatenate(pieces, axis=2))
        estimate.fresh = False
        return estimate

    def _measure(self, seen: Comparisons, leverage: float, warping: bool) -> bool:
        """Update the noise, and if asked return whether the frames are warped in ways that no matrix describes."""
        found = sample_residuals(seen, warping)
        noise, self.model_error = residual_noise(
            found.residuals, found.levels, found.steepness, (1 - leverage) ** -0.5, self.floor
        )
        if self.request.noise is None:
            sigmas = np.full(self.burst.count, np.median(noise.sigmas))
            sigmas[found.frames] = noise.sigmas
            self.camera.noise = replace(noise, sigmas=sigmas)
        # Other errors of the model look a little like displacements too.
        return found.warping > max(_WARPED, 0.38 * self.model_error.displacement) and found.significance > 3

    def refine(self) -> None:
        """Alternate between the image of the patches and everything else that is open."""
        request, camera, region = self.request, self.camera, self.sample()
        blocks = request.registration if isinstance(request.registration, Blocks) else None
        start = first_image(region, camera, np.array([camera.reference or camera.frames[0]])) if blocks else None
        self.estimate = estimate = Reconstruction(region, camera, HuberBlend(), self.colours, start)
        if blocks:
            refine_flow(Comparisons(estimate), blocks)
        own = isinstance(request.motion, str)
        model = (
            str(request.motion) if own and request.registration != "landmarks" and camera.motion.nodes is None else None
        )
        points, settled = region.corners / request.grid.scale + request.grid.box.corner, False
        for round_ in range(_ROUNDS):
            last, before = settled or round_ == _ROUNDS - 1, camera.motion.matrices[camera.frames]
            estimate.prior = HuberBlend().guessed(self.scene())
            estimate.refold(Robust())
            for _ in itertools.islice(estimate.steps(ConjugateGradient(line_tolerance=0.3), Robust()), _STEPS):
                pass
            seen, leverage = Comparisons(estimate), estimate.leverage()
            if self._measure(seen, leverage, model == "auto" and last):
                camera.motion = register_dense(self.pyramid, camera.frames, camera.motion, camera.lighting)
                return self.refine()
            if model or not request.lighting:
                refine_matrices(
                    seen, camera.motion.model if model and not round_ else model, not request.lighting, leverage
                )
            if own and camera.motion.nodes is not None:
                refine_flow(seen, blocks)
            if last:
                break
            moves = transform(camera.motion.matrices[camera.frames], points) - transform(before, points)
            settled = np.median(np.abs(moves).max(axis=(1, 2))) < _SETTLED
        return None
