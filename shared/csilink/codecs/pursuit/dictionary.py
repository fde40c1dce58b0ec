"""The beams, delays, polarisations and gains that a term's indices select.

Every entry is a Gaussian integer in fixed point, so the tables are the same on any machine.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from statistics import median_low

import numpy as np

from csilink.arrays import Array, Complex, Ints
from csilink.channel.cell import Cell
from csilink.codecs.pursuit.records import GAIN_COUNT, UNIT_GAIN

ONE = 1 << 14
"""The fixed-point representation of 1."""
PHASE_STEPS = 4096
"""The number of phases in one cycle."""
VERTICAL_OVERSAMPLING = 2
HORIZONTAL_OVERSAMPLING = 4
DELAY_OVERSAMPLING = 2
SHEAR_COUNT = 4
"""The header's other fields shift the grid vertically by quarters of an offset.

Users concentrate near the horizon, so without this shear their SGCS would depend on where the
array's tilt puts the grid's points.
"""
GAIN_RATIO = Fraction(15, 16)
"""The amplitude of a gain, relative to the gain before it."""
_GOLDEN_ANGLE = 1565
"""In phase steps."""
_SQRT_HALF = math.isqrt(ONE * ONE // 2)


@cache
def _tabulate_unit_circle() -> Complex:
    """Return the phasor of each phase step.

    No entry is within 1e-4 of a rounding tie, so any library's sine gives the same table.
    """
    table: Complex = np.rint(ONE * np.exp(2j * np.pi * np.arange(PHASE_STEPS) / PHASE_STEPS))
    return table


def _get_phasors(numerator: Ints, denominator: int) -> Complex:
    """Return the phasors of `numerator / denominator` cycles, at the nearest phase step."""
    steps = (2 * PHASE_STEPS * numerator + denominator) // (2 * denominator)
    phasors: Complex = _tabulate_unit_circle()[steps % PHASE_STEPS]
    return phasors


def _rescale_product(product: Array) -> Complex:
    """Round the product of two fixed-point values to fixed point."""
    rescaled: Complex = np.rint(product * (1 / ONE))
    return rescaled


def build_steering(element_count: int, direction_count: int) -> Complex:
    """Return steering vectors `[direction, element]`, with the phase reference in the middle."""
    positions = 2 * np.arange(element_count) - (element_count - 1)
    return _get_phasors(np.outer(np.arange(direction_count), positions), 2 * direction_count)


def _tabulate_phasors(direction_counts: list[int]) -> Complex:
    """Return the values that `build_steering` can take for each count, as `[count, step]`.

    `fill_steering` reads a steering vector from them. The vectors themselves would take memory in
    proportion to the square of the elements.
    """
    steps = np.arange(2 * max(direction_counts))
    return np.array([_get_phasors(steps, 2 * count) for count in direction_counts])


def get_grid_shape(cell: Cell) -> tuple[int, int]:
    """Return the numbers of vertical and horizontal beams."""
    beam_rows = VERTICAL_OVERSAMPLING * cell.rows if cell.rows > 1 else 1
    beam_columns = HORIZONTAL_OVERSAMPLING * cell.columns if cell.columns > 1 else 1
    return beam_rows, beam_columns


def compute_shear[T: (int, Ints)](horizontal_offset: T, frame: T) -> T:
    """Return the grid's additional vertical shift, in units of 1 / `SHEAR_COUNT` offsets."""
    return (frame + 2 * horizontal_offset) % SHEAR_COUNT


def compute_bandwidth_hz(cell: Cell) -> float:
    """Return the bandwidth whose inverse is one delay tap, or 1 for a single subband."""
    if cell.subbands == 1:
        return 1.0
    return float(median_low(np.diff(cell.subband_hz))) * cell.subbands


def make_signed_indices(count: int) -> Ints:
    """Return `count` indices in FFT order: 0, 1, ..., -2, -1."""
    return (np.arange(count) + count // 2) % count - count // 2


def build_polarisation_states(cell: Cell) -> Complex:
    """Return `[state, frame axis]`: a frame's two axes, then four equal-power mixtures of them."""
    if cell.polarisations == 1:
        return np.full((1, 1), ONE, np.complex128)
    mixtures = [(_SQRT_HALF, _SQRT_HALF * co_phase) for co_phase in (1, 1j, -1, -1j)]
    return np.array([(ONE, 0), (0, ONE), *mixtures], np.complex128)


@dataclass(frozen=True)
class Header:
    """One resolution of a report's header, coarse or fine.

    Attributes:
        sizes: The numbers of vertical grid offsets, horizontal grid offsets and polarisation
            frames. A frame is an orthonormal basis of the two polarisations.
    """

    cell: Cell
    sizes: tuple[int, int, int]

    @cached_property
    def polarisations(self) -> Complex:
        """The weights of each state in each frame, as `[frame, state, polarisation]`.

        The frames lie on a spiral over the Poincaré sphere, from the two polarisations in phase to
        the two opposed. For ports slanted by ±45°, those are vertical and horizontal.
        """
        states = build_polarisation_states(self.cell)
        if self.cell.polarisations == 1:
            return states[None]
        frame_count = self.sizes[2]
        odd_powers = [ONE * ONE * frame // max(frame_count - 1, 1) for frame in range(frame_count)]
        even = np.array([math.isqrt(ONE * ONE - power) for power in odd_powers])
        odd_amplitudes = np.array([math.isqrt(power) for power in odd_powers])
        phasors = _get_phasors(_GOLDEN_ANGLE * np.arange(frame_count), PHASE_STEPS)
        odd = _rescale_product(odd_amplitudes * phasors)
        first = _rescale_product(_SQRT_HALF * (even + odd))
        second = _rescale_product(_SQRT_HALF * (even - odd))
        frames = np.array([[first, second], [-second.conj(), first.conj()]]).transpose(2, 0, 1)
        return _rescale_product(states @ frames)


@dataclass(frozen=True)
class Dictionary:
    """The tables of one cell and report length.

    Attributes:
        headers: The coarse header, and the fine one if there is one.
    """

    cell: Cell
    headers: tuple[Header, ...]

    @cached_property
    def tables(self) -> tuple[Complex, ...]:
        """The vertical and horizontal phasors, the polarisations, the delays and the gains.

        A vertical direction is `(beam row * offsets + offset) * SHEAR_COUNT + shear`, and a
        horizontal one is `beam column * offsets + offset`.
        """
        beam_rows, beam_columns = get_grid_shape(self.cell)
        sizes = [header.sizes for header in self.headers]
        vertical = _tabulate_phasors([beam_rows * size[0] * SHEAR_COUNT for size in sizes])
        horizontal = _tabulate_phasors([beam_columns * size[1] for size in sizes])
        polarisations = np.concatenate([header.polarisations for header in self.headers])
        return vertical, horizontal, np.ascontiguousarray(polarisations), self.delays, self.gains

    @cached_property
    def delays(self) -> Complex:
        """Each delay's response `[delay, subband]`, with the phase reference in mid-band."""
        subband_hz = np.array(self.cell.subband_hz)
        centred_hz = subband_hz - (subband_hz[0] + subband_hz[-1]) / 2
        cycles_per_delay = centred_hz / (compute_bandwidth_hz(self.cell) * DELAY_OVERSAMPLING)
        delay_count = DELAY_OVERSAMPLING * self.cell.subbands if self.cell.subbands > 1 else 1
        phase_cycles = np.outer(make_signed_indices(delay_count), cycles_per_delay)
        return _get_phasors(np.rint(phase_cycles % 1 * PHASE_STEPS).astype(np.int64), PHASE_STEPS)

    @cached_property
    def gains(self) -> Complex:
        """The gains, on an inward golden-angle spiral that covers the plane with one index."""
        steps = np.arange(GAIN_COUNT) - UNIT_GAIN
        amplitudes = np.array([round(ONE * GAIN_RATIO ** int(step)) for step in steps])
        return _rescale_product(amplitudes * _get_phasors(_GOLDEN_ANGLE * steps, PHASE_STEPS))
