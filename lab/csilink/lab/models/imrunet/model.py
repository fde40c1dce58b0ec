"""The training models of the paper's transformer schemes."""

from collections.abc import Mapping
from typing import override

from torch import Tensor

from csilink.arrays import Array, Complex
from csilink.channel.cell import Cell
from csilink.codecs.imrunet.schemes import ImRUNetFrontEnd
from csilink.codecs.learned.scheme import LearnedScheme
from csilink.codecs.scheme import State
from csilink.errors import InvalidInputError
from csilink.lab.models.imrunet.autoencoder import Autoencoder
from csilink.lab.models.imrunet.network import HEADS, Decoder, Encoder
from csilink.lab.training.examples import NamedTensors
from csilink.lab.training.model import Hyperparameters

BITS_PER_ELEMENT = 6
MAX_BITS = 600


class ImRUNetModel(Autoencoder):
    """Dual-ImRUNet's networks. With a front end that uses no uplink, they are TransNet's."""

    hyperparameters = Hyperparameters(batch=48, learning_rate=4e-3, pairs_a_round=16_320, passes=3)

    def __init__(
        self, cell: Cell, bits: int, front_end: type[ImRUNetFrontEnd] = ImRUNetFrontEnd
    ) -> None:
        if bits % BITS_PER_ELEMENT or not 0 < bits <= MAX_BITS:
            raise InvalidInputError(
                f"bits must be a multiple of {BITS_PER_ELEMENT} up to {MAX_BITS} for "
                f"{front_end.family}, got {bits}"
            )
        if cell.ports % HEADS:
            raise InvalidInputError(
                f"the number of ports must be even for {front_end.family}, got {cell.ports}"
            )
        element_count = bits // BITS_PER_ELEMENT
        super().__init__(cell, bits, front_end, [2**BITS_PER_ELEMENT] * element_count)
        self.encoder = Encoder(cell.subbands, cell.ports, element_count)
        self.decoder = Decoder(cell.subbands, cell.ports, element_count, front_end.uses_uplink)

    @override
    def encode_codeword(self, ue: NamedTensors) -> Tensor:
        return self.encoder.forward(ue["downlink"])

    @override
    def decode_codeword(self, codeword: Tensor, bs: NamedTensors) -> Tensor:
        return self.decoder.forward(codeword, bs.get("uplink"))


class _OracleShiftFrontEnd(ImRUNetFrontEnd):
    """Labels the diagnostic's bundles with a method that no service loads."""

    method = family = "dual-imrunet-oracle-shift"


class OracleShiftModel(ImRUNetModel):
    """A diagnostic that no BS could run: it is scored as if the BS knew the downlink's shifts."""

    def __init__(self, cell: Cell, bits: int) -> None:
        super().__init__(cell, bits, _OracleShiftFrontEnd)

    @override
    def compute_targets(
        self, scheme: LearnedScheme, w_dl: Complex, ue: Mapping[str, Array], bs: State
    ) -> Mapping[str, Array]:
        assert isinstance(scheme, ImRUNetFrontEnd)
        preprocessor = scheme.preprocessor
        downlink = preprocessor.align_eigenvectors(w_dl, preprocessor.downlink_alignment)
        return super().compute_targets(scheme, w_dl, ue, {"shifts": downlink.shifts})
