"""The beam patterns and angle-delay maps that the dashboard draws for one sample."""

from typing import Any

import numpy as np

from csilink.arrays import Complex, Real, compute_phasor
from csilink.channel.band import compute_band_positions, compute_bandwidth_hz
from csilink.channel.cell import Cell
from csilink.channel.port_phases import add_port_phases

_AZIMUTHS_DEG = np.arange(-90.0, 91.0)
_FLOOR_DB = -30


def _convert_to_db(power: Real, reference: float) -> Any:
    relative_power = (power / reference).clip(10 ** (_FLOOR_DB / 10))
    return (10 * np.log10(relative_power)).round(1).tolist()


def compute_patterns(
    cell: Cell, true_precoder: Complex, recovered_precoder: Complex
) -> dict[str, Any]:
    """Return the power over azimuth, and over delay and azimuth, of two precoders, in dB.

    The precoders are one layer each, `[subband, bs_antenna]`. Rows and polarisations add in power.
    All values are relative to the true precoder's peak.
    """
    # A subband's phase is arbitrary, so align the recovered phases before computing delays.
    recovered_precoder = (
        recovered_precoder
        * compute_phasor(np.angle(np.vecdot(recovered_precoder, true_precoder)) / (2 * np.pi))[
            :, None
        ]
    )
    # On the air, each port's RF chain adds its phase.
    radiated = add_port_phases(np.stack([true_precoder, recovered_precoder]), cell)
    # [true or recovered, subband, polarisation, column, row]
    element_weights = radiated.reshape(2, cell.subbands, -1, cell.columns, cell.rows)
    sines = np.sin(np.radians(_AZIMUTHS_DEG))
    steering = compute_phasor(np.outer(np.arange(cell.columns) * cell.column_spacing, sines))
    # [true or recovered, subband, polarisation and row, azimuth]
    gains = element_weights.swapaxes(3, 4).reshape(2, cell.subbands, -1, cell.columns) @ steering
    beam_power = (np.abs(gains) ** 2).sum(axis=(1, 2))

    # Delays in units of 1 / bandwidth, oversampled by 2.
    taps = np.arange(-cell.subbands, cell.subbands) / 2
    is_wideband = cell.subbands > 1
    delay_phasors = compute_phasor(
        -np.outer(taps, compute_band_positions(cell) if is_wideband else [0])
    )
    angle_delay_power = (np.abs(np.einsum("ds,ksra->kdra", delay_phasors, gains)) ** 2).sum(axis=2)
    return {
        "degrees": _AZIMUTHS_DEG.tolist(),
        "delays_us": (taps * (1e6 / compute_bandwidth_hz(cell) if is_wideband else 0))
        .round(3)
        .tolist(),
        "beams": _convert_to_db(beam_power, beam_power[0].max()),
        "maps": _convert_to_db(angle_delay_power, angle_delay_power[0].max()),
    }
