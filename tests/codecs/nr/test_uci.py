"""CSI Part 1 and Part 2, against the tables of TS 38.212."""

import re
from dataclasses import replace

import numpy as np
import pytest

from csilink.codecs import load
from csilink.codecs.pipeline.pmi import pack_pmi, unpack_pmi
from csilink.codecs.pipeline.uci import Uci, count_uci_bits, pack_uci, unpack_uci
from csilink.codecs.scheme import Scheme
from csilink.errors import CsilinkWarning, InvalidInputError, MismatchError
from pmi_examples import CONFIGURATIONS, EXAMPLE_CQI, EXAMPLES, draw_reports, parse_bits
from support import generate_trajectory


def pack_example(example):
    codec = example.codec
    payload = pack_pmi(codec, example.pmi)
    report = codec.label_payload(payload, codec.fingerprint)
    report = replace(report, lengths=codec.lengths(payload), cqi=np.array([EXAMPLE_CQI]))
    return pack_uci(codec, report)[0]


def assert_round_trip(codec, result, max_bits=None):
    """Assert that the two parts alone give back a result, and have the counted lengths."""
    ucis = pack_uci(codec, result)
    received = unpack_uci(codec, [Uci(uci.part1, uci.part2) for uci in ucis], max_bits=max_bits)
    for name in ("payload", "cqi", "rank", "lengths"):
        np.testing.assert_array_equal(getattr(received, name), getattr(result, name), name)
    counts = count_uci_bits(codec, result)
    assert counts.part1.tolist() == [len(uci.part1) for uci in ucis]
    assert counts.part2.tolist() == [len(uci.part2) for uci in ucis]
    assert counts.part2.tolist() == [sum(uci.group_lengths) for uci in ucis]
    return received


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_pack_uci_gives_the_bits_derived_from_the_tables(example):
    uci = pack_example(example)
    assert uci.part1.tolist() == parse_bits(example.part1).tolist()
    assert uci.part2.tolist() == parse_bits("".join(example.groups)).tolist()
    assert uci.group_lengths == tuple(len(parse_bits(group)) for group in example.groups)


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_unpack_uci_reads_the_bits_derived_from_the_tables(example):
    uci = Uci(parse_bits(example.part1), parse_bits("".join(example.groups)))
    received = unpack_uci(example.codec, uci)
    assert unpack_pmi(example.codec, received.payload) == [example.pmi]
    assert received.cqi.tolist() == [EXAMPLE_CQI]


@pytest.mark.parametrize(("name", "n1_n2", "rank"), CONFIGURATIONS, ids=str)
def test_codebook_reports_round_trip(name, n1_n2, rank):
    codec, result = draw_reports(name, n1_n2, rank)
    assert_round_trip(codec, result)
    if rank == "auto":
        assert len(set(result.rank)) > 1


@pytest.mark.parametrize(
    ("name", "rank", "max_bits", "part1_bits"),
    [
        ("pursuit-48", 1, None, 4),
        ("pursuit-48", 2, 40, 4),
        ("pursuit-84", "auto", None, 2 + 4),
        ("pursuit-84", "auto", 60, 2 + 4),
        ("pursuit-q3", 1, None, 4 + 7),
        ("pursuit-q4", 1, 70, 4 + 8),
        ("pursuit-q1", "auto", None, 2 + 4 + 8),
        ("uplink-only", 1, None, 4),
        ("uplink-only", "auto", None, 2 + 4),
    ],
)
def test_other_codecs_round_trip_with_a_length_only_if_it_varies(name, rank, max_bits, part1_bits):
    codec, result = draw_reports(name, (4, 2), rank, max_bits)
    received = assert_round_trip(codec, result, max_bits)
    assert set(count_uci_bits(codec, result).part1) == {part1_bits}
    if not codec.uses_uplink:
        np.testing.assert_allclose(codec.decode(received.payload), result.precoder, atol=1e-5)


def test_stream_reports_round_trip_and_decode():
    codec = load("pursuit-q3", "panel8x2")
    with codec.stream() as ue, codec.stream() as bs:
        for period in generate_trajectory(4, 3):
            result = ue.feedback(period.h_dl, snr_db=10, check=False)
            received = assert_round_trip(ue, result)
            precoder = bs.decode(received.payload, sequence_number=result.sequence_number)
            np.testing.assert_allclose(precoder, result.precoder, atol=1e-5)
    assert not result.is_independent.all()


class VariableLengthScheme(Scheme):
    """Reports of 0 or 5 bits, by the sign of the channel's first entry."""

    bits = 5

    def encode(self, measured, state):
        return np.where(measured.h[:, 0, 0, :1].real > 0, 0b10101000, 0).astype(np.uint8)

    def decode(self, payload, state):
        shape = len(payload), self.cell.subbands, self.cell.ports, 1
        return np.full(shape, self.cell.ports**-0.5, np.complex64), {}

    def lengths(self, payload, state):
        return np.where(payload[:, 0], self.bits, 0)


def test_custom_scheme_with_its_own_lengths_gets_a_length_field(pairs):
    codec = load(VariableLengthScheme)
    result = codec.feedback(pairs.h_dl[:10], snr_db=0, check=False)
    ucis = pack_uci(codec, result)
    assert {(len(uci.part1), len(uci.part2)) for uci in ucis} == {(4 + 3, 1), (4 + 3, 5)}
    np.testing.assert_array_equal(unpack_uci(codec, ucis).payload, result.payload)


def test_omitting_group2_keeps_type2s_coefficients_of_the_highest_priority():
    example = EXAMPLES["etype2-rank2"]
    uci = pack_example(example).omit_group2()
    assert uci.part2.tolist() == parse_bits("".join(example.groups[:2])).tolist()
    (pmi,) = unpack_pmi(example.codec, unpack_uci(example.codec, uci).payload)
    on_tap_0 = np.array([1, 0, 0])[:, None]
    kept = {name: on_tap_0 * getattr(example.pmi, name) for name in ("i1_7", "i2_4", "i2_5")}
    assert pmi == replace(example.pmi, **kept)


def test_omitting_group2_gives_type1s_odd_subbands_the_co_phase_below():
    example = EXAMPLES["type1-subband"]
    received = unpack_uci(example.codec, pack_example(example).omit_group2())
    assert unpack_pmi(example.codec, received.payload) == [replace(example.pmi, i2=[1, 1, 0, 0, 1])]


@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["etype2-pc4", "fetype2-p16-pc6"])
def test_omitting_group2_leaves_half_of_the_coefficients_unchanged(name, rank):
    codec, result = draw_reports(name, (8, 2), rank)
    received = unpack_uci(codec, [uci.omit_group2() for uci in pack_uci(codec, result)])
    pmis = unpack_pmi(codec, result.payload), unpack_pmi(codec, received.payload)
    for full, reduced in zip(*pmis, strict=True):
        assert np.sum(reduced.i1_7) == max(rank, np.ceil(np.sum(full.i1_7) / 2))
        np.testing.assert_array_equal(reduced.i2_5, np.multiply(full.i2_5, reduced.i1_7))


@pytest.mark.parametrize(
    ("example_name", "part1", "part2", "message"),
    [
        (
            "etype2-rank2",
            "01 1011 011",
            None,
            "part1 must have 10 bits (ri 2, cqi 4, k_nz 4), got 9",
        ),
        ("type1-wideband", None, "1001", "part2 must have 10 bits (i1_1 4, i1_2 3, i1_3 2, i2 1)"),
        ("type1-two-ports", None, "110", "part2 must have 2 bits (i2 2), got 3"),
        ("type1-two-ports", None, "12", "part2[1] must be 0 or 1, got 2"),
        ("type1-mode-a", None, "11110 1100 11 0", "i1_2 must be an integer from 0 to 11, got 12"),
        ("etype2-rank2", "01 1011 0101", None, "part2 must have 81 bits"),
        ("etype2-rank2", "01 1011 1100", None, "part1's k_nz must give 2 to 12 non-zero"),
        ("etype2-rank2", "01 1011 0000", None, "part1's k_nz must give 2 to 12 non-zero"),
        ("fetype2", None, "111 110 1100 110 0101 1001001 001 1110 0", "i1_2 must be an integer"),
        ("fetype2", None, "011 110 0000 110 0101 1001001 001 1110 0", "i2_3[0][0] must be an"),
        ("fetype2", None, "011 110 1100 110 0101 1001001 001 1110 1", "i1_7 must have the 3 set"),
        ("fetype2", None, "011 101 1100 110 0101 1001001 001 1110 0", "i1_7[0][1][1] must be 1"),
    ],
)
def test_invalid_uci_raises_with_the_fields_name(example_name, part1, part2, message):
    example = EXAMPLES[example_name]
    uci = Uci(parse_bits(part1 or example.part1), parse_bits(part2 or "".join(example.groups)))
    with pytest.raises(InvalidInputError, match=re.escape(f"sample 0: {message}")):
        unpack_uci(example.codec, uci)


@pytest.mark.parametrize(
    ("name", "part1", "part2_bits", "message"),
    [
        ("pursuit-48", "0000", 40, "part2 must have 48 bits, got 40; give the max_bits"),
        ("pursuit-q4", "0000 00001001", 9, "part2 must have 10 bits, got 9"),
        ("pursuit-q4", "0000 11111111", 256, "part1's length must give 1 to 192 bits"),
    ],
)
def test_other_codecs_uci_of_the_wrong_length_raises(name, part1, part2_bits, message):
    with pytest.raises(InvalidInputError, match=message):
        unpack_uci(load(name), Uci(parse_bits(part1), np.zeros(part2_bits)))


def test_pack_uci_warns_without_a_cqi_and_writes_cqi_0(pairs):
    codec = load("type1")
    with pytest.warns(CsilinkWarning, match="no CQI.*give snr_db"):
        (uci,) = pack_uci(codec, codec.encode_with_metadata(pairs.h_dl[:1]))
    assert uci.part1.tolist() == [0, 0, 0, 0]


def test_invalid_sample_counts_no_bits_and_cannot_be_packed(pairs):
    codec = load("etype2-pc1")
    h_dl = pairs.h_dl[:3].copy()
    h_dl[1] = 0
    result = codec.feedback(h_dl, snr_db=0, check=False)
    counts = count_uci_bits(codec, result)
    assert counts.part1.tolist() == [6, 0, 6]
    assert counts.part2.tolist() == result.lengths.tolist()
    with pytest.raises(InvalidInputError, match="'downlink zero' in sample 1"):
        pack_uci(codec, result)
    assert_round_trip(codec, result.select_rows(result.ok))


@pytest.mark.parametrize("convert", [pack_uci, count_uci_bits])
def test_result_of_another_codec_raises(convert):
    codec, result = draw_reports("type1", (8, 2), 1)
    with pytest.raises(MismatchError, match="got one from type1"):
        convert(load("type1", codec.cell, rank=2), result)


def test_result_from_the_services_round_trips(link, pairs):
    result = link.codec("etype2-pc2", rank="auto").feedback(pairs.h_dl[:4], snr_db=0, check=False)
    assert_round_trip(load("etype2-pc2", rank="auto"), result)
