"""Type I single-panel: codebookMode 1 (clause 5.2.2.2.1), and Rel-19's mode A (5.2.2.2.1a)."""

from functools import cached_property
from typing import override

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, Real, compute_phasor, normalise_gain
from csilink.channel.cell import Cell
from csilink.channel.quality import mmse_sinr
from csilink.codecs.nr.grid import BeamGrid
from csilink.codecs.nr.selection import (
    compute_field_size,
    compute_power,
    find_argmax,
    find_largest_indices,
)
from csilink.codecs.payload import Packer
from csilink.codecs.scheme import Measurement, Scheme, State

CO_PHASES = np.array([1, 1j, -1, -1j], np.complex64)
_SHORTLIST_SIZE = 16
_HIGH_RANK_OFFSETS = {
    (2, 1): ((1, 0),),
    (4, 1): ((1, 0), (2, 0), (3, 0)),
    (6, 1): ((1, 0), (2, 0), (3, 0), (4, 0)),
    (2, 2): ((1, 0), (0, 1), (1, 1)),
}
"""Table 5.2.2.2.1-4, without its last column, which (3, 2) and Rel-19's arrays share."""


class TypeOne(Scheme):
    """The Type I codebook of tables 5.2.2.2.1-1 and -5 to -8.

    Every column is (a; ±φa) over the polarisations. Even layers take one vector a and odd layers
    another, both chosen by i1. The co-phase φ is chosen by i2: for the band, or for each subband.
    The PMI is i1,1, i1,2, i1,3 and each i2.

    Attributes:
        i1_shape: The number of values of i1,1, i1,2 and i1,3.
        co_phases: φ, by i2.
        co_phase_count: The number of i2 in a report: 1, or one for each subband.
    """

    def __init__(self, name: str, cell: Cell, rank: int) -> None:
        super().__init__(name, cell, rank)
        self.grid = grid = BeamGrid(cell)
        # Tables -7 and -8 split these arrays into two halves along N1.
        self._is_split = rank > 2 and 16 <= cell.ports <= 32
        n1, n2 = grid.n1_n2
        o1, o2 = grid.oversampling
        self.i1_shape = (n1 * o1, n2 * o2, len(_get_beam_offsets(grid.n1_n2, rank)))
        if self._is_split:
            self.i1_shape = (n1 * o1 // 2, n2 * o2, 4)
        self._signs = np.array([1, -1] if rank == 2 else [1, 1, -1, -1][:rank], np.float32)
        self.co_phases = CO_PHASES if rank == 1 else CO_PHASES[:2]
        self.co_phase_count = 1 if name == "type1" else cell.subbands
        self.packer = Packer(
            [
                *map(compute_field_size, self.i1_shape),
                *[len(self.co_phases)] * self.co_phase_count,
            ]
        )
        self.bits = self.packer.bits

    @property
    @override
    def identity(self) -> str:
        return f"TypeOne(per_subband={self.name != 'type1'})"

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        """Search for the highest SGCS; or, for several layers at a known SNR, the highest rate."""
        if self.rank > 1 and measured.snr_db is not None:
            entry, phase = self._search_by_rate(measured.h, measured.snr_db)
        else:
            power, cross = self._score_entries(measured.vectors.transpose(3, 0, 1, 2))
            entry = find_argmax(power)
            rotated = cross[np.arange(len(entry)), :, entry, None] / self.co_phases
            phase = find_argmax(self.rank + rotated.real)
        return self.packer.pack(np.column_stack([*np.unravel_index(entry, self.i1_shape), phase]))

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        vectors, entries = self._codebook
        fields = self.packer.unpack(payload)
        entry = np.ravel_multi_index(tuple(fields[:, :3].T), self.i1_shape, mode="wrap")
        co_phases = self.co_phases[fields[:, 3:], None] * self._signs
        return apply_co_phases(vectors[entries[entry]], co_phases, self.cell.subbands), {}

    def _score_entries(self, targets: Complex) -> tuple[Real, Complex]:
        """Return each i1's power at its best i2, and the cross term that i2 rotates.

        Args:
            targets: `[layer or 1, sample, subband, ..., port]`.

        Returns:
            `[sample, i1]`, and `[sample, subband or 1, i1]`.
        """
        vectors, entries = self._codebook
        sample_count = targets.shape[1]
        gains = targets.reshape(-1, self.grid.element_count) @ self._matched_filter
        gains = gains.reshape(len(targets), sample_count, self.co_phase_count, -1, 2, len(vectors))
        # |a + b / φ|² is |a|² + |b|² + 2 Re(a* b / φ).
        products = (gains[..., 0, :].conj() * gains[..., 1, :]).sum(axis=3)
        index = np.arange(self.rank) % len(targets), ..., entries
        cross = np.moveaxis(products[index], (0, 1), (2, 3)) @ self._signs
        power = compute_power(gains).sum(axis=(2, 3, 4))[index].sum(axis=1).T
        return power + 2 * self._maximize_over_co_phases(cross).sum(axis=1), cross

    def _search_by_rate(self, h: Complex, snr_db: Real) -> tuple[Ints, Ints]:
        """Return the i1 and i2 with the highest MMSE rate, among the i1 with the most power."""
        vectors, entries = self._codebook
        sample_count, _, antennas, ports = h.shape
        power, _ = self._score_entries(normalise_gain(h).conj()[None])
        shortlist = find_largest_indices(power, min(_SHORTLIST_SIZE, len(entries)))
        co_phases = (self.co_phases[:, None] * self._signs)[None]
        w = apply_co_phases(vectors[entries[shortlist.ravel()]], co_phases, len(self.co_phases))
        effective = h.reshape(sample_count, 1, -1, ports) @ w.reshape(
            sample_count, -1, *w.shape[2:]
        )
        sinr = mmse_sinr(effective.reshape(sample_count, -1, antennas, self.rank), snr_db)
        rates = (
            np.log1p(sinr)
            .reshape(*shortlist.shape, len(self.co_phases), self.co_phase_count, -1)
            .sum(4)
        )
        best = np.arange(sample_count), find_argmax(rates.max(axis=2).sum(axis=2))
        return shortlist[best], find_argmax(rates[best].swapaxes(1, 2))

    def _maximize_over_co_phases(self, cross: Complex) -> Real:
        """Return the highest Re(cross / φ) of any co-phase φ."""
        if self.rank == 1:
            return np.maximum(abs(cross.real), abs(cross.imag))
        return np.maximum(cross.real, cross.imag)

    @cached_property
    def _codebook(self) -> tuple[Complex, Ints]:
        """The vectors a, `[vector, element]`, and the index of each layer's, `[i1, layer]`."""
        grid = self.grid
        i11, i12, i13 = np.indices(self.i1_shape).reshape(3, -1, 1)
        layer_parity = np.arange(self.rank) % 2
        shape = self.i1_shape[:2]
        vectors: Complex
        if self._is_split:
            l_index, m_index, theta_index = np.indices((*shape, 8)).reshape(3, -1)
            # ṽ restarts on the second half, where θ rotates it.
            is_second_half = grid.positions[0] >= grid.n1_n2[0] // 2
            phase_cycles = theta_index / 8 - l_index / grid.oversampling[0]
            rotation = compute_phasor(np.where(is_second_half, phase_cycles[:, None], 0))
            vectors = grid.build_beams(2 * l_index, m_index) * rotation
            return vectors, np.ravel_multi_index((i11, i12, i13 + 4 * layer_parity), (*shape, 8))
        k1, k2 = (np.array(_get_beam_offsets(grid.n1_n2, self.rank)) * grid.oversampling).T
        beams = i11 + k1[i13] * layer_parity, i12 + k2[i13] * layer_parity
        vectors = grid.build_beams(*np.indices(shape).reshape(2, -1))
        return vectors, np.ravel_multi_index(beams, shape, mode="wrap")

    @cached_property
    def _matched_filter(self) -> Complex:
        return self._codebook[0].conj().T.copy()


def apply_co_phases(vectors: Complex, co_phases: Complex, subbands: int) -> Complex:
    """Return precoders `[sample, subband, port, layer]` with the columns (a; φa) / √2.

    Args:
        vectors: a, as `[sample, layer, element]`.
        co_phases: φ, as `[sample, subband or 1, layer]`.
    """
    first = vectors.swapaxes(1, 2)[:, None] * np.float32(0.5**0.5)
    precoder = np.empty((len(first), subbands, 2, *first.shape[2:]), np.complex64)
    precoder[:, :, 0] = first
    precoder[:, :, 1] = first * co_phases[:, :, None]
    return precoder.reshape(len(first), subbands, -1, first.shape[3])


def _get_beam_offsets(n1_n2: tuple[int, int], rank: int) -> tuple[tuple[int, int], ...]:
    """Return (k1 / O1, k2 / O2) of the second beam, by i1,3: tables 5.2.2.2.1-3 and -4."""
    n1, n2 = n1_n2
    if rank == 1 or n1 == 1:
        return ((0, 0),)
    if rank > 2:
        return _HIGH_RANK_OFFSETS.get(n1_n2, ((1, 0), (0, 1), (1, 1), (2, 0)))
    if n2 == 1:
        return ((0, 0), (1, 0), (2, 0), (3, 0))[:n1]
    # Rel-19 has one table for all its arrays, the square one included.
    return (0, 0), (1, 0), (0, 1), (1, 1) if n1 == n2 <= 4 else (2, 0)
