import pickle

import dense
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastsr import ImagingOperator, Motion

SHAPE = (7, 9)
MATRICES = np.array([np.eye(3), dense.about_centre(SHAPE, (1, -2), 20, 1.1, 0.1, 0.01)])


def test_shifts_are_row_and_column_and_matrices_act_on_x_and_y():
    motion = Motion.from_shifts([(1, 2)])
    assert_array_equal(motion.matrices[0] @ (10, 20, 1), (12, 21, 1))
    assert_array_equal(motion.apply([(20, 10)]), [[[21, 12]]])


def test_motion_takes_a_point_of_the_frame_to_the_reference():
    image = np.arange(63.0).reshape(SHAPE)
    frame = (ImagingOperator(SHAPE, 1, Motion.from_shifts([(1, 2)]), 0) @ image.ravel()).reshape(SHAPE)
    assert_allclose(frame, np.pad(image[1:, 2:], ((0, 1), (0, 2))), atol=1e-4)


def test_the_flow_of_matrices():
    assert_allclose(Motion.from_matrices(MATRICES).flow(SHAPE), dense.flows(MATRICES, SHAPE), atol=1e-12)


def test_matrices_may_be_scaled_or_affine():
    assert_allclose(Motion.from_matrices(-3 * MATRICES).matrices, MATRICES)
    assert_array_equal(Motion.from_matrices([[[1, 0, 5], [0, 1, 6]]]).matrices, Motion.from_shifts([(6, 5)]).matrices)


@pytest.mark.parametrize("axis", [1, 3])
def test_flow_comes_back_from_either_layout(axis):
    flow = np.random.default_rng(0).normal(5, 2, (3, 2, *SHAPE))
    assert_allclose(Motion.from_flow(np.moveaxis(flow, 1, axis)).flow(SHAPE), flow, atol=1e-5)


def test_the_operator_interpolates_sparse_nodes_as_flow_does():
    nodes = np.random.default_rng(0).normal(0, 0.5, (2, 2, 3, 3)).astype(np.float32)
    motion, x = Motion(MATRICES, nodes, spacing=4), np.random.default_rng(1).random(14 * 18)
    sparse, full = (
        ImagingOperator(SHAPE, 2, each, order="blur-first") @ x
        for each in (motion, Motion.from_flow(motion.flow(SHAPE)))
    )
    assert_allclose(sparse, full, atol=1e-5)


def test_motion_does_not_follow_later_changes_of_its_source():
    source = MATRICES.copy()
    motion = Motion.from_matrices(source)
    source[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(motion)).matrices, MATRICES)


@pytest.mark.parametrize(
    ("frames", "lost"), [([2, 0], 0), ([0, -1], 1), ([True, False, True], 1), (slice(1, None), 1)], ids=str
)
def test_selecting_renumbers_the_failures(frames, lost):
    motion = Motion(Motion.from_shifts([(0, 0), (1, 1), (2, 2)]).matrices, failures={2: "lost"})
    chosen = motion.select(frames)
    assert chosen.failures == {lost: "lost"}
    assert_array_equal(chosen.matrices, motion.matrices[frames])
