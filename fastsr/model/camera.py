"""All that is known of how the frames were taken."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.devices import module_of, to_module
from fastsr.model.burst import Views
from fastsr.model.gamma import LINEAR, Gamma
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.model.noise import Noise
from fastsr.model.sharpening import Sharpening
from fastsr.psf import PSF

_SAME_EXPOSURE = 1.25  # times: a third of a stop, which is the least step of a bracket
_ALIKE = 0.03  # frames share a blur while their transfer functions differ by less than this


class Group(NamedTuple):
    """Frames that share one blur of the image."""

    frames: Array
    jacobian: Array
    """Takes a (row, col) step in those frames to one in the image."""


class Moment(NamedTuple):
    """A part of the reference frame, at every `step`-th pixel. The edges of the mask extend."""

    mask: Array
    step: int


EVERYWHERE = Moment(np.ones((2, 2), bool), 1)


@dataclass(frozen=True, eq=False)
class Camera:
    """An estimate of everything but the image. Values are normalised as by `fastsr.model.burst.Burst`."""

    motion: Motion
    lighting: Lighting
    psfs: tuple[PSF, ...]
    noise: Noise
    frames: Array
    """The frames that count."""
    reference: int | None
    """The frame that is shown where the scene changes, if there is one."""
    moment: Moment | None = None
    """Where it is shown even though the other frames agree on something else."""
    ceiling: float = np.inf
    """The value from which samples are clipped, and say only that the scene is at least as bright."""
    sharpening: Sharpening | None = None
    """It is undone as frames are read, so `psfs` and `noise` are those before it."""
    gamma: Gamma = LINEAR

    @cached_property
    def sigma(self) -> float:
        """The noise of a typical frame, whose samples have a weight of one."""
        return float(np.median(self.noise.sigmas[self.frames]))

    @cached_property
    def weights(self) -> Array:
        """The weight of each frame's usual sample."""
        return np.asarray((self.sigma / self.noise.sigmas) ** 2 * self.shares)

    @cached_property
    def shares(self) -> Array:
        """For how much each frame counts besides: less if it repeats another, or if more light makes it noisier."""
        gains, offsets = self.lighting.table.T
        growth = self.noise.growth(gains * self.noise.level + offsets)
        independence = 1 if self.noise.shares is None else self.noise.shares
        return np.asarray(np.median(growth[self.frames]) / growth * independence)

    @property
    def independent(self) -> float:
        """The number of frames, with those that repeat each other counted once."""
        return float(len(self.frames) if self.noise.shares is None else self.noise.shares[self.frames].sum())

    @property
    def anchors(self) -> Array:
        """The places among `frames` of those that set the position and the brightness: the reference, or else all."""
        return np.flatnonzero((self.frames == self.reference) | (self.reference is None))

    @cached_property
    def brightest(self) -> float:
        """The value of the image from which a usual frame is clipped."""
        gain, offset = np.median(self.lighting.table[self.frames], axis=0)
        return float((self.ceiling - offset) / gain)

    @cached_property
    def darkest(self) -> Array:
        """Which frames are exposed about as little as any that counts."""
        # Less light never makes more noise. A frame that seems dark and noisy only fits the image badly.
        sound = self.frames[self.noise.sigmas[self.frames] <= _SAME_EXPOSURE * self.sigma]
        return np.asarray(self.lighting.gains < _SAME_EXPOSURE * self.lighting.gains[sound].min())

    @cached_property
    def bracketed(self) -> bool:
        """Whether darker frames show highlights that others clip."""
        return bool(self.ceiling < np.inf and not self.darkest[self.frames].all())

    def unclipped(self, views: Views, frames: Array) -> Array | None:
        """Return the weights of some frames' views, without the clipped samples that darker frames make up for."""
        darkest = self.darkest[frames]
        if darkest.all() or (below := views.below(self.ceiling).weights) is None or below is views.weights:
            return views.weights
        exempt = to_module(darkest, module_of(views.values))[:, None, None]
        return np.where(exempt, 1 if views.weights is None else views.weights, below)

    def groups(self, frame_shape: Shape, scale: Array) -> list[Group]:
        """Return the sets of frames that can share one blur of the image.

        Under affine motion, blurring a frame is the same as blurring the image with the distorted PSF. So zoom, and
        a PSF for each frame, cost one fold for each set and nothing for each frame.
        """
        jacobians = self.motion.jacobians(np.array([frame_shape]) / 2)[:, 0]
        left, groups, leader = self.frames, [], None
        while len(left):
            # The first set is that of frames which are neither turned nor zoomed; its blur is separable.
            jacobian, psf = np.eye(2) if leader is None else jacobians[leader], self.psfs[left[0]]
            alike = psf.mismatch(scale, np.linalg.inv(jacobian) @ jacobians[left]) <= _ALIKE
            alike &= [self.psfs[frame] == psf for frame in left]
            alike[0] |= leader is not None
            if alike.any():
                groups.append(Group(left[alike], scale[:, None] * jacobian))
            left = left[~alike]
            leader = left[0] if len(left) else None
        return groups
