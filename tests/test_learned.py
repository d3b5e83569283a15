import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

import fastsr
from fastsr.cli import main
from fastsr.priors import Learned
from fastsr.priors.learned.examples import examples
from fastsr.priors.learned.experts import Experts, Model, shipped
from fastsr.priors.learned.gradient import error_gradient, field_of
from fastsr.priors.learned.parameters import Parameters, first_experts
from fastsr.priors.learned.training import gains, train

every_scale = pytest.mark.parametrize("scale", [1, 2, 3, 4])


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def blobs(seed):
    """Smooth images, which are unlike those that the shipped model saw."""
    return scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(128, 128)), 2.5)


@pytest.fixture(scope="module")
def fitted():
    return Learned.fit([blobs(0), blobs(1)], [2], steps=12)


@every_scale
def test_the_value_and_gradient_are_those_of_the_formula(scale):
    prior, experts = Learned(0.7, 0.4, 0, scale), shipped().banks[scale]

    def formula(x):
        total = 0
        for taps, knots, heights in zip(*experts[:3], strict=True):
            size = np.abs(scipy.signal.correlate2d(x, np.trim_zeros(taps), "valid"))[..., None]
            huber = np.where(size < 0.4 * knots, size**2, 0.8 * knots * size - (0.4 * knots) ** 2)
            total += np.sum(huber * heights / knots)
        return 0.7 * total / 2

    x, direction = 3 * noise(2, 11, 70)
    value, gradient = prior.evaluate(x)
    assert value == pytest.approx(formula(x))
    slope = (formula(x + 1e-6 * direction) - formula(x - 1e-6 * direction)) / 2e-6
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-5)


@every_scale
def test_turning_mirroring_and_brightness_cost_nothing(scale):
    prior, x = Learned(1, 0.4, 0.1, scale), noise(12, 15)
    for other in x.T, x[::-1], -x, x + 5:
        assert prior.evaluate(other)[0] == pytest.approx(prior.evaluate(x)[0], rel=1e-5)


@every_scale
def test_every_wave_costs_something_and_the_model_is_small(scale):
    field = Learned(1, 1, 0, scale).field()
    assert field.spectrum.min() > 0
    assert len(field.bank.taps) <= 192
    assert len(shipped().text) < 100_000


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_it_beats_the_huber_blend_on_a_noisy_chart(scale):
    burst = fastsr.simulate(fastsr.scenes.chart((100 * scale, 140 * scale)), scale, 12, noise=5)
    learned, huber = (
        fastsr.super_resolve(burst.frames, scale, psf=burst.psf, prior=name) for name in ("learned", "huber-blend")
    )
    assert learned.settings["prior"].scale == scale
    assert fastsr.psnr(learned.image, burst.truth) > fastsr.psnr(huber.image, burst.truth) + 0.2


def test_the_image_follows_the_units_of_the_frames(burst):
    plain, changed = (
        fastsr.super_resolve(each, 2, prior="learned") for each in (burst.frames, 64 * burst.frames + 900)
    )
    assert_allclose((changed.image - 900) / 64, plain.image, atol=0.3)


def test_it_draws_no_texture_into_noise():
    burst = fastsr.simulate(np.pad(np.full((40, 40), 200.0), 60, constant_values=50), 2, 10, noise=4)
    image = fastsr.super_resolve(burst.frames, 2, motion=fastsr.Motion(burst.matrices), psf=0.4, prior="learned").image
    assert image[8:48, 8:-8].std() < 1


def test_the_gradient_through_the_solver_by_finite_differences():
    (example,) = examples([fastsr.scenes.dead_leaves((128, 128))], 2, 1, np.random.default_rng(3))
    parameters = Parameters(first_experts(2))
    gradients = parameters.pulled_back(error_gradient(parameters.experts(), example, sparsity=1))

    def error(name, change):
        kept = parameters.values[name]
        parameters.values[name] = kept + change
        image = example.solved(example.problem(field_of(parameters.experts(), example))).images[-1]
        parameters.values[name] = kept
        return np.square(example.error(image), dtype=float).sum() / 2

    for name, gradient in gradients.items():
        change = 0.02 * gradient / np.linalg.norm(gradient)
        # The gradient holds the lengths of the steps fixed, and knows the preconditioner only roughly.
        assert (error(name, change) - error(name, -change)) / 2 == pytest.approx(np.sum(gradient * change), rel=0.25)


def test_training_from_nothing_gains_and_keeps_to_its_taps():
    random = np.random.default_rng(0)
    course = examples([fastsr.scenes.dead_leaves((128, 128))], 3, 6, random)
    experts = train(first_experts(3), course, 20, random, taps=150)
    assert 130 < np.count_nonzero(experts.filters) <= 150
    assert gains(experts, course).mean() > gains(first_experts(3), course).mean() + 0.1


def test_fitting_helps_on_other_images_of_the_kind(fitted):
    exam = examples([blobs(2)], 2, 8, np.random.default_rng(5))
    assert gains(fitted.model.banks[2], exam).mean() > gains(shipped().banks[2], exam).mean() + 0.2
    for mine, theirs in zip(fitted.model.banks[3], shipped().banks[3], strict=True):
        assert_allclose(mine, theirs)


def test_a_prior_survives_files_and_pickles(fitted, tmp_path):
    fitted.save(tmp_path / "mine.json")
    for copy in Learned.load(tmp_path / "mine.json"), pickle.loads(pickle.dumps(fitted)):
        assert (copy, hash(copy), repr(copy)) == (fitted, hash(fitted), repr(fitted))
    assert fitted != Learned()
    assert repr(fitted) != repr(Learned())
    with pytest.raises(FileExistsError):
        Learned().save(tmp_path / "mine.json")
    Learned().save(tmp_path / "mine.json", overwrite=True)
    assert Learned.load(tmp_path / "mine.json") == Learned()


def spoiled(**changes):
    fields = shipped().banks[2]._replace(**changes)._asdict()
    return json.dumps({"fastsr_prior_version": 1, "scales": {2: {name: fields[name].tolist() for name in fields}}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (shipped().text[:500], "not a prior file"),
        ("[]", "not a prior file"),
        ('{"fastsr_prior_version": 2}', "upgrade"),
        ('{"fastsr_prior_version": 1, "scales": {}}', "needs scales"),
        (spoiled(knots=np.ones(3)), "shapes"),
        (spoiled(exponents=np.full((2, 2), np.nan)), "finite"),
        (spoiled(heights=-shipped().banks[2].heights), "fall"),
    ],
    ids=range(7),
)
def test_bad_files_are_refused(text, message, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        Learned.load(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "at least one image"),
        (blobs(0), {}, "an image must be"),
        ([noise(40, 200)], {}, "at least 96"),
        ([np.ones((100, 100))], {}, "flat"),
        ([np.full((100, 100), np.nan)], {}, "finite"),
        ([blobs(0)], {"scales": [2.5]}, "scales"),
        ([blobs(0)], {"scales": 2}, "scales"),
        ([blobs(0)], {"steps": 0}, "steps"),
    ],
)
def test_bad_training_input_is_refused(images, options, message):
    with pytest.raises(ValueError, match=message):
        Learned.fit(images, **options)


def test_the_nearest_scale_is_taken():
    model = Model.of({scale: Experts(*shipped().banks[scale]) for scale in (1, 4)})
    assert [model.nearest(scale) is model.banks[4] for scale in (1, 1.9, 2.1, 16)] == [False, False, True, True]


def test_the_command_trains_and_uses_a_prior(burst, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sharp").mkdir()
    Path("sharp/notes.txt").touch()
    images = [fastsr.scenes.dead_leaves((96, 120), colour=True), fastsr.scenes.chart((130, 160))]
    images = [image.clip(0, 255).astype(np.uint8) for image in images]
    for number, image in enumerate(images):
        Image.fromarray(image).save(f"sharp/{number}.png")
    np.save("burst.npy", burst.frames)

    def run(line):
        return main([*line.split(), "-q"])

    assert run("train sharp -s 2 --steps 2 --seed 4 -o mine.json") == 0
    prior = Learned.load("mine.json")
    assert prior == Learned.fit(images, [2], steps=2, rng=4)
    assert run("burst.npy --prior-file mine.json --weight 0.5 -o out.tif") == 0
    expected = fastsr.super_resolve(burst.frames, 2, prior=replace(prior, weight=0.5)).image
    assert_allclose(tifffile.imread("out.tif"), expected)

    assert run("train sharp -o mine.json") == run("train sharp -o sharp/0.png --overwrite") == 3
    assert run("train nothing -o other.json") == run("burst.npy --prior-file sharp/0.png -o other.tif") == 3
    assert run("burst.npy --prior-file mine.json --prior tv -o other.tif") == 2
