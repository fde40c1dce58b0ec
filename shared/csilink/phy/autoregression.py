"""The compiled AR fit and extrapolation behind `csilink.phy.prediction`, which has the method.

Importing this module imports Numba. Each SIMD lane holds one beam-delay bin, so a block of `LANES`
bins is `[row, (re, im), lane]`. A series is one of the time series that share a bin's taps.
"""

import numpy as np

from csilink.arrays import Complex, Real
from csilink.jit import LANES, compiled
from csilink.simd import conj, inner, load, sqrt_abs, store

_RIDGE = 3e-4
"""The diagonal loading, as a fraction of the covariance's mean diagonal entry."""
_MIN_LOADING = 1e-20
_NORM_FLOOR = 1e-200
_EQUATIONS_PER_TAP = 4
_MAX_GROWTH = 1.5
"""The limit on a bin's predicted power over its highest measured power: a fit may be unstable."""


@compiled
def extrapolate_bins(bins: Real, ahead: int) -> Real:
    """Fit an AR model to each bin, and return its backtest and its prediction.

    Args:
        bins: `[beam, time, series, block, (re, im), lane]`.
        ahead: The number of periods after the newest time.

    Returns:
        The same axes with two times: the newest as the earlier ones predict it, and the one that
        is `ahead` of the newest.
    """
    beam_count, time_count, series_count, block_count = bins.shape[:4]
    result = np.empty((beam_count, 2, series_count, block_count, 2, LANES), np.float32)
    x = np.empty(((time_count + ahead) * series_count, 2, LANES), np.float32)
    gram = np.empty((time_count * time_count, 2, LANES), np.float32)
    factor = np.empty_like(gram)
    powers = np.empty((2, LANES), np.float32)
    for beam in range(beam_count):
        source = bins[beam].reshape(-1, 2, LANES)
        target = result[beam].reshape(-1, 2, LANES)
        for block in range(block_count):
            for row in range(time_count * series_count):
                store(x, row, load(source, row * block_count + block))
            _correlate_times(x, time_count, series_count, gram)
            # The backtest comes last, as it overwrites the newest time.
            for index, input_count, steps in ((1, time_count, ahead), (0, time_count - 1, 1)):
                order = _choose_order(input_count, series_count)
                _sum_covariance(gram, time_count, input_count, order, factor)
                _solve_taps(factor, order)
                for lane in range(LANES):
                    max_power = np.float32(0)
                    for time in range(input_count):
                        max_power = max(max_power, gram[time * time_count + time, 0, lane])
                    powers[0, lane] = _MAX_GROWTH * max_power
                for time in range(input_count, input_count + steps):
                    _predict_time(x, time, series_count, factor, order, powers)
                for series in range(series_count):
                    predicted = load(x, (input_count + steps - 1) * series_count + series)
                    store(target, (index * series_count + series) * block_count + block, predicted)
    return result


@compiled
def _choose_order(time_count: int, series_count: int) -> int:
    """Return the highest AR order that has `_EQUATIONS_PER_TAP`, up to 2/3 of `time_count`."""
    max_order_for_equations = (
        2 * series_count * time_count // (2 * series_count + _EQUATIONS_PER_TAP)
    )
    return max(1, min(2 * time_count // 3, max_order_for_equations))


@compiled
def _correlate_times(x: Real, time_count: int, series_count: int, gram: Real) -> None:
    """Fill the lower triangle of `gram[time, time]` from `x[time, series]`, both flattened."""
    for late in range(time_count):
        for early in range(late + 1):
            left, right = late * series_count, early * series_count
            total = load(x, left) * conj(load(x, right))
            for series in range(1, series_count):
                total += load(x, left + series) * conj(load(x, right + series))
            store(gram, late * time_count + early, total)


@compiled
def _sum_covariance(gram: Real, stride: int, time_count: int, order: int, r: Real) -> None:
    """Fill the lower triangle of `r` with the loaded covariance of windows of `order + 1` times.

    Reversed in time and conjugated, tones keep their frequency, which doubles the equations.
    `gram` has rows of `stride` entries, and `r` of `order + 1`.
    """
    size = order + 1
    for row in range(size):
        for column in range(row + 1):
            forward = row * stride + column
            backward = (order - column) * stride + order - row
            total = load(gram, forward) + load(gram, backward)
            for shift in range(stride + 1, (time_count - order) * (stride + 1), stride + 1):
                total += load(gram, forward + shift) + load(gram, backward + shift)
            store(r, row * size + column, total)
    trace = load(r[0], 0)
    for row in range(1, size):
        trace += load(r[row * size + row], 0)
    loading = trace * (_RIDGE / size) + _MIN_LOADING
    for row in range(order):
        diagonal = r[row * size + row]
        store(diagonal, 0, load(diagonal, 0) + loading)


@compiled
def _solve_taps(r: Real, order: int) -> None:
    """Solve the normal equations in place. The last row of `r` gets the taps, oldest first."""
    size = order + 1
    # Cholesky's factor replaces the covariance. Its last row is then the forward substitution.
    for column in range(order):
        for row in range(column, size):
            entry = load(r, row * size + column)
            for k in range(column):
                entry -= load(r, row * size + k) * conj(load(r, column * size + k))
            store(r, row * size + column, entry)
        pivot = 1.0 / sqrt_abs(inner(load(r, column * size + column), 1 + 0j))
        store(r, column * size + column, pivot * (1 + 0j))
        for row in range(column + 1, size):
            store(r, row * size + column, load(r, row * size + column) * pivot)
    for row in range(order - 1, -1, -1):
        tap = load(r, order * size + row)
        for later in range(row + 1, order):
            tap -= load(r, order * size + later) * load(r, later * size + row)
        store(r, order * size + row, tap * load(r, row * size + row))


@compiled
def _predict_time(x: Real, time: int, series_count: int, r: Real, order: int, powers: Real) -> None:
    """Predict one time of `x` with the taps in `r`, and limit its power to `powers[0]`.

    `powers[1]` is scratch memory.
    """
    first_tap = order * (order + 1)
    first_row = time * series_count
    for row in range(first_row, first_row + series_count):
        oldest = row - order * series_count
        value = load(x, oldest) * load(r, first_tap)
        for tap in range(1, order):
            value += load(x, oldest + tap * series_count) * load(r, first_tap + tap)
        store(x, row, value)
    power = inner(load(x, first_row), load(x, first_row))
    for row in range(first_row + 1, first_row + series_count):
        power += inner(load(x, row), load(x, row))
    store(powers, 1, power)
    for lane in range(LANES):
        excess = powers[1, lane] / powers[0, lane]
        powers[1, lane] = 1 / np.sqrt(excess) if excess > 1 else 1
    for row in range(first_row, first_row + series_count):
        store(x, row, load(x, row) * load(powers, 1))


@compiled
def compute_mismatch(estimate: Complex, actual: Complex) -> float:
    """Return 1 minus the cosine between the HᴴH of two channels, averaged over subbands.

    Like a precoder, it is invariant to a subband's phase and gain. The channels are
    `[subband, ue_antenna, port]`.
    """
    total = 0.0
    for subband in range(len(actual)):
        left, right = estimate[subband], actual[subband]
        norms = np.sqrt(_compute_overlap_power(left, left) * _compute_overlap_power(right, right))
        total += _compute_overlap_power(left, right) / (norms + _NORM_FLOOR)
    return 1 - total / len(actual)


@compiled
def _compute_overlap_power(left: Complex, right: Complex) -> float:
    """Return the squared Frobenius norm of `left @ rightᴴ`."""
    total = 0.0
    for a in range(len(left)):
        for b in range(len(right)):
            overlap = np.complex64(0)
            for port in range(left.shape[1]):
                overlap += left[a, port] * right[b, port].conjugate()
            total += np.float64(overlap.real) ** 2 + np.float64(overlap.imag) ** 2
    return total
