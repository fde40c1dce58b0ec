"""The interface between a 3GPP codebook's payload, its PMI, its matrix and its CSI Part 2."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Bytes, Complex, Ints
from csilink.codecs.nr.grid import BeamGrid
from csilink.codecs.nr.pmi import Pmi
from csilink.codecs.nr.uci_fields import UciField
from csilink.codecs.scheme import Scheme


class PmiFormat(ABC):
    """Converts one report at a time, for one codebook, cell and rank.

    A method that takes a PMI raises `InvalidInputError` with the name of any invalid index.

    Attributes:
        index_names: The fields of `Pmi` that the codebook has.
    """

    index_names: tuple[str, ...]

    @abstractmethod
    def unpack_payload(self, payload: Bytes) -> Pmi:
        """Return the PMI that the decoder reads from `payload[byte]`."""

    @abstractmethod
    def pack_payload(self, pmi: Pmi) -> Bytes:
        """Return the payload of a PMI, as `[byte]`."""

    @abstractmethod
    def build_matrix(self, pmi: Pmi) -> Complex:
        """Return the clause's W, as `[subband, port, layer]` in the clause's port order."""

    @abstractmethod
    def list_part2_fields(self, nonzero_count: int) -> list[UciField]:
        """Return the fields of CSI Part 2 in order, for Part 1's K_NZ, which Type I ignores."""

    @abstractmethod
    def build_part2_values(self, pmi: Pmi) -> Mapping[str, ArrayLike]:
        """Return the values of Part 2's fields by name, in the order of sending."""

    @abstractmethod
    def parse_part2_values(self, values: Mapping[str, Ints], nonzero_count: int) -> Pmi:
        """Invert `build_part2_values`. The values of group 2 may be absent."""


def decode_standard_matrix(scheme: Scheme, grid: BeamGrid, payload: Bytes) -> Complex:
    """Decode `payload[byte]` to W, `[subband, port, layer]`, with the clause's scale and ports.

    A decoder's columns have unit norm, where the clause's layers share unit power. Within a
    polarisation, the clause's port is n1 N2 + n2, also where N1 runs along the cell's rows.
    """
    precoder = scheme.decode(payload[None], {})[0][0]
    n1, n2 = grid.positions
    elements = np.argsort(n1 * grid.n1_n2[1] + n2)
    ports = np.concatenate([elements, grid.element_count + elements])
    matrix: Complex = precoder[:, ports] * scheme.rank**-0.5
    return matrix


def read_rotation(pmi: Pmi, grid: BeamGrid) -> Ints:
    """Validate i1,1 = (q1, q2), and return its one field in a payload or a UCI, `[q1 O2 + q2]`."""
    q1, q2 = pmi.read_index("i1_1", grid.oversampling, (2,))
    return np.array([q1 * grid.oversampling[1] + q2])


def split_rotation(rotation: Ints, grid: BeamGrid) -> tuple[int, int]:
    """Return (q1, q2) for the field `[q1 O2 + q2]`."""
    return divmod(int(rotation[0]), grid.oversampling[1])
