"""Enhanced Type II, against the standard's formulas written out one term at a time."""

from bisect import bisect_left
from math import comb

import numpy as np
import pytest

from csilink.channel.sgcs import compute_sgcs
from csilink.channel.synthesis import florence
from csilink.codecs import load
from support import draw_gaussian
from ts38214_reference import (
    build_beam,
    count_field_bits,
    draw_layer,
    encode_subset,
    make_cell,
    normalise_columns,
    pack_fields,
)

BITS = {
    1: [62, 113, 100, 111],
    2: [91, 169, 156, 167],
    3: [111, 207, 187, 207],
    4: [168, 319, 299, 319],
    5: [225, 431, 471, 511],
    6: [279, 539, 527, 567],
    7: [243, 467],
    8: [328, 635],
}
SIZES = {1: (2, 4, 2, 4), 4: (4, 4, 2, 16), 6: (4, 7, 4, 28), 8: (6, 4, None, 36)}
"""At 13 subbands: L, M at ranks 1 and 2, M at ranks 3 and 4, and K0."""


@pytest.mark.parametrize(
    ("n1_n2", "extra_bits"),
    [
        *((n1_n2, (0, 0, 0)) for n1_n2 in [(8, 2), (4, 4)]),
        ((16, 1), (-2, -2, -2)),
        *((n1_n2, (2, 3, 5)) for n1_n2 in [(8, 3), (6, 4)]),
        *((n1_n2, (2, 5, 7)) for n1_n2 in [(16, 2), (8, 4)]),
        *((n1_n2, (4, 9, 14)) for n1_n2 in [(16, 4), (8, 8)]),
    ],
)
def test_bits_match_the_standard(n1_n2, extra_bits):
    for combination, bits in BITS.items():
        ranks = range(1, len(bits) + 1)
        extra = extra_bits[bisect_left([2, 6], combination)]
        actual = [
            load(f"etype2-pc{combination}", make_cell(*n1_n2), rank=rank).bits for rank in ranks
        ]
        assert actual == [each + extra for each in bits]


@pytest.mark.parametrize("n1_n2", [(8, 2), (16, 4)], ids=str)
@pytest.mark.parametrize(
    ("combination", "rank"), [(n, rank) for n in SIZES for rank in range(1, len(BITS[n]) + 1)]
)
def test_decode_matches_the_standard_formula(combination, rank, n1_n2):
    rng = np.random.default_rng([combination, rank])
    n1, n2 = n1_n2
    beam_count, low_rank_taps, high_rank_taps, max_nonzero = SIZES[combination]
    taps = high_rank_taps if rank > 2 else low_rank_taps
    nonzero_count = min(max_nonzero - 1, 2 * max_nonzero // rank)
    q1, q2 = rng.integers(4, size=2)
    beams = sorted(rng.choice(n1 * n2, beam_count, replace=False))
    vectors = np.array([build_beam(4 * (n % n1) + q1, 4 * (n // n1) + q2, n1, n2) for n in beams])
    expected = np.zeros((1, 13, 2 * n1 * n2, rank), complex)
    field_groups = [[] for _ in range(5)]
    for layer in range(rank):
        later_taps = np.sort(rng.choice(12, taps - 1, replace=False))
        strongest = rng.integers(2 * beam_count)
        values, bitmap, reference, pairs = draw_layer(
            rng, taps, beam_count, nonzero_count, strongest
        )
        for t in range(13):
            weights = np.exp(2j * np.pi * t * np.r_[0, later_taps + 1] / 13) @ values
            expected[0, t, :, layer] = np.r_[
                weights[:beam_count] @ vectors, weights[beam_count:] @ vectors
            ]
        rank_1_indicator = np.count_nonzero(values[0, :strongest]), count_field_bits(max_nonzero)
        indicator = rank_1_indicator if rank == 1 else (strongest, count_field_bits(2 * beam_count))
        layer_fields = [encode_subset(later_taps, 12)], bitmap, [indicator], [(reference, 4)], pairs
        field_groups = [
            group + fields for group, fields in zip(field_groups, layer_fields, strict=True)
        ]
    fields = [
        (4 * q1 + q2, 4),
        encode_subset(beams, n1 * n2),
        *(f for group in field_groups for f in group),
    ]
    codec = load(f"etype2-pc{combination}", make_cell(*n1_n2), rank=rank)
    payload = pack_fields(*fields, bits=codec.bits)
    np.testing.assert_allclose(
        codec.scheme.decode(payload, {})[0], normalise_columns(expected), atol=1e-4
    )
    saved_bits = count_field_bits(max_nonzero) - count_field_bits(nonzero_count) if rank == 1 else 0
    assert codec.lengths(payload) == sum(width for _, width in fields) - saved_bits


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
def test_encode_finds_layers_that_the_codebook_represents_exactly(rank):
    """Each has a beam and a polarisation of its own on two taps, and any phase on each subband."""
    w = np.zeros((1, 13, 2, 16, rank), complex)
    t = np.arange(13)[:, None]
    for layer in range(rank):
        second = (
            0.5j * np.exp(2j * np.pi * t * (3 + layer) / 13) * build_beam(13 + 8 * (layer // 2), 6)
        )
        w[0, :, layer % 2, :, layer] = build_beam(1 + 8 * (layer // 2), 2) + second
    w = w.reshape(1, 13, 32, rank) * np.exp(1j * t**2)[..., None]
    result = load("etype2-pc3", make_cell(8, 2), rank=rank).feedback(
        (w * [4, 3, 2, 1][:rank]).conj().mT, check=False
    )
    assert (compute_sgcs(w, result.precoder) > 0.9999).all()


def test_encode_makes_the_shortest_report_for_a_single_beam():
    codec = load("etype2-pc4", make_cell(8, 2))
    result = codec.feedback(np.tile(np.r_[build_beam(5, 2), np.zeros(16)].conj(), (1, 13, 1, 1)))
    assert result.sgcs > 0.9999
    assert codec.lengths(result.payload) == 4 + count_field_bits(comb(16, 4)) + 8 + 32 + 4


def test_layer_outside_the_selected_beams_does_not_degrade_the_others():
    rows = [
        amplitude * np.r_[build_beam(4 * n, 0), np.zeros(16)].conj()
        for n, amplitude in enumerate([4, 3, 2])
    ]
    result = load("etype2-pc1", make_cell(8, 2), rank=3).feedback(np.tile(rows, (1, 13, 1, 1)))
    np.testing.assert_allclose(
        result.precoder.conj().mT @ result.precoder - np.eye(3), 0, atol=1e-4
    )
    assert result.sgcs.max() > 0.999


@pytest.mark.parametrize("rank", [3, 4])
def test_encode_fills_the_report_in_rich_scattering(rank):
    codec = load("etype2-pc4", make_cell(8, 2), rank=rank)
    payload = codec.encode(draw_gaussian(np.random.default_rng(0), 10, 13, 4, 32))
    assert (codec.lengths(payload) == codec.bits).all()


def test_sgcs_rises_with_the_coefficient_count_at_rank_2():
    h = florence(60, make_cell(8, 2)).h_dl
    scores = [
        np.nanmean(load(f"etype2-pc{combination}", make_cell(8, 2), rank=2).feedback(h).sgcs)
        for combination in (1, 2, 4, 8)
    ]
    assert scores == sorted(scores)
    assert scores[-1] > 0.9
