"""Running the UE and BS services as child processes."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import click

from csilink.errors import UnavailableError
from csilink.serving.addresses import Addresses

FREE_PORTS = ("--grpc-port", "0", "--http-port", "0")
_STOP_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.2


@dataclass(frozen=True)
class ServiceProcess:
    """A running service: its role ("UE" or "BS"), its process and the addresses it listens on."""

    role: str
    process: subprocess.Popen[str]
    addresses: Addresses


@contextmanager
def run_service(role: str, options: Sequence[str]) -> Iterator[ServiceProcess]:
    """Run `python -m csilink.<role>` within the block, which starts once the service is ready."""
    command = [sys.executable, "-P", "-m", f"csilink.{role.lower()}", *options]
    # As in the images: glibc would otherwise keep freed memory for each thread apart.
    environment = {"MALLOC_ARENA_MAX": "1", **os.environ}
    # In its own session it does not see Ctrl-C, so the services stop in order.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True, env=environment
    ) as process:
        try:
            assert process.stdout is not None
            addresses = Addresses.parse(process.stdout.readline())
            if addresses is None:
                raise UnavailableError(f"the {role} service did not start")
            yield ServiceProcess(role=role, process=process, addresses=addresses)
        finally:
            process.terminate()
            try:
                process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def run_services(
    ue_options: Sequence[str] = FREE_PORTS, bs_options: Sequence[str] = FREE_PORTS
) -> Iterator[tuple[ServiceProcess, ServiceProcess]]:
    """Run the UE and the BS. The UE stops first, so that its last calls still reach the BS."""
    with (
        run_service("BS", bs_options) as bs,
        run_service("UE", [*ue_options, "--bs", bs.addresses.grpc]) as ue,
    ):
        yield ue, bs


def stop_on_signals() -> None:
    """Make SIGTERM and a closed terminal unwind the command as Ctrl-C does."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)


def print_addresses(services: Sequence[ServiceProcess]) -> None:
    """Print the addresses that each service listens on."""
    for service in services:
        click.echo(service.addresses.format_ready_line(service.role))


def wait_for_exit(services: Sequence[ServiceProcess]) -> None:
    """Block until a service exits, and then raise `UnavailableError`."""
    while True:
        for service in services:
            exit_code = service.process.poll()
            if exit_code is not None:
                raise UnavailableError(f"the {service.role} service ended with status {exit_code}")
        time.sleep(_POLL_INTERVAL_S)
