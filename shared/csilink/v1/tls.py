"""TLS for both gRPC hops and the HTTP ports."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from csilink.errors import InvalidInputError


@dataclass(frozen=True)
class Tls:
    """The PEM files of a TLS client or server.

    Attributes:
        ca: The authority that signs the peer's certificate. By default, gRPC's public roots.
        cert: A server's own certificate, or a client's under mutual TLS.
        key: The private key of `cert`.
    """

    ca: Path | str | None = None
    cert: Path | str | None = None
    key: Path | str | None = None

    def __post_init__(self) -> None:
        """Validate the files now, as gRPC would only report that it cannot bind or connect."""
        if bool(self.cert) != bool(self.key):
            raise InvalidInputError(
                f"TLS cert and key must be given together, got cert={self.cert}, key={self.key}"
            )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            files = ", ".join(str(file) for file in (self.ca, self.cert, self.key) if file)
            raise InvalidInputError(f"cannot use the TLS files {files}: {error}") from error

    @staticmethod
    def from_options(ca: Path | None, cert: Path | None, key: Path | None) -> Tls | None:
        """Return the files, or None if none is given, which leaves TLS off."""
        return Tls(ca, cert, key) if ca or cert or key else None

    def create_channel_credentials(self) -> grpc.ChannelCredentials:
        """Return the credentials of a gRPC client."""
        return grpc.ssl_channel_credentials(
            root_certificates=_read_pem(self.ca),
            private_key=_read_pem(self.key),
            certificate_chain=_read_pem(self.cert),
        )

    def create_server_credentials(self, *, mutual: bool) -> grpc.ServerCredentials:
        """Return the credentials of a gRPC server. With `mutual`, clients need a certificate."""
        return grpc.ssl_server_credentials(
            private_key_certificate_chain_pairs=[
                (_read_pem(self.key) or b"", _read_pem(self.cert) or b"")
            ],
            root_certificates=_read_pem(self.ca) if mutual else None,
            require_client_auth=mutual,
        )


def _read_pem(file: Path | str | None) -> bytes | None:
    return Path(file).read_bytes() if file else None
