"""The UE service's client of the BS service."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from csilink.codecs.results import Decoded, Report
from csilink.errors import CsilinkError
from csilink.serving.service import Context, get_caller
from csilink.timing import Stopwatch
from csilink.ue.bs_health import BsHealth
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.csilink_pb2_grpc import BsServiceStub
from csilink.v1.transport import ROUTING_KEY


@dataclass(frozen=True)
class RemoteBs:
    """Calls the BS with the routing key and the deadline of the UE's own caller."""

    stub: BsServiceStub
    health: BsHealth
    timeout_s: float

    def decode_report(
        self, report: Report, request: pb.ReportRequest, context: Context, stopwatch: Stopwatch
    ) -> Decoded:
        """Send the report to the BS, with the sounding and the stream that `request` names."""
        payload = convert.serialize_payload(report, request.stream.id)
        payload.batch_samples = request.stream.batch_samples
        feedback_request = pb.FeedbackRequest(
            payload=payload,
            sounding_id=request.sounding_id,
            sounding_pending=request.sounding_pending,
        )
        response = self._call_bs(self.stub.Feedback, feedback_request, context)
        decoded = convert.deserialize_decoded(response)
        stopwatch.record_lap("transport")
        bs_seconds = sum(stage.seconds for stage in response.stages)
        stopwatch.split_stage("transport", "decode", response.elapsed_seconds, bs_seconds)
        return decoded

    def forward_cleanup(self, method: str, request: object, context: Context) -> None:
        """Pass on a call that frees stream state. If the BS misses it, that state expires."""
        with suppress(CsilinkError):
            self._call_bs(getattr(self.stub, method), request, context)

    def _call_bs(self, method: Any, request: object, context: Context) -> Any:
        caller = get_caller(context)
        # Without a deadline the time left is 9e18 s, which gRPC cannot forward.
        timeout_s = min(context.time_remaining(), self.timeout_s)
        metadata = ((ROUTING_KEY, caller),) if caller else ()
        return self.health.call_bs(method, request, timeout_s, metadata)
