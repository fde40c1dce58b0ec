"""The paper as one would first write it in eager PyTorch: the baseline for speed.

It solves the 32×32 eigenproblem on both links and has no loop over samples. It shares no
preprocessing with the product but the carrier map, so tests also use it as a reference. It
supports only a ULA.
"""

import torch
from torch import Tensor

from csilink.arrays import Complex
from csilink.channel.carrier import compute_carrier_map
from csilink.codecs.learned.bundle import Bundle
from csilink.lab.models.imrunet.model import ImRUNetModel
from csilink.lab.training.export import load_weights
from csilink.lab.training.quantizer import dequantize, quantize


class EagerBaseline:
    """Runs a `dual-imrunet` bundle's weights, and all of its preprocessing, in eager PyTorch."""

    def __init__(self, bundle: Bundle) -> None:
        cell = bundle.cell
        self._model = ImRUNetModel(cell, bundle.bits)
        load_weights(self._model, bundle)
        self._carrier_map = torch.tensor(compute_carrier_map(cell), dtype=torch.complex64)
        self._subband_count = cell.subbands
        path = torch.ones(1, cell.subbands, 1, cell.ports, dtype=torch.complex64)
        self._downlink_benchmark = self._compute_angle_delay(path).abs()
        self._uplink_benchmark = self._compute_angle_delay(path @ self._carrier_map).abs()

    @torch.inference_mode()
    def encode(self, h_dl: Complex) -> Tensor:
        """Return the quantizer's levels, `[sample, element]`."""
        angle_delay = self._compute_angle_delay(torch.from_numpy(h_dl))
        aligned = _apply_shifts(angle_delay, *_find_shifts(angle_delay, self._downlink_benchmark))
        codeword = self._model.encoder(torch.cat([aligned.real, aligned.imag], dim=1))
        return quantize(codeword, self._model.sizes)

    @torch.inference_mode()
    def decode(self, levels: Tensor, h_ul: Complex) -> Complex:
        """Return the precoders, `[sample, subband, bs_antenna, 1]`."""
        angle_delay = self._compute_angle_delay(torch.from_numpy(h_ul) @ self._carrier_map)
        delay_shift, angle_shift = _find_shifts(angle_delay, self._uplink_benchmark)
        aligned = _apply_shifts(angle_delay, delay_shift, angle_shift)
        output = self._model.decoder(dequantize(levels, self._model.sizes), aligned.abs())
        restored = _apply_shifts(torch.complex(*output.chunk(2, dim=1)), -delay_shift, -angle_shift)
        w = torch.fft.ifft(torch.fft.fft(torch.fft.ifftshift(restored, (1, 2)), dim=1), dim=2)
        precoder: Complex = (w / w.norm(dim=-1, keepdim=True)).unsqueeze(-1).numpy()
        return precoder

    def _compute_angle_delay(self, h: Tensor) -> Tensor:
        """Return the 2D DFT of the eigenvectors after BCE (eq. 1, 14 and 15)."""
        h = h / h.abs().amax(dim=(1, 2, 3), keepdim=True)
        # Subcarriers are stacked, which sums each subband's HᴴH.
        h = h.reshape(len(h), self._subband_count, -1, h.shape[-1])
        w = torch.linalg.eigh(h.mH @ h).eigenvectors[..., -1]
        w = w * (w.conj() * h[:, :, 0].conj()).sum(-1, keepdim=True).sgn()
        spectrum = torch.fft.fft(torch.fft.ifft(w, dim=1, norm="ortho"), dim=2, norm="ortho")
        centred: Tensor = torch.fft.fftshift(spectrum, (1, 2))
        return centred


def _find_shifts(angle_delay: Tensor, benchmark: Tensor) -> tuple[Tensor, Tensor]:
    """Return each sample's delay shift and angle shift (eq. 17-18)."""

    def find_shift(summed_axis: int) -> Tensor:
        sums = angle_delay.abs().sum(summed_axis)
        reference = benchmark.sum(summed_axis)[0]
        index = torch.arange(len(reference))
        return (sums[:, (index[:, None] + index) % len(index)] @ reference).argmax(dim=1)

    return find_shift(summed_axis=2), find_shift(summed_axis=1)


def _apply_shifts(matrix: Tensor, delay_shift: Tensor, angle_shift: Tensor) -> Tensor:
    """Shift each of `[sample, delay, beam]` circularly (eq. 16)."""
    sample_count, delay_count, beam_count = matrix.shape
    rows = (torch.arange(delay_count) + delay_shift[:, None]) % delay_count
    columns = (torch.arange(beam_count) + angle_shift[:, None]) % beam_count
    return matrix[torch.arange(sample_count)[:, None, None], rows[:, :, None], columns[:, None, :]]
