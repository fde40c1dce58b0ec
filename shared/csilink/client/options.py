"""The command-line options of any command that connects to the services."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

from csilink.client.link import DEFAULT_BS, DEFAULT_UE, Link, connect
from csilink.v1.tls import Tls

_TLS_OPTION_HELP = {
    "ca": "Connect with TLS, and trust this authority.",
    "cert": "This client's certificate, for mutual TLS.",
    "key": "The private key of that certificate.",
}


@dataclass(frozen=True)
class Services:
    """The gRPC addresses of the UE and the BS, and the TLS files for both."""

    ue: str
    bs: str
    tls: Tls | None

    def connect(self) -> Link:
        """Open a `Link` to both services."""
        return connect(self.ue, self.bs, tls=self.tls)


def service_addresses(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--ue`, `--bs` and `--tls-*` to a click command, as its one argument `services`."""

    @wraps(command)
    def call_with_services(*arguments: Any, ue: str, bs: str, **other_options: Any) -> None:
        tls = Tls.from_options(*(other_options.pop(f"tls_{name}") for name in _TLS_OPTION_HELP))
        command(*arguments, services=Services(ue=ue, bs=bs, tls=tls), **other_options)

    options = [
        click.option(
            f"--{role.lower()}",
            default=default,
            envvar=f"CSILINK_{role}",
            metavar="HOST:PORT",
            show_default=True,
            help=f"The {role}'s gRPC address.",
        )
        for role, default in (("UE", DEFAULT_UE), ("BS", DEFAULT_BS))
    ]
    file_type = click.Path(exists=True, dir_okay=False, path_type=Path)
    options += [
        click.option(
            f"--tls-{name}", type=file_type, envvar=f"CSILINK_TLS_{name.upper()}", help=help_text
        )
        for name, help_text in _TLS_OPTION_HELP.items()
    ]
    decorated: Callable[..., None] = call_with_services
    for option in reversed(options):
        decorated = option(decorated)
    return decorated
