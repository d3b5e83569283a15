"""The files of --masks, --dark and --flat, as the command opens them."""

import numpy as np
import pillow_heif
import pytest
import rasterio
from astropy.io import fits
from PIL import Image

from fastsr import io
from fastsr.cli import calibration, inputs, restore

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rasterio")

GLOW = np.add.outer(np.arange(40), 3 * np.arange(52)).astype(np.uint8)


def opened(line):
    options = restore.parser().parse_args([*line.split(), "-o", "out.tif"])
    return calibration.calibrated(options, inputs.open_footage(options))


def save_with_gaps(name, values, gaps):
    """Save uint8 values with gaps, in the way that the name says."""
    filled = np.where(gaps, 255, values).astype(np.uint8)
    if name.endswith("nodata.tif"):
        place = rasterio.Affine(10, 0, 5e5, 0, -10, 5e6)
        with rasterio.open(name, "w", "GTiff", 52, 40, 1, "EPSG:32633", place, "uint8", 255) as file:
            file.write(filled, 1)
    elif name.endswith("blank.fits"):
        fits.writeto(name, filled.astype(np.int16), fits.Header({"BLANK": 255}))
    elif name.endswith("alpha.png"):
        Image.fromarray(np.dstack([filled, ~gaps * np.uint8(255)])).save(name)
    else:
        np.save(name, np.where(gaps, np.nan, values))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("kind", ["nodata.tif", "blank.fits", "alpha.png", "nan.npy"])
def test_gaps_in_masks_are_masked(kind, count, grey):
    np.save("in.npy", grey[:3])
    gaps = grey[:count] > 200
    for number in range(count):
        save_with_gaps(f"mask{number}{kind}", GLOW, gaps[number])
    masks = opened("in.npy --axes TYX --frames 1:3 --masks mask*")[0].masks
    expected = GLOW * ~(gaps[0] if count == 1 else gaps[1:])
    np.testing.assert_array_equal(masks[:, 3:9], expected[:, 3:9])
    np.testing.assert_array_equal(inputs.held(masks, 1e9), expected)
    np.testing.assert_array_equal(list(masks), expected)  # as a video takes them


@pytest.mark.parametrize("name", ["dark", "flat"])
def test_gaps_in_darks_and_flats_are_dead_pixels(name, grey):
    np.save("in.npy", grey)
    save_with_gaps("nodata.tif", 100, grey[0] > 200)
    np.testing.assert_array_equal(np.isnan(opened(f"in.npy --{name} nodata.tif")[1][name]), grey[0] > 200)


def save_turned(name, orientation):
    tags = Image.Exif()
    tags[274] = orientation
    pillow_heif.register_heif_opener()
    Image.fromarray(GLOW).save(name, exif=tags.tobytes(), quality=95)


@pytest.mark.parametrize("suffix", ["jpg", "tif", "heic"])
@pytest.mark.parametrize(("light", "darks"), [(6, [1]), (1, [3]), (8, [1, 3, 6]), (5, [8])])
def test_darks_turn_with_the_frames(light, darks, suffix):
    save_turned(f"light.{suffix}", light)
    for orientation in darks:
        save_turned(f"dark{orientation}.{suffix}", orientation)
    footage, found = opened(f"light.{suffix} --dark dark*")
    np.testing.assert_allclose(found["dark"], footage.frames[0], atol=3)


@pytest.mark.parametrize(("orientation", "name"), [(3, "dark.npy"), (3, "dark.png"), (3, "dark.jpg"), (6, "dark.tif")])
def test_a_dark_that_was_made_from_upright_frames_stays(orientation, name):
    save_turned("light.jpg", orientation)
    io.write(name, upright := io.read("light.jpg").frames[0])
    np.testing.assert_allclose(opened(f"light.jpg --dark {name}")[1]["dark"], upright, atol=3)


def test_one_dark_does_not_fit_frames_that_are_turned_differently():
    for name, orientation in {"light1.jpg": 1, "light2.jpg": 3, "dark.jpg": 1}.items():
        save_turned(name, orientation)
    with pytest.raises(io.FileError, match=r"light2.jpg: is turned differently from light1.jpg"):
        opened("light* --dark dark.jpg")
