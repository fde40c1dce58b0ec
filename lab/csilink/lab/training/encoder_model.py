"""An encoder without a decoder, which learns to reproduce another encoder's levels."""

from collections.abc import Callable
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from csilink.arrays import Mask, split_into_chunks
from csilink.codecs.families import BundleDescription, get_learned_method
from csilink.codecs.imrunet.schemes import ImRUNetFrontEnd
from csilink.codecs.learned.normalisation import NormalisationSettings
from csilink.codecs.learned.normalised_schemes import NormalisedFrontEnd
from csilink.codecs.learned.scheme import LearnedScheme
from csilink.errors import InvalidInputError
from csilink.lab.training.examples import Examples, NamedTensors
from csilink.lab.training.model import Hyperparameters, Model
from csilink.lab.training.quantizer import quantize
from csilink.lab.training.report_set import ReportSet

_CHUNK_SIZE = 64
_MIN_PROBABILITY = 1e-7
_INITIAL_SHARPNESS = 3.0
_SHARPNESS_RATE = 4.0
"""Lets the sharpness follow the falling error faster than the learning rate alone would."""


def find_pairable_scheme(description: BundleDescription) -> type[LearnedScheme]:
    """Return a bundle's scheme, whose report must be a fixed header and one codeword."""
    scheme = get_learned_method(description, "the codec")
    if not issubclass(scheme, ImRUNetFrontEnd | NormalisedFrontEnd):
        raise InvalidInputError(
            "the codec's report must be one codeword for separate training, as autoencoder's is, "
            f"got {scheme.family}"
        )
    return scheme


class EncoderModel(Model):
    """Its `forward` returns the fraction of each sample's levels that equal the report's.

    The network outputs one latent value for each element, which the logistic function maps to the
    quantizer's interval. The loss is that of ordinal regression: with logistic noise on the latent
    value, it must lie between the two thresholds of the reported level. Unlike a squared error,
    this does not make the network learn the quantizer's steps.

    Args:
        build_encoder: Takes the numbers of subbands, ports and elements.
    """

    hyperparameters = Hyperparameters(
        batch=1024,
        learning_rate=6e-3,
        weight_decay=0.1,
        pairs_a_round=65_536,
        passes=2,
        rounds_kept=4,
    )
    sizes: Tensor

    def __init__(
        self, reports: ReportSet, build_encoder: Callable[[int, int, int], nn.Module]
    ) -> None:
        cell = reports.cell
        super().__init__(cell, [reports.bits])
        self.front_end = find_pairable_scheme(reports)
        self._scheme = self.front_end(cell.calibrated)
        self._header_size = 0
        self._input_gain = (2 * cell.ports) ** 0.5
        if isinstance(self._scheme, NormalisedFrontEnd):
            self._scheme.normalisation = NormalisationSettings(**reports.settings["normalisation"])
            self._header_size = len(self._scheme.normaliser.header_fields)
            self._input_gain = 1.0
        sizes = reports.settings["fields"][self._header_size :]
        self.register_buffer("sizes", torch.tensor(sizes, dtype=torch.float32), persistent=False)
        self.encoder = build_encoder(cell.subbands, cell.ports, len(sizes))
        self.log_sharpness = nn.Parameter(torch.zeros(len(sizes)))

    def build_report_examples(self, reports: ReportSet, is_selected: Mask) -> Examples:
        """Preprocess the selected targets as the UE does, and unpack their reports' levels."""
        packer = self.front_end.create_packer(reports.settings, reports.bits)
        indices = np.flatnonzero(is_selected)
        features = np.empty((len(indices), 2 * self.cell.subbands, self.cell.ports), np.float32)
        for chunk in split_into_chunks(len(indices), _CHUNK_SIZE):
            inputs = self._scheme.compute_encoder_input(reports.target[indices[chunk]])
            features[chunk] = inputs["downlink"]
        levels = packer.unpack(reports.payload[indices])[:, self._header_size :]
        return Examples(
            ue={"downlink": torch.from_numpy(features)},
            bs={},
            target={"levels": torch.tensor(levels)},
        )

    @override
    def encode_levels(self, bits: int, ue: NamedTensors) -> tuple[Tensor, ...]:
        return (quantize(self._compute_latent(ue).sigmoid(), self.sizes),)

    @override
    def compute_loss(self, bits: int, examples: Examples, *, quantized: bool = True) -> Tensor:
        latent = self._compute_latent(examples.ue)
        levels = examples.target["levels"]
        sharpness = _INITIAL_SHARPNESS * torch.exp(_SHARPNESS_RATE * self.log_sharpness)
        # The lowest level has no lower threshold, and the highest has no upper one.
        lower = torch.logit(levels / self.sizes, eps=_MIN_PROBABILITY)
        upper = torch.logit((levels + 1) / self.sizes, eps=_MIN_PROBABILITY)
        below = torch.where(levels > 0, softplus(sharpness * (lower - latent)), 0)
        above = torch.where(levels < self.sizes - 1, softplus(sharpness * (latent - upper)), 0)
        # With this term, the sum is -log(σ(s (upper - latent)) - σ(s (lower - latent))).
        normaliser = -torch.log(-torch.expm1(sharpness * (lower - upper)))
        return (below + above + normaliser).mean()

    @override
    def forward(self, bits: int, examples: Examples) -> Tensor:
        (levels,) = self.encode_levels(bits, examples.ue)
        return (levels == examples.target["levels"]).float().mean(dim=1)

    def _compute_latent(self, ue: NamedTensors) -> Tensor:
        latent: Tensor = self.encoder(self._input_gain * ue["downlink"])
        return latent.float()
