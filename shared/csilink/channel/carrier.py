"""Carrier correction: an array's element spacing in wavelengths differs between FDD carriers."""

from functools import lru_cache

import numpy as np

from csilink.arrays import Complex
from csilink.channel.cell import Cell

_DIRECTION_COSINES = np.linspace(-1, 1, 1024)
_RIDGE = 1e-3


def compute_carrier_map(cell: Cell, *, rows: bool = True) -> Complex:
    """Return the `[bs_antenna, bs_antenna]` matrix that resamples an uplink to the downlink.

    `h_ul @ compute_carrier_map(cell)` puts each path in the DFT bin that it has on the downlink.

    Args:
        rows: Whether to resample the vertical axis too.
    """
    horizontal = _fit_ula_map(cell.columns, cell.column_spacing, cell.uplink_scale)
    vertical = _fit_ula_map(cell.rows, cell.row_spacing, cell.uplink_scale if rows else 1)
    return np.kron(np.eye(cell.polarisations), np.kron(horizontal, vertical))


def _fit_ula_map(elements: int, spacing: float, scale: float) -> Complex:
    """Fit the matrix that maps a ULA's steering vectors at `scale * spacing` to those at `spacing`.

    It is a least-squares fit over all directions, with a ridge that limits noise amplification.
    """
    # Positions count from the ULA's centre, which halves the extrapolation at its ends.
    positions = spacing * (np.arange(elements) - (elements - 1) / 2)
    phase_cycles = np.outer(_DIRECTION_COSINES, positions)
    uplink = np.exp(2j * np.pi * scale * phase_cycles)
    downlink = np.exp(2j * np.pi * phase_cycles)
    ridge = _RIDGE * len(_DIRECTION_COSINES) * np.eye(elements)
    return np.linalg.solve(uplink.conj().T @ uplink + ridge, uplink.conj().T @ downlink + ridge)


@lru_cache(16)
def compute_inverse_carrier_map(cell: Cell) -> Complex:
    """Return the reverse of `compute_carrier_map`: `h_dl` times it has the uplink's angles."""
    scale = cell.uplink_scale
    horizontal = _fit_ula_map(cell.columns, cell.column_spacing * scale, 1 / scale)
    vertical = _fit_ula_map(cell.rows, cell.row_spacing * scale, 1 / scale)
    return np.kron(np.eye(cell.polarisations), np.kron(horizontal, vertical)).astype(np.complex64)
