"""fastsr as a guest in other programs."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastsr

PROCESSES = """
import multiprocessing, sys, zlib
import fastsr

def checksum():
    frames = fastsr.simulate(fastsr.scenes.dead_leaves((240, 240)), 1, 3, psf=0.8).frames
    return zlib.crc32(fastsr.super_resolve(frames, 2, workers=2).image)

if __name__ == "__main__":
    expected = checksum()  # the threads are now running
    for method in {"fork", "spawn"}.intersection(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply_async(checksum).get(300) == expected, method
"""

GUEST = """
import logging, os, warnings
import numba, numpy as np, scipy.ndimage, scipy.sparse.linalg

def state():
    _, key, place, *_ = np.random.get_state()
    return dict(os.environ), list(warnings.filters), np.geterr(), list(logging.root.handlers), key.sum(), place

before = state()
import fastsr
assert state() == before, "on import"
fastsr.super_resolve(fastsr.simulate(fastsr.scenes.chart((80, 80)), 2, 4).frames, 2)
assert state()[2:] == before[2:] and dict(os.environ) == before[0], "in a run"
"""

READ_ONLY = """
import os, numpy as np, fastsr
assert os.path.samefile(os.path.dirname(fastsr.__file__), "fastsr")
operator = fastsr.ImagingOperator((8, 8), 2, fastsr.Motion.from_shifts([(0, 0)]))
assert np.allclose(operator @ np.ones(256), 1)
"""


def run_quietly(script, folder, environment=None):
    (folder / "script.py").write_text(script)
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=folder, env=environment, capture_output=True, text=True, timeout=900
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_after_a_fork_and_under_spawn(tmp_path):
    run_quietly(PROCESSES, tmp_path)


def test_it_is_quiet_and_leaves_the_process_as_it_was(tmp_path):
    run_quietly(GUEST, tmp_path)


def test_an_install_where_no_cache_can_be_written(tmp_path):
    # Files in the place of the cache folders stop even a user whom permissions do not.
    package = shutil.copytree(
        Path(fastsr.__file__).parent, tmp_path / "fastsr", ignore=shutil.ignore_patterns("__pycache__")
    )
    for source in package.rglob("*.py"):
        (source.parent / "__pycache__").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(package / "__pycache__"))
    run_quietly(READ_ONLY, tmp_path, os.environ | blocked)
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_change_to_a_helper_in_another_file_reaches_the_cached_kernel(tmp_path):
    package = shutil.copytree(
        Path(fastsr.__file__).parent, tmp_path / "fastsr", ignore=shutil.ignore_patterns("__pycache__")
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    script = "import numpy as np; from fastsr.model.vectors import dot; assert dot(*np.ones((2, 1, 3))) == {}"
    run_quietly(script.format(3), tmp_path, environment)
    assert list((tmp_path / "cache").rglob("*.nbi"))
    helper = package / "kernels/simd/lanes.py"
    helper.write_text(helper.read_text().replace("builder.fadd(*parts)", "builder.fmul(*parts)"))
    run_quietly(script.format(0), tmp_path, environment)


def test_several_threads_at_once(burst, colour_burst):
    def restore(index):
        frames = (burst.frames, colour_burst.frames)[index % 2]
        return fastsr.super_resolve(frames, 4, workers=2, motion="dense" if index % 3 else "auto").image

    with ThreadPoolExecutor(4) as pool:
        for index, image in enumerate(list(pool.map(restore, range(4)))):
            assert_array_equal(image, restore(index))


@pytest.mark.parametrize("order", ["blur-first", "warp-first"])
def test_threads_share_an_operator(burst, order):
    normal = fastsr.ImagingOperator((64, 80), 4, burst.matrices, order=order).normal()
    vectors = np.random.default_rng(0).random((8, normal.shape[1]), np.float32)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(normal.matvec, vectors)), [normal @ vector for vector in vectors])


@pytest.mark.parametrize("writeable", [True, False])
@pytest.mark.parametrize("flowing", [True, False])
def test_inputs_are_never_modified(burst, writeable, flowing):
    motion = fastsr.register(burst.frames, "dense" if flowing else "affine")
    frames, masks = burst.frames.copy(), np.full(burst.frames.shape, 0.5, np.float32)
    frames[2, 5, 5] = np.nan
    lighting, start, kernel = fastsr.Lighting(np.ones(10), np.zeros(10)), burst.truth.copy(), np.ones((2, 2))
    arrays = [frames, masks, start, kernel, lighting.gains, lighting.offsets, motion.matrices]
    arrays += [motion.nodes] if flowing else []
    copies = [array.copy() for array in arrays]
    for array in arrays:
        array.flags.writeable = writeable
    for known in {"motion": motion}, {"lighting": lighting}:
        fastsr.super_resolve(frames, 2, masks=masks, x0=start, psf=kernel, **known)
    for array, copy in zip(arrays, copies, strict=True):
        assert_array_equal(array, copy)


def test_a_host_that_raises_on_floating_point_errors(burst):
    with np.errstate(divide="raise", over="raise", invalid="raise"):
        image = fastsr.super_resolve(burst.frames, 2).image
    assert_array_equal(image, fastsr.super_resolve(burst.frames, 2).image)
