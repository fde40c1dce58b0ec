"""A transformer with one token for each subband's eigenvector, like EVCsiNet-T.

See Xiao et al., "AI Enlightens Wireless Communication: A Transformer Backbone for CSI Feedback".
The sizes are ours.
"""

from typing import override

import torch
from torch import Tensor, nn

from csilink.errors import InvalidInputError
from csilink.lab.models.network_pair import check_sizes

_FEEDFORWARD_RATIO = 4
_MAX_POSITION_PERIOD = 10_000


def _compute_position_codes(token_count: int, width: int) -> Tensor:
    """Return the sinusoidal position encoding, `[token, width]`."""
    feature_index = torch.arange(width)
    frequencies = _MAX_POSITION_PERIOD ** (-2 * (feature_index // 2) / width)
    radians = torch.arange(token_count)[:, None] * frequencies
    return torch.where(feature_index % 2 == 0, radians.sin(), radians.cos())


class _Backbone(nn.Module):
    """Embeds each subband, applies transformer blocks, and projects back to the input's shape."""

    position_codes: Tensor

    def __init__(self, subbands: int, ports: int, width: int, blocks: int, heads: int) -> None:
        super().__init__()
        self.embed = nn.Linear(2 * ports, width)
        codes = _compute_position_codes(subbands, width)
        self.register_buffer("position_codes", codes, persistent=False)
        self.blocks = nn.Sequential()
        for _ in range(blocks):
            block = nn.TransformerEncoderLayer(
                width, heads, _FEEDFORWARD_RATIO * width, dropout=0, batch_first=True
            )
            self.blocks.append(block)
        self.project = nn.Linear(width, 2 * ports)

    @override
    def forward(self, matrix: Tensor) -> Tensor:
        """Map `[sample, 2 * subband, port]`, real rows and then imaginary ones, to that shape."""
        tokens = torch.cat(matrix.chunk(2, dim=1), dim=2)
        tokens = self.project(self.blocks(self.embed(tokens) + self.position_codes))
        return torch.cat(tokens.chunk(2, dim=2), dim=1)


class SubbandTransformer:
    """A transformer backbone on each side of a dense layer to the codeword, and one from it."""

    def __init__(
        self,
        subbands: int,
        ports: int,
        elements: int,
        width: int = 128,
        blocks: int = 4,
        heads: int = 8,
    ) -> None:
        check_sizes(width=width, blocks=blocks, heads=heads)
        if width % heads:
            raise InvalidInputError(f"width must be a multiple of heads, {heads}, got {width}")
        feature_count = 2 * subbands * ports
        self.encoder = nn.Sequential(
            _Backbone(subbands, ports, width, blocks, heads),
            nn.Flatten(),
            nn.Linear(feature_count, elements),
        )
        self.decoder = nn.Sequential(
            nn.Linear(elements, feature_count),
            nn.Unflatten(1, (2 * subbands, ports)),
            _Backbone(subbands, ports, width, blocks, heads),
        )
