"""``fastsr demo``: a simulated burst of a drawn chart, restored and set beside bicubic interpolation."""

import itertools
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

import fastsr
from fastsr import io
from fastsr.cli import values
from fastsr.cli.restore import progress_bar
from fastsr.core.arrays import Array
from fastsr.core.files import replacing

_SCALE, _FRAMES = 4, 24
_TITLE = "fastsr demo"  # tells the pictures of earlier demos from anyone else's files
_CAPTION, _GAP = 40, 8  # pixels


def parser() -> ArgumentParser:
    """Return the parser of the subcommand."""
    parser = ArgumentParser(
        prog="fastsr demo",
        description="Draw a chart, simulate a burst of it, restore that, and save the result beside bicubic.",
    )
    parser.add_argument("-o", "--output", type=values.path, metavar="FILE.png", help="default: fastsr-demo.png")
    parser.add_argument("--overwrite", action="store_true", help="replace --output even if it is not an earlier demo")
    return parser


def run(options: Namespace) -> None:
    """Run the experiment, save its picture and print its scores."""
    names = (Path(f"fastsr-demo-{number}.png" if number > 1 else "fastsr-demo.png") for number in itertools.count(1))
    path = options.output or next(name for name in names if not name.exists() or _is_demo(name))
    if path.suffix.lower() != ".png":
        raise io.FileError(f"{path}: the demo's picture must end in .png")
    overwrite = options.overwrite or _is_demo(path)
    io.check_output(path, overwrite=overwrite)

    print(f"Restoring {_FRAMES} simulated frames at scale {_SCALE}. The first run also compiles.", flush=True)
    burst = fastsr.simulate(fastsr.scenes.chart((480, 720)), _SCALE, _FRAMES)
    with progress_bar(quiet=False) as progress:
        restored = fastsr.super_resolve(burst.frames, _SCALE, progress=progress).image
    bicubic = np.asarray(Image.fromarray(burst.frames[0]).resize(restored.shape[::-1], Image.Resampling.BICUBIC))
    panels = {
        f"{label}: PSNR {fastsr.psnr(image, burst.truth, data_range=255):.1f} dB": image
        for label, image in (("bicubic, 1 frame", bicubic), (f"fastsr, {_FRAMES} frames", restored))
    }
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", io.MARKER)
    text.add_text("Title", _TITLE)
    with replacing(path, overwrite=overwrite) as draft:
        _side_by_side(panels).save(draft, pnginfo=text, optimize=True)
    print(*panels, f"Wrote {path}.", sep="\n")


def _is_demo(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            return picture.info.get("Title") == _TITLE
    except OSError:
        return False


def _side_by_side(panels: dict[str, Array]) -> Image.Image:
    height, width = next(iter(panels.values())).shape
    picture = Image.new("L", (len(panels) * (width + _GAP) - _GAP, height + _CAPTION), 255)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(22)
    for left, (label, image) in zip(itertools.count(0, width + _GAP), panels.items()):
        picture.paste(Image.fromarray(np.rint(image.clip(0, 255)).astype(np.uint8)), (left, _CAPTION))
        pen.text((left + width / 2, _CAPTION / 2), label, 0, font, "mm")
    return picture
