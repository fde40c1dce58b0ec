"""The encoder on a ULA: it fills each layout's slots, and predicts each layout's SGCS."""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn

from csilink.codecs.pathcode.ula import DOWNLINK_FEATURE_COUNT, DOWNLINK_PATH_COUNT
from csilink.lab.models.pathcode.layouts import FIELD_COUNT, Layout

_WIDTH = 192
_AMPLITUDE_INDEX = 3
"""The fields before it, which are the angle, the delay and the phase, are periodic."""
_INITIAL_SGCS_LOGIT = 1.3


def wrap_to_period(values: Tensor, period: Tensor | float = 1.0) -> Tensor:
    """Return each value's alias that is nearest to zero."""
    return values - torch.round(values / period) * period


def build_trunk() -> nn.Sequential:
    """Return the MLP that all rates share, which embeds the features of all the UE's paths."""
    return nn.Sequential(
        nn.Linear(DOWNLINK_PATH_COUNT * DOWNLINK_FEATURE_COUNT, _WIDTH),
        nn.ReLU(),
        nn.Linear(_WIDTH, _WIDTH),
        nn.ReLU(),
        nn.Linear(_WIDTH, _WIDTH),
    )


class Slots(nn.Module):
    """One rate's layouts, which have equally many slots, and that rate's head of the encoder.

    Attributes:
        levels: `[layout, slot, 4]`, the level counts of the angle, delay, phase and amplitude.
        periods: `[layout, slot, 2]`, of the angle in beamwidths and of the delay in taps.
    """

    levels: Tensor
    periods: Tensor
    _is_periodic: Tensor

    def __init__(self, layouts: Sequence[Layout], ports: int) -> None:
        super().__init__()
        table = torch.tensor(layouts, dtype=torch.float32)
        levels = table[..., :FIELD_COUNT].clone()
        periods = table[..., FIELD_COUNT:].clone()
        # An integer number of periods must span the array, or the code would jump at end-fire.
        periods[..., 0] = ports / (ports / periods[..., 0]).round().clamp(min=1)
        is_periodic = torch.arange(FIELD_COUNT) < _AMPLITUDE_INDEX
        self.register_buffer("levels", levels, persistent=False)
        self.register_buffer("periods", periods, persistent=False)
        self.register_buffer("_is_periodic", is_periodic, persistent=False)
        layout_count, slot_count, _ = levels.shape
        self._ports = ports
        self.aliases = nn.Parameter(0.2 * torch.randn(layout_count, slot_count, _WIDTH))
        self.bias = nn.Parameter(torch.zeros(layout_count, 1, _WIDTH))
        self.head = nn.Parameter(torch.zeros(layout_count, _WIDTH, FIELD_COUNT * slot_count + 1))

    @override
    def forward(self, paths: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Put the strongest of `[sample, path, 4]` in the slots, with a learned correction.

        Returns:
            The codewords in (0, 1), `[sample, layout, slot, 4]`, and the logits of the predicted
            SGCS, `[sample, layout]`.
        """
        slot_count = self.levels.shape[1]
        slot_paths = paths[:, None, :slot_count]
        fields = slot_paths / nn.functional.pad(self.periods, (0, 2), value=1.0)

        # The head takes the strength of each slot's aliases, but not where a field lies between its
        # levels: the straight-through gradient would teach it to push fields across a threshold.
        separation = wrap_to_period(paths[:, None, None, :, 0] - slot_paths[..., :1], self._ports)
        folded = wrap_to_period(separation, self.periods[..., :1])
        is_alias = (separation - folded).abs() > 0.5
        alias_weight = torch.where(is_alias, torch.exp(-folded * folded), 0)
        amplitudes = paths[:, None, None, :, _AMPLITUDE_INDEX]
        alias_strength = (alias_weight * amplitudes).sum(-1).transpose(0, 1)
        hidden = torch.relu(embedding + alias_strength @ self.aliases + self.bias)
        output = (hidden @ self.head).transpose(0, 1)
        corrected = fields + output[..., 1:].unflatten(2, (slot_count, FIELD_COUNT)) / self.levels
        wrapped = corrected - corrected.floor()
        codeword = torch.where(self._is_periodic, wrapped, corrected.clamp(0, 1))
        return codeword, output[..., 0] + _INITIAL_SGCS_LOGIT
