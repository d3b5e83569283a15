"""The first stage: checking all that the user gave, and then masking what is no part of the scene."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from fastsr.core.arrays import expect_temporaries
from fastsr.core.grid import Scale
from fastsr.estimation.enlargement import find_enlargement
from fastsr.model.burst import Burst
from fastsr.priors import Markov
from fastsr.registration.sensor import find_defects
from fastsr.request import MOST_SCALE, Request, checked_saturation
from fastsr.solvers import ConjugateGradient
from fastsr.tiling.delivery import Delivery, memory_for_views

_OF_STORED_PIXELS = "roi", "bayer", "pointing"
_OF_THE_SENSOR = "psf", "noise", "pattern", "lighting", "registration", "masks", "dark", "flat"
_SMALLEST_SENSOR = 8  # pixels a side


def prepare(frames: Any, scale: Scale, keywords: Mapping[str, Any]) -> tuple[Burst, Request, Delivery]:
    """Turn the arguments of `fastsr.super_resolve` into the frames, the problem, and where its answer goes."""
    memory = memory_for_views(keywords["memory"])
    burst = Burst.of(frames, keywords["masks"], keywords["bayer"], keywords["dtype"]).on(keywords["device"])
    burst = burst.calibrated(keywords["dark"], keywords["flat"], checked_saturation(keywords["saturation"]))
    burst = burst.described(keywords["pointing"], keywords["exposure_times"])
    delivery = Delivery.of(keywords)
    burst = burst.reduced(_given_enlargement(burst, keywords))
    request = Request.of(burst, scale, keywords, memory)
    _check_device(burst, request, posterior=bool(keywords["uncertainty"] or keywords["samples"]))
    if _may_be_enlarged(keywords):
        enlargement = delivery.executor.call(find_enlargement, burst)
        if 1 < enlargement <= MOST_SCALE / request.grid.output.scale.max():
            burst = burst.reduced(enlargement)
            request = Request.of(burst, scale, keywords, memory)
    if request.extent == "reference" and (burst.shapes == burst.shape).all():  # else the shape is still open
        delivery = delivery.with_room(burst, request.grid.output, keywords)
    expect_temporaries(delivery.memory / 10)
    if defects := delivery.executor.call(find_defects, burst):
        burst = burst.without(defects)
        request = Request.of(burst, scale, keywords, memory)
    return burst if isinstance(request.pattern, bool) else burst.less(request.pattern), request, delivery


def _of_stored_pixels(keywords: Mapping[str, Any]) -> list[str]:
    """Return the keywords that were given and speak of the frames' pixels as they are stored."""
    names = [name for name in _OF_STORED_PIXELS if keywords[name] is not None]
    return names + ['extent="union"'] * (keywords["extent"] == "union")


def _may_be_enlarged(keywords: Mapping[str, Any]) -> bool:
    """Return whether to look for an enlargement: only if no keyword speaks of the frames' own pixels."""
    described = any(not isinstance(keywords[name], bool | str | None) for name in _OF_THE_SENSOR)
    return keywords["enlargement"] is None and not described and not _of_stored_pixels(keywords)


def _given_enlargement(burst: Burst, keywords: Mapping[str, Any]) -> float:
    if (given := keywords["enlargement"]) is None:
        return 1.0
    if not (isinstance(given, Real) and 1 <= float(given) <= max(min(burst.shape) / _SMALLEST_SENSOR, 1)):
        raise ValueError(
            f"enlargement must be a number from 1 that leaves {_SMALLEST_SENSOR} pixels a side, not {given!r}"
        )
    if (tied := _of_stored_pixels(keywords)) and given != 1:
        raise ValueError(f"enlargement does not go with {tied[0]}")
    return float(given)


def _check_device(burst: Burst, request: Request, *, posterior: bool) -> None:
    if burst.module is np:
        if burst.stack.on_device:
            raise ValueError('frames that lie on a GPU need device="cuda"')
        return
    host_only = {
        "block motion": request.blocks,
        "stochastic descent": not isinstance(request.solver, ConjugateGradient),
        "a prior of your own": not isinstance(request.prior, Markov),
        "uncertainty or samples": posterior,
        "marginalize": request.marginalize,
    }
    if asked := [name for name, wanted in host_only.items() if wanted]:
        raise ValueError(f'device="cuda" does not offer {asked[0]}')
