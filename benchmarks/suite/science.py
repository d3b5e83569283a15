"""Scientific files from input to output, through the functions and through the command."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
import tifffile
from astropy.io import fits

import fastsr
from fastsr import io

from . import bursts

_SKY = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "CRVAL1": 150, "CRVAL2": 2, "CDELT1": -3e-4, "CDELT2": 3e-4}
_OUTPUTS = {
    "fits": "out.fits",
    "geotiff": "out.tif",
    "volume": "out.ome.tif",
    "dark and flat": "out.npy",
    "union": "out.npy",
}


def _save_fits(folder: Path, frames: bursts.Array) -> None:
    for number, frame in enumerate(frames):
        cards = _SKY | {"CRPIX1": 40 - number, "CRPIX2": 40, "A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-6}
        planes = {"SCI": frame, "ERR": np.sqrt(np.abs(frame) + 4), "DQ": np.int16(frame > 250)}
        units = [fits.ImageHDU(plane[:, number:], fits.Header(cards), name) for name, plane in planes.items()]
        fits.HDUList([fits.PrimaryHDU(), *units]).writeto(folder / f"{number}.fits")


def _save_geotiffs(folder: Path, frames: bursts.Array) -> None:
    for number, frame in enumerate(frames):
        values, where = np.int16(10 * frame[None, :, number:]), rasterio.Affine(10, 0, 5e5 + 10 * number, 0, -10, 5e6)
        values[:, number::32] = -9999
        size = values.shape[::-1]
        with rasterio.open(folder / f"{number}.tif", "w", "GTiff", *size, "EPSG:32633", where, "int16", -9999) as file:
            file.write(values)


class ScientificFiles:
    params = (list(_OUTPUTS), [128, 1024])
    param_names = ("kind", "side")
    timeout = 600

    def setup(self, kind: str, side: int) -> None:
        self.folder, frames = Path(tempfile.mkdtemp()), np.float32(bursts.burst(side).frames)
        (inputs := self.folder / "in").mkdir()
        self.keywords, self.options = {}, []
        if kind == "fits":
            _save_fits(inputs, frames)
        elif kind == "geotiff":
            _save_geotiffs(inputs, frames)
        elif kind == "volume":
            tifffile.imwrite(inputs / "in.ome.tif", np.stack([frames] * 2, axis=1), metadata={"axes": "TZYX"})
        elif kind == "union":
            np.save(inputs / "in.npy", [frame[:, 3 * k : side - 40 + 3 * k] for k, frame in enumerate(frames)])
            self.keywords, self.options = {"extent": "union"}, ["--extent=union"]
        else:
            flats = np.float32(np.random.default_rng(0).normal(1, 0.05, frames.shape[1:]) * np.ones((8, 1, 1)))
            self.keywords, self.options = {"dark": 9 * flats, "flat": flats}, ["--dark=dark.npy", "--flat=flat.npy"]
            np.save(inputs / "in.npy", (frames + 9) * flats[0])
            for name, stack in self.keywords.items():
                np.save(self.folder / f"{name}.npy", stack)
        self.time_functions(kind, side)

    def teardown(self, kind: str, side: int) -> None:
        shutil.rmtree(self.folder)

    def time_functions(self, kind: str, side: int) -> None:
        footage, path = io.read(self.folder / "in", volumes=True), self.folder / _OUTPUTS[kind]
        keywords = io.keywords_for(footage) | self.keywords
        if footage.planes:
            results = list(fastsr.super_resolve_volume(footage.planes, 2, **keywords))
            images = [result.image for result in results]
            io.write_volume(path, images, overwrite=True, **io.placement_for(results[0], footage))
        else:
            result = fastsr.super_resolve(footage.frames, 2, **keywords)
            io.write(path, result.image, overwrite=True, **io.placement_for(result, footage))

    def time_command(self, kind: str, side: int) -> None:
        arguments = ["in", "--overwrite", "-o", _OUTPUTS[kind], *self.options]
        subprocess.run([sys.executable, "-m", "fastsr", *arguments], cwd=self.folder, check=True, capture_output=True)
