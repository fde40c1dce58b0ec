"""The dashboard's sender, which acts as a simulator with the shipped Florence channels.

It is an ordinary client. The uplink goes to the BS that the operator named, and the UE's calls get
the downlink alone.
"""

from threading import Lock
from typing import Annotated, Any, Literal, override

import numpy as np
from pydantic import Field

from csilink.arrays import compute_nanmean
from csilink.channel.cell import PRESETS
from csilink.channel.synthesis import florence
from csilink.client import Link
from csilink.client.connection import Connection
from csilink.client.remote import ServiceClient
from csilink.codecs.results import Feedback
from csilink.errors import InvalidInputError, OverloadedError
from csilink.serving.service import Service
from csilink.serving.web.api import HttpContext
from csilink.serving.web.schemas import Body
from csilink.ue.demo_traffic import generate_moving_channels
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.csilink_pb2_grpc import BsServiceStub, UeServiceStub
from csilink.v1.transport import ROUTING_KEY, Peer

CALLER = "csilink-panel"
_CHUNK_COUNT = 8
_CHUNK_SAMPLES = 25
"""Drawing all 200 samples at once would take 60 MB."""
_MOVING_USER_COUNT = 16
_METADATA = ((ROUTING_KEY, CALLER),)
_TIMEOUT_S = 30
_MAX_ECHOED_LENGTH = 80


class DemoRequest(Body):
    """The values of the dashboard's form. With a speed, users move and report in a stream."""

    codec: str
    cell: str = "ula32"
    rank: Literal[1, 2, 3, 4, "auto"] = 1
    snr_db: float | None = None
    speed_kmh: Annotated[float, Field(ge=0, le=500)] | None = None


class _InProcessUeClient(ServiceClient):
    """A client that calls the UE service directly, as TLS may keep it from connecting to itself."""

    def __init__(self, service: Service[Any], unused_peer: Peer) -> None:
        super().__init__(unused_peer, UeServiceStub, _METADATA, _TIMEOUT_S)
        self._service = service

    @override
    def call(self, method: str, request: Any, deadline: float | None = None) -> Any:
        response = self._service.call(method, request.SerializeToString(), HttpContext(_METADATA))
        return getattr(pb, f"{method}Response").FromString(response)


class DemoSender:
    """Sends the shipped channels through both services, one `DemoRequest` at a time."""

    def __init__(self, ue: Service[Any], bs: Peer) -> None:
        bs_client = ServiceClient(bs, BsServiceStub, _METADATA, _TIMEOUT_S)
        self._link = Link(Connection(_InProcessUeClient(ue, bs), bs_client))
        self._send_lock = Lock()

    def send_reports(self, request: DemoRequest) -> dict[str, Any]:
        """Return the means over the valid reports. Equal requests get equal channels."""
        if request.cell not in PRESETS:
            raise InvalidInputError(
                f"cell must be a preset ({', '.join(PRESETS)}), "
                f"got {request.cell[:_MAX_ECHOED_LENGTH]!r}"
            )
        if not self._send_lock.acquire(blocking=False):
            raise OverloadedError("the dashboard is already sending; retry shortly")
        try:
            results = self._run_feedback(request)
        finally:
            self._send_lock.release()

        def compute_means(name: str) -> list[float]:
            values = np.concatenate([getattr(result, name)[result.ok] for result in results])
            return [
                compute_nanmean(column) for column in np.atleast_2d(values.T.astype(np.float32))
            ]

        return {
            "reports": sum(len(result.status) for result in results),
            "flagged": sum(int(np.count_nonzero(result.status)) for result in results),
            "sgcs": compute_means("sgcs"),
            "bits": compute_means("lengths")[0],
            "rank": compute_means("rank")[0],
            "cqi": None if request.snr_db is None else compute_means("cqi")[0],
        }

    def _run_feedback(self, request: DemoRequest) -> list[Feedback]:
        """Return the result of each chunk of stationary users, or of each period of a stream."""
        codec = self._link.codec(request.codec, request.cell, rank=request.rank)
        options: dict[str, Any] = {"snr_db": request.snr_db, "check": False}
        if request.speed_kmh is None:
            chunks = (florence(_CHUNK_SAMPLES, codec.cell, seed) for seed in range(_CHUNK_COUNT))
            return [codec.feedback(chunk.h_dl, chunk.h_ul, **options) for chunk in chunks]
        steps = generate_moving_channels(
            _MOVING_USER_COUNT, codec.cell, request.speed_kmh, np.random.default_rng(0)
        )
        with codec.stream() as stream:
            return [stream.feedback(step.h_dl, step.h_ul, **options) for step in steps]
