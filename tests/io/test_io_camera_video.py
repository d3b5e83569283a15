"""Video as cameras make it: interlaced, mirrored, in HDR, at a variable rate and with sound."""

import shutil
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import imageio.v3 as iio
import numpy as np
import pytest
from astropy.io import fits
from PIL import Image
from test_io_video import drifting

import fastsr
from fastsr import io
from fastsr.cli import main
from fastsr.io.formats import video_decoder

TIMES = [0, 1, 2, 3, 8, 13, 18, 19]  # in 25ths of a second
CLICK = 0.4  # seconds


def record(
    path,
    frames,
    times=None,
    *,
    codec="libx264",
    layout="yuv420p",
    x264="",
    sound=None,
    rate=16_000,
    matrix=None,
    prepare=None,
    **settings,
):
    with av.open(path, "w") as container:
        container.metadata["location"] = "+48.1400+011.5800/"
        options = {"x264-params": x264} if codec == "libx264" else {"x265-params": "bframes=0:log-level=none"}
        stream = container.add_stream(codec, 25, {"crf": "4", "preset": "veryfast"} | options)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt, codec.time_base = *frames.shape[1:3], layout, Fraction(1, 25)
        for name, value in settings.items():
            setattr(codec, name, value)
        if prepare:
            prepare(stream)
        track = sound and container.add_stream(sound, rate, layout="mono")
        for pixels, time in zip(frames, times or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.itemsize == 1 else "rgb48le")
            frame = frame.reformat(format=layout, dst_colorspace=matrix, dst_color_range="MPEG")
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if track:
            seconds = np.arange(rate, dtype=np.float32) / rate
            click = np.cos(3000 * (seconds - CLICK)) * np.exp(-(((seconds - CLICK) / 0.003) ** 2))
            for start in range(0, rate, 400):
                samples = av.AudioFrame.from_ndarray(click[None, start : start + 400], "fltp", "mono")
                samples.sample_rate, samples.pts = rate, start
                container.mux(track.encode(samples))
            container.mux(track.encode())


def played(path):
    """Return when each frame is shown, when the click is heard, and when the sound ends."""
    with av.open(path) as container:
        times = [frame.time for frame in container.decode(video=0)]
    with av.open(path) as container:
        sound = list(container.decode(audio=0))
    loudest = max(sound, key=lambda frame: frame.to_ndarray().max())
    return np.array(times), loudest.time + loudest.to_ndarray().argmax() / loudest.rate, sound[-1].time


def copied(source, output, scale=1, **options):
    footage = io.read(source, **options)
    return io.write_video(output, footage.frames, metadata=footage.metadata, scale=scale, overwrite=True)


@pytest.mark.parametrize("order", ["top", "bottom"])
@pytest.mark.parametrize("name", ["a.mp4", "a.mts"])
def test_fields_are_frames(order, name):
    fields, first = drifting(8)[::-1] // np.arange(1, 9, dtype=np.uint8)[:, None, None, None], int(order == "bottom")
    fields = np.repeat(fields[..., :1], 3, axis=3)
    woven = fields[1::2].copy()
    woven[:, first::2] = fields[::2, first::2]
    record(name, woven, x264=f"{order[0]}ff=1")
    footage = io.read(name, select=slice(1, 3))
    assert (footage.fields, footage.names[1], footage.metadata.frame_rate) == (order, f"{name}[1] field 2", 50)
    assert np.abs(footage.frames - fields[2:6, ..., 0].astype(float)).mean() < 1.5
    np.testing.assert_array_equal(footage.masks[:, :, 0], (np.arange(48) + np.arange(4)[:, None]) % 2 == first)
    assert len(io.read(name, fields="none").frames) == 4


@pytest.mark.parametrize("order", ["top", "bottom"])
def test_motion_settles_flags_that_contradict_each_other(order):
    fields, first = drifting(8), int(order == "bottom")
    woven = fields[1::2].copy()
    woven[:, first::2] = fields[::2, first::2]
    record("a.mp4", woven, x264="tff=1")  # FFmpeg marks the frames as bottom first all the same
    assert io.read("a.mp4").fields == order


def test_fields_keep_the_masks_of_their_frames(colour):
    rgba = np.dstack([colour[0], 255 * (colour[1, ..., 0] > 99).astype(np.uint8)])
    Image.fromarray(rgba).save("a.png")
    fits.HDUList([fits.PrimaryHDU(rgba[..., 0]), fits.ImageHDU(255 - rgba[..., 3], name="DQ")]).writeto("a.fits")
    expected = (rgba[..., 3] > 0) & (np.arange(40)[:, None] % 2 == np.arange(2)[:, None, None])
    for name in ("a.png", "a.fits"):
        np.testing.assert_array_equal(io.read(name, fields="top").masks, expected)


def test_colour_edges_stay_in_place_through_a_video():
    frames = np.full((2, 32, 32, 3), 128, np.uint8)
    frames[:, :, 12:20] = (200, 100, 100)
    io.write_video("a.mp4", frames)
    red = np.ptp(io.read("a.mp4").frames[0, 16].astype(float), axis=1)
    assert np.average(np.arange(32), weights=red) == pytest.approx(15.5, abs=0.15)


def test_deep_grey_from_a_camera_spans_its_type():
    record("a.mp4", np.full((2, 16, 16, 3), 40_000, np.uint16), layout="gray10le", codec="libx265")
    np.testing.assert_allclose(io.read("a.mp4").frames, 40_000, rtol=0.1)


def test_fields_of_pictures_turn_with_them(grey):
    tags = Image.Exif()
    tags[0x0112] = 6
    Image.fromarray(grey[0]).save("a.png", exif=tags)
    footage = io.read("a.png", fields="bottom")
    assert footage.masks[0, :, ::2].all() and not footage.masks[0, :, 1::2].any()
    np.testing.assert_array_equal((footage.frames * footage.masks).sum(axis=0), np.rot90(grey[0], -1))


def test_the_command_fuses_fields_within_given_masks(capsys):
    shifts = fastsr.Motion.from_shifts(np.arange(12)[:, None] * (0.185, 0.65))
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((128, 160)), 2, motion=shifts.matrices)
    woven = burst.frames[::2].copy()
    woven[:, 1::2] = burst.frames[1::2, 1::2]
    np.save("in.npy", woven)
    np.save("mask.npy", np.ones(woven.shape[1:]))
    assert main(["in.npy", "--fields", "top", "--masks", "mask.npy", "-o", "fields.npy"]) == 0
    assert "interlaced" in capsys.readouterr().out
    fields, frames = (
        np.std((image - burst.truth)[8:-8, 24:-24])
        for image in (np.load("fields.npy"), fastsr.super_resolve(woven, 2).image)
    )
    assert fields < 0.7 * frames


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_mirrored_display(degrees):
    frames = drifting(2)
    record("a.mp4", frames, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=True))
    assert (
        np.abs(io.read("a.mp4").frames - np.rot90(frames, degrees // 90, (1, 2))[:, :, ::-1].astype(float)).mean() < 3
    )


def test_frames_that_change_size_are_refused_and_can_be_selected():
    record("a.h264", drifting(3))
    record("b.h264", drifting(3, 64, 80), [3, 4, 5])
    Path("both.h264").write_bytes(Path("a.h264").read_bytes() + Path("b.h264").read_bytes())
    with pytest.raises(io.FileError, match="from 64x48 to 80x64 at frame 3"):
        io.read("both.h264")
    assert io.read("both.h264", select=slice(3, None)).frames.shape == (3, 64, 80, 3)


@pytest.mark.parametrize(("width", "matrix"), [(1280, "ITU709"), (720, "ITU601")])
def test_untagged_colours_go_by_size(width, matrix):
    record("a.mp4", np.tile(np.uint8([200, 40, 60]), (1, 16, width, 1)), matrix=matrix)
    np.testing.assert_allclose(io.read("a.mp4").frames[0, 8, 8], (200, 40, 60), atol=2)


@pytest.mark.parametrize(
    ("source", "sound", "output"),
    [
        ("a.mp4", "aac", "b.mp4"),
        ("a.mp4", "aac", "b.mkv"),
        ("a.mov", "pcm_s16le", "b.mp4"),
        ("a.mkv", "pcm_s16le", "b.mkv"),
        ("a.mts", "aac", "b.mp4"),
        ("a.mts", "mp2", "b.mov"),
        ("a.mts", "aac", "b.mkv"),
    ],
)
@pytest.mark.parametrize("select", [slice(None), slice(3, 6), slice(2, None, 2)], ids=str)
def test_times_and_sound_stay_in_step(source, sound, output, select):
    record(source, drifting(8), TIMES, sound=sound)
    copied(source, output, select=select)
    (before, heard_before, _), (after, heard, end) = played(source), played(output)
    np.testing.assert_allclose(after - heard, before[select] - heard_before, atol=0.002)
    assert after[0] < 0.1
    assert end > 0.85 if select.stop is None else end < 0.75


@pytest.mark.parametrize(
    ("second", "sound", "output"),
    [("2.mp4", "aac", "b.mp4"), ("2.mts", "aac", "b.mkv"), ("2.mkv", "pcm_s16le", "b.mp4"), ("2.mts", "mp2", "b.mkv")],
)
@pytest.mark.parametrize("select", [slice(None), slice(2, -1, 2)], ids=str)
def test_several_files_follow_each_other_with_their_sound(second, sound, output, select):
    record("1.mp4", drifting(8), TIMES, sound="aac")
    record("silent.mp4", drifting(4))
    record(second, drifting(8), TIMES, sound=sound)
    assert copied(["1.mp4", "silent.mp4", second], output, select=select).dropped == ("location",)
    (times, heard, _), start = played(second), 0.8 + 0.16
    shown = np.r_[np.divide(TIMES, 25), 0.8 + np.arange(4) / 25, start + times - times[0]][select]
    after = played(output)[0]
    np.testing.assert_allclose(after - after[0], shown - shown[0], atol=0.002)
    with av.open(output) as container:
        loud = [frame for frame in container.decode(audio=0) if np.abs(frame.to_ndarray()).max() > 0]
    peaks = np.array([(each.time + each.to_ndarray().argmax() / each.rate, each.to_ndarray().max()) for each in loud])
    clicks = [max(peaks[side], key=lambda peak: peak[1])[0] for side in (peaks[:, 0] < 0.8, peaks[:, 0] > 0.8)]
    np.testing.assert_allclose(clicks - after[0] + shown[0], [CLICK, start + heard - times[0]], atol=0.003)


def test_sound_that_needs_no_resampling_keeps_its_times():
    for name in ("1.mp4", "2.mkv"):
        record(name, drifting(20), sound="aac" if name == "1.mp4" else "ac3", rate=48_000)
    copied(["1.mp4", "2.mkv"], "b.mp4")
    assert played("b.mp4")[2] == pytest.approx(1.8, abs=0.06)


def test_fields_take_half_the_time():
    record("a.mp4", drifting(8), x264="tff=1", sound="aac")
    copied("a.mp4", "b.mp4")
    np.testing.assert_allclose(played("b.mp4")[0], np.arange(16) / 50)


def test_what_a_video_cannot_keep_is_listed():
    for name in ("1.mp4", "2.mp4"):
        record(name, drifting(8), sound="aac")
    assert copied(["1.mp4", "2.mp4"], "b.mp4", select=slice(None, None, -1)).dropped == (
        "sound",
        "timestamps",
        "location",
    )
    assert b"+48.14" not in Path("b.mp4").read_bytes()
    assert copied("1.mp4", "b.mkv", keep_location=True).dropped == ()
    assert b"+48.14" in Path("b.mkv").read_bytes()
    metadata = io.read("1.mp4", keep_location=True).metadata
    assert io.write("b.jpg", drifting(1)[0], metadata=metadata).dropped == ("the video's place",)
    assert io.write_video("deep.mp4", drifting(2).astype(np.uint16) * 257).dropped == ("bits past 10",)


@pytest.mark.parametrize("output", ["b.mp4", "b.mkv"])
@pytest.mark.parametrize("transfer", [16, 18])
@pytest.mark.filterwarnings("ignore::DeprecationWarning:imageio")
def test_depth_tags_and_aspect_are_kept(output, transfer):
    tags = {"color_primaries": 9, "color_trc": transfer, "colorspace": 9, "sample_aspect_ratio": Fraction(4, 3)}
    frames = drifting(3).astype(np.uint16) * 257
    record("a.mp4", frames, layout="yuv420p10le", matrix="BT2020", **tags)
    assert not any("color" in name for name in iio.immeta("a.mp4", plugin="pyav"))  # so imageio does not read video
    copied("a.mp4", output, scale=(3, 2))
    footage = io.read(output)
    assert footage.metadata.signal == io.Signal(9, transfer, 9, 10 if output == "b.mp4" else 16)
    assert footage.metadata.pixel_aspect == 2
    assert np.abs(footage.frames - frames.astype(float)).mean() < 4 * 257


@pytest.mark.parametrize("transfer", [16, 18])
@pytest.mark.parametrize("name", ["out.jpg", "out.png", "out.tif"])
def test_a_still_from_hdr_looks_like_the_scene(transfer, name):
    srgb = np.array([(118, 118, 118), (190, 60, 50), (70, 150, 80), (30, 30, 40)])
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * ((srgb / 255 + 0.055) / 1.055) ** 2.4 @ to_bt2020.T
    if transfer == 16:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits @ (0.2627, 0.6780, 0.0593) / 1000)[:, None] ** (-1 / 6)
        upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)
    frames = np.tile(np.uint16(65535 * signal).repeat(16, axis=0), (1, 16, 1, 1))
    record("a.mp4", frames, layout="yuv420p10le", matrix="BT2020", color_primaries=9, color_trc=transfer, colorspace=9)
    footage = io.read("a.mp4")
    assert io.write(name, footage.frames[0], metadata=footage.metadata).developed
    still = io.read(name).frames[0]
    np.testing.assert_allclose(still[8, 8::16] / np.iinfo(still.dtype).max * 255, srgb, atol=4)
    assert io.write("values.npy", footage.frames[0], metadata=footage.metadata).dropped == ("HDR tags",)


def test_a_still_says_that_its_pixels_are_not_square():
    metadata = io.Metadata(pixel_aspect=Fraction(4, 3))
    assert io.write("a.png", drifting(1)[0], metadata=metadata, scale=3).dropped == ("pixel aspect",)
    assert io.write("b.png", drifting(1)[0], metadata=metadata, scale=(3, 4)).dropped == ()


def test_frames_are_decoded_again_if_the_folder_is_full(grey, monkeypatch):
    io.write_video("a.mkv", grey)
    lazy, asked = io.read("a.mkv", lazy=True, cache_bytes=0, cache_folder=".").frames, []
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: asked.append(folder) or SimpleNamespace(free=0))
    for _ in range(2):
        np.testing.assert_array_equal(lazy[:, :9], grey[:, :9])
    assert asked == [Path()] * 22


def test_windows_of_a_long_video_are_decoded_once(grey, monkeypatch):
    io.write_video("a.mkv", grey)
    lazy = io.read("a.mkv", lazy=True, cache_bytes=0).frames
    np.testing.assert_array_equal(lazy[:, :9], grey[:, :9])
    monkeypatch.setattr(video_decoder, "pixels_of", None)
    np.testing.assert_array_equal(lazy[::-1, 5:30, 7:], grey[::-1, 5:30, 7:])


def test_the_fields_of_a_turned_video_are_fused_as_well():
    shifts = fastsr.Motion.from_shifts(np.arange(8)[:, None] * (0.185, 0.65))
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((96, 96)), 2, motion=shifts.matrices)
    masks = np.indices(burst.frames.shape)[:2].sum(axis=0) % 2 == 0
    upright = fastsr.super_resolve(burst.frames, 2, masks=masks).image
    turned = fastsr.super_resolve(burst.frames.mT, 2, masks=masks.mT).image.T
    assert np.std(turned - burst.truth) < 1.15 * np.std(upright - burst.truth)


def test_the_aliasing_of_fields_is_not_taken_for_motion():
    shifts = fastsr.Motion.from_shifts(np.arange(8)[:, None] * (0.185, 0.65))
    frames = fastsr.simulate(fastsr.scenes.dead_leaves((240, 240)), 2, motion=shifts.matrices, psf=0.35).frames
    masks = np.indices(frames.shape)[:2].sum(axis=0) % 2 == 0
    assert fastsr.register(frames, masks=masks).model == "translation"
