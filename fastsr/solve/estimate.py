"""An estimate of one region's image, together with the camera under which it was made."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.burst import Burst
from fastsr.model.camera import Camera, Group
from fastsr.model.sampler import Sampler
from fastsr.priors import Prior
from fastsr.psf import BILINEAR, PSF
from fastsr.solve.basis import Basis
from fastsr.solve.cells import Cells
from fastsr.solve.region import Batch, Region


class Verdict(NamedTuple):
    """What the other frames say of each place of a region."""

    cells: Cells
    values: Array
    """Above zero, by how much more than usual they all stray. From 0 to -1, how surely the scene changes."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """The image of a region, held as the variable that a solver works on."""

    region: Region
    camera: Camera
    groups: list[Group]
    basis: Basis
    variable: Array
    interpolated: bool
    """Whether the image is still an interpolation, from which aliased detail differs much."""
    last_change: Array | None = None
    """What the solver's last step added to the variable, which tells where it has yet to converge."""
    verdict: Verdict | None = None
    """That of `fastsr.solve.consensus`, which the weights take into account."""
    as_seen: bool = False
    """Whether the image still has the camera's blur, as an interpolation of frames without aliasing does."""

    @classmethod
    def of(cls, region: Region, camera: Camera, basis: Basis, image: Array, *, interpolated: bool) -> "Estimate":
        """Return the estimate whose image is near a normalised (plane, row, col) one."""
        groups = camera.groups(region.burst.shape, region.grid.scale)
        return cls(region, camera, groups, basis, basis.variable(image), interpolated)

    @property
    def burst(self) -> Burst:
        """The frames."""
        return self.region.burst

    @property
    def scale(self) -> Array:
        """Output pixels to a frame pixel, in (row, col)."""
        return self.region.grid.scale

    @cached_property
    def blurs(self) -> list[Blur]:
        """The blur of the image for each group of frames."""
        psfs, dtype = self.camera.psfs, self.burst.dtype
        # Averaging a finer grid into the output blurs as bilinear sampling does, so neither counts for the PSF.
        sampling = BILINEAR if self.region.grid.oversampling == 1 else 0.0
        return [psfs[group.frames[0]].blur(self.scale, dtype, group.jacobian, sampling) for group in self.groups]

    def image(self) -> Array:
        """Return the normalised (plane, row, col) image, which may be the variable itself."""
        return self.basis.image(self.variable)

    @cached_property
    def excesses(self) -> list[Array]:
        """What a gamma adds to the blurred image of each group. Without one the list is empty."""
        camera, burst = self.camera, self.burst
        if camera.gamma.power == 1:
            return []
        # Bilinear sampling mixes stored values, so here the whole PSF must act.
        blurs = (camera.psfs[each.frames[0]].blur(self.scale, burst.dtype, each.jacobian, 0.0) for each in self.groups)
        return [camera.gamma.excess(self.image(), blur, burst.levels) for blur in blurs]

    def scenes(self) -> Iterator[Array]:
        """Yield the image as each group of frames sees it, before it is sampled."""
        image = self.image()
        for group, blur in enumerate(self.blurs):
            if self.as_seen:
                yield image
            else:
                yield blur(image) + self.excesses[group] if self.excesses else blur(image)

    def passes(self, frames: Array) -> Iterator[tuple[Batch, Sampler]]:
        """Yield the views of some frames, with where they fall."""
        return self.region.passes(frames, self.camera.motion)

    def solved(self, variable: Array, last_change: Array | None = None) -> "Estimate":
        """Return the estimate at a variable that a solver found."""
        return replace(self, variable=variable, interpolated=False, as_seen=False, last_change=last_change)

    def under(self, prior: Prior, psfs: tuple[PSF, ...]) -> "Estimate":
        """Return the same variable and groups of frames under other settings."""
        basis = Basis.of(self.basis.colours, prior, self.burst.dtype)
        return replace(self, camera=replace(self.camera, psfs=psfs), basis=basis)
