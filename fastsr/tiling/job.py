"""Solving one tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import module_of, to_module
from fastsr.core.grid import Box, transform
from fastsr.estimation.bayes.nuisance import marginalized
from fastsr.estimation.bayes.uncertainty import Uncertainty
from fastsr.model.burst import Burst
from fastsr.solve.estimate import Estimate
from fastsr.solve.plan import Plan
from fastsr.solve.planes import Recording
from fastsr.solve.region import Patches, Region
from fastsr.solve.rounds import AfterStep, finished_image, settle_flow, solve_region
from fastsr.solve.weights import Weighed
from fastsr.solvers.minimize import Status
from fastsr.tiling.extent import unseen
from fastsr.tiling.tiles import with_halo

_TRUST_SAMPLES = 50  # pixels along each side of a view, on which a frame's trust is counted
_TRUSTED = 0.25  # of its usual weight, which a sample must keep to count as trusted


@dataclass(frozen=True, eq=False)
class Job:
    """Everything besides the frames that a thread or a machine needs to solve any tile."""

    plan: Plan
    replay: Sequence[Recording]
    memory: float
    """For the views of one tile."""
    keep_weights: bool = False
    uncertainty: bool = False
    samples: int = 0
    mark_unseen: bool = False


class Piece(NamedTuple):
    """A tile's share of an array that describes the frames, such as their flow or their weights."""

    index: Any
    values: Array


class Report(NamedTuple):
    """How solving a tile went."""

    costs: list[float]
    status: Status
    trusted: Array
    """(K, 2): of a sample of each frame's pixels, how many kept their weight, and how many were usable."""


class Solved(NamedTuple):
    """What solving a tile gave."""

    report: Report
    pixels: dict[int, Array]
    """By the number of their sink: the image, then the standard deviation and the samples if they are asked for."""
    weights: list[Piece]
    matrices: list[Piece]
    nodes: list[Piece]


def rehearse(burst: Burst, plan: Plan, memory: float) -> list[Recording]:
    """Return the steps that the solver takes on the plan's sample of the output."""
    assert plan.rehearsal is not None
    return solve_region(plan, Region(burst, plan.grid, plan.rehearsal, plan.camera, memory)).recordings


def solve_tile(burst: Burst, job: Job, tile: Box, after_step: AfterStep | None = None) -> Solved:
    """Solve a tile with its halo. `after_step` is that of `solve_region`."""
    plan, box = job.plan, with_halo(tile, job.plan)
    missing = unseen(burst, plan, tile) if job.mark_unseen else None
    if missing is not None and missing.all():
        blank = np.full(burst.output_shape(tile.shape), np.nan, burst.dtype)
        sinks = range(1 + job.uncertainty + job.samples)
        return Solved(Report([], "converged", np.zeros((burst.count, 2))), dict.fromkeys(sinks, blank), [], [], [])
    region = _region(burst, job, box)
    edges = (np.array([tile.corner, tile.stop]) - box.corner) * plan.grid.oversampling
    within = Box.between(*(region.starts[0] + edges))
    trusted, weights = np.zeros((burst.count, 2)), {}

    def watch(weighed: Weighed) -> None:
        batch = weighed.batch
        trusted[batch.frames] = _trusted(burst, plan, weighed, within)
        if job.keep_weights:
            for frame, origin, values in zip(batch.frames, batch.origins, to_module(weighed.weights), strict=True):
                weights[frame] = _owned_weights(plan, tile, frame, origin, values)

    estimate, costs, status, _ = solve_region(plan, region, job.replay, after_step, watch)
    if plan.motion_error and status != "stopped":
        estimate = marginalized(estimate, plan.loss, plan.prior, plan.motion_error)
    motion, pixels = estimate.camera.motion, _pixels(estimate, job, tile.slices(box.corner))
    for image in pixels if missing is not None else ():
        image[to_module(missing, module_of(image))] = np.nan
    return Solved(
        report=Report(costs, status, trusted),
        pixels=dict(enumerate(pixels)),
        weights=list(weights.values()),
        matrices=[Piece(..., motion.matrices)] if plan.joint else [],
        nodes=_owned_nodes(estimate, plan, tile) if plan.joint else [],
    )


def settle_tile(burst: Burst, job: Job, tile: Box) -> Solved:
    """Settle the flow of a tile. That gives nodes, and nothing else."""
    plan = job.plan
    estimate = settle_flow(plan, _region(burst, job, with_halo(tile, plan)))
    return Solved(Report([], "maxiter", np.zeros((burst.count, 2))), {}, [], [], _owned_nodes(estimate, plan, tile))


def _region(burst: Burst, job: Job, box: Box) -> Region:
    grid = job.plan.grid
    return Region(burst, grid, Patches.of(box.times(grid.oversampling)), job.plan.camera, job.memory)


def _owned_nodes(estimate: Estimate, plan: Plan, tile: Box) -> list[Piece]:
    """Return the nodes of an estimate's flow that have changed, and are nearest to a tile."""
    old, new = plan.camera.motion, estimate.camera.motion
    if old.nodes is None or new.nodes is None:
        return []
    pieces = []
    for frame in plan.camera.frames:
        changed = np.argwhere((new.nodes[frame] != old.nodes[frame]).any(axis=0))
        rows, columns = changed[_nearest(plan, tile, frame, changed * old.spacing)].T
        pieces.append(Piece((frame, ..., rows, columns), new.nodes[frame][:, rows, columns].T))
    return pieces


def _pixels(estimate: Estimate, job: Job, part: tuple[slice, slice]) -> list[Array]:
    if not (job.uncertainty or job.samples):
        return [finished_image(estimate, job.plan, part)]
    image, posterior = finished_image(estimate, job.plan), Uncertainty(estimate, job.plan)
    deviations = [posterior.std(image)] if job.uncertainty else []
    return [each[part] for each in (image, *deviations, *map(posterior.sample, range(job.samples)))]


def _trusted(burst: Burst, plan: Plan, weighed: Weighed, box: Box) -> Array:
    """Count, in a sample of each view's pixels within a box, those that kept their weight and those usable."""
    step = max(int(np.sqrt(weighed.weights[0].size) / _TRUST_SAMPLES), 2) | 1
    camera, masks, sample = plan.camera, weighed.batch.views.weights, np.s_[:, ::step, ::step]
    within = weighed.sampler.every(step).within(np.column_stack([box.corner, box.stop]).ravel() - 0.5, burst.module)
    usual = burst.module.asarray(camera.weights[weighed.batch.frames, None, None])
    usual = usual if masks is None else usual * masks[sample]
    usable = within & (usual > 0)
    trusted = usable & (weighed.weights[sample] >= _TRUSTED * usual)
    return np.stack([to_module(each.sum(axis=(1, 2))) for each in (trusted, usable)], axis=1)


def _owned_weights(plan: Plan, tile: Box, frame: int, origin: Array, weights: Array) -> Piece:
    """Return the weights of those pixels of a view that are nearest to a tile."""
    places = np.indices(weights.shape).reshape(2, -1).T
    rows, columns = places[_nearest(plan, tile, frame, origin + places)].T
    return Piece((frame, origin[0] + rows, origin[1] + columns), weights[rows, columns])


def _nearest(plan: Plan, tile: Box, frame: int, points: Array) -> Array:
    """Return which (n, 2) points of a frame are taken nearer to a tile than to any other by the plan's motion."""
    output, motion = plan.grid.output, plan.camera.motion.select(np.array([frame]))
    places = transform(output.placement, motion.apply(points.astype(float))[0])
    places = np.clip(places + 0.5, 0, np.subtract(output.image_shape, 0.5))
    return np.asarray(((places >= tile.corner) & (places < tile.stop)).all(axis=1))
