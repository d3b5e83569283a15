"""The fourth stage: from a measurement to a plan, with the reason for each decision."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastsr.estimation.measurement import Measurement
from fastsr.estimation.settings import Settings, choose_settings
from fastsr.losses import L1, Robust
from fastsr.model.burst import Burst
from fastsr.model.motion import Motion
from fastsr.priors import HuberBlend, Learned
from fastsr.registration.dense import SMOOTH
from fastsr.request import Request
from fastsr.solve.plan import Decision, Plan
from fastsr.solvers import ConjugateGradient, Solver

_FLOW_ROUNDS = 2


def choose(burst: Burst, measurement: Measurement, request: Request) -> Plan:
    """Decide all that is still open."""
    settings, statistics = choose_settings(burst, measurement, request), measurement.statistics
    camera, solver = settings.camera, settings.solver
    # These priors aim at the best picture, and the others at the minimum of their formula.
    pictorial = isinstance(settings.prior, HuberBlend | Learned)
    automatic = solver.maxiter is None and isinstance(solver, ConjugateGradient)
    estimated = isinstance(request.motion, str)
    joint = estimated and solver.rounds is not None and (camera.motion.dense or request.registration != "landmarks")
    plan = Plan(
        grid=request.grid,
        camera=camera,
        colours=statistics.colours,
        detail=statistics.clean_detail(camera.sigma),
        prior=settings.prior,
        loss=request.loss,
        solver=solver,
        steps=_steps(solver, request, pictorial=pictorial),
        start=request.start,
        flow_rounds=_flow_rounds(camera.motion) if estimated and not joint else 0,
        joint=joint,
        blocks=request.blocks,
        rehearsal=measurement.patches if automatic else None,
        motion_error=camera.noise.misalignment if request.marginalize is True else float(request.marginalize),
        remove_rings=statistics.dark_ground and pictorial,
        holdout_gain=settings.holdout_gain,
        decisions=(),
    )
    return replace(plan, decisions=tuple(_decisions(plan, burst, settings, request)))


def _flow_rounds(motion: Motion) -> int:
    """Return the rounds that settle a flow. Each node of a smooth one has so many samples that one step will do."""
    return 0 if not motion.dense else 1 if motion.model == "dense" and motion.spacing >= SMOOTH else _FLOW_ROUNDS


def _steps(solver: Solver, request: Request, *, pictorial: bool) -> tuple[int, ...]:
    """Return the steps of each round. Early rounds only prepare weights and motion, so the last has most."""
    rounds = solver.rounds or (5 if isinstance(request.loss, L1) else 1 + isinstance(request.loss, Robust))
    # An image that the user gave may be far off, and under L1 each round has to undo what wild pixels pulled in.
    factor = 3 if isinstance(request.start, np.ndarray) or isinstance(request.loss, L1) else 1 if pictorial else 2
    total = solver.maxiter or (solver.usual_steps + 2 * (min(rounds, 5) - 1)) * factor
    rounds = min(rounds, total)
    early = max(round(total / (rounds + 1.5)), 1) if total > 2 * rounds + 4 else 1
    return (*[early] * (rounds - 1), total - early * (rounds - 1))


def _decisions(plan: Plan, burst: Burst, settings: Settings, request: Request) -> Iterator[Decision]:
    """Put a plan into words."""
    camera, given = plan.camera, "given"
    left_out = ", ".join(f"frame {frame} is left out: {why}" for frame, why in camera.motion.failures.items())
    selected = "the sharpest" if request.sharpest else "all were registered"
    yield Decision("frames", f"{len(camera.frames)} of {burst.count}", left_out or selected)
    reference = "the mean" if camera.reference is None else f"frame {camera.reference}"
    yield Decision("reference", reference, f"reference={request.reference!r}")
    fitted = "the simplest model that the frames support" if request.motion == "auto" and not request.blocks else given
    yield Decision("motion", camera.motion.model, fitted)
    gains, shading = camera.lighting.gains[camera.frames], "no" if camera.lighting.shading is None else "with"
    lighting = f"gains from {gains.min():.3f} to {gains.max():.3f}, {shading} shading"
    yield Decision("lighting", lighting, given if request.lighting else "fitted along with the motion")
    measured = "from the residuals" if len(camera.frames) > 1 else "from the smoothest areas"
    yield Decision("noise", f"{camera.sigma * burst.levels.unit:.3g}", given if request.noise else measured)
    yield Decision("psf", str(camera.psfs[camera.frames[0]]), given if request.psfs else settings.psf_reason)
    yield Decision("prior", str(plan.prior), given if plan.prior == request.prior else settings.prior_reason)
    steps = f"{type(plan.solver).__name__}, with rounds of {', '.join(map(str, plan.steps))} steps"
    yield Decision("solver", steps, given if request.solver.maxiter else "as many as this loss and prior need")
    if plan.remove_rings:
        yield Decision("rings", "removed", "the scene is a few bright things on a dark ground")
    if plan.motion_error:
        yield Decision("marginalising", f"over {plan.motion_error:.3g} frame pixels of motion", "asked for")
