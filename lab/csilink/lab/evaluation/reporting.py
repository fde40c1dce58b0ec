"""How moving users report: the timing, the losses, and the modes in which a codec is run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from csilink.arrays import Ints, Real
from csilink.channel.motion import PERIOD_S
from csilink.codecs import Codec
from csilink.codecs.pipeline.arguments import MAX_AHEAD


@dataclass(frozen=True)
class Reporting:
    """The timing and the losses of a stream of reports.

    Attributes:
        period_s: Between a user's reports.
        delay_s: From the UE's measurement to the use of its precoder.
        loss_probability: That a report is lost, whatever its length.
        bit_error_rate: A report with a bit error fails its CRC, and counts as lost.
    """

    period_s: float = PERIOD_S
    delay_s: float = PERIOD_S
    loss_probability: float = 0
    bit_error_rate: float = 0

    @property
    def delay_periods(self) -> int:
        """The delay, rounded to an integer number of periods. The predictor looks so far ahead."""
        return math.floor(self.delay_s / self.period_s + 0.5)

    @property
    def can_predict(self) -> bool:
        """Whether there is a delay, and it is within the predictor's range."""
        return 0 < self.delay_periods <= MAX_AHEAD

    @property
    def is_lossless(self) -> bool:
        """Whether every report reaches the BS without bit errors."""
        return not (self.loss_probability or self.bit_error_rate)

    def __str__(self) -> str:
        parts = [f"A report every {1e3 * self.period_s:g} ms, used {1e3 * self.delay_s:g} ms later"]
        if self.loss_probability:
            parts.append(f"{100 * self.loss_probability:g}% lost")
        if self.bit_error_rate:
            parts.append(f"a bit error rate of {self.bit_error_rate:g}")
        return "; ".join(parts)

    def list_notes(self) -> list[str]:
        """Return the reason why the predictor is skipped, if the delay is too long for it."""
        if self.delay_periods <= MAX_AHEAD:
            return []
        return [
            f"Skipped the predictor: it looks at most {MAX_AHEAD} periods ahead, and the delay is "
            f"{self.delay_periods} periods"
        ]

    def compute_delivery_probability(self, lengths: Ints) -> Real:
        """Return each report's delivery probability, which is 1 where `lengths` is 0 bits."""
        probability = (1 - self.loss_probability) * (1 - self.bit_error_rate) ** lengths
        return np.where(lengths > 0, probability, 1.0)


@dataclass(frozen=True)
class Entry:
    """One row of a comparison: a codec, and the mode in which it is run.

    Attributes:
        tracked: Whether reports may be differential. Otherwise each is independent.
        predicted: Whether the UE reports the channel that it predicts for the time of use.
    """

    codec: Codec
    tracked: bool = False
    predicted: bool = False


def list_entries(codecs: Sequence[Codec], reporting: Reporting | None) -> list[Entry]:
    """Return each codec in every mode that applies. Stationary users have no `reporting`."""
    if reporting is None:
        return [Entry(codec) for codec in codecs]
    entries = []
    for codec in codecs:
        prediction_modes = (False, True) if reporting.can_predict and codec.bits else (False,)
        has_stream_state = bool(codec.scheme.start(1))
        tracking_modes = (False, True) if has_stream_state else (False,)
        entries += [
            Entry(codec, tracked=tracked, predicted=predicted)
            for predicted in prediction_modes
            for tracked in tracking_modes
        ]
    return entries
