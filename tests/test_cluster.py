import logging
import platform

import dask.array
import distributed
import numpy as np
import psutil
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import fastsr
from fastsr import super_resolve
from fastsr.core import heap


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def expected(burst):
    return super_resolve(burst.frames, 2, tile=32, return_weights=True)


def test_a_cluster_gives_the_same_bits(client, burst, expected):
    result = super_resolve(burst.frames, 2, tile=32, return_weights=True, client=client)
    for name in "image", "weights", "costs", "trust":
        assert_array_equal(getattr(result, name), getattr(expected, name))


def test_a_dask_array_is_read_on_the_workers(client, burst):
    image = super_resolve(dask.array.from_array(burst.frames, (1, 64, 80)), 2, client=client).image
    assert_array_equal(image, super_resolve(burst.frames, 2).image)


def test_pixels_do_not_pass_through_the_client(client, burst, tmp_path, monkeypatch):
    frames = zarr.create_array(tmp_path / "in.zarr", data=burst.frames, chunks=(1, 64, 80))
    out = zarr.create_array(tmp_path / "out.zarr", shape=(128, 160), dtype="f4", chunks=(64, 80))
    touched, written, read, write = [], [], zarr.Array.__getitem__, zarr.Array.__setitem__
    # The workers are other processes, which these patches do not reach.
    monkeypatch.setattr(
        zarr.Array, "__getitem__", lambda *arguments: touched.append(arguments[0] is frames) or read(*arguments)
    )
    monkeypatch.setattr(
        zarr.Array, "__setitem__", lambda *arguments: written.append(arguments[2].size) or write(*arguments)
    )
    super_resolve(frames, 2, out=out, tile=80, client=client)
    reads = sum(touched)
    assert_array_equal(out[:], super_resolve(burst.frames, 2, tile=80).image)
    assert written == [1]  # the token that tells which workers reach the array
    assert reads <= 1  # one window gives the levels of the frames


def test_tiles_that_share_a_chunk_are_written_by_the_client(client, burst, tmp_path, monkeypatch):
    out = zarr.create_array(tmp_path / "out.zarr", shape=(320, 400), dtype="f4", chunks=(320, 400))
    written, write = [], zarr.Array.__setitem__
    monkeypatch.setattr(
        zarr.Array, "__setitem__", lambda *arguments: written.append(arguments[2].size) or write(*arguments)
    )
    result = super_resolve(burst.frames, 5, out=out, tile=200, memory=1e7, client=client)
    assert (len(written), sum(written)) == (result.tiles, out.size) == (4, 320 * 400)


def test_workers_write_to_a_store(client, burst, tmp_path):
    with fastsr.io.create(tmp_path / "out.npy", (320, 400), dtype=np.float32) as store:
        assert super_resolve(burst.frames, 5, out=store, tile=256, client=client).tiles == 4
    assert_allclose(np.load(tmp_path / "out.npy"), super_resolve(burst.frames, 5, tile=256).image, atol=1)


@pytest.mark.parametrize("where", ["memory", "a folder of the client's own"])
def test_an_array_that_workers_cannot_reach_is_filled(client, burst, expected, where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers stay in theirs, where the same relative path names nothing
    out = zarr.create_array({} if where == "memory" else "out.zarr", shape=(128, 160), dtype="f4", chunks=(32, 32))
    assert_array_equal(super_resolve(burst.frames, 2, out=out, tile=32, client=client).image[:], expected.image)


def test_frames_that_workers_cannot_reach_are_refused(client, burst, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = zarr.create_array("in.zarr", data=burst.frames, chunks=(1, 64, 80))
    with pytest.raises(ValueError, match="does not reach the frames"):
        super_resolve(frames, 2, client=client)


def test_cancelling(client, burst):
    with pytest.raises(fastsr.Cancelled):
        super_resolve(burst.frames, 2, tile=32, client=client, progress=lambda state: True)


def test_a_worker_killed_in_mid_run(client, burst, expected):
    killed = []

    def kill(state):
        if state.iteration == 1:
            killed.append(next(iter(client.cluster.workers.values())).pid)
            psutil.Process(killed[0]).kill()

    result = super_resolve(burst.frames, 2, tile=32, client=client, progress=kill)
    assert len(killed) == 1
    assert_array_equal(result.image, expected.image)
    client.wait_for_workers(2, timeout=120)  # its replacement must be up before the cluster can close cleanly


def test_losing_every_worker_is_a_clear_error(client, burst):
    def kill(state):
        if state.iteration == 1:
            for worker in client.cluster.workers.values():
                psutil.Process(worker.pid).kill()

    with pytest.raises(ConnectionError, match="lost its workers"):
        super_resolve(burst.frames, 2, tile=16, client=client, progress=kill)
    client.wait_for_workers(2, timeout=120)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the heap is glibc's")
def test_a_worker_reuses_its_heap_while_a_burst_lives_and_no_longer(client):
    def faults():
        import resource

        def of_arrays():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(50):
                np.ones(2**18)
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        heap.keep_for(owner := np.empty(1))
        kept = of_arrays()
        del owner
        return kept, of_arrays()

    client.restart()  # which forgets the bursts of other tests
    kept, released = client.submit(faults).result()
    assert kept < released / 5
