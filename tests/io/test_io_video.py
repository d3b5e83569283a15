import itertools
import os
import shutil
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from fastsr import io
from fastsr.io.formats import video_decoder


def drifting(count=40, height=48, width=64):
    k, row, col = np.ogrid[:count, :height, :width]
    waves = [np.sin(row / 9 + k / 7 + phase) * np.cos(col / 11) for phase in (0, 1, 2)]
    return np.rint(128 + 110 * np.stack(waves, -1)).astype(np.uint8)


def encode(path, frames, codec, layout="yuv420p", rotation=0, **container_options):
    with av.open(path, "w", options=container_options) as container:
        stream = container.add_stream(codec, rate=8, options={"g": "9", "bf": "2"} if layout == "yuv420p" else {})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames.shape[1:3], layout
        container.metadata["title"] = stream.metadata["title"] = "Gruesse"
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def save_ser(path, frames, colour_id):
    count, height, width = frames.shape[:3]
    header = struct.pack("<14s7i136x", b"LUCAM-RECORDER", 0, colour_id, 0, width, height, 8 * frames.itemsize, count)
    timestamps = bytes(8 * count)
    Path(path).write_bytes(header + frames.tobytes() + timestamps)


def test_equal_channels_are_grey(grey, colour, assert_reads):
    frames = np.stack([grey] * 3, -1)
    encode("clip.avi", frames, "rawvideo", "bgr24")
    footage = assert_reads("clip.avi", grey)
    assert (footage.metadata.frame_rate, footage.names[3]) == (8, "clip.avi[3]")
    frames[-1] = colour[-1]
    encode("clip.avi", frames, "rawvideo", "bgr24")
    assert_reads("clip.avi", frames)


@pytest.mark.parametrize("angle", [90, 180, -90])
def test_rotation(angle, colour, assert_reads):
    encode("turned.mov", colour, "png", "rgb24", rotation=angle)
    assert_reads("turned.mov", np.rot90(colour, angle // 90, (1, 2)))


@pytest.mark.parametrize(
    ("path", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "libx264"), ("a.avi", "mpeg4")]
)
def test_any_order_of_access_gives_the_same_frames(path, codec):
    truth = drifting()
    encode(path, truth, codec)
    frames = io.read(path).frames
    nearest = [np.abs(truth - frame.astype(float)).sum(axis=(1, 2, 3)).argmin() for frame in frames]
    assert nearest == list(range(40))
    lazy = io.read(path, lazy=True, cache_bytes=0).frames
    for k in np.random.default_rng(0).permutation(40):
        np.testing.assert_array_equal(lazy[k], frames[k])


def test_ascending_access_never_starts_again(monkeypatch):
    encode("clip.avi", drifting(), "mpeg4")
    frames, lazy = io.read("clip.avi").frames, io.read("clip.avi", lazy=True, cache_bytes=0).frames
    monkeypatch.setattr(video_decoder, "open_video", None)
    for k, row in itertools.product(range(0, 40, 3), (0, 8)):
        np.testing.assert_array_equal(lazy[k, row : row + 8, 0:8], frames[k, row : row + 8, 0:8])


def test_ser(grey, colour, assert_reads):
    deep = grey.astype(np.uint16) * 13
    for frames, colour_id, bayer in [(deep, 0, None), (deep, 9, "GRBG"), (grey, 8, "RGGB"), (colour, 100, None)]:
        save_ser("planet.ser", frames, colour_id)
        assert assert_reads("planet.ser", frames).bayer == bayer
    save_ser("planet.ser", colour.astype(np.uint16) * 13, 101)
    assert_reads("planet.ser", colour[..., ::-1].astype(np.uint16) * 13)
    save_ser("long.ser", np.tile(grey, (30, 1, 1)), 0)  # its timestamps are longer than a frame
    assert_reads("long.ser", np.tile(grey, (30, 1, 1)))


@pytest.mark.parametrize(("declared", "missing", "whole"), [(0, 0, 11), (0, 9, 10), (11, 9, 10), (500, 0, 11)])
def test_an_unfinished_ser_gives_its_whole_frames_and_says_so(declared, missing, whole, grey, assert_reads, caplog):
    header = struct.pack("<14s7i136x", b"LUCAM-RECORDER", 0, 0, 0, 52, 40, 8, declared)
    Path("cut.ser").write_bytes(header + grey.tobytes()[: grey.size - missing])
    assert_reads("cut.ser", grey[:whole])
    assert f"reading the {whole} that are whole" in caplog.text


@pytest.mark.parametrize("name", ["cut.avi", "cut.mp4", "cut.mov", "cut.mkv"])
def test_truncated(name, colour):
    encode(name, colour, "mpeg4", **({"movflags": "faststart"} if name == "cut.mov" else {}))
    assert io.read(name).frames.shape == colour.shape
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(io.FileError, match=f"{name}: .*truncated"):
        io.read(name)


@pytest.mark.parametrize("size", [(48, 64), (47, 61)])
@pytest.mark.parametrize("channels", [0, slice(None)])
def test_mp4_round_trip(size, channels):
    frames = drifting(12, *size)[..., channels]
    metadata = io.Metadata(np.dtype(np.uint8), frame_rate=Fraction(30000, 1001), pixel_aspect=Fraction(4, 3))
    assert io.write_video("out.mp4", (frame.astype(np.float32) for frame in frames), metadata=metadata).clipped == 0
    footage = io.read("out.mp4")
    assert footage.frames.shape == frames.shape
    error = footage.frames.astype(float) - frames
    assert np.abs(error).mean() < 3
    assert np.abs(error.mean(axis=(0, 1, 2))).max() < 1.5
    assert (footage.metadata.frame_rate, footage.metadata.pixel_aspect) == (Fraction(30000, 1001), Fraction(4, 3))
    assert type(footage.metadata.frame_rate) is type(footage.metadata.pixel_aspect) is Fraction


def test_mp4_keeps_flat_colours():
    colours = np.array([(200, 30, 60), (0, 255, 128), (0, 0, 0), (255, 255, 255)], np.uint8)
    io.write_video("out.mp4", [np.broadcast_to(colours.repeat(32, axis=0), (32, 128, 3))] * 3)
    np.testing.assert_allclose(io.read("out.mp4").frames[0, 16, 16::32].astype(int), colours, atol=2)


@pytest.mark.parametrize("unit", [np.uint8(1), np.uint16(201)])
def test_matroska_is_lossless(unit, grey, colour, assert_reads):
    for frames in (grey * unit, colour * unit):
        io.write_video("out.mkv", frames * 1.0, metadata=io.Metadata(frames.dtype), overwrite=True)
        assert_reads("out.mkv", frames)


def test_failed_videos_leave_nothing(grey):
    with pytest.raises(io.FileError, match="cannot hold int16"):
        io.write_video("out.mp4", grey, metadata=io.Metadata(np.dtype(np.int16)))
    with pytest.raises(io.FileError, match="no images"):
        io.write_video("out.mp4", [])
    with pytest.raises(io.FileError, match="image 11 is"):
        io.write_video("out.mp4", [*grey, grey[0, :8]])
    with pytest.raises(io.FileError, match="not a video"):
        io.write_video("out.png", grey)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["clip.avi", "clip.mkv"])
def test_tags_need_not_be_utf8(name, colour, assert_reads):
    encode(name, colour, "ffv1", "bgr0")
    content = Path(name).read_bytes()
    assert b"Gruesse" in content
    Path(name).write_bytes(content.replace(b"Gruesse", "Grüße!!".encode("latin-1")))
    assert_reads(name, colour)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.webm", "libvpx"), ("a.mpg", "mpeg2video"), ("a.mts", "libx264"), ("a.wmv", "wmv2"), ("a.m4v", "libx264")],
)
def test_the_documented_containers_open_under_any_video_name(name, codec):
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, rate=25)
        stream.codec_context.height, stream.codec_context.width = 48, 64
        for frame in drifting(12):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    for path in (name, shutil.copy(name, "misnamed.avi")):
        assert np.abs(io.read(path).frames - drifting(12).astype(float)).mean() < 6


@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv", "ser"])
@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.mts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\nother.mts\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "HLS"],
)
def test_playlists_are_refused(suffix, playlist):
    encode("other.mts", drifting(), "libx264")
    Path(f"list.{suffix}").write_text(playlist)
    with pytest.raises(io.FileError, match=f"list.{suffix}: cannot be decoded"):
        io.read(f"list.{suffix}")


@pytest.mark.skipif(os.name != "posix", reason="needs colons in names")
@pytest.mark.parametrize("name", ["concat:other.mkv", "file:other.mkv", "other%d.mkv", "12:30 #1?.mkv"])
def test_a_name_is_only_a_name(name, grey, assert_reads):
    for other in ("other.mkv", "other1.mkv"):
        io.write_video(other, grey[:2])
    io.write_video(name, grey)
    assert_reads(name, grey)
    assert_reads("other.mkv", grey[:2])
