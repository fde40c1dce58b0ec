"""The limits and gRPC options that clients and servers share."""

from collections.abc import Callable
from typing import Any

import grpc

from csilink.channel.cell import Cell
from csilink.v1.status import convert_rpc_error
from csilink.v1.tls import Tls

MAX_SAMPLES = 512
MAX_MESSAGE_BYTES = 8 * 2**20
ROUTING_KEY = "csilink-routing-key"
MAX_ROUTING_KEY_LENGTH = 256
ID_BYTES = 16
COMPLEX_BYTES = 8
"""The size of one complex64 value of a tensor."""
_ENVELOPE_BYTES = 2**17
"""Reserved in each message for the fields beside its tensor."""

type Metadata = tuple[tuple[str, str | bytes], ...]

_MESSAGE_LIMITS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_channelz", 0),
]
SERVER_OPTIONS = [
    *_MESSAGE_LIMITS,
    # Otherwise a second service on the same port silently takes half the calls.
    ("grpc.so_reuseport", 0),
    # Only uncompressed messages: gRPC would expand one in full before it checks the size.
    ("grpc.compression_enabled_algorithms_bitset", 1),
]
_CHANNEL_OPTIONS = [
    *_MESSAGE_LIMITS,
    # Otherwise `https_proxy` diverts the channel.
    ("grpc.enable_http_proxy", 0),
    # The client decides what to retry, so gRPC need not keep a copy of each request.
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Otherwise a new channel inherits the failures of an older one to the same address.
    ("grpc.use_local_subchannel_pool", 1),
]


class Peer:
    """A channel to one service, whose failures become csilink's errors."""

    def __init__(self, role: str, address: str, tls: Tls | None = None) -> None:
        if tls:
            self.channel = grpc.secure_channel(
                address, tls.create_channel_credentials(), _CHANNEL_OPTIONS
            )
        else:
            self.channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
        self.address = address
        self._name = f"the {role} at {address}"

    def call(
        self, method: Callable[..., Any], request: object, timeout_s: float, metadata: Metadata
    ) -> Any:
        """Call a stub's `method`, and convert a failure to csilink's error for it."""
        try:
            return method(request, timeout=timeout_s, metadata=metadata or None)
        except grpc.RpcError as error:
            raise convert_rpc_error(error, self._name) from None


def compute_max_samples(cell: Cell, column_count: int) -> int:
    """Return how many samples of a tensor `[sample, subband, port, column]` fit in one message."""
    sample_bytes = COMPLEX_BYTES * cell.subbands * cell.ports * column_count
    return min((MAX_MESSAGE_BYTES - _ENVELOPE_BYTES) // sample_bytes, MAX_SAMPLES)
