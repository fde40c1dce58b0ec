"""The compiled search for an independent report's header. It imports Numba.

A target is held as `[element, (re, im), lane]`, with one subband in each SIMD lane. Its elements
run over blocks of `LANES` subbands, polarisations, columns and rows. `vertical` and `horizontal`
are the conjugates of `Dictionary`'s phasor tables, at unit magnitude.
"""

import math

import numpy as np

from csilink.arrays import Complex, Ints, Real
from csilink.codecs.pursuit.dictionary import (
    ONE,
    SHEAR_COUNT,
    Dictionary,
    compute_shear,
    get_grid_shape,
)
from csilink.codecs.pursuit.synthesis import fill_steering
from csilink.jit import LANES, compiled
from csilink.simd import conj, inner, load, store, sum_lanes

_compute_shear = compiled(compute_shear)


class HeaderSearch:
    """Finds the header that puts the first layer's strongest beam on the grid."""

    def __init__(self, dictionary: Dictionary) -> None:
        cell = dictionary.cell
        vertical, horizontal, polarisations = (
            (table.conj() / ONE).astype(np.complex64) for table in dictionary.tables[:3]
        )
        frames = polarisations[:, :2].copy()
        sizes = np.array([header.sizes for header in dictionary.headers], np.int64)
        array_shape = cell.rows, cell.columns
        self._tables = vertical, horizontal, frames, sizes, get_grid_shape(cell), array_shape

    def find_headers(self, target: Complex) -> list[tuple[Ints, Real]]:
        """Search the coarse header, and the fine one, for `target[sample, subband, port]`.

        Returns:
            For each header, its fields `[sample, field]` and the first term's 1 - SGCS `[sample]`.
        """
        target = np.array(target, np.complex64, order="C")
        fields, losses = _search_headers(target, *self._tables)
        return [(fields[index], losses[index]) for index in range(len(fields))]

    def build_inverses(self, is_fine: Ints, header: Ints) -> tuple[Complex, Complex]:
        """Return the `phasors` and `frames` of `search_layer` for `header[sample, field]`."""
        return _build_inverses(is_fine.copy(), header.copy(), *self._tables)


@compiled
def _search_headers(
    targets: Complex,
    vertical: Complex,
    horizontal: Complex,
    frames: Complex,
    sizes: Ints,
    grid_shape: tuple[int, int],
    array_shape: tuple[int, int],
) -> tuple[Ints, Real]:
    """Find the fields that put each target's strongest beam on the grid, for each kind of header.

    Args:
        targets: `[sample, subband, port]`.
        frames: `[frame, frame axis, polarisation]`, conjugated; the coarse header's come first.
        sizes: `[header, field]`.
        grid_shape, array_shape: The numbers of beams and elements, vertical and then horizontal.

    Returns:
        The fields `[header, sample, field]`, and the first term's 1 - SGCS, `[header, sample]`.
    """
    sample_count, subband_count, port_count = targets.shape
    rows, columns = array_shape
    polarisation_count = frames.shape[2]
    fields = np.empty((len(sizes), sample_count, 3), np.int64)
    losses = np.empty((len(sizes), sample_count))
    x = np.zeros((-(-subband_count // LANES) * port_count, 2, LANES), np.float32)
    combined = np.empty((len(x) // rows, 2, LANES), np.float32)
    covariance = np.empty((rows, rows), np.complex64)
    row_steering = np.empty(rows, np.complex64)
    column_steering = np.empty(columns, np.complex64)
    for sample in range(sample_count):
        for subband in range(subband_count):
            block, lane = divmod(subband, LANES)
            for port in range(port_count):
                x[block * port_count + port, 0, lane] = targets[sample, subband, port].real
                x[block * port_count + port, 1, lane] = targets[sample, subband, port].imag
        _correlate_rows(x, covariance)
        beam_column = 0
        for is_fine in range(len(sizes)):
            row_offsets = sizes[is_fine, 0]
            column_offsets = sizes[is_fine, 1]
            frame_count = sizes[is_fine, 2]
            row_directions = grid_shape[0] * row_offsets * SHEAR_COUNT
            row_powers = _compute_row_powers(covariance, vertical[is_fine], row_directions)
            best_row = _find_peak(row_powers, 0, row_directions, 1)
            fill_steering(vertical[is_fine], row_directions, best_row, row_steering)
            for index in range(len(combined)):
                store(combined, index, _combine_elements(x, index * rows, row_steering))

            # The coarse header scans the grid. Each header then tries its offsets about that beam.
            table = horizontal[is_fine]
            directions = grid_shape[1] * column_offsets
            if not is_fine:
                scan = 0, directions, column_offsets
                beam_column = _find_beam(
                    combined, table, directions, scan, column_steering, polarisation_count
                )
                beam_column //= column_offsets
            centre = beam_column * column_offsets
            scan = centre - column_offsets // 2, centre + column_offsets // 2 + 1, 1
            direction = _find_beam(
                combined, table, directions, scan, column_steering, polarisation_count
            )
            fill_steering(table, directions, direction, column_steering)
            coherency = _compute_coherency(combined, column_steering, polarisation_count)
            first_frame = sizes[0, 2] if is_fine else 0
            frame, power = _find_frame(coherency, frames[first_frame:][:frame_count])

            column_offset = direction % column_offsets
            row = _find_peak(
                row_powers, _compute_shear(column_offset, frame), row_directions, SHEAR_COUNT
            )
            fields[is_fine, sample, 0] = row // SHEAR_COUNT % row_offsets
            fields[is_fine, sample, 1] = column_offset
            fields[is_fine, sample, 2] = frame
            row_fraction = row_powers[row] / (row_powers[best_row] + 1e-30)
            losses[is_fine, sample] = 1 - power * row_fraction / (subband_count * rows * columns)
    return fields, losses


@compiled
def _build_inverses(
    fine_flags: Ints,
    fields: Ints,
    vertical: Complex,
    horizontal: Complex,
    frames: Complex,
    sizes: Ints,
    grid_shape: tuple[int, int],
    array_shape: tuple[int, int],
) -> tuple[Complex, Complex]:
    """Return the factors that remove each sample's header from its ports.

    Returns:
        The phasors `[sample, element]`, and the frames `[sample, frame axis, polarisation]`.
    """
    rows, columns = array_shape
    phasors = np.empty((len(fields), rows * columns), np.complex64)
    chosen_frames = np.empty((len(fields), frames.shape[1], frames.shape[2]), np.complex64)
    row_steering = np.empty(rows, np.complex64)
    column_steering = np.empty(columns, np.complex64)
    for sample in range(len(fields)):
        is_fine = fine_flags[sample]
        row = fields[sample, 0] * SHEAR_COUNT + _compute_shear(fields[sample, 1], fields[sample, 2])
        fill_steering(
            vertical[is_fine], grid_shape[0] * sizes[is_fine, 0] * SHEAR_COUNT, row, row_steering
        )
        fill_steering(
            horizontal[is_fine],
            grid_shape[1] * sizes[is_fine, 1],
            fields[sample, 1],
            column_steering,
        )
        for c in range(columns):
            for r in range(rows):
                phasors[sample, c * rows + r] = column_steering[c] * row_steering[r]
        first_frame = sizes[0, 2] if is_fine else 0
        frame = first_frame + fields[sample, 2]
        for axis in range(frames.shape[1]):
            for polarisation in range(frames.shape[2]):
                chosen_frames[sample, axis, polarisation] = frames[frame, axis, polarisation]
    return phasors, chosen_frames


@compiled
def _find_peak(values: Real, start: int, stop: int, step: int) -> int:
    """Return the first index of that range at which `values` is largest."""
    best = start
    for index in range(start, stop, step):
        if values[index] > values[best]:
            best = index
    return best


@compiled
def _correlate_rows(x: Real, covariance: Complex) -> None:
    """Fill the lower triangle of the covariance between the array's rows."""
    rows = len(covariance)
    for i in range(rows):
        for j in range(i + 1):
            product = load(x, i) * conj(load(x, j))
            for start in range(rows, len(x), rows):
                product += load(x, start + i) * conj(load(x, start + j))
            covariance[i, j] = complex(
                sum_lanes(inner(product, 1 + 0j)), sum_lanes(inner(product, 1j))
            )


@compiled
def _compute_row_powers(covariance: Complex, table: Complex, direction_count: int) -> Real:
    """Return the power in each vertical direction. Here each SIMD lane holds a direction."""
    rows = len(covariance)
    powers = np.empty(direction_count + LANES, np.float32)
    steering = np.empty(rows, np.complex64)
    block = np.zeros((rows, 2, LANES), np.float32)
    for start in range(0, direction_count, LANES):
        for lane in range(min(LANES, direction_count - start)):
            fill_steering(table, direction_count, start + lane, steering)
            for row in range(rows):
                block[row, 0, lane], block[row, 1, lane] = steering[row].real, steering[row].imag
        power = load(block[0], 0) * 0.0
        for i in range(rows):
            half_row = load(block, i) * (covariance[i, i].real / 2)
            for j in range(i):
                half_row += load(block, j) * covariance[i, j].conjugate()
            power += 2.0 * inner(half_row, load(block, i))
        store(powers, start, power)
    return powers


@compiled
def _combine_elements(x: Real, start: int, steering: Complex) -> Complex:
    """Return the sum of the elements of `x` from `start`, weighted by `steering`."""
    combined: Complex = load(x, start) * steering[0]
    for index in range(1, len(steering)):
        combined += load(x, start + index) * steering[index]
    return combined


@compiled
def _compute_coherency(
    x: Real, steering: Complex, polarisation_count: int
) -> tuple[float, float, complex]:
    """Return a horizontal beam's power in each polarisation, and the correlation between them."""
    columns = len(steering)
    first_power = second_power = np.float32(0)
    correlation = 0j
    for start in range(0, len(x), polarisation_count * columns):
        first = _combine_elements(x, start, steering)
        first_power += sum_lanes(inner(first, first))
        if polarisation_count == 2:
            second = _combine_elements(x, start + columns, steering)
            second_power += sum_lanes(inner(second, second))
            correlation += complex(
                sum_lanes(inner(first, second)), sum_lanes(inner(first * 1j, second))
            )
    return float(first_power), float(second_power), correlation


@compiled
def _find_beam(
    x: Real,
    table: Complex,
    direction_count: int,
    scan: tuple[int, int, int],
    steering: Complex,
    polarisation_count: int,
) -> int:
    """Return the horizontal direction in `range(*scan)` with the most power in any polarisation."""
    best = 0
    best_power = -1.0
    for index in range(scan[0], scan[1], scan[2]):
        direction = index % direction_count
        fill_steering(table, direction_count, direction, steering)
        first, second, correlation = _compute_coherency(x, steering, polarisation_count)
        coupling = correlation.real**2 + correlation.imag**2
        power = first + second + math.sqrt((np.float64(first) - second) ** 2 + 4 * coupling)
        if power > best_power:
            best, best_power = direction, power
    return best


@compiled
def _find_frame(coherency: tuple[float, float, complex], frames: Complex) -> tuple[int, float]:
    """Return the frame whose first axis has the most power, and that power."""
    first, second, correlation = coherency
    best = 0
    best_power = -1.0
    for frame in range(len(frames)):
        a, b = frames[frame, 0, 0], frames[frame, 0, -1]
        power = first * (a.real**2 + a.imag**2) + second * (b.real**2 + b.imag**2)
        power += 2 * (a.conjugate() * b * correlation).real
        if power > best_power:
            best, best_power = frame, power
    return best, best_power
