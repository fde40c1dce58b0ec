"""The networks of `dual-imrunet-plus`: the paper's, with dense stacks for its two linear layers."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from csilink.errors import InvalidInputError
from csilink.lab.models.imrunet.network import HEADS, LAYER_PASSES, RESIDUAL_BLOCKS, ResidualBlock
from csilink.lab.models.normalised.layers import build_dense_stack
from csilink.lab.models.normalised.model import NetworkShape
from csilink.lab.training.model import scale_weights

_CODEWORD_GAIN = 4.0
"""Keeps the few elements of the codeword from vanishing among the uplink's hundreds."""


@dataclass(frozen=True)
class ImRUNetPlusOptions:
    """The architecture of `dual-imrunet-plus`. docs/learned.md gives each option's effect.

    Attributes:
        levels: Quantizer levels per codeword element. The paper has 64.
        width: The hidden size of the dense stacks.
        encoder_blocks: Gated blocks in the encoder's dense stack. 0 is the paper's linear layer.
        decoder_blocks: The same for the decoder.
        dense_uplink: Whether the decoder's dense stack takes the uplink, besides the convolutions.
        feedforward_width: The transformer layers' hidden size. The paper's sizes imply 832.
        pre_norm: Whether the transformer layers normalise their branches and not their outputs.
        convolutions: False bypasses the residual blocks that merge the uplink's magnitudes.
        transformers: False bypasses the transformer layers. Bypassed layers keep their initial
            weights, which are the identity with `pre_norm`, so a later run can enable them.
    """

    levels: int = 4
    width: int = 192
    encoder_blocks: int = 2
    decoder_blocks: int = 3
    dense_uplink: bool = True
    feedforward_width: int = 64
    pre_norm: bool = True
    convolutions: bool = True
    transformers: bool = True

    @property
    def layer_passes(self) -> int:
        """How many times each transformer layer is applied."""
        return LAYER_PASSES if self.transformers else 0

    def build_networks(self, shape: NetworkShape) -> tuple[nn.Module, nn.Module]:
        """Return one rate's encoder and decoder."""
        if shape.ports % HEADS:
            raise InvalidInputError(f"the number of ports must be even, got {shape.ports}")
        return _Encoder(shape, self), _Decoder(shape, self)


class _Encoder(nn.Module):
    """Eq. 7: the transformer layer over delays, and then the compression."""

    def __init__(self, shape: NetworkShape, options: ImRUNetPlusOptions) -> None:
        super().__init__()
        self._layer_passes = options.layer_passes
        self.layer = nn.TransformerEncoderLayer(
            shape.ports,
            HEADS,
            options.feedforward_width,
            dropout=0,
            batch_first=True,
            norm_first=options.pre_norm,
        )
        self.compress = build_dense_stack(
            shape.feature_count, shape.elements, options.width, options.encoder_blocks
        )
        _zero_weights(self.layer.self_attn.out_proj.weight, *self.layer.linear2.parameters())

    def forward(self, tokens: Tensor) -> Tensor:
        for _ in range(self._layer_passes):
            tokens = self.layer(tokens)
        codeword: Tensor = self.compress(tokens.flatten(1))
        return codeword


class _Decoder(nn.Module):
    """Eq. 10: the expansion, convolutions with the uplink's magnitudes, and the transformer."""

    def __init__(self, shape: NetworkShape, options: ImRUNetPlusOptions) -> None:
        super().__init__()
        self._shape = shape
        self._options = options
        input_size = shape.elements
        if options.dense_uplink:
            input_size += shape.subbands * shape.ports + shape.grid_size
        self.expand = build_dense_stack(
            input_size, shape.feature_count, options.width, options.decoder_blocks
        )
        blocks = [ResidualBlock() for _ in range(RESIDUAL_BLOCKS)]
        self.blocks = nn.Sequential(*blocks)
        self.merge = nn.Conv2d(3, 2, 3, padding=1)
        self.layer = nn.TransformerDecoderLayer(
            shape.ports,
            HEADS,
            options.feedforward_width,
            dropout=0,
            batch_first=True,
            norm_first=options.pre_norm,
        )
        scale_weights(*self.expand[-1].parameters())
        _zero_weights(
            self.layer.self_attn.out_proj.weight,
            self.layer.multihead_attn.out_proj.weight,
            *self.layer.linear2.parameters(),
            *(cast(nn.BatchNorm2d, block.branch[-1]).weight for block in blocks),
        )
        # The merge starts as a pass-through of the real and the imaginary map.
        nn.init.dirac_(self.merge.weight)
        _zero_weights(self.merge.bias)

    def forward(self, codeword: Tensor, uplink: Tensor, spectrum: Tensor) -> Tensor:
        subbands = self._shape.subbands
        ports = self._shape.ports
        # The square root lifts the weak paths, which the main beam would otherwise hide.
        uplink = uplink.sqrt()
        if self._options.dense_uplink:
            codeword = torch.cat([_CODEWORD_GAIN * codeword, uplink.flatten(1), spectrum.sqrt()], 1)
        memory = self.expand(codeword).reshape(-1, 2 * subbands, ports)
        tokens = memory
        if self._options.convolutions:
            maps = torch.cat([memory.reshape(-1, 2, subbands, ports), uplink[:, None]], dim=1)
            tokens = self.merge(self.blocks(maps)).flatten(1, 2)
        for _ in range(self._options.layer_passes):
            tokens = self.layer(tokens, memory)
        output: Tensor = tokens
        return output


def _zero_weights(*parameters: Tensor | None) -> None:
    """Zero the last weights of a residual branch, so that its layer starts as the identity."""
    scale_weights(*parameters, factor=0)
