"""The phase that each BS port's RF chain adds to both links: a cell's `port_phase_deg`.

Schemes, training and input validation all work on calibrated channels, from which these phases are
removed. Channels at csilink's interfaces have them, and precoders compensate for them.
"""

from functools import lru_cache

import numpy as np

from csilink.arrays import Complex, compute_phasor
from csilink.channel.cell import Cell


def remove_port_phases(h: Complex, cell: Cell) -> Complex:
    """Return the calibrated channel for a measured one, `[..., bs_antenna]`."""
    if not cell.port_phase_deg:
        return h
    return h * _compute_correction(cell.port_phase_deg)


def add_port_phases(h: Complex, cell: Cell) -> Complex:
    """Return the channel that the cell measures for a calibrated one, `[..., bs_antenna]`."""
    if not cell.port_phase_deg:
        return h
    return h * _compute_correction(cell.port_phase_deg).conj()


def compensate_port_phases(precoder: Complex, cell: Cell) -> Complex:
    """Adapt a calibrated channel's precoder, `[..., bs_antenna, layer]`, to the measured one."""
    if not cell.port_phase_deg:
        return precoder
    return precoder * _compute_correction(cell.port_phase_deg)[:, None]


@lru_cache(64)
def _compute_correction(port_phase_deg: tuple[float, ...]) -> Complex:
    return compute_phasor(np.array(port_phase_deg) / -360)
