"""Cheap statistics of a large call, which tell another data set from more of the same one.

Full validation takes as long as a fast codec needs for a thousand samples, so it cannot run on
every call. These statistics prove nothing, but the usual input errors each change one of them.
"""

import numpy as np

from csilink.arrays import Complex, Ints, Real
from csilink.channel.cell import Cell
from csilink.channel.port_phases import remove_port_phases
from csilink.diagnosis.links import Diagnosis
from csilink.jit import kernel

_SCREENED_SAMPLES = 32
_SAMPLE_POSITIONS = np.arange(_SCREENED_SAMPLES) * (1 + 5**0.5) / 2 % 1
"""Fractions of a call, in golden-ratio steps, so that users who come in turn are all read."""
_SCREENED_SUBBANDS = 3
_BAND_PORTS = 8
_LONG_LAG_FRACTION = 0.3
_MAX_EXCESS = 0.25
_EPSILON = 1e-300


class ValidatedRange:
    """The range of each statistic over the latest validated calls with the same kind of result.

    It widens with each call that was validated needlessly, which bounds the cost of noisy data.
    """

    def __init__(self) -> None:
        self._minimum: Real = np.empty(0)
        self._maximum: Real = np.empty(0)
        self._result_kind: tuple[bool, bool] | None = None

    def contains(self, statistics: Real) -> bool:
        """Return whether a result of `compute_call_statistics` is in or near the range."""
        if statistics.shape != self._minimum.shape:
            return False
        excess = np.maximum(self._minimum - statistics, statistics - self._maximum)
        return bool(excess.max() <= _MAX_EXCESS)

    def add(self, statistics: Real, diagnosis: Diagnosis) -> None:
        """Include the statistics of a call that `diagnosis` did not reject."""
        result_kind = diagnosis.conclusive, bool(diagnosis.warning)
        if result_kind != self._result_kind or statistics.shape != self._minimum.shape:
            self._result_kind = result_kind
            self._minimum = self._maximum = statistics
        self._minimum = np.minimum(self._minimum, statistics)
        self._maximum = np.maximum(self._maximum, statistics)


def compute_call_statistics(h_dl: Complex, h_ul: Complex | None, cell: Cell) -> Real:
    """Return values from -1 to 1 that describe each link's array and band, and the links' match.

    Args:
        h_dl: `[sample, subband, ue_antenna, bs_antenna]`.
        h_ul: The same axes, or None.
    """
    indices = (_SAMPLE_POSITIONS * len(h_dl)).astype(np.int64)
    correction = remove_port_phases(np.ones(cell.ports, np.complex64), cell)
    array = correction.reshape(cell.polarisations, cell.columns, cell.rows)
    long_lag = round(_LONG_LAG_FRACTION * cell.columns)
    dl_statistics, dl_correlations = _describe_link(h_dl, indices, array, long_lag)
    if h_ul is None:
        return dl_statistics
    ul_statistics, ul_correlations = _describe_link(h_ul, indices, array, long_lag)
    products = dl_correlations.conj() * ul_correlations
    # Over the long lag, the carrier ratio adds a phase that depends on the user's direction.
    column_phase = np.angle(dl_correlations[:, 1])
    products[:, 2] *= np.exp(1j * long_lag * (1 - cell.uplink_scale) * column_phase)
    match = products.real.sum(axis=0) / (np.abs(products).sum(axis=0) + _EPSILON)
    return np.concatenate([dl_statistics, ul_statistics, match])


@kernel
def _describe_link(
    h: Complex, indices: Ints, correction: Complex, long_lag: int
) -> tuple[Real, Complex]:
    """Return four statistics of the samples at `indices`, and three correlations of each.

    The statistics are the lowest correlation between consecutive phase steps along a row; the
    common offset; how much more the band's two ends differ than adjacent subbands do; and the
    strongest subband's fraction of the power. The correlations are over one row, one column and
    `long_lag` columns.

    Args:
        correction: `[polarisation, column, row]`, the phasors that calibrate the ports.
    """
    polarisations, columns, rows = correction.shape
    subband_count, antenna_count, port_count = h.shape[1:]
    correlations = np.zeros((len(indices), 3), np.complex128)
    steps = np.zeros((len(indices), columns), np.complex128)
    mismatch = np.zeros(subband_count)
    x = np.zeros((columns, rows), np.complex128)
    offset = 0j
    peak_fraction = 0.0
    for position in range(len(indices)):
        sample = h[indices[position]]
        power = peak_power = 0.0
        total = 0j
        for subband in range(subband_count):
            subband_power = previous_power = 0.0
            cross = 0j
            for port in range(min(port_count, _BAND_PORTS)):
                value = np.complex128(sample[subband, 0, port])
                previous = np.complex128(sample[subband - 1, 0, port])
                total += value
                subband_power += value.real**2 + value.imag**2
                previous_power += previous.real**2 + previous.imag**2
                cross += previous.conjugate() * value
            if 0 < subband_power * previous_power < np.inf:
                coherence = (cross.real**2 + cross.imag**2) / (subband_power * previous_power)
                mismatch[subband] += np.sqrt(max(1 - coherence, 0.0))
            power += subband_power
            peak_power = max(peak_power, subband_power)
        if not 0 < power < np.inf:
            continue
        offset += total / np.sqrt(power * subband_count * min(port_count, _BAND_PORTS))
        peak_fraction += peak_power / power

        for index in range(_SCREENED_SUBBANDS * polarisations):
            part, polarisation = divmod(index, polarisations)
            subband = (2 * part + 1) * subband_count // (2 * _SCREENED_SUBBANDS)
            for column in range(columns):
                for row in range(rows):
                    port = (polarisation * columns + column) * rows + row
                    value = sample[subband, part % antenna_count, port]
                    value *= correction[polarisation, column, row]
                    x[column, row] = value * power**-0.5 if np.isfinite(value) else 0j
                    if row:
                        correlations[position, 0] += x[column, row - 1].conjugate() * x[column, row]
                    if column:
                        step = x[column - 1, row].conjugate() * x[column, row]
                        steps[position, column] += step
                        correlations[position, 1] += step
                    if column >= long_lag:
                        distant = x[column - long_lag, row]
                        correlations[position, 2] += distant.conjugate() * x[column, row]

    continuity = 1.0
    for column in range(2, columns):
        cosine_sum = 0.0
        for position in range(len(indices)):
            product = steps[position, column - 1].conjugate() * steps[position, column]
            cosine_sum += product.real / np.sqrt(product.real**2 + product.imag**2 + _EPSILON)
        continuity = min(continuity, cosine_sum / len(indices))
    inner_mismatch = 0.0
    for subband in range(1, subband_count):
        inner_mismatch = max(inner_mismatch, mismatch[subband])
    statistics = np.empty(4)
    statistics[0] = continuity
    statistics[1] = abs(offset) / len(indices)
    statistics[2] = (mismatch[0] - inner_mismatch) / (mismatch[0] + inner_mismatch + _EPSILON)
    statistics[3] = peak_fraction / len(indices)
    return statistics, correlations
