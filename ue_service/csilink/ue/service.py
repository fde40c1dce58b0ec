"""The UE service's settings and RPC handlers."""

import time
from dataclasses import replace
from typing import Any, override

from fastapi import APIRouter
from pydantic_settings import SettingsConfigDict

from csilink.batching import select_chunk
from csilink.codecs.catalog import Catalog
from csilink.codecs.pipeline.arguments import parse_ahead
from csilink.codecs.pipeline.scoring import score_precoder
from csilink.codecs.pipeline.session import UeSession
from csilink.codecs.pipeline.ue import Ue, UeMeasurement
from csilink.codecs.results import Downlink, Report, StreamCall
from csilink.errors import MismatchError, MissingSoundingError, OverloadedError
from csilink.serving.call_stats import CallStats, ReportMode
from csilink.serving.service import Context, Service, get_caller
from csilink.serving.settings import Port, Seconds, Settings
from csilink.timing import Stopwatch
from csilink.ue import dashboard_routes, demo_sender
from csilink.ue.bs_health import BsHealth
from csilink.ue.monitor import Monitor
from csilink.ue.remote_bs import RemoteBs
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.csilink_pb2_grpc import BsServiceStub
from csilink.v1.transport import Peer

type _Request = pb.ReportRequest | pb.EncodeRequest


class UeSettings(Settings):
    """The UE service. Each option is also a CSILINK_* variable."""

    model_config = SettingsConfigDict(cli_prog_name="python -m csilink.ue")

    grpc_port: Port = 50051
    """0 takes a free port."""
    http_port: Port = 8001
    """For HTTP calls, the dashboard, metrics and health. 0 takes a free port."""
    bs: str = "127.0.0.1:50052"
    """The BS's gRPC address."""
    bs_timeout: Seconds = 10.0
    """The timeout of a call to the BS, in seconds."""


class UeService(Service[UeSession]):
    """Runs the UE's steps of a report, and has the BS service decode it."""

    role = "UE"
    package = "csilink.ue"
    descriptor = pb.DESCRIPTOR.services_by_name["UeService"]
    has_check_endpoint = True

    def __init__(self, catalog: Catalog, settings: UeSettings) -> None:
        super().__init__(catalog, settings)
        self._bs = Peer("BS", settings.bs, settings.tls)
        self._bs_health = BsHealth(self._bs, self.health)
        stub = BsServiceStub(self._bs.channel)
        self._remote_bs = RemoteBs(stub=stub, health=self._bs_health, timeout_s=settings.bs_timeout)
        self._monitor = Monitor(self.metrics)

    @override
    def format_client_options(self, address: str) -> str:
        # Any other address of the BS, such as compose's `bs:50052`, may mean nothing to the user.
        is_local = self._bs.address.startswith(("127.", "localhost:", "[::1]:"))
        return super().format_client_options(address) + (
            f" --bs {self._bs.address}" if is_local else ""
        )

    @override
    def summarise_call_stats(self, layer: int) -> list[dict[str, Any]]:
        self._bs_health.probe_bs()
        now = time.time()
        return [
            stats.summarise() | self._monitor.summarise_scores(stats, layer, now)
            for stats in self.call_stats.list_stats()
        ]

    @override
    def build_dashboard_routes(self) -> APIRouter:
        sender = demo_sender.DemoSender(self, self._bs)
        return dashboard_routes.build_routes(self, self._monitor, sender)

    @override
    def close(self) -> None:
        self._bs.channel.close()

    def report(self, request: pb.ReportRequest, context: Context) -> pb.ReportResponse:
        """Encode a downlink, have the BS decode it, and score the precoder."""
        stopwatch = Stopwatch()
        ue, downlink = self._read_request(request)
        self.reserve_response_bytes(len(downlink.h), ue.info.cell, ue.info.layers)
        ue, downlink = self._join_stream(ue, downlink, request, context)

        measurement, report = self._measure_and_encode(ue, downlink, stopwatch)
        try:
            decoded = self._remote_bs.decode_report(report, request, context, stopwatch)
        except OverloadedError, MissingSoundingError:
            ue.rollback_report(report)
            raise
        result = score_precoder(measurement, report, decoded, stopwatch)
        ue.apply_ack(result)

        is_tdd = request.tdd and ue.info.uses_uplink
        stats = self._record_report_samples("Report", ue, result, context, stopwatch, is_tdd=is_tdd)
        self._monitor.record_reports(stats, result)
        period = downlink.stream.period if downlink.stream else 0
        self._monitor.record_scores(stats, result, measurement.reference, period)
        stages = convert.serialize_stages(stopwatch.seconds)
        fields = convert.serialize_feedback(result, request.stream.id)
        return pb.ReportResponse(stages=stages, **fields)

    def encode(self, request: pb.EncodeRequest, context: Context) -> pb.EncodeResponse:
        """Encode a downlink, without calling the BS."""
        stopwatch = Stopwatch()
        ue, downlink = self._read_request(request)
        ue, downlink = self._join_stream(ue, downlink, request, context)
        _, report = self._measure_and_encode(ue, downlink, stopwatch)
        ue.apply_ack(report)

        stats = self._record_report_samples("Encode", ue, report, context, stopwatch, is_tdd=False)
        self._monitor.record_reports(stats, report)
        stages = convert.serialize_stages(stopwatch.seconds)
        return pb.EncodeResponse(
            stages=stages, **convert.serialize_report(report, request.stream.id)
        )

    @override
    def release_users(
        self, request: pb.ReleaseUsersRequest, context: Context
    ) -> pb.ReleaseUsersResponse:
        response = super().release_users(request, context)
        self._remote_bs.forward_cleanup("ReleaseUsers", request, context)
        return response

    @override
    def close_stream(
        self, request: pb.CloseStreamRequest, context: Context
    ) -> pb.CloseStreamResponse:
        response = super().close_stream(request, context)
        self._remote_bs.forward_cleanup("CloseStream", request, context)
        return response

    def _read_request(self, request: _Request) -> tuple[Ue, Downlink]:
        """Return the UE of the request's codec, and the validated downlink."""
        ue = self.get_backend(request.codec, request.cell, convert.deserialize_rank(request)).ue
        downlink = convert.deserialize_downlink(request, ue.info)
        ue.check_downlink(downlink)
        return ue, downlink

    def _join_stream(
        self, ue: Ue, downlink: Downlink, request: _Request, context: Context
    ) -> tuple[Ue, Downlink]:
        """Return the UE with its stream's session, and the downlink with its users, if any."""
        if not request.HasField("stream"):
            return ue, downlink
        stream = request.stream
        sample_count = len(downlink.h)
        user_ids = convert.deserialize_user_ids(stream.user_ids, sample_count)
        restart = convert.deserialize_mask(stream.restart, sample_count, "restart")
        lost = convert.deserialize_mask(stream.lost, sample_count, "lost")
        ahead = parse_ahead(stream.ahead)
        session = self.sessions.reserve_users(
            stream.id,
            fingerprint=ue.info.fingerprint,
            create_session=lambda: ue.create_session(ahead),
            compute_user_bytes=lambda session: session.compute_user_bytes(downlink.h[0].nbytes),
            user_ids=user_ids,
            batch_samples=stream.batch_samples,
            caller=get_caller(context),
        )
        if session.ahead != ahead:
            raise MismatchError(f"this stream began with ahead {session.ahead}, got {ahead}")
        period = session.start_period(stream.period or None)
        call = StreamCall(user_ids=user_ids, period=period, restart=restart, lost=lost)
        return replace(ue, session=session), replace(downlink, stream=call)

    def _measure_and_encode(
        self, ue: Ue, downlink: Downlink, stopwatch: Stopwatch
    ) -> tuple[UeMeasurement, Report]:
        """Run the UE's first two steps in chunks. The BS then gets the whole batch in one call."""
        sample_count = len(downlink.h)

        def encode_chunk(chunk: slice, stopwatch: Stopwatch) -> tuple[UeMeasurement, Report]:
            rows = select_chunk(downlink, chunk, sample_count)
            measurement = ue.measure_channel(rows, None, stopwatch)
            return measurement, ue.encode_report(measurement, stopwatch)

        stopwatch.record_lap("queue")
        return self.chunk_runner.run(encode_chunk, sample_count, stopwatch)

    def _record_report_samples(
        self,
        method: str,
        ue: Ue,
        report: Report,
        context: Context,
        stopwatch: Stopwatch,
        *,
        is_tdd: bool,
    ) -> CallStats:
        """Record a call under its report mode, and return the statistics that it belongs to."""
        caller = get_caller(context)
        ahead = ue.session.ahead if ue.session else None
        mode = ReportMode(
            is_tdd=is_tdd, ahead=ahead, is_from_dashboard=caller == demo_sender.CALLER
        )
        return self.record_samples(method, ue.info, report.status, stopwatch, caller, mode)
