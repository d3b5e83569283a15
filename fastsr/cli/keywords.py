"""From options to the library's keywords. Only what the user gave is passed, so the library's defaults rule."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fastsr import Motion, io, losses, priors, psf, solvers
from fastsr.api import DEFAULTS

_OF_FILES = ("masks", "dark", "flat", "dtype")  # as options, these name files and the type that a file stores


def keywords_of(options: Namespace) -> dict[str, Any]:
    """Return the keywords of `super_resolve`, reading the small files that options name."""
    keywords = {name: getattr(options, name, None) for name in DEFAULTS if name not in _OF_FILES}
    if options.load_motion:
        keywords["motion"] = Motion.load(options.load_motion)
    solving = {"maxiter": options.steps, "rounds": options.rounds, "rtol": options.rtol}
    keywords["x0"], keywords["psf"] = options.start, _psf(options.psf)
    if options.sharpening is not None:
        if keywords["psf"] is None:
            raise ValueError("--sharpening needs --psf, the blur before it")
        keywords["psf"] = psf.Sharpened(psf.per_frame(keywords["psf"], 1)[0], options.sharpening)
    keywords["prior"] = _prior(options)
    keywords["loss"] = _part("loss", losses.NAMED, options.loss, _given({"tolerance": options.tolerance}))
    keywords["solver"] = _part("solver", solvers.NAMED, options.solver, _given(solving))
    return _given(keywords)


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _psf(given: Path | tuple[float, float] | float | None) -> psf.PSF | float | None:
    if not isinstance(given, Path):
        return psf.Gaussian(given) if isinstance(given, tuple) else given
    images = io.read(given, axes="YX" if given.suffix.lower() == ".npy" else None).frames
    if len(images) != 1 or images.ndim != 3:
        raise io.FileError(f"{given}: a PSF kernel must be one grey image")
    return psf.Kernel(images[0])


def _prior(options: Namespace) -> Any:
    settings = _given({"weight": options.weight, "threshold": options.threshold}) | dict(options.prior_setting or ())
    if options.prior_file:
        if options.prior not in (None, "learned") or options.paper:
            raise ValueError("--prior-file holds a learned prior, so it does not go with another --prior or --paper")
        try:
            model = priors.Learned.load(options.prior_file).model
        except ValueError as error:
            raise io.FileError(error) from error
        return _part("prior", priors.NAMED, "learned", {"model": model} | settings)
    if options.paper is None:
        return _part("prior", priors.NAMED, options.prior, settings)
    if settings:
        raise ValueError("--paper sets the prior, so it does not go with --weight, --threshold or --prior-setting")
    known: dict[str, Any] = {name: kind for name, kind in priors.NAMED.items() if hasattr(kind, "from_paper")}
    if options.prior not in known or min(options.paper) <= 0:
        raise ValueError(f"--paper needs three positive numbers, and as --prior one of {', '.join(known)}")
    return known[options.prior].from_paper(*options.paper)


def _part(keyword: str, named: Mapping[str, Any], name: str | None, settings: dict[str, Any]) -> Any:
    """Return the name of a prior, loss or solver or, if it has settings, the object."""
    if not settings:
        return name
    name = name or DEFAULTS[keyword]
    if name not in named:
        raise ValueError(f"say with --{keyword} which {keyword} the {' and '.join(settings)} is for")
    known = [field.name for field in fields(named[name])]
    if unknown := settings.keys() - known:
        raise ValueError(f"the {keyword} {name!r} has no {min(unknown)}; it has {', '.join(known) or 'no settings'}")
    return named[name](**settings)
