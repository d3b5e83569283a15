import threading

import numpy as np
import psutil
import pytest
from dense import about_centre
from numpy.testing import assert_array_equal

import fastsr
from fastsr.core import parallel, resources
from fastsr.estimation.bayes.uncertainty import Uncertainty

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


@pytest.mark.parametrize("workers", [2, 4])
def test_two_actions_run_at_the_same_time_and_share_the_threads(workers):
    meeting = threading.Barrier(2, timeout=20)

    def action(name):
        meeting.wait()
        return name, parallel.worker_count()

    with parallel.using(workers):
        found = parallel.both(lambda: action("first"), lambda: action("second"))
    assert found == (("first", workers // 2), ("second", workers // 2))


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


def test_work_on_other_threads_ends_at_its_next_loop_once_it_is_cancelled():
    cancelled, visited = threading.Event(), []
    with parallel.cancellable(cancelled):
        parallel.each(visited.append, 1, 0)
        cancelled.set()
        with pytest.raises(parallel.Interrupted):
            parallel.each(visited.append, 1, 0)
    parallel.each(visited.append, 1, 0)
    assert visited == [0, 0]


def test_an_interrupted_run_does_not_wait_for_the_samples_of_its_tiles(burst, monkeypatch):
    drawing, drawn, sample = threading.Event(), [], Uncertainty.sample

    def counted(self, index):
        drawing.set()
        drawn.append(index)
        return sample(self, index)

    def interrupted(futures):
        assert drawing.wait(300)
        raise KeyboardInterrupt

    monkeypatch.setattr(Uncertainty, "sample", counted)
    monkeypatch.setattr("fastsr.tiling.executors.as_completed", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fastsr.super_resolve(burst.frames, 2, tile=80, samples=200)
    assert max(drawn) < 199


@pytest.mark.parametrize(
    ("groups", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": "1000000"}, 2, 10**6),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, None),
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/memory.max": "500", "pod/box/memory.max": "900"}, 1, 500),
        (
            "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "7"},
            3,
            7,
        ),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64, None),
        (None, {}, 64, None),
    ],
    ids=["version 2", "no limits", "nested", "version 1", "no quota", "not Linux"],
)
def test_the_limits_of_a_container_are_respected(tmp_path, monkeypatch, groups, files, cores, memory):
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 64)
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert resources.cores(tmp_path) == cores
    assert resources.memory(tmp_path) == (memory or psutil.virtual_memory().total)
