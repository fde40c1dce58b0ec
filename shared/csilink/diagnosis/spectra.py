"""The match of two links: the correlation between their angular power spectra.

A spectrum is the Fourier transform of the covariance's lag sums, `[sample, column lag, row lag]`.
So the integral over directions has a closed form, a sinc for each pair of lags, and needs no scan.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from csilink.arrays import Complex, Real, compute_phasor
from csilink.channel.cell import Cell
from csilink.diagnosis.covariance import get_grid

_PROBE_HORIZONTAL_COSINES = np.linspace(-0.9, 0.9, 12)
_PROBE_VERTICAL_COSINES = np.roll(_PROBE_HORIZONTAL_COSINES, 5) / 2


@dataclass(frozen=True)
class InnerProduct:
    """The inner product of two spectra, as one matrix `[lag, lag]` for each axis of the array."""

    horizontal: Real
    vertical: Real

    def transform_lags(self, lags: Complex) -> Real:
        """Return the features of the second spectrum, to multiply with `flatten_lags(first)`."""
        if len(self.vertical) > 1:
            lags = (lags.reshape(-1, len(self.vertical)) @ self.vertical.T).reshape(lags.shape)
        return flatten_lags(np.tensordot(lags, self.horizontal, (1, 1)).swapaxes(1, 2))

    def normalise_lags(self, lags: Complex) -> Complex:
        """Scale each sample's spectrum to unit norm."""
        norm = np.sqrt(np.vecdot(flatten_lags(lags), self.transform_lags(lags)).clip(1e-30))
        normalised: Complex = lags / norm[:, None, None]
        return normalised


def build_inner_product(cell: Cell, first_scale: float, second_scale: float) -> InnerProduct:
    """Return the inner product between two carriers, each given relative to the downlink's."""

    def build_axis_matrix(element_count: int, spacing: float) -> Real:
        lag = np.arange(1 - element_count, element_count)
        distance = spacing * np.subtract.outer(first_scale * lag, second_scale * lag)
        matrix: Real = np.sinc(2 * distance).astype(np.float32)
        return matrix

    return InnerProduct(
        horizontal=build_axis_matrix(cell.columns, cell.column_spacing),
        vertical=build_axis_matrix(cell.rows, cell.row_spacing),
    )


def flatten_lags(lags: Complex) -> Real:
    """Return lag sums as real features, `[sample, feature]`."""
    return np.ascontiguousarray(lags, np.complex64).reshape(len(lags), -1).view(np.float32)


@dataclass(frozen=True)
class Matcher:
    """Computes the match between the links of one cell at one carrier ratio.

    Attributes:
        single_path_match: Matches are relative to this. It is below 1 where the array has grating
            lobes, which lie in different directions on each carrier.
    """

    downlink_product: InnerProduct
    uplink_product: InnerProduct
    cross_product: InnerProduct
    single_path_match: float = 1.0

    def compute_downlink_features(self, lags: Complex) -> Real:
        """Return `[sample, feature]`, whose dot product with the uplink's is the match."""
        return flatten_lags(self.downlink_product.normalise_lags(lags))

    def compute_uplink_features(self, lags: Complex) -> Real:
        """Return `[sample, feature]`, whose dot product with the downlink's is the match."""
        features = self.cross_product.transform_lags(self.uplink_product.normalise_lags(lags))
        return features / np.float32(self.single_path_match)

    def compute_match(self, dl_lags: Complex, ul_lags: Complex) -> Real:
        """Return each sample's match, `[sample]`."""
        dl_features = self.compute_downlink_features(dl_lags)
        match: Real = np.vecdot(dl_features, self.compute_uplink_features(ul_lags))
        return match


@lru_cache(256)
def get_matcher(cell: Cell, carrier_ratio: float) -> Matcher:
    """Return the matcher for the cell's array at `carrier_ratio`, uplink over downlink."""
    matcher = Matcher(
        downlink_product=build_inner_product(cell, 1, 1),
        uplink_product=build_inner_product(cell, carrier_ratio, carrier_ratio),
        cross_product=build_inner_product(cell, 1, carrier_ratio),
    )
    matches = matcher.compute_match(
        _build_probe_lags(cell, 1), _build_probe_lags(cell, carrier_ratio)
    )
    return replace(matcher, single_path_match=max(float(matches.mean()), 0.1))


def build_lag_ramp(cell: Cell, column_cycles: Real, row_cycles: Real) -> Complex:
    """Return phasors `[..., column lag, row lag]` from the phase cycles per column and per row."""
    column_lag = np.arange(1 - cell.columns, cell.columns)[:, None]
    row_lag = np.arange(1 - cell.rows, cell.rows)
    return compute_phasor(
        column_cycles[..., None, None] * column_lag + row_cycles[..., None, None] * row_lag
    )


def _build_probe_lags(cell: Cell, scale: float) -> Complex:
    """Return the lag sums of single paths in fixed directions, on a carrier of that `scale`."""
    column_cycles = scale * cell.column_spacing * _PROBE_HORIZONTAL_COSINES
    row_cycles = scale * cell.row_spacing * _PROBE_VERTICAL_COSINES
    lags: Complex = get_grid(cell).pair_counts * build_lag_ramp(cell, column_cycles, row_cycles)
    lags[:, cell.columns - 1, cell.rows - 1] = 0
    return lags
