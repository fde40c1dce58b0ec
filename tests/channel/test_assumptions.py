"""The library warns where it drops input or assumes its meaning, and nowhere else."""

import numpy as np
import pytest

from csilink.channel.assumptions import LayoutWarning
from csilink.channel.cell import Cell, as_cell
from csilink.channel.layout import as_channel, build_precoder_map, read_links
from csilink.channel.recording import open_channels
from csilink.codecs import load
from support import draw_gaussian, invoke_cli

pytestmark = pytest.mark.filterwarnings("error")
SUBCARRIERS = "sample subcarrier ue_antenna bs_antenna"
PRB_52 = as_cell({"prbs": 52, "subband_prbs": 4, "subcarrier_hz": 15000})
CHANNEL = draw_gaussian(np.random.default_rng(0), 3, 13, 2, 32)
EIGENVECTORS = np.linalg.svd(CHANNEL, full_matrices=False)[2].conj()
"""`[sample, subband, layer, bs_antenna]`."""


def repeat_subbands(count):
    return np.repeat(CHANNEL, count, axis=1)


@pytest.mark.parametrize(
    ("h_dl", "h_ul", "layout", "cause"),
    [
        (np.stack([CHANNEL] * 6), None, "sequences", "first of the 6 time steps"),
        (CHANNEL[None], np.stack([CHANNEL] * 2), "sequences", "first of the 2 time steps"),
        (np.stack([CHANNEL] * 2)[None], None, f"slot symbol {SUBCARRIERS}", "2 symbols"),
        (repeat_subbands(48), repeat_subbands(24), SUBCARRIERS, "fill the rest with zeros"),
        (repeat_subbands(48)[:, :612], None, SUBCARRIERS, "states no band, so the 612"),
        (3 * EIGENVECTORS[:, :, 0], None, "csilink", "give the layout 'eigenvectors'"),
        (EIGENVECTORS[:, :, 0], None, "sample subband port", "give the layout 'eigenvectors'"),
        (EIGENVECTORS[:, :, :1], CHANNEL, "csilink", "give the layout 'eigenvectors'"),
        (EIGENVECTORS, None, "csilink", "name their axis 'layer'"),
    ],
)
def test_library_and_cli_give_the_same_warning(tmp_path, h_dl, h_ul, layout, cause):
    path = tmp_path / "channels.npz"
    np.savez(path, h_dl=h_dl, h_ul=[] if h_ul is None else h_ul)
    with pytest.warns(LayoutWarning, match=cause) as from_arrays:
        read_links(h_dl, h_ul, Cell(), layout)
    with pytest.warns(LayoutWarning) as from_file:
        open_channels(path, layout=layout)
    messages = [str(warning.message) for warning in from_arrays]
    assert len(messages) == 1
    assert [str(warning.message) for warning in from_file] == messages
    output = invoke_cli(
        "calibrate", path, "--layout", layout, "--out", tmp_path / "cell.json", "--no-check"
    )
    assert output.count(f"Warning: {messages[0]}.") == 1


@pytest.mark.parametrize(
    ("h", "cell", "layout"),
    [
        (CHANNEL, Cell(), None),
        (CHANNEL * np.float32(1e25), Cell(), None),
        (CHANNEL * np.nan, Cell(), None),
        (CHANNEL / np.linalg.norm(CHANNEL[0, 0, 0]), Cell(), None),
        (CHANNEL[None], Cell(), "sequences"),
        (CHANNEL[:, :, 0], Cell(), "sample subband bs_antenna"),
        (repeat_subbands(48), Cell(), SUBCARRIERS),
        (repeat_subbands(4), PRB_52, SUBCARRIERS),
        (EIGENVECTORS[:, :, 0], Cell(), "eigenvectors"),
    ],
)
def test_unambiguous_input_gives_no_warning(h, cell, layout):
    downlink, uplink, _ = read_links(h, h, cell, layout)
    np.testing.assert_array_equal(as_channel(downlink, cell, "h_dl"), uplink)


def test_subcarriers_are_compared_with_the_declared_spacing():
    with pytest.warns(LayoutWarning, match="312 subcarriers 30 kHz apart.*fill the rest"):
        as_channel(repeat_subbands(24), PRB_52, "h_ul", SUBCARRIERS)
    with pytest.warns(LayoutWarning, match="7.5 kHz apart.*subcarrier_hz is 15 kHz"):
        as_channel(repeat_subbands(96), PRB_52, "h_dl", SUBCARRIERS)
    with pytest.warns(LayoutWarning, match="18 kHz apart.*subcarrier_hz is 15 kHz"):
        as_channel(repeat_subbands(40), PRB_52, "h_dl", SUBCARRIERS)


def test_warning_points_at_the_caller_of_the_codec():
    with pytest.warns(LayoutWarning, match="time steps") as caught:
        load("type1").encode(np.stack([CHANNEL] * 2), layout="sequences")
    assert caught[0].filename == __file__


def test_decode_names_the_way_to_the_shape_of_feedback():
    with pytest.warns(LayoutWarning, match="downlink_shape=h_dl.shape"):
        build_precoder_map(None, "sionna-phy", 6, Cell())
    assert build_precoder_map(None, "matlab", 6, Cell()).samples == (6,)
