import os
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import psutil
import pytest

from csilink.errors import CsilinkError
from csilink.lab.cluster import Pool, open_pool
from dask_cluster import start_dask_cluster


def list_worker_processes():
    children = psutil.Process().children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


def test_local_pool_preserves_order_reads_jobs_lazily_and_opens_no_socket():
    with open_pool(2) as pool:
        assert list(islice(pool.map(str, count()), 20)) == list(map(str, range(20)))
        workers = list_worker_processes()
        assert len(workers) == 2
        assert not any(worker.net_connections() for worker in workers)
    assert not any(worker.is_running() for worker in workers)


def test_map_submits_more_jobs_after_workers_join():
    worker_count = 0
    jobs = iter(range(100))
    with ThreadPoolExecutor(1) as executor:
        results = Pool(executor, lambda: worker_count).map(str, jobs)
        assert next(results) == "0"
        worker_count = 10
        assert list(islice(results, 4)) == ["1", "2", "3", "4"]
    assert 20 < next(jobs) < 30


def test_local_pool_raises_the_error_of_a_job_and_reports_a_killed_worker():
    with pytest.raises(CsilinkError, match="a worker was killed"), open_pool(2) as pool:  # noqa: PT012
        with pytest.raises(ValueError, match="invalid literal"):
            list(pool.map(int, ["1", "x"]))
        list(pool.map(os._exit, [1]))


def test_local_pool_terminates_running_jobs_on_an_exception():
    with pytest.raises(KeyboardInterrupt), open_pool(2) as pool:  # noqa: PT012
        next(pool.map(time.sleep, [0, 120, 120]))
        workers = list_worker_processes()
        start_s = time.monotonic()
        raise KeyboardInterrupt
    _, running = psutil.wait_procs(workers, timeout=30)
    assert not running
    assert time.monotonic() - start_s < 60


def test_cluster_reruns_the_jobs_of_a_killed_worker(tmp_path):
    with start_dask_cluster(tmp_path) as (address, workers), open_pool(cluster=address) as pool:
        results = []
        for result in pool.map(str, range(30)):
            results.append(result)
            if result == "5":
                workers[0].kill()
    assert results == list(map(str, range(30)))


@pytest.mark.parametrize("address", ["nonsense://127.0.0.1:1", "127.0.0.1"])
def test_open_pool_rejects_a_malformed_address(address):
    with pytest.raises(ValueError, match="cannot connect to a Dask"), open_pool(cluster=address):
        pass
