"""Rel-17's precoded CSI-RS: the channel that the UE measures, and the one it is scored against."""

from dataclasses import replace

import numpy as np

from csilink.arrays import Complex, normalise_gain
from csilink.channel.checks import check_same_count
from csilink.channel.layers import singular_vectors
from csilink.codecs.results import Downlink


def apply_pilots(downlink: Downlink, pilots: Complex) -> Downlink:
    """Return the downlink on the pilot ports, scaled to a mean gain of 1 between two antennas."""
    check_same_count("h_dl", len(downlink.h), "the pilots", len(pilots))
    with np.errstate(invalid="ignore"):  # A sample that is not finite is flagged later.
        return replace(downlink, h=normalise_gain(downlink.h) @ pilots)


def compute_true_reference(downlink: Downlink, layer_count: int) -> Complex:
    """Return the ideal precoder of the channel at the antennas, which only the simulator knows."""
    return singular_vectors(np.nan_to_num(downlink.h), layer_count)[0]
