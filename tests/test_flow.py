"""Dense motion where things move by themselves, and the decision between a matrix and a flow."""

import dense
import numpy as np
import pytest
from dense import rms
from numpy.testing import assert_allclose

import fastsr
from fastsr.model.sampler import Sampler
from fastsr.solve.flow_trust import trust_at_nodes

SHAPE, MARGIN = (72, 120), 40


def crossing(shape, velocity, count, start=(36, 30), radius=16):
    """Return frames of a disc that crosses a still ground, the true flow, and each pixel's depth within the disc."""
    rng, size = np.random.default_rng(0), tuple(2 * (np.array(shape) + MARGIN))
    ground, thing = (fastsr.scenes.dead_leaves(size, rng=seed) for seed in (1, 2))
    shifts = np.vstack([(0, 0), rng.uniform(-1.5, 1.5, (count - 1, 2))])[..., None, None] + np.zeros(shape)
    moved = shifts - np.multiply.outer(np.arange(count), velocity)[..., None, None]
    depth = radius - np.linalg.norm(moved + np.indices(shape) - np.reshape(start, (2, 1, 1)), axis=1)
    behind, before = (dense.photograph(*each, MARGIN, rng=1) for each in ((ground, shifts), (thing, moved)))
    frames = behind + np.clip(depth + 0.5, 0, 1) * (before - behind)
    return frames, np.where(depth[:, None] > 0, moved, shifts), depth


@pytest.fixture(scope="module")
def disc():
    frames, flow, depth = crossing(SHAPE, (0.4, 4.3), 12)
    return frames, flow, depth, fastsr.super_resolve(frames, 2, psf=0.4, reference=0)


def test_a_thing_is_followed_to_its_edge_even_in_distant_frames(disc):
    _, flow, depth, result = disc
    errors = np.linalg.norm(result.motion.flow(SHAPE) - flow, axis=1)
    # It ends three radii from where it began, which no search from the matrix alone would reach.
    assert max(np.median(error[inside > 3]) for error, inside in zip(errors, depth, strict=True)) < 0.15
    assert np.mean(errors[(depth > 2) & (depth < 4)] < 0.5) > 0.75


def test_a_still_ground_keeps_its_matrix(disc):
    _, flow, depth, result = disc
    clear = (depth < -16) & (depth[0] < -16)
    matrices = fastsr.Motion(result.motion.matrices).flow(SHAPE)
    assert np.mean((result.motion.flow(SHAPE) == matrices).all(axis=1)[1:][clear[1:]]) > 0.7
    assert rms((matrices - flow).swapaxes(0, 1)[:, clear]) < 0.02


def test_tiles_agree_around_a_moving_thing(disc):
    frames, _, _, whole = disc
    tiled = fastsr.super_resolve(frames, 2, psf=0.4, reference=0, tile=80)
    assert tiled.tiles > 4
    assert rms(tiled.image - whole.image) < 0.2


def test_a_fine_flow_is_repeated_from_its_file(disc, tmp_path):
    frames, _, _, first = disc
    first.motion.save(tmp_path / "motion.npz")
    given = {"motion": fastsr.Motion.load(tmp_path / "motion.npz"), "lighting": first.lighting, **first.settings}
    assert_allclose(fastsr.super_resolve(frames, 2, reference=0, **given).image, first.image, atol=0.05)


def test_a_smooth_warp_gets_few_nodes(disc):
    rng, scene = np.random.default_rng(0), fastsr.scenes.dead_leaves((224, 320), rng=1)
    flow = 0.5 * np.sin(np.indices(SHAPE)[0] / 20 + rng.uniform(0, 7, (8, 2, 1, 1)))
    motion = fastsr.register(dense.photograph(scene, flow - flow[0], MARGIN, rng=1))
    assert motion.model == "dense"
    assert motion.spacing >= 4 * disc[3].motion.spacing


def test_the_moire_of_a_fence_on_a_mosaic_is_not_taken_for_motion():
    scene = np.dstack([fastsr.scenes.dead_leaves((256, 256), rng=1)] * 3)
    scene[90:170] = (140 + 70 * np.sin(2 * np.pi * np.cumsum(1 / np.linspace(7, 3, 256))))[:, None]
    frames = fastsr.simulate(scene, 2, 12, psf=0.35, motion="translation", margin=8).frames
    assert not fastsr.register(dense.mosaic(frames, "RGGB"), bayer="RGGB").dense


def test_a_flow_on_large_frames_is_finer_than_their_thumbnails():
    shape = (768, 864)
    ground = np.kron(fastsr.scenes.dead_leaves((384, 432), rng=1), np.ones((2, 2)))
    frames = np.array([ground + np.random.default_rng(0).normal(0, 20, shape)] * 2)
    for top in range(40, 700, 80):  # bars that are less than three nodes of a thumbnail wide
        frames[1, top : top + 16] = np.roll(frames[0, top : top + 16], 3, axis=1)
    flow = fastsr.register(frames, "dense", refine=False).flow(shape)[1, 1, :, 40:-40]
    # Thumbnails alone leave errors of over half a pixel.
    assert np.median(np.abs(flow[44:700:80] + 3)) < 0.4
    assert np.median(np.abs(flow[28:700:80])) < 0.3


def test_a_flow_that_turns_is_trusted_and_one_that_tears_is_not():
    rows, columns = np.indices((20, 20), np.float32)
    turning, tearing = trust_at_nodes(np.array([[columns, -rows], [0 * rows, 2.0 * (columns > 9)]], np.float32), 2)
    assert_allclose(turning[5:-5, 5:-5], 1, atol=1e-5)
    assert_allclose(tearing[:, :4], 1)
    assert tearing[:, 9:11].max() < 0.2


def test_values_on_windows_of_nodes_come_back_at_the_pixels_of_the_views():
    nodes = np.random.default_rng(0).normal(size=(2, 2, 11, 16)).astype(np.float32)
    motion, origins = fastsr.Motion(np.tile(np.eye(3), (2, 1, 1)), nodes, 4), np.array([(0, 38), (23, 6)])
    sampler = Sampler(motion, (6, 8), (41, 61), np.eye(3), frames=np.array([1, 0]), origins=origins, step=3)
    windows, corners = sampler.node_windows(2)
    flow = motion.flow((41, 61))[:, 1]
    expected = [flow[1, 0:18:3, 38:62:3], flow[0, 23:41:3, 6:30:3]]
    assert_allclose(sampler.from_nodes(np.ascontiguousarray(windows[:, 1]), corners), expected, atol=1e-4)


def test_the_reach_of_a_flow_is_that_within_each_window():
    nodes = np.zeros((2, 2, 9, 9), np.float32)
    nodes[1, 0, 7, 7], nodes[1, 1, 1, 1] = -30, 2
    motion, frames = fastsr.Motion(np.tile(np.eye(3), (2, 1, 1)), nodes, 4), np.array([1])
    windows = np.array([[[(-5, -5), (10, 10)], [(12, 12), (20, 20)], [(20, 20), (25, 25)]]])
    assert motion.flow_reach(frames, windows).tolist() == [[2, 0, 30]]
    assert motion.flow_reach(frames).tolist() == [[30]]


def test_a_passer_by_and_hot_pixels_call_for_no_flow(burst):
    frames = burst.frames.copy()
    for index, frame in enumerate(frames[1:]):
        frame[24:38, 7 * index : 7 * index + 14] = burst.frames[0, -14:, :14].T
    frames[np.random.default_rng(0).random(frames.shape) < 0.002] = 255
    assert not fastsr.register(frames).dense


def test_a_smooth_flow_is_not_left_at_the_resolution_of_its_thumbnail():
    burst = fastsr.simulate(fastsr.scenes.dead_leaves((840, 840)), 2, 3, motion="homography", margin=8)
    shape = burst.frames.shape[1:]
    errors = fastsr.register(burst.frames, "dense", refine=False).flow(shape) - fastsr.Motion(burst.matrices).flow(
        shape
    )
    assert rms(errors[1:, :, 4:-4, 4:-4]) < 0.04
