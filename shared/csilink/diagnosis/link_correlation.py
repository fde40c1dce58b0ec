"""Statistics of downlink/uplink samples. In FDD, both links have power in the same directions."""

import numpy as np

from csilink.arrays import Complex, Mask, Real
from csilink.channel.cell import Cell
from csilink.diagnosis.covariance import ArrayGrid, compute_covariances, get_grid
from csilink.diagnosis.significance import compute_sample_weights
from csilink.diagnosis.spectra import Matcher, flatten_lags, get_matcher

_SAME_LOCATION_SIMILARITY = 0.9
_SAME_GEOMETRY_SIMILARITY = 0.5
_MIN_DIRECTIONAL_SPECTRUM_SNR = 2
_NOISE_MARGIN = 1.3


class LinkStatistics:
    """The spatial statistics of one link's samples.

    Attributes:
        h: `[sample, subband, ue_antenna, bs_antenna]`, calibrated and at unit gain.
        covariance: `[sample, port, port]`.
        lags: `[sample, column lag, row lag]`, the covariance's lag sums.
        spectrum_power: `[sample]`, the power of the lag sums.
        spectrum_snr: `[sample]`, that power over what white noise would give.
        similarity: `[sample, sample]`, the correlation that the spectra would have without noise.
        geometry_count: The number of samples with clearly different directions.
    """

    def __init__(self, h: Complex, grid: ArrayGrid) -> None:
        self.h = h
        self.covariance = compute_covariances(h)
        self.lags = grid.sum_lags(self.covariance)
        features = flatten_lags(self.lags)
        self.spectrum_power: Real = np.vecdot(features, features)
        port_count = grid.ports.size
        row_counts = np.count_nonzero(h.any(axis=3), axis=(1, 2))
        noise_power = (len(grid.pair_indices) - port_count) / port_count**2 / row_counts
        self.spectrum_snr: Real = self.spectrum_power / (noise_power + 1e-30)

        signal_fraction = np.clip(1 - _NOISE_MARGIN / (self.spectrum_snr + 1e-30), 0.1, 1)
        norms = np.sqrt(self.spectrum_power * signal_fraction)
        self.similarity: Real = features @ features.T / (np.outer(norms, norms) + 1e-30)
        is_same_geometry = self.similarity > _SAME_GEOMETRY_SIMILARITY
        self.geometry_count = float(compute_sample_weights(is_same_geometry).sum())


class LinkCorrelation:
    """The match between the downlinks and the uplinks of some samples.

    Attributes:
        match_matrix: `[downlink sample, uplink sample]`.
        matches: `[sample]`, its diagonal.
        mean_match: The mean of that.
        chance_match: The mean match with the uplinks of other locations; None if there are none.
        channel_weights: `[sample]`, under which the repeats of a channel count once.
        location_weights: Under which samples also count once if both their spectra are similar.
    """

    def __init__(
        self, downlink: LinkStatistics, uplink: LinkStatistics, is_repeat: Mask, cell: Cell
    ) -> None:
        self.downlink = downlink
        self.uplink = uplink
        self.cell = cell
        self.grid = get_grid(cell)
        self.matcher = get_matcher(cell, cell.uplink_scale)
        self.dl_features = self.matcher.compute_downlink_features(downlink.lags)
        self.match_matrix = self.dl_features @ self.matcher.compute_uplink_features(uplink.lags).T
        self.matches = self.match_matrix.diagonal()
        self.mean_match = min(float(self.matches.mean()), 1.0)

        similarity = np.minimum(downlink.similarity, uplink.similarity)
        is_same_location = (similarity > _SAME_LOCATION_SIMILARITY) | is_repeat
        other_matches = self.match_matrix[~is_same_location]
        self.chance_match = float(other_matches.mean()) if other_matches.size else None
        self.channel_weights = compute_sample_weights(is_repeat)
        self.location_weights = compute_sample_weights(is_same_location)

    @property
    def uplink_has_directions(self) -> bool:
        """Whether the uplink's spectra stand out from white noise."""
        return bool(self.uplink.spectrum_snr.mean() > _MIN_DIRECTIONAL_SPECTRUM_SNR)

    def match_uplink(self, ul_lags: Complex, matcher: Matcher | None = None) -> Real:
        """Return each downlink's match with other lag sums or by another matcher, `[sample]`."""
        ul_features = (matcher or self.matcher).compute_uplink_features(ul_lags)
        matches: Real = np.vecdot(self.dl_features, ul_features)
        return matches
