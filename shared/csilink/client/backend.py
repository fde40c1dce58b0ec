"""The backend that runs a codec's UE and BS steps as calls to their services."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Any, override

import numpy as np

from csilink.arrays import Complex, Ints
from csilink.channel.cell import PRESETS, Cell
from csilink.channel.checks import MAX_UE_ANTENNAS
from csilink.channel.layers import Rank
from csilink.channel.sgcs import compute_sgcs
from csilink.client.connection import Connection
from csilink.client.remote import ServiceClient, retry_call
from csilink.codecs.pipeline.backend import Backend
from csilink.codecs.pipeline.pilots import apply_pilots, compute_true_reference
from csilink.codecs.results import CodecInfo, Decoded, Downlink, Feedback, Report, UplinkState
from csilink.errors import CapacityError, InvalidInputError, MismatchError, MissingSoundingError
from csilink.timing import Stopwatch
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.transport import ID_BYTES, compute_max_samples

CALLS_IN_FLIGHT = 3
"""For one large batch, so that the UE, the BS and this client all work at once."""
PREFERRED_BATCH = 64
"""Larger calls are no faster, and take more of a service's capacity for calls in flight."""
_MAX_SOUNDING_RETRIES = 2
_MAX_OVERLAPPED_SAMPLES = 8


@dataclass(eq=False)
class RemoteBackend(Backend):
    """Runs each step as a call to the UE service or the BS service.

    Attributes:
        stream_id: Empty outside a stream.
    """

    connection: Connection
    name: str
    cell: Cell
    rank: Rank
    stream_id: bytes = field(default=b"", repr=False)
    ahead: int = 0
    thread_count: int = CALLS_IN_FLIGHT
    _user_count: int = field(default=0, init=False)
    _has_served_users: bool = field(default=False, init=False)

    @property
    @override
    def ue_info(self) -> CodecInfo:
        return self.connection.ue.get_info(self.name, self.cell, self.rank)

    @property
    @override
    def bs_info(self) -> CodecInfo:
        return self.connection.bs.get_info(self.name, self.cell, self.rank)

    def refresh_info(self) -> None:
        """Fetch the codec's descriptions again, as the services may have other weights by now."""
        for service in (self.connection.ue, self.connection.bs):
            service.refresh_info(self.name, self.cell, self.rank)

    @override
    def get_chunk_size(self, info: CodecInfo) -> int:
        """Allow for the highest UE antenna count, so that downlink and uplink split alike."""
        column_count = max(MAX_UE_ANTENNAS, info.pilot_ports)
        return min(PREFERRED_BATCH, compute_max_samples(self.cell, column_count))

    @override
    def exchange_reports(
        self,
        downlink: Downlink,
        h_ul: Complex | None,
        sounding: UplinkState | None,
        stopwatch: Stopwatch,
    ) -> Feedback:
        """Call Sound if there is `h_ul`, and then Report. If the BS loses that sounding, repeat."""
        deadline = self.connection.ue.compute_deadline()
        if h_ul is None:
            return self._call_report(downlink, sounding, stopwatch, deadline)
        is_small = len(h_ul) <= _MAX_OVERLAPPED_SAMPLES
        can_overlap = is_small and not self.stream_id and not self.ue_info.pilot_ports

        def sound_and_report() -> Feedback:
            if can_overlap:
                return self._report_while_sounding(downlink, h_ul, stopwatch, deadline)
            sounding = self._call_sound(h_ul, stopwatch, deadline, expendable=True)
            return self._call_report(downlink, sounding, stopwatch, deadline)

        return retry_call(sound_and_report, _is_missing_sounding, deadline, _MAX_SOUNDING_RETRIES)

    @override
    def process_srs(self, h_ul: Complex, batch_size: int, stopwatch: Stopwatch) -> UplinkState:
        # A shorter last chunk would overstate the batch's size, by its fraction of the overhead.
        is_full_chunk = len(h_ul) == self.get_chunk_size(self.bs_info)
        return self._call_sound(
            h_ul, stopwatch, None, batch_samples=batch_size if is_full_chunk else 0
        )

    @override
    def release_soundings(self, soundings: list[UplinkState]) -> None:
        request = pb.ReleaseRequest(sounding_ids=[sounding.id for sounding in soundings])
        self.connection.bs.call_for_cleanup("Release", request)

    @override
    def encode_reports(self, downlink: Downlink, stopwatch: Stopwatch) -> Report:
        request = pb.EncodeRequest(**self._build_downlink_fields(downlink))
        response = self._call_with_reports(self.connection.ue, "Encode", request, stopwatch, None)
        self._check_fingerprint(response.payload.fingerprint)
        return convert.deserialize_report(response)

    @override
    def decode_reports(self, report: Report, h_ul: Complex | None, stopwatch: Stopwatch) -> Decoded:
        request = pb.DecodeRequest(
            payload=convert.serialize_payload(report, self.stream_id),
            uplink=None if h_ul is None else convert.serialize_tensor(h_ul),
        )
        request.payload.batch_samples = self._user_count
        response = self._call_with_reports(self.connection.bs, "Decode", request, stopwatch, None)
        return convert.deserialize_decoded(response)

    @override
    def open_stream(self, ahead: int) -> RemoteBackend:
        return replace(self, stream_id=secrets.token_bytes(ID_BYTES), ahead=ahead)

    @override
    def start_stream_call(self, user_count: int) -> None:
        self._user_count = user_count

    @override
    def release_users(self, user_ids: Ints) -> None:
        self.connection.release_users(self.stream_id, user_ids.tolist())

    @override
    def close_stream(self) -> None:
        self.connection.close_stream(self.stream_id)
        # A service that missed the call must not find the old users under the next call's id.
        self.stream_id = secrets.token_bytes(ID_BYTES)
        self._has_served_users = False

    def _call_sound(
        self, h_ul: Complex, stopwatch: Stopwatch, deadline: float | None, **options: Any
    ) -> UplinkState:
        """Call Sound, with `options` as further fields of the request."""
        uplink = convert.serialize_tensor(h_ul)
        request = pb.SoundRequest(uplink=uplink, **self._build_codec_fields(), **options)
        response = self._call_service(self.connection.bs, "Sound", request, stopwatch, deadline)
        pilots = None
        if response.HasField("pilots"):
            pilots = convert.deserialize_tensor(response.pilots, "the pilots")
        status = convert.deserialize_status(response.status)
        return UplinkState(status=status, pilots=pilots, id=response.sounding_id)

    def _call_report(
        self,
        downlink: Downlink,
        sounding: UplinkState | None,
        stopwatch: Stopwatch,
        deadline: float,
        *,
        is_sounding_pending: bool = False,
    ) -> Feedback:
        """Call Report. With precoded CSI-RS the UE lacks the channel, so the client scores."""
        pilots = sounding.pilots if sounding else None
        measured_downlink = downlink if pilots is None else apply_pilots(downlink, pilots)
        request = pb.ReportRequest(
            tdd=downlink.tdd, **self._build_downlink_fields(measured_downlink)
        )
        if sounding:
            request.sounding_id = sounding.id
            request.sounding_pending = is_sounding_pending
        ue = self.connection.ue
        response = self._call_with_reports(ue, "Report", request, stopwatch, deadline)
        self._check_fingerprint(response.payload.fingerprint)
        result = convert.deserialize_feedback(response)
        if pilots is not None:
            reference = compute_true_reference(downlink, result.precoder.shape[-1])
            result = replace(result, sgcs=compute_sgcs(reference, result.precoder))
            stopwatch.record_lap("score")
        return result

    def _report_while_sounding(
        self, downlink: Downlink, h_ul: Complex, stopwatch: Stopwatch, deadline: float
    ) -> Feedback:
        """Call Sound and Report at once, so that the UE encodes while the BS processes the SRS."""
        sounding_id = secrets.token_bytes(ID_BYTES)
        bs_stopwatch = Stopwatch()
        future = self.connection.executor.submit(
            self._call_sound, h_ul, bs_stopwatch, deadline, expendable=True, sounding_id=sounding_id
        )
        pending = UplinkState(status=np.empty(0, np.uint8), id=sounding_id)
        try:
            result = self._call_report(
                downlink, pending, stopwatch, deadline, is_sounding_pending=True
            )
        except MissingSoundingError:
            # Either the sounding failed, which is then the cause, or it came late.
            result = self._call_report(downlink, future.result(), stopwatch, deadline)
        future.result()
        stopwatch.add_stages(bs_stopwatch.seconds)
        return result

    def _call_with_reports(
        self,
        service: ServiceClient,
        method: str,
        request: object,
        stopwatch: Stopwatch,
        deadline: float | None,
    ) -> Any:
        """Make a call that, in a stream, leaves state at `service`."""
        if not self.stream_id:
            return self._call_service(service, method, request, stopwatch, deadline)
        self.connection.register_stream(self.stream_id, self, service)
        try:
            response = self._call_service(service, method, request, stopwatch, deadline)
        except CapacityError, InvalidInputError:
            # The UE must not keep memory for a stream that the BS rejects.
            if not self._has_served_users:
                self.connection.close_stream(self.stream_id)
            raise
        self._has_served_users = True
        return response

    def _call_service(
        self,
        service: ServiceClient,
        method: str,
        request: object,
        stopwatch: Stopwatch,
        deadline: float | None,
    ) -> Any:
        try:
            response = service.call(method, request, deadline)
        except InvalidInputError, MismatchError:
            self.refresh_info()
            raise
        stopwatch.add_stages(convert.deserialize_stages(response.stages))
        return response

    def _check_fingerprint(self, actual: str) -> None:
        info = self.ue_info
        if actual not in (info.fingerprint, info.stream_fingerprint):
            self.refresh_info()
            raise MismatchError(f"the UE's {self.name} has changed its weights; retry")

    def _build_codec_fields(self) -> dict[str, Any]:
        """Return a request's codec and cell. No cell means `ula32`, which is faster to parse."""
        is_default = self.cell is PRESETS["ula32"]
        return {
            "codec": self.name,
            "cell": None if is_default else convert.serialize_cell(self.cell),
        }

    def _build_downlink_fields(self, downlink: Downlink) -> dict[str, Any]:
        """Return the fields that an `EncodeRequest` and a `ReportRequest` share."""
        fields = self._build_codec_fields() | convert.serialize_rank(self.rank)
        fields["downlink"] = convert.serialize_tensor(downlink.h)
        if downlink.snr_db is not None:
            fields["snr_db"] = downlink.snr_db.tolist()
        if downlink.max_bits is not None:
            fields["max_bits"] = downlink.max_bits.tolist()
        if downlink.stream:
            fields["stream"] = pb.Stream(
                id=self.stream_id,
                ahead=self.ahead,
                period=downlink.stream.period,
                user_ids=convert.serialize_user_ids(downlink.stream.user_ids),
                restart=convert.serialize_mask(downlink.stream.restart),
                lost=convert.serialize_mask(downlink.stream.lost),
                batch_samples=self._user_count,
            )
        return fields


def _is_missing_sounding(error: BaseException) -> bool:
    return isinstance(error, MissingSoundingError)
