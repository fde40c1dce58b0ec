"""Channel prediction at the UE: the downlink some periods ahead, from its last measurements.

Only the UE runs it, so it works in front of any codec. For each sample:

1. Transform each measurement to beam-delay bins. Few paths share a bin, so over time a bin is
   nearly a sum of a few Doppler tones.
2. Fit an autoregressive (AR) model to each bin, by forward-backward least squares with diagonal
   loading. UE antennas, polarisations and rows see the same tones, so they share the taps.
3. Run the model forward, with a limit on each bin's power, and transform back.
4. Backtest: predict the newest measurement from the earlier ones in the same way. Unless that
   clearly beats holding the previous measurement, return the newest measurement unchanged.

`autoregression` has the kernels of steps 2 and 3. docs/data.md has the measured gains.
"""

import cmath
from functools import lru_cache

import numpy as np

from csilink.arrays import Complex, Ints, Real, compute_phasor
from csilink.channel.cell import Cell
from csilink.jit import LANES

HISTORY_LENGTH = 10
_MIN_HISTORY_LENGTH = 4
_DELAY_OVERSAMPLING = 2
_MIN_IMPROVEMENT = 0.1
"""The fraction by which the backtest must reduce the mismatch of the previous measurement."""
_MAX_PHASE_RAD = 0.3
"""The largest common phase error of the backtest. The mismatch does not measure it."""
_MIN_POWER_RATIO = 0.4
"""The prediction's power over the backtest's. Too far ahead, the AR model's output has decayed."""
_MAX_PORT_ERROR = 0.6
"""The backtest's largest relative error on any precoded port. A new precoded CSI-RS may keep its
strongest port and change the others, which the mismatch would hardly show."""
_POWER_FLOOR = 1e-30


def predict_channel(
    history: Complex, history_lengths: Ints, ahead: int, cell: Cell, *, precoded: bool = False
) -> Complex:
    """Predict each sample's channel, as `[sample, subband, ue_antenna, port]`.

    A sample whose history is too short or whose backtest fails gets its newest measurement.

    Args:
        history: `[sample, HISTORY_LENGTH, subband, ue_antenna, port]`, the newest last. A sample
            may have any scale, but the same at all its times.
        history_lengths: `[sample]`, how many of the newest times are valid. Others are ignored.
        ahead: The number of periods after the newest measurement.
        cell: The cell, whose columns and rows define the beams.
        precoded: Whether the ports are those of a precoded CSI-RS, and not the BS's antennas.
    """
    result = history[:, -1].copy()
    for sample in np.flatnonzero(history_lengths >= _MIN_HISTORY_LENGTH):
        # An overflow fails the backtest.
        with np.errstate(all="ignore"):
            result[sample] = _predict_sample(
                history[sample, -history_lengths[sample] :], ahead, cell, precoded
            )
    return result


def _predict_sample(history: Complex, ahead: int, cell: Cell, precoded: bool) -> Complex:
    """Predict from one sample's `[time, subband, ue_antenna, port]`, or return its newest time."""
    from csilink.phy.autoregression import compute_mismatch

    scale = np.abs(history[-1]).max()
    h = np.ascontiguousarray(history * (1 / scale), np.complex64)
    backtest, predicted = _extrapolate_channel(h, ahead, cell, precoded)
    newest = h[-1]
    is_trusted = (
        compute_mismatch(backtest, newest)
        < (1 - _MIN_IMPROVEMENT) * compute_mismatch(h[-2], newest)
        and abs(cmath.phase(np.vdot(backtest, newest))) < _MAX_PHASE_RAD
        and np.vdot(predicted, predicted).real > _MIN_POWER_RATIO * np.vdot(backtest, backtest).real
        and not (precoded and _compute_port_error(backtest, newest) > _MAX_PORT_ERROR)
    )
    result: Complex = predicted * scale if is_trusted else history[-1]
    return result


def _extrapolate_channel(h: Complex, ahead: int, cell: Cell, precoded: bool) -> Complex:
    """Return the backtest and the prediction, as `[2, subband, ue_antenna, port]`."""
    from csilink.phy.autoregression import extrapolate_bins

    time_count, subbands, antennas, ports = h.shape
    columns = ports if precoded else cell.columns
    rows = 1 if precoded else cell.rows
    to_beams = _get_beam_transform(columns, precoded)
    to_delays = _get_delay_transform(subbands)
    block_shape = to_delays.shape[1] // (2 * LANES), 2, LANES

    # [column, time, ue_antenna and polarisation, row, subband]
    by_column = h.reshape(time_count, subbands, -1, columns, rows).transpose(3, 0, 2, 4, 1)
    beams = to_beams @ by_column.reshape(columns, -1)
    bins = beams.view(np.float32).reshape(-1, 2 * subbands) @ to_delays
    predicted = extrapolate_bins(bins.reshape(columns, time_count, -1, *block_shape), ahead)
    beams = (predicted.reshape(-1, to_delays.shape[1]) @ to_delays.T).view(np.complex64)
    by_column = (to_beams.conj() @ beams.reshape(columns, -1)).reshape(
        columns, 2, -1, rows, subbands
    )
    channels = np.ascontiguousarray(by_column.transpose(1, 4, 2, 0, 3))
    return channels.reshape(2, subbands, antennas, ports)


def _compute_port_error(estimate: Complex, actual: Complex) -> float:
    """Return the highest ratio of a port's squared error to its power."""
    error = np.square(np.abs(estimate - actual)).sum(axis=(0, 1))
    power = np.square(np.abs(actual)).sum(axis=(0, 1))
    return float(np.max(error / (power + _POWER_FLOOR)))


def _make_dft(size: int, bin_count: int) -> Complex:
    """Return a DFT matrix `[size, bin_count]` with orthonormal rows."""
    cycles = np.outer(np.arange(size), np.arange(bin_count)) / bin_count
    return compute_phasor(cycles) / np.float32(bin_count**0.5)


@lru_cache(maxsize=32)
def _get_beam_transform(columns: int, precoded: bool) -> Complex:
    """Return the symmetric unitary map from columns to beams. Precoded ports are beams already."""
    return np.eye(columns, dtype=np.complex64) if precoded else _make_dft(columns, columns)


@lru_cache(maxsize=32)
def _get_delay_transform(subbands: int) -> Real:
    """Return the map from `[subband, (re, im)]` to delays `[block, (re, im), lane]`, flattened.

    Its transpose undoes it. The lanes after the last delay hold zeros.
    """
    delay_count = _DELAY_OVERSAMPLING * subbands
    dft = np.pad(_make_dft(subbands, delay_count), [(0, 0), (0, -delay_count % LANES)])
    responses = np.stack([dft, 1j * dft], axis=1).reshape(2 * subbands, -1, LANES)
    return np.stack([responses.real, responses.imag], axis=2).reshape(2 * subbands, -1)
