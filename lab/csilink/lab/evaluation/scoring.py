"""Scoring precoders on the true downlink, and averaging the scores over time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from csilink.arrays import Complex, Ints, Real, split_into_chunks
from csilink.batching import Batch, map_arrays
from csilink.channel.cell import MAX_RANK
from csilink.channel.layers import Rank, singular_vectors
from csilink.channel.sgcs import compute_sgcs
from csilink.lab.evaluation.efficiency import compute_link_rate

_SAMPLES_PER_SVD = 512

type EfficiencyFunction = Callable[[Complex, Complex], Real]
"""Maps channels and their precoders to a spectral efficiency in bit/s/Hz, `[sample, snr]`."""


@dataclass(frozen=True)
class Score(Batch):
    """One codec's metrics for each valid sample. NaN marks a metric that was not computed.

    Attributes:
        sgcs: `[sample]`, the mean over the active layers; 0 where the BS has no precoder.
        layer_sgcs: `[sample, layer]`.
        rank: `[sample]`, the number of active layers.
        lengths: `[sample]`, each report's length in bits.
        rate: `[sample]` in bit/s/Hz, at the scorer's `snr_db`.
        shuffled_sgcs: As `sgcs`, with each sample decoded from another sample's payload.
        efficiency: `[sample, snr]` in bit/s/Hz, of a single user or of the sample's MU-MIMO group.
    """

    sgcs: Real
    layer_sgcs: Real
    rank: Real
    lengths: Real
    rate: Real
    shuffled_sgcs: Real
    efficiency: Real


@dataclass(frozen=True)
class PrecoderScorer:
    """Scores precoders, `[sample, subband, bs_antenna, layer]`, on one batch of true channels.

    Attributes:
        h_dl: `[sample, subband, ue_antenna, bs_antenna]`, at the time when the precoders are used.
        snr_db: Needed for `Score.rate`.
        compute_efficiency: Needed for `Score.efficiency`.
    """

    h_dl: Complex
    rank: Rank
    snr_db: float | None = None
    compute_efficiency: EfficiencyFunction | None = None

    def score_precoder(
        self, precoder: Complex, lengths: Ints | Real, shuffled_precoder: Complex | None = None
    ) -> Score:
        """Return the metrics of `precoder`, which was decoded from reports of `lengths` bits."""
        not_computed = np.full(len(precoder), np.nan)
        mean_sgcs, layer_sgcs = self._compute_sgcs(precoder)
        shuffled_sgcs: Real = not_computed
        if shuffled_precoder is not None:
            shuffled_sgcs, _ = self._compute_sgcs(shuffled_precoder)
        rate: Real = not_computed
        if self.snr_db is not None:
            rate = compute_link_rate(self.h_dl, precoder, self.snr_db)
        efficiency: Real = not_computed[:, None]
        if self.compute_efficiency:
            efficiency = self.compute_efficiency(self.h_dl, precoder)
        return Score(
            sgcs=mean_sgcs,
            layer_sgcs=layer_sgcs,
            rank=precoder.any(axis=(1, 2)).sum(axis=1, dtype=float),
            lengths=lengths.astype(float),
            rate=rate,
            shuffled_sgcs=shuffled_sgcs,
            efficiency=efficiency,
        )

    def score_ideal(self) -> Score:
        """Score the true singular vectors; at rank "auto", as many as give the highest rate."""
        precoder = self._reference
        if self.rank == "auto" and self.snr_db is not None:
            layers = np.arange(precoder.shape[3])
            rates = [
                compute_link_rate(self.h_dl, np.where(layers <= last, precoder, 0), self.snr_db)
                for last in layers
            ]
            best_last_layer = np.argmax(rates, axis=0)[:, None, None, None]
            precoder = np.where(layers <= best_last_layer, precoder, 0)
        return self.score_precoder(precoder, lengths=np.full(len(precoder), np.nan))

    @cached_property
    def _reference(self) -> Complex:
        return singular_vectors(self.h_dl, MAX_RANK if self.rank == "auto" else self.rank)[0]

    def _compute_sgcs(self, precoder: Complex) -> tuple[Real, Real]:
        """Return `Score.sgcs` and `Score.layer_sgcs`."""
        layer_sgcs = np.nan_to_num(
            compute_sgcs(self._reference[..., : precoder.shape[3]], precoder)
        )
        if self.rank != "auto":
            return layer_sgcs.mean(axis=1), layer_sgcs
        is_active = precoder.any(axis=(1, 2))
        mean_sgcs = layer_sgcs.sum(axis=1) / np.count_nonzero(is_active, axis=1).clip(1)
        return mean_sgcs, np.where(is_active, layer_sgcs, np.nan)


class ScoreAverager:
    """The running mean of the same users' scores over time steps, which ignores NaN."""

    def __init__(self) -> None:
        self._sums_and_counts: tuple[Score, Score] | None = None

    def add_score(self, score: Score) -> None:
        """Add the score of one time step."""
        sums = map_arrays(np.nan_to_num, score)
        counts = map_arrays(lambda values: np.where(np.isnan(values), 0, 1), score)
        if self._sums_and_counts:
            sums, counts = map_arrays(np.add, self._sums_and_counts, (sums, counts))
        self._sums_and_counts = (sums, counts)

    def compute_mean(self) -> Score:
        """Return the mean of the scores so far, which is NaN where all of them are."""
        assert self._sums_and_counts
        return map_arrays(_divide_by_count, *self._sums_and_counts)


def _divide_by_count(sums: Real, counts: Ints) -> Real:
    return sums / np.where(counts, counts, np.nan).astype(sums.dtype)


def compute_ideal_precoders(h_dl: Complex) -> Complex:
    """Return each subband's dominant right singular vector, `[sample, subband, bs_antenna, 1]`."""
    chunks = split_into_chunks(len(h_dl), _SAMPLES_PER_SVD)
    return np.concatenate([singular_vectors(h_dl[chunk], 1)[0] for chunk in chunks])
