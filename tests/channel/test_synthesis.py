from dataclasses import replace

import numpy as np
import pytest

from csilink.channel.cell import Cell, as_cell
from csilink.channel.clusters import assign_clusters, draw_carrier_gains
from csilink.channel.impairments import Conditions
from csilink.channel.motion import MovingUsers
from csilink.channel.paths import Paths, shipped_paths
from csilink.channel.synthesis import draw_true_channels, florence, synthesise
from support import draw_gaussian

GROUP_SIZES = [1, 10, 6, 4, 20, 20, 1]
"""A direct ray, a cluster in three sub-clusters, two unsplit clusters, and a path on its own."""


def build_clustered_paths(links, oriented=True):
    rng = np.random.default_rng(0)
    delay_s = np.tile(np.repeat([0, 0, 5e-9, 1e-8, 1e-7, 2e-7, 3e-7], GROUP_SIZES), (links, 1))
    gain = draw_gaussian(rng, *delay_s.shape, 2, 2).astype(np.complex64)
    angles = rng.uniform(0, np.pi, (*delay_s.shape, 4))
    return Paths.from_arrays(delay_s, angles, gain, np.ones(links, bool), oriented)


def build_single_paths(zenith, oriented=True):
    """Return one path for each link, which leaves the BS at the given zenith angle."""
    angles = np.stack(np.broadcast_arrays(zenith, 0.3, np.pi / 2, 0), axis=-1)[:, None]
    gain = np.tile(np.eye(2, dtype=np.complex64), (len(angles), 1, 1, 1))
    links = len(angles)
    return Paths.from_arrays(np.zeros((links, 1)), angles, gain, np.ones(links, bool), oriented)


def test_florence_gives_the_samples_of_the_published_scores():
    data = florence(70, Cell())
    actual = np.array([data.h_dl[69, 3, 1, 5], data.h_ul[69, 3, 1, 5]])
    np.testing.assert_allclose(
        actual, [1.55415e-05 + 1.70788e-05j, 1.45698e-05 - 1.84582e-05j], rtol=1e-3
    )


def test_assign_clusters_joins_subclusters_and_skips_single_paths():
    assert (
        assign_clusters(build_clustered_paths(1))[0].tolist()
        == np.repeat([-1, 0, 0, 0, 3, 4, -1], GROUP_SIZES).tolist()
    )
    assert (assign_clusters(build_clustered_paths(1, oriented=False)) == -1).all()


def test_carrier_gains_differ_in_cluster_shadowing_but_not_in_path_loss():
    paths = build_clustered_paths(2000)
    downlink, uplink = draw_carrier_gains(paths, np.random.default_rng(0))
    np.testing.assert_allclose(np.abs(downlink), np.abs(paths.gain), rtol=1e-4)
    change_db = 20 * np.log10(np.abs(uplink / downlink))[..., 0, 0]
    assert np.ptp(change_db[:, 1:21], axis=1).max() < 1e-3
    # Two clusters on two carriers make four draws of 3 dB.
    assert np.std(change_db[:, 1] - change_db[:, 21]) == pytest.approx(6, rel=0.05)
    power = [np.sum(np.abs(gain) ** 2, axis=(1, 2, 3)) for gain in (downlink, uplink)]
    np.testing.assert_allclose(*power, rtol=1e-4)


def test_carrier_gains_have_new_polarisation_phases_only_within_clusters():
    paths = build_clustered_paths(500)
    downlink, uplink = draw_carrier_gains(paths, np.random.default_rng(0))
    np.testing.assert_array_equal(uplink[:, [0, -1]], paths.gain[:, [0, -1]])
    phase_change = np.exp(1j * np.angle(uplink / downlink))[:, 1:-1].reshape(-1, 4)
    np.testing.assert_allclose(
        phase_change.conj().T @ phase_change / len(phase_change), np.eye(4), atol=0.03
    )


def test_port_equals_the_tilted_sum_of_its_elements_on_both_carriers():
    cell = as_cell("tr38843-16")
    paths = build_single_paths(np.radians(np.linspace(60, 140, 41)))
    elements = replace(cell, rows=8, row_spacing=0.8, port_elements=1)
    ports, per_element = (
        synthesise(paths, each, 41, np.random.default_rng(0), Conditions())
        for each in (cell, elements)
    )
    weights = np.exp(-2j * np.pi * 0.8 * np.arange(4) * np.cos(np.radians(102))) / 2
    for actual, h in ((ports.h_dl, per_element.h_dl), (ports.h_ul, per_element.h_ul)):
        expected = h.reshape(*actual.shape, 4) @ weights
        actual, expected = (each.reshape(41, -1) for each in (actual, expected))
        phase = np.exp(1j * np.angle(np.vecdot(actual, expected)))[:, None]
        np.testing.assert_allclose(actual * phase, expected, atol=1e-3)
    assert np.abs(ports.h_dl).max() ** 2 == pytest.approx(4 / 2, rel=1e-3)


def test_true_channels_together_share_the_bs_heading_within_a_site():
    paths = replace(
        build_single_paths(np.full(40, 1.5), oriented=False), site=np.repeat(["a", "b"], 20)
    )
    rng = np.random.default_rng(0)
    data = draw_true_channels(paths, Cell(), 40, rng, Conditions(), (2, 2), together=True)
    at_bs, at_ue = (data.h_dl[:, 0, *at] / data.h_dl[:, 0, 0, 0] for at in ((0, 1), (1, 0)))
    for site in "ab":
        assert np.std(at_bs[data.site == site]) < 1e-4 < 0.5 < np.std(at_ue[data.site == site])
    assert np.std(at_bs) > 0.01


def draw_stationary(cell):
    return synthesise(shipped_paths("test"), cell, 5, np.random.default_rng(0), Conditions())


def draw_moving(cell):
    return MovingUsers.on(
        shipped_paths("test")[:5], cell, np.random.default_rng(0)
    ).compute_true_channels(0.01, 30)


@pytest.mark.parametrize("draw_channels", [draw_stationary, draw_moving])
def test_drawn_channels_have_the_port_phases_of_the_cell_on_both_links(draw_channels):
    cell = as_cell("panel8x2")
    phase_deg = np.random.default_rng(1).uniform(-180, 180, cell.ports)
    calibrated = draw_channels(cell)
    actual = draw_channels(replace(cell, port_phase_deg=tuple(phase_deg)))
    for name in ("h_dl", "h_ul"):
        expected = getattr(calibrated, name) * np.exp(1j * np.radians(phase_deg))
        tolerance = 1e-5 * np.abs(expected).max()
        np.testing.assert_allclose(getattr(actual, name), expected, atol=tolerance)
