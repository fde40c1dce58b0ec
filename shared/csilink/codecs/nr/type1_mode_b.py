"""Rel-19's Type I in mode B (clause 5.2.2.2.1a), where each layer has a beam of its own."""

import math
from typing import override

import numpy as np

from csilink.arrays import Bytes, Complex
from csilink.channel.cell import Cell
from csilink.codecs.nr.grid import BeamGrid
from csilink.codecs.nr.selection import compute_field_size, compute_power, find_argmax
from csilink.codecs.nr.type1 import CO_PHASES, apply_co_phases
from csilink.codecs.payload import Packer
from csilink.codecs.scheme import Measurement, Scheme, State
from csilink.errors import InvalidInputError

_MIN_PORTS = 48


class TypeOneModeB(Scheme):
    """Type I in which the layers share a rotation, and each has its own beam and QPSK co-phase.

    The payload is the rotation, each layer's beam n, and each layer's co-phases. The standard
    reports a beam as i1,2 = N1 N2 - 1 - n.

    Attributes:
        co_phase_count: The number of co-phases of a layer: 1, or one for each subband.
    """

    def __init__(self, name: str, cell: Cell, rank: int) -> None:
        super().__init__(name, cell, rank)
        self.grid = BeamGrid(cell)
        if cell.ports < _MIN_PORTS:
            raise InvalidInputError(
                f"TS 38.214, clause 5.2.2.2.1a, has mode B only from {_MIN_PORTS} ports, "
                f"got {cell.ports}"
            )
        self.co_phase_count = cell.subbands if name.endswith("subband") else 1
        beam_sizes = [compute_field_size(self.grid.element_count)] * rank
        co_phase_sizes = [len(CO_PHASES)] * rank * self.co_phase_count
        self.packer = Packer([math.prod(self.grid.oversampling), *beam_sizes, *co_phase_sizes])
        self.bits = self.packer.bits

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        """Choose each layer's best beam and co-phases in turn, and keep the best rotation.

        Two layers may share a beam, with opposite co-phases, so the columns stay orthogonal.
        """
        sample_count = len(measured.vectors)
        samples, rotations = np.indices((sample_count, len(self.grid.bases)), sparse=True)
        use_counts = np.zeros((sample_count, rotations.size, self.grid.element_count), np.int64)
        opposite_phases = np.zeros((*use_counts.shape, self.co_phase_count), np.int64)
        rotation_power = np.zeros(use_counts.shape[:2])
        layer_beams = []
        layer_phases = []
        for layer in range(self.rank):
            gains = self.grid.compute_gains(measured.vectors[..., layer])
            gains = gains.reshape(sample_count, self.co_phase_count, -1, *gains.shape[2:])
            cross = (gains[:, :, :, 0].conj() * gains[:, :, :, 1]).sum(axis=2).transpose(0, 2, 3, 1)
            best_phases = np.rint(np.angle(cross) * (2 / np.pi)).astype(np.int64) % len(CO_PHASES)
            phases = np.where(use_counts[..., None] == 0, best_phases, opposite_phases)
            cross_power = 2 * (cross / CO_PHASES[phases]).real.sum(axis=3)
            power = compute_power(gains).sum(axis=(1, 2, 3)) + cross_power
            beam = find_argmax(np.where(use_counts < 2, 1 + power, 0))
            chosen = samples, rotations, beam
            layer_beams.append(beam)
            layer_phases.append(phases[chosen])
            rotation_power += power[chosen]
            use_counts[chosen] += 1
            opposite_phases[chosen] = (layer_phases[-1] + 2) % len(CO_PHASES)
        rotation = find_argmax(rotation_power)
        best = np.arange(sample_count), rotation
        fields = [rotation, *(field[best] for field in layer_beams + layer_phases)]
        return self.packer.pack(np.column_stack(fields))

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        rotation, beams, phases = np.split(self.packer.unpack(payload), [1, 1 + self.rank], axis=1)
        vectors = self.grid.bases[rotation, beams % self.grid.element_count]
        co_phases = CO_PHASES[phases].reshape(len(payload), self.rank, -1).swapaxes(1, 2)
        return apply_co_phases(vectors, co_phases, self.cell.subbands), {}
