"""Carrying one codec's reports from the UE to the BS, with bit errors or losses on the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, Real
from csilink.channel.dataset import Dataset
from csilink.lab.evaluation.reporting import Entry, Reporting

_REPORTS_PER_SOUNDING = 20
"""With precoded CSI-RS, a UE can predict only while the BS keeps the same sounding."""
_BIT_ERROR_STREAM = 2
"""Extends a seed, so that bit errors are independent of the other draws."""


@dataclass(frozen=True)
class Reception:
    """What the BS has after one round of reports.

    Attributes:
        precoder: `[sample, subband, bs_antenna, layer]`.
        lengths: `[sample]`, each report's length in bits.
        shuffled_precoder: As `precoder`, decoded from the previous sample's payload.
    """

    precoder: Complex
    lengths: Ints
    shuffled_precoder: Complex | None = None


class Session(Protocol):
    """The UEs and the BS of one entry, for one chunk of users."""

    @property
    def is_stateful(self) -> bool:
        """Whether a reception depends on earlier time steps, which must then be sent too."""

    def send_reports(self, step_index: int, estimated: Dataset) -> Reception:
        """Encode the estimated downlink, and decode whatever reaches the BS."""


@dataclass(frozen=True)
class SingleReportSession:
    """One report from each stationary user. The BS decodes it with any bit errors that it has.

    Attributes:
        seed: The random seed of the bit errors.
        shuffle: Whether to decode each sample from the previous sample's payload too.
    """

    entry: Entry
    snr_db: float | None
    bit_error_rate: float
    seed: Sequence[int]
    shuffle: bool
    is_stateful = False

    def send_reports(self, step_index: int, estimated: Dataset) -> Reception:
        """Encode the estimated downlink, and decode whatever reaches the BS."""
        codec = self.entry.codec
        result = codec.feedback(estimated.h_dl, estimated.h_ul, snr_db=self.snr_db, check=False)
        if not codec.bits:
            return Reception(result.precoder, result.lengths)
        payload = result.payload
        precoder = result.precoder
        if self.bit_error_rate:
            payload = add_bit_errors(payload, result.lengths, self.bit_error_rate, self.seed)
            precoder = codec.decode(payload, estimated.h_ul)
        shuffled_precoder = None
        if self.shuffle:
            shuffled_precoder = codec.decode(np.roll(payload, 1, axis=0), estimated.h_ul)
        return Reception(precoder, result.lengths, shuffled_precoder)


def add_bit_errors(
    payload: Bytes, lengths: Ints, bit_error_rate: float, seed: Sequence[int]
) -> Bytes:
    """Return `payload`, `[sample, byte]`, with random errors in its first `lengths` bits.

    A seed gives errors at the same bit positions for any payload size, and so for any codec.
    """
    bit_count = 8 * payload.shape[1]
    rng = np.random.default_rng([*seed, _BIT_ERROR_STREAM])
    draws = rng.random((bit_count, len(payload))).T
    is_sent = np.arange(bit_count) < lengths[:, None]
    return payload ^ np.packbits((draws < bit_error_rate) & is_sent, axis=1)


class StreamSession:
    """A stream of reports from moving users. The UE learns of a loss before its next report.

    Args:
        loss_draws: `[step, user]`, uniform in [0, 1). All entries get the same, so a report is
            lost wherever a shorter one is.
    """

    def __init__(
        self, entry: Entry, snr_db: float | None, reporting: Reporting, loss_draws: Real
    ) -> None:
        self.is_stateful = entry.tracked or entry.predicted or not reporting.is_lossless
        self._entry = entry
        self._snr_db = snr_db
        self._reporting = reporting
        self._loss_draws = loss_draws
        self._ue = entry.codec.stream(ahead=reporting.delay_periods if entry.predicted else 0)
        self._bs = entry.codec.stream()
        keeps_sounding = entry.predicted and entry.codec.pilot_ports
        self._reports_per_sounding = _REPORTS_PER_SOUNDING if keeps_sounding else 1
        self._h_ul: Complex | None = None
        self._pilots: Complex | None = None

    def send_reports(self, step_index: int, estimated: Dataset) -> Reception:
        """Encode the estimated downlink. Where a report is lost, the BS keeps its last precoder."""
        if estimated.h_ul is not None and step_index % self._reports_per_sounding == 0:
            self._h_ul = estimated.h_ul
            self._pilots = self._entry.codec.pilots(estimated.h_ul)
        payload = self._ue.encode(estimated.h_dl, pilots=self._pilots, snr_db=self._snr_db)
        lengths = self._ue.lengths(payload)
        delivery_probability = self._reporting.compute_delivery_probability(lengths)
        is_lost = self._loss_draws[step_index] >= delivery_probability
        precoder = self._bs.decode(payload, self._h_ul, lost=is_lost)
        if self._entry.tracked:
            self._ue.restart(is_lost)
        else:
            self._ue.restart()
        return Reception(precoder, lengths)
