"""A proportional-fair MU-MIMO scheduler, whose layers share the entire band by zero-forcing.

Every reported layer is a candidate. The scheduler greedily adds the candidate that most raises the
weighted sum of expected rates, until none raises it.
"""

from dataclasses import dataclass

import numpy as np

from csilink.arrays import Complex, Ints, Real
from csilink.phy.zero_forcing import (
    REGULARISATION,
    compute_regularised_gram,
    compute_zero_forcing_beams,
)

MAX_LAYERS = 12
MIN_SINR = 10**-0.16
"""The linear SINR at which the lowest MCS has a BLER of 10%."""
MAX_SINR = 10**2.4
"""The linear SINR at which the highest MCS has a BLER of 10%."""
_LAYER_STEP_DB = 5.0
"""The assumed loss from each of a user's layers to the next, as one CQI covers all of them."""


@dataclass(frozen=True)
class Grant:
    """One slot's transmission. Its layers share the power equally.

    Attributes:
        user: `[layer]`, the index of the user that each layer is sent to.
        beams: `[subband, bs_antenna, layer]`, of unit norm.
        expected_sinr: `[subband, layer]`, linear, before the outer loop's correction.
    """

    user: Ints
    beams: Complex
    expected_sinr: Real


class Scheduler:
    """Schedules slots from one round of reports, which is all that the BS knows of the downlink.

    Args:
        precoder: `[user, subband, bs_antenna, layer]`, with zeros for unused layers.
        sinr: `[user]`, linear: that of each layer when the user is served alone, from its CQI.
        multi_user: Whether several users may share a slot.
    """

    def __init__(self, precoder: Complex, sinr: Real, multi_user: bool) -> None:
        _, _, port_count, layer_count = precoder.shape
        self._multi_user = multi_user
        self._max_layers = min(MAX_LAYERS, port_count)

        layers = np.arange(layer_count)
        rank = np.count_nonzero(precoder.any(axis=(1, 2)), axis=1)[:, None]
        offset_db = _LAYER_STEP_DB * ((rank - 1) / 2 - layers)
        full_power_sinr = sinr[:, None] * rank * 10 ** (offset_db / 10)
        is_candidate = (layers < rank) & (full_power_sinr >= MIN_SINR)

        # These are indexed by candidate, in the order of users and then of layers.
        self._user, self._layer = np.nonzero(is_candidate)
        self._full_power_sinr = full_power_sinr[is_candidate]
        self._vectors = precoder[self._user, :, :, self._layer].transpose(1, 2, 0).astype(complex)
        self._gram = compute_regularised_gram(self._vectors)

    def schedule_slot(self, weight: Real, sinr_correction: Real) -> Grant | None:
        """Return the grant for one slot, or None if no user can be served.

        Args:
            weight: `[user]`, the inverse of its mean rate.
            sinr_correction: `[user]`, the outer loop's factor on its SINR.
        """
        selected = np.zeros(0, np.int64)
        best_utility = 0.0
        inverse_gram = np.zeros((len(self._gram), 0, 0), complex)
        eligible = np.flatnonzero(self._layer == 0)
        while len(eligible) and len(selected) < self._max_layers:
            # [layer, option]: each option is the selected candidates, and one eligible candidate.
            options = np.vstack([np.repeat(selected[:, None], len(eligible), axis=1), eligible])
            users = self._user[options]
            sinr = self._predict_sinr(options, inverse_gram)
            rate = _compute_rate(sinr * sinr_correction[users]).mean(axis=0)
            utility = (rate * weight[users]).sum(axis=0)
            best = utility.argmax()
            if utility[best] <= best_utility:
                break
            selected = options[:, best]
            best_utility = utility[best]
            expected_sinr = sinr[..., best]
            inverse_gram = np.linalg.inv(self._gram[:, selected[:, None], selected])

            # A user's next layer becomes eligible once its previous one is selected.
            eligible[best] += 1
            if eligible[best] == len(self._layer) or self._layer[eligible[best]] == 0:
                eligible = np.delete(eligible, best)
            if not self._multi_user:
                eligible = eligible[self._user[eligible] == self._user[selected[0]]]
        if not len(selected):
            return None
        return Grant(
            user=self._user[selected],
            beams=compute_zero_forcing_beams(self._vectors[:, :, selected]),
            expected_sinr=expected_sinr,
        )

    def _predict_sinr(self, options: Ints, inverse_gram: Complex) -> Real:
        """Return the SINR, `[subband, layer, option]`, of options that differ in their last layer.

        Zero-forcing scales a layer's power by the reciprocal of its diagonal entry of the inverse
        Gram matrix. `inverse_gram` is that of the common layers, and a Schur complement extends it.
        """
        cross_gram = self._gram[:, options[:-1, :1], options[-1]]
        solved = inverse_gram @ cross_gram
        projection = (cross_gram.conj() * solved).real.sum(axis=1, keepdims=True)
        schur_complement = 1 + REGULARISATION - projection
        diagonal = inverse_gram.diagonal(axis1=1, axis2=2).real[..., None]
        diagonal = diagonal + np.abs(solved) ** 2 / schur_complement
        zero_forcing_gain = np.hstack([1 / diagonal, schur_complement])
        sinr: Real = zero_forcing_gain * (self._full_power_sinr[options] / len(options))
        return sinr


def _compute_rate(sinr: Real) -> Real:
    """Return the Shannon rate in bit/s/Hz, capped at the highest MCS and reduced below the lowest.

    It never reaches zero, so that no user is excluded permanently.
    """
    rate: Real = np.log2(1 + np.minimum(sinr, MAX_SINR)) * np.minimum(sinr / MIN_SINR, 1)
    return rate
