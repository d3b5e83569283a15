import threading

import numpy as np
import pytest
from dense import about_centre
from numpy.testing import assert_array_equal

import fastsr
from fastsr.core import parallel

PLENTY = 1e12  # of work, so that every loop is split


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("count", [0, 1, 3, 100])
def test_each_index_is_visited_once(count, workers):
    visited = []
    with parallel.using(workers):
        parallel.run(lambda start, stop: visited.extend(range(start, stop)), count, PLENTY)
    assert sorted(visited) == list(range(count))


def test_pieces_run_at_the_same_time():
    barrier, threads = threading.Barrier(3, timeout=30), set()

    def meet(start, stop):
        barrier.wait()
        threads.add(threading.get_ident())

    with parallel.using(3):
        parallel.run(meet, 3, PLENTY)
    assert len(threads) == 3


def test_an_error_reaches_the_caller_and_the_pool_goes_on():
    visited = []
    with parallel.using(3):
        with pytest.raises(ZeroDivisionError):
            parallel.each(lambda index: 1 / (index - 5), 6, PLENTY)
        parallel.each(visited.append, 6, PLENTY)
    assert sorted(visited) == list(range(6))


def test_nested_loops_finish():
    visited = []

    def outer(start, stop):
        with parallel.using(4):
            parallel.each(visited.append, 4, PLENTY)

    with parallel.using(4):
        parallel.run(outer, 4, PLENTY)
    assert len(visited) == 16


def test_the_worker_count_is_scoped():
    default = parallel.worker_count()
    with parallel.using(7):
        with parallel.using(None):
            assert parallel.worker_count() == 7
        with parallel.using(-1):
            assert parallel.worker_count() == default
    assert parallel.worker_count() == default


def assert_same_bits(compute):
    answers = []
    for workers in 1, 2, 5:
        with parallel.using(workers):
            answers.append(compute())
    for answer in answers[1:]:
        for found, expected in zip(answer, answers[0], strict=True):
            assert_array_equal(found, expected)


@pytest.mark.parametrize("order", ["blur-first", "warp-first"])
@pytest.mark.parametrize("flowing", [False, True])
def test_the_operator_gives_the_same_bits(order, flowing):
    shape, rng = (301, 333), np.random.default_rng(0)
    motion = fastsr.Motion.from_matrices([about_centre(shape, (k, 0.3), 35 * k, tilt=2e-4) for k in range(3)])
    motion = fastsr.Motion.from_flow(rng.normal(0, 2, (3, 2, *shape))) if flowing else motion
    operator = fastsr.ImagingOperator(shape, 2, motion, order=order)
    x, y = rng.random(operator.shape[1]), rng.random(operator.shape[0])
    assert_same_bits(lambda: (operator @ x, operator.T @ y, operator.normal(y) @ x))


@pytest.mark.parametrize("prior", [fastsr.priors.HuberBlend(1, 0.2, 0.5, 0.1), fastsr.priors.TotalVariation(1, 0.1)])
def test_a_prior_gives_the_same_bits(prior):
    image = np.random.default_rng(0).random((801, 777), np.float32)
    assert_same_bits(lambda: prior.evaluate(image))


@pytest.fixture(scope="module")
def large_frames():
    return fastsr.simulate(fastsr.scenes.dead_leaves((310, 330)), 1, 5, psf=0.8).frames


@pytest.mark.parametrize("options", [{}, {"motion": "dense"}, {"bayer": "RGGB"}, {"tile": 200}], ids=str)
def test_the_whole_run_gives_the_same_bits(large_frames, options):
    def compute():
        result = fastsr.super_resolve(large_frames, 2, **options)
        return result.image, result.motion.matrices, result.costs, result.trust

    assert_same_bits(compute)
