"""The services return the same results as the library."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from csilink.channel.cell import Cell
from csilink.channel.checks import Status
from csilink.channel.synthesis import florence
from csilink.codecs import list_shipped_names, load
from csilink.v1 import csilink_pb2 as pb
from support import assert_feedback_equal

MULTI_MESSAGE_CODECS = (
    "dual-imrunet-6",
    "etype2-pc1",
    "fetype2-p32-pc2",
    "pathcode-30",
    "pursuit-q1",
    "uplink-only",
)
"""These get a batch that needs several messages. They cover pilots and variable report lengths."""


@pytest.mark.parametrize("name", list_shipped_names())
def test_feedback_matches_the_library_for_each_codec(link, name):
    codec = load(name)
    sample_count = 300 if name in MULTI_MESSAGE_CODECS else 40
    data = florence(sample_count, codec.cell)
    infinite_index = sample_count * 2 // 3
    nan_index = sample_count - 1
    h_dl = data.h_dl.copy()
    h_ul = data.h_ul[:, :, :3].copy()
    h_dl[5] = 0
    h_dl[infinite_index, 0, 0, 0] = np.inf
    h_ul[6] = 0
    h_ul[nan_index, 1] = np.nan
    remote = link.feedback(h_dl, h_ul, codec=name, cell=codec.cell)
    local = codec.feedback(h_dl, h_ul)
    assert_feedback_equal(remote, local)
    assert np.flatnonzero(~remote.ok).tolist() == (
        [5, 6, infinite_index, nan_index] if codec.uses_uplink else [5, infinite_index]
    )
    np.testing.assert_allclose(remote.sgcs, local.sgcs, atol=1e-4)
    assert (remote.codec, remote.bits, remote.cell) == (name, codec.bits, codec.cell)
    assert {"svd", "encode", "transport", "decode"} < set(remote.stage_seconds)
    assert ("prepare" in remote.stage_seconds) == codec.uses_uplink


def test_one_sounding_serves_many_reports(link, pairs):
    sounding = link.sound(pairs.h_ul)
    codec = load("dual-imrunet-6")
    for h_dl in (pairs.h_dl, pairs.h_dl[::-1]):
        expected = codec.feedback(h_dl, pairs.h_ul, check=False)
        assert_feedback_equal(link.report(h_dl, sounding, check=False), expected)
    with pytest.raises(ValueError, match="out of step"):
        link.report(pairs.h_dl[::-1], sounding)
    assert repr(sounding.chunks[0][1].id) not in repr(sounding)


def test_decode_of_corrupted_bits_matches_the_library(link, pairs):
    codec = load("dual-imrunet-6")
    encoded = link.encode(pairs.h_dl)
    assert encoded.fingerprint == codec.fingerprint
    np.testing.assert_array_equal(encoded.payload, codec.encode(pairs.h_dl))
    encoded.payload[::2] ^= 0x80
    expected = codec.decode(encoded.payload, pairs.h_ul)
    np.testing.assert_allclose(link.decode(encoded, pairs.h_ul), expected, atol=1e-4)


def test_encode_and_decode_name_an_invalid_sample_by_its_batch_index(link, pairs):
    h = pairs.h_dl.copy()
    h[290] = 0
    with pytest.raises(ValueError, match="sample 290 is invalid: downlink zero"):
        link.encode(h)
    with pytest.raises(ValueError, match="sample 290 is invalid: uplink zero"):
        link.decode(link.encode(pairs.h_dl), h)


def test_feedback_uses_and_returns_a_declared_cell(link, pairs):
    cell = Cell(carrier_ratio=1)
    remote = link.feedback(pairs.h_dl, pairs.h_ul, cell=cell, check=False)
    assert remote.cell == cell
    assert_feedback_equal(
        remote, load("dual-imrunet-6", cell).feedback(pairs.h_dl, pairs.h_ul, check=False)
    )
    assert remote.sgcs.mean() < link.feedback(pairs.h_dl, pairs.h_ul).sgcs.mean() - 0.05


def test_threads_can_share_a_client(link, pairs):
    expected = load("dual-imrunet-6").feedback(pairs.h_dl, pairs.h_ul)

    def check_chunk(start):
        chunk = slice(start, start + 1 + start % 150)
        assert_feedback_equal(
            link.feedback(pairs.h_dl[chunk], pairs.h_ul[chunk]), expected.select_rows(chunk)
        )

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(check_chunk, range(0, 300, 7)))


def test_describe_lists_codecs_cells_and_limits(link):
    ue, bs = link.describe()
    assert ue == bs
    assert [info.name for info in ue.codecs] == list_shipped_names()
    codec_info = next(info for info in ue.codecs if info.name == "dual-imrunet-6")
    assert (codec_info.bits, codec_info.cell.columns, ue.limits.max_samples) == (6, 32, 512)


def test_sample_status_values_match_between_proto_and_library():
    assert dict(pb.SampleStatus.items()) == {
        f"SAMPLE_STATUS_{status.name}": status.value for status in Status
    }
