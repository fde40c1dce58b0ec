"""The upper and lower bounds of a simulation. Both pass through the same pipeline as any codec."""

from dataclasses import replace
from typing import override

import numpy as np

from csilink.arrays import Bytes, Complex
from csilink.channel.cell import Cell
from csilink.channel.layers import Rank
from csilink.codecs import Codec, load
from csilink.codecs.scheme import Measurement, Scheme, State
from csilink.errors import InvalidInputError
from csilink.lab.simulation.setup import Setup

IDEAL = "ideal"
"""The name of the upper bound: unquantised CSI."""
SHUFFLED = "shuffled"
"""The name of the lower bound: unquantised CSI, which the BS assigns to the wrong users."""
_COMPLEX64_BITS = 64


class Unquantised(Scheme):
    """A scheme whose payload is each subband's singular vectors, in single precision."""

    def __init__(self, name: str, cell: Cell, rank: int) -> None:
        super().__init__(name, cell, rank)
        self.bits = _COMPLEX64_BITS * cell.subbands * cell.ports * rank

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        vectors = np.ascontiguousarray(measured.vectors, np.complex64)
        return vectors.reshape(len(vectors), -1).view(np.uint8).copy()

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        shape = (len(payload), self.cell.subbands, self.cell.ports, self.rank)
        return payload.copy().view(np.complex64).reshape(shape), {}


def load_codec(name: str, setup: Setup, rank: Rank = 1) -> Codec:
    """Load a baseline, or anything that `load` takes, and check that `setup` can run it."""
    is_baseline = name in (IDEAL, SHUFFLED)
    codec = load(Unquantised if is_baseline else name, setup.cell, rank=rank, threads=1)
    if rank != "auto" and rank > setup.ue_antennas:
        raise InvalidInputError(
            f"--ue-antennas must be at least {rank} for rank {rank}, got {setup.ue_antennas}"
        )
    setup.check_pilot_fraction(codec.pilot_ports)
    return replace(codec, name=name) if is_baseline else codec
