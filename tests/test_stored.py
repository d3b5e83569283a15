"""Files that a release wrote. They must open for ever: add to them, and never write them again."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastsr import Motion
from fastsr.priors import Learned

STORED = Path(__file__).with_name("stored")


def test_motion_1_of_matrices():
    motion = Motion.load(STORED / "motion-1-matrices.npz")
    expected = np.array([np.eye(3), [[1.01, 0.02, 1 / 3], [-0.03, 0.99, -2], [1e-4, -2e-4, 1]]])
    assert_array_equal(motion.matrices, expected, strict=True)
    assert (motion.nodes, motion.spacing, motion.model, motion.failures) == (None, 1, "homography", {})


def test_motion_1_with_nodes_and_failures():
    motion = Motion.load(STORED / "motion-1-dense.npz")
    assert_array_equal(motion.matrices, Motion.from_shifts([(0, 0), (0.5, 2), (0, 0)]).matrices, strict=True)
    assert_array_equal(motion.nodes, np.arange(24, dtype=np.float32).reshape(3, 2, 2, 2) / 8, strict=True)
    assert (motion.spacing, motion.model, motion.failures) == (16, "dense", {2: "it shows another scene"})
    # What the numbers mean is part of the format: the last node of frame 0 moves pixel (16, 16).
    assert_allclose(motion.flow((17, 17))[0, :, 16, 16], (3 / 8, 7 / 8))


def test_prior_1():
    model = Learned.load(STORED / "prior-1.json").model
    filters = np.zeros((2, 5, 5))
    filters[0, 0, :2], filters[1, :3, 0] = (1, -1), (0.5, -1, 0.5)
    assert list(model.banks) == [2, 4]
    for scale, experts in model.banks.items():
        assert_array_equal(experts.filters, filters)
        assert_allclose(experts.knots / scale, [[0.5, 2], [1, 4]])
        assert_allclose(experts.heights * scale, [[1, -0.25], [0.75, 0.5]])
        assert_allclose(experts.exponents / scale, [[0.1, 0.2], [0.3, 0.4]])
    prior = Learned(weight=0.7, threshold=0.4, stiffness=0, scale=2, model=model)
    assert prior.evaluate(np.arange(30.0).reshape(5, 6) ** 2 % 7)[0] == pytest.approx(6.780046875)  # as in the release
