"""Everything that is settled once for the whole image, so that any part of it can be solved alone."""

from dataclasses import dataclass
from typing import NamedTuple

from fastsr.core.arrays import Array
from fastsr.core.grid import Grid
from fastsr.losses import Loss
from fastsr.model.camera import Camera
from fastsr.model.lighting import Lighting
from fastsr.priors import Prior
from fastsr.psf import PSF
from fastsr.registration.blocks import Blocks
from fastsr.solvers import Solver


def margin(psfs: tuple[PSF, ...], grid: Grid) -> int:
    """Return the pixels outside a box that its samples depend on."""
    return int(0.8 * max(psf.reach(grid.scale) for psf in set(psfs)) * grid.scale.max()) + 1


class Strides(NamedTuple):
    """The momentum and length of each step of one round, and the greatest density of samples that they suited."""

    steps: list[tuple[float, float]]
    density: float


@dataclass(frozen=True)
class Plan:
    """The camera, and how to solve. The solver has its `maxiter` and `rounds`."""

    grid: Grid
    camera: Camera
    lighting: Lighting
    """The camera's gains and offsets, with the shading that the burst must take off."""
    colours: Array
    detail: float
    """The usual difference between neighbouring frame pixels, normalised."""
    prior: Prior
    loss: Loss
    solver: Solver
    start: Array | str | None
    """A normalised (plane, row, col) image, ``"bilinear"``, or None for the mean of a few frames."""
    warm: bool
    """Whether the start is a reconstruction already."""
    refining: Blocks | str | None
    """What improves the motion between rounds: a block search, ``"dense"``, a parametric model, or nothing."""
    spread: float = 0.0
    """The error of the motion, in frame pixels, to marginalise over along with that of the lighting; or zero."""
    strides: list[Strides] | None = None
    """For each round, the strides that the solver found on a sample. Tiles that all take them agree at their seams."""

    @property
    def steps(self) -> list[int]:
        """The solver's steps in each round. Early rounds only prepare weights and motion, so the last has most."""
        total = self.solver.maxiter or 1
        rounds = min(self.solver.rounds or 1, total)
        early = max(round(total / (rounds + 1.5)), 1) if total > 2 * rounds + 4 else 1
        return [early] * (rounds - 1) + [total - early * (rounds - 1)]
