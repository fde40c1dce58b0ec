import numpy as np
import pytest

from csilink.channel.cell import Cell, as_cell
from csilink.channel.impairments import Conditions, apply_impairments
from csilink.channel.paths import SHIPPED_DIRECTORY, Paths, shipped_paths
from csilink.channel.synthesis import synthesise
from support import draw_gaussian


def make_single_path(zenith=1.2, azimuth=0.4, delay_s=0.0, links=1, oriented=True):
    """Return `links` identical links that have one path each."""
    angles = np.tile([zenith, azimuth, np.pi / 2, 0], (links, 1, 1))
    gain = np.tile(1e-6 * np.eye(2, dtype=np.complex64), (links, 1, 1, 1))
    return Paths.from_arrays(
        np.full((links, 1), delay_s), angles, gain, np.ones(links, bool), oriented
    )


def test_shipped_paths_have_the_documented_sites_and_size():
    train, validation, test = map(shipped_paths, ("train", "validation", "test"))
    assert [len(set(paths.site)) for paths in (train, validation, test)] == [105, 15, 30]
    assert len(train) >= 25_000
    assert not set(train.site) & set(validation.site)
    for paths in (train, validation):
        assert {site.split("-")[0] for site in paths.site} == {"munich", "etoile", "san_francisco"}
        assert any(site.endswith("diffuse") for site in paths.site)
    assert all(site.startswith("florence") for site in test.site)
    assert sum(file.stat().st_size for file in SHIPPED_DIRECTORY.iterdir()) < 10e6


def test_save_and_load_keep_paths_within_the_quantisation_steps(tmp_path):
    rng = np.random.default_rng(0)
    gain = draw_gaussian(rng, 20, 5, 2, 2) * 10 ** rng.uniform(-11, -3, (20, 1, 1, 1))
    gain[3:, 4] = 0
    delay = rng.uniform(0, 5e-6, (20, 5))
    angles = rng.uniform(-np.pi, np.pi, (20, 5, 4))
    Paths.from_arrays(delay, angles, gain, np.ones(20, bool), True).save(tmp_path / "paths.npz")
    loaded = Paths.load(tmp_path / "paths.npz")
    is_path = gain.any(axis=(2, 3))
    np.testing.assert_array_equal(loaded.gain.any(axis=(2, 3)), is_path)
    np.testing.assert_allclose(loaded.delay_s[is_path], delay[is_path], atol=0.26e-9)
    assert np.abs(np.exp(1j * loaded.angles) - np.exp(1j * angles))[is_path].max() < 2e-4
    before = gain[is_path].reshape(-1, 4)
    after = loaded.gain[is_path].reshape(-1, 4)
    overlap = np.abs(np.vecdot(before, after)) / np.vecdot(before, before).real
    np.testing.assert_allclose(overlap, 1, atol=0.02)
    assert loaded.oriented.all()


def test_synthesise_gives_one_path_its_analytic_phases_on_both_carriers():
    cell = as_cell("panel8x2")
    rng = np.random.default_rng(0)
    data = synthesise(make_single_path(delay_s=1e-7), cell, 1, rng, Conditions())
    for h, spacing in ((data.h_dl[0], 0.5), (data.h_ul[0], 0.5 * 2.48 / 2.60)):
        phase_cycles = np.angle(np.array([h[0, 0, 1], h[0, 0, 2], h[1, 0, 0]]) / h[0, 0, 0]) / (
            2 * np.pi
        )
        expected = [spacing * np.cos(1.2), spacing * np.sin(1.2) * np.sin(0.4), -720e3 * 1e-7]
        np.testing.assert_allclose(phase_cycles, expected, atol=1e-5)
        # A vertical UE antenna sees both slants alike, and a horizontal one with opposite signs.
        np.testing.assert_allclose(h[0, :2, 16] / h[0, :2, 0], [1, -1], atol=1e-5)


def test_synthesise_draws_headings_per_sample_and_phases_per_link():
    data = synthesise(
        make_single_path(oriented=False), Cell(), 500, np.random.default_rng(0), Conditions()
    )
    downlink = data.h_dl[:, 0, 0]
    uplink = data.h_ul[:, 0, 0]
    assert abs(np.mean(np.exp(1j * np.angle(downlink[:, 0] / uplink[:, 0])))) < 0.15
    steps = [np.angle(h[:, 1] / h[:, 0]) for h in (downlink, uplink)]
    assert np.std(steps[0]) > 1.5
    np.testing.assert_allclose(steps[1], steps[0] * 2.48 / 2.60, atol=1e-4)


@pytest.fixture
def clean():
    return synthesise(make_single_path(), Cell(), 400, np.random.default_rng(0), Conditions())


def test_impair_adds_noise_at_the_requested_snr(clean):
    conditions = Conditions(uplink_snr_db=20, downlink_snr_db=10)
    noisy = apply_impairments(clean, conditions, np.random.default_rng(1))
    for name, power in (("h_ul", 0.01), ("h_dl", 0.1)):
        error = getattr(noisy, name) / getattr(clean, name) - 1
        assert np.mean(np.abs(error) ** 2) == pytest.approx(power, rel=0.02)


def test_impair_adds_calibration_and_timing_errors_of_the_requested_size(clean):
    conditions = Conditions(timing_offset_s=200e-9, calibration_db=0.7, calibration_deg=5)
    estimated = apply_impairments(clean, conditions, np.random.default_rng(1))
    downlink = estimated.h_dl / clean.h_dl
    uplink = estimated.h_ul / clean.h_ul
    np.testing.assert_allclose(downlink[:, 6], 1, atol=1e-5)
    assert np.std(20 * np.log10(np.abs(uplink[:, 6]))) == pytest.approx(0.7, rel=0.03)
    assert np.std(np.angle(uplink[:, 6], deg=True)) == pytest.approx(5, rel=0.03)
    offsets = [
        np.angle(h[:, 7, 0, 0] / h[:, 6, 0, 0]) / (2e6 * np.pi * 0.72) for h in (downlink, uplink)
    ]
    assert np.abs(offsets).max() == pytest.approx(200e-9, rel=0.02)
    assert abs(np.corrcoef(offsets)[0, 1]) < 0.2


def test_synthesise_applies_path_power_change_and_diffuse_share():
    rng = np.random.default_rng(0)
    data = synthesise(make_single_path(), Cell(), 1000, rng, Conditions(path_power_db=3))
    levels = 20 * np.log10(np.abs(data.h_ul / data.h_dl)[:, 0, 0, 0])
    assert np.std(levels) == pytest.approx(3, rel=0.1)
    data = synthesise(make_single_path(), Cell(), 1000, rng, Conditions(diffuse_share=0.4))
    assert np.mean(np.abs(data.h_dl * 1e6) ** 2) == pytest.approx(1, rel=0.05)
    assert np.std(np.abs(data.h_dl * 1e6)) > 0.2
