"""The training model of pathcode on a UPA: gated MLPs code a few spatial vectors' weights."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from csilink.arrays import Array, Complex
from csilink.channel.cell import Cell
from csilink.codecs.learned.scheme import LearnedScheme
from csilink.codecs.pathcode.upa import KNOT_COUNT, LAG_COUNT, VECTOR_COUNT, UpaFrontEnd
from csilink.codecs.pathcode.v1 import UpaFrontEndV1
from csilink.codecs.scheme import State
from csilink.errors import InvalidInputError
from csilink.lab.models.pathcode.domain_randomization import select_scored_subbands
from csilink.lab.models.pathcode.model import (
    PathcodeModel,
    compute_cos_sin,
    compute_prediction_loss,
    count_network_bits,
)
from csilink.lab.training.examples import Examples, NamedTensors
from csilink.lab.training.model import Hyperparameters, Scenario, compute_mean_sgcs, scale_weights
from csilink.lab.training.quantizer import Spread, dequantize, quantize, quantize_straight_through

DEFAULT_RATES = (30, 84)
BITS = range(8, 301)
_WIDTH = 256
_BLOCK_COUNT = 3
_MAX_INPUT_MODES = 10
_SETTING_FEATURE_COUNT = 4
_INITIAL_SGCS_LOGIT = 1.5


class _GatedBlock(nn.Module):
    """A residual block with a SwiGLU branch."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.gate = nn.Linear(_WIDTH, _WIDTH)
        self.value = nn.Linear(_WIDTH, _WIDTH)
        self.out = nn.Linear(_WIDTH, _WIDTH)
        scale_weights(self.out.weight, factor=0.3)

    @override
    def forward(self, features: Tensor) -> Tensor:
        normalised = self.norm(features)
        return features + self.out.forward(silu(self.gate(normalised)) * self.value(normalised))


def _build_gated_stack() -> nn.Sequential:
    return nn.Sequential(*(_GatedBlock() for _ in range(_BLOCK_COUNT)), nn.LayerNorm(_WIDTH))


class _RateHeads(nn.Module):
    """The weights that belong to one rate.

    Attributes:
        sizes: Each element's number of levels: 3, or 2 for as many as free the fallback's flag.
        hint: The rate's embedding, which the encoder adds to its input.
        expect: Predicts the logit of the SGCS.
    """

    sizes: Tensor

    def __init__(self, bits: int, polarisation_state_count: int) -> None:
        super().__init__()
        element_count = int((bits - math.log2(polarisation_state_count)) / math.log2(3))
        ternary_bits = math.log2(polarisation_state_count * 3**element_count)
        excess_bits = ternary_bits - count_network_bits(bits)
        binary_count = max(math.ceil(excess_bits / math.log2(3 / 2)), 0)
        sizes = [3.0] * (element_count - binary_count) + [2.0] * binary_count
        self.register_buffer("sizes", torch.tensor(sizes), persistent=False)
        self.hint = nn.Parameter(torch.zeros(_WIDTH))
        self.compress = nn.Linear(_WIDTH, element_count)
        self.expect = nn.Linear(_WIDTH, 1)
        self.spread = Spread(element_count)
        self.expand = nn.Linear(element_count, _WIDTH)
        scale_weights(self.expand.weight, factor=0.5)
        scale_weights(self.expect.weight)


class UpaModel(PathcodeModel):
    """A report's levels are the polarisation state, and then the elements of the codeword.

    Attributes:
        parity: Each mode's sign when the columns are mirrored.
        weight_offset: `[knot, polarisation, vector, 2]`, which the decoder's weights are added to.
        harmonics: `[axis, harmonic]`, the frequencies at which the subspace's centre is embedded.
    """

    front_end = UpaFrontEnd
    earlier_front_ends = (UpaFrontEndV1,)
    hyperparameters = Hyperparameters(
        batch=1024, learning_rate=6e-3, pairs_a_round=131_072, passes=16, weight_decay=0.1
    )
    gpu_hyperparameters = replace(
        hyperparameters, batch=4096, learning_rate=4e-3, passes=40, rounds_kept=20
    )
    parity: Tensor
    weight_offset: Tensor
    harmonics: Tensor

    def __init__(self, cell: Cell, rates: Sequence[int] = DEFAULT_RATES) -> None:
        element_count = cell.rows * cell.columns
        if not set(rates) <= set(BITS):
            raise InvalidInputError(
                f"bits must be {BITS[0]} to {BITS[-1]} for pathcode on a UPA, got {list(rates)}"
            )
        if element_count < VECTOR_COUNT:
            raise InvalidInputError(
                f"rows times columns must be at least {VECTOR_COUNT} for pathcode on a UPA, "
                f"got {element_count}"
            )
        super().__init__(cell, rates)
        scheme = UpaFrontEnd(cell)
        self._input_mode_count = min(_MAX_INPUT_MODES, element_count)
        self._polarisation_state_count = len(scheme.rotations)
        weight_offset = torch.zeros(KNOT_COUNT, cell.polarisations, VECTOR_COUNT, 2)
        weight_offset[:, 0, 0, 0] = 1
        harmonics = torch.tensor([[1.0, 2, 4, 8, 0, 0], [0, 0, 0, 0, 1, 2]])
        self.register_buffer("weight_offset", weight_offset, persistent=False)
        self.register_buffer("parity", torch.tensor(scheme.column_parity).float(), persistent=False)
        self.register_buffer("harmonics", harmonics, persistent=False)

        subspace_size = self._input_mode_count * (self._input_mode_count + VECTOR_COUNT)
        common_size = subspace_size + 2 * harmonics.shape[1] + _SETTING_FEATURE_COUNT
        self.per_rate = nn.ModuleDict(
            {str(bits): _RateHeads(bits, self._polarisation_state_count) for bits in rates}
        )
        self.ue_in = nn.Linear(weight_offset.numel() + common_size, _WIDTH)
        self.bs_in = nn.Linear(2 * LAG_COUNT + 1 + common_size, _WIDTH)
        self.ue = _build_gated_stack()
        self.bs = _build_gated_stack()
        self.bs_out = nn.Linear(_WIDTH, weight_offset.numel() + 2 * VECTOR_COUNT * element_count)
        scale_weights(*self.bs_out.parameters(), factor=0.2)

    @override
    def rename_v1_weights(self, stored: NamedTensors, rates: Sequence[int]) -> NamedTensors:
        """Replace each rate's index in the weights' names by its bits."""

        def format_bits(index_match: re.Match[str]) -> str:
            return str(rates[int(index_match[0])])

        return {
            re.sub(r"(?<=^per_rate\.)\d+", format_bits, name): weight
            for name, weight in stored.items()
        }

    @override
    def draw_scenario(self, rng: np.random.Generator) -> Scenario:
        scenario = super().draw_scenario(rng)
        # TR 38.901's clusters are diffuse already, and their many rays are slow to scatter.
        return replace(scenario, conditions=replace(scenario.conditions, diffuse_share=0))

    @override
    def build_settings(self, bits: int) -> dict[str, Any]:
        sizes = [self._polarisation_state_count, *self._get_heads(bits).sizes.long().tolist()]
        return super().build_settings(bits) | {"fields": sizes}

    @override
    def encode_levels(self, bits: int, ue: NamedTensors) -> tuple[Tensor, ...]:
        codeword, logit = self._encode_codeword(bits, ue)
        levels = quantize(codeword, self._get_heads(bits).sizes)
        return torch.cat([ue["polarisation"][:, None], levels], dim=1), logit.sigmoid()

    @override
    def decode_levels(self, bits: int, levels: Tensor, bs: NamedTensors) -> Tensor:
        codeword = dequantize(levels[:, 1:], self._get_heads(bits).sizes)
        return self._decode_codeword(bits, codeword, bs)

    @override
    def compute_loss(self, bits: int, examples: Examples, *, quantized: bool = True) -> Tensor:
        codeword, logit = self._encode_codeword(bits, examples.ue)
        codeword = quantize_straight_through(codeword, self._get_heads(bits).sizes)
        output = self._decode_codeword(bits, codeword, examples.bs)
        scores = self.compute_sgcs(output, examples.target)
        return 1 - scores.mean() + compute_prediction_loss(logit, scores)

    @override
    def compute_targets(
        self, scheme: LearnedScheme, w_dl: Complex, ue: Mapping[str, Array], bs: State
    ) -> Mapping[str, Array]:
        assert isinstance(scheme, UpaFrontEnd)
        subbands = select_scored_subbands(scheme.cell)
        w = w_dl[:, subbands].conj()
        return {
            "w": scheme.project_onto_modes(w, ue["polarisation"], bs["frame"]),
            "to_subbands": np.tile(scheme.to_subbands[subbands], (len(w_dl), 1, 1)),
        }

    @override
    def compute_sgcs(self, output: Tensor, target: NamedTensors) -> Tensor:
        with torch.autocast(output.device.type, enabled=False):
            precoder = (target["to_subbands"] @ output.flatten(2)).unflatten(2, (-1, 2))
        return compute_mean_sgcs(torch.view_as_complex(precoder), target["w"].flatten(2))

    @override
    def augment_batch(self, batch: Examples) -> Examples:
        """Rotate the weaker polarisation, and at random mirror the columns and reverse the band."""
        phase_shape = len(batch), 1, self.cell.polarisations, 1
        phase_cycles = torch.rand(phase_shape, device=self.parity.device)
        phase_cycles[:, :, 0] = 0
        phasor = torch.exp(2j * torch.pi * phase_cycles)
        weights = torch.view_as_complex(batch.ue["weights"]) * phasor
        w = batch.target["w"] * phasor
        if torch.rand(()) < 0.5:
            weights = weights * self.parity[:VECTOR_COUNT]
            w = w * self.parity
            for inputs in (batch.ue, batch.bs):
                inputs["root"] *= self.parity[:, None] * self.parity
                inputs["vectors"] *= self.parity[:, None] * self.parity[:VECTOR_COUNT]
                inputs["centre"][:, 0] *= -1
        if torch.rand(()) < 0.5:
            weights = weights.flip(1).conj_physical()
            w = w.conj_physical()
            batch.target["to_subbands"] = batch.target["to_subbands"].flip(2)
        batch.ue["weights"] = torch.view_as_real(weights)
        batch.target["w"] = w
        return batch

    def _get_heads(self, bits: int) -> _RateHeads:
        return cast(_RateHeads, self.per_rate[str(bits)])

    def _concatenate_features(self, inputs: NamedTensors, first: Tensor, *last: Tensor) -> Tensor:
        """Return `[sample, feature]`: `first`, the link's subspace and setting, and `last`."""
        with torch.autocast(first.device.type, enabled=False):
            centre_cycles = inputs["centre"] @ self.harmonics
        mode_count = self._input_mode_count
        features = [
            first,
            4 * inputs["root"][:, :mode_count, :mode_count],
            2 * inputs["vectors"][:, :mode_count],
            compute_cos_sin(centre_cycles[..., None]),
            inputs["setting"],
            *last,
        ]
        return torch.cat([tensor.flatten(1) for tensor in features], dim=1)

    def _encode_codeword(self, bits: int, ue: NamedTensors) -> tuple[Tensor, Tensor]:
        """Return the codeword, and the logit of the predicted SGCS."""
        heads = self._get_heads(bits)
        hidden = self.ue(self.ue_in(self._concatenate_features(ue, 4 * ue["weights"])) + heads.hint)
        codeword = heads.spread(heads.compress(hidden))
        return codeword, heads.expect(hidden)[:, 0].float() + _INITIAL_SGCS_LOGIT

    def _decode_codeword(self, bits: int, codeword: Tensor, bs: NamedTensors) -> Tensor:
        """Correct the uplink's vectors within its own covariance, and sum them with weights.

        Returns:
            The real and imaginary parts, `[sample, knot, polarisation, mode, 2]`.
        """
        features = self._concatenate_features(bs, 2 * bs["coherence"] - 1, 2 - 2 * bs["sounded"])
        hidden = self.bs(self.bs_in(features) + self._get_heads(bits).expand(3.4 * codeword - 1.7))
        output = self.bs_out(hidden).float()
        weights, correction = output.tensor_split([self.weight_offset.numel()], dim=1)
        with torch.autocast(output.device.type, enabled=False):
            weights = (weights + self.weight_offset.flatten()).unflatten(1, (-1, 2 * VECTOR_COUNT))
            correction = correction.unflatten(1, (2 * VECTOR_COUNT, -1))
            real, imaginary = (2 * correction @ bs["root"] + 0.1 * correction).chunk(2, dim=1)
            real = real + bs["vectors"].mT
            # ONNX has no complex numbers, so each entry is a real 2 × 2 matrix.
            rows = [torch.stack([real, imaginary], dim=-1), torch.stack([-imaginary, real], dim=-1)]
            modes: Tensor = weights @ torch.stack(rows, dim=2).flatten(3).flatten(1, 2)
        return modes.reshape(-1, KNOT_COUNT, self.cell.polarisations, len(self.parity), 2)
