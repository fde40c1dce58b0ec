"""The positions and widths of a cell's subbands within its band."""

import numpy as np

from csilink.arrays import Real
from csilink.channel.cell import Cell


def compute_band_positions(cell: Cell) -> Real:
    """Return each subband's offset from the band's centre, as a fraction of the bandwidth."""
    centres_hz = np.array(cell.subband_hz)
    positions: Real = (centres_hz - (centres_hz[0] + centres_hz[-1]) / 2) / compute_bandwidth_hz(
        cell
    )
    return positions


def compute_bandwidth_hz(cell: Cell) -> float:
    """Return the subband count times the mean spacing of the subband centres."""
    return (cell.subband_hz[-1] - cell.subband_hz[0]) * cell.subbands / (cell.subbands - 1)


def compute_subband_widths_hz(cell: Cell) -> Real:
    """Return each subband's width, given that they adjoin and only the outer two may be short."""
    centres_hz = cell.subband_hz
    if cell.subbands == 2 and 0 < -centres_hz[0] < centres_hz[1]:
        return np.array([2 * centres_hz[1], -2 * centres_hz[0]])
    # The distance between two centres is the mean of the two widths.
    distances_hz = np.diff(centres_hz)
    full_width_hz = distances_hz[1] if cell.subbands > 3 else distances_hz.max()
    widths_hz = [2 * distances_hz[0] - full_width_hz, full_width_hz]
    for distance_hz in distances_hz[1:]:
        widths_hz.append(2 * distance_hz - widths_hz[-1])
    return np.array(widths_hz)


def describe_band(cell: Cell) -> str:
    """Return the subbands, the bandwidth and the carriers in words."""
    carriers = f"at {format_hz(cell.downlink_hz)}, with the uplink at {format_hz(cell.uplink_hz)}"
    if cell.subbands == 1:
        return f"1 subband {carriers}"
    widths_hz = compute_subband_widths_hz(cell)
    if widths_hz.min() <= 0:  # The subbands do not adjoin, so their widths are unknown.
        return f"{cell.subbands} subbands in {format_hz(compute_bandwidth_hz(cell))} {carriers}"
    width = format_hz(float(widths_hz.max()))
    if np.ptp(widths_hz) > 1:
        width = f"up to {width}"
    return f"{cell.subbands} subbands of {width} in {format_hz(float(widths_hz.sum()))} {carriers}"


def format_hz(frequency_hz: float) -> str:
    """Format a frequency in GHz, MHz or kHz, such as "720 kHz"."""
    if frequency_hz >= 1e9:
        return f"{frequency_hz / 1e9:.5g} GHz"
    if frequency_hz >= 1e6:
        return f"{frequency_hz / 1e6:.5g} MHz"
    return f"{frequency_hz / 1e3:.5g} kHz"
