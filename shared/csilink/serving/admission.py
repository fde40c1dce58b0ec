"""Admission control, which bounds the calls in flight and so a service's memory.

gRPC's own `maximum_concurrent_rpcs` would also reject health checks.
"""

from threading import Lock
from time import monotonic, sleep

from csilink.errors import OverloadedError, UnavailableError
from csilink.v1.transport import MAX_MESSAGE_BYTES

_POLL_INTERVAL_S = 0.01


class AdmissionControl:
    """A thread-safe limit on the number of calls in flight and on their total bytes."""

    def __init__(self, max_calls: int, max_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self._max_calls = max_calls
        self._max_bytes = max_bytes
        self._lock = Lock()
        self._is_closed = False
        self._call_count = 0
        self._used_bytes = 0

    def close(self, timeout_s: float) -> None:
        """Reject all new calls, and wait up to `timeout_s` for those in flight."""
        with self._lock:
            self._is_closed = True
        deadline = monotonic() + timeout_s
        while self._call_count and monotonic() < deadline:
            sleep(_POLL_INTERVAL_S)

    def acquire(self, byte_count: int) -> None:
        """Reserve one call and `byte_count` bytes until `release`, or raise without waiting."""
        with self._lock:
            if self._is_closed:
                raise UnavailableError("the service is stopping")
            if (
                self._call_count >= self._max_calls
                or self._used_bytes + byte_count > self._max_bytes
            ):
                raise OverloadedError(
                    f"the service has {self._call_count} calls of {self._used_bytes} bytes in "
                    f"flight, and its limit is {self._max_calls} calls of {self._max_bytes} "
                    "bytes; retry shortly"
                )
            self._call_count += 1
            self._used_bytes += byte_count

    def release(self, byte_count: int) -> None:
        """Free what `acquire` reserved."""
        with self._lock:
            self._call_count -= 1
            self._used_bytes -= byte_count
