"""The UE and the BS in this process. `LocalBackend.exchange_reports` is the path of a report."""

from dataclasses import dataclass, replace
from typing import override

from csilink.arrays import Complex, Ints
from csilink.batching import choose_chunk_size
from csilink.codecs.pipeline.backend import Backend
from csilink.codecs.pipeline.bs import Bs
from csilink.codecs.pipeline.scoring import score_precoder
from csilink.codecs.pipeline.ue import Ue
from csilink.codecs.results import CodecInfo, Decoded, Downlink, Feedback, Report, UplinkState
from csilink.timing import Stopwatch


@dataclass(eq=False)
class LocalBackend(Backend):
    """Runs both endpoints in the caller's process."""

    ue: Ue
    bs: Bs
    thread_count: int

    @override
    def exchange_reports(
        self,
        downlink: Downlink,
        h_ul: Complex | None,
        sounding: UplinkState | None,
        stopwatch: Stopwatch,
    ) -> Feedback:
        if h_ul is not None:
            sounding = self.bs.process_srs(h_ul, stopwatch)
        pilots = sounding.pilots if sounding else None
        measurement = self.ue.measure_channel(downlink, pilots, stopwatch)
        report = self.ue.encode_report(measurement, stopwatch)
        decoded = self.bs.decode_report(report, sounding, stopwatch)
        result = score_precoder(measurement, report, decoded, stopwatch)
        self.ue.apply_ack(result)
        return result

    @property
    @override
    def ue_info(self) -> CodecInfo:
        return self.ue.info

    @property
    @override
    def bs_info(self) -> CodecInfo:
        return self.bs.info

    @override
    def get_chunk_size(self, info: CodecInfo) -> int:
        return choose_chunk_size(self.thread_count)

    @override
    def process_srs(self, h_ul: Complex, batch_size: int, stopwatch: Stopwatch) -> UplinkState:
        return self.bs.process_srs(h_ul, stopwatch)

    @override
    def release_soundings(self, soundings: list[UplinkState]) -> None:
        """Do nothing: the caller's `Sounding` holds the state."""

    @override
    def encode_reports(self, downlink: Downlink, stopwatch: Stopwatch) -> Report:
        measurement = self.ue.measure_channel(downlink, None, stopwatch)
        report = self.ue.encode_report(measurement, stopwatch)
        self.ue.apply_ack(report)
        return report

    @override
    def decode_reports(self, report: Report, h_ul: Complex | None, stopwatch: Stopwatch) -> Decoded:
        sounding = None if h_ul is None else self.bs.process_srs(h_ul, stopwatch)
        return self.bs.decode_report(report, sounding, stopwatch)

    @override
    def open_stream(self, ahead: int) -> LocalBackend:
        ue = replace(self.ue, session=self.ue.create_session(ahead))
        bs = replace(self.bs, session=self.bs.create_session())
        return LocalBackend(ue, bs, self.thread_count)

    @override
    def start_stream_call(self, user_count: int) -> None:
        assert self.ue.session
        self.ue.session.start_period()

    @override
    def release_users(self, user_ids: Ints) -> None:
        for session in (self.ue.session, self.bs.session):
            assert session
            session.release_users(user_ids.tolist())

    @override
    def close_stream(self) -> None:
        assert self.ue.session
        reopened = self.open_stream(self.ue.session.ahead)
        self.ue = reopened.ue
        self.bs = reopened.bs
