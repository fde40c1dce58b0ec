"""The decoder on a ULA: a learned match between the payload's slots and the uplink's paths.

Each pair of a slot and an uplink path is a token, and becomes one path of the precoder. Its gain is
scaled by the probability that the two are the same path, so an uncertain match spreads its power.
Tokens are `[sample, slot, path, feature]`, and the other tensors broadcast against them.
"""

from typing import override

import torch
from torch import Tensor, nn

from csilink.codecs.pathcode.ula import SIMILARITY_COUNT, UPLINK_FEATURE_COUNT
from csilink.lab.models.pathcode.model import compute_cos_sin
from csilink.lab.models.pathcode.slots import wrap_to_period
from csilink.lab.training.examples import NamedTensors
from csilink.lab.training.model import scale_weights

WIDTH = 64
BLOCK_COUNT = 3
_SLOT_FEATURE_COUNT = 4
_PAIR_FEATURE_COUNT = 8
_OUTPUT_COUNT = 7


def _relate_to_first_slot(relation: Tensor, probabilities: Tensor) -> Tensor:
    """Return each path's expected relation to the first slot's path, `[sample, 1, path, ...]`."""
    return (relation * probabilities[:, 0, :, None]).sum(1, keepdim=True)


class _Block(nn.Module):
    """Mixes each token with its slot's other paths, its path's other slots, and the first slot."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.match = nn.Linear(WIDTH, 1, bias=False)
        self.pair = nn.Linear(WIDTH + 3, 2 * WIDTH, bias=False)
        self.slot = nn.Linear(2 * WIDTH, 2 * WIDTH)
        self.path = nn.Linear(WIDTH + SIMILARITY_COUNT, 2 * WIDTH, bias=False)
        self.out = nn.Linear(2 * WIDTH, WIDTH)
        scale_weights(self.out.weight, factor=0.3)

    @override
    def forward(
        self,
        tokens: Tensor,
        prior: Tensor,
        bs: NamedTensors,
        delay: Tensor,
        delay_period: Tensor,
        has_delay: Tensor,
    ) -> Tensor:
        """Update the tokens. `delay` is each slot's, as a fraction of `delay_period` taps."""
        normalised = self.norm(tokens)
        probabilities = torch.softmax(self.match(normalised) + prior, dim=2)
        lag = _relate_to_first_slot(bs["lag"][..., None], probabilities)
        similarity = _relate_to_first_slot(bs["likeness"], probabilities)
        weighted = probabilities * normalised
        slot_summary = weighted.sum(2, keepdim=True)
        report_summary = slot_summary.mean(1, keepdim=True).expand_as(slot_summary)
        delay_error = compute_cos_sin(delay - lag / delay_period) * has_delay
        hidden = (
            self.pair(torch.cat([normalised, probabilities, delay_error], dim=-1))
            + self.slot(torch.cat([slot_summary, report_summary], dim=-1))
            + self.path(torch.cat([weighted.sum(1, keepdim=True), similarity], dim=-1))
        )
        return tokens + self.out.forward(torch.relu(hidden))


class Matcher(nn.Module):
    """Converts a report's slots and the uplink's paths to the paths of the precoder."""

    def __init__(self) -> None:
        super().__init__()
        self.path = nn.Linear(UPLINK_FEATURE_COUNT, WIDTH)
        self.slot = nn.Linear(_SLOT_FEATURE_COUNT, WIDTH)
        self.pair = nn.Linear(_PAIR_FEATURE_COUNT, WIDTH)
        self.blocks = nn.ModuleList(_Block() for _ in range(BLOCK_COUNT))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, _OUTPUT_COUNT)
        scale_weights(*self.head.parameters(), factor=0.05)

    @override
    def forward(
        self,
        fields: Tensor,
        field_mask: Tensor,
        periods: Tensor,
        slot_embeddings: Tensor,
        bs: NamedTensors,
    ) -> Tensor:
        """Return `[sample, slot * path, 4]`: each path's gain (two parts), angle and delay.

        Args:
            fields: `[sample, slot, 4]`, dequantized.
            field_mask: 1 for each of `fields` that the layout holds, and otherwise 0.
            periods: `[sample, slot, 2]`, of the angle and of the delay.
            slot_embeddings: A learned vector for each slot of the layout, `[sample, slot, width]`.
        """
        residue, delay, phase, amplitude = (fields * field_mask)[:, :, None].split(1, dim=-1)
        has_angle, has_delay, has_phase, has_amplitude = field_mask[:, :, None].split(1, dim=-1)
        angle_period, delay_period = periods[:, :, None].split(1, dim=-1)
        angle = bs["angle"][:, None, :, None]
        alias_angle = bs["alias"][:, None, :, None]
        alias_probability = bs["alias_chance"][:, None, :, None]
        path_features = bs["traits"][:, None]
        slot_index = torch.arange(fields.shape[1], device=fields.device)
        later_slot_mask = (slot_index > 0).float()[:, None, None]
        default_amplitude = 1 - (0.9 - 0.3 * has_phase) * later_slot_mask
        amplitude = amplitude + (1 - has_amplitude) * default_amplitude
        gain = compute_cos_sin(phase)

        # The distance of each uplink path, and of its grating lobe, from each slot's angle.
        offset_cycles = wrap_to_period(residue - angle / angle_period)
        offset = offset_cycles * (angle_period * has_angle)
        alias_offset = wrap_to_period(residue - alias_angle / angle_period) * angle_period
        squared_offset = offset * offset
        narrow_match = torch.exp(-8 * squared_offset)
        wide_match = torch.exp(-squared_offset)
        alias_match = alias_probability * torch.exp(-alias_offset * alias_offset)
        distance_features = [
            compute_cos_sin(offset_cycles),
            offset.clamp(-3, 3),
            narrow_match,
            wide_match,
            4 * offset * narrow_match,
            alias_match,
            alias_match * alias_offset,
        ]
        pair_features = torch.cat(distance_features, dim=-1) * has_angle
        tokens = (
            self.pair(pair_features)
            + self.path(path_features)
            + self.slot(torch.cat([2 * amplitude, amplitude.log(), gain * has_phase], dim=-1))
            + slot_embeddings[:, :, None]
        )
        # A priori, a slot matches a strong path at its angle.
        angle_match = torch.maximum(pair_features[..., :1], 2 * alias_match - 1) * has_angle
        prior = 2.1 * path_features[..., :1] + 2.5 * angle_match
        for block in self.blocks:
            tokens = block(tokens, prior, bs, delay, delay_period, has_delay)

        # A gate moves the uplink's value towards the reported one, and a shift is added freely.
        outputs = self.head(self.norm(tokens)).float().split(1, dim=-1)
        match, real, imaginary, angle_gate, angle_shift, delay_shift, delay_gate = outputs
        probabilities = torch.softmax(3 * match + prior, dim=2)
        lag = _relate_to_first_slot(bs["lag"][..., None], probabilities)
        sign = _relate_to_first_slot(bs["sign"][..., None], probabilities)
        weight = probabilities * sign * amplitude
        cos, sin = gain.split(1, dim=-1)
        delay_offset = wrap_to_period(delay - lag / delay_period) * (delay_period * has_delay)
        delay_correction = delay_offset * torch.sigmoid(2 * delay_gate + 1)
        paths = [
            weight * (cos * (1 + real) - sin * imaginary),
            weight * (sin * (1 + real) + cos * imaginary),
            angle + offset * torch.sigmoid(2 * angle_gate + 1.5) + angle_shift / 2,
            (lag + delay_correction + delay_shift / 2) * later_slot_mask,
        ]
        return torch.cat(paths, dim=-1).flatten(1, 2)
