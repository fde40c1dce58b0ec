"""CsiNet (Wen, Shih and Jin, "Deep Learning for Massive MIMO CSI Feedback", 2018).

It codes the eigenvectors' 2D DFT here, as an image of two channels: the real and imaginary parts.
"""

from typing import override

from torch import Tensor, nn
from torch.nn.functional import leaky_relu

_NEGATIVE_SLOPE = 0.3
_REFINE_BLOCK_COUNT = 2


def _build_convolution(input_channels: int, output_channels: int) -> nn.Sequential:
    """Return a 3 × 3 convolution that keeps the image's size, with batch normalisation."""
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, 3, padding=1), nn.BatchNorm2d(output_channels)
    )


class _RefineBlock(nn.Module):
    """The paper's RefineNet unit: convolutions to 8, 16 and 2 channels, with a skip connection."""

    def __init__(self) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            _build_convolution(2, 8),
            nn.LeakyReLU(_NEGATIVE_SLOPE),
            _build_convolution(8, 16),
            nn.LeakyReLU(_NEGATIVE_SLOPE),
            _build_convolution(16, 2),
        )

    @override
    def forward(self, image: Tensor) -> Tensor:
        return leaky_relu(image + self.branch(image), _NEGATIVE_SLOPE)


class _CentredSigmoid(nn.Module):
    """The paper's output sigmoid, without the offset of 0.5 that its data has."""

    @override
    def forward(self, image: Tensor) -> Tensor:
        return image.float().sigmoid() - 0.5


class CsiNet:
    """A convolution and a dense layer encode. A dense layer and two RefineNet units decode."""

    def __init__(self, subbands: int, ports: int, elements: int) -> None:
        feature_count = 2 * subbands * ports
        self.encoder = nn.Sequential(
            nn.Unflatten(1, (2, subbands)),
            _build_convolution(2, 2),
            nn.LeakyReLU(_NEGATIVE_SLOPE),
            nn.Flatten(),
            nn.Linear(feature_count, elements),
        )
        self.decoder = nn.Sequential(
            nn.Linear(elements, feature_count),
            nn.Unflatten(1, (2, subbands, ports)),
            *(_RefineBlock() for _ in range(_REFINE_BLOCK_COUNT)),
            nn.Conv2d(2, 2, 3, padding=1),
            _CentredSigmoid(),
            nn.Flatten(1, 2),
        )
