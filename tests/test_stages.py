"""Each of the five stages alone, given records that are made from the truth."""

import dataclasses
import logging
import pickle

import dense
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsr
from fastsr import Lighting, Motion, Noise, losses, priors, solvers
from fastsr.api import DEFAULTS
from fastsr.cli import main
from fastsr.estimation.measurement import measure
from fastsr.estimation.noise import noise_floor
from fastsr.estimation.planning import choose
from fastsr.model.burst import Views
from fastsr.model.camera import Camera
from fastsr.preparation import prepare
from fastsr.psf import Gaussian
from fastsr.registration.alignment import Alignment, align
from fastsr.registration.pyramid import Pyramid
from fastsr.result import assemble
from fastsr.solve.plan import Plan
from fastsr.solvers.minimize import minimize
from fastsr.tiling.run import solve_tiles

EVEN = Lighting(np.ones(10), np.zeros(10))


def prepared(simulation, **keywords):
    return prepare(simulation.frames, 2, {**DEFAULTS, **keywords})


def aligned(frames, matrices):
    return Alignment(np.arange(10), 0, Motion(matrices, model="affine"), EVEN, Pyramid.of(frames, 0).references[0])


def test_prepare_normalises_what_is_given(burst):
    frames, request, delivery = prepared(burst, noise=3, psf=0.5, sharpest=0.4, reference=-1, uncertainty=True)
    views = frames.views(np.array([0]), np.zeros((1, 2), int), frames.shape).values
    assert (views.mean(), views.std()) == pytest.approx((0, 1), abs=0.1)
    assert_allclose(request.noise.sigmas * frames.levels.unit, 3)
    assert (request.psfs, request.sharpest, request.reference) == ((Gaussian(0.5),) * 10, 4, 9)
    assert [sink.array.shape for sink in delivery.sinks] == [burst.truth.shape] * 2


def test_align_finds_the_motion_and_leaves_out_a_foreign_frame(burst):
    spoiled = dataclasses.replace(burst, frames=np.concatenate([burst.frames, burst.frames[:1, ::-1]]))
    alignment = align(*prepared(spoiled)[:2])
    assert (alignment.frames.tolist(), list(alignment.motion.failures)) == (list(range(10)), [10])
    assert dense.motion_error(alignment.motion.matrices[:10], burst.matrices, (64, 80)).max() < 0.1
    assert_allclose(alignment.lighting.gains[:10], 1, atol=0.02)


def test_measure_refines_a_rough_alignment_and_finds_the_noise(burst):
    (frames, request, _), rough = prepared(burst), burst.matrices.copy()
    rough[1:, :2, 2] += np.random.default_rng(0).normal(0, 0.15, (9, 2))
    measurement = measure(frames, aligned(frames, rough), request)
    assert dense.motion_error(measurement.camera.motion.matrices, burst.matrices, (64, 80)).max() < 0.04
    assert measurement.camera.sigma * frames.levels.unit == pytest.approx(2, rel=0.15)
    assert not (measurement.statistics.still or measurement.statistics.dark_ground)


def test_choose_settles_what_is_open_and_keeps_what_is_given(burst):
    frames, request, _ = prepared(burst, prior=priors.Huber(threshold=4), solver=solvers.ConjugateGradient(9))
    plan = choose(frames, measure(frames, aligned(frames, burst.matrices), request), request)
    assert plan.camera.psfs[0].sigma == pytest.approx(burst.psf, rel=0.15)
    assert (plan.prior.threshold, plan.prior.open_settings(), sum(plan.steps)) == (4, [], 9)
    reasons = {decision.subject: decision.reason for decision in plan.decisions}
    assert (reasons["solver"], reasons["psf"]) == ("given", "from the spectrum and the edges")


def true_plan(simulation, frames, grid):
    noise = Noise(np.full(10, 2 / frames.levels.unit))
    return Plan(
        grid=grid,
        camera=Camera(Motion(simulation.matrices), EVEN, (Gaussian(0.4, fill=1),) * 10, noise, np.arange(10), 0),
        colours=np.eye(1),
        detail=0.2,
        prior=priors.Huber(0.02, 3),
        loss=losses.Squared(),
        solver=solvers.ConjugateGradient(),
        steps=(12,),
        ftol=0.0,
        start=None,
        flow_rounds=0,
        joint=False,
        blocks=None,
        rehearsal=None,
        motion_error=0.0,
        remove_rings=False,
        holdout_gain=None,
        decisions=(),
    )


@pytest.mark.parametrize(("tile", "tiles"), [(None, 1), (80, 4)])
def test_solve_tiles_carries_out_a_plan_and_assemble_reports_it(burst, tile, tiles):
    frames, request, delivery = prepared(burst, tile=tile)
    plan = true_plan(burst, frames, request.grid)
    outcome = solve_tiles(frames, plan, delivery)
    assert dense.gain(delivery.image.array, burst) > 4
    assert (outcome.tiles, len(outcome.costs), outcome.status) == (tiles, 12, "maxiter")
    result = assemble(frames, plan, delivery, outcome)
    assert result.image is delivery.image.array
    assert_allclose(result.settings["noise"].sigmas, 2)


@pytest.mark.parametrize("motion", ["auto", "dense"])
def test_no_stage_changes_what_it_is_given(burst, motion):
    frames, request, delivery = prepared(burst, motion=motion)
    alignment = align(frames, request)
    records = [frames, request, alignment]
    for stage in (measure, choose):
        before = pickle.loads(pickle.dumps(records))
        records.append(stage(frames, records[-1], request))
        assert_same(records[:-1], before)
    before = pickle.loads(pickle.dumps(records))
    solve_tiles(frames, records[-1], delivery)
    assert_same(records, before)
    for record in records:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(record, dataclasses.fields(record)[0].name, None)


def assert_same(found, expected):
    if dataclasses.is_dataclass(found):
        for field in dataclasses.fields(found):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(found, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(found, np.ndarray | float | int | str):
        assert_array_equal(found, expected)


def test_minimize_says_why_it_stopped_and_keeps_the_start():
    scales, start = np.arange(1.0, 9).reshape(1, 2, 4), np.zeros((1, 2, 4))

    def no_penalty(x, base, out):
        out[...] = base
        return 0.0

    problem = solvers.Problem(lambda x, out: np.multiply(scales, x, out=out), np.ones_like(start), no_penalty)
    found = minimize(problem, start, solvers.ConjugateGradient(50, 1e-9, line_tolerance=1e-6))
    assert_allclose(found.x, 1 / scales, atol=1e-7)
    assert (found.status, start.any()) == ("converged", False)
    assert minimize(problem, start, solvers.ConjugateGradient(2)).status == "maxiter"
    stopped = minimize(problem, start, solvers.ConjugateGradient(50), lambda x, step: True)
    assert (stopped.status, len(stopped.steps)) == ("stopped", 1)


def test_the_noise_is_never_taken_to_be_far_below_the_rounding():
    views = Views(np.random.default_rng(0).integers(0, 40, (1, 1, 30, 30)) * 0.5, None)
    assert noise_floor(views, 0.0, still=False) == pytest.approx(0.5 / np.sqrt(12), rel=0.05)


def test_each_decision_is_logged_with_its_reason(burst, caplog):
    with caplog.at_level(logging.INFO, "fastsr"):
        fastsr.super_resolve(burst.frames, 2, psf=0.45)
    lines = dict(message.split(": ", 1) for message in caplog.messages)
    assert lines.keys() >= {"frames", "reference", "motion", "lighting", "noise", "psf", "prior", "solver", "tiles"}
    assert "0.45" in lines["psf"]
    assert lines["psf"].endswith("(given)")


def test_the_command_prints_the_decisions_only_if_asked(burst, tmp_path, capsys):
    np.save(tmp_path / "in.npy", burst.frames)
    for name, options in ("loud", ["-v"]), ("quiet", []):
        main([str(tmp_path / "in.npy"), "-o", str(tmp_path / f"{name}.npy"), *options])
        assert ("fastsr: motion: " in capsys.readouterr().err) == bool(options)


def test_the_version_is_that_of_the_changelog(request):
    assert f"## {fastsr.__version__}\n" in (request.config.rootpath / "CHANGELOG.md").read_text()
