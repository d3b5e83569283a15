"""From a request to a plan, with every open setting estimated."""

from dataclasses import replace

import numpy as np

from fastsr.estimation.choice import Choice
from fastsr.estimation.survey import Survey
from fastsr.losses import L1, Robust
from fastsr.model.burst import Burst
from fastsr.model.lighting import Lighting
from fastsr.model.motion import Motion
from fastsr.priors import Markov
from fastsr.registration.blocks import Blocks
from fastsr.request import Request
from fastsr.solve.descent import Descent
from fastsr.solve.plan import Plan, margin
from fastsr.solve.region import Region
from fastsr.solvers import ConjugateGradient, Solver


def calibrate(burst: Burst, request: Request, memory: float, tiled: bool) -> tuple[Plan, float | None]:
    """Return the plan, and by how many decibels held-out frames are predicted better than by interpolation."""
    survey = Survey(burst, request, memory)
    camera, prior, solver, gain = survey.camera, request.prior, request.solver, None
    if len(camera.frames) > 1:
        survey.refine()
        if request.guess is None:  # the first window of a video settled it all
            choice = Choice(survey)
            prior, solver, gain = choice.prior, choice.solver, choice.gain
    elif isinstance(prior, Markov):
        prior = prior.guessed(survey.scene())
    sample = survey.estimate.region if survey.estimate else survey.sample()
    whole = sample.box == request.grid.image_shape

    everyday = isinstance(prior, Markov) and prior.everyday
    start, automatic = request.start, solver.maxiter is None and isinstance(solver, ConjugateGradient)
    usual = automatic and everyday and solver.rounds is None and isinstance(request.loss, Robust)
    # A small image was all in the survey, whose reconstruction saves the first round unless it follows model errors.
    faithful = survey.model_error.size < 3 * camera.sigma
    if warm := usual and whole and faithful and start is None and survey.estimate is not None:
        assert survey.estimate is not None
        start = sample.crop(survey.estimate.image())
    gains, offsets = camera.lighting.T
    plan = Plan(
        grid=request.grid,
        camera=camera,
        lighting=replace(burst.shaded or Lighting(gains, offsets), gains=gains, offsets=offsets),
        colours=survey.colours,
        detail=survey.scene().detail / burst.unit,
        prior=prior,
        loss=request.loss,
        solver=_scheduled(solver, request, camera.motion, warm=warm, everyday=everyday),
        start=start,
        warm=warm,
        refining=_refining(request, camera.motion),
        spread=camera.noise.misalignment if request.marginalize is True else float(request.marginalize),
    )
    if automatic and (tiled or not whole):
        # Strides suit only the margin that they were found with, and the PSF may have changed since the survey.
        if sample.margin != (needed := margin(camera.psfs, request.grid)):
            sample = Region(burst, request.grid, sample.corners, sample.box, needed, memory)
        trial = Descent(replace(plan, start=start if whole or isinstance(start, str) else None), sample, recording=True)
        trial.run()
        plan = replace(plan, strides=trial.strides)
    return plan, gain


def _scheduled(solver: Solver, request: Request, motion: Motion, *, warm: bool, everyday: bool) -> Solver:
    """Return the solver with its rounds and its steps."""
    flowing = motion.nodes is not None
    rounds = solver.rounds or (
        5 if isinstance(request.loss, L1) else 1 + isinstance(request.loss, Robust) + flowing - warm
    )
    # An image that the user gave may be far off, and under L1 each round has to undo what wild pixels pulled in.
    factor = 3 if isinstance(request.start, np.ndarray) or isinstance(request.loss, L1) else 1 if everyday else 2
    steps = solver.maxiter or (solver.usual_steps + 2 * (min(rounds, 5) - 1) + 5 * flowing) * factor
    return replace(solver, rounds=rounds, maxiter=steps)


def _refining(request: Request, motion: Motion) -> Blocks | str | None:
    """Return what improves the motion between rounds. The survey settled matrices, unless rounds were asked for."""
    if isinstance(request.registration, Blocks):
        return request.registration
    asked = request.solver.rounds and request.registration != "landmarks"
    return motion.model if isinstance(request.motion, str) and (motion.nodes is not None or asked) else None
