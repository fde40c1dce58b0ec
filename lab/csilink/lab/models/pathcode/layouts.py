"""The layouts of a report on a ULA: a slot for each of the strongest paths.

A slot holds its path's angle modulo a few beamwidths, and its delay modulo a few taps. The BS
finds the rest among its uplink's paths, which is Wyner-Ziv binning. A short period is finer, but
fails where another path lies a period away. So a rate may have several layouts for the UE to pick.
"""

from itertools import cycle, islice
from typing import NamedTuple

from csilink.lab.models.pathcode.model import count_network_bits


class Slot(NamedTuple):
    """One path's four level counts, where 1 omits the field, and its angle and delay periods."""

    angle: int = 1
    delay: int = 1
    phase: int = 1
    amplitude: int = 1
    beamwidths: float = 1.0
    taps: float = 1.0


type Layout = tuple[Slot, ...]

FIELD_COUNT = 4
BITS = range(6, 65)
LAYOUTS: dict[int, tuple[Layout, ...]] = {
    6: ((Slot(angle=21, beamwidths=8), Slot(phase=3)),),
    12: (
        (Slot(angle=19, beamwidths=5.3), Slot(angle=9, phase=6, amplitude=2, beamwidths=3.2)),
        (Slot(angle=46, beamwidths=16), Slot(angle=11, phase=4, beamwidths=4.6)),
    ),
    24: (
        (
            Slot(angle=56, beamwidths=16),
            Slot(angle=40, phase=6, amplitude=2, beamwidths=10.7),
            Slot(angle=26, phase=6, amplitude=2, beamwidths=8),
        ),
    ),
    48: (
        (
            Slot(angle=76, beamwidths=10.7),
            Slot(angle=59, delay=12, phase=12, amplitude=5, beamwidths=10.7, taps=4),
            Slot(angle=47, delay=8, phase=10, amplitude=3, beamwidths=10.7, taps=4),
            Slot(angle=40, delay=6, phase=8, amplitude=2, beamwidths=10.7, taps=4),
        ),
    ),
}


def build_layouts(bits: int) -> tuple[Layout, ...]:
    """Return the layouts of the largest rate in `LAYOUTS` that fits, refined by the spare bits."""
    base_rate = max(rate for rate in LAYOUTS if rate <= bits)
    spare_bits = count_network_bits(bits) - count_network_bits(base_rate)
    return tuple(_refine_layout(layout, spare_bits) for layout in LAYOUTS[base_rate])


def _refine_layout(layout: Layout, spare_bits: int) -> Layout:
    """Double the levels of each field that the layout holds in turn, once for each spare bit."""
    slots = list(layout)
    fields = [
        (index, name)
        for name in Slot._fields[:FIELD_COUNT]
        for index, slot in enumerate(layout)
        if getattr(slot, name) > 1
    ]
    for index, name in islice(cycle(fields), spare_bits):
        slots[index] = slots[index]._replace(**{name: 2 * getattr(slots[index], name)})
    return tuple(slots)
