"""The PMI and CSI Part 2 of Type I (TS 38.212, tables 6.3.1.1.2-1 to -1B, 6.3.2.1.2-4 and -5)."""

import math
from collections.abc import Mapping
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Bytes, Complex, Ints
from csilink.codecs.nr.pmi import Pmi
from csilink.codecs.nr.pmi_format import (
    PmiFormat,
    decode_standard_matrix,
    read_rotation,
    split_rotation,
)
from csilink.codecs.nr.type1 import CO_PHASES, TypeOne
from csilink.codecs.nr.type1_mode_b import TypeOneModeB
from csilink.codecs.nr.uci_fields import UciField, compute_width

_I1_NAMES = ("i1_1", "i1_2", "i1_3")


class _CoPhaseLayout:
    """The position of i2 in CSI Part 2.

    A wideband i2 follows i1 in group 0. Otherwise, group 1 has the even subbands, and group 2 the
    odd ones.

    Args:
        layer_shape: `(rank,)` if each layer has its own i2, and otherwise `()`.

    Attributes:
        shape: That of i2 in a `Pmi`: `layer_shape`, and then the subband unless i2 is wideband.
        size: The number of values of each i2.
    """

    def __init__(
        self, scheme: TypeOne | TypeOneModeB, layer_shape: tuple[int, ...], size: int
    ) -> None:
        self._is_wideband = scheme.co_phase_count == 1 and not scheme.name.endswith("subband")
        self._layer_count = math.prod(layer_shape)
        self._subband_count = scheme.co_phase_count
        self.shape = layer_shape if self._is_wideband else (*layer_shape, self._subband_count)
        self.size = size

    def list_fields(self) -> list[UciField]:
        width = compute_width(self.size)
        if self._is_wideband:
            return [UciField("i2", width, self._layer_count)]
        odd_count = self._subband_count // 2
        even_count = self._subband_count - odd_count
        return [
            UciField("i2", width, even_count * self._layer_count, group=1),
            UciField("i2", width, odd_count * self._layer_count, group=2),
        ]

    def sort_values(self, i2: Ints) -> Ints:
        """Return i2 in the order of sending, as `[subband, layer]` with the even subbands first."""
        by_subband = i2.reshape(self._layer_count, -1).T
        return np.concatenate([by_subband[::2], by_subband[1::2]])

    def restore_order(self, values: Ints) -> Ints:
        """Invert `sort_values`. An omitted odd subband takes the i2 of the subband below it."""
        even, odd = np.split(values.reshape(-1, self._layer_count), [-(-self._subband_count // 2)])
        by_subband = even.repeat(2, axis=0)[: self._subband_count]
        if len(odd):
            by_subband[1::2] = odd
        return by_subband.T.reshape(self.shape)


class TypeOneFormat(PmiFormat):
    """The PMI of codebookMode 1 and of Rel-19's mode A. At 2 ports, i2 is the codebook index."""

    index_names = (*_I1_NAMES, "i2")

    def __init__(self, scheme: TypeOne) -> None:
        self._scheme = scheme
        self._i1_sizes = dict(zip(_I1_NAMES, scheme.i1_shape, strict=True))
        self._i2 = _CoPhaseLayout(scheme, (), len(scheme.co_phases))

    @override
    def unpack_payload(self, payload: Bytes) -> Pmi:
        i1, i2 = np.split(self._scheme.packer.unpack(payload[None])[0], [len(_I1_NAMES)])
        return self._build_pmi(i1 % self._scheme.i1_shape, i2.reshape(self._i2.shape))

    @override
    def pack_payload(self, pmi: Pmi) -> Bytes:
        i1, i2 = self._read_indices(pmi)
        payload: Bytes = self._scheme.packer.pack(np.append(i1, i2)[None])[0]
        return payload

    @override
    def build_matrix(self, pmi: Pmi) -> Complex:
        return decode_standard_matrix(self._scheme, self._scheme.grid, self.pack_payload(pmi))

    @override
    def list_part2_fields(self, nonzero_count: int) -> list[UciField]:
        i1_fields = [UciField(name, compute_width(size)) for name, size in self._i1_sizes.items()]
        return i1_fields + self._i2.list_fields()

    @override
    def build_part2_values(self, pmi: Pmi) -> Mapping[str, ArrayLike]:
        i1, i2 = self._read_indices(pmi)
        return dict(zip(_I1_NAMES, i1, strict=True)) | {"i2": self._i2.sort_values(i2)}

    @override
    def parse_part2_values(self, values: Mapping[str, Ints], nonzero_count: int) -> Pmi:
        i1 = np.concatenate([values[name] for name in _I1_NAMES])
        return self._build_pmi(i1, self._i2.restore_order(values["i2"]))

    def _read_indices(self, pmi: Pmi) -> tuple[Ints, Ints]:
        """Return the validated `[i1,1, i1,2, i1,3]` and i2."""
        i1 = np.array([pmi.read_index(name, size) for name, size in self._i1_sizes.items()])
        return i1, pmi.read_index("i2", self._i2.size, self._i2.shape)

    def _build_pmi(self, i1: Ints, i2: Ints) -> Pmi:
        """Name the indices, without those that the clause lacks at 2 ports and at rank 1."""
        rank = self._scheme.rank
        if self._scheme.cell.ports == 2:
            return Pmi(rank=rank, i2=i2)
        return Pmi(rank=rank, i1_1=i1[0], i1_2=i1[1], i1_3=i1[2] if rank > 1 else None, i2=i2)


class TypeOneModeBFormat(PmiFormat):
    """The PMI of Rel-19's mode B, whose i1,2 counts a layer's beam from the last."""

    index_names = ("i1_1", "i1_2", "i2")

    def __init__(self, scheme: TypeOneModeB) -> None:
        self._scheme = scheme
        self._grid = scheme.grid
        self._i2 = _CoPhaseLayout(scheme, (scheme.rank,), len(CO_PHASES))

    @override
    def unpack_payload(self, payload: Bytes) -> Pmi:
        fields = self._scheme.packer.unpack(payload[None])[0]
        rotation, beams, i2 = np.split(fields, [1, 1 + self._scheme.rank])
        i1_2 = self._reverse_beams(beams % self._grid.element_count)
        return self._build_pmi(rotation, i1_2, i2.reshape(self._i2.shape))

    @override
    def pack_payload(self, pmi: Pmi) -> Bytes:
        rotation, i1_2, i2 = self._read_indices(pmi)
        fields = np.concatenate([rotation, self._reverse_beams(i1_2), i2.ravel()])
        payload: Bytes = self._scheme.packer.pack(fields[None])[0]
        return payload

    @override
    def build_matrix(self, pmi: Pmi) -> Complex:
        return decode_standard_matrix(self._scheme, self._grid, self.pack_payload(pmi))

    @override
    def list_part2_fields(self, nonzero_count: int) -> list[UciField]:
        return [
            UciField("i1_1", compute_width(math.prod(self._grid.oversampling))),
            UciField("i1_2", compute_width(self._grid.element_count), self._scheme.rank),
            *self._i2.list_fields(),
        ]

    @override
    def build_part2_values(self, pmi: Pmi) -> Mapping[str, ArrayLike]:
        rotation, i1_2, i2 = self._read_indices(pmi)
        return {"i1_1": rotation, "i1_2": i1_2, "i2": self._i2.sort_values(i2)}

    @override
    def parse_part2_values(self, values: Mapping[str, Ints], nonzero_count: int) -> Pmi:
        return self._build_pmi(values["i1_1"], values["i1_2"], self._i2.restore_order(values["i2"]))

    def _read_indices(self, pmi: Pmi) -> tuple[Ints, Ints, Ints]:
        """Return the validated rotation `[q1 O2 + q2]`, i1,2 and i2."""
        return (
            read_rotation(pmi, self._grid),
            pmi.read_index("i1_2", self._grid.element_count, (self._scheme.rank,)),
            pmi.read_index("i2", self._i2.size, self._i2.shape),
        )

    def _build_pmi(self, rotation: Ints, i1_2: Ints, i2: Ints) -> Pmi:
        i1_1 = split_rotation(rotation, self._grid)
        return Pmi(rank=self._scheme.rank, i1_1=i1_1, i1_2=i1_2, i2=i2)

    def _reverse_beams(self, indices: Ints) -> Ints:
        """Convert the payload's n to i1,2, or back: n = N1 N2 - 1 - i1,2 (clause 5.2.2.2.1a)."""
        return self._grid.element_count - 1 - indices
