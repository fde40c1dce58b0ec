"""The link abstraction from SINR to decoded bits, with Sionna SYS's BLER tables and outer loop."""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from sionna.phy.nr import MCSDecoderNR, TransportBlockNR
from sionna.sys import EESM, OuterLoopLinkAdaptation, PHYAbstraction

from csilink.arrays import Complex, Ints, Real
from csilink.channel.quality import CQI_TABLE, link_quality, mmse_sinr
from csilink.lab.simulation.scheduler import Grant

TARGET_BLER = 0.1

# The values of HARQ feedback, as Sionna defines them.
ACK = 1
NACK = 0
NOT_SCHEDULED = -1

_PDSCH_256QAM = {"mcs_table_index": 2, "mcs_category": 1}
_MIN_SINR = 1e-9
"""Sionna takes an SINR of 0 for a layer that is not the user's."""
_CQI_SWEEP_DB = np.arange(-12, 28, 0.05)
"""SINRs that cover every CQI."""


class Links:
    """The downlinks of a sector's users: one codeword a slot each, and no retransmissions.

    Args:
        data_element_count: The resource elements that carry one layer's data in a slot.
    """

    def __init__(self, user_count: int, data_element_count: int) -> None:
        self._user_count = user_count
        self._data_element_count = data_element_count
        self._phy, self._eesm = _load_phy_abstraction()
        self._outer_loop = OuterLoopLinkAdaptation(self._phy, user_count, TARGET_BLER)

    @property
    def sinr_correction(self) -> Real:
        """The outer loop's factor on the SINR that the BS expects, `[user]`."""
        factor: Real = 10 ** (self._outer_loop.offset.numpy().astype(float) / -10)
        return factor

    def send_blocks(
        self, grant: Grant, sinr: Real, harq_feedback: Ints, bler_draws: Real
    ) -> tuple[Ints, Ints]:
        """Select each scheduled user's MCS, and decide whether its transport block is decoded.

        Args:
            sinr: `[subband, layer]`, the true SINR of each layer of `grant`.
            harq_feedback: `[user]`, that of an earlier slot, which reaches the BS now.
            bler_draws: `[user]`, uniform in [0, 1), which decide the block errors.

        Returns:
            Each user's transport block size in bits, and its HARQ feedback for this slot.
        """
        is_users_layer = grant.user == np.arange(self._user_count)[:, None]
        layer_count = np.count_nonzero(is_users_layer, axis=1)
        element_count = torch.as_tensor(layer_count * self._data_element_count)
        # The BS averages its expected SINR over subbands and layers by Shannon rate.
        layer_rate = np.log1p(grant.expected_sinr).mean(axis=0)
        expected_sinr = np.expm1(is_users_layer @ layer_rate / layer_count.clip(1))
        mcs = self._outer_loop(
            element_count,
            torch.as_tensor(harq_feedback),
            torch.as_tensor(expected_sinr),
            **_PDSCH_256QAM,
        )

        sinr_by_user = np.where(is_users_layer, sinr.clip(_MIN_SINR)[None, :, None], 0)
        effective_sinr = self._eesm(torch.as_tensor(sinr_by_user), mcs, **_PDSCH_256QAM)
        modulation_order, code_rate = MCSDecoderNR()(mcs, **_PDSCH_256QAM)
        block_bits, code_block_bits, code_block_count = TransportBlockNR().transport_block_size(
            modulation_order, code_rate, modulation_order * element_count
        )
        code_block_bler = self._phy.get_bler(
            mcs, cb_size=code_block_bits, snr_eff=effective_sinr, **_PDSCH_256QAM
        )
        is_decoded = bler_draws < ((1 - code_block_bler) ** code_block_count).numpy()
        is_scheduled = layer_count > 0
        new_feedback = np.where(is_scheduled, np.where(is_decoded, ACK, NACK), NOT_SCHEDULED)
        return np.where(is_scheduled, block_bits.numpy(), 0), new_feedback


def compute_received_sinr(h: Complex, grant: Grant) -> Real:
    """Return the SINR, `[subband, layer]`, behind MMSE receivers that know every layer's channel.

    Args:
        h: `[user, subband, ue_antenna, bs_antenna]`, for a BS power and a noise power of 1.
    """
    users, rows = np.unique(grant.user, return_inverse=True)
    sinr = mmse_sinr(h[users] @ grant.beams, snr_db=np.zeros(len(users)))
    return sinr[rows, :, np.arange(len(rows))].T


@cache
def compute_sinr_by_cqi() -> Real:
    """Return the linear SINR for each CQI: the mean in dB of the flat channels that report it."""
    flat_channels = np.ones((len(_CQI_SWEEP_DB), 1, 1, 1), complex)
    _, reported_cqi = link_quality(flat_channels, _CQI_SWEEP_DB)
    mean_db = [_CQI_SWEEP_DB[reported_cqi == cqi].mean() for cqi in range(len(CQI_TABLE) + 1)]
    sinr: Real = 10 ** (np.array(mean_db) / 10)
    return sinr


@cache
def _load_phy_abstraction() -> tuple[Any, Any]:
    """Return Sionna's BLER tables and its mapping to an effective SINR."""
    table = files("sionna.sys") / "bler_tables" / "PDSCH_table2.json"
    return PHYAbstraction(load_bler_tables_from=str(table)), EESM()
