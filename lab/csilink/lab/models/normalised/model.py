"""Any encoder and decoder between the normalisation and its inverse, as the trainer sees them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, cast, override

import numpy as np
import torch
from torch import Tensor, nn

from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.codecs.imrunet.bce import enhance_correlation
from csilink.codecs.learned.bundle import Bundle
from csilink.codecs.learned.normalisation import Frame, NormalisationSettings, Normaliser
from csilink.codecs.learned.normalised_schemes import NormalisedFrontEnd
from csilink.errors import InvalidInputError
from csilink.lab.models.normalised.domain_randomization import draw_scenario
from csilink.lab.models.normalised.symmetry import Symmetries
from csilink.lab.training.examples import Examples, NamedTensors
from csilink.lab.training.model import Hyperparameters, Model, Scenario
from csilink.lab.training.quantizer import Spread, dequantize, quantize, quantize_straight_through

MAX_BITS = 1024
MAX_LEVELS = 256


@dataclass(frozen=True)
class NetworkShape:
    """The sizes that an encoder and a decoder are built for.

    The encoder maps `[sample, 2 * subbands, ports]` to `[sample, elements]`, at any scale. The
    decoder maps that codeword, quantised in (-1, 1), back to the first shape. With an uplink, it
    also takes `uplink`, `[sample, subbands, ports]`, and `spectrum`, `[sample, grid_size]`.
    """

    subbands: int
    ports: int
    elements: int
    grid_size: int

    @property
    def feature_count(self) -> int:
        """The number of real values in one sample of the encoder's input."""
        return 2 * self.subbands * self.ports


type NetworkBuilder = Callable[[NetworkShape], tuple[nn.Module, nn.Module]]
"""Builds one rate's encoder and decoder."""


class _RateNetworks(nn.Module):
    """One rate's encoder, quantizer and decoder. `sizes` has each element's number of levels."""

    sizes: Tensor

    def __init__(self, encoder: nn.Module, decoder: nn.Module, sizes: Sequence[int]) -> None:
        super().__init__()
        self.encoder = encoder
        self.spread = Spread(len(sizes))
        self.decoder = decoder
        self.register_buffer("sizes", torch.tensor(sizes, dtype=torch.float32), persistent=False)

    def encode(self, ue: NamedTensors) -> Tensor:
        return self.spread.forward(self.encoder(ue["downlink"]))

    def decode(self, codeword: Tensor, inputs: NamedTensors) -> Tensor:
        output: Tensor = self.decoder(2 * codeword - 1, **inputs)
        return output


class NormalisedModel(Model):
    """Each rate has its own networks. The rates of one run share its examples and its header.

    Args:
        levels: Quantizer levels per codeword element. A last element takes the remaining bits.
    """

    front_end: type[NormalisedFrontEnd]
    hyperparameters = Hyperparameters(
        batch=256, learning_rate=3e-3, pairs_a_round=16_384, passes=4, rounds_kept=8
    )
    gpu_hyperparameters = Hyperparameters(
        batch=4096, learning_rate=3e-3, pairs_a_round=131_072, passes=32, rounds_kept=32
    )
    capturable = True
    half_precision = True
    delay_dft: Tensor
    output_offset: Tensor

    def __init__(
        self,
        cell: Cell,
        rates: Sequence[int],
        *,
        front_end: type[NormalisedFrontEnd],
        build_networks: NetworkBuilder,
        normalisation: NormalisationSettings,
        levels: int,
    ) -> None:
        super().__init__(cell, rates)
        if not 2 <= levels <= MAX_LEVELS:
            raise InvalidInputError(f"levels must be 2 to {MAX_LEVELS}, got {levels}")
        self.front_end = front_end
        self._normalisation = normalisation
        normaliser = Normaliser(cell, normalisation)
        grid_size = math.prod(normaliser.grid_shape)
        if normaliser.beam_period < grid_size and not front_end.uses_uplink:
            raise InvalidInputError(
                f"beam_bits must cover all {grid_size} beams, as {front_end.method} has no uplink, "
                f"got {normalisation.beam_bits}"
            )
        self._header_fields = normaliser.header_fields
        self.per_rate = nn.ModuleDict()
        for bits in rates:
            sizes = allocate_levels(bits, math.prod(self._header_fields), levels)
            shape = NetworkShape(
                subbands=cell.subbands, ports=cell.ports, elements=len(sizes), grid_size=grid_size
            )
            self.per_rate[str(bits)] = _RateNetworks(*build_networks(shape), sizes)
        self.symmetries = Symmetries(cell, normaliser.grid_shape)
        dft = normaliser.delay_dft
        real_dft = np.block([[dft.real, -dft.imag], [dft.imag, dft.real]])
        self.register_buffer("delay_dft", torch.tensor(real_dft), persistent=False)
        self.register_buffer("output_offset", torch.tensor(normaliser.output_offset), False)

    def _get_networks(self, bits: int) -> _RateNetworks:
        return cast(_RateNetworks, self.per_rate[str(bits)])

    @override
    def draw_scenario(self, rng: np.random.Generator) -> Scenario:
        return draw_scenario(self.cell, rng, uplink=self.front_end.uses_uplink)

    @override
    def build_settings(self, bits: int) -> dict[str, Any]:
        return {
            "normalisation": asdict(self._normalisation),
            "fields": self._header_fields + self._get_networks(bits).sizes.long().tolist(),
        }

    def adapt_weights(self, stored: NamedTensors, bundle: Bundle) -> NamedTensors:
        """Start each rate that the bundle's run lacks from the networks of the bundle's rate."""
        source = f"per_rate.{bundle.bits}."
        copies = {
            name.replace(source, f"per_rate.{bits}."): weight
            for bits in self.rates
            for name, weight in stored.items()
            if name.startswith(source)
        }
        return copies | stored

    @override
    def build_examples(self, true: Dataset, estimated: Dataset) -> Examples:
        scheme = self.front_end(estimated.cell)
        scheme.normalisation = self._normalisation
        w_dl = enhance_correlation(estimated.h_dl)
        ue = scheme.compute_encoder_input(w_dl)
        state = (
            scheme.sound(estimated.h_ul)
            if scheme.uses_uplink and estimated.h_ul is not None
            else {}
        )
        bs = scheme.compute_decoder_input(ue["header"], state)
        w_true = w_dl if true is estimated else enhance_correlation(true.h_dl)
        # The target is in the BS's frame, so that a wrong choice of beam costs what it will cost.
        target = scheme.normaliser.normalise(w_true, Frame(bs["beam"], bs["polarisation"]))
        return Examples(
            ue={"downlink": torch.tensor(ue["downlink"])},
            bs={name: torch.tensor(bs[name]) for name in scheme.decoder_inputs},
            target={"features": torch.tensor(target, dtype=torch.float16)},
        )

    @override
    def augment_batch(self, batch: Examples) -> Examples:
        return self.symmetries.forward(batch)

    @override
    def encode_levels(self, bits: int, ue: NamedTensors) -> tuple[Tensor, ...]:
        networks = self._get_networks(bits)
        return (quantize(networks.encode(ue), networks.sizes),)

    @override
    def decode_levels(self, bits: int, levels: Tensor, bs: NamedTensors) -> Tensor:
        networks = self._get_networks(bits)
        inputs = {name: bs[name] for name in self.front_end.decoder_inputs}
        return networks.decode(dequantize(levels, networks.sizes), inputs)

    @override
    def compute_loss(self, bits: int, examples: Examples, *, quantized: bool = True) -> Tensor:
        networks = self._get_networks(bits)
        codeword = networks.encode(examples.ue)
        if quantized:
            codeword = quantize_straight_through(codeword, networks.sizes)
        return 1 - self.compute_sgcs(networks.decode(codeword, examples.bs), examples.target).mean()

    def compute_sgcs(self, output: Tensor, target: NamedTensors) -> Tensor:
        """Return each sample's SGCS, which is the same over beams as over antennas."""
        real, imaginary = self._to_subbands(output + self.output_offset)
        target_real, target_imaginary = self._to_subbands(target["features"])
        overlap_real = (real * target_real + imaginary * target_imaginary).sum(-1)
        overlap_imaginary = (imaginary * target_real - real * target_imaginary).sum(-1)
        power = (real * real + imaginary * imaginary).sum(-1)
        target_power = 2 * self.cell.ports
        return ((overlap_real**2 + overlap_imaginary**2) / (power * target_power)).mean(1)

    def _to_subbands(self, features: Tensor) -> tuple[Tensor, ...]:
        """Undo the delay DFT, and return the real and imaginary `[sample, subband, beam]`."""
        delay_dft = self.delay_dft.expand(len(features), -1, -1)
        with torch.autocast(features.device.type, enabled=False):
            return torch.bmm(delay_dft, features.float()).chunk(2, dim=1)


def allocate_levels(bits: int, header_values: int, levels: int) -> list[int]:
    """Return each element's number of levels, for as many as fit in `bits` beside the header."""
    min_bits = (2 * header_values - 1).bit_length()
    if not min_bits <= bits <= MAX_BITS:
        raise InvalidInputError(f"bits must be {min_bits} to {MAX_BITS} on this cell, got {bits}")
    remaining_values = 2**bits // header_values
    sizes = []
    while remaining_values >= 2:
        sizes.append(min(levels, remaining_values))
        remaining_values //= sizes[-1]
    return sizes
