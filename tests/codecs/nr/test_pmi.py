"""PMI in and out, and the precoding matrix, against TS 38.214's formulas."""

import re
from dataclasses import replace

import numpy as np
import pytest

from csilink.channel.cell import Cell
from csilink.codecs import load
from csilink.codecs.pipeline.pmi import Pmi, build_precoding_matrix, pack_pmi, unpack_pmi
from csilink.errors import InvalidInputError
from pmi_examples import CONFIGURATIONS, EXAMPLES, draw_reports
from support import draw_gaussian
from ts38214_reference import build_beam, make_cell, normalise_columns, pack_fields


def build_example_matrix(example_name):
    example = EXAMPLES[example_name]
    return build_precoding_matrix(example.codec, example.pmi)[0]


def combine_coefficients(pmi, layer, vectors, taps, subband_count):
    """Return one layer of table 5.2.2.2.5-5 or 5.2.2.2.7-3 before scaling, `[subband, port]`."""
    halves = np.zeros((subband_count, 2, len(vectors[0])), complex)
    for f, i in np.argwhere(pmi.i1_7[layer]):
        polarisation, beam = divmod(i, len(vectors))
        p1 = 2 ** ((pmi.i2_3[layer][polarisation] - 15) / 4)
        p2 = 2 ** ((pmi.i2_4[layer][f][i] - 7) / 2)
        phi = np.exp(2j * np.pi * pmi.i2_5[layer][f][i] / 16)
        y = np.exp(2j * np.pi * np.arange(subband_count) * taps[f] / subband_count)
        halves[:, polarisation] += p1 * p2 * phi * np.outer(y, vectors[beam])
    return halves.reshape(subband_count, -1)


def test_matrix_at_two_ports_is_the_codebook_index_entry():
    expected = np.array([[1, 0], [-1j, 0]]) / np.sqrt(2)
    np.testing.assert_allclose(build_example_matrix("type1-two-ports")[0], expected, atol=1e-6)


def test_type1_matrix_at_rank_2_matches_the_clause():
    first = build_beam(21, 6)
    second = build_beam(21, 6 + 4)
    matrices = build_example_matrix("type1-subband")
    for matrix, phi in zip(matrices, [1j, 1, 1, 1j, 1j], strict=True):
        columns = [np.r_[first, phi * first], np.r_[second, -phi * second]]
        np.testing.assert_allclose(matrix[:, :2], np.transpose(columns) / np.sqrt(64), atol=1e-6)
    assert not matrices[..., 2:].any()


def test_type1_matrix_at_rank_3_and_32_ports_matches_the_clause():
    half_beam = build_beam(9, 6, 4, 2)
    theta = np.exp(1j * np.pi / 4)
    signs = np.array([[1, 1, 1], [1, -1, 1], [1, 1, -1], [1, -1, -1]])
    factors = signs * np.array([1, theta, 1j, 1j * theta])[:, None]
    expected = np.kron(factors, half_beam[:, None]) / np.sqrt(3 * 32)
    np.testing.assert_allclose(build_example_matrix("type1-wideband")[0], expected, atol=1e-6)


def test_mode_b_counts_beams_from_the_last_and_keeps_the_stored_payload():
    example = EXAMPLES["type1-mode-b"]
    # n = 23 - i1,2 is 5 and 17, so (n1, n2) is (5, 0) and (1, 2).
    beams = build_beam(4 * 5 + 1, 3, 8, 3), build_beam(4 * 1 + 1, 4 * 2 + 3, 8, 3)
    columns = [
        [np.r_[beam, 1j**i2 * beam] for i2 in layer_i2]
        for beam, layer_i2 in zip(beams, example.pmi.i2, strict=True)
    ]
    expected = np.transpose(columns, (1, 2, 0)) / np.sqrt(2 * 48)
    np.testing.assert_allclose(build_example_matrix("type1-mode-b"), expected, atol=1e-6)
    stored = pack_fields((7, 4), (5, 5), (17, 5), *((i2, 2) for i2 in np.ravel(example.pmi.i2)))
    np.testing.assert_array_equal(pack_pmi(example.codec, example.pmi), stored)


@pytest.mark.parametrize("example_name", ["etype2-rank1", "etype2-rank2"])
def test_etype2_matrix_matches_the_clause_without_orthonormalising(example_name):
    pmi = EXAMPLES[example_name].pmi
    beams = [build_beam(4 * n + 2, 0, 4, 1) for n in (1, 3)]
    taps = [(0, 1, 11), (0, 2, 5)]
    layers = [combine_coefficients(pmi, layer, beams, taps[layer], 12) for layer in range(pmi.rank)]
    expected = normalise_columns(np.stack(layers, axis=-1)) / np.sqrt(pmi.rank)
    actual = build_example_matrix(example_name)[..., : pmi.rank]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_rel17_matrix_is_on_the_csi_rs_ports():
    layer = combine_coefficients(EXAMPLES["fetype2"].pmi, 0, np.eye(4)[[0, 3]], (0, 1), 13)
    expected = normalise_columns(layer[..., None])
    np.testing.assert_allclose(build_example_matrix("fetype2"), expected, atol=1e-6)


def test_rel17_combination_4_with_a_bitmap_has_a_matrix_and_no_payload():
    example = EXAMPLES["fetype2-no-bitmap"]
    pmi = replace(example.pmi, i1_7=[[[0, 1, 0, 0]]])
    matrix = build_precoding_matrix(example.codec, pmi)
    np.testing.assert_allclose(matrix[0, 0, :, 0], [0, 1, 0, 0], atol=1e-6)
    with pytest.raises(InvalidInputError, match="i1_7 must be all ones"):
        pack_pmi(example.codec, pmi)


def test_rel17_matrix_is_finite_where_two_taps_cancel():
    example = EXAMPLES["fetype2"]
    pmi = replace(
        example.pmi,
        i1_7=[[0, 0, 1, 0], [0, 0, 1, 0]],
        i2_4=[[0, 0, 7, 0], [0, 0, 7, 0]],
        i2_5=[[0, 0, 8, 0], [0, 0, 0, 0]],
    )
    norms = np.linalg.norm(build_precoding_matrix(example.codec, pmi), axis=2)
    np.testing.assert_allclose(norms, 1, atol=1e-5)


@pytest.mark.parametrize("cell", [Cell(8, 2, 2), Cell(2, 16, 1)], ids=["tall", "one-polarisation"])
def test_matrix_has_the_clauses_port_order_on_any_cell(cell):
    matrix = build_precoding_matrix(load("type1", cell), Pmi(i1_1=21, i1_2=6, i2=1))
    beam = build_beam(21, 6)
    np.testing.assert_allclose(matrix[0, 0, :, 0], np.r_[beam, 1j * beam] / 32**0.5, atol=1e-6)


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_unpack_pmi_inverts_pack_pmi(example):
    assert unpack_pmi(example.codec, pack_pmi(example.codec, [example.pmi])) == [example.pmi]


@pytest.mark.parametrize(("name", "n1_n2", "rank"), CONFIGURATIONS, ids=str)
def test_encoded_reports_round_trip_and_give_the_decoders_precoder(name, n1_n2, rank):
    codec, result = draw_reports(name, n1_n2, rank)
    pmis = unpack_pmi(codec, result.payload)
    assert [pmi.rank for pmi in pmis] == result.rank.tolist()
    np.testing.assert_array_equal(pack_pmi(codec, pmis), result.payload)
    matrices = build_precoding_matrix(codec, pmis)
    np.testing.assert_allclose(np.linalg.norm(matrices, axis=(2, 3)), 1, atol=1e-5)

    state = {}
    if codec.pilot_ports:
        h_ul = draw_gaussian(np.random.default_rng(1), 8, codec.cell.subbands, 4, codec.cell.ports)
        state = codec.scheme.sound(h_ul)
        matrices = codec.scheme.pilots(state) @ matrices
    norms = np.linalg.norm(matrices, axis=2, keepdims=True)
    expected, _ = codec.scheme.decode(result.payload, state)
    np.testing.assert_allclose(matrices / np.where(norms > 0, norms, 1), expected, atol=1e-4)


def test_unpack_pmi_accepts_trimmed_payloads_and_rejects_truncated_ones():
    example = EXAMPLES["etype2-rank2"]
    payload = pack_pmi(example.codec, example.pmi)
    assert payload.shape[1] > 12
    assert unpack_pmi(example.codec, payload[:, :12]) == [example.pmi]
    with pytest.raises(InvalidInputError, match="whole report, 90 bits, got 11 bytes"):
        unpack_pmi(example.codec, payload[:, :11])


def test_pack_pmi_accepts_floats_and_omitted_axes_and_unreported_indices():
    example = EXAMPLES["etype2-rank1"]
    squeezed = {name: np.squeeze(value) * 1.0 for name, value in example.pmi.to_dict().items()}
    pmi = Pmi(**squeezed | {"rank": None, "i1_5": None})
    expected = pack_pmi(example.codec, example.pmi)
    np.testing.assert_array_equal(pack_pmi(example.codec, pmi), expected)


@pytest.mark.parametrize("convert", [pack_pmi, build_precoding_matrix])
@pytest.mark.parametrize(
    ("example_name", "changes", "message"),
    [
        ("type1-wideband", {"i1_1": 16}, "i1_1 must be an integer from 0 to 15, got 16"),
        ("type1-wideband", {"i1_2": -1}, "i1_2 must be an integer from 0 to 7, got -1"),
        ("type1-wideband", {"i1_3": None}, "i1_3 must be one integer, got None"),
        ("type1-wideband", {"i2": 0.5}, "i2 must be an integer from 0 to 1, got 0.5"),
        ("type1-wideband", {"i2": "1"}, "i2 must be one integer, got '1'"),
        ("type1-wideband", {"i1_8": 0}, "i1_8 must be absent"),
        ("type1-wideband", {"rank": 2}, "rank must be 3 for this codec, got 2"),
        ("type1-subband", {"rank": None}, "rank must be 1 or 2 or 3 or 4"),
        (
            "type1-subband",
            {"i2": [0, 1]},
            "i2 must be integers of the shape [5], got the shape [2]",
        ),
        ("type1-mode-a", {"i1_2": 12}, "i1_2 must be an integer from 0 to 11, got 12"),
        ("type1-mode-b", {"i1_2": [0, 24]}, "i1_2[1] must be an integer from 0 to 23, got 24"),
        ("type1-mode-b", {"i2": [[0, 1, 2], [0]]}, "i2 must be integers of the shape [2, 3]"),
        ("etype2-rank1", {"i1_1": [0, 1]}, "i1_1[1] must be an integer from 0 to 0, got 1"),
        ("etype2-rank1", {"i1_2": 6}, "i1_2 must be an integer from 0 to 5, got 6"),
        ("etype2-rank1", {"i1_5": 1}, "i1_5 must be an integer from 0 to 0, got 1"),
        ("etype2-rank1", {"i1_6": 55}, "i1_6[0] must be an integer from 0 to 54, got 55"),
        ("etype2-rank1", {"i1_7": np.ones((3, 4))}, "i1_7[0] must have 1 to K0 = 6 set bits"),
        ("etype2-rank1", {"i1_7": np.eye(3, 4, -1)}, "i1_7[0][0] must have a set bit"),
        ("etype2-rank1", {"i1_8": 2}, "i1_8[0] must be an integer from 0 to 1, got 2"),
        ("etype2-rank1", {"i2_3": [0, 15]}, "i2_3[0][0] must be an integer from 1 to 15, got 0"),
        ("etype2-rank1", {"i2_3": [15, 13]}, "i2_3[0][1] must be 15 for the strongest"),
        ("etype2-rank1", {"i2_4": np.zeros((3, 4))}, "i2_4[0][0][2] must be 7 for the strongest"),
        ("etype2-rank1", {"i2_5": np.ones((3, 4))}, "i2_5[0][0][2] must be 0 for the strongest"),
        ("etype2-rank2", {"i1_8": [1, 2]}, "i1_7[1][0][2] must be 1 for the strongest"),
        ("fetype2", {"i1_8": 8}, "i1_8[0] must be an integer from 0 to 7, got 8"),
        ("fetype2", {"i2_4": np.full((2, 4), 8)}, "i2_4[0][0][0] must be an integer from 0 to 7"),
    ],
)
def test_invalid_index_raises_with_its_sample_and_name(convert, example_name, changes, message):
    example = EXAMPLES[example_name]
    with pytest.raises(InvalidInputError, match=re.escape(f"sample 1: {message}")):
        convert(example.codec, [example.pmi, replace(example.pmi, **changes)])


def test_pack_pmi_rejects_more_than_twice_k0_coefficients():
    codec = load("fetype2-p8-pc2", make_cell(4, 2), rank=3)
    pmi = Pmi(i1_7=[[1, 1, 1, 0, 0, 0, 0, 0]] * 3)
    with pytest.raises(InvalidInputError, match="i1_7 must have at most 2 K0 = 8 set bits, got 9"):
        pack_pmi(codec, pmi)


def test_codec_outside_the_standard_has_no_pmi():
    with pytest.raises(InvalidInputError, match=r"must be a 3GPP codebook .* got pursuit-48"):
        unpack_pmi(load("pursuit-48"), np.zeros((1, 6), np.uint8))
