"""The range of cells, conditions and layers on which the normalised models train."""

from dataclasses import replace

import numpy as np

from csilink.channel.cell import Cell
from csilink.channel.impairments import Conditions
from csilink.codecs.learned.normalised_schemes import (
    BANDWIDTHS,
    CARRIER_RATIO_TOLERANCE,
    COLUMN_SPACINGS,
    ROW_SPACINGS,
)
from csilink.lab.training.model import Scenario

_LAYER_PROBABILITIES = 0.85, 0.11, 0.02, 0.02


def draw_scenario(cell: Cell, rng: np.random.Generator, *, uplink: bool) -> Scenario:
    """Draw a situation near the cell's own. Each departure has its own probability."""

    def draw_event(probability: float) -> bool:
        return bool(rng.random() < probability)

    if draw_event(0.4):
        scale = np.exp(rng.uniform(*np.log(BANDWIDTHS)))
        cell = replace(cell, subband_hz=tuple(scale * hz for hz in cell.subband_hz))
    if draw_event(0.25):
        spacing = cell.column_spacing * rng.uniform(*COLUMN_SPACINGS)
        cell = replace(cell, column_spacing=min(spacing, 4))
    if draw_event(0.25):
        cell = replace(cell, row_spacing=min(cell.row_spacing * rng.uniform(*ROW_SPACINGS), 4))
    if draw_event(0.15):
        ratio = cell.uplink_scale + CARRIER_RATIO_TOLERANCE * rng.uniform(-1, 1)
        cell = replace(cell, carrier_ratio=float(np.clip(ratio, 0.5, 2)))

    calibration = rng.uniform(0, 1.5) if draw_event(0.2) else 0.0
    conditions = Conditions(
        uplink_snr_db=rng.uniform(0, 30),
        timing_offset_s=200e-9,
        calibration_db=0.7 * calibration,
        calibration_deg=5 * calibration,
        path_power_db=rng.uniform(0, 3) if draw_event(0.15) else 0.0,
        diffuse_share=rng.uniform(0, 0.4) if draw_event(0.03) else 0.0,
    )
    downlink_antennas = int(rng.choice([1, 2])) if draw_event(0.12) else 4
    uplink_antennas = int(rng.integers(1, downlink_antennas + 1)) if draw_event(0.1) else 4
    unsounded: tuple[int, ...] = ()
    if draw_event(0.06):
        sounded_count = rng.integers(1, cell.subbands + 1)
        first = rng.integers(cell.subbands - sounded_count + 1)
        unsounded = (*range(first), *range(first + sounded_count, cell.subbands))
    return Scenario(
        cell=cell,
        conditions=conditions,
        # Synthesis always draws an uplink, and one antenna is the cheapest.
        ue_antennas=(downlink_antennas, min(uplink_antennas, downlink_antennas) if uplink else 1),
        unsounded=unsounded,
        layer=int(rng.choice(len(_LAYER_PROBABILITIES), p=_LAYER_PROBABILITIES)),
    )
