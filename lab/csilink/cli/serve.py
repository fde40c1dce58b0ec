"""`csilink serve`: run both services as child processes."""

from contextlib import suppress

import click

from csilink.cli import service_processes

_PORT = click.IntRange(0, 65535)


@click.command()
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--ue-grpc-port", default=50051, type=_PORT, help="For any port, 0 picks a free one.")
@click.option("--ue-http-port", default=8001, type=_PORT)
@click.option("--bs-grpc-port", default=50052, type=_PORT)
@click.option("--bs-http-port", default=8002, type=_PORT)
@click.option("--bundles", metavar="DIRECTORY", help="Bundles to load beside the shipped codecs.")
@click.option("--codec", multiple=True, metavar="FILE.py:CLASS", help="Your own class to serve.")
@click.option("--preload", multiple=True, metavar="NAME", help="A codec to load at the start.")
def serve(
    host: str | None,
    bundles: str | None,
    codec: tuple[str, ...],
    preload: tuple[str, ...],
    **ports: int,
) -> None:
    """Run both services without Docker, until Ctrl-C.

    Other options reach the services as CSILINK_* variables: see python -m csilink.ue --help.
    """

    def build_options(role: str) -> list[str]:
        values = [
            ("host", host),
            ("bundles", bundles),
            ("grpc-port", ports[f"{role}_grpc_port"]),
            ("http-port", ports[f"{role}_http_port"]),
            *(("codec", import_path) for import_path in codec),
            *(("preload", name) for name in preload),
        ]
        return [f"--{name}={value}" for name, value in values if value is not None]

    service_processes.stop_on_signals()
    with (
        suppress(KeyboardInterrupt),
        service_processes.run_services(build_options("ue"), build_options("bs")) as services,
    ):
        service_processes.print_addresses(services)
        service_processes.wait_for_exit(services)
