"""A rejected array's error names the cause, and its advice gives the right channel."""

import re

import numpy as np
import pytest

from csilink.channel.cell import PRESETS, Cell, as_cell
from csilink.channel.layout import Layout, as_channel, read_links
from support import draw_gaussian

UPA_CELL = PRESETS["panel8x2"]


def get_error(shape, layout, cell=UPA_CELL, dtype=np.complex64):
    with pytest.raises(ValueError, match="h_dl") as caught:
        as_channel(np.zeros(shape, dtype), cell, "h_dl", layout)
    return str(caught.value)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((4, 32, 1, 100), "quadriga"),
        ((100, 4, 32, 1), "deepmimo"),
        ((1, 1, 4, 32, 52), "matlab"),
        ((100, 1, 4, 32), None),
    ],
)
def test_one_carrier_names_a_cell_of_one_subband(shape, layout):
    message = get_error(shape, layout)
    assert '"subband_hz": [0]' in message
    assert "swapped" not in message
    h = as_channel(np.ones(shape, complex), as_cell({"subband_hz": [0]}), "h_dl", layout)
    assert h.shape == (max(shape), 1, 4, 32)


@pytest.mark.parametrize("tool", ["matlab", "quadriga", "deepmimo", "csilink"])
def test_reversed_axes_advice_gives_the_same_channel(tool):
    shape = {
        "matlab": (13, 1, 4, 32, 5),
        "quadriga": (4, 32, 13, 5),
        "deepmimo": (5, 4, 32, 13),
        "csilink": (5, 13, 4, 32),
    }[tool]
    h = draw_gaussian(np.random.default_rng(0), *shape)
    message = get_error(shape[::-1], tool)
    assert "look reversed" in message
    advice = re.search(r"the layout '(.*?)'(?: and the port order '(.*?)')?", message)
    actual = as_channel(h.T, UPA_CELL, "h_dl", Layout(*advice.groups()))
    np.testing.assert_array_equal(actual, as_channel(h, UPA_CELL, "h_dl", tool))


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "expected"),
    [
        ((64, 832), np.float32, "eigenvectors", [64, 13, 32, 2]),
        ((64, 768), np.float32, "eigenvectors", [64, 12, 32, 2]),
        ((832, 10), np.float32, "eigenvectors", [13, 32, 2, 10]),
        ((10, 13, 64), np.float32, "eigenvectors", [10, 13, 32, 2]),
        ((10, 832), np.complex64, "eigenvectors", [10, 13, 32, 2]),
        ((10, 1664), np.complex64, None, [10, 13, 4, 32]),
    ],
)
def test_flattened_axis_error_gives_the_reshape(shape, dtype, layout, expected):
    assert f"such as to {expected}" in get_error(shape, layout, dtype=dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        ((5, 13, 4, 32, 2), np.uint8, "unsigned dtype uint8.*usually 128.*view it as int8"),
        ((5, 13, 4, 32), [("i", "u2"), ("q", "u2")], "unsigned dtype uint16.*view it as int16"),
        ((5, 13, 4, 32), np.float32, "real \\+ 1j \\* imaginary"),
        ((2, 32, 4, 13, 5), np.float32, "look reversed"),
        ((100, 4, 32), np.complex64, r"reshape the array to \[100, 1, 4, 32\].*one subband"),
        ((5, 12, 4, 32), np.complex64, "a band of 12 subbands"),
        ((5, 13, 4, 8, 2, 2), np.complex64, "horizontal, vertical and polarisation"),
    ],
)
def test_error_names_the_cause(shape, dtype, cause):
    assert re.search(cause, get_error(shape, None, dtype=dtype))


def test_upa_axes_must_match_the_cell():
    layout = "sample subband horizontal vertical"
    assert "has 32 columns, 1 rows" in get_error((5, 13, 16, 2), layout, Cell())
    assert "index 16 of its 32 ports" in get_error((5, 13, 8, 2), layout)


def test_swap_advice_for_the_uplink_also_fits_the_downlink():
    h = draw_gaussian(np.random.default_rng(0), 4, 32, 13, 5)
    with pytest.raises(ValueError, match="rx and tx look swapped") as caught:
        read_links(h, h, UPA_CELL, "quadriga")
    advice = re.search(r"the layout '(.*?)' and the port order '(.*?)'", str(caught.value))
    downlink, uplink, _ = read_links(h, h, UPA_CELL, Layout(*advice.groups()))
    np.testing.assert_array_equal(
        [downlink, uplink], [as_channel(h, UPA_CELL, "h_dl", "quadriga")] * 2
    )
