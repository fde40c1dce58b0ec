"""The base of pathcode's two models, whose encoders also predict their own SGCS."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from csilink.channel.dataset import Dataset
from csilink.channel.layers import singular_vectors
from csilink.codecs.learned.bundle import Bundle
from csilink.codecs.pathcode.scheme import create_fallback, encode_and_score
from csilink.codecs.scheme import Measurement
from csilink.lab.models.pathcode.domain_randomization import draw_scenario
from csilink.lab.training.examples import Examples, NamedTensors
from csilink.lab.training.model import Model, Scenario

MIN_FALLBACK_BITS = 24
"""From this rate on, one flag bit says whether the others hold a report of `pursuit`."""
_PREDICTION_LOSS_WEIGHT = 0.3


def count_network_bits(bits: int) -> int:
    """Return the bits of a payload without the fallback's flag."""
    return bits - 1 if bits >= MIN_FALLBACK_BITS else bits


def compute_cos_sin(phase_cycles: Tensor) -> Tensor:
    """Return the cosine and the sine, in place of a last axis of length 1."""
    radians = 2 * torch.pi * phase_cycles
    return torch.cat([radians.cos(), radians.sin()], dim=-1)


def compute_prediction_loss(logits: Tensor, scores: Tensor) -> Tensor:
    """Return a loss that is minimal where the sigmoid of `logits` is the mean SGCS."""
    return _PREDICTION_LOSS_WEIGHT * binary_cross_entropy_with_logits(
        logits, scores.detach().clamp(0, 1)
    )


class PathcodeModel(Model):
    """A model whose `encode_levels` returns the levels and the predicted SGCS.

    Validation includes the fallback, and the loss does not.
    """

    def rename_v1_weights(self, stored: NamedTensors, rates: Sequence[int]) -> NamedTensors:
        """Return the weights of a run of the first design, under this model's names."""
        raise NotImplementedError

    @override
    def adapt_weights(self, stored: NamedTensors, bundle: Bundle) -> NamedTensors:
        """Convert the first design's weights. The inputs and outputs added since start at zero."""
        if bundle.method == self.front_end.method:
            return stored
        renamed = self.rename_v1_weights(stored, bundle.training["bits"])
        return renamed | {
            name: _pad_to_shape(renamed[name], weight.shape)
            for name, weight in self.state_dict().items()
            if name in renamed
        }

    @override
    def draw_scenario(self, rng: np.random.Generator) -> Scenario:
        return draw_scenario(self.cell, rng)

    @override
    def build_settings(self, bits: int) -> dict[str, Any]:
        if bits < MIN_FALLBACK_BITS:
            return {}
        return {"fallback": f"pursuit-{count_network_bits(bits)}"}

    @override
    def build_validation_examples(self, true: Dataset, estimated: Dataset) -> Examples:
        """Add the fallback's SGCS at each rate that has one. The downlink is exact here."""
        examples = self.build_examples(true, estimated)
        measured = Measurement(h=estimated.h_dl, vectors=singular_vectors(estimated.h_dl, 1)[0])
        for bits in self.rates:
            if name := self.build_settings(bits).get("fallback"):
                _, sgcs = encode_and_score(create_fallback(name, estimated.cell), measured)
                examples.target[f"fallback-{bits}"] = torch.tensor(sgcs, dtype=torch.float32)
        return examples

    @override
    def forward(self, bits: int, examples: Examples) -> Tensor:
        levels, predicted_sgcs = self.encode_levels(bits, examples.ue)
        sgcs = self.compute_sgcs(self.decode_levels(bits, levels, examples.bs), examples.target)
        fallback_sgcs = examples.target.get(f"fallback-{bits}")
        if fallback_sgcs is None:
            return sgcs
        return torch.where(fallback_sgcs > predicted_sgcs, fallback_sgcs, sgcs)


def _pad_to_shape(weight: Tensor, shape: torch.Size) -> Tensor:
    """Append zeros to each axis, or crop it, so that the weight has `shape`."""
    if weight.shape == shape:
        return weight
    missing_counts = [size - stored for stored, size in zip(weight.shape, shape, strict=True)]
    return pad(weight, [amount for count in reversed(missing_counts) for amount in (0, count)])
