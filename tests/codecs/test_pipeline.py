"""The steps of a report: their depth, their work, and their handling of unusual input."""

import inspect
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

from csilink.arrays import normalise_gain
from csilink.channel.checks import Status
from csilink.channel.quality import link_quality
from csilink.codecs import Codec, load, rank_adaptation
from csilink.codecs.catalog import SHIPPED_BUNDLES, Catalog
from csilink.codecs.pursuit.format import Format
from csilink.codecs.pursuit.scheme import Pursuit
from support import assert_feedback_equal, generate_trajectory


@pytest.mark.parametrize("sample_count", [1, 40])
def test_feedback_reaches_encode_within_eight_frames(monkeypatch, pairs, sample_count):
    depths = []
    encode = Pursuit.encode

    def record_depth(*arguments):
        callers = [frame.frame.f_code for frame in inspect.stack(0)[1:]]
        depths.append(callers.index(Codec.feedback.__code__))
        return encode(*arguments)

    monkeypatch.setattr(Pursuit, "encode", record_depth)
    load("pursuit-30", threads=1).feedback(pairs.h_dl[:sample_count])
    assert 0 < max(depths) <= 8


def test_ue_reads_its_own_report_once_in_a_stream_with_cqi(monkeypatch, pairs):
    calls = []
    read = Format.read_reports
    monkeypatch.setattr(
        Format, "read_reports", lambda *arguments: calls.append(1) or read(*arguments)
    )
    load("pursuit-q4").stream().encode(pairs.h_dl[:1], snr_db=10)
    assert len(calls) == 1


@pytest.mark.parametrize("name", ["pursuit-48", "etype2-pc2", "pathcode-30"])
def test_rank_adaptation_chooses_the_same_ranks_without_its_bounds(monkeypatch, name):
    (data,) = generate_trajectory(24, 1)
    codec = load(name, "panel8x2", rank="auto")
    options = {"snr_db": np.linspace(-30, 30, 24), "check": False}
    result = codec.feedback(data.h_dl, data.h_ul, **options)
    monkeypatch.setattr(rank_adaptation, "_BOUND_MARGIN", 1e9)
    assert_feedback_equal(result, codec.feedback(data.h_dl, data.h_ul, **options))
    assert len(set(result.rank)) > 1


@pytest.mark.parametrize(("name", "rank"), [("pathcode-6", 1), ("dual-imrunet-6", "auto")])
def test_cqi_of_a_codec_with_an_uplink_is_that_of_the_returned_precoder(pairs, name, rank):
    h_dl = pairs.h_dl[:40]
    h_ul = pairs.h_ul[:40]
    codec = load(name, rank=rank)
    result = codec.feedback(h_dl, h_ul, snr_db=0)
    for index, layer_count in enumerate(result.rank):
        effective = normalise_gain(h_dl[[index]]) @ result.precoder[[index], ..., :layer_count]
        assert result.cqi[index] == link_quality(effective, np.zeros(1))[1][0]
    assert codec.encode_with_metadata(h_dl, snr_db=0).cqi is None


@pytest.mark.parametrize("invalid_snr", [-np.inf, np.nan, -300])
def test_feedback_flags_only_the_sample_with_an_invalid_snr(pairs, invalid_snr):
    codec = load("type1", rank="auto")
    h_dl = pairs.h_dl[:3].copy()
    h_dl[2] = 0
    result = codec.feedback(h_dl, snr_db=[10, invalid_snr, invalid_snr])
    assert result.status.tolist() == [Status.OK, Status.SNR_INVALID, Status.DOWNLINK_ZERO]
    assert_feedback_equal(result.select_rows([0]), codec.feedback(h_dl[:1], snr_db=10))
    assert not codec.feedback(h_dl[2:], snr_db=[invalid_snr]).ok.any()
    with pytest.raises(ValueError, match="snr_db must be within"):
        codec.feedback(h_dl, snr_db=invalid_snr)


@pytest.mark.parametrize(
    ("name", "rank"), [("pursuit-q4", 1), ("pursuit-q2", "auto"), ("etype2-pc6", 2)]
)
def test_decode_accepts_a_report_cut_to_its_length_and_no_shorter(pairs, name, rank):
    codec = load(name, rank=rank)
    result = codec.feedback(pairs.h_dl[:12], snr_db=0)
    for index, length in enumerate(result.lengths):
        sent = result.payload[[index], : -(-length // 8)]
        np.testing.assert_allclose(codec.decode(sent), result.precoder[[index]], atol=1e-6)
        assert codec.lengths(sent) == [length]
    with pytest.raises(ValueError, match="must hold its whole report"):
        codec.decode(result.payload[:, :1])


def test_decode_of_a_cut_etype2_payload_is_exact_or_rejected(pairs):
    codec = load("etype2-pc6")
    result = codec.feedback(pairs.h_dl[:60])
    outcomes = set()
    for index, length in enumerate(result.lengths):
        try:
            precoder = codec.decode(result.payload[[index], : -(-length // 8)])
        except ValueError:
            outcomes.add("rejected")
        else:
            np.testing.assert_allclose(precoder, result.precoder[[index]], atol=1e-6)
            outcomes.add("decoded")
    assert outcomes == {"rejected", "decoded"}


def test_stream_warns_that_changing_pilots_stop_prediction(pairs):
    stream = load("fetype2-p4-pc3").stream(ahead=1)
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            stream.feedback(pairs.h_dl[:2], pairs.h_ul[:2], check=False)
    with pytest.warns(UserWarning, match="only while its pilots stay the same"):
        stream.feedback(pairs.h_dl[:2], pairs.h_ul[2:4], check=False)


def test_load_takes_a_path_as_a_directory_and_rejects_an_ambiguous_name(tmp_path, monkeypatch):
    expected = load("transnet-24").fingerprint
    shutil.copytree(SHIPPED_BUNDLES / "transnet-24", tmp_path / "pathcode-24")
    (tmp_path / "type1").mkdir()
    monkeypatch.chdir(tmp_path)
    assert load(Path("pathcode-24")).fingerprint == expected
    assert load("./pathcode-24").fingerprint == expected
    assert load("type1").name == "type1"
    with pytest.raises(ValueError, match=r"both a codec's name and a bundle.*\./pathcode-24"):
        load("pathcode-24")


def test_catalog_serves_a_symbolic_link_under_its_own_name(tmp_path):
    shutil.copytree(SHIPPED_BUNDLES / "transnet-6", tmp_path / "run17")
    (tmp_path / "latest").symlink_to("run17")
    assert {"latest", "run17"} <= set(Catalog(tmp_path).names)
