"""The numbers from which the fitted model chooses settings. None depends on the frames' units or size."""

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.estimation.exposures import smears_of
from fastsr.estimation.features.correlations import correlation_features
from fastsr.estimation.features.edges import bleeding, edge_features, slopes_of
from fastsr.estimation.features.seen import Seen
from fastsr.estimation.features.spectrum import Spectrum, bleeding_features, spectrum_features
from fastsr.estimation.features.textures import texture_features
from fastsr.estimation.scene import Statistics
from fastsr.estimation.survey import Survey
from fastsr.model.coverage import STILL, phase_coverage, phase_spread, phases
from fastsr.solve.estimate import Estimate
from fastsr.solve.flow_trust import has_edges

# Added before the logarithm, so that values too small to matter look alike. The model was fitted with these.
_LEAST_DENSITY = 1e-3  # samples to an output pixel
_LEAST_MODEL_ERROR = 0.3  # of the noise
_LEAST_DISPLACEMENT = 0.01  # frame pixels
_LEAST_SMEAR = 0.1  # frame pixels squared

_USUAL_SMEAR = 0.4  # the quantile over the frames


def features_of(survey: Survey, statistics: Statistics) -> dict[str, float]:
    """Describe the sampling, the noise, the scene's spectrum, its edges, and the residuals."""
    estimate = survey.estimate
    camera, burst, grid = estimate.camera, estimate.burst, estimate.region.grid
    largest = int(np.argmax([len(group.frames) for group in estimate.groups]))
    smears = smears_of(camera)[:, ::2].sum(axis=1).clip(0)
    places = phases(camera.motion.select(camera.frames), grid, burst.pitch)
    seen = Seen.by(estimate, survey.folds[largest])
    black = (burst.levels.black - burst.levels.centre) / burst.levels.unit
    (spectrum, of_waves), (bleeds, of_edges) = parallel.both(
        lambda: _of_waves(seen, estimate), lambda: _of_edges(seen, black, camera.sigma)
    )
    weight = sum(float(fold.density().sum(dtype=float)) for fold in survey.folds)
    ratios = {
        "scale": np.sqrt(grid.scale.prod()),
        "frames": camera.independent,
        "repeats": len(camera.frames) / camera.independent,
        "density": weight / np.prod(estimate.region.box) / len(estimate.region.corners) + _LEAST_DENSITY,
        "coverage": phase_coverage(places, grid.scale * burst.pitch),
        "phase spread": phase_spread(places) + STILL,
        "noise": camera.sigma,
        "noise of smooth areas": statistics.noise / camera.sigma,
        "correlation": camera.noise.correlation,
        "tails": camera.noise.tails,
        "growth of noise": 1 + max(camera.noise.slope, 0),
        "fall of noise": 1 + max(-camera.noise.slope, 0),
        "detail": statistics.clean_detail(camera.sigma),
        "model error": _LEAST_MODEL_ERROR + survey.model_error.size / camera.sigma,
        "displacement": _LEAST_DISPLACEMENT + survey.model_error.displacement,
        "smear": _LEAST_SMEAR + np.quantile(smears, _USUAL_SMEAR, method="lower"),
        "smear of the spectrum": _LEAST_SMEAR + smears[np.isin(camera.frames, estimate.groups[largest].frames)].mean(),
    }
    kinds = {
        "one frame": len(camera.frames) == 1,
        "oversampled": grid.oversampling > 1,
        "colour": burst.channels > 1,
        "mosaic": burst.mosaic is not None,
        "flow": camera.motion.dense,
        "flow with edges": has_edges(camera.motion),
        "dark ground": statistics.dark_ground,
    }
    return {
        **{name: float(np.log(value)) for name, value in ratios.items()},
        **{name: float(value) for name, value in kinds.items()},
        **of_waves,
        **of_edges,
        **bleeding_features(spectrum, bleeds),
    }


def _of_waves(seen: Seen, estimate: Estimate) -> tuple[Spectrum, dict[str, float]]:
    spectrum = Spectrum(seen)
    return spectrum, spectrum_features(spectrum, seen.noise) | texture_features(seen) | correlation_features(estimate)


def _of_edges(seen: Seen, black: float, noise: float) -> tuple[Array, dict[str, float]]:
    slopes = slopes_of(seen)
    return bleeding(seen, slopes, black), edge_features(slopes, seen.scale, noise)
