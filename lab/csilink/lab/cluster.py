"""Running independent jobs in this process, on local worker processes or on a Dask cluster."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from threading import Thread

from csilink.errors import CsilinkError, InvalidInputError


@dataclass(frozen=True)
class Pool:
    """A set of workers that run jobs.

    Attributes:
        executor: None runs the jobs in this process.
        count_workers: Returns the current number of workers, which changes on a cluster.
    """

    executor: Executor | None = None
    count_workers: Callable[[], int] = lambda: 1

    def map[Job, Result](
        self, function: Callable[[Job], Result], jobs: Iterable[Job], jobs_per_worker: int = 2
    ) -> Iterator[Result]:
        """Yield `function(job)` for each job, in order, reading `jobs` lazily.

        The function, its jobs and its results must be picklable. A cluster runs a job again if its
        worker dies, so a job must carry its own seed and be safe to repeat.

        Args:
            jobs_per_worker: Bounds the jobs that are submitted and not yet yielded.
        """
        if self.executor is None:
            yield from map(function, jobs)
            return
        # A cluster's workers may join after the first job, so each change resizes the buffer.
        for worker_count, group in groupby(jobs, key=lambda _: self.count_workers()):
            buffer_size = jobs_per_worker * max(worker_count, 1)
            # Dask's executor overrides `map` with one that has no `buffersize`.
            yield from Executor.map(self.executor, function, group, buffersize=buffer_size)


def open_pool(worker_count: int = 1, cluster: str | None = None) -> AbstractContextManager[Pool]:
    """Return a pool of `worker_count` local workers, or that of the Dask scheduler at `cluster`.

    Neither opens a listening socket: local workers communicate over pipes.
    """
    if cluster:
        return _connect_cluster(cluster)
    if worker_count == 1:
        return nullcontext(Pool())
    return _start_processes(worker_count)


@contextmanager
def _start_processes(worker_count: int) -> Iterator[Pool]:
    """Yield a pool of local processes. An exception terminates them and their running jobs."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(worker_count, context, _initialise_worker) as executor:
        try:
            yield Pool(executor, lambda: worker_count)
        except BrokenExecutor as error:
            raise CsilinkError(
                f"a worker was killed; check that there is memory for {worker_count} workers"
            ) from error
        except BaseException:
            executor.terminate_workers()
            raise


@contextmanager
def _connect_cluster(address: str) -> Iterator[Pool]:
    """Yield a pool of the workers of the Dask scheduler at `address`."""
    from distributed import Client, KilledWorker
    from distributed.comm import get_address_host_port

    try:
        # Validate first: a client that rejects its address hangs when it is garbage-collected.
        get_address_host_port(address)
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidInputError(
            f"cannot connect to a Dask scheduler at {address}: {error}"
        ) from error
    with client:
        try:
            yield Pool(client.get_executor(pure=False), lambda: sum(client.nthreads().values()))
        except KilledWorker as error:
            raise CsilinkError(
                "one job killed several workers; check that each has enough memory"
            ) from error


def _initialise_worker() -> None:
    """Make this worker exit with its parent process, and without a traceback on Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)
