from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.channel.cell import Cell
from csilink.channel.layout import Layout, as_channel, build_precoder_map, read_channel
from csilink.codecs import load
from layouts import SUBBANDS, TOOLS, UPA_CELL, build_tool_channel, convert_precoder_to_tool
from support import draw_gaussian

pytestmark = pytest.mark.filterwarnings("ignore::csilink.channel.assumptions.LayoutWarning")


@pytest.mark.parametrize("tool", TOOLS)
def test_feedback_in_each_tool_layout_gives_equal_payloads_and_converted_precoders(tool, link):
    codec = load("pathcode-84", rank=2)
    h_dl = build_tool_channel(tool, uplink=False)
    h_ul = build_tool_channel(tool, uplink=True)
    expected = codec.feedback(*SUBBANDS)
    codec_options = {"codec": codec.name, "cell": UPA_CELL, "layout": tool}
    results = [
        codec.feedback(h_dl, h_ul, layout=tool),
        link.feedback(h_dl, h_ul, rank=2, **codec_options),
        link.report(h_dl, link.sound(h_ul, **codec_options), rank=2, layout=tool),
    ]
    precoders = [
        codec.decode(codec.encode(h_dl, layout=tool), h_ul, layout=tool),
        link.decode(link.encode(h_dl, rank=2, **codec_options), h_ul, layout=tool),
    ]
    for result in results:
        np.testing.assert_array_equal(result.payload, expected.payload)
    for precoder in precoders + [result.precoder for result in results]:
        np.testing.assert_allclose(
            precoder, convert_precoder_to_tool(tool, expected.precoder), atol=1e-3
        )


@given(st.permutations(range(4)), st.permutations(["vertical", "horizontal", "polarisation"]))
def test_convert_precoder_keeps_the_effective_channel_for_any_axis_and_port_order(order, ports):
    cell = replace(UPA_CELL, rows=4, columns=4)
    rng = np.random.default_rng(0)
    h = draw_gaussian(rng, 3, 13, 2, 32)
    w = draw_gaussian(rng, 3, 13, 32, 3)
    layout = Layout(" ".join(np.take(["sample", "subband", "rx", "tx"], order)), " ".join(ports))
    converted, axis_map = read_channel(h.transpose(order), cell, "h_dl", layout)
    antenna_subscripts = iter("tl")
    axes = "".join("nsrt"[axis] if axis < 2 else next(antenna_subscripts) for axis in order)
    effective = np.einsum(f"nsrt,{axes}->nsrl", h, axis_map.convert_precoder(w))
    np.testing.assert_allclose(effective, converted @ w, atol=1e-4)


def test_feedback_accepts_unambiguous_shapes_without_a_layout(pairs):
    codec = load("pathcode-6")
    h_dl = pairs.h_dl[:1]
    h_ul = pairs.h_ul[:1]
    expected = codec.feedback(h_dl, h_ul).precoder
    np.testing.assert_array_equal(codec.feedback(h_dl[0], h_ul[0]).precoder, expected[0])
    parts = np.stack([h_dl.real, h_dl.imag], axis=-1).astype(float)
    np.testing.assert_array_equal(codec.feedback(parts, (h_ul.real, h_ul.imag)).precoder, expected)
    # MATLAB drops the trailing axes of one sample from one UE antenna.
    matlab_uplink = np.ones((624, 14, 32), complex)
    assert as_channel(matlab_uplink, Cell(), "h_ul", "MATLAB").shape == (1, 13, 1, 32)
    assert load("type1").decode(np.zeros((3, 1), np.uint8), layout="matlab").shape == (1, 32, 13, 3)


@pytest.mark.parametrize(
    ("shape", "layout", "cause"),
    [
        ((5, 13, 32, 4), None, "ue_antenna and bs_antenna look swapped"),
        ((13, 5, 4, 32), None, "sample and subband look swapped"),
        ((5, 1, 4, 1, 32, 14, 624), None, "fits the layout sionna-phy"),
        ((5, 4, 32, 14), "deepmimo", "14 subcarriers do not make the 13 subbands"),
        ((5, 13, 4, 32), "sample subband ue_antenna", "one of the BS's antennas"),
        ((5, 13, 4, 32), "sionna", "unknown layout or axis 'sionna': give one of"),
    ],
)
def test_as_channel_names_the_cause_of_a_wrong_layout(shape, layout, cause):
    with pytest.raises(ValueError, match=cause):
        as_channel(np.broadcast_to(1j, shape), Cell(), "h_dl", layout)


def test_feedback_rejects_an_uplink_with_swapped_ue_and_bs_axes():
    with pytest.raises(ValueError, match="the BS is the receiver"):
        load("pathcode-30").feedback(
            build_tool_channel("sionna-rt", uplink=False),
            build_tool_channel("sionna-rt", uplink=True).swapaxes(0, 2),
            layout="sionna-rt",
        )


def test_decode_follows_the_layout_for_a_codec_without_uplink():
    codec = load("type1", UPA_CELL)
    layout = "sionna-rt"
    result = codec.feedback(build_tool_channel(layout, uplink=False), layout=layout)
    decoded = codec.decode(result.payload, build_tool_channel(layout, uplink=True), layout=layout)
    np.testing.assert_array_equal(decoded, result.precoder)
    with pytest.raises(ValueError, match="no axis for 6 samples"):
        codec.decode(result.payload, layout="subband rx tx")


@pytest.mark.parametrize("layout", [None, "sample subband bs_antenna", "batch subband tx"])
def test_feedback_accepts_one_ue_antenna_without_its_axis(pairs, layout):
    codec = load("pathcode-6")
    h_dl = pairs.h_dl[:5, :, :1]
    h_ul = pairs.h_ul[:5, :, :1]
    expected = codec.feedback(h_dl, h_ul).precoder
    actual = codec.feedback(h_dl[:, :, 0], h_ul[:, :, 0], layout=layout)
    np.testing.assert_array_equal(actual.precoder, expected)
    np.testing.assert_array_equal(
        codec.decode(actual.payload, h_ul[:, :, 0], layout=layout), expected
    )


def test_feedback_scores_eigenvector_input_against_itself_in_order(pairs):
    codec = load("etype2-pc4", rank=2)
    h = pairs.h_dl[:20]
    v = np.linalg.svd(h, full_matrices=False)[2][:, :, :2].conj().swapaxes(2, 3)
    actual = codec.feedback(v, layout="eigenvectors")
    expected_sgcs = (np.abs(np.vecdot(v, actual.precoder, axis=2)) ** 2).mean(axis=1)
    np.testing.assert_allclose(actual.sgcs, expected_sgcs, atol=1e-4)
    np.testing.assert_allclose(
        expected_sgcs.mean(axis=0), codec.feedback(h).sgcs.mean(axis=0), atol=0.03
    )
    rank_one = load("type1").feedback(v[..., 0], layout="eigenvectors")
    assert rank_one.precoder.shape == (20, 13, 32, 1)
    with pytest.raises(ValueError, match="eigenvectors do not tell"):
        codec.feedback(v, layout="eigenvectors", snr_db=10)


def test_as_channel_reads_real_and_imaginary_parts_from_any_axis(pairs):
    h = pairs.h_dl[:3]
    parts = np.stack([h.real, h.imag], 1)
    layout = "sample re_im subband rx tx"
    np.testing.assert_array_equal(as_channel(parts, Cell(), "h_dl", layout), h)


@given(st.lists(st.integers(1, 4), min_size=3, max_size=3), st.integers(1, 70), st.integers(1, 9))
def test_list_chunks_covers_every_sample_once_in_order(sizes, max_samples, max_subchunk_samples):
    sample_indices = np.arange(np.prod(sizes)).reshape(sizes)
    h = sample_indices.transpose(0, 2, 1)[..., None, None] * np.ones((13, 32), complex)
    _, axis_map = read_channel(h, Cell(), "h_dl", "sample tx_node rx_node subband tx")
    chunks = [
        subchunk
        for chunk in axis_map.list_chunks(max_samples)
        for subchunk in axis_map.list_chunks(max_subchunk_samples, chunk)
    ]
    assert max(chunk.stop - chunk.start for chunk in chunks) <= min(
        max_samples, max_subchunk_samples
    )
    actual = np.concatenate(
        [axis_map.convert_channel(h[axis_map.get_index(chunk)])[:, 0, 0, 0] for chunk in chunks]
    )
    np.testing.assert_array_equal(actual, sample_indices.ravel())


def test_as_channel_suggests_a_layout_for_subcarriers_given_as_subbands():
    with pytest.raises(
        ValueError, match="give the layout 'sample subcarrier ue_antenna bs_antenna'"
    ):
        as_channel(np.ones((59, 52, 1, 32), np.complex64), Cell(), "h_dl")


@given(
    st.permutations(["sample", "subband", "rx", "polarisation", "horizontal", "vertical"]),
    st.sampled_from(["3gpp", "quadriga"]),
)
def test_upa_axes_are_read_and_returned_in_any_order(words, port_order):
    rng = np.random.default_rng(0)
    h = draw_gaussian(rng, 3, 13, 4, 32)
    w = draw_gaussian(rng, 3, 13, 32, 5)
    subscripts = "".join("n" if word == "sample" else word[0] for word in words)
    split = np.einsum(f"nsrphv->{subscripts}", h.reshape(3, 13, 4, 2, 8, 2))
    layout = Layout(" ".join(words), port_order)
    downlink, axes = read_channel(split, UPA_CELL, "h_dl", layout)
    uplink, uplink_axes = read_channel(split, UPA_CELL, "h_ul", layout)
    np.testing.assert_array_equal([downlink, uplink], [h, h])

    antennas = iter(subscripts.translate(str.maketrans("", "", "nsr")) + "l")
    precoder_subscripts = "".join(axis if axis in "ns" else next(antennas) for axis in subscripts)
    expected = np.einsum(f"nsphvl->{precoder_subscripts}", w.reshape(3, 13, 2, 8, 2, 5))
    for axis_map in (
        axes,
        build_precoder_map(uplink_axes, layout, 3, UPA_CELL),
        build_precoder_map(None, layout, 3, UPA_CELL),
    ):
        np.testing.assert_array_equal(axis_map.convert_precoder(w), expected)


@pytest.mark.parametrize(("port_order", "order"), [("3gpp", (0, 1, 2)), ("deepmimo", (0, 2, 1))])
def test_bs_antenna_counts_through_the_remaining_upa_axes(port_order, order):
    h = draw_gaussian(np.random.default_rng(0), 1, 13, 1, 32)
    elements = h.reshape(13, 2, 8, 2).transpose(0, *np.add(order, 1)).reshape(13, 2, 16)
    layout = Layout("subband port polarization", port_order)
    np.testing.assert_array_equal(as_channel(elements.swapaxes(1, 2), UPA_CELL, "h_dl", layout), h)


@pytest.mark.parametrize("tool", TOOLS)
def test_decode_has_the_shape_of_feedback_given_the_downlink_shape(tool):
    codec = load("type1", UPA_CELL, rank=2)
    h_dl = build_tool_channel(tool, uplink=False)
    result = codec.feedback(h_dl, layout=tool)
    layout = Layout(tool, downlink_shape=h_dl.shape)
    np.testing.assert_array_equal(codec.decode(result.payload, layout=layout), result.precoder)
    with pytest.raises(ValueError, match="the payload has 5 samples, but downlink_shape has 6"):
        codec.decode(np.asarray(result.payload)[:5], layout=layout)
