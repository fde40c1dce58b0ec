"""The UE's view of whether its BS responds."""

import time
from collections.abc import Callable
from threading import Lock
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from csilink.errors import UnavailableError
from csilink.serving.health import Health
from csilink.v1.transport import Metadata, Peer

_PROBE_TIMEOUT_S = 2.0
_MIN_PROBE_INTERVAL_S = 0.5
_PROBE_REQUEST = health_pb2.HealthCheckRequest(service="csilink.v1.BsService")
_FAULT_DESCRIPTIONS = {
    grpc.StatusCode.DEADLINE_EXCEEDED: f"does not respond within {_PROBE_TIMEOUT_S:g} s",
    grpc.StatusCode.NOT_FOUND: "is a different service",
    grpc.StatusCode.UNIMPLEMENTED: "is a different service",
}


class BsHealth:
    """Sets the health condition of the BS from the UE's calls, and from dashboard probes."""

    def __init__(self, bs: Peer, health: Health) -> None:
        self._stub: Any = health_pb2_grpc.HealthStub(bs.channel)
        self._bs = bs
        self._health = health
        self._probe_lock = Lock()
        self._last_probe_time = -_MIN_PROBE_INTERVAL_S

    def call_bs(
        self, method: Callable[..., Any], request: object, timeout_s: float, metadata: Metadata
    ) -> Any:
        """Call the BS as `Peer.call` does, and record whether it was reachable."""
        try:
            response = self._bs.call(method, request, timeout_s, metadata)
        except UnavailableError:
            self._set_fault("cannot be reached")
            raise
        self._set_fault(None)
        return response

    def probe_bs(self) -> None:
        """Run a gRPC health check of the BS, unless one is running or has just finished."""
        if time.monotonic() - self._last_probe_time < _MIN_PROBE_INTERVAL_S:
            return
        if not self._probe_lock.acquire(blocking=False):
            return
        try:
            status = self._stub.Check(_PROBE_REQUEST, timeout=_PROBE_TIMEOUT_S).status
            self._set_fault(
                None if status == health_pb2.HealthCheckResponse.SERVING else "is stopping"
            )
        except grpc.RpcError as error:
            self._set_fault(_FAULT_DESCRIPTIONS.get(error.code(), "cannot be reached"))
        finally:
            self._last_probe_time = time.monotonic()
            self._probe_lock.release()

    def _set_fault(self, fault: str | None) -> None:
        message = f"The BS at {self._bs.address} {fault}" if fault else None
        self._health.set_condition("BS", message)
