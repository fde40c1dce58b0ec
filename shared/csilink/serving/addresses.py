"""A service's listening addresses, and the line that prints them when it is ready."""

import re
from dataclasses import dataclass

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def join_address(host: str, port: int) -> str:
    """Return `host:port`, with an IPv6 host in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Addresses:
    """A service's gRPC address, as `host:port`, and its HTTP base URL."""

    grpc: str
    http: str

    @staticmethod
    def for_local_client(host: str, grpc_port: int, http_port: int, *, secure: bool) -> Addresses:
        """Return the addresses at which a client on the same machine reaches the service."""
        host = _LOOPBACK_BY_WILDCARD.get(host, host)
        url = f"{'https' if secure else 'http'}://{join_address(host, http_port)}"
        return Addresses(join_address(host, grpc_port), url)

    def format_ready_line(self, role: str) -> str:
        """Return the line that a service prints when it accepts calls."""
        return f"{role} ready: gRPC {self.grpc}, dashboard {self.http}"

    @staticmethod
    def parse(line: str) -> Addresses | None:
        """Return the addresses in a line from `format_ready_line`, or None for another line."""
        match = re.search(r"ready: gRPC (\S+), dashboard (\S+)", line)
        return Addresses(*match.groups()) if match else None
