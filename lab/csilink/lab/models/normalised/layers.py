"""The dense layers that both normalised models use."""

from typing import override

from torch import Tensor, nn
from torch.nn.functional import silu

from csilink.lab.training.model import scale_weights


class GatedBlock(nn.Module):
    """A residual block with a SwiGLU branch, whose products can rotate and scale paths."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, hidden_width, bias=False)
        self.value = nn.Linear(width, hidden_width, bias=False)
        self.project = nn.Linear(hidden_width, width, bias=False)
        scale_weights(self.project.weight, factor=0.3)

    @override
    def forward(self, features: Tensor) -> Tensor:
        normalised = self.norm(features)
        branch: Tensor = self.project(silu(self.gate(normalised)) * self.value(normalised))
        return features + branch


def build_dense_stack(input_size: int, output_size: int, width: int, blocks: int) -> nn.Sequential:
    """Return gated blocks between two linear layers, or for 0 `blocks` one linear layer."""
    if not blocks:
        return nn.Sequential(nn.Linear(input_size, output_size))
    return nn.Sequential(
        nn.Linear(input_size, width),
        *(GatedBlock(width, width) for _ in range(blocks)),
        nn.Linear(width, output_size),
    )
