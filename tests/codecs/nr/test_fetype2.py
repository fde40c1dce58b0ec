"""Rel-17 port selection: its reports against the standard's formulas, and its pilots."""

import numpy as np
import pytest

from csilink.arrays import normalise_gain
from csilink.channel.cell import PRESETS, Cell
from csilink.channel.quality import link_quality
from csilink.channel.synthesis import florence
from csilink.codecs import load
from support import draw_gaussian
from ts38214_reference import (
    count_field_bits,
    draw_layer,
    encode_subset,
    make_cell,
    normalise_columns,
    pack_fields,
)

ULA = PRESETS["ula32"]
UPA = PRESETS["panel8x2"]
BITS = {
    1: ["29 56 62 68", "60 115 128 141", "121 231 257 283"],
    2: ["36 72 80 88", "73 146 163 180", "146 292 326 360"],
    3: ["50 100 108 116", "101 202 219 236", "202 404 438 472"],
    4: ["56 112 136 144", "113 226 275 292", "226 452 550 584"],
    5: ["39 75 83 91", "80 153 170 187", "160 306 340 374"],
    6: ["57 112 125 138", "115 225 251 277", "230 449 500 551"],
    7: ["73 146 163 180", "146 292 326 360"],
    8: ["101 202 219 236", "202 404 438 472"],
}
"""At 8, 16 and 32 ports, for ranks 1 to 4."""
SIZES = {1: (1, 12, 6), 3: (1, 16, 12), 4: (1, 16, 16), 5: (2, 8, 8), 8: (2, 16, 24)}
"""At 16 ports: M, K1 and K0."""


def compute_mean_sgcs(name, data, h_ul=None, **options):
    codec = load(name, data.cell, **options)
    return np.nanmean(
        codec.feedback(data.h_dl, data.h_ul if h_ul is None else h_ul, check=False).sgcs
    )


@pytest.mark.parametrize("combination", BITS)
def test_bits_match_the_standard(combination):
    for ports, bits in zip((8, 16, 32), BITS[combination], strict=False):
        actual = [
            load(f"fetype2-p{ports}-pc{combination}", rank=rank).bits for rank in (1, 2, 3, 4)
        ]
        assert actual == list(map(int, bits.split()))


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize("combination", SIZES)
def test_decode_matches_the_standard_formula(combination, rank):
    rng = np.random.default_rng([combination, rank])
    taps, selected_port_count, max_nonzero = SIZES[combination]
    sends_all = combination == 4 and rank <= 2
    nonzero_count = min(max_nonzero if sends_all else max_nonzero - 1, 2 * max_nonzero // rank)
    ports = np.sort(rng.permutation(8)[: selected_port_count // 2])
    weights = np.zeros((13, 16, rank), complex)
    field_groups = [[] for _ in range(4)]
    for layer in range(rank):
        strongest = rng.integers(selected_port_count * taps)
        values, bitmap, reference, pairs = draw_layer(
            rng, taps, selected_port_count // 2, nonzero_count, strongest
        )
        for t in range(13):
            tap_phasors = np.exp(2j * np.pi * t * np.arange(taps) / 13)
            weights[t, np.r_[ports, 8 + ports], layer] = tap_phasors @ values
        layer_fields = (
            [] if sends_all else bitmap,
            [(strongest, count_field_bits(selected_port_count * taps))],
            [(reference, 4)],
            pairs,
        )
        field_groups = [
            group + fields for group, fields in zip(field_groups, layer_fields, strict=True)
        ]
    fields = [encode_subset(ports, 8), *(field for group in field_groups for field in group)]
    codec = load(f"fetype2-p16-pc{combination}", UPA, rank=rank)
    h_ul = draw_gaussian(rng, 1, 13, 4, 32)
    payload = pack_fields(*fields, bits=codec.bits)
    actual, _ = codec.scheme.decode(payload, codec.scheme.sound(h_ul))
    np.testing.assert_allclose(actual, normalise_columns(codec.pilots(h_ul) @ weights), atol=1e-4)
    assert codec.lengths(payload) == sum(width for _, width in fields)


@pytest.mark.parametrize(
    ("name", "rank", "message"),
    [
        *(
            (f"p{p}-pc{n}", 1, f"5.2.2.2.7, excludes combination {n} at {p}")
            for p in (4, 12)
            for n in (1, 6)
        ),
        *((f"p32-pc{n}", 1, f"5.2.2.2.7, excludes combination {n} at 32") for n in (7, 8)),
        ("p64-pc8", 1, "5.2.2.2.9a, excludes combination 8 at 64"),
        ("p4-pc5", 3, "5.2.2.2.7, allows combination 5 at 4 CSI-RS ports only at ranks 1 and 2"),
        ("p20-pc2", 1, "5.2.2.2.7, .* allows only 4, 8, 12, 16, 24, 32, 48, 64 CSI-RS ports"),
        ("p8-pc9", 1, "5.2.2.2.7, has only combinations 1 to 8"),
    ],
)
def test_load_rejects_an_excluded_configuration_and_cites_its_clause(name, rank, message):
    with pytest.raises(ValueError, match=message):
        load(f"fetype2-{name}", rank=rank)


@pytest.mark.parametrize("cell", [ULA, UPA, make_cell(3, 2, 6)], ids=lambda cell: cell.rows)
@pytest.mark.parametrize(("name", "taps"), [("p24-pc1", 1), ("p8-pc7", 2)])
def test_pilots_are_orthonormal_over_the_band_on_every_tap(name, taps, cell):
    pilots = load(f"fetype2-{name}", cell).pilots(
        draw_gaussian(np.random.default_rng(0), 3, cell.subbands, 2, cell.ports)
    )
    rotation = np.exp(2j * np.pi * np.arange(cell.subbands) / cell.subbands)[:, None, None]
    shifted = np.concatenate([pilots * rotation**tap for tap in range(taps)], axis=3)
    gram = (shifted.conj().mT @ shifted).mean(axis=1)
    np.testing.assert_allclose(gram - np.eye(gram.shape[1]), 0, atol=1e-3)


@pytest.mark.parametrize("sounded", [slice(None), slice(0, None, 2), slice(2, 9)], ids=str)
def test_feedback_recovers_two_paths_despite_uplink_phases_and_timing(sounded):
    def build_channel(phase, offset_s, *, uplink):
        steering = ULA.compute_steering_vectors(np.array([0.75, -0.5]), np.zeros(2), uplink=uplink)
        delays = np.array([0, 320e-9]) + offset_s
        band = np.exp(-2j * np.pi * np.outer(ULA.subband_hz, delays)) * [1, 0.7 * 1j**phase]
        return (band @ steering)[None, :, None]

    h_ul = np.zeros((1, 13, 1, 32), complex)
    h_ul[:, sounded] = build_channel(0.3, -160e-9, uplink=True)[:, sounded]
    result = load("fetype2-p4-pc3").feedback(
        build_channel(2, 200e-9, uplink=False), h_ul, check=False
    )
    assert result.sgcs > 0.99


@pytest.mark.parametrize(("cell", "rank"), [(ULA, 1), (UPA, 2)], ids=["ula", "upa"])
def test_sgcs_exceeds_rel_16_only_with_the_matching_uplink(cell, rank):
    data = florence(100, cell)
    names = ["fetype2-p4-pc3", "fetype2-p8-pc3", "fetype2-p16-pc7"]
    scores = [compute_mean_sgcs(name, data, rank=rank) for name in names]
    assert scores == sorted(scores)
    assert scores[1] > compute_mean_sgcs("etype2-pc1", data, rank=rank)
    assert compute_mean_sgcs(names[1], data, np.roll(data.h_ul, 1, axis=0), rank=rank) < 0.5


def test_encode_needs_only_pilots_and_ignores_scale_batch_and_subband_phase():
    data = florence(20, UPA)
    codec = load("fetype2-p16-pc6", UPA)
    result = codec.feedback(data.h_dl, data.h_ul)
    pilots = codec.pilots(data.h_ul)
    payload = codec.encode(data.h_dl, pilots=pilots)
    np.testing.assert_array_equal(payload, result.payload)
    np.testing.assert_array_equal(codec.decode(payload[7:8], data.h_ul[7:8]), result.precoder[7:8])
    rotation = np.exp(1j * np.arange(13) ** 2)[:, None, None]
    other = codec.feedback(data.h_dl * 1e6 * rotation, data.h_ul * 1e-6 * rotation**2, check=False)
    np.testing.assert_allclose(other.sgcs, result.sgcs, atol=1e-3)


@pytest.mark.parametrize("cell", [ULA, UPA], ids=str)
def test_feedback_accepts_uplink_eigenvectors_with_arbitrary_phases(cell):
    data = florence(60, cell)
    rng = np.random.default_rng(0)
    v_dl, v_ul = (
        np.linalg.svd(h, full_matrices=False)[2][:, :, :2].conj().mT
        * np.exp(2j * np.pi * rng.random((60, 13, 1, 2)))
        for h in (data.h_dl, data.h_ul)
    )
    v_ul[0, 3] = np.nan
    codec = load("fetype2-p16-pc2", cell)
    result = codec.feedback(v_dl, v_ul, layout="eigenvectors", check=False)
    assert result.ok.tolist() == [False] + [True] * 59
    assert result.sgcs[1:].mean() > compute_mean_sgcs(codec.name, data[1:]) - 0.01


def test_cqi_is_within_one_step_of_that_of_the_decoded_precoder():
    data = florence(100, UPA)
    snr_db = np.full(100, -5.0)
    result = load("fetype2-p16-pc2", UPA).feedback(data.h_dl, data.h_ul, snr_db=snr_db)
    _, cqi = link_quality(normalise_gain(data.h_dl) @ result.precoder, snr_db)
    assert np.mean(result.cqi == cqi) > 0.7
    assert np.abs(result.cqi - cqi).max() <= 1


@pytest.mark.parametrize("rank", [1, 4])
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("p12-pc5", ULA),
        ("p64-pc6", make_cell(16, 4, 19)),
        ("p4-pc4", Cell(1, 5, 1, subband_hz=(0,))),
    ],
    ids=["ula", "large", "small"],
)
def test_arbitrary_bits_decode_and_arbitrary_channels_encode(name, cell, rank):
    codec = load(f"fetype2-{name}", cell, rank=rank)
    rng = np.random.default_rng(0)
    h = draw_gaussian(rng, 8, cell.subbands, 4, cell.ports)
    h_ul = np.concatenate([np.ones_like(h[:4]), h[4:]])
    payload = np.packbits(rng.random((8, codec.bits)) < np.linspace(0, 1, 8)[:, None], axis=1)
    w = codec.decode(payload, h_ul)
    np.testing.assert_allclose(w.conj().mT @ w - np.eye(rank), 0, atol=1e-3)
    result = codec.feedback(h, h_ul, check=False)
    assert result.ok[4:].all()
    assert np.isfinite(result.sgcs[result.ok]).all()


@pytest.mark.parametrize("cell", [Cell(column_spacing=0.7), Cell(uplink_hz=2.9e9)], ids=str)
def test_sgcs_stays_high_with_uplink_grating_lobes(cell):
    assert compute_mean_sgcs("fetype2-p16-pc2", florence(60, cell)) > 0.95


def test_partial_sounding_loses_little_sgcs_and_does_not_affect_other_samples():
    data = florence(60, UPA)
    codec = load("fetype2-p16-pc2", UPA)
    h_ul = data.h_ul.copy()
    h_ul[1:, 4:] = 0
    np.testing.assert_array_equal(codec.pilots(h_ul)[0], codec.pilots(data.h_ul)[0])
    assert compute_mean_sgcs(codec.name, data, h_ul) > compute_mean_sgcs(codec.name, data) - 0.03
