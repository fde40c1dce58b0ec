"""The training model of pathcode on a ULA."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast, override

import numpy as np
import torch
from torch import Tensor, nn

from csilink.arrays import Array, Complex
from csilink.channel.band import compute_band_positions
from csilink.channel.cell import Cell
from csilink.codecs.learned.scheme import LearnedScheme
from csilink.codecs.pathcode.ula import UlaFrontEnd
from csilink.codecs.pathcode.v1 import UlaFrontEndV1
from csilink.codecs.scheme import State
from csilink.errors import InvalidInputError
from csilink.lab.models.pathcode.domain_randomization import select_scored_subbands
from csilink.lab.models.pathcode.layouts import BITS, FIELD_COUNT, LAYOUTS, build_layouts
from csilink.lab.models.pathcode.matcher import WIDTH, Matcher
from csilink.lab.models.pathcode.model import PathcodeModel, compute_prediction_loss
from csilink.lab.models.pathcode.slots import Slots, build_trunk
from csilink.lab.training.examples import Examples, NamedTensors
from csilink.lab.training.model import Hyperparameters
from csilink.lab.training.quantizer import dequantize, quantize, quantize_straight_through

_UNIFORM_WEIGHT = 0.2
"""The fraction of a sample's loss that all layouts share. The likely choices take the rest."""
_CHOICE_TEMPERATURE = 0.02
_MIN_POWER = 1e-9


class UlaModel(PathcodeModel):
    """A report's levels are each slot's four fields, and then the layout if the rate has several.

    Attributes:
        places: Each rate's slot embeddings, `[layout, slot, width]`.
    """

    front_end = UlaFrontEnd
    earlier_front_ends = (UlaFrontEndV1,)
    hyperparameters = Hyperparameters(
        batch=256, learning_rate=6e-3, pairs_a_round=32_768, passes=8, weight_decay=0.02
    )
    gpu_hyperparameters = replace(
        hyperparameters, batch=2048, pairs_a_round=131_072, passes=10, rounds_kept=16
    )
    radians_per_beamwidth: Tensor

    def __init__(self, cell: Cell, rates: Sequence[int] = tuple(LAYOUTS)) -> None:
        if not set(rates) <= set(BITS):
            raise InvalidInputError(
                f"bits must be {BITS[0]} to {BITS[-1]} for pathcode on a ULA, got {list(rates)}"
            )
        super().__init__(cell, rates)
        self.trunk = build_trunk()
        self.matcher = Matcher()
        self.slots = nn.ModuleDict(
            {str(bits): Slots(build_layouts(bits), cell.ports) for bits in rates}
        )
        self.places = nn.ParameterDict()
        for bits in rates:
            layout_count, slot_count, _ = self._get_slots(bits).levels.shape
            self.places[str(bits)] = 0.3 * torch.randn(layout_count, slot_count, WIDTH)
        upper_half = (torch.arange(cell.ports // 2) + 0.5) / cell.ports
        self.register_buffer("radians_per_beamwidth", 2 * torch.pi * upper_half, persistent=False)

    @override
    def rename_v1_weights(self, stored: NamedTensors, rates: Sequence[int]) -> NamedTensors:
        """Keep only the decoder, and copy each rate's slot embeddings to all of its layouts."""
        kept = {name: weight for name, weight in stored.items() if name.startswith("matcher.")}
        for bits in set(rates) & set(self.rates):
            layout_count = len(self._get_slots(bits).levels)
            name = f"places.{bits}"
            kept[name] = stored[name].transpose(0, 1).repeat(layout_count, 1, 1)
        return kept

    @override
    def build_settings(self, bits: int) -> dict[str, Any]:
        sizes = self._get_slots(bits).levels.flatten(1).long().tolist()
        packing = {"layouts": sizes} if len(sizes) > 1 else {"fields": sizes[0]}
        return super().build_settings(bits) | packing

    @override
    def encode_levels(self, bits: int, ue: NamedTensors) -> tuple[Tensor, ...]:
        codewords, logits = self._encode_all_layouts(bits, ue)
        sizes = self._get_slots(bits).levels
        levels = quantize(codewords, sizes).flatten(2)
        if len(sizes) == 1:
            return levels[:, 0], logits[:, 0].sigmoid()
        best_logit, layout = logits.max(dim=1, keepdim=True)
        is_chosen = layout == torch.arange(len(sizes), device=layout.device)
        chosen_levels = torch.where(is_chosen[..., None], levels, 0).sum(1)
        return torch.cat([chosen_levels, layout], dim=1), best_logit[:, 0].sigmoid()

    @override
    def decode_levels(self, bits: int, levels: Tensor, bs: NamedTensors) -> Tensor:
        sizes = self._get_slots(bits).levels
        layout = levels[:, -1]
        fields = levels[:, : FIELD_COUNT * sizes.shape[1]].unflatten(1, (-1, FIELD_COUNT))
        return self._decode_fields(
            bits, dequantize(fields, _select_rows(sizes, layout)), layout, bs
        )

    @override
    def compute_loss(self, bits: int, examples: Examples, *, quantized: bool = True) -> Tensor:
        """Score every layout, and weight each by the probability that the UE chooses it."""
        codewords, logits = self._encode_all_layouts(bits, examples.ue)
        sizes = self._get_slots(bits).levels
        layout_count = len(sizes)
        layout = torch.arange(layout_count, device=sizes.device).repeat(len(examples))
        fields = quantize_straight_through(codewords, sizes).flatten(0, 1)
        output = self._decode_fields(bits, fields, layout, _repeat_rows(examples.bs, layout_count))
        target = _repeat_rows(examples.target, layout_count)
        scores = self.compute_sgcs(output, target).view_as(logits)
        probabilities = torch.softmax(logits.detach().sigmoid() / _CHOICE_TEMPERATURE, dim=1)
        weights = (1 - _UNIFORM_WEIGHT) * probabilities + _UNIFORM_WEIGHT / layout_count
        return 1 - (weights * scores).sum(1).mean() + compute_prediction_loss(logits, scores)

    @override
    def compute_targets(
        self, scheme: LearnedScheme, w_dl: Complex, ue: Mapping[str, Array], bs: State
    ) -> Mapping[str, Array]:
        """Return the eigenvectors over the ULA's even and odd parts, where steering is real."""
        subbands = select_scored_subbands(scheme.cell)
        lower, upper = np.split(w_dl[:, subbands].conj(), 2, axis=-1)
        mirrored = lower[..., ::-1]
        parts = np.concatenate([upper + mirrored, 1j * (mirrored - upper)], axis=-1)
        positions = compute_band_positions(scheme.cell)[subbands].astype(np.float32)
        return {
            "w": np.stack([parts.real, parts.imag], axis=1) / np.float32(2**0.5),
            "band": np.tile(positions, (len(w_dl), 1)),
        }

    @override
    def compute_sgcs(self, output: Tensor, target: NamedTensors) -> Tensor:
        """Sum the decoder's paths to a precoder in the target's basis, and return its SGCS."""
        w = target["w"]
        real, imaginary, angle, delay = output[:, None].unbind(-1)
        array_phase = angle.mT * self.radians_per_beamwidth
        band_phase = -2 * torch.pi * target["band"][..., None] * delay
        cos = band_phase.cos()
        sin = band_phase.sin()
        gains = torch.cat([cos * real - sin * imaginary, cos * imaginary + sin * real], dim=1)
        with torch.autocast(w.device.type, enabled=False):
            steering = torch.cat([array_phase.cos(), array_phase.sin()], dim=-1)
            precoder = (gains @ steering).view_as(w)
        cross_terms = (precoder * w.flip(1)).sum(-1)
        overlap = (precoder * w).sum((1, 3)) ** 2 + (cross_terms[:, 0] - cross_terms[:, 1]) ** 2
        return (overlap / (precoder.square().sum((1, 3)) + _MIN_POWER)).mean(1)

    def _get_slots(self, bits: int) -> Slots:
        return cast(Slots, self.slots[str(bits)])

    def _encode_all_layouts(self, bits: int, ue: NamedTensors) -> tuple[Tensor, Tensor]:
        """Return each layout's codeword, and the logit of its predicted SGCS."""
        with torch.autocast(ue["fields"].device.type, enabled=False):
            return self._get_slots(bits).forward(ue["fields"], self.trunk(ue["overview"]))

    def _decode_fields(self, bits: int, fields: Tensor, layout: Tensor, bs: NamedTensors) -> Tensor:
        slots = self._get_slots(bits)
        return self.matcher.forward(
            fields,
            field_mask=_select_rows((slots.levels > 1).float(), layout),
            periods=_select_rows(slots.periods, layout),
            slot_embeddings=_select_rows(self.places[str(bits)], layout),
            bs=bs,
        )


def _select_rows(table: Tensor, layout: Tensor) -> Tensor:
    """Return each sample's row. A single row stays a constant, which saves nodes in the graph."""
    return table.index_select(0, layout) if len(table) > 1 else table


def _repeat_rows(tensors: NamedTensors, count: int) -> NamedTensors:
    return {name: tensor.repeat_interleave(count, dim=0) for name, tensor in tensors.items()}
