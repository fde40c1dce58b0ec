"""The UE's steps. They see the downlink, and never the uplink."""

from dataclasses import dataclass

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, Real
from csilink.batching import Batch
from csilink.channel.checks import (
    Status,
    compute_sample_status,
    merge_status,
    replace_invalid_samples,
)
from csilink.channel.layers import singular_vectors
from csilink.channel.port_phases import compensate_port_phases, remove_port_phases
from csilink.codecs.pipeline.arguments import check_max_bits
from csilink.codecs.pipeline.pilots import apply_pilots, compute_true_reference
from csilink.codecs.pipeline.session import ReportNumbers, UeSession
from csilink.codecs.results import CodecInfo, Downlink, Report, StreamCall
from csilink.codecs.scheme import Encoding, Measurement, Scheme, State
from csilink.errors import InvalidInputError
from csilink.timing import Stopwatch


@dataclass(frozen=True, kw_only=True)
class UeMeasurement(Batch):
    """What the UE has derived from a downlink, for encoding and for scoring.

    Attributes:
        channel: The calibrated channel to report, which may be a predicted one.
        reference: `[sample, subband, bs_antenna, layer]`, the ideal precoder of the given channel.
            None if that was given only on pilot ports.
        last_cqi: In a stream with an SNR, the CQI of each user's last report that the BS received.
    """

    channel: Measurement
    status: Bytes
    reference: Complex | None
    max_bits: Ints | None
    stream: StreamCall | None
    last_cqi: Ints | None
    is_payload_only: bool


@dataclass(frozen=True, eq=False)
class Ue:
    """The UE of one codec. Each step takes one chunk. `session` is None outside a stream."""

    scheme: Scheme
    info: CodecInfo
    session: UeSession | None = None

    def create_session(self, ahead: int) -> UeSession:
        """Return the UE's state for a new stream that predicts `ahead` periods on."""
        return UeSession(self.info, self.scheme.start(1), ahead)

    def measure_channel(
        self, downlink: Downlink, pilots: Complex | None, stopwatch: Stopwatch
    ) -> UeMeasurement:
        """Flag invalid samples, calibrate, decompose the channel and, in a stream, predict it.

        Args:
            pilots: The precoder of the CSI-RS, unless `downlink` is already on the pilot ports.
        """
        self.check_downlink(downlink)
        reference = None
        if pilots is not None:
            reference = compute_true_reference(downlink, self.info.layers)
            downlink = apply_pilots(downlink, pilots)

        status = compute_sample_status(downlink.h, uplink=False)
        snr_db = downlink.snr_db
        if snr_db is not None and (is_invalid := np.isnan(snr_db)).any():
            status = merge_status(status, np.where(is_invalid, Status.SNR_INVALID, 0))
            snr_db = np.nan_to_num(snr_db)
        h = replace_invalid_samples(downlink.h, status)
        if not self.info.pilot_ports:
            h = remove_port_phases(h, self.info.cell)
        channel, status = self._decompose_channel(h, snr_db, status)
        if not self.info.pilot_ports:
            reference = compensate_port_phases(channel.vectors, self.info.cell)
        stopwatch.record_lap("svd")

        last_cqi = None
        if self.session and downlink.stream:
            if snr_db is not None:
                last_cqi = self.session.get_last_cqi(downlink.stream)
            if self.session.ahead:
                h = self.session.predict_channels(channel.h, status, downlink.stream)
                channel, status = self._decompose_channel(h, snr_db, status)
                stopwatch.record_lap("predict")
        return UeMeasurement(
            channel=channel,
            status=status,
            reference=reference,
            max_bits=downlink.max_bits,
            stream=downlink.stream,
            last_cqi=last_cqi,
            is_payload_only=downlink.is_payload_only,
        )

    def encode_report(self, measurement: UeMeasurement, stopwatch: Stopwatch) -> Report:
        """Encode the reports. In a stream, their users' state advances only in `apply_ack`."""
        stream = measurement.stream
        state: State = {}
        numbers = None
        if self.session and stream:
            numbers, state = self.session.begin_reports(stream)
        if measurement.max_bits is not None:
            state = {**state, "max_bits": measurement.max_bits}

        if measurement.is_payload_only:
            encoding = Encoding(payload=self.scheme.encode(measurement.channel, state))
        else:
            encoding = self.scheme.encode_report(measurement.channel, state)
        report = self._build_report(encoding, measurement, numbers)
        if self.session:
            self.session.stage_state(report, encoding.next_state)
        stopwatch.record_lap("encode")
        return report

    def apply_ack(self, report: Report) -> None:
        """Commit the stream state of the users whose `report.status` is OK; restart the others."""
        if self.session:
            self.session.commit_reports(report)

    def rollback_report(self, report: Report) -> None:
        """Restore the stream state from before a report that the BS rejected unread."""
        if self.session:
            self.session.rollback_reports(report)

    def check_downlink(self, downlink: Downlink) -> None:
        """Raise `InvalidInputError` if the codec cannot report on this input."""
        rank = self.info.rank
        antenna_count = downlink.h.shape[2]
        if rank == "auto" and downlink.snr_db is None:
            raise InvalidInputError('rank "auto" needs snr_db, at which it compares the ranks')
        if rank != "auto" and rank > antenna_count:
            raise InvalidInputError(
                f"rank {rank} needs at least {rank} UE antennas, and h_dl has {antenna_count}"
            )
        if downlink.max_bits is not None:
            check_max_bits(downlink.max_bits, self.scheme)

    def _decompose_channel(
        self, h: Complex, snr_db: Real | None, status: Bytes
    ) -> tuple[Measurement, Bytes]:
        """Return the scheme's input, and `status` with the samples that lack a layer flagged."""
        vectors, layer_counts = singular_vectors(h, self.info.layers)
        if self.info.rank not in (1, "auto") and layer_counts.min() < self.info.layers:
            lacks_layer = layer_counts < self.info.layers
            status = merge_status(status, np.where(lacks_layer, Status.LAYER_WITHOUT_POWER, 0))
            h = replace_invalid_samples(h, status)
            vectors, _ = singular_vectors(h, self.info.layers)
        if snr_db is not None and not self.info.pilot_ports:
            mean_gain = np.square(np.abs(h), dtype=np.float64).mean(axis=(1, 2, 3))
            snr_db = snr_db - 10 * np.log10(mean_gain)
        return Measurement(h, vectors, snr_db), status

    def _build_report(
        self, encoding: Encoding, measurement: UeMeasurement, numbers: ReportNumbers | None
    ) -> Report:
        """Add the metadata to the payloads, and zero the rows of invalid samples."""
        status = measurement.status
        stream = measurement.stream
        if stream:
            is_independent = self.scheme.stands_alone(encoding.payload) | (status != Status.OK)
        else:
            is_independent = np.ones(len(status), bool)
        if np.count_nonzero(status):
            for values in (encoding.payload, encoding.lengths, encoding.cqi):
                if values is not None:
                    values[status != Status.OK] = 0
        if stream and stream.lost is not None:
            status = merge_status(status, np.where(stream.lost, Status.REPORT_LOST, 0))
        return Report(
            payload=encoding.payload,
            status=status,
            codec=self.info.name,
            cell=self.info.cell,
            configured_rank=self.info.rank,
            fingerprint=self.info.stream_fingerprint if stream else self.info.fingerprint,
            bits=self.info.bits,
            lengths=encoding.lengths,
            cqi=encoding.cqi,
            is_independent=is_independent,
            max_bits=measurement.max_bits,
            user_ids=stream.user_ids if stream else None,
            report_count=numbers.report_count if numbers else None,
            sequence_number=numbers.sequence_number if numbers else None,
        )
