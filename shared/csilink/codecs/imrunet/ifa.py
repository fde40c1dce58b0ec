"""Input format alignment, IFA, and its inverse (eq. 15-20).

Eigenvectors are `[sample, subband, bs_antenna]`, and their 2D DFT is `[sample, delay, beam]`.
Shifts are `[sample, 3]`: along delays, columns and rows. The kernels take the 2D DFT as a grid,
`[sample, delay, polarisation, column, row]`.
"""

import numpy as np

from csilink.arrays import Complex, Ints, Real, compute_phasor
from csilink.channel.cell import Cell
from csilink.jit import kernel

SHIFT_AXIS_COUNT = 3
_TIE_MARGIN = 1e-5
"""Lets the first of two equally good shifts win, whatever the rounding."""


class Alignment:
    """Shifts a link's strongest cluster to the bin where a benchmark has its own.

    Both polarisations of a UPA take the same shift.

    Args:
        benchmark: The eigenvectors of one line-of-sight path, `[1, subband, bs_antenna]`.

    Attributes:
        delay_dft: `[subband, delay]`, which transforms delays back to subbands.
    """

    def __init__(self, cell: Cell, benchmark: Complex) -> None:
        self._grid_shape = (-1, cell.subbands, cell.polarisations, cell.columns, cell.rows)
        element_dft = np.kron(_build_centred_dft(cell.columns), _build_centred_dft(cell.rows))
        self.delay_dft = _build_centred_dft(cell.subbands).astype(np.complex64)
        self._angle_dft = np.kron(np.eye(cell.polarisations), element_dft).astype(np.complex64)
        self._inverse_delay_dft = self.delay_dft.conj().T.copy()
        self._inverse_angle_dft = self._angle_dft.conj().T.copy()
        angle_delay = self.transform_to_angle_delay(benchmark)
        self._benchmark_sums = _sum_magnitudes(angle_delay.reshape(self._grid_shape))[0]
        self._peak_index = np.abs(angle_delay).argmax()

    def transform_to_angle_delay(self, w: Complex) -> Complex:
        """Return the 2D DFT of eigenvectors (eq. 15)."""
        return self._inverse_delay_dft @ w @ self._angle_dft

    def transform_to_antennas(self, beams: Complex) -> Complex:
        """Undo the angle DFT of `[sample, subband, beam]`."""
        return beams @ self._inverse_angle_dft

    def find_shifts(self, angle_delay: Complex) -> Ints:
        """Return the shifts whose magnitudes correlate best with the benchmark's (eq. 17-18)."""
        _, delays, _, columns, rows = self._grid_shape
        sums = _sum_magnitudes(angle_delay.reshape(self._grid_shape))
        return _find_shifts(sums, self._benchmark_sums, delays, columns, rows)

    def apply_shifts(self, angle_delay: Complex, shifts: Ints) -> Complex:
        """Shift each sample circularly, so that bin `i + shift` moves to `i` (eq. 16 and 19)."""
        grid = angle_delay.reshape(self._grid_shape)
        return _apply_shifts(grid, shifts).reshape(angle_delay.shape)

    def remove_peak_phase(self, aligned: Complex) -> Complex:
        """Rotate each sample so that it is real and positive where the benchmark has its peak."""
        peak = aligned.reshape(len(aligned), -1)[:, self._peak_index, None, None]
        return aligned * compute_phasor(np.angle(peak) / (-2 * np.pi))

    def restore_eigenvectors(self, aligned: Complex, shifts: Ints) -> Complex:
        """Undo the shifts (eq. 20), and then the 2D DFT."""
        return self.transform_to_antennas(self.delay_dft @ self.apply_shifts(aligned, -shifts))


def _build_centred_dft(size: int) -> Complex:
    """Return a unitary DFT matrix whose zero bin is the middle column."""
    return np.fft.fftshift(np.fft.fft(np.eye(size), norm="ortho"), axes=1)


@kernel
def _sum_magnitudes(grid: Complex) -> Real:
    """Return `[sample, sum]`: the sum of magnitudes in each delay, column and row, in turn."""
    sample_count, delays, _, columns, rows = grid.shape
    sums = np.zeros((sample_count, delays + columns + rows))
    for (sample, delay, _, column, row), value in np.ndenumerate(grid):
        magnitude = np.sqrt(value.real**2 + value.imag**2)
        sums[sample, delay] += magnitude
        sums[sample, delays + column] += magnitude
        sums[sample, delays + columns + row] += magnitude
    return sums


@kernel
def _find_shifts(sums: Real, benchmark_sums: Real, delays: int, columns: int, rows: int) -> Ints:
    """Return the peak of each axis's circular cross-correlation with the benchmark's sums."""
    shifts = np.zeros((len(sums), SHIFT_AXIS_COUNT), np.int64)
    for sample in range(len(sums)):
        start = 0
        for axis, size in enumerate((delays, columns, rows)):
            max_correlation = -1.0
            for shift in range(size):
                correlation = 0.0
                for index in range(size):
                    shifted = index + shift if index + shift < size else index + shift - size
                    correlation += sums[sample, start + shifted] * benchmark_sums[start + index]
                if correlation > max_correlation * (1 + _TIE_MARGIN):
                    max_correlation = correlation
                    shifts[sample, axis] = shift
            start += size
    return shifts


@kernel
def _apply_shifts(grid: Complex, shifts: Ints) -> Complex:
    """Shift each sample's delays, columns and rows circularly."""
    sample_count, delays, polarisations, columns, rows = grid.shape
    shifted = np.empty(grid.shape, np.complex64)
    for sample in range(sample_count):
        for column in range(columns):
            for row in range(rows):
                source_delay = shifts[sample, 0] % delays
                source_column = (column + shifts[sample, 1]) % columns
                source_row = (row + shifts[sample, 2]) % rows
                for delay in range(delays):
                    for polarisation in range(polarisations):
                        value = grid[sample, source_delay, polarisation, source_column, source_row]
                        shifted[sample, delay, polarisation, column, row] = value
                    source_delay = source_delay + 1 if source_delay + 1 < delays else 0
    return shifted
