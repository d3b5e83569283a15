"""``fastsr train``: the learned prior, adapted to the user's own images."""

from argparse import ArgumentParser, Namespace

from tqdm import tqdm

from fastsr import io
from fastsr.cli import values
from fastsr.io.destination import check_place
from fastsr.io.finding import expand
from fastsr.io.formats import BY_SUFFIX
from fastsr.priors import Learned
from fastsr.priors.learned.prior import SCALES, STEPS


def parser() -> ArgumentParser:
    """Return the parser of the subcommand."""
    parser = ArgumentParser(
        prog="fastsr train",
        description="Adapt the learned prior to sharp, clean images like the results that you want. "
        "Restore with it by --prior-file.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("inputs", nargs="+", type=values.path, metavar="INPUT", help="images, stacks, folders or globs, of any sizes")
    add("-o", "--output", type=values.path, required=True, metavar="FILE.json")
    add("-s", "--scale", type=int, action="append", metavar="N", help="may be repeated (default: 1, 2, 3 and 4)")
    add("--steps", type=int, default=STEPS, help="of the optimiser, for each scale (default: %(default)s)")
    add("--seed", type=int, default=0, help="of the simulated bursts (default: %(default)s)")
    add("--overwrite", action="store_true", help="replace an existing file; an input is never replaced")
    add("-q", "--quiet", action="store_true", help="show no progress")
    return parser


def run(options: Namespace) -> None:
    """Fit the prior and save it."""
    paths = []
    for source in options.inputs:
        if not (found := [path for path in expand(source) if path.suffix.lower() in BY_SUFFIX]):
            raise io.FileError(f"{source}: is no image, and no folder or glob with images")
        paths += found
    target = check_place(options.output, (), tuple(paths), overwrite=options.overwrite)
    images = []
    for path in paths:  # one by one, since their sizes may differ
        footage = io.read(path)
        if footage.bayer:
            raise io.FileError(f"{path}: is a mosaic; train on developed images")
        images += list(footage.frames)
    scales = sorted(set(options.scale or SCALES))
    with tqdm(desc="Training", total=len(scales) * options.steps, leave=False, disable=options.quiet or None) as bar:
        prior = Learned.fit(images, scales, steps=options.steps, rng=options.seed, after_step=bar.update)
    prior.save(target, overwrite=options.overwrite)
    if not options.quiet:
        print(f"Wrote {options.output}.")
