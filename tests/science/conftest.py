import shlex

import numpy as np
import pytest

import fastsr
from fastsr.cli import main


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()


@pytest.fixture
def run(capsys):
    """Run the command, check its exit code, and return what it printed."""

    def command(line, code=0):
        found, printed = main(shlex.split(line)), capsys.readouterr()
        assert found == code, printed.err
        return printed.out + printed.err

    return command


@pytest.fixture(scope="session")
def scene():
    """A scene of 320 pixels a side, from 0 to 255."""
    return fastsr.scenes.dead_leaves((320, 320)).astype(np.float32)


@pytest.fixture
def expose(scene):
    """Bin the scene by two, from a (row, col) corner in frame pixels that may be a multiple of a half."""
    from scipy.ndimage import gaussian_filter

    soft, rng = gaussian_filter(scene, 0.5), np.random.default_rng(0)

    def frame(corner, shape=(48, 56), noise=1.0):
        top, left = (2 * np.array(corner)).astype(int)
        part = soft[top : top + 2 * shape[0], left : left + 2 * shape[1]]
        return (part.reshape(shape[0], 2, -1, 2).mean(axis=(1, 3)) + rng.normal(0, noise, shape)).astype(np.float32)

    return frame
