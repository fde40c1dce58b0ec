from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from csilink.channel.cell import Cell, as_cell
from csilink.channel.motion import MovingUsers
from csilink.channel.paths import Paths
from csilink.channel.recording import open_channels
from support import CSILINK, parse_table_row, run_failing_cli, run_process, skip_or_fail


@pytest.fixture
def draw():
    if not find_spec("sionna"):
        skip_or_fail("the trace extra is not installed")
    from csilink.lab.datasets.tr38901 import draw_links

    return lambda model, spread_s=0: next(draw_links(model, 100, Cell(), spread_s, 0))


def remove_element_pattern(paths):
    """Return the paths as an isotropic BS element would see them (table 7.3-1)."""
    zenith, azimuth = np.degrees(paths.angles[..., 0]), np.degrees(paths.angles[..., 1])
    loss_db = np.minimum(12 * ((zenith - 90) ** 2 + azimuth**2) / 65**2, 30)
    return replace(paths, gain=paths.gain * 10 ** (loss_db / 20)[..., None, None])


def compute_moments(paths, values):
    """Return each link's mean and standard deviation of `values`, weighted by power."""
    power = np.sum(np.abs(paths.gain.astype(complex)) ** 2, axis=(2, 3))
    mean = np.average(values, 1, power)
    return mean, np.sqrt(np.average((values - mean[:, None]) ** 2, 1, power))


@pytest.mark.parametrize("model", ["cdl-a", "cdl-b", "cdl-c", "cdl-d", "cdl-e"])
def test_cdl_has_the_requested_delay_spread_and_only_d_and_e_have_line_of_sight(draw, model):
    paths = draw(model, 300e-9)
    assert compute_moments(remove_element_pattern(paths), paths.delay_s)[1].mean() == pytest.approx(
        300e-9, rel=0.08
    )
    assert set(paths.los) == {model in ("cdl-d", "cdl-e")}


@pytest.mark.parametrize("model", ["uma", "umi"])
def test_draw_links_places_ues_in_the_sector_that_the_array_faces(draw, model):
    paths = draw(model)
    facing, _ = compute_moments(paths, np.cos(paths.angles[..., 1]))
    assert paths.oriented.all()
    assert np.quantile(facing, 0.1) > 0.5


@pytest.mark.usefixtures("draw")
def test_dense_urban_attaches_each_user_to_its_strongest_sector():
    from csilink.lab.datasets.tr38901 import draw_dense_urban_users

    cell = as_cell("tr38843-32")
    users = draw_dense_urban_users(40, cell, seed=0)
    paths = users.paths
    direct = paths[paths.los]
    assert np.quantile(compute_moments(paths, np.cos(paths.angles[..., 1]))[0], 0.1) > 0.4
    assert np.abs(direct.gain[:, 0, 0, 1] / direct.gain[:, 0, 0, 0]).max() < 1e-3, "upright arrays"
    assert 0.65 < users.is_indoors.mean() < 0.95

    h = MovingUsers.on(paths, cell, np.random.default_rng(0)).channel(0, 0)
    geometry_db = 10 * np.log10(np.mean(np.abs(h) ** 2, axis=(1, 2, 3)) / users.interference_gain)
    assert geometry_db.min() > -10
    assert 0 < np.median(geometry_db) < 7


def test_uma_rays_keep_their_gains_aligned_with_their_angles(draw):
    """With the element's pattern taken out, a cluster's rays differ only by their XPR."""
    paths = draw("uma")[:20]
    power = np.sum(np.abs(remove_element_pattern(paths).gain.astype(complex)) ** 2, axis=(2, 3))
    for delays, powers in zip(paths.delay_s[~paths.los], power[~paths.los], strict=True):
        for delay in np.unique(delays[powers > 0]):
            cluster = powers[(delays == delay) & (powers > 0)]
            assert cluster.max() < 10 * cluster.min()


@pytest.mark.usefixtures("draw")
@pytest.mark.soak
def test_generate_pairs_takes_tr38901_paths_for_another_cell(tmp_path):
    paths = tmp_path / "paths.npz"
    pairs = tmp_path / "pairs.npz"
    run_process(CSILINK, "generate", "tr38901", "--model", "UMa", "--links", 150, "--out", paths)
    assert set(Paths.load(paths).split) == {"train", "validation"}
    options = "--paths", paths, "--cell", "panel8x2", "--samples", 150
    run_process(CSILINK, "generate", "pairs", *options, "--out", pairs)
    assert str(open_channels(pairs).cell) == "panel8x2"
    _, score, shuffled, zero_bits = map(
        float, parse_table_row(run_process(CSILINK, "evaluate", pairs).stdout, "pathcode-30")[:4]
    )
    assert score > 0.7 > 0.5 > max(shuffled, zero_bits)
    options = "--model", "uma", "--delay-spread-ns", 30, "--out", tmp_path / "other.npz"
    assert "is for CDL" in run_failing_cli("generate", "tr38901", *options)
