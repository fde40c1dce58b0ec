"""The spatial covariance of a sample, and the fraction of it that plane waves explain.

Plane waves on a uniform array give a covariance that depends only on the lag between two elements.
Neither a subband's common phase nor an empty subband changes that.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from csilink.arrays import Complex, Ints, Mask, Real
from csilink.channel.cell import Cell
from csilink.channel.ports import compute_port_indices, parse_port_order

MIN_DIRECTIONAL_FIT = 0.15
"""The plane-wave fit below which a link shows no directions."""


def compute_covariances(h: Complex) -> Complex:
    """Return `[sample, port, port]` with a trace of 1, pooled over subbands and UE antennas."""
    rows = h.reshape(len(h), -1, h.shape[-1])
    covariance = rows.swapaxes(1, 2) @ rows.conj()
    covariance *= 1 / np.einsum("nii->n", covariance).real[:, None, None]
    return covariance


@dataclass(frozen=True)
class ArrayGrid:
    """An assignment of a channel's ports to the elements of a uniform array.

    Attributes:
        ports: `[polarisation, column, row]`, each element's port.
        pair_indices: The flat covariance index of each co-polarised pair of ports, sorted by lag.
        pair_counts: `[column lag, row lag]`, the pairs at each lag. Lag 0 is in the middle.
    """

    ports: Ints
    pair_indices: Ints
    pair_counts: Ints

    @property
    def is_off_diagonal(self) -> Mask:
        """`[pair]`: whether the pair's two ports differ."""
        return self.pair_indices % (self.ports.size + 1) > 0

    def select_pairs(self, covariance: Complex) -> Complex:
        """Return the covariance's co-polarised entries, `[sample, pair]`."""
        return covariance.reshape(len(covariance), -1).take(self.pair_indices, axis=1)

    def sum_lags(self, covariance: Complex) -> Complex:
        """Return the sums `[sample, column lag, row lag]`. Lag 0 holds the noise, and is zeroed."""
        starts = np.cumsum(self.pair_counts) - self.pair_counts.ravel()
        sums: Complex = np.add.reduceat(self.select_pairs(covariance), starts, axis=1)
        sums[:, len(starts) // 2] = 0
        return sums.reshape(-1, *self.pair_counts.shape)

    def compute_plane_wave_fit(self, covariance: Complex) -> Real:
        """Return the fraction of the off-diagonal covariance that the lag explains, `[sample]`.

        It is 1 for one plane wave, and about 0 for independent or permuted ports.
        """
        total_power = np.abs(self.select_pairs(covariance)) ** 2 @ self.is_off_diagonal
        lag_power = np.abs(self.sum_lags(covariance)) ** 2 / self.pair_counts
        fraction = lag_power.sum(axis=(1, 2)) / (total_power + 1e-20)
        off_diagonal_count = max(len(self.pair_indices) - self.ports.size, 1)
        noise_fraction = (self.pair_counts.size - 1) / off_diagonal_count
        fit: Real = (fraction - noise_fraction) / max(1 - noise_fraction, 0.1)
        return fit

    def select_phase_steps(self, covariance: Complex) -> tuple[Complex, Complex]:
        """Return the covariance between adjacent columns, and between adjacent rows.

        Both are `[sample, polarisation, column, row]`, one shorter along their axis.
        """
        ports = self.ports
        return (
            covariance[:, ports[:, 1:], ports[:, :-1]],
            covariance[:, ports[:, :, 1:], ports[:, :, :-1]],
        )


def get_grid(cell: Cell, port_order: str = "3gpp") -> ArrayGrid:
    """Return the cell's array, with its ports numbered in `port_order`."""
    return _build_grid(cell.polarisations, cell.columns, cell.rows, parse_port_order(port_order))


@lru_cache(64)
def _build_grid(polarisations: int, columns: int, rows: int, axes: tuple[str, ...]) -> ArrayGrid:
    """Index all co-polarised pairs of ports by their lag."""
    cell = Cell(rows=rows, columns=columns, polarisations=polarisations)
    ports = compute_port_indices(cell, axes).reshape(polarisations, -1)
    column, row = np.divmod(np.arange(columns * rows), rows)
    position = column * (2 * rows - 1) + row
    lag = np.tile((position[:, None] - position + position[-1]).ravel(), polarisations)
    pair_indices = (ports[:, :, None] * cell.ports + ports[:, None]).ravel()
    return ArrayGrid(
        ports=ports.reshape(-1, columns, rows),
        pair_indices=pair_indices[np.argsort(lag, kind="stable")],
        pair_counts=np.bincount(lag).reshape(2 * columns - 1, 2 * rows - 1),
    )
