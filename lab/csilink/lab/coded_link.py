"""Sionna's coded link: 5G LDPC, QAM and an LMMSE receiver that knows the channel."""

import numpy as np
import torch
from sionna.phy import mapping, mimo
from sionna.phy.channel import AWGN
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder

from csilink.arrays import Complex, Mask, Real
from csilink.channel.quality import CQI_TABLE

BLOCK_SYMBOLS = 624
"""The QAM symbols in a block, over all its layers: one OFDM symbol of 52 PRBs at rank 1."""
_CODE_RATE_SCALE = 1024
_MAX_CODED_BITS_PER_BIT = 5
"""Sionna's lowest code rate is 1/5. Below it the codeword is repeated, as in TS 38.212."""


def block_errors(effective: Complex, snr_db: Real, cqi: int) -> Mask:
    """Send each sample one codeword, and return whether it is decoded with an error, `[sample]`.

    Args:
        effective: As for `link_quality`, with subbands or subcarriers. The block is spread evenly
            over them and over the layers.
        snr_db: `[sample]`, as for `link_quality`.
        cqi: 1 to 15, which selects the modulation and the code rate.
    """
    bits_per_symbol, scaled_code_rate = CQI_TABLE[cqi - 1]
    sample_count, subband_count, antenna_count, layer_count = effective.shape
    tone_count = BLOCK_SYMBOLS // layer_count
    subband_of_tone = (2 * np.arange(tone_count) + 1) * subband_count // (2 * tone_count)
    amplitude = np.sqrt(10 ** (snr_db / 10) / layer_count)[:, None, None, None]

    bit_count = BLOCK_SYMBOLS * bits_per_symbol * scaled_code_rate // _CODE_RATE_SCALE
    codeword_symbols = min(BLOCK_SYMBOLS, _MAX_CODED_BITS_PER_BIT * bit_count // bits_per_symbol)
    encoder = LDPC5GEncoder(
        bit_count, codeword_symbols * bits_per_symbol, num_bits_per_symbol=bits_per_symbol
    )
    bits = mapping.BinarySource()([sample_count, bit_count])
    symbol_index = torch.arange(BLOCK_SYMBOLS, device=bits.device) % codeword_symbols
    sent = mapping.Mapper("qam", bits_per_symbol)(encoder(bits))[:, symbol_index]
    sent = sent.reshape(sample_count, tone_count, layer_count, 1)

    h = torch.tensor(
        effective[:, subband_of_tone] * amplitude, dtype=sent.dtype, device=sent.device
    )
    received = AWGN()((h @ sent)[..., 0], 1.0)

    noise_covariance = torch.eye(antenna_count, dtype=sent.dtype, device=sent.device)
    symbols, variance = mimo.lmmse_equalizer(received, h, noise_covariance)
    llr = mapping.Demapper("app", "qam", bits_per_symbol)(symbols.flatten(1), variance.flatten(1))
    combined_llr = llr.new_zeros(sample_count, codeword_symbols, bits_per_symbol)
    combined_llr.index_add_(1, symbol_index, llr.unflatten(1, (-1, bits_per_symbol)))
    decoded = LDPC5GDecoder(encoder)(combined_llr.flatten(1))
    has_error: Mask = (decoded != bits).any(1).cpu().numpy()
    return has_error
