"""`diagnose` and the library on faulty ports and on misread or overflowed integers."""

from dataclasses import replace

import numpy as np
import pytest

from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.channel.paths import shipped_paths
from csilink.channel.synthesis import synthesise
from csilink.codecs import load
from csilink.diagnosis.links import diagnose
from csilink.diagnosis.running import CheckWarning
from layouts import UPA_CELL
from support import draw_gaussian


@pytest.fixture(scope="module", params=[Cell(), UPA_CELL], ids=str)
def data(request):
    return synthesise(shipped_paths("validation"), request.param, 48, np.random.default_rng(0))


def replace_ports(h, ports, values):
    faulty = h.copy()
    faulty[..., ports] = values
    return faulty


def draw_noise(h):
    """Return white noise of the shape of `h`, with each sample's power."""
    return h.std(axis=(1, 2, 3), keepdims=True) * draw_gaussian(np.random.default_rng(0), *h.shape)


def to_codes(h, peak):
    """Return int64 real and imaginary parts, with each sample's largest magnitude at `peak`."""
    parts = h.view(np.float32).astype(np.float64)
    return np.rint(peak * parts / abs(parts).max(axis=(1, 2, 3), keepdims=True)).astype(np.int64)


def to_channel(parts):
    return parts.astype(np.float32).view(np.complex64)


def get_message(diagnosis):
    return diagnosis.cause or diagnosis.warning


@pytest.mark.parametrize(
    ("ports", "make_values", "expected"),
    [
        (np.s_[16:], lambda h: h[..., :16], "ports 16 to 31 are a copy of ports 0 to 15."),
        (9, lambda h: 0.5j * h[..., 2], "port 9 is a copy of port 2."),
        ([0, 5, 6], lambda h: 0, "ports 0, 5 to 6 are zero."),
        (np.s_[16:], lambda h: 0, "ports 16 to 31 are zero."),
        (3, lambda h: h.std(), "port 3 is stuck at a constant."),
        (3, lambda h: 0.05 * h[..., 3], "port 3 is over 15 dB too weak."),
        (3, lambda h: 10 * h[..., 3], "port 3 is over 15 dB too strong."),
        (3, lambda h: draw_noise(h)[..., 3], "port 3 is only noise."),
    ],
)
def test_diagnose_names_faulty_ports_on_either_link(data, ports, make_values, expected):
    h_dl, h_ul = (replace_ports(h, ports, make_values(h)) for h in (data.h_dl, data.h_ul))
    for link_name, faulty in (
        ("downlink", Dataset(h_dl, None, data.cell)),
        ("uplink", replace(data, h_ul=h_ul)),
    ):
        message = get_message(diagnose(faulty))
        assert message.startswith(f"the {link_name} has faulty ports")
        assert f"order): {expected}" in message


def test_diagnose_rejects_conjugated_uplink_despite_dead_port(data):
    h_dl, h_ul = (replace_ports(h, 3, 0) for h in (data.h_dl, data.h_ul.conj()))
    cause = diagnose(Dataset(h_dl, h_ul, data.cell)).cause
    assert "port 3 is zero" in cause
    assert "conjugated" in cause


def test_diagnose_accepts_steering_vectors_and_port_gain_errors(data):
    rng = np.random.default_rng(0)
    cell = data.cell
    vectors = Cell().compute_steering_vectors(rng.uniform(-1, 1, 48), np.zeros(48))
    steering = np.tile(vectors[:, None, None], (1, cell.subbands, 1, 1))
    assert get_message(diagnose(Dataset(steering, None, Cell()))) is None
    gains = 10 ** (rng.uniform(-3, 3, cell.ports).astype(np.float32) / 20)
    assert get_message(diagnose(Dataset(data.h_dl * gains, None, cell))) is None


@pytest.mark.parametrize(
    ("store", "expected"),
    [
        (
            lambda h: to_codes(h, 1.25 * 2**15).astype(np.int16),
            "around at the limits of int16",
        ),
        (lambda h: to_codes(h, 4 * 2**15).astype(np.int16), "around at the limits of int16"),
        (lambda h: to_codes(h, 170).astype(np.int8), "wrap around at the limits of int8"),
        (lambda h: to_codes(h, 1.25 * 2**15).astype(np.int16) / 2**15, "wrap around at ±1"),
        (lambda h: to_codes(h, 5000).clip(-2048, 2047), "saturated at the limits of int12"),
        (lambda h: to_codes(h, 100).astype(np.uint8), "that were read as unsigned"),
        (
            lambda h: to_codes(h, 900).astype(np.uint16),
            "that were read as unsigned",
        ),
        (lambda h: (to_codes(h, 100) + 128).astype(np.int8), "that were read as signed"),
        (lambda h: to_codes(h, 100) + 128, "Subtract that offset"),
        (lambda h: to_codes(h, 9000).astype(np.int16).byteswap(), "wrong byte order"),
    ],
)
def test_diagnose_names_integer_format_error(data, store, expected):
    message = get_message(diagnose(Dataset(to_channel(store(data.h_dl)), None, data.cell)))
    assert expected in message
    assert ("Subtract" in message) == ("Subtract" in expected)


@pytest.mark.parametrize("in_degrees", [False, True])
def test_diagnose_names_magnitude_and_phase(data, in_degrees):
    h_dl = np.abs(data.h_dl) + 1j * np.angle(data.h_dl, deg=in_degrees)
    assert "magnitudes and phases" in get_message(diagnose(Dataset(h_dl, None, data.cell)))


def test_diagnose_accepts_port_gains_that_both_links_share(data):
    gains_db = np.random.default_rng(0).uniform(-2, 2, data.cell.ports)
    gains_db[data.cell.rows * data.cell.columns :] -= 6  # The second polarisation, if any.
    gains = 10 ** (gains_db.astype(np.float32) / 20)
    assert get_message(diagnose(Dataset(data.h_dl * gains, data.h_ul * gains, data.cell))) is None


@pytest.mark.parametrize("peak", [7, 127, 2047, 32767])
def test_diagnose_accepts_integers_at_full_scale(data, peak):
    h_dl, h_ul = (to_channel(to_codes(h, peak)) for h in (data.h_dl, data.h_ul))
    assert get_message(diagnose(Dataset(h_dl, h_ul, data.cell))) is None


def test_feedback_warns_like_diagnose_of_overflow_and_dead_port(data):
    overflowed = to_channel(to_codes(data.h_dl, 1.25 * 2**15).astype(np.int16))
    for h_dl in (overflowed, replace_ports(data.h_dl, 3, 0)):
        with pytest.warns(CheckWarning) as caught:
            load("type1", cell=data.cell).feedback(h_dl)
        assert str(caught[0].message) == diagnose(Dataset(h_dl, None, data.cell)).warning
