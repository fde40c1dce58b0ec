"""The range of cells and conditions on which pathcode trains."""

from dataclasses import replace

import numpy as np

from csilink.channel.cell import Cell
from csilink.channel.checks import MAX_UE_ANTENNAS
from csilink.channel.impairments import Conditions
from csilink.codecs.pathcode.scheme import (
    CARRIER_RATIOS,
    COLUMN_SPACINGS,
    ROW_SPACINGS,
    SUBBAND_COUNTS,
)
from csilink.lab.training.model import Scenario

SCORED_SUBBAND_COUNT = 13
_SUBBAND_WIDTHS_HZ = (360e3, 720e3, 720e3, 1440e3, 1440e3, 2880e3, 5760e3)
"""A width that is listed twice is drawn twice as often."""
_MAX_SPACING = 4
_SUBARRAY_ELEMENT_SPACING = 0.8


def draw_scenario(cell: Cell, rng: np.random.Generator) -> Scenario:
    """Draw a scenario near the cell's own. Each departure has its own probability."""

    def draw_event(probability: float) -> bool:
        return bool(rng.random() < probability)

    def draw_impairment(maximum: float, probability: float) -> float:
        value = rng.uniform(0, maximum)
        return value if draw_event(probability) else 0.0

    if draw_event(0.25):
        subband_count = rng.choice(SUBBAND_COUNTS)
        positions = np.arange(subband_count) - (subband_count - 1) / 2
        cell = replace(cell, subband_hz=tuple(positions * rng.choice(_SUBBAND_WIDTHS_HZ)))
    if draw_event(0.15):
        cell = replace(cell, carrier_ratio=rng.uniform(*CARRIER_RATIOS))
    if draw_event(0.25):
        spacing = cell.column_spacing * rng.uniform(*COLUMN_SPACINGS)
        cell = replace(cell, column_spacing=min(spacing, _MAX_SPACING))
    if cell.rows > 1 and draw_event(0.6):
        cell = _draw_row_geometry(cell, rng)
    calibration_error = draw_impairment(1.5, probability=0.3)
    conditions = Conditions(
        uplink_snr_db=rng.uniform(0, 30),
        downlink_snr_db=rng.uniform(5, 30) if draw_event(0.15) else None,
        timing_offset_s=200e-9,
        calibration_db=0.7 * calibration_error,
        calibration_deg=5 * calibration_error,
        path_power_db=draw_impairment(3, probability=0.2),
        diffuse_share=draw_impairment(0.4, probability=0.1),
    )
    ue_antennas = 4, 4
    if draw_event(0.25):
        downlink_antennas, uplink_antennas = rng.integers(1, MAX_UE_ANTENNAS + 1, 2).tolist()
        ue_antennas = downlink_antennas, min(uplink_antennas, downlink_antennas)
    return Scenario(
        cell=cell,
        conditions=conditions,
        ue_antennas=ue_antennas,
        unsounded=_draw_unsounded_subbands(cell, rng) if draw_event(0.12) else (),
    )


def _draw_row_geometry(cell: Cell, rng: np.random.Generator) -> Cell:
    """Draw a row spacing. Widely spaced rows are tilted subarrays, and a third are TR 38.843's."""
    if rng.random() < 1 / 3:
        return replace(cell, row_spacing=3.2, port_elements=4, tilt_deg=12)
    spacing = np.exp(rng.uniform(*np.log(ROW_SPACINGS)))
    element_count = 1
    if rng.random() < 0.8:
        element_count = max(round(spacing / _SUBARRAY_ELEMENT_SPACING), 1)
    tilt_deg = rng.uniform(0, 15)
    if element_count == 1:
        tilt_deg = 0.0
    return replace(cell, row_spacing=spacing, port_elements=element_count, tilt_deg=tilt_deg)


def _draw_unsounded_subbands(cell: Cell, rng: np.random.Generator) -> tuple[int, ...]:
    """Draw the subbands outside a sounded range, comb or random set, of 20 to 80% of the band."""
    index = np.arange(cell.subbands)
    sounded_count = max(round(cell.subbands * rng.uniform(0.2, 0.8)), 1)
    contiguous = index[:sounded_count] + rng.integers(cell.subbands - sounded_count + 1)
    comb = index[rng.integers(2) :: rng.integers(2, 5)]
    scattered = rng.permutation(index)[:sounded_count]
    sounded = [contiguous, comb, scattered][rng.choice(3, p=[0.6, 0.25, 0.15])]
    return tuple(np.setdiff1d(index, sounded).tolist())


def select_scored_subbands(cell: Cell) -> list[int]:
    """Return a fixed number of subbands across the band, so that all cells fit in one batch."""
    return [
        (2 * index + 1) * cell.subbands // (2 * SCORED_SUBBAND_COUNT)
        for index in range(SCORED_SUBBAND_COUNT)
    ]
