"""The training models of a `NetworkPair`, behind each kind of preprocessing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

from torch import Tensor, nn

from csilink.channel.cell import Cell
from csilink.codecs.imrunet import custom_schemes
from csilink.codecs.imrunet.schemes import ImRUNetFrontEnd
from csilink.codecs.learned.normalisation import NormalisationSettings, Normaliser
from csilink.codecs.learned.normalised_schemes import NormalisedFrontEnd
from csilink.codecs.learned.scheme import LearnedScheme
from csilink.errors import InvalidInputError
from csilink.lab.models.imrunet.autoencoder import Autoencoder
from csilink.lab.models.network_pair import NetworkPair
from csilink.lab.models.normalised.methods import DEFAULT_BITS, choose_beam_bits
from csilink.lab.models.normalised.model import (
    MAX_LEVELS,
    NetworkShape,
    NormalisedModel,
    allocate_levels,
)
from csilink.lab.training.examples import NamedTensors
from csilink.lab.training.model import Hyperparameters, Model
from csilink.lab.training.overrides import apply_overrides, reject_unknown_overrides
from csilink.lab.training.quantizer import Spread

_HYPERPARAMETERS = Hyperparameters(
    batch=128, learning_rate=3e-3, pairs_a_round=16_384, passes=4, rounds_kept=8
)


@dataclass(frozen=True)
class _QuantizerOptions:
    """The number of levels of each element of the codeword."""

    levels: int = 4

    def __post_init__(self) -> None:
        if not 2 <= self.levels <= MAX_LEVELS:
            raise InvalidInputError(f"levels must be 2 to {MAX_LEVELS}, got {self.levels}")


class PairModel(Autoencoder):
    """A pair behind one of the paper's schemes, whose inputs it scales to a mean square of 1."""

    def __init__(
        self,
        cell: Cell,
        bits: int,
        front_end: type[ImRUNetFrontEnd],
        pair: NetworkPair,
        levels: int,
    ) -> None:
        sizes = allocate_levels(bits, header_values=1, levels=levels)
        super().__init__(cell, bits, front_end, sizes)
        self.encoder, self.decoder = pair.build_networks(cell.subbands, cell.ports, len(sizes))
        self.spread = Spread(len(sizes))

    @override
    def encode_codeword(self, ue: NamedTensors) -> Tensor:
        return self.spread.forward(self.encoder(ue["downlink"] * (2 * self.cell.ports) ** 0.5))

    @override
    def decode_codeword(self, codeword: Tensor, bs: NamedTensors) -> Tensor:
        uplink = bs["uplink"] * self.cell.ports**0.5 if self.front_end.uses_uplink else None
        output: Tensor = self.decoder(2 * codeword - 1, uplink)
        return output


def select_front_end(preprocessing: str, pair: NetworkPair) -> type[LearnedScheme]:
    """Return the scheme for a user's networks, from a value of `--preprocessing`."""
    if preprocessing == "paper":
        return custom_schemes.CustomPaperFrontEnd
    if preprocessing == "none":
        return custom_schemes.RawUplinkFrontEnd if pair.uses_uplink else custom_schemes.RawFrontEnd
    if pair.uses_uplink:
        return custom_schemes.CustomNormalisedUplinkFrontEnd
    return custom_schemes.CustomNormalisedFrontEnd


def build_pair_model(
    pair: NetworkPair, front_end: type[LearnedScheme], cell: Cell, rates: Sequence[int]
) -> Model:
    """Put the pair's networks and a quantizer behind `front_end`, with the pair's overrides."""
    overrides = pair.overrides
    rates = rates or [DEFAULT_BITS]
    option_names = pair.list_option_names()
    quantizer = apply_overrides(_QuantizerOptions(), overrides)
    model: Model
    if issubclass(front_end, NormalisedFrontEnd):
        normalisation = apply_overrides(NormalisationSettings(), overrides)
        reject_unknown_overrides(
            overrides, normalisation, quantizer, _HYPERPARAMETERS, further_names=option_names
        )
        if front_end.uses_uplink and "beam_bits" not in overrides:
            beam_bits = choose_beam_bits(Normaliser(cell, normalisation), min(rates))
            normalisation = apply_overrides(normalisation, {"beam_bits": beam_bits})

        def build_networks(shape: NetworkShape) -> tuple[nn.Module, nn.Module]:
            return pair.build_networks(shape.subbands, shape.ports, shape.elements)

        model = NormalisedModel(
            cell,
            rates,
            front_end=front_end,
            build_networks=build_networks,
            normalisation=normalisation,
            levels=quantizer.levels,
        )
    else:
        assert issubclass(front_end, ImRUNetFrontEnd)
        reject_unknown_overrides(overrides, quantizer, _HYPERPARAMETERS, further_names=option_names)
        if len(rates) > 1:
            raise InvalidInputError(
                f"bits must be one rate without the normalisation, got {list(rates)}"
            )
        model = PairModel(cell, rates[0], front_end, pair, quantizer.levels)
    # Arbitrary networks may suit neither a CUDA graph, half precision nor a GPU's large batches.
    model.capturable = False
    model.half_precision = False
    model.gpu_hyperparameters = None
    model.hyperparameters = apply_overrides(_HYPERPARAMETERS, overrides)
    model.overrides = overrides
    return model
