"""A codec's public methods in a stream: reports over time, from users who join and leave."""

import warnings
import zlib
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from csilink.array_conversion import to_numpy
from csilink.arrays import Bytes, Complex, Ints
from csilink.channel.checks import Status, require_all_valid
from csilink.channel.layout import Layout
from csilink.codecs.payload import count_bytes
from csilink.codecs.pipeline.arguments import (
    MAX_SEQUENCE_NUMBER,
    parse_integers,
    parse_mask,
    parse_payload,
    parse_user_ids,
    parse_user_list,
)
from csilink.codecs.pipeline.facade import Facade, FeedbackInput
from csilink.codecs.pipeline.payload_array import read_metadata
from csilink.codecs.results import CodecInfo, Downlink, Feedback, Report, Sounding, StreamCall
from csilink.errors import CsilinkWarning, InvalidInputError


class StreamWarning(CsilinkWarning):
    """A stream's results are valid, but worse than tracking and prediction could make them."""


@dataclass(slots=True)
class _User:
    """What the caller's side knows of a user. The sessions at the UE and the BS hold the state.

    Attributes:
        must_restart: Whether the next report must be independent.
        uplink_checksum: That of the last uplink, if it decides the pilots of a predicted report.
    """

    has_reported: bool = False
    must_restart: bool = False
    uplink_checksum: int | None = None


@dataclass(eq=False, repr=False)
class Stream(Facade):
    """A codec whose calls are one period apart. One thread may use it at a time.

    Use `feedback`; or `encode` on one stream and `decode` on another. Any subset of the users may
    report in a call. SGCS is against the given channel, also where a predicted one is reported.

    Attributes:
        ahead: The prediction horizon, in periods.
        status: `[sample]`, after `decode`: which precoders are new, and which were kept.
    """

    ahead: int = 0
    status: Bytes = field(default_factory=lambda: np.zeros(0, np.uint8), init=False)
    _period: int = field(default=0, init=False)
    _last_user_ids: list[int] = field(default_factory=list, init=False)
    _users: dict[int, _User] = field(default_factory=dict, init=False)

    @property
    def fingerprint(self) -> str:
        """The codec's fingerprint, with the suffix `-stream` if its reports can be differential."""
        return self.backend.ue_info.stream_fingerprint

    def feedback(
        self,
        h_dl: ArrayLike,
        h_ul: ArrayLike | None = None,
        *,
        user_ids: ArrayLike | None = None,
        lost: ArrayLike | None = None,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
        check: bool = True,
    ) -> Feedback:
        """Run `Codec.feedback` for the next period.

        Args:
            user_ids: Each sample's user, as any integers. By default, they are 0, 1, and so on.
            lost: A mask of the reports that do not reach the BS. The UE learns of them.
        """
        if _is_empty_period(h_dl, user_ids):
            return self._skip_period()
        arguments = self._read_feedback_input(h_dl, h_ul, None, snr_db, max_bits, layout, check)
        return self._exchange_period(arguments, user_ids, lost)

    def report(
        self,
        h_dl: ArrayLike,
        sounding: Sounding | None = None,
        *,
        user_ids: ArrayLike | None = None,
        lost: ArrayLike | None = None,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
        check: bool = True,
    ) -> Feedback:
        """Run `feedback` with an uplink that `sound` gave to the BS before."""
        if _is_empty_period(h_dl, user_ids):
            return self._skip_period()
        arguments = self._read_feedback_input(h_dl, None, sounding, snr_db, max_bits, layout, check)
        return self._exchange_period(arguments, user_ids, lost)

    def encode(
        self,
        h_dl: ArrayLike,
        *,
        user_ids: ArrayLike | None = None,
        pilots: ArrayLike | None = None,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
    ) -> Bytes:
        """Return the next period's payloads, which carry their user ids and sequence numbers."""
        if _is_empty_period(h_dl, user_ids):
            return self._skip_period().payload
        downlink = self._read_encoder_input(h_dl, pilots, snr_db, max_bits, layout)
        with self._run_period(downlink, user_ids, None) as downlink:
            report = self._encode_batch(downlink)
        self._record_reports(report)
        if report.status.any():
            # The caller gets none of these reports, so none can be built on.
            self.restart(user_ids=self._last_user_ids)
        require_all_valid(report.status)
        return report.payload

    def decode(
        self,
        payload: ArrayLike,
        h_ul: ArrayLike | None = None,
        *,
        user_ids: ArrayLike | None = None,
        sequence_number: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        lost: ArrayLike | None = None,
        layout: Layout | str | None = None,
    ) -> Complex:
        """Return precoders from an array that a stream returned, or from bare bytes.

        A user whose report is `lost`, or builds on a lost one, keeps its last precoder and is
        flagged in `status`.

        Args:
            user_ids: For bare bytes, each sample's user.
            sequence_number: Required for bare bytes: one value, or one for each sample. It must
                rise by one with each report that the UE made for that user.
            max_bits: For bare bytes, the budget that they were encoded with, if any.
        """
        received = np.array(to_numpy(payload, "payload"), ndmin=1)
        if not len(received):
            result = self._create_empty_result(self.backend.bs_info)
            self.status = result.status
            return result.precoder
        is_lost = parse_mask("lost", False if lost is None else lost, len(received))
        report = read_metadata(payload, self.backend.bs_info)
        if report:
            # An invalid sample's row holds no report.
            is_lost |= ~np.isin(report.status, (Status.OK, Status.REPORT_LOST))
        received[is_lost] = 0
        if report:
            report = replace(report, payload=parse_payload(received, report.bits))
        else:
            report = self.label_payload(received, self.backend.bs_info.stream_fingerprint, max_bits)
        report = replace(
            _add_stream_metadata(report, user_ids, sequence_number),
            status=np.where(is_lost, Status.REPORT_LOST, Status.OK).astype(np.uint8),
        )
        self.backend.start_stream_call(len(received))
        precoder, self.status = self._decode_batch(report, h_ul, layout)
        require_all_valid(np.where(self.status == Status.REPORT_LOST, Status.OK, self.status))
        return precoder

    def lengths(self, payload: ArrayLike) -> Ints:
        """Return each report's own bit count, for an array that a stream returned."""
        report = read_metadata(payload, self.backend.ue_info)
        if report is None or report.lengths is None:
            raise InvalidInputError(
                "payload must be an array that a stream returned, or rows of one, got bare bytes"
            )
        return report.lengths

    def restart(self, samples: ArrayLike = True, *, user_ids: ArrayLike | None = None) -> None:
        """Make some users' next report independent; by default, that of every user.

        Args:
            samples: A mask over the samples of the last call.
            user_ids: The users, in place of a mask.
        """
        if user_ids is not None:
            ids = parse_user_list(user_ids).tolist()
        elif np.ndim(samples) == 0:
            ids = list(self._users) if parse_mask("samples", samples, 1)[0] else []
        elif self._last_user_ids:
            mask = parse_mask("samples", samples, len(self._last_user_ids))
            ids = list(compress(self._last_user_ids, mask))
        else:
            ids = []
        for user_id in self._users.keys() & ids:
            self._users[user_id].must_restart = True

    def release_users(self, user_ids: ArrayLike | Set[int]) -> None:
        """Free these users' state at the UE and the BS. An id may join again, as a new user."""
        ids = parse_user_list(user_ids)
        self.backend.release_users(ids)
        for user_id in ids.tolist():
            self._users.pop(user_id, None)

    def close(self) -> None:
        """Release all users."""
        self._users.clear()
        self.backend.close_stream()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a stream cannot be pickled or copied, as two copies would use the same sequence "
            "numbers; pickle its codec, and open a stream in each process"
        )

    def _exchange_period(
        self, arguments: FeedbackInput, user_ids: ArrayLike | None, lost: ArrayLike | None
    ) -> Feedback:
        with self._run_period(arguments.downlink, user_ids, lost) as downlink:
            result = self._exchange_batch(replace(arguments, downlink=downlink))
        self._record_reports(result)
        if self.ahead and arguments.h_ul is not None and self.pilot_ports:
            self._warn_if_pilots_changed(arguments.h_ul)
        return result

    @contextmanager
    def _run_period(
        self, downlink: Downlink, user_ids: ArrayLike | None, lost: ArrayLike | None
    ) -> Iterator[Downlink]:
        """Yield `downlink` with its users and its period.

        A call with invalid input is no period. After any other failure the users restart, since
        the BS may or may not have received their reports.
        """
        sample_count = len(downlink.h)
        ids = parse_user_ids(user_ids, sample_count)
        users = [self._users.setdefault(user_id, _User()) for user_id in ids.tolist()]
        call = StreamCall(
            user_ids=ids,
            period=self._period + 1,
            restart=np.array([user.must_restart for user in users]),
            lost=None if lost is None else parse_mask("lost", lost, sample_count),
        )
        self.backend.start_stream_call(sample_count)
        try:
            yield replace(downlink, stream=call)
        except InvalidInputError:
            raise
        except BaseException:
            self._period = call.period
            self.restart(user_ids=ids)
            raise
        self._period = call.period
        self._last_user_ids = ids.tolist()

    def _record_reports(self, report: Report) -> None:
        """Mark the last call's users as having reported, and warn if the UE had lost any."""
        assert report.report_count is not None
        forgotten_ids = []
        for user_id, count in zip(self._last_user_ids, report.report_count.tolist(), strict=True):
            user = self._users[user_id]
            if user.has_reported and count == 1:
                forgotten_ids.append(user_id)
            user.has_reported = True
            user.must_restart = False
        if forgotten_ids:
            _issue_warning(
                f"the UE has lost the state of {len(forgotten_ids)} users of this stream, such as "
                f"{forgotten_ids[0]}, so their tracking and prediction start again: it restarted, "
                "or the stream expired or was evicted (see --stream-age and --stream-bytes)"
            )

    def _warn_if_pilots_changed(self, h_ul: Complex) -> None:
        has_changed = False
        for user_id, uplink in zip(self._last_user_ids, h_ul, strict=True):
            user = self._users[user_id]
            checksum = zlib.crc32(uplink.tobytes())
            has_changed |= user.uplink_checksum not in (None, checksum)
            user.uplink_checksum = checksum
        if has_changed:
            _issue_warning(
                "the UE predicts only while its pilots stay the same, and the uplink has changed "
                "since the last period: keep one uplink for many reports"
            )

    def _skip_period(self) -> Feedback:
        """Let a period pass in which no user reports."""
        self._period += 1
        self._last_user_ids = []
        return self._create_empty_result(self.backend.ue_info)

    def _create_empty_result(self, info: CodecInfo) -> Feedback:
        no_values = np.zeros(0, np.int64)
        return Feedback(
            payload=np.zeros((0, count_bytes(info.bits)), np.uint8),
            status=np.zeros(0, np.uint8),
            codec=self.name,
            cell=self.cell,
            configured_rank=self.rank,
            fingerprint=info.stream_fingerprint,
            bits=info.bits,
            lengths=no_values,
            cqi=no_values,
            is_independent=np.zeros(0, bool),
            user_ids=no_values,
            report_count=no_values,
            sequence_number=no_values,
            precoder=np.zeros((0, self.cell.subbands, self.cell.ports, info.layers), np.complex64),
            sgcs=np.zeros((0, info.layers), np.float32),
        )


def _is_empty_period(h_dl: ArrayLike, user_ids: ArrayLike | None) -> bool:
    has_no_users = user_ids is not None and not len(parse_user_list(user_ids))
    return has_no_users and not to_numpy(h_dl, "h_dl").size


def _issue_warning(message: str) -> None:
    """Issue a `StreamWarning` at the line that called the stream."""
    warnings.warn(message, StreamWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def _add_stream_metadata(
    report: Report, user_ids: ArrayLike | None, sequence_number: ArrayLike | None
) -> Report:
    """Complete a report's metadata from the arguments of `decode`."""
    sample_count = len(report.payload)
    if report.user_ids is not None:
        ids = parse_user_ids(report.user_ids, sample_count)
        if user_ids is not None and not np.array_equal(parse_user_list(user_ids), ids):
            raise InvalidInputError(
                f"user_ids must be those that the payload carries, starting {ids[:5].tolist()}, "
                f"got {parse_user_list(user_ids)[:5].tolist()}"
            )
        return report
    if sequence_number is None:
        raise InvalidInputError(
            "a stream's decode needs sequence_number for bytes without a stream's metadata, so "
            "that it can detect a missing report; reports made outside a stream go to the codec's "
            "own decode"
        )
    numbers = parse_integers(
        "sequence_number", sequence_number, sample_count, 0, MAX_SEQUENCE_NUMBER
    )
    return replace(report, user_ids=parse_user_ids(user_ids, sample_count), sequence_number=numbers)
