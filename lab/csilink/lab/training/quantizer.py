"""A uniform scalar quantizer on (0, 1), with a straight-through gradient.

A codeword is `[sample, element]`, and `sizes` holds each element's number of levels.
"""

from typing import override

import torch
from torch import Tensor, nn

_LOGISTIC_TO_NORMAL = 1.7
"""The sigmoid of this factor times x approximates the normal distribution function."""


def quantize(codeword: Tensor, sizes: Tensor) -> Tensor:
    """Return the integer levels that the payload carries."""
    return torch.minimum((codeword * sizes).floor(), sizes - 1).long()


def dequantize(levels: Tensor, sizes: Tensor) -> Tensor:
    """Return the centre of each level's interval."""
    return (levels.float() + 0.5) / sizes


def quantize_straight_through(codeword: Tensor, sizes: Tensor) -> Tensor:
    """Return the codeword as the decoder receives it, with the gradient of the identity."""
    return dequantize(quantize(codeword, sizes), sizes) + (codeword - codeword.detach())


class Spread(nn.BatchNorm1d):
    """Spreads each element evenly over (0, 1), so that it cannot collapse to one level.

    After training, this is a fixed scale and offset before a sigmoid. It has no parameters.
    """

    def __init__(self, element_count: int) -> None:
        super().__init__(element_count, affine=False)

    @override
    def forward(self, input: Tensor) -> Tensor:
        return torch.sigmoid(_LOGISTIC_TO_NORMAL * super().forward(input.float()))
