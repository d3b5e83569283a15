"""The fourth stage: from a measurement to a plan, with the reason for each decision."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.measurement import Measurement
from fastsr.estimation.scene import Statistics
from fastsr.estimation.settings import Settings, choose_settings
from fastsr.losses import L1, Robust, Squared
from fastsr.model.burst import Burst
from fastsr.model.camera import Camera
from fastsr.priors import HuberBlend, Learned
from fastsr.request import Request
from fastsr.solve.basis import decoupled
from fastsr.solve.flow_trust import has_edges, is_coarse
from fastsr.solve.interpolation import WITNESSES
from fastsr.solve.plan import Decision, Plan
from fastsr.solve.region import Patches
from fastsr.solvers import ConjugateGradient, Solver

_FLOW_ROUNDS = 2  # that settle a fine flow
_UNALIASED = 0.57  # frame pixels: a Gaussian PSF of this sigma passes a fifth of the contrast at the Nyquist frequency
_SOFT = 0.5  # the sigma from which one round, weighed against an interpolation, does as well as two
# Steps of a round. The first weights are lenient, and each step under them imprints more of what they let through.
# Where things move, though, the weights are only as good as the image that they are judged against.
_BRIEF, _MODERATE, _PATIENT, _MOST_STEPS = 3, 6, 10, 100
# The `ftol` and `faint_steps` of a plan. On simulated bursts the PSNR is then within about 0.05 dB of the optimum's.
# A large image finds its steps on its busiest patches; half as many cost it 0.05 to 0.2 dB more.
_TOLERANCES, _LOOSER_TOLERANCES = (3e-3, _MOST_STEPS), (1e-2, 12)
_FAR_OFF = 3  # times a solver's usual steps, from a start that may be far off
_LAST_ROUND = 1.5  # shares of a fixed number of steps that the last round gets besides the one that each has


def choose(burst: Burst, measurement: Measurement, request: Request) -> Plan:
    """Decide all that is still open."""
    settings = choose_settings(burst, measurement, request)
    return planned(burst, settings, measurement.statistics, measurement.patches, request)


def planned(burst: Burst, settings: Settings, statistics: Statistics, patches: Patches, request: Request) -> Plan:
    """Return the plan that follows from some settings. `patches` are those that were surveyed."""
    camera, solver = settings.camera, settings.solver
    automatic = solver.maxiter is None and isinstance(solver, ConjugateGradient)
    estimated = isinstance(request.motion, str)
    joint = estimated and solver.rounds is not None and (camera.motion.dense or request.registration != "landmarks")
    unaliased = automatic and not statistics.dark_ground and _interpolates_well(burst, camera, request)
    steps = _steps(
        solver, request, camera, unaliased=unaliased, automatic=automatic, dark_ground=statistics.dark_ground
    )
    large = patches.shape != request.grid.image_shape
    ftol, faint_steps = _LOOSER_TOLERANCES if large and not statistics.dark_ground else _TOLERANCES
    plan = Plan(
        grid=request.grid,
        camera=camera,
        colours=decoupled(statistics.colours, camera.noise.precisions(burst.channels)),
        detail=statistics.clean_detail(camera.sigma),
        prior=settings.prior,
        # One frame has no others to be outvoted by.
        loss=Squared() if len(camera.frames) == 1 and isinstance(request.loss, Robust) else request.loss,
        solver=solver,
        steps=steps,
        ftol=ftol if automatic else 0.0,
        faint_steps=faint_steps,
        start=request.start,
        unaliased=unaliased,
        flow_rounds=_flow_rounds(camera, request.grid.scale) if estimated and not joint else 0,
        joint=joint,
        blocks=request.blocks,
        rehearsal=patches if automatic else None,
        motion_error=camera.noise.misalignment if request.marginalize is True else float(request.marginalize),
        # These priors aim at the best picture, and the others at the minimum of their formula.
        remove_rings=statistics.dark_ground and isinstance(settings.prior, HuberBlend | Learned),
        holdout_gain=settings.holdout_gain,
        decisions=(),
    )
    return replace(plan, decisions=tuple(_decisions(plan, burst, request)))


def _interpolates_well(burst: Burst, camera: Camera, request: Request) -> bool:
    """Return whether the median of a few frames shows what each of them should, so that it can judge them."""
    motion, scale = camera.motion, request.grid.scale
    usual = isinstance(request.loss, Robust) and request.start is None and request.solver.rounds is None
    still = not motion.dense or is_coarse(motion)
    whole = burst.mosaic is None and not burst.thinned and len(camera.frames) >= WITNESSES
    alike = len(camera.groups(burst.shape, scale)) == 1
    return usual and still and whole and alike and camera.psfs[camera.frames[0]].width(scale) >= _SOFT


def _flow_rounds(camera: Camera, scale: Array) -> int:
    """Return the rounds that settle a flow. A coarse one has averaged the noise away, and errs only by aliasing."""
    if not is_coarse(camera.motion):
        return _FLOW_ROUNDS * camera.motion.dense
    return int(min(psf.width(scale) for psf in set(camera.psfs)) < _UNALIASED)


def _steps(
    solver: Solver, request: Request, camera: Camera, *, unaliased: bool, automatic: bool, dark_ground: bool
) -> tuple[int, ...]:
    """Return the most steps of each round. Early rounds only prepare weights and motion, so the last has most."""
    # Where the scene changes shape, one more round lets the frames that agree with the reference prevail.
    motion = camera.motion
    changing = motion.dense and not is_coarse(motion)
    weighings = 1 if unaliased else request.loss.rounds + (changing and isinstance(request.loss, Robust))
    # What a gamma adds to the frames follows from the image, so it takes a first round under any loss.
    rounds = solver.rounds or max(weighings, 1 + (camera.gamma.power != 1))
    # An image that the user gave may be far off, as any start is from bright points. Under L1 each round has to undo
    # what wild pixels pulled in.
    far_off = dark_ground or isinstance(request.start, np.ndarray) or isinstance(request.loss, L1)
    if automatic:
        early = _PATIENT if far_off else _MODERATE if has_edges(motion) else _BRIEF
        return (*[early] * (rounds - 1), _MOST_STEPS)
    total = solver.maxiter or solver.usual_steps * (_FAR_OFF if far_off else 1) + _BRIEF * (rounds - 1)
    rounds = min(rounds, total)
    early = max(round(total / (rounds + _LAST_ROUND)), 1) if total > 2 * rounds + 4 else 1
    return (*[early] * (rounds - 1), total - early * (rounds - 1))


def _decisions(plan: Plan, burst: Burst, request: Request) -> Iterator[Decision]:
    """Put a plan into words."""
    camera, given = plan.camera, "given"
    left_out = ", ".join(f"frame {frame} is left out: {why}" for frame, why in camera.motion.failures.items())
    selected = "the sharpest" if request.sharpest else "all were registered"
    yield Decision("frames", f"{len(camera.frames)} of {burst.count}", left_out or selected)
    if burst.stack.defects:
        yield Decision("masked", str(burst.stack.defects), "they are no part of the scene")
    reference = "the mean" if camera.reference is None else f"frame {camera.reference}"
    yield Decision("reference", reference, f"reference={request.reference!r}")
    fitted = "the simplest model that the frames support" if request.motion == "auto" and not request.blocks else given
    pointed = "by coordinates or neighbours, with the corrections that the pixels prove"
    yield Decision("motion", camera.motion.model, pointed if request.correction else fitted)
    gains, shading = camera.lighting.gains[camera.frames], "no" if camera.lighting.shading is None else "with"
    lighting = f"gains from {gains.min():.3f} to {gains.max():.3f}, {shading} shading"
    yield Decision("lighting", lighting, given if request.lighting else "fitted along with the motion")
    measured = "from the residuals" if len(camera.frames) > 1 else "from the smoothest areas"
    yield Decision("noise", f"{camera.sigma * burst.levels.unit:.3g}", given if request.noise else measured)
    blur_reason = given if request.psfs else "from the spectrum and the edges"
    yield Decision("psf", str(camera.psfs[camera.frames[0]]), blur_reason)
    if camera.sharpening:
        yield Decision("sharpening", f"{camera.sharpening.amount:g}, undone", given if request.psfs else "likewise")
    if camera.gamma.power != 1:
        yield Decision("gamma", f"{camera.gamma.power:g}", given if request.gamma else "bright edges bleed further")
    if burst.enlargement != 1:
        yield Decision("enlargement", f"{burst.enlargement:.4g}, undone", "the frames have more pixels than the sensor")
    if burst.pattern is not None:
        reason = "it stays with the sensor" if request.pattern is True else given
        yield Decision("pattern", f"{burst.pattern.std() * burst.levels.unit:.3g} RMS, taken off", reason)
    yield Decision("prior", str(plan.prior), given if plan.prior == request.prior else f"tuning={request.tuning!r}")
    steps = f"{type(plan.solver).__name__}, with rounds of up to {', '.join(map(str, plan.steps))} steps"
    stopping = "until the cost levels off" if plan.ftol else "as many as it usually needs"
    yield Decision("solver", steps, given if request.solver.maxiter else stopping)
    if plan.remove_rings:
        yield Decision("rings", "removed", "the scene is a few bright things on a dark ground")
    if plan.motion_error:
        yield Decision("marginalising", f"over {plan.motion_error:.3g} frame pixels of motion", "asked for")
