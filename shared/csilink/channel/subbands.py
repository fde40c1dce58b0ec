"""Grouping of subcarriers into a cell's subbands."""

import math
from itertools import groupby

import numpy as np

from csilink.arrays import Complex, Ints
from csilink.channel.band import compute_subband_widths_hz, describe_band, format_hz
from csilink.channel.cell import Cell
from csilink.errors import InvalidInputError

MAX_SUBCARRIERS = 4096
BAND_EXAMPLE = '{"prbs": 273, "subcarrier_hz": 30000, "subband_prbs": 16}'
_MIN_SPACING_HZ = 15e3
"""NR's smallest subcarrier spacing."""
_SIZE_TOLERANCE = 1e-2


def compute_subband_sizes(cell: Cell, subcarriers: int) -> tuple[int, ...]:
    """Return the number of subcarriers in each of the cell's subbands.

    They must span the cell's band. If its subbands are equal, the last may still be short, if
    that leaves a subcarrier spacing of NR or a multiple of one. A band that is only assumed takes
    no other spacing.
    """
    count = cell.subbands
    if subcarriers > MAX_SUBCARRIERS:
        raise InvalidInputError(
            f"a channel must have at most {MAX_SUBCARRIERS} subcarriers, got {subcarriers}"
        )
    if count in (1, subcarriers):
        return (subcarriers // count,) * count
    widths_hz = compute_subband_widths_hz(cell)
    exact_sizes = subcarriers * widths_hz / widths_hz.sum()
    sizes = np.rint(exact_sizes).astype(int)
    max_size = round(widths_hz[1] / _MIN_SPACING_HZ)
    reason = f"do not make the {count} subbands of"
    if np.abs(exact_sizes - sizes).max() < _SIZE_TOLERANCE and sizes.min() > 0:
        if not cell.band_is_assumed or max_size % sizes[1] == 0:
            return tuple(sizes.tolist())
        spacing = format_hz(widths_hz[1] / sizes[1])
        reason = f"would be {spacing} apart, which fits no NR numerology, in"
    elif np.ptp(widths_hz) < 1:
        for size in range(1, min(max_size, subcarriers) + 1):
            if max_size % size == 0 and math.ceil(subcarriers / size) == count:
                return (*[size] * (count - 1), subcarriers - size * (count - 1))
    raise InvalidInputError(
        f"{subcarriers} subcarriers {reason} the cell's band ({describe_band(cell)}). Cut off "
        f"any guard carriers, and state the band in the cell, as in {BAND_EXAMPLE} or "
        '{"subcarriers": 624, "subcarrier_hz": 15000, "subband_size": 48}. An uplink that covers '
        "part of the band has zeros in the rest"
    )


def subband_of(cell: Cell, subcarriers: int) -> Ints:
    """Return each subcarrier's subband index, which expands a precoder to subcarriers."""
    return np.repeat(np.arange(cell.subbands), compute_subband_sizes(cell, subcarriers))


def compute_spacing_hz(cell: Cell, subcarriers: int) -> float:
    """Return the spacing at which `subcarriers` span the band of a cell of several subbands."""
    return float(
        compute_subband_widths_hz(cell).max() / max(compute_subband_sizes(cell, subcarriers))
    )


def describe_grouping(cell: Cell, subcarriers: int) -> str:
    """Say how far apart `subcarriers` are, and how they divide among the subbands."""
    sizes = compute_subband_sizes(cell, subcarriers)
    size_counts = [(len(list(equal_sizes)), size) for size, equal_sizes in groupby(sizes)]
    groups = ", ".join(
        f"{count} x {size}" if count > 1 else str(size) for count, size in size_counts
    )
    if cell.subbands == 1:
        return f"{subcarriers} subcarriers in one group"
    spacing = format_hz(compute_spacing_hz(cell, subcarriers))
    return f"{subcarriers} subcarriers {spacing} apart, in groups of {groups}"


def to_subbands(h: Complex, cell: Cell, sizes: tuple[int, ...] = ()) -> Complex:
    """Reduce `[sample, subcarrier, ue_antenna, bs_antenna]` to one matrix per subband.

    `sizes` is the result of `compute_subband_sizes`, if the caller has it.
    """
    if h.shape[1] == cell.subbands:
        return h
    from csilink.channel.subband_reduction import reduce_groups

    groups = []
    start = 0
    for size, equal_sizes in groupby(sizes or compute_subband_sizes(cell, h.shape[1])):
        stop = start + size * len(list(equal_sizes))
        with np.errstate(over="ignore"):  # `compute_sample_status` reports the overflow.
            subcarriers_of_size = np.ascontiguousarray(h[:, start:stop], np.complex64)
        reduced = reduce_groups(subcarriers_of_size.reshape(-1, size, *h.shape[2:]))
        groups.append(reduced.reshape(len(h), -1, *h.shape[2:]))
        start = stop
    return np.concatenate(groups, axis=1)
