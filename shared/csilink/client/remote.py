"""The client of one service: its calls, with retries, and the descriptions of its codecs."""

import os
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from time import monotonic
from typing import Any

import grpc
import tenacity
from cachetools import LRUCache

from csilink.channel.cell import Cell
from csilink.channel.layers import Rank
from csilink.codecs.results import CodecInfo
from csilink.errors import CapacityError, CsilinkError, InvalidInputError, OverloadedError
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.transport import Metadata, Peer

_MAX_BACKOFF_S = 0.25
_CLEANUP_TIMEOUT_S = 1.0


def retry_call[T](
    call: Callable[[], T],
    is_retryable: Callable[[BaseException], bool],
    deadline: float,
    max_retries: int = 1000,
) -> T:
    """Run `call` again after a retryable error, but never past the deadline."""
    try:
        # The first attempt is outside the policy, which would add a tenth to a small call's time.
        return call()
    except CsilinkError as error:
        if not is_retryable(error) or deadline - monotonic() < _MAX_BACKOFF_S:
            raise
    policy = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_retryable),
        wait=tenacity.wait_random_exponential(multiplier=0.01, max=_MAX_BACKOFF_S),
        # Stop a little early, so that the caller gets the cause and not a missed deadline.
        stop=tenacity.stop_before_delay(deadline - monotonic() - _MAX_BACKOFF_S)
        | tenacity.stop_after_attempt(max_retries),
        reraise=True,
    )
    return policy(call)


class ServiceClient:
    """A thread-safe client of the UE service or the BS service.

    Attributes:
        info_revision: The number of times that a codec's description was found to have changed.
    """

    def __init__(
        self,
        peer: Peer,
        create_stub: Callable[[grpc.Channel], Any],
        metadata: Metadata,
        timeout_s: float,
    ) -> None:
        self._peer = peer
        self._stub = create_stub(peer.channel)
        self._metadata = metadata
        self._timeout_s = timeout_s
        self._process_id = os.getpid()
        self._infos = LRUCache[tuple[str, Cell | None, Rank], CodecInfo](256)
        self._infos_lock = Lock()
        self.info_revision = 0

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that connected."""
        return os.getpid() != self._process_id

    def close(self) -> None:
        """Close the gRPC channel."""
        self._peer.channel.close()

    def compute_deadline(self) -> float:
        """Return the `monotonic` time at which a call that starts now times out."""
        return monotonic() + self._timeout_s

    def call(self, method: str, request: object, deadline: float | None = None) -> Any:
        """Call an RPC by name, and retry until `deadline` while the service is overloaded."""
        if self.is_inherited:
            raise CsilinkError(
                "this link was inherited through fork, which gRPC does not support: call connect "
                "in the child process, and start that with spawn or forkserver"
            )
        stub_method = getattr(self._stub, method)
        deadline = deadline or self.compute_deadline()
        return retry_call(
            lambda: self._peer.call(stub_method, request, deadline - monotonic(), self._metadata),
            _is_busy,
            deadline,
        )

    def call_for_cleanup(self, method: str, request: object) -> bool:
        """Ask the service to free state that would expire anyway, and return whether it did."""
        with suppress(CsilinkError):
            self.call(method, request, monotonic() + _CLEANUP_TIMEOUT_S)
            return True
        return False

    def get_info(self, name: str, cell: Cell | None, rank: Rank) -> CodecInfo:
        """Return a codec's description, which is fetched once."""
        with self._infos_lock:
            info = self._infos.get((name, cell, rank))
        return info or self._fetch_info(name, cell, rank)

    def refresh_info(self, name: str, cell: Cell, rank: Rank) -> None:
        """Fetch a cached description again, as the service may have other weights by now."""
        with self._infos_lock:
            cached_info = self._infos.get((name, cell, rank))
            self._infos.pop((name, None, 1), None)
        with suppress(CsilinkError):
            if cached_info and self._fetch_info(name, cell, rank) != cached_info:
                self.info_revision += 1

    def _fetch_info(self, name: str, cell: Cell | None, rank: Rank) -> CodecInfo:
        if not name:
            raise InvalidInputError("codec must be a codec's name, got an empty string")
        wire_cell = convert.serialize_cell(cell) if cell else None
        request = pb.DescribeRequest(codec=name, cell=wire_cell, **convert.serialize_rank(rank))
        info = convert.deserialize_info(self.call("Describe", request).codecs[0], rank)
        with self._infos_lock:
            self._infos[name, cell, rank] = info
        return info


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, OverloadedError) and not isinstance(error, CapacityError)
