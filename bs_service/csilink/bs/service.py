"""The BS service's settings and RPC handlers."""

import secrets
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from csilink.arrays import Complex
from csilink.batching import select_chunk
from csilink.channel.checks import check_same_count
from csilink.codecs.catalog import Catalog
from csilink.codecs.pipeline.bs import Bs, create_missing_uplink_error
from csilink.codecs.pipeline.session import BsSession
from csilink.codecs.results import Decoded, Report, UplinkState
from csilink.errors import InvalidInputError, MissingSoundingError
from csilink.serving.service import Context, Service, get_caller
from csilink.serving.settings import Port, Seconds, Settings
from csilink.serving.store import Store
from csilink.timing import Stopwatch
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.transport import ID_BYTES


class BsSettings(Settings):
    """The BS service. Each option is also a CSILINK_* variable."""

    model_config = SettingsConfigDict(cli_prog_name="python -m csilink.bs")

    grpc_port: Port = 50052
    """0 takes a free port."""
    http_port: Port = 8002
    """For HTTP calls, the dashboard, metrics and health. 0 takes a free port."""
    store_bytes: int = Field(64 * 2**20, ge=1)
    """The memory limit for soundings, in bytes."""
    store_age: Seconds = 300.0
    """How long a sounding is kept, in seconds."""


@dataclass(frozen=True)
class _StoredSounding:
    """A processed uplink, and whether its first report frees it."""

    state: UplinkState
    is_for_one_report: bool


class BsService(Service[BsSession]):
    """Runs the BS's steps of a report, and keeps soundings between calls."""

    role = "BS"
    package = "csilink.bs"
    descriptor = pb.DESCRIPTOR.services_by_name["BsService"]

    def __init__(self, catalog: Catalog, settings: BsSettings) -> None:
        super().__init__(catalog, settings)
        self._store_age_s = settings.store_age
        self._soundings = Store[_StoredSounding](
            entry_name="sounding",
            size_option="--store-bytes",
            max_bytes=settings.store_bytes,
            max_age_s=settings.store_age,
        )
        self.metrics.register_store("store", "soundings", self._soundings)

    def sound(self, request: pb.SoundRequest, context: Context) -> pb.SoundResponse:
        """Process and store an uplink. Return its id, and any precoded CSI-RS."""
        stopwatch = Stopwatch()
        bs = self.get_backend(request.codec, request.cell, 1).bs
        if not bs.info.uses_uplink:
            raise InvalidInputError(f"{bs.info.name} uses no uplink: report without a sounding")
        h_ul = convert.deserialize_channel(request.uplink, bs.info.cell, "h_ul")
        if bs.info.pilot_ports:
            self.reserve_response_bytes(len(h_ul), bs.info.cell, bs.info.pilot_ports)
        stopwatch.record_lap("queue")
        sounding = self.chunk_runner.run(
            lambda chunk, stopwatch: bs.process_srs(h_ul[chunk], stopwatch), len(h_ul), stopwatch
        )
        sounding_id = self._store_sounding(sounding, request, get_caller(context))
        self.record_samples("Sound", bs.info, sounding.status, stopwatch, get_caller(context))
        return pb.SoundResponse(
            sounding_id=sounding_id,
            cell=convert.serialize_cell(bs.info.cell),
            status=sounding.status.tolist(),
            stages=convert.serialize_stages(stopwatch.seconds),
            pilots=None if sounding.pilots is None else convert.serialize_tensor(sounding.pilots),
        )

    def feedback(self, request: pb.FeedbackRequest, context: Context) -> pb.FeedbackResponse:
        """Decode a payload with a stored sounding, if the codec uses the uplink."""
        stopwatch = Stopwatch()
        bs, report = self._read_payload(request.payload)
        stored = self._get_sounding(bs, report, request) if bs.info.uses_uplink else None
        bs = self._join_stream(bs, report, request.payload, context)
        decoded = self._decode_chunks(bs, report, None, stored.state if stored else None, stopwatch)
        if stored and stored.is_for_one_report:
            self._soundings.remove(request.sounding_id)
        elif stored:
            self._soundings.mark_evictable(request.sounding_id)
        fields = self._finish_call("Feedback", bs, decoded, context, stopwatch)
        return pb.FeedbackResponse(elapsed_seconds=stopwatch.elapsed, **fields)

    def decode(self, request: pb.DecodeRequest, context: Context) -> pb.DecodeResponse:
        """Decode a payload with the uplink in the request."""
        stopwatch = Stopwatch()
        bs, report = self._read_payload(request.payload)
        h_ul = None
        if bs.info.uses_uplink:
            if not request.HasField("uplink"):
                raise create_missing_uplink_error(bs.info.name)
            h_ul = convert.deserialize_channel(request.uplink, bs.info.cell, "h_ul")
            check_same_count("the downlink", len(report.payload), "the uplink", len(h_ul))
        bs = self._join_stream(bs, report, request.payload, context)
        decoded = self._decode_chunks(bs, report, h_ul, None, stopwatch)
        fields = self._finish_call("Decode", bs, decoded, context, stopwatch)
        return pb.DecodeResponse(cell=convert.serialize_cell(bs.info.cell), **fields)

    def release(self, request: pb.ReleaseRequest, context: Context) -> pb.ReleaseResponse:
        """Free stored soundings."""
        for sounding_id in request.sounding_ids:
            self._soundings.remove(sounding_id)
        return pb.ReleaseResponse()

    def _store_sounding(
        self, sounding: UplinkState, request: pb.SoundRequest, caller: str
    ) -> bytes:
        """Keep a sounding without its pilots, and return its id."""
        byte_count = sounding.status.nbytes + sum(
            values.nbytes for values in sounding.state.values()
        )
        self._soundings.check_fits(byte_count, len(sounding.status), request.batch_samples)
        sounding_id = request.sounding_id or secrets.token_bytes(ID_BYTES)
        stored = _StoredSounding(
            state=replace(sounding, pilots=None), is_for_one_report=request.expendable
        )
        self._soundings.put(
            sounding_id, stored, byte_count, caller, is_evictable=request.expendable
        )
        return sounding_id

    def _get_sounding(self, bs: Bs, report: Report, request: pb.FeedbackRequest) -> _StoredSounding:
        """Return the request's sounding, which must have as many samples as `report`."""
        if not request.sounding_id:
            raise create_missing_uplink_error(bs.info.name)
        stored = self._soundings.get(request.sounding_id, is_pending=request.sounding_pending)
        if stored is None:
            raise MissingSoundingError(
                f"the BS holds no such sounding: it is over {self._store_age_s:g} s old, was "
                "evicted for newer ones, or went to another BS or one that has restarted. "
                "Sound again"
            )
        sounded_count = len(stored.state.status)
        check_same_count("the downlink", len(report.payload), "the uplink", sounded_count)
        return stored

    def _read_payload(self, payload: pb.Payload) -> tuple[Bs, Report]:
        """Validate a payload and reserve its response. Return its codec's BS and the reports."""
        bs = self.get_backend(payload.codec, payload.cell, convert.deserialize_rank(payload)).bs
        # Before the bytes: other weights may have other bits, which would hide the cause.
        bs.check_fingerprint(payload.fingerprint, is_stream=bool(payload.stream_id))
        report = convert.deserialize_payload(payload, bs.info.bits)
        self.reserve_response_bytes(payload.samples, bs.info.cell, bs.info.layers)
        return bs, report

    def _join_stream(self, bs: Bs, report: Report, payload: pb.Payload, context: Context) -> Bs:
        """Return the BS with the session of the payload's stream, if it has one."""
        if report.user_ids is None:
            return bs
        session = self.sessions.reserve_users(
            payload.stream_id,
            fingerprint=bs.info.fingerprint,
            create_session=bs.create_session,
            compute_user_bytes=BsSession.compute_user_bytes,
            user_ids=report.user_ids,
            batch_samples=payload.batch_samples,
            caller=get_caller(context),
        )
        return replace(bs, session=session)

    def _decode_chunks(
        self,
        bs: Bs,
        report: Report,
        h_ul: Complex | None,
        sounding: UplinkState | None,
        stopwatch: Stopwatch,
    ) -> Decoded:
        """Decode in chunks. A codec that uses the uplink gets `h_ul` or an earlier `sounding`."""
        sample_count = len(report.payload)

        def decode_chunk(chunk: slice, stopwatch: Stopwatch) -> Decoded:
            uplink_state = select_chunk(sounding, chunk, sample_count) if sounding else None
            if h_ul is not None:
                uplink_state = bs.process_srs(h_ul[chunk], stopwatch)
            rows = select_chunk(report, chunk, sample_count)
            return bs.decode_report(rows, uplink_state, stopwatch)

        if bs.info.uses_uplink:
            stopwatch.record_lap("queue")
        return self.chunk_runner.run(decode_chunk, sample_count, stopwatch)

    def _finish_call(
        self, method: str, bs: Bs, decoded: Decoded, context: Context, stopwatch: Stopwatch
    ) -> dict[str, Any]:
        """Record a call, and return the fields that both responses with a precoder have."""
        self.record_samples(method, bs.info, decoded.status, stopwatch, get_caller(context))
        stages = convert.serialize_stages(stopwatch.seconds)
        return {"stages": stages, **convert.serialize_decoded(decoded)}
