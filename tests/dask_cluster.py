"""A real Dask scheduler and two workers, each a process of its own."""

import subprocess
from contextlib import contextmanager

from distributed import Client

from support import CSILINK, find_free_port


@contextmanager
def start_dask_cluster(working_directory):
    """Yield the scheduler's address, and the worker processes."""
    address = f"tcp://127.0.0.1:{find_free_port()}"
    processes = []

    def start_process(*arguments):
        dashboard_options = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [CSILINK.with_name("dask"), *arguments, *dashboard_options]
        processes.append(
            subprocess.Popen(command, cwd=working_directory, stderr=subprocess.DEVNULL)
        )

    try:
        start_process("scheduler", "--host", address)
        for _ in range(2):
            start_process("worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny")
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()
