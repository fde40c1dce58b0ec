"""Dual-ImRUNet's encoder and decoder (section III-C, Fig. 4).

Each is initialised close to a pass-through, so that a short run need not learn one first.
"""

from typing import override

import torch
from torch import Tensor, nn

from csilink.lab.training.model import scale_weights
from csilink.lab.training.quantizer import Spread

HEADS = 2
LAYER_PASSES = 2
RESIDUAL_BLOCKS = 5
RESIDUAL_WIDTH = 32


class Encoder(nn.Module):
    """Maps `[sample, 2 * delay, beam]` to a codeword in (0, 1), `[sample, element]` (eq. 7)."""

    def __init__(self, subbands: int, ports: int, element_count: int) -> None:
        super().__init__()
        feature_count = 2 * subbands * ports
        self.layer = nn.TransformerEncoderLayer(
            ports, HEADS, feature_count, dropout=0, batch_first=True
        )
        self.compress = nn.Linear(feature_count, element_count)
        self.spread = Spread(element_count)
        scale_weights(self.layer.self_attn.out_proj.weight, *self.layer.linear2.parameters())

    @override
    def forward(self, aligned: Tensor) -> Tensor:
        for _ in range(LAYER_PASSES):
            aligned = self.layer(aligned)
        with torch.autocast(aligned.device.type, enabled=False):
            return self.spread.forward(self.compress(aligned.flatten(1).float()))


class ResidualBlock(nn.Module):
    """Refines three maps: the real part, the imaginary part and the uplink's magnitudes."""

    def __init__(self) -> None:
        super().__init__()
        last_norm = nn.BatchNorm2d(3)
        self.branch = nn.Sequential(
            nn.Conv2d(3, RESIDUAL_WIDTH, 3, padding=1),
            nn.BatchNorm2d(RESIDUAL_WIDTH),
            nn.ReLU(),
            nn.Conv2d(RESIDUAL_WIDTH, 3, 3, padding=1),
            last_norm,
        )
        scale_weights(last_norm.weight, factor=0.05)

    @override
    def forward(self, maps: Tensor) -> Tensor:
        refined: Tensor = maps + self.branch(maps)
        return refined


class Decoder(nn.Module):
    """Maps a codeword and `[sample, delay, beam]` magnitudes to the encoder's input (eq. 10).

    TransNet's decoder is the same without the magnitudes and the convolutions.
    """

    def __init__(self, subbands: int, ports: int, element_count: int, uses_uplink: bool) -> None:
        super().__init__()
        feature_count = 2 * subbands * ports
        self.expand = nn.Linear(element_count, feature_count)
        self._shape = subbands, ports
        if uses_uplink:
            self.blocks = nn.Sequential(*(ResidualBlock() for _ in range(RESIDUAL_BLOCKS)))
            self.merge = nn.Conv2d(3, 2, 3, padding=1)
        self.layer = nn.TransformerDecoderLayer(
            ports, HEADS, feature_count, dropout=0, batch_first=True
        )
        self.norm = nn.LayerNorm(ports)
        scale_weights(
            self.layer.self_attn.out_proj.weight, self.layer.multihead_attn.out_proj.weight
        )
        scale_weights(*self.layer.linear2.parameters(), *self.expand.parameters())
        if uses_uplink:
            scale_weights(*self.merge.parameters(), factor=0.3)
            # The real output is initially the uplink's magnitudes.
            nn.init.ones_(self.merge.weight[0, 2, 1, 1:2])

    @override
    def forward(self, codeword: Tensor, magnitudes: Tensor | None) -> Tensor:
        subbands, ports = self._shape
        memory = self.expand(2 * codeword - 1).reshape(-1, 2 * subbands, ports)
        tokens = memory
        if magnitudes is not None:
            maps = torch.cat([memory.reshape(-1, 2, subbands, ports), magnitudes[:, None]], dim=1)
            tokens = self.merge(self.blocks(maps)).flatten(1, 2)
        for _ in range(LAYER_PASSES):
            tokens = self.layer(tokens, memory)
        output: Tensor = self.norm(tokens)
        return output
