"""The BS's steps. They see the uplink and the report, and never the downlink."""

from dataclasses import dataclass

import numpy as np

from csilink.arrays import Bytes, Complex, Ints
from csilink.channel.checks import (
    Status,
    compute_sample_status,
    merge_status,
    replace_invalid_samples,
)
from csilink.channel.layers import orthonormal
from csilink.channel.port_phases import compensate_port_phases, remove_port_phases
from csilink.codecs.pipeline.arguments import check_max_bits, pad_payload
from csilink.codecs.pipeline.session import BsSession
from csilink.codecs.results import CodecInfo, Decoded, Report, UplinkState
from csilink.codecs.scheme import Scheme, State
from csilink.errors import InvalidInputError, MismatchError
from csilink.timing import Stopwatch


@dataclass(frozen=True, eq=False)
class Bs:
    """The BS of one codec. Each step takes one chunk. `session` is None outside a stream.

    Attributes:
        sounding_fingerprint: The codec's fingerprint at rank 1, as a sounding serves every rank.
    """

    scheme: Scheme
    info: CodecInfo
    sounding_fingerprint: str
    session: BsSession | None = None

    def create_session(self) -> BsSession:
        """Return the BS's state for a new stream."""
        return BsSession(self.info, self.scheme.start(1))

    def process_srs(self, h_ul: Complex, stopwatch: Stopwatch) -> UplinkState:
        """Derive the decoder's side information from the uplink, and Rel-17's CSI-RS precoder."""
        status = compute_sample_status(h_ul, uplink=True)
        h = remove_port_phases(replace_invalid_samples(h_ul, status), self.info.cell)
        state = self.scheme.sound(h)
        pilots = None
        if self.info.pilot_ports:
            pilots = compensate_port_phases(self.scheme.pilots(state), self.info.cell)
        stopwatch.record_lap("prepare")
        return UplinkState(
            status=status, pilots=pilots, fingerprint=self.sounding_fingerprint, state=state
        )

    def decode_report(
        self, report: Report, sounding: UplinkState | None, stopwatch: Stopwatch
    ) -> Decoded:
        """Recover orthonormal precoders. `sounding` is None for a codec that uses no uplink."""
        self.check_fingerprint(report.fingerprint, is_stream=self.session is not None)
        payload = pad_payload(report.payload, self.info.bits)
        status = report.status
        state: State = {}
        if sounding:
            self._check_sounding(sounding)
            status = merge_status(status, sounding.status)
            state = sounding.state
        if report.max_bits is not None:
            self._check_budget(payload, report.max_bits)
            state = {**state, "max_bits": report.max_bits}
        if report.payload.shape != payload.shape:
            self._check_complete(report, payload, status, state)
        if self.session:
            is_independent = self.scheme.stands_alone(payload)
            status, stream_state = self.session.begin_reports(report, status, is_independent)
            state = {**state, **stream_state}

        precoder, next_state = self.scheme.decode(payload, state)
        precoder = compensate_port_phases(orthonormal(precoder), self.info.cell)
        if np.count_nonzero(status):
            precoder = np.where(status[:, None, None, None], 0, precoder)
        decoded = Decoded(precoder=precoder, status=status)
        if self.session:
            self.session.commit_reports(report, decoded, next_state)
        stopwatch.record_lap("decode")
        return decoded

    def check_fingerprint(self, actual: str, *, is_stream: bool) -> None:
        """Raise an error that names the cause, unless a payload's fingerprint is this codec's."""
        info = self.info
        expected = info.stream_fingerprint if is_stream else info.fingerprint
        if actual == expected:
            return
        if actual == info.stream_fingerprint:
            raise InvalidInputError(
                f"this payload is from a stream of {info.name}, and may be a differential report: "
                "decode it in a stream too"
            )
        if actual == info.fingerprint:
            raise InvalidInputError(
                f"this payload of {info.name} was encoded outside a stream, where its bits have "
                "another meaning, or by csilink 0.2.0; a stream's has the fingerprint "
                f"{expected!r}"
            )
        raise self._create_mismatch_error("payload", actual, expected)

    def _check_sounding(self, sounding: UplinkState) -> None:
        if sounding.fingerprint != self.sounding_fingerprint:
            expected = self.sounding_fingerprint
            raise self._create_mismatch_error("sounding", sounding.fingerprint, expected)

    def _create_mismatch_error(self, subject: str, actual: str, expected: str) -> MismatchError:
        info = self.info
        return MismatchError(
            f"the {subject} has the fingerprint {actual[:64]!r}, but the BS's {info.name} has "
            f"{expected!r} for the cell {info.cell} at rank {info.rank}: use the same weights, "
            "codec, cell and rank at the UE and the BS"
        )

    def _check_budget(self, payload: Bytes, max_bits: Ints) -> None:
        check_max_bits(max_bits, self.scheme)
        bits = np.unpackbits(payload, axis=1)
        exceeds_budget = bits.any(axis=1, where=np.arange(bits.shape[1]) >= max_bits[:, None])
        if exceeds_budget.any():
            raise InvalidInputError(
                f"a payload's bits after max_bits={max_bits[exceeds_budget][0]} must be zero; "
                "give the max_bits that it was encoded with"
            )

    def _check_complete(self, report: Report, padded: Bytes, status: Bytes, state: State) -> None:
        """Raise `InvalidInputError` if a payload was cut to fewer bits than its report has."""
        if self.session:
            is_independent = self.scheme.stands_alone(padded)
            status, stream_state = self.session.find_states(report, status, is_independent)
            state = {**state, **stream_state}
        bit_counts = self.scheme.count_payload_bits(padded, state)
        byte_count = report.payload.shape[1]
        is_truncated = (bit_counts > 8 * byte_count) & (status == Status.OK)
        if is_truncated.any():
            advice = "; if it was encoded with max_bits, give that too"
            raise InvalidInputError(
                f"a payload must hold its whole report, {bit_counts[is_truncated][0]} bits, got "
                f"{byte_count} bytes{'' if self.scheme.min_bits is None else advice}"
            )


def create_missing_uplink_error(codec_name: str) -> InvalidInputError:
    """Return the error for a call without an uplink, which names codecs that need none."""
    return InvalidInputError(
        f"{codec_name} needs the uplink, h_ul, or a sounding of it (codecs that need no uplink: "
        "type1, etype2-pc1 to -pc8 and pursuit-N)"
    )
