from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from fastsr import io

SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 31.0, "CRVAL2": 46.0, "CRPIX1": 20.0, "CRPIX2": 11.5}
CD = {"CD1_1": -1e-3, "CD1_2": 3e-4, "CD2_1": 2e-4, "CD2_2": 1e-3}
STEPS = {"CDELT1": -1e-3, "CDELT2": 2e-3}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2, "A_0_2": 1e-3, "B_1_1": 2e-3}


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.float32])
def test_series_cubes_and_compression(dtype, grey, assert_reads):
    frames = grey.astype(dtype) * 100
    for k in range(3):
        fits.writeto(f"{k}.FITS", frames[k], fits.Header({"EXPTIME": k}))
    assert "EXPTIME =                    2" in assert_reads(".", frames[:3]).frame_metadata[2].fits_header
    fits.writeto("cube.fits", frames)
    assert_reads("cube.fits", frames)
    fits.CompImageHDU(frames, compression_type="GZIP_1", quantize_level=0).writeto("cube.fits.fz")
    assert_reads("cube.fits.fz", frames)


def test_extensions_and_three_planes(grey, assert_reads):
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(grey[1], name="ERR"), fits.ImageHDU(grey[0], name="SCI")]).writeto(
        "several.fits"
    )
    assert_reads("several.fits", grey[:1])
    assert_reads("several.fits", grey[1:2], dataset="ERR")
    fits.writeto("three.fits", grey[:3])
    with pytest.raises(io.FileError, match="ambiguous"):
        io.read("three.fits")
    assert_reads(["three.fits"] * 2, np.stack([np.dstack(grey[:3])] * 2))


@pytest.mark.parametrize(
    ("cards", "pattern"),
    [({}, "RGGB"), ({"XBAYROFF": 1}, "GRBG"), ({"ROWORDER": "BOTTOM-UP"}, "GBRG"), ({"ROWORDER": "bottom-up"}, "GBRG")],
)
def test_bayer(cards, pattern, grey, colour):
    fits.writeto("mosaic.fits", grey[0], fits.Header({"BAYERPAT": "RGGB", **cards}))
    footage = io.read("mosaic.fits")
    assert footage.bayer == pattern
    io.write("out.fits", colour[0], metadata=footage.metadata)
    assert "BAYERPAT" not in fits.getheader("out.fits")


@pytest.mark.parametrize("cards", [CD, CD | SIP, STEPS | {"CROTA2": 25.0}, STEPS | {"PC1_2": 0.3, "PC2_1": -0.2}])
def test_stars_keep_their_coordinates(cards, grey):
    fits.writeto("in.fits", grey[0], fits.Header(SKY | cards | {"OBJECT": "M31", "XPIXSZ": 6.0, "YPIXSZ": 6.0}))
    metadata = io.read("in.fits").metadata
    io.write("out.fits", np.zeros((60, 60)), metadata=metadata, scale=(2, 3), origin=(4, 7))
    header = fits.getheader("out.fits")
    x, y = np.array([[8.0, 20.3, 26.0], [5.0, 30.0, 11.7]])
    before = WCS(fits.getheader("in.fits")).all_pix2world(x, y, 0)
    after = WCS(header).all_pix2world(3 * (x - 7 + 0.5) - 0.5, 2 * (y - 4 + 0.5) - 0.5, 0)
    np.testing.assert_allclose(after, before, rtol=0, atol=1e-9)
    assert (header["OBJECT"], header["XPIXSZ"], header["YPIXSZ"]) == ("M31", 2, 3)


@pytest.mark.filterwarnings("ignore:File may have been truncated")
def test_truncated(grey):
    fits.writeto("cut.fits", grey)
    Path("cut.fits").write_bytes(Path("cut.fits").read_bytes()[:9000])
    with pytest.raises(io.FileError, match=r"cut.fits: .*truncated"):
        io.read("cut.fits")


@pytest.mark.parametrize("keep", [False, True])
def test_the_site_is_kept_only_on_request(keep, grey):
    site = "SITELAT SITELONG SITEELEV SITENAME OBSGEO-X OBSGEO-B LAT-OBS LONG-OBS ALT-OBS OBSLAT OBS-LONG LATITUDE"
    site += " LONGITUD GEOLON GPS_LAT OBSERVAT CITY CENTALT CENTAZ OBJCTHA TELALT LST-OBS HA"
    primary = fits.Header(dict.fromkeys([*site.split(), "HIERARCH ESO TEL GEOLAT"], 51.4779))
    primary.add_history("Solved with latitude: +51.4779")
    others = SKY | CD | {"LATPOLE": 46.0, "LONPOLE": 180.0, "GLAT": 3.0, "AIRMASS": 1.2, "HISTORY": "Flat applied"}
    science = fits.ImageHDU(grey[0], fits.Header(others | {"SITELAT": 51.4779}), "SCI")
    fits.HDUList([fits.PrimaryHDU(header=primary), science]).writeto("in.fits")
    written = io.write("out.fits", grey[0], metadata=io.read("in.fits", keep_location=keep).metadata)
    assert Path("out.fits").read_bytes().count(b"51.4779") == (len(site.split()) + 2 if keep else 0)
    assert written.dropped == (() if keep else ("location",))
    header = fits.getheader("out.fits")
    assert all(key in header for key in others)
