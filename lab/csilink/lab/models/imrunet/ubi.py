"""Ubi-ImCsiNet, as far as the paper describes it. The widths are ours, chosen to fit Table II."""

from itertools import pairwise
from typing import override

import torch
from torch import Tensor, nn

from csilink.channel.cell import Cell
from csilink.codecs.imrunet.schemes import UbiFrontEnd
from csilink.errors import InvalidInputError
from csilink.lab.models.imrunet.autoencoder import Autoencoder
from csilink.lab.training.examples import NamedTensors
from csilink.lab.training.model import Hyperparameters, scale_weights
from csilink.lab.training.quantizer import Spread

ELEMENTS_PER_SUBBAND = (1, 2, 3)
BITS_PER_ELEMENT = range(1, 7)
_LSTM_WIDTH = 192
_DENSE_WIDTH = 2112
_INPUT_GAIN = 4
"""Brings the entries of unit vectors near unit variance."""


def list_elements_per_subband(cell: Cell, bits: int) -> list[int]:
    """Return each number of codeword elements per subband that can carry `bits`."""
    return [
        count
        for count in ELEMENTS_PER_SUBBAND
        if bits / (count * cell.subbands) in BITS_PER_ELEMENT
    ]


def _build_mlp(*widths: int) -> nn.Sequential:
    """Return linear layers of these widths, with a leaky ReLU between each two."""
    first, *others = (nn.Linear(*pair) for pair in pairwise(widths))
    mlp = nn.Sequential(first)
    for layer in others:
        mlp.extend([nn.LeakyReLU(), layer])
    scale_weights(*mlp[-1].parameters())
    return mlp


class UbiModel(Autoencoder):
    """A Bi-LSTM across subbands, a decoder of the codeword alone, and a refinement with the uplink.

    Args:
        per_subband: Codeword elements per subband. By default, the fewest that can carry `bits`.
    """

    # Muon's iteration on matrices this wide would take longer than the step itself.
    hyperparameters = Hyperparameters(
        batch=192, learning_rate=1.5e-3, pairs_a_round=16_320, passes=3, muon=False
    )

    def __init__(self, cell: Cell, bits: int, per_subband: int | None = None) -> None:
        valid_counts = list_elements_per_subband(cell, bits)
        if not valid_counts:
            raise InvalidInputError(
                f"bits must be {cell.subbands} subbands times 1 to 3 elements times 1 to 6 bits "
                f"for ubi-imcsinet, got {bits}"
            )
        per_subband = per_subband or valid_counts[0]
        element_count = per_subband * cell.subbands
        super().__init__(cell, bits, UbiFrontEnd, [2 ** (bits // element_count)] * element_count)
        entry_count = cell.subbands * cell.ports
        self.lstm = nn.LSTM(2 * cell.ports, _LSTM_WIDTH, 2, batch_first=True, bidirectional=True)
        self.compress = nn.Linear(2 * _LSTM_WIDTH, per_subband)
        self.spread = Spread(element_count)
        self.recover = _build_mlp(element_count, _DENSE_WIDTH, _DENSE_WIDTH, 2 * entry_count)
        self.refine = _build_mlp(3 * entry_count, _DENSE_WIDTH, _DENSE_WIDTH, 2 * entry_count)

    @override
    def encode_codeword(self, ue: NamedTensors) -> Tensor:
        states, _ = self.lstm(_INPUT_GAIN * torch.cat(ue["downlink"].chunk(2, dim=1), dim=2))
        return self.spread.forward(self.compress(states).flatten(1))

    @override
    def decode_codeword(self, codeword: Tensor, bs: NamedTensors) -> Tensor:
        uplink = bs["uplink"]
        coarse = self.recover(2 * codeword - 1)
        correction = self.refine(_INPUT_GAIN * torch.cat([coarse, uplink.flatten(1)], dim=1))
        refined: Tensor = coarse + correction
        # Like Dual-ImRUNet, it is initially a pass-through of the uplink's magnitudes.
        offset = torch.cat([uplink, torch.zeros_like(uplink)], dim=1)
        return offset + refined.reshape(offset.shape)
