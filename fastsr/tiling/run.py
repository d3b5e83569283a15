"""Carrying out a plan over the whole output, in one piece or in tiles."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import Box
from fastsr.model.burst import Burst
from fastsr.model.motion import Motion
from fastsr.solve.estimate import Estimate
from fastsr.solve.plan import Decision, Plan
from fastsr.solve.rounds import finished_image, for_settling
from fastsr.solvers.minimize import Status
from fastsr.tiling import journal
from fastsr.tiling.delivery import Cancelled, Delivery, State, memory_for_views
from fastsr.tiling.executors import Local, written
from fastsr.tiling.extent import weight_map
from fastsr.tiling.job import Job, Piece, Report, Solved, rehearse, settle_tile, solve_tile
from fastsr.tiling.tiles import bytes_per_pixel, halo, split, tile_side

_SHARING = 4  # the most tiles among which the memory for views is divided

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What the tiles gave besides their pixels, put together."""

    motion: Motion
    weights: Array | None
    trust: Array
    costs: Array
    status: Status
    tiles: int
    weight_map: Array | None = None


def solve_tiles(burst: Burst, plan: Plan, delivery: Delivery) -> Outcome:
    """Log the plan, and fill the arrays of the delivery."""
    for decision in plan.decisions:
        _log.info("%s", decision)
    plan = _with_settled_flow(burst, plan, delivery) if plan.flow_rounds else plan
    tiles, delivery = _tiled(burst, plan, delivery)
    _log.info("%s", _tiling(tiles, delivery))
    job, room = _job(burst, plan, delivery, tiles)
    reports = _resumed(burst, job, delivery, tiles)
    if len(tiles) == 1 and isinstance(delivery.executor, Local) and not delivery.image.journal:
        solving = _in_one_piece(burst, job, delivery, tiles[0])
    else:
        solving = _in_tiles(burst, job, delivery, [tile for tile in tiles if tile not in reports], len(tiles), room)

    motion = job.plan.camera.motion
    matrices, nodes = motion.matrices.copy(), np.copy(motion.nodes) if motion.nodes is not None else None
    weights = np.zeros((burst.count, *burst.shape), burst.dtype) if delivery.keep_weights else None
    with closing(solving):
        for tile, solved in solving:
            reports[tile] = solved.report
            for array, pieces in ((matrices, solved.matrices), (nodes, solved.nodes), (weights, solved.weights)):
                _fill(array, pieces)
    # Sums are taken in a fixed order, whichever tile was finished first.
    outcome = _outcome([reports[tile] for tile in tiles], replace(motion, matrices=matrices, nodes=nodes), weights)
    if delivery.map_weights:
        return replace(outcome, weight_map=delivery.executor.call(weight_map, burst, plan))
    return outcome


def _with_settled_flow(burst: Burst, plan: Plan, delivery: Delivery) -> Plan:
    """Return the plan with its flow refined all over. The image's tiles then share one motion, and have thin halos."""
    for_views, motion = memory_for_views(delivery.memory), plan.camera.motion
    burst, rough = for_settling(burst, plan)
    side = tile_side(burst, rough, delivery.memory_for_planes, prefer_whole=False)
    tiles = split(rough.grid.output.image_shape, side, None)
    room, nodes = _room(burst, rough, delivery.memory_for_planes, tiles), np.array(motion.nodes)
    job = Job(rough, (), for_views / min(room, len(tiles), _SHARING))
    with closing(delivery.executor.solve(settle_tile, burst, job, tiles, (), room)) as settling:
        for _, solved in settling:
            _fill(nodes, solved.nodes)
    return replace(plan, camera=replace(plan.camera, motion=replace(motion, nodes=nodes)), flow_rounds=0)


def _need(burst: Burst, plan: Plan, tiles: list[Box]) -> float:
    """Return the bytes that the planes of the largest tile take."""
    return float(max(np.prod(np.add(tile.shape, 2 * halo(plan))) for tile in tiles)) * bytes_per_pixel(burst, plan)


def _room(burst: Burst, plan: Plan, memory: float, tiles: list[Box]) -> int:
    """Return how many tiles fit in the memory at once."""
    return max(int(memory // _need(burst, plan, tiles)), 1) if burst.device == "cpu" else 1


def _tiled(burst: Burst, plan: Plan, delivery: Delivery) -> tuple[list[Box], Delivery]:
    """Return tiles of whole chunks of the image, unless those would be too large for the memory.

    Tiles then share chunks, so the delivery comes back with an image that only this process writes to.
    """
    # A callback wants whole images, and tiles that find their own steps differ a little at their seams.
    whole = delivery.callback is not None or not _rehearses(plan, delivery)
    memory, shape = delivery.memory_for_planes, plan.grid.output.image_shape
    side = delivery.tile or tile_side(burst, plan, memory, prefer_whole=whole)
    tiles = split(shape, side, delivery.image.chunks)
    if max(tiles[0].shape) <= side or _need(burst, plan, tiles) <= memory:
        return tiles, delivery
    return split(shape, side, None), replace(delivery, image=replace(delivery.image, chunks=None))


def _tiling(tiles: list[Box], delivery: Delivery) -> Decision:
    reason = "given" if delivery.tile else f"to suit the processor's cache and {delivery.memory / 1e6:g} MB"
    return Decision("tiles", f"{len(tiles)} of about {tiles[0].shape[0]} x {tiles[0].shape[1]} pixels", reason)


def _rehearses(plan: Plan, delivery: Delivery) -> bool:
    """Return whether steps are replayed. A small image is its own sample, so one piece of it finds its own."""
    return plan.rehearsal is not None and (delivery.tile is not None or plan.rehearsal.shape != plan.grid.image_shape)


def _job(burst: Burst, plan: Plan, delivery: Delivery, tiles: list[Box]) -> tuple[Job, int]:
    """Return what each tile needs, and how many of them fit in the memory at once."""
    for_views, replay = memory_for_views(delivery.memory), []
    if len(tiles) == 1 and not (delivery.like_tiles and _rehearses(plan, delivery)):
        plan = replace(plan, rehearsal=None)
    if plan.rehearsal:
        # A start that is an image does not fit a sample of patches.
        fits = plan.rehearsal.shape == plan.grid.image_shape or isinstance(plan.start, str)
        replay = delivery.executor.call(rehearse, burst, plan if fits else replace(plan, start=None), for_views)
    if len(tiles) > 1 and not plan.camera.motion.dense:
        plan = replace(plan, joint=False)  # one tile does not see enough to fit a matrix

    # The posterior takes about twice as much. Smaller tiles would make room for it, but change the image.
    room = _room(burst, plan, delivery.memory_for_planes / min(len(delivery.sinks), 2), tiles)
    samples = 0 if delivery.samples is None else len(delivery.samples)
    memory = for_views / min(room, len(tiles), _SHARING)
    uncertainty = delivery.std is not None
    return Job(plan, replay, memory, delivery.keep_weights, uncertainty, samples, delivery.mark_unseen), room


def _resumed(burst: Burst, job: Job, delivery: Delivery, tiles: list[Box]) -> dict[Box, Report]:
    """Return the tiles that an earlier run finished. It kept only their image, so none count if more is asked for."""
    if delivery.image.journal is None:
        return {}
    identity = delivery.executor.call(journal.fingerprint, burst, job.plan) | {"inpainting": not job.mark_unseen}
    finished = journal.resume(delivery.image.journal, identity)
    only_the_image = len(delivery.sinks) == 1 and not job.keep_weights
    return {tile: finished[tile] for tile in tiles if tile in finished and only_the_image}


def _in_one_piece(burst: Burst, job: Job, delivery: Delivery, tile: Box) -> Generator[tuple[Box, Solved]]:
    """Solve on this thread, and tell the callbacks of each step."""

    def after_step(so_far: Callable[[], Estimate], costs: list[float]) -> bool:
        def image() -> Array:
            return finished_image(so_far(), job.plan)

        state = State(len(costs), _fraction(len(costs), job), costs[-1], image)
        return delivery.asks_to_stop(state)

    yield tile, written(solve_tile(burst, job, tile, after_step), tile, delivery.sinks)


def _fraction(steps: int, job: Job) -> float:
    """Return the share of the work that some steps are. How many it will take to converge can only be guessed."""
    if job.plan.ftol and not job.replay:
        return steps / (steps + job.plan.solver.usual_steps / 2)
    return min(steps / (sum(len(each.coefficients[0]) for each in job.replay) or sum(job.plan.steps)), 1.0)


def _in_tiles(
    burst: Burst, job: Job, delivery: Delivery, waiting: list[Box], count: int, room: int
) -> Generator[tuple[Box, Solved]]:
    """Solve those of `count` tiles that are still waiting, and tell the journal and the callbacks of each."""
    path = delivery.image.journal
    with closing(delivery.executor.solve(solve_tile, burst, job, waiting, delivery.sinks, room)) as solving:
        for done, (tile, solved) in enumerate(solving, count - len(waiting) + 1):
            if path:
                journal.record(path, tile, solved.report)
            cost = solved.report.costs[-1] if solved.report.costs else 0.0
            stop = delivery.asks_to_stop(State(done, done / count, cost, lambda: delivery.image.array))
            if stop and (done < count or path):
                raise Cancelled(f"the callback stopped the run after {done} of {count} tiles")
            yield tile, solved


def _fill(array: Array | None, pieces: list[Piece]) -> None:
    if array is not None:
        for index, values in pieces:
            array[index] = values


def _outcome(reports: list[Report], motion: Motion, weights: Array | None) -> Outcome:
    costs = np.zeros(max(len(report.costs) for report in reports))
    for report in reports:
        if report.costs:
            costs += np.pad(report.costs, (0, len(costs) - len(report.costs)), "edge")
    trusted, usable = np.sum([report.trusted for report in reports], axis=0).T
    unfinished = [report.status for report in reports if report.status != "converged"]
    status = unfinished[0] if unfinished else "converged"
    return Outcome(motion, weights, trusted / np.maximum(usable, 1e-30), costs, status, len(reports))
