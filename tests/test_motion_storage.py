from pathlib import Path

import numpy as np
import pytest

from fastsr import Motion

VERSION_1 = (Path(__file__).with_name("stored") / "motion-1-dense.npz").read_bytes()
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
        ({"spacing": [1, 2]}, "'spacing' is missing or of another kind"),
        ({"failure_reasons": ["one", "two"]}, "out of range"),
        ({"model": np.array({}, object)}, "pickle"),
    ],
)
def test_other_contents_are_refused(change, reason, path):
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | change)
    with pytest.raises(ValueError, match=reason):
        Motion.load(path)
