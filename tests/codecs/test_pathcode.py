"""The shipped pathcode weights, beyond the cell and the conditions of their headline scores."""

from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import pytest

from csilink.channel.cell import PRESETS, Cell
from csilink.channel.impairments import DEFAULT_CONDITIONS, apply_impairments
from csilink.channel.paths import shipped_paths
from csilink.channel.synthesis import draw_true_channels, synthesise
from csilink.codecs import load
from csilink.lab.evaluation.comparison import evaluate_codec
from csilink.lab.training.scattering import draw_random_clusters

PATHS = shipped_paths("test")
CODECS_BY_RATE = {
    "ula32": ["uplink-only", "pathcode-6", "pathcode-12", "pathcode-24", "pathcode-48"],
    "panel8x2": ["uplink-only", "pathcode-30", "pathcode-84"],
}


def make_band(count, width_hz):
    return tuple((np.arange(count) - (count - 1) / 2) * width_hz)


@lru_cache(maxsize=1)
def draw_channels(cell, antennas, conditions):
    """Return the true and the estimated channels of 400 links."""
    rng = np.random.default_rng(1)
    true = draw_true_channels(PATHS, cell, 400, rng, conditions, antennas)
    return true, apply_impairments(true, conditions, rng)


@cache
def evaluate_mean_sgcs(name, cell=PRESETS["ula32"], antennas=(4, 4), **changes):
    """Every call draws the same links, so differences are paired."""
    true, estimated = draw_channels(cell, antennas, replace(DEFAULT_CONDITIONS, **changes))
    return evaluate_codec(load(name, cell), true, estimated).sgcs.mean()


@pytest.mark.parametrize("preset", CODECS_BY_RATE)
@pytest.mark.parametrize(
    ("changes", "antennas"),
    [
        ({}, (4, 4)),
        ({}, (1, 1)),
        ({}, (8, 2)),
        ({"subband_hz": make_band(4, 720e3)}, (2, 8)),
        ({"subband_hz": make_band(19, 2880e3)}, (4, 4)),
        ({"subband_hz": (*make_band(13, 720e3)[:-1], 4230e3)}, (4, 4)),
        ({"downlink_hz": 2.14e9, "uplink_hz": 1.74e9}, (4, 4)),
        ({"downlink_hz": 806e6, "uplink_hz": 847e6}, (4, 4)),
    ],
)
def test_sgcs_rises_with_bits_on_any_band_and_ue(preset, changes, antennas):
    cell = replace(PRESETS[preset], **changes)
    scores = [evaluate_mean_sgcs(name, cell, antennas) for name in CODECS_BY_RATE[preset]]
    assert (np.diff(scores) > 0.005).all(), scores


def test_sgcs_at_6_bits_is_robust_to_uplink_noise_and_calibration_errors():
    baseline = evaluate_mean_sgcs("pathcode-6")
    assert baseline - evaluate_mean_sgcs("pathcode-6", uplink_snr_db=0) < 0.02
    assert baseline - evaluate_mean_sgcs("pathcode-6", calibration_db=0.7, calibration_deg=5) < 0.01


@pytest.mark.parametrize(
    ("cell", "antennas"), [(Cell(), (2, 2)), (Cell(subband_hz=make_band(13, 1440e3)), (4, 4))]
)
def test_sgcs_at_24_bits_exceeds_uplink_only_by_a_tenth(cell, antennas):
    assert (
        evaluate_mean_sgcs("pathcode-24", cell, antennas)
        > evaluate_mean_sgcs("uplink-only", cell, antennas) + 0.1
    )


@pytest.mark.parametrize("name", CODECS_BY_RATE["ula32"][1:] + CODECS_BY_RATE["panel8x2"][1:])
def test_decode_returns_unit_precoders_for_arbitrary_bits(name, pairs):
    codec = load(name)
    rng = np.random.default_rng(0)
    payload = np.packbits(rng.integers(2, size=(len(pairs), codec.bits)), axis=1)
    precoder = codec.decode(payload, pairs.h_ul)
    np.testing.assert_allclose(np.linalg.norm(precoder, axis=2), 1, atol=1e-5)


def compute_sample_sgcs(name, data, **links):
    h = {"h_dl": data.h_dl, "h_ul": data.h_ul} | links
    return load(name, data.cell).feedback(**h, check=False).sgcs[:, 0]


@pytest.mark.parametrize("name", ["pathcode-6", "pathcode-24", "pathcode-84"])
def test_sgcs_is_invariant_to_subband_phases_on_both_links(name):
    rng = np.random.default_rng(0)
    data = synthesise(PATHS, load(name).cell, 100, rng)
    phasors = np.exp(2j * np.pi * rng.random((2, 100, 13, 1, 1)))
    rotated_sgcs = compute_sample_sgcs(
        name, data, h_dl=data.h_dl * phasors[0], h_ul=data.h_ul * phasors[1]
    )
    assert np.count_nonzero(np.abs(rotated_sgcs - compute_sample_sgcs(name, data)) > 1e-3) <= 2


def test_sgcs_in_rich_scattering_rises_with_bits_and_matches_pursuit():
    data = synthesise(draw_random_clusters(300, seed=1), Cell(), 300, np.random.default_rng(0))
    sgcs_by_bits = {
        bits: compute_sample_sgcs(f"pathcode-{bits}", data).mean() for bits in (6, 12, 24, 48)
    }
    assert (np.diff(list(sgcs_by_bits.values())) > 0.03).all()
    assert sgcs_by_bits[12] > compute_sample_sgcs("type1", data).mean() + 0.03
    assert sgcs_by_bits[24] > compute_sample_sgcs("pursuit-24", data).mean()
    assert sgcs_by_bits[48] > compute_sample_sgcs("pursuit-48", data).mean() - 0.005


def test_payload_with_a_leading_one_decodes_as_pursuit_without_the_uplink(pairs):
    codec = load("pathcode-48")
    fallback = load("pursuit-47")
    payload = codec.encode(pairs.h_dl[:64])
    bits = np.unpackbits(payload, axis=1)
    is_fallback = bits[:, 0] == 1
    assert 0 < is_fallback.sum() < 64
    expected = fallback.decode(np.packbits(bits[is_fallback, 1:], axis=1))
    with_wrong_uplink = codec.decode(payload, pairs.h_ul[64:128])
    np.testing.assert_array_equal(with_wrong_uplink[is_fallback], expected)


@pytest.mark.parametrize("sounded", [slice(6), slice(7, 13), slice(0, 13, 2)])
@pytest.mark.parametrize("name", ["pathcode-24", "pathcode-30"])
def test_sgcs_is_kept_with_half_of_the_uplink_band_sounded(name, sounded):
    data = synthesise(PATHS, load(name).cell, 200, np.random.default_rng(0))
    partial_uplink = np.zeros_like(data.h_ul)
    partial_uplink[:, sounded] = data.h_ul[:, sounded]
    assert (
        compute_sample_sgcs(name, data, h_ul=partial_uplink).mean()
        > compute_sample_sgcs(name, data).mean() - 0.01
    )


@pytest.mark.parametrize("spacing", [0.45, 0.4996, 0.6])
def test_ula_weights_serve_other_column_spacings(spacing):
    assert (
        evaluate_mean_sgcs("pathcode-24", Cell(column_spacing=spacing))
        > evaluate_mean_sgcs("pathcode-24") - 0.015
    )


@pytest.mark.parametrize(
    "cell", [PRESETS["tr38843-32"], replace(PRESETS["panel8x2"], row_spacing=0.8)]
)
def test_upa_weights_serve_other_row_spacings(cell):
    assert evaluate_mean_sgcs("pathcode-30", cell) > evaluate_mean_sgcs("pursuit-30", cell) + 0.01


@pytest.mark.parametrize(
    ("name", "cell", "cause"),
    [
        ("pathcode-24", Cell(column_spacing=0.7), "column_spacing must be 0.45 to 0.6, got 0.7"),
        ("pathcode-24", Cell(columns=16), "columns must be 32, got 16"),
        ("pathcode-24", Cell(carrier_ratio=1.3), "carrier_ratio must be 0.8 to 1.1, got 1.3"),
        ("pathcode-24", Cell(subband_hz=make_band(3, 720e3)), "subbands must be 4 to 19, got 3"),
        (
            "pathcode-30",
            replace(PRESETS["panel8x2"], row_spacing=4),
            "row_spacing must be 0.45 to 3.3, got 4",
        ),
        ("dual-imrunet-6", Cell(subband_hz=make_band(13, 360e3)), "subband_hz must be the trained"),
    ],
)
def test_load_error_names_the_incompatible_field_and_a_compatible_codec(name, cell, cause):
    with pytest.raises(ValueError, match=f"{cause}.* Use .*pursuit"):
        load(name, cell)
