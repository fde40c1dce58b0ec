"""One codec's BS and UEs, slot by slot."""

import numpy as np

from csilink.arrays import Complex, Ints, Real
from csilink.channel.dataset import Dataset
from csilink.codecs import Codec
from csilink.lab.simulation.baselines import SHUFFLED
from csilink.lab.simulation.link import (
    ACK,
    NACK,
    NOT_SCHEDULED,
    Links,
    compute_received_sinr,
    compute_sinr_by_cqi,
)
from csilink.lab.simulation.outcome import Outcome
from csilink.lab.simulation.scheduler import Scheduler
from csilink.lab.simulation.setup import SLOT_S, WARM_UP_SLOTS, Setup

CQI_BITS = 4
_AVERAGING_SLOTS = 50
"""The time constant of the mean rates that proportional fairness divides by."""


class Sector:
    """A BS and its UEs, which all use one codec.

    Only the UEs' receivers use the true channel. The BS has the reports and the HARQ feedback, each
    after its delay.
    """

    def __init__(self, codec: Codec, setup: Setup) -> None:
        self._setup = setup
        self._is_shuffled = codec.name == SHUFFLED
        self._stream = codec.stream(ahead=setup.ahead)
        self._links = Links(setup.users, setup.count_data_elements(codec.pilot_ports))
        self._scheduler: Scheduler | None = None
        self._schedulers_by_arrival_slot: dict[int, Scheduler] = {}
        self._harq_feedback_by_arrival_slot: dict[int, Ints] = {}
        self._mean_bits_per_slot = np.ones(setup.users)

        # These totals exclude the warm-up.
        self._decoded_bits = np.zeros(setup.users, np.int64)
        self._report_count = 0
        self._report_bits = 0
        self._invalid_report_count = 0
        self._block_count = 0
        self._failed_block_count = 0
        self._layer_count = 0

    def send_reports(self, slot: int, estimated: Dataset, snr_db: Real) -> None:
        """Send each UE's CSI report. `estimated` has its downlink, and the BS's last sounding."""
        result = self._stream.feedback(estimated.h_dl, estimated.h_ul, snr_db=snr_db, check=False)
        assert result.cqi is not None
        precoder = result.precoder
        if self._is_shuffled:
            precoder = np.roll(precoder, 1, axis=0)
        scheduler = Scheduler(precoder, compute_sinr_by_cqi()[result.cqi], self._setup.multi_user)
        self._schedulers_by_arrival_slot[slot + self._setup.delay_ms] = scheduler
        if slot + self._setup.period_ms > WARM_UP_SLOTS:
            self._report_count += len(result.status)
            self._report_bits += int(np.sum(result.lengths + CQI_BITS))
            self._invalid_report_count += int(np.count_nonzero(result.status))

    def transmit_slot(self, slot: int, h: Complex, bler_draws: Real) -> None:
        """Schedule and transmit one slot.

        Args:
            h: `[user, subband, ue_antenna, bs_antenna]`, for a BS power and a noise power of 1.
            bler_draws: `[user]`, uniform in [0, 1), which decide the block errors.
        """
        self._scheduler = self._schedulers_by_arrival_slot.pop(slot, self._scheduler)
        if self._scheduler is None:
            return
        weight = 1 / self._mean_bits_per_slot
        grant = self._scheduler.schedule_slot(weight, self._links.sinr_correction)
        no_feedback = np.full(len(h), NOT_SCHEDULED)
        arrived_feedback = self._harq_feedback_by_arrival_slot.pop(slot, no_feedback)
        if grant is None:
            return
        sinr = compute_received_sinr(h, grant)
        bits, harq_feedback = self._links.send_blocks(grant, sinr, arrived_feedback, bler_draws)
        self._harq_feedback_by_arrival_slot[slot + max(1, self._setup.delay_ms)] = harq_feedback
        # The mean is of the bits sent, so a user who decodes nothing gets no extra slots. The
        # added bit keeps it above zero.
        self._mean_bits_per_slot += (bits + 1 - self._mean_bits_per_slot) / _AVERAGING_SLOTS
        if slot >= WARM_UP_SLOTS:
            self._decoded_bits += np.where(harq_feedback == ACK, bits, 0)
            self._block_count += int(np.count_nonzero(harq_feedback != NOT_SCHEDULED))
            self._failed_block_count += int(np.count_nonzero(harq_feedback == NACK))
            self._layer_count += len(grant.user)

    def compute_outcome(self) -> Outcome:
        """Return the throughput and the link statistics after the warm-up."""
        slot_count = self._setup.slots
        return Outcome(
            throughput=(self._decoded_bits / (slot_count * SLOT_S)).tolist(),
            report_bits=self._report_bits / self._report_count,
            unusable=self._invalid_report_count / self._report_count,
            blocks=self._block_count,
            failed=self._failed_block_count,
            layers=self._layer_count / slot_count,
        )
