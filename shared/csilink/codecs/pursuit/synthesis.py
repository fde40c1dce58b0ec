"""Builds precoders from terms, in exact arithmetic.

Every value is an integer below 2^53, held in double precision. Sums and products of those are
exact in any order, and a square root or a quotient is rounded alike everywhere (IEEE 754). So a
stream's UE and BS build bit-identical precoders on any CPU.
"""

import numpy as np

from csilink.arrays import Array, Complex
from csilink.codecs.pursuit.dictionary import (
    ONE,
    SHEAR_COUNT,
    VERTICAL_OVERSAMPLING,
    compute_shear,
)
from csilink.codecs.pursuit.records import BEAM, DELAY, GAIN, POLARISATION
from csilink.jit import compiled

_MIN_PORT_ENERGY = 256
"""Below this mean energy on a port, a subband's vector is mostly rounding error."""

_compute_shear = compiled(compute_shear)


@compiled
def _rescale_product(product: complex) -> complex:
    """Round the product of two fixed-point values to fixed point."""
    return complex(np.rint(product.real * (1 / ONE)), np.rint(product.imag * (1 / ONE)))


@compiled
def fill_steering(table: Complex, direction_count: int, direction: int, steering: Complex) -> None:
    """Fill `steering[element]` with a row of `build_steering`, from a table of its phasors."""
    period = 2 * direction_count
    step = -direction * (len(steering) - 1) % period
    for element in range(len(steering)):
        steering[element] = table[step]
        step += 2 * direction
        if step >= period:
            step -= period


@compiled
def build_layer(
    priors: Array,
    reports: Array,
    vertical: Complex,
    horizontal: Complex,
    polarisations: Complex,
    delays: Complex,
    gains: Complex,
    layers: Complex,
) -> None:
    """Add each report's terms to its current layer, and make that orthonormal to those before it.

    Args:
        vertical, horizontal, polarisations, delays, gains: `Dictionary.tables`.
        layers: `[sample, layer, subband, port]`, of norm `ONE` once built. Before that, a
            layer holds a differential report's starting point, or zeros.
    """
    prior = priors[0]
    _, _, subband_count, port_count = layers.shape
    rows = max(prior.beam_rows // VERTICAL_OVERSAMPLING, 1)
    columns = port_count // (rows * polarisations.shape[2])
    beam_norm = np.rint(ONE * np.sqrt(np.float64(rows * columns)))
    min_energy = _MIN_PORT_ENERGY * port_count
    min_substitute_energy = ONE * ONE // (2 * port_count)
    row_steering = np.empty(rows, np.complex128)
    column_steering = np.empty(columns, np.complex128)
    term_sum = np.empty((subband_count, port_count), np.complex128)
    vector = np.empty(port_count, np.complex128)
    for sample in range(len(reports)):
        report = reports[sample]
        precoder = layers[sample]
        layer = report.context.layer
        is_fine = report.is_fine
        sizes = prior.header_sizes[is_fine]
        row_directions = prior.beam_rows * sizes[0] * SHEAR_COUNT
        column_directions = prior.beam_columns * sizes[1]
        row_offset, column_offset, frame = report.header[0], report.header[1], report.header[2]
        shear = _compute_shear(column_offset, frame)
        if is_fine:
            # The fine header's frames follow the coarse header's.
            frame += prior.header_sizes[0, 2]

        for subband in range(subband_count):
            for port in range(port_count):
                term_sum[subband, port] = precoder[layer, subband, port] * beam_norm
        for index in range(report.context.term_count):
            term = report.terms[index]
            row, column = divmod(term[BEAM], prior.beam_columns)
            row = (row * sizes[0] + row_offset) * SHEAR_COUNT + shear
            column = column * sizes[1] + column_offset
            fill_steering(vertical[is_fine], row_directions, row, row_steering)
            fill_steering(horizontal[is_fine], column_directions, column, column_steering)
            for p in range(polarisations.shape[2]):
                polarisation_weight = polarisations[frame, term[POLARISATION], p]
                for c in range(columns):
                    weight = _rescale_product(polarisation_weight * column_steering[c])
                    start = (p * columns + c) * rows
                    for r in range(rows):
                        vector[start + r] = _rescale_product(weight * row_steering[r])
            for subband in range(subband_count):
                gain = _rescale_product(gains[term[GAIN]] * delays[term[DELAY], subband])
                for port in range(port_count):
                    term_sum[subband, port] += gain * vector[port]

        for subband in range(subband_count):
            for port in range(port_count):
                vector[port] = _rescale_product(term_sum[subband, port] * 0.25)
            # Terms can cancel, or lie in the span of the earlier layers. Then each single port is
            # tried as a substitute.
            for attempt in range(port_count + 1):
                for earlier in range(layer):
                    overlap = 0j
                    for port in range(port_count):
                        overlap += precoder[earlier, subband, port].conjugate() * vector[port]
                    overlap = _rescale_product(overlap)
                    for port in range(port_count):
                        vector[port] -= _rescale_product(overlap * precoder[earlier, subband, port])
                energy = 0.0
                for port in range(port_count):
                    value = vector[port]
                    energy += value.real * value.real + value.imag * value.imag
                if energy >= (min_substitute_energy if attempt else min_energy):
                    break
                for port in range(port_count):
                    vector[port] = ONE if port == attempt else 0
            # ONE³ / |vector|, with 8 fractional bits in the norm.
            scale = np.rint(2.0**50 / np.rint(np.sqrt(max(energy, 1.0) * 2.0**16)))
            for port in range(port_count):
                precoder[layer, subband, port] = _rescale_product(vector[port] * scale * (1 / ONE))
