"""The options of the main command. One that is not given is None, and leaves the choice to the library."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter

from fastsr import __version__, losses, priors, solvers
from fastsr.cli import values
from fastsr.cli.values import numbers, path
from fastsr.io.fields import ORDERS
from fastsr.model.burst import MOSAICS
from fastsr.request import EXTENTS, MODELS, TUNINGS

_DESCRIPTION = """\
Turn a burst of frames into one sharper image. Whatever is not given is estimated from the frames.

examples:
  fastsr burst/ --scale 2 -o out.tif                  a folder of JPEG, HEIC, PNG, TIFF, FITS or raw files
  fastsr clip.avi -s 4 -o out.png --report report.png and a picture of how well it went
  fastsr clip.mp4 --frames 100:130 --roi 40,60,32,96 -s 4 -o plate.png
  fastsr moon.ser --sharpest 0.1 --reference sharpest -o moon.tif
  fastsr lights/ --dark darks/ --flat flat.fits --extent union -o field.fits
  fastsr clip.mp4 -o sharp.mp4 --window 9             restore every frame"""

_EPILOG = """\
exit codes:
  0 done, 1 a bug, 2 a bad option or frames that cannot be used, 3 a file cannot be read or written,
  4 a library is missing, 5 out of memory, 130 interrupted"""

_USAGE = """\
fastsr INPUT... -o OUTPUT [--scale N] [options]
       fastsr demo        restore a simulated burst, and draw it beside bicubic
       fastsr train       adapt the learned prior to your own images
       fastsr warm-up     compile the kernels ahead of the first run"""


def parser() -> ArgumentParser:
    """Return the parser of the main command."""
    parser = ArgumentParser(
        "fastsr", _USAGE, _DESCRIPTION, _EPILOG, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="images, folders, globs, stacks, raw files or a video")
    add("-o", "--output", type=path, required=True, help=".tif .png .jpg .dng .fits .npy .zarr..., or video: .mp4 .mkv")
    add("-s", "--scale", type=numbers(1, 2), default=2, metavar="N", help="from 1 to 64, or ROW,COL (default: 2)")
    add("--overwrite", action="store_true", help="replace existing files; an input is never replaced")
    add("--json", action="store_true", help="print the summary, or the error, as one JSON object")
    add("-v", "--verbose", action="store_true", help="print each decision with its reason, to standard error")
    add("--version", action="version", version=__version__)
    add("-q", "--quiet", action="store_true", help="show no progress and no summary")

    add = parser.add_argument_group("frames").add_argument
    add("--frames", type=values.frame_range, metavar="START:STOP[:STEP]", help="from 0, without STOP, as in Python")
    add("--exclude", action="append", metavar="GLOB", help="names or paths that are not frames; may be repeated")
    add("--axes", help="each axis of a stack: T (frames), Z (planes), Y, X, C or an index to take, as in T2YX")
    add("--dataset", type=values.index_or_name, help="the HDF5 or Zarr array, FITS extension or TIFF series")
    add("--masks", metavar="INPUT", help="one image, or one for each frame, that is 0 where unusable; replaces alpha")
    add("--dark", metavar="INPUT", help="a dark frame to subtract, or a stack, folder or glob of them")
    add("--flat", metavar="INPUT", help="a flat field to divide by, or several; without their bias")
    add("--bayer", type=str.upper, choices=MOSAICS, help="the frames are mosaics (default: as the files say)")
    add("--fields", choices=ORDERS, help="which field of interlaced frames comes first (default: as the video says)")
    add("--sharpest", type=float, metavar="N", help="use only this many of the sharpest frames, or below 1 this share")
    add("--reference", type=values.index_or_name, metavar="K", help="an index within --frames, 'mean' or 'sharpest'")
    add("--roi", type=values.region, metavar="TOP,LEFT,ROWS,COLS", help="follow and restore only this region")
    add("--extent", choices=EXTENTS, help="cover the reference frame (default) or every frame")
    add("--window", type=int, metavar="N", help="for a video output, the frames that make each image (default: 9)")

    group = parser.add_argument_group("camera")
    add = group.add_mutually_exclusive_group().add_argument
    add("--motion", choices=MODELS, metavar="MODEL", help="%(choices)s")
    add("--load-motion", type=path, metavar="FILE", help="use a file of --save-motion, made with the same --reference")
    add = group.add_argument
    add("--registration", choices=("direct", "landmarks", "blocks"), help="default: direct, then landmarks")
    add("--psf", type=values.blur, help="the blur: SIGMA or ROW,COL in frame pixels, or a kernel file in output pixels")
    add("--noise", type=float, metavar="SIGMA", help="its standard deviation, in the units of the frames")
    add("--gamma", type=float, help="the power that makes light of the values: 2.2 for sRGB, 1 for linear frames")
    add("--enlargement", type=float, metavar="FACTOR", help="by how much the frames were enlarged; 1 for not at all")
    add("--sharpening", type=float, metavar="AMOUNT", help="that of the camera's unsharp mask, on top of --psf")
    add("--no-pattern", dest="pattern", action="store_false", default=None, help="look for no pattern of the sensor")
    add("--saturation", type=float, metavar="VALUE", help="where the frames are clipped (default: as raw files say)")
    add("--no-lighting", dest="lighting", action="store_false", default=None, help="fit no gain, offset or shading")

    add = parser.add_argument_group("reconstruction").add_argument
    add("--prior", choices=priors.NAMED, metavar="NAME", help="%(choices)s")
    add("--prior-file", type=path, metavar="FILE.json", help="use a learned prior that `fastsr train` made")
    add("--weight", type=float, help="the prior's weight; more is smoother")
    add("--threshold", type=float, help="where a Huber prior takes a difference for an edge, in the frames' units")
    add("--prior-setting", type=values.setting, action="append", metavar="NAME=X", help="any other, such as mix=0.5")
    add(
        "--paper",
        type=numbers(3),
        metavar="LAMBDA,T,VARIANCE",
        help="a Huber prior in He and Kondi's terms, with the noise variance; A,R,VARIANCE for gaussian-process",
    )
    add("--oversampling", type=int, choices=(1, 2), help="solve on a finer grid (default: 2 at scales under 1.5)")
    add("--tuning", choices=TUNINGS, help="what chooses the prior's weight")
    add("--marginalize", action="store_true", default=None, help="allow for errors of motion and lighting")
    add("--loss", choices=losses.NAMED, help="how a sample's disagreement counts")
    add("--tolerance", type=float, help="of the robust loss; lower it from 1 if ghosts remain")
    add("--solver", choices=solvers.NAMED, help="how the image is found")
    add("--steps", type=int, help="the most steps on the image")
    add("--rounds", type=int, help="how often motion and weights are updated")
    add("--rtol", type=float, help="stop when a step changes the image by less than this share")
    add("--start", choices=("bilinear",), help="start from the interpolated reference frame")

    add = parser.add_argument_group("more output").add_argument
    add("--dtype", help="the type to store, such as uint8, uint16 or float32 (default: the input's)")
    add("--white-balance", type=values.gains, metavar="R,G,B", help="gains, or 'auto' to make highlights neutral")
    add("--exposure", type=float, metavar="STOPS", help="brighten raw frames by this (default: as the scene needs)")
    add("--keep-location", action="store_true", help="carry over a GPS position, or the site in a FITS header")
    add("--report", type=path, metavar="FILE.png", help="draw comparison, coverage, rejections and convergence")
    add("--std", type=path, metavar="FILE", help="save each pixel's standard deviation; a FITS output gets it as ERR")
    add("--save-weights", type=path, metavar="FILE.npy", help="save the weight of each frame's pixels")
    add("--save-motion", type=path, metavar="FILE.npz", help="save the motion")

    add = parser.add_argument_group("resources").add_argument
    add("--workers", type=int, metavar="N", help="threads (default: one for each core)")
    add("--memory", type=values.size, metavar="SIZE", help="such as 2GB; larger frames and images stay on disk")
    add("--tile", type=int, metavar="SIDE", help="in output pixels (default: from --memory)")
    add("--device", choices=("cpu", "cuda"), help="where to solve")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    return parser
