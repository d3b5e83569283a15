import base64

import numpy as np
import pytest

from fastsr import Motion

# Written by the first release. It must open for ever: never regenerate it.
VERSION_1 = base64.b64decode("""
UEsDBC0AAAAIAAAAIQCksZ+q//////////8ZABQAZmFzdHNyX21vdGlvbl92ZXJzaW9uLm5weQEAEACIAAAAAAAAAEYAAAAAAAAAm+wX6hsQychQxlCt
npJanFykbqWgbpNpoa6joJ6WX1RSlJgXn1+UkgoSd0vMKU4FihdnJBakAvkamjoKtQoUAS5GBggAAFBLAwQtAAAACAAAACEAGfK2TP//////////DAAU
AG1hdHJpY2VzLm5weQEAEABYAQAAAAAAAF4AAAAAAAAAm+wX6hsQychQxlCtnpJanFykbqWgbpNmoa6joJ6WX1RSlJgXn1+UkgoSd0vMKU4FihdnJBak
AvkaxjoKIKSpo1CrQB7gYgCDD/YMeAGx8hjqHLCre4DDPJzmkOweAFBLAwQtAAAACAAAACEAEYCOGv//////////CwAUAHNwYWNpbmcubnB5AQAQAIgA
AAAAAAAARgAAAAAAAACb7BfqGxDJyFDGUK2eklqcXKRupaBuk2mhrqOgnpZfVFKUmBefX5SSChJ3S8wpTgWKF2ckFqQC+RqaOgq1ChQBLgEGCAAAUEsD
BC0AAAAIAAAAIQANVwIG//////////8JABQAbW9kZWwubnB5AQAQAJQAAAAAAAAATgAAAAAAAACb7BfqGxDJyFDGUK2eklqcXKRupaBuE2qqrqOgnpZf
VFKUmBefX5SSChJ3S8wpTgWKF2ckFqQC+RqaOgq1ChQBrhQGBoZUIM4D4mIoGwBQSwMELQAAAAgAAAAhAN2dm9D//////////xEAFABmYWlsZWRfZnJh
bWVzLm5weQEAEACIAAAAAAAAAEgAAAAAAAAAm+wX6hsQychQxlCtnpJanFykbqWgbpNpoa6joJ6WX1RSlJgXn1+UkgoSd0vMKU4FihdnJBakAvkahjqa
Ogq1ChQALiYGCAAAUEsDBC0AAAAIAAAAIQDZUqVQ//////////8TABQAZmFpbHVyZV9yZWFzb25zLm5weQEAEADYAAAAAAAAAG4AAAAAAAAAm+wX6hsQ
ychQxlCtnpJanFykbqWgbhNqZKSuo6Cell9UUpSYF59flJIKknBLzClOBYoXZyQWpAL5GoY6mjoKtQrkA65MBgaGEiBWAOJiIM4A4nwgLofyQeKJQJwH
FS+BqkkF4iIkfclQsTwoDQBQSwMELQAAAAgAAAAhAB+xLXf//////////wkAFABub2Rlcy5ucHkBABAA4AAAAAAAAACIAAAAAAAAAJvsF+obEMnIUMZQ
rZ6SWpxcpG6loG6TZqKuo6Cell9UUpSYF59flJIKEndLzClOBYoXZyQWpAL5GsY6CkYQpKmjUKtABuBigAA7BoYGID4AxAz2DAwKQOwAxAlA3ADEE4B4
ARBvAOIDQHwBiB8A8QcgZnBgYOAAYgEglgBiBSDWAGIDILZwAABQSwECLQMtAAAACAAAACEApLGfqkYAAACIAAAAGQAAAAAAAAAAAAAAgAEAAAAAZmFz
dHNyX21vdGlvbl92ZXJzaW9uLm5weVBLAQItAy0AAAAIAAAAIQAZ8rZMXgAAAFgBAAAMAAAAAAAAAAAAAACAAZEAAABtYXRyaWNlcy5ucHlQSwECLQMt
AAAACAAAACEAEYCOGkYAAACIAAAACwAAAAAAAAAAAAAAgAEtAQAAc3BhY2luZy5ucHlQSwECLQMtAAAACAAAACEADVcCBk4AAACUAAAACQAAAAAAAAAA
AAAAgAGwAQAAbW9kZWwubnB5UEsBAi0DLQAAAAgAAAAhAN2dm9BIAAAAiAAAABEAAAAAAAAAAAAAAIABOQIAAGZhaWxlZF9mcmFtZXMubnB5UEsBAi0D
LQAAAAgAAAAhANlSpVBuAAAA2AAAABMAAAAAAAAAAAAAAIABxAIAAGZhaWx1cmVfcmVhc29ucy5ucHlQSwECLQMtAAAACAAAACEAH7Etd4gAAADgAAAA
CQAAAAAAAAAAAAAAgAF3AwAAbm9kZXMubnB5UEsFBgAAAAAHAAcAqAEAADoEAAAAAA==
""")
MATRICES = np.array([np.eye(3), [[1, 0, 2], [0, 1, 0.5], [0, 0, 1]], np.eye(3)])
DENSE = Motion(MATRICES, np.arange(24, dtype="f4").reshape(3, 2, 2, 2) / 8, 16, "dense", {2: "it shows another scene"})


@pytest.fixture
def path(tmp_path):
    (tmp_path / "motion.npz").write_bytes(VERSION_1)
    return tmp_path / "motion.npz"


def assert_same(found, motion):
    np.testing.assert_array_equal(found.matrices, motion.matrices, strict=True)
    np.testing.assert_array_equal(found.nodes, motion.nodes, strict=True)
    assert (found.spacing, found.model, found.failures) == (motion.spacing, motion.model, motion.failures)


def test_version_1_opens(path):
    assert_same(Motion.load(path), DENSE)


@pytest.mark.parametrize("motion", [DENSE, Motion.from_shifts([(0, 0), (1 / 3, 2)])])
def test_round_trip_under_the_given_name(motion, tmp_path):
    motion.save(tmp_path / "größe.motion")
    assert_same(Motion.load(tmp_path / "größe.motion"), motion)
    assert [each.name for each in tmp_path.iterdir()] == ["größe.motion"]


def test_a_file_is_replaced_only_on_request_and_only_whole(path, monkeypatch):
    with pytest.raises(FileExistsError):
        DENSE.save(path)

    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space")

    monkeypatch.setattr(np, "savez_compressed", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        DENSE.save(path, overwrite=True)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [VERSION_1]


@pytest.mark.parametrize("content", [b"", b"text", VERSION_1[:900], VERSION_1[:290] + b"xx" + VERSION_1[292:]], ids=len)
def test_damage_is_named(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"motion\.npz: is damaged"):
        Motion.load(path)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"fastsr_motion_version": 2}, "version 2; upgrade"),
        ({"matrices": np.zeros((3, 3, 3))}, "matrices"),
        ({"nodes": np.zeros((2, 2, 2, 2))}, "nodes"),
        ({"failed_frames": [3]}, "out of range"),
        ({"model": np.array({}, object)}, "pickle"),
    ],
)
def test_other_contents_are_refused(change, reason, path):
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | change)
    with pytest.raises(ValueError, match=reason):
        Motion.load(path)
