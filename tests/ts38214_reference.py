"""TS 38.214's terms, written out one at a time for the tests of the codebooks."""

from math import comb

import numpy as np

from csilink.channel.cell import Cell


def make_cell(n1, n2, subbands=13):
    return Cell(n2, n1, 2, subband_hz=tuple(720e3 * np.arange(subbands)))


def build_beam(first, second, n1=8, n2=2):
    """Return the standard's beam v(l, m), for l = `first` and m = `second`."""
    horizontal = np.exp(2j * np.pi * first * np.arange(n1) / (4 * n1))
    return np.kron(horizontal, np.exp(2j * np.pi * second * np.arange(n2) / (4 * n2)))


def count_field_bits(value_count):
    return (value_count - 1).bit_length()


def encode_subset(values, count):
    """Return the combinatorial index of ascending `values` below `count`, and its bit width."""
    size = len(values)
    return sum(comb(count - 1 - n, size - i) for i, n in enumerate(values)), count_field_bits(
        comb(count, size)
    )


def pack_fields(*fields, bits=0):
    """Return a payload of (value, bit width) pairs, padded with zeros to `bits`."""
    text = "".join(format(value, f"0{width}b") for value, width in fields if width)
    return np.packbits([[int(bit) for bit in text.ljust(bits, "0")]], axis=1)


def draw_layer(rng, taps, beams, count, strongest):
    """Return `count` random coefficients: values `[tap, 2L]`, bitmap, reference and fields."""
    width = 2 * beams * taps
    reference = int(rng.integers(8, 16))
    others = sorted(rng.choice(np.delete(np.arange(width), strongest), count - 1, replace=False))
    values = np.zeros(width, complex)
    fields = []
    values[strongest] = 1
    for index in others:
        amplitude = rng.integers(8)
        phase = rng.integers(16)
        is_weaker = (index // beams) % 2 != (strongest // beams) % 2
        size = (2 ** (-(15 - reference) / 4) if is_weaker else 1) * 2 ** (-(7 - amplitude) / 2)
        values[index] = size * np.exp(2j * np.pi * phase / 16)
        fields += [(amplitude, 3), (phase, 4)]
    return values.reshape(taps, -1), [(int(value != 0), 1) for value in values], reference, fields


def normalise_columns(w):
    return w / np.linalg.norm(w, axis=-2, keepdims=True)
