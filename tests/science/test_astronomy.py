from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS, WCSCOMPARE_ANCILLARY, DistortionLookupTable
from PIL import Image
from scipy.special import erf

import fastsr
from fastsr import io

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")

SIDE, FLUX = 72, 2e4
TAN = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 150.0, "CRVAL2": 2.0, "CRPIX1": 36.0, "CRPIX2": 36.0}
CD = {"CD1_1": -1 / 3600, "CD1_2": 0.0, "CD2_1": 0.0, "CD2_2": 1 / 3600}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 3, "B_ORDER": 3, "A_3_0": 5e-5, "B_2_1": 4e-5}
DITHERS = np.array([(0, 0), (3.4, -1.6), (-2.3, 4.5), (5.6, 2.2), (1.2, -4.7), (-4.5, -2.4)])
PLACES = np.indices((4, 4)).reshape(2, -1).T * 14 + 15 + np.random.default_rng(0).uniform(-1, 1, (16, 2))
STARS = WCS(fits.Header(TAN | CD)).all_pix2world(PLACES, 0)


def pointed(dither, cards=None, degrees=0):
    """Return the header of a telescope that was moved and turned; its distortion stays with the detector."""
    cosine, sine = np.cos(np.radians(degrees)) / 3600, np.sin(np.radians(degrees)) / 3600
    centre = {"CRVAL1": 150 - dither[0] / 3600, "CRVAL2": 2 + dither[1] / 3600}
    return fits.Header(TAN | centre | {"CD1_1": -cosine, "CD1_2": sine, "CD2_1": sine, "CD2_2": cosine} | (cards or {}))


def exposure(header, seed, stars=STARS, flux=FLUX, sky=100):
    rng, edges = np.random.default_rng(seed), np.arange(SIDE + 1) - 0.5
    places = WCS(header).all_world2pix(stars, 0).T
    across, down = (np.diff(erf((edges - at[:, None]) / 0.6 / 2**0.5)) / 2 for at in places)
    return rng.poisson(sky + flux * down.T @ across).astype(np.float32)


def save(number, frame, header, primary=None, **planes):
    units = [
        fits.ImageHDU(values, header if name == "SCI" else None, name)
        for name, values in {"SCI": frame, **planes}.items()
    ]
    fits.HDUList([fits.PrimaryHDU(header=fits.Header(primary or {})), *units]).writeto(f"in/{number}.fits")


def measured(path, stars=STARS):
    """Return the median flux of the stars, and their worst distance from where the header puts them, in arcseconds."""
    with fits.open(path) as units:
        image, sky = units["SCI"].data, WCS(units["SCI"].header, units)
    (y, x), fluxes, errors = np.indices(image.shape), [], []
    for place in sky.all_world2pix(stars, 0):
        distance = np.hypot(x - place[0], y - place[1])
        light = np.where(distance < 7, image - np.nanmedian(image[(distance > 9) & (distance < 13)]), 0)
        fluxes.append(light.sum())
        errors.append(
            np.hypot((light * x).sum() / light.sum() - place[0], (light * y).sum() / light.sum() - place[1]) / 2
        )
    return np.median(fluxes), max(errors)


@pytest.mark.parametrize("options", ["--reference mean", "--reference 2 --extent union --tile 128"])
def test_photometry_and_astrometry_hold_under_the_outputs_own_header(options, run):
    for number, (dither, seconds) in enumerate(zip(DITHERS, (100, 50, 300, 100, 800, 30), strict=True)):
        header = pointed(dither, {"BUNIT": "ELECTRONS"}, degrees=7 * number)
        frame = exposure(header, number, flux=FLUX * seconds / 100, sky=seconds)
        flags, errors = np.zeros(frame.shape, np.int16), np.sqrt(frame)
        frame[5:8, 30:34], flags[5:8, 30:34] = 9000, 16
        save(number, frame, header, {"EXPTIME": seconds, "FILTER": "V"}, ERR=errors, DQ=flags)
    run(f"in -o out.fits {options}")
    flux, error = measured("out.fits")
    with fits.open("out.fits") as units:
        units.verify("exception")
        header, image, weights = units[0].header, units[0].data, units["WHT"].data
        assert WCS(units["WHT"].header).wcs.compare(WCS(header).wcs, cmp=WCSCOMPARE_ANCILLARY)
    assert flux / header["EXPTIME"] == pytest.approx(FLUX / 100, rel=0.015) and error < 0.08
    assert header["FILTER"] == "V" and header["NCOMBINE"] == 6 and "Used 5.fits" in header["HISTORY"]
    np.testing.assert_array_equal(np.isnan(image), weights == 0 if "union" in options else False)


@pytest.mark.parametrize("pointing_error", [0, 1.5])
def test_distortion_comes_from_the_headers_and_their_shifts_from_the_stars(pointing_error, run):
    for number, dither in enumerate(DITHERS * 1.5):
        error = pointing_error * np.array([np.sin(number), np.sin(2 * number)])
        save(number, exposure(pointed(dither, SIP), number), pointed(dither + error, SIP))
    run("in -o out.fits --save-motion motion.npz")
    points, first = np.array([(10.0, 8), (60, 62), (36, 12)]), WCS(pointed(DITHERS[0], SIP))
    true = [first.all_world2pix(WCS(pointed(each, SIP)).all_pix2world(points, 0), 0) for each in DITHERS * 1.5]
    assert np.abs(true - points - np.mean(true - points, axis=1, keepdims=True)).max() > 0.4
    assert (
        np.abs(fastsr.Motion.load("motion.npz").apply(points[:, ::-1])[..., ::-1] - true).max()
        < 0.1 + pointing_error / 10
    )
    assert measured("out.fits")[1] < 0.08


def test_a_faint_field_keeps_its_headers_and_its_exposure_times():
    for number, dither in enumerate(DITHERS * 3):
        header = pointed(dither, {"EXPTIME": 10 * (number + 1)}, degrees=30 * number)
        fits.writeto(
            f"in/{number}.fits", exposure(header, number, STARS[5:6], 40 * (number + 1), 100 * (number + 1)), header
        )
    footage = io.read("in")
    result = fastsr.super_resolve(footage.frames, 2, **io.keywords_for(footage))
    places = [WCS(fits.getheader(f"in/{number}.fits")).all_world2pix(STARS[5:6], 0)[:, ::-1] for number in range(6)]
    np.testing.assert_allclose(result.motion.apply(np.array(places))[:, 0], np.tile(places[0], (6, 1)), atol=0.02)
    np.testing.assert_allclose(result.lighting.gains, np.arange(1, 7))
    assert not result.rejected and np.median(result.image) == pytest.approx(100, abs=1)


def test_a_smooth_nebula_does_not_overrule_its_headers():
    rng, (y, x) = np.random.default_rng(0), np.indices((SIDE, SIDE))
    frames = [rng.normal(8 * np.sin((y + down) / 5) * np.sin((x + right) / 7), 10) for down, right in DITHERS]
    pointing = fastsr.Motion.from_shifts(DITHERS)
    np.testing.assert_allclose(fastsr.register(frames, pointing=pointing).matrices, pointing.matrices, atol=1e-6)


def test_headers_that_were_only_copied_do_no_harm(run):
    for number, dither in enumerate(DITHERS):
        save(number, exposure(pointed(dither), number), pointed(DITHERS[0]))
    run("in -o out.fits --reference mean")
    flux, error = measured("out.fits")
    assert flux == pytest.approx(FLUX, rel=0.02) and error < 0.05


@pytest.mark.parametrize(
    ("unit", "factor"),
    [(None, 1 / 6), ("ELECTRONS/S", 1 / 6), ("Jy/pixel", 1 / 6), ("erg/s/cm2/Angstrom", 1 / 6), ("nanomaggies", 1 / 6)]
    + [(unit, 1) for unit in ("MJy/sr", "Jy/beam", "K", "mag/arcsec**2", "W m-2 sr-1", "nJy arcsec-2", "km/s")],
)
def test_flux_is_kept_and_surface_brightness_left_alone(unit, factor):
    cards = {"SATURATE": 600, "PIXAR_SR": 12.0} | ({"BUNIT": unit} if unit else {})
    fits.writeto("in.fits", np.full((8, 8), 7, np.uint16), fits.Header(cards))
    keywords = {"metadata": io.read("in.fits").metadata, "scale": (2, 3)}
    io.write("out.fits", np.full((16, 24), 7, np.float32), **keywords)
    with io.create("large.fits", (16, 24), **keywords) as store:
        store[:, :] = 7
    for name in ("out.fits", "large.fits"):
        image, header = fits.getdata(name, header=True)
        assert (image[0, 0], header["SATURATE"], header["PIXAR_SR"]) == pytest.approx((7 * factor, 600 * factor, 2))


def with_tables():
    sky, (y, x) = WCS(fits.Header(TAN | CD | SIP)), np.indices((9, 9), np.float32)
    sky.cpdis1, sky.cpdis2 = (DistortionLookupTable(each, (1, 1), (1, 1), (10, 10)) for each in (x * y / 30, x / 4))
    sky.det2im1 = DistortionLookupTable(y / 8, (1, 1), (1, 1), (10, 10))
    return sky.to_fits(relax=True)


def plate():
    cards = {"PLTRAH": 14, "PLTRAM": 20, "PLTRAS": 5.0, "PLTDECSN": "-", "PLTDECD": 60, "PLTDECM": 10, "PLTDECS": 7.0}
    cards |= {"CNPIX1": 3000, "CNPIX2": 900, "XPIXELSZ": 25.0, "YPIXELSZ": 25.0, "EQUINOX": 2000.0}
    cards |= {f"PPO{number}": 177500.0 * (number % 3 == 0) for number in range(1, 7)}
    for letter in "XY":
        terms = {1: 67.2, 2: 0.03, 3: -200.0, 4: 2e-5, 8: 2e-6}
        cards |= {f"AMD{letter}{number}": terms.get(number, 0.0) for number in range(1, 21)}
    return cards


KINDS = {
    "tables": with_tables,
    "plate": plate,
    "old CD": lambda: TAN | {"CD001001": -3e-4, "CD001002": 1e-4, "CD002001": 1e-4, "CD002002": 3e-4},
    "old PC": lambda: TAN | {"CDELT1": -3e-4, "CDELT2": 3e-4, "PC001001": 0.8, "PC001002": 0.6, "PC002001": -0.6},
    "SIP": lambda: TAN | CD | SIP,
    "TPV": lambda: TAN | CD | {"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV", "PV1_1": 1, "PV2_1": 1, "PV1_4": 2.0},
    "solar": lambda: (
        TAN | {"CTYPE1": "HPLN-TAN", "CTYPE2": "HPLT-TAN", "CUNIT1": "arcsec", "CUNIT2": "arcsec", "CROTA2": 9}
    ),
}


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("kind", KINDS)
def test_no_kind_of_coordinates_goes_stale(kind, channels):
    made = KINDS[kind]()
    units = made if isinstance(made, fits.HDUList) else fits.HDUList([fits.PrimaryHDU(header=fits.Header(made))])
    units[0].data = np.zeros((SIDE, SIDE), np.float32)
    units.writeto("in.fits")
    io.write(
        "out.fits", np.zeros((100, 180, *channels)), metadata=io.read("in.fits").metadata, scale=(2, 3), origin=(4, 7)
    )
    x, y = np.array([[8.0, 40.3, 65.0], [5.0, 52.0, 11.7]])
    with fits.open("in.fits") as before, fits.open("out.fits") as after:
        true = WCS(before[0].header, before).all_pix2world(x, y, 0)
        sky = WCS(after[0].header)
        found = sky.all_pix2world(3 * (x - 7 + 0.5) - 0.5, 2 * (y - 4 + 0.5) - 0.5, *[0] * len(channels), 0)
        assert not [key for key in after[0].header if key.startswith(("AMD", "CPDIS", "DP", "D2IM", "CD00", "PC00"))]
    np.testing.assert_allclose(found[:2], true, rtol=0, atol=0.01 / 3600)


def test_coordinates_that_astropy_refuses_are_dropped():
    fits.writeto("in.fits", np.zeros((8, 8)), fits.Header(TAN | {"CTYPE1": "RA---XYZ", "OBJECT": "M 31"}))
    io.write("out.fits", np.zeros((16, 16)), metadata=io.read("in.fits").metadata, scale=2)
    assert not WCS(fits.getheader("out.fits")).has_celestial and fits.getval("out.fits", "OBJECT") == "M 31"


@pytest.mark.parametrize(("name", "power"), [("ERR", 0.5), ("VAR", 1), ("WHT", -1)])
def test_noisy_pixels_lose_weight_but_stars_do_not(name, power):
    frame = exposure(pointed(DITHERS[0]), 0)
    variances = frame + 25
    variances[:8], variances[-1, -1] = 9 * 125, 0
    with np.errstate(divide="ignore"):
        save(0, frame, None, **{name: np.where(variances > 0, variances**power, 0)})
    weights = io.read("in").masks[0]
    assert np.median(weights[:8]) == pytest.approx(1 / 9, rel=0.05) and weights[-1, -1] == 0
    np.testing.assert_allclose(weights[8:-1], 1, atol=0.02)


@pytest.mark.parametrize(
    ("primary", "usable"), [({}, [True, False, False]), ({"TELESCOP": "JWST"}, [True, False, True])]
)
def test_flags(primary, usable):
    flags = np.tile(np.uint32([0, 1, 4] * 3), (9, 1))
    save(0, np.ones((9, 9)), None, primary, DQ=flags, ERR=np.zeros((9, 9)))
    assert (io.read("in").masks[0, 0, :3] > 0).tolist() == usable


def test_each_chip_has_its_own_flags():
    planes = [
        fits.ImageHDU(np.full((8, 8), chip - (name == "DQ"), np.int16), name=name, ver=chip)
        for chip in (1, 2)
        for name in ("SCI", "DQ")
    ]
    fits.HDUList([fits.PrimaryHDU(), *planes]).writeto("chips.fits")
    with pytest.raises(io.FileError, match=r"several images.*SCI,2"):
        io.read("chips.fits")
    first, second = io.read("chips.fits", dataset="SCI"), io.read("chips.fits", dataset="SCI,2")
    assert first.masks.all() and not second.masks.any() and (second.frames == 2).all()


def test_a_spectrum_is_not_time():
    fits.writeto("cube.fits", np.zeros((6, 8, 8)), fits.Header({"CTYPE3": "FREQ"}))
    with pytest.raises(io.FileError, match=r"FREQ.*ambiguous"):
        io.read("cube.fits")


@pytest.mark.parametrize(("order", "png", "tiff"), [(None, -1, 1), ("BOTTOM-UP", -1, -1), ("TOP-DOWN", 1, 1)])
def test_pictures_are_upright(order, png, tiff):
    rows = np.repeat(np.arange(300, dtype=np.uint16)[:, None], 6, axis=1)
    fits.writeto("in.fits", rows, fits.Header({"ROWORDER": order} if order else {}))
    metadata = io.read("in.fits").metadata
    assert io.write("out.png", rows, metadata=metadata).dropped == ("FITS header",)
    with io.create("out.tif", rows.shape, metadata=metadata) as store:
        store[:, :] = rows
    with Image.open("out.png") as picture:
        np.testing.assert_array_equal(picture, rows[::png])
    np.testing.assert_array_equal(tifffile.imread("out.tif"), rows[::tiff])


def test_the_error_plane_and_the_history(run):
    for number, dither in enumerate(DITHERS[:3]):
        save(number, exposure(pointed(dither), number, flux=300)[:32, :32], fits.Header({"BUNIT": "ADU"}))
    Path("in/1.fits").rename("in/1 Größe\n.fits")
    run("in -o out.fits --std out.fits")
    with fits.open("out.fits") as units:
        assert [unit.name for unit in units] == ["SCI", "WHT", "ERR"] and units["ERR"].header["BUNIT"] == "ADU"
        assert 0.2 < np.median(units["ERR"].data) < 5  # a frame's noise is 10, and a quarter of that in these units
    assert r"Used 1 Gr\xf6\xdfe\n.fits" in fits.getheader("out.fits")["HISTORY"]
