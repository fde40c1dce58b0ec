from dataclasses import replace

import numpy as np
import pytest

from csilink.channel.cell import PRESETS, Cell, band
from csilink.channel.paths import shipped_paths
from csilink.channel.synthesis import synthesise
from csilink.codecs import load
from csilink.codecs.pursuit.header import compute_min_codec_bits

UPA = PRESETS["panel8x2"]


def draw_channels(cell, count):
    return synthesise(shipped_paths("validation"), cell, count, np.random.default_rng(3)).h_dl


def compute_mean_sgcs(name, cell, h, rank=1):
    return np.nanmean(load(name, cell, rank=rank, threads=1).feedback(h).sgcs)


@pytest.fixture(scope="module")
def upa_channels():
    return draw_channels(UPA, 120)


def test_sgcs_exceeds_etype2_at_two_fifths_of_its_bits(pairs):
    standard = load("etype2-pc4")
    reference = standard.feedback(pairs.h_dl)
    bits = int(0.4 * standard.lengths(reference.payload).mean())
    assert compute_mean_sgcs(f"pursuit-{bits}", pairs.cell, pairs.h_dl) > reference.sgcs.mean()


@pytest.mark.parametrize("rank", [1, 2])
def test_sgcs_rises_with_every_four_bits(upa_channels, rank):
    scores = [
        compute_mean_sgcs(f"pursuit-{bits}", UPA, upa_channels, rank) for bits in range(16, 70, 4)
    ]
    assert min(np.diff(scores)) > 0
    assert scores[0] > compute_mean_sgcs("type1", UPA, upa_channels, rank)


def test_bits_and_sgcs_rise_with_quality_and_beat_fixed_length(upa_channels):
    codecs = [load(f"pursuit-q{step}", UPA, threads=1) for step in range(1, 9)]
    results = [codec.feedback(upa_channels) for codec in codecs]
    bits = [c.lengths(result.payload).mean() for c, result in zip(codecs, results, strict=True)]
    scores = [result.sgcs.mean() for result in results]
    assert min(np.diff(bits)) > 0
    assert min(np.diff(scores)) > 0
    assert scores[3] > compute_mean_sgcs(f"pursuit-{round(bits[3]) + 2}", UPA, upa_channels)


def test_sgcs_is_nearly_invariant_to_array_orientation(upa_channels):
    scores = []
    for sine in (0, 0.013, 0.04, 0.31):
        rotation = np.tile(UPA.compute_steering_vectors(np.array(sine), np.array(sine)), 2)
        scores.append(compute_mean_sgcs("pursuit-48", UPA, upa_channels * rotation))
    assert np.ptp(scores) < 0.005


@pytest.mark.parametrize(
    "cell",
    [
        Cell(columns=2),
        Cell(columns=1, polarisations=2),
        Cell(columns=3, subband_hz=(0,)),
        Cell(columns=1, rows=16, subband_hz=(-2e6, 0, 3e5)),
        Cell(columns=128, column_spacing=0.7),
        replace(UPA, columns=16, rows=4, row_spacing=3.2),
        replace(UPA, columns=5, rows=3, subband_hz=band(3276, 30e3, 180)),
    ],
    ids=str,
)
def test_sgcs_rises_from_min_to_max_bits_on_any_cell_and_rank(cell):
    h = draw_channels(cell, 6)
    max_rank = min(cell.ports, 4)
    for rank in (1, max_rank):
        min_bits = compute_min_codec_bits(cell, rank)
        scores = [
            compute_mean_sgcs(f"pursuit-{bits}", cell, h, rank) for bits in (min_bits, 60, 1024)
        ]
        assert scores[0] < scores[1] < scores[2] + 1e-4
        assert scores[2] > 0.9
        for bits in (min_bits - 1, 1025):
            with pytest.raises(ValueError, match=f"bits must be {min_bits} to 1024 at rank {rank}"):
                load(f"pursuit-{bits}", cell, rank=rank)


def test_second_layer_on_two_ports_takes_no_bits():
    cell = Cell(columns=1, polarisations=2)
    h = draw_channels(cell, 20)
    rank_1, rank_2 = (load("pursuit-40", cell, rank=rank).feedback(h) for rank in (1, 2))
    np.testing.assert_array_equal(rank_1.payload, rank_2.payload)
    np.testing.assert_allclose(rank_2.sgcs[:, 1], rank_2.sgcs[:, 0], atol=1e-3)


def test_encode_finds_a_single_path_between_grid_points():
    rng = np.random.default_rng(0)
    beams = UPA.compute_steering_vectors(*rng.uniform(-1, 1, (2, 50)))
    polarisations = rng.normal(size=(50, 2, 1, 2)) @ [1, 1j]
    h = (polarisations * beams[:, None]).reshape(50, 1, 1, -1).repeat(UPA.subbands, axis=1)
    assert load("pursuit-30", UPA).feedback(h).sgcs.min() > 0.99


def test_encode_is_invariant_to_batch_scale_and_subband_phase(upa_channels):
    codec = load("pursuit-100", UPA, rank=2)
    batch_payload = codec.encode(upa_channels[:40])
    np.testing.assert_array_equal(codec.encode(upa_channels[17:18] * 2.0**20), batch_payload[17:18])
    phasors = np.exp(2j * np.pi * np.random.default_rng(0).random((40, UPA.subbands, 1, 1)))
    assert (codec.encode(upa_channels[:40] * phasors) == batch_payload).all(axis=1).mean() > 0.9


def test_encode_covers_subbands_where_a_second_eigenmode_leads():
    beam = UPA.compute_steering_vectors(np.array(0.2), np.array(0.1))
    polarisations = np.where(np.arange(UPA.subbands)[:, None] < 9, [1, 1], [1, -1])
    h = (polarisations[..., None] * beam).reshape(1, UPA.subbands, 1, -1)
    assert compute_mean_sgcs("pursuit-128", UPA, h) > 0.9
