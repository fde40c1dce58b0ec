"""A codec of your own, to compare with the shipped ones.

csilink evaluate --codec examples/own_codec.py:BestBeam --codec pathcode-6 --out report.html
"""

import numpy as np

from csilink.arrays import Bytes, Complex
from csilink.channel.cell import Cell


class BestBeam:
    """The strongest of 64 DFT beams of a ULA."""

    bits = 6
    uses_uplink = False

    def __init__(self, cell: Cell) -> None:
        self.subbands = cell.subbands
        self.beams = np.exp(2j * np.pi * np.outer(np.arange(cell.ports), np.arange(64)) / 64)

    def encode(self, h_dl: Complex) -> Bytes:
        """Map `[sample, subband, ue_antenna, bs_antenna]` to payloads `[sample, byte]`."""
        best = (np.abs(h_dl @ self.beams) ** 2).sum(axis=(1, 2)).argmax(axis=1)
        return (best << 2).astype(np.uint8)[:, None]  # The bits come first, then zeros.

    def decode(self, payload: Bytes, h_ul: Complex | None) -> Complex:
        """Return the precoder, `[sample, subband, bs_antenna, layer]`."""
        beam = self.beams.T[payload[:, 0] >> 2]
        return np.repeat(beam[:, None, :, None], self.subbands, axis=1)
