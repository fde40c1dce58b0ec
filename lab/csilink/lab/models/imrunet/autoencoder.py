"""The base of the paper's models: an encoder, a scalar quantizer and a decoder, at one rate."""

from collections.abc import Mapping, Sequence
from typing import Any, override

import torch
from torch import Tensor

from csilink.arrays import Array, Complex
from csilink.channel.cell import Cell
from csilink.codecs.imrunet.schemes import ImRUNetFrontEnd
from csilink.codecs.learned.scheme import LearnedScheme
from csilink.codecs.scheme import State
from csilink.lab.training.examples import Examples, NamedTensors
from csilink.lab.training.model import Model, compute_mean_sgcs
from csilink.lab.training.quantizer import dequantize, quantize, quantize_straight_through


class Autoencoder(Model):
    """A model whose decoder outputs a matrix of the shape that its encoder takes.

    Attributes:
        sizes: The number of levels of each element of the codeword.
    """

    front_end: type[ImRUNetFrontEnd]
    sizes: Tensor
    delay_dft: Tensor

    def __init__(
        self, cell: Cell, bits: int, front_end: type[ImRUNetFrontEnd], sizes: Sequence[int]
    ) -> None:
        super().__init__(cell, [bits])
        self.front_end = front_end
        delay_dft = front_end(cell).preprocessor.downlink_alignment.delay_dft
        self.register_buffer("delay_dft", torch.tensor(delay_dft), persistent=False)
        self.register_buffer("sizes", torch.tensor(sizes, dtype=torch.float32), persistent=False)

    def encode_codeword(self, ue: NamedTensors) -> Tensor:
        """Return the codeword in (0, 1), `[sample, element]`."""
        raise NotImplementedError

    def decode_codeword(self, codeword: Tensor, bs: NamedTensors) -> Tensor:
        """Return the real and then the imaginary rows, `[sample, 2 * subband, port]`."""
        raise NotImplementedError

    @override
    def build_settings(self, bits: int) -> dict[str, Any]:
        return {"fields": self.sizes.long().tolist()}

    @override
    def encode_levels(self, bits: int, ue: NamedTensors) -> tuple[Tensor, ...]:
        return (quantize(self.encode_codeword(ue), self.sizes),)

    @override
    def decode_levels(self, bits: int, levels: Tensor, bs: NamedTensors) -> Tensor:
        return self.decode_codeword(dequantize(levels, self.sizes), bs)

    @override
    def compute_loss(self, bits: int, examples: Examples, *, quantized: bool = True) -> Tensor:
        codeword = self.encode_codeword(examples.ue)
        if quantized:
            codeword = quantize_straight_through(codeword, self.sizes)
        output = self.decode_codeword(codeword, examples.bs).float()
        return 1 - self.compute_sgcs(output, examples.target).mean()

    @override
    def compute_targets(
        self, scheme: LearnedScheme, w_dl: Complex, ue: Mapping[str, Array], bs: State
    ) -> Mapping[str, Array]:
        assert isinstance(scheme, ImRUNetFrontEnd)
        return {"w": scheme.compute_target(w_dl, bs)}

    @override
    def compute_sgcs(self, output: Tensor, target: NamedTensors) -> Tensor:
        """Return each sample's SGCS, which is the same over beams as over antennas."""
        precoder = torch.complex(*output.chunk(2, dim=1))
        if self.front_end.is_over_delays:
            precoder = self.delay_dft @ precoder
        return compute_mean_sgcs(precoder, target["w"])
