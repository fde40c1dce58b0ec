"""Options that both services take. Each is a flag and a `CSILINK_*` variable."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from csilink.errors import InvalidInputError
from csilink.v1.tls import Tls

Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=86400)]


def _parse_list(value: object) -> object:
    """Parse a list of strings from `a,b` or from JSON."""
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        return json.loads(value)
    return value.replace(", ", ",").split(",")


StringList = Annotated[list[str], NoDecode, BeforeValidator(_parse_list)]


class Settings(BaseSettings):
    """The options that the UE and BS services share."""

    model_config = SettingsConfigDict(
        env_prefix="CSILINK_",
        env_ignore_empty=True,
        cli_implicit_flags=True,
        cli_kebab_case=True,
        cli_hide_none_type=True,
        use_attribute_docstrings=True,
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    grpc_port: Port
    http_port: Port
    bundles: Path | None = None
    """A directory of bundles to load beside the shipped codecs."""
    codec: StringList = Field(default_factory=list)
    """Your own classes to serve, each as FILE.py:CLASS or MODULE:CLASS."""
    preload: StringList = Field(default_factory=list)
    """Codecs to load at the start. Any other loads at its first call, which is then slower."""
    stream_bytes: int = Field(64 * 2**20, ge=1)
    """The memory limit for streams, in bytes."""
    stream_age: Seconds = 300.0
    """How long an idle stream is kept, in seconds."""
    threads: int | None = Field(None, ge=1, le=256)
    """Threads for a large batch. By default, the CPUs that the container may use."""
    max_calls: int = Field(32, ge=1, le=1024)
    """Calls in flight. Any more get RESOURCE_EXHAUSTED."""
    allowed_hosts: StringList = Field(default_factory=list)
    """Host names that may reach the HTTP port, beside localhost and IP addresses."""
    tls_cert: Path | None = None
    """Serve gRPC and HTTP with TLS. The UE also presents this certificate to the BS."""
    tls_key: Path | None = None
    """The private key of that certificate."""
    tls_ca: Path | None = None
    """The authority that signs the BS's certificate, and under mutual TLS the clients'."""
    tls_mutual: bool = False
    """Serve only clients with a certificate from that authority, on both ports."""

    @property
    def tls(self) -> Tls | None:
        """The TLS files, or None if TLS is off."""
        if (self.tls_ca and not self.tls_cert) or (self.tls_mutual and not self.tls_ca):
            raise InvalidInputError("--tls-ca needs --tls-cert, and --tls-mutual needs both")
        return Tls.from_options(self.tls_ca, self.tls_cert, self.tls_key)
