"""Everything that is settled once for the whole image, so that any part of it can be solved alone."""

from dataclasses import dataclass
from typing import NamedTuple

from fastsr.core.arrays import Array
from fastsr.core.grid import Grid
from fastsr.losses import Loss
from fastsr.model.camera import Camera
from fastsr.model.motion.models import Blocks
from fastsr.priors import Prior
from fastsr.solve.region import Patches
from fastsr.solvers import Solver


class Decision(NamedTuple):
    """One choice and its reason, in words."""

    subject: str
    choice: str
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.choice} ({self.reason})"


@dataclass(frozen=True, eq=False)
class Plan:
    """The camera, and how to solve."""

    grid: Grid
    camera: Camera
    colours: Array
    """The matrix that makes channels from the planes that the prior acts on."""
    detail: float
    """The usual difference between neighbouring frame pixels, normalised."""
    prior: Prior
    loss: Loss
    solver: Solver
    steps: tuple[int, ...]
    """The most steps of the solver in each round."""
    ftol: float
    """The share of the prior's value by which a step must lower the cost for a round to go on."""
    start: Array | str | None
    """A normalised (plane, row, col) image, ``"bilinear"``, or None for the median of a few frames."""
    flow_rounds: int
    """The rounds that settle dense motion over the whole output, before the image is solved."""
    joint: bool
    """Whether the motion is refined between the rounds of the image too."""
    blocks: Blocks | None
    """The search that refines the flow, in place of Gauss-Newton steps."""
    rehearsal: Patches | None
    """Where the step lengths are found that all tiles replay, so that they agree at their seams."""
    motion_error: float
    """In frame pixels, to marginalise over along with the error of the lighting; or zero."""
    remove_rings: bool
    holdout_gain: float | None
    """The decibels by which held-out frames were predicted better than by interpolation."""
    decisions: tuple[Decision, ...]
    faint_steps: int = 100
    """Times its strength against the first, the most steps of a round on any other plane."""
    unaliased: bool = False
    """Whether frames are weighed just once, against their own interpolation."""
