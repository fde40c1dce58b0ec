import csv
import subprocess
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from csilink.channel.cell import Cell
from csilink.channel.paths import shipped_paths
from csilink.channel.quality import CQI_TABLE, link_quality
from csilink.lab.simulation.baselines import load_codec
from csilink.lab.simulation.journal import Journal
from csilink.lab.simulation.outcome import Outcome
from csilink.lab.simulation.run import Simulation
from csilink.lab.simulation.scheduler import Grant, Scheduler
from csilink.lab.simulation.setup import Setup
from csilink.lab.simulation.summary import summarise_simulation
from dask_cluster import start_dask_cluster
from support import CSILINK, ROOT, draw_gaussian, invoke_cli, run_process, skip_or_fail, wait_until

ULA_SETUP = Setup(Cell(columns=16), users=6, ue_antennas=2, ahead=0, snr_db=5)


@pytest.fixture
def simulate_drop():
    if not find_spec("sionna"):
        skip_or_fail("the trace extra is not installed")
    from csilink.lab.simulation.drop import run_drop

    return lambda setup, paths, *names: run_drop(
        setup, 0, [load_codec(name, setup) for name in names], paths
    )


def select_site_links(links=None):
    paths = shipped_paths("validation")
    return paths[paths.site == paths.site[0]][::10][:links]


@pytest.mark.parametrize("snr_db", [-10, 5])
def test_run_drop_gives_a_single_stationary_user_the_rate_of_its_snr(simulate_drop, snr_db):
    setup = replace(ULA_SETUP, users=1, speed_kmh=0, snr_db=snr_db, slots=150)
    (outcome,) = simulate_drop(setup, select_site_links(1).strongest(1, count=1), "ideal")
    efficiency = outcome.throughput[0] / 1e3 / (624 * 10 - 624 / 12 * 0.5 * 16 / 5)
    shannon, cqi = link_quality(np.full((1, 1, 1, 1), 32**0.5 + 0j), np.array([snr_db]))
    order, rate = CQI_TABLE[cqi[0] - 1]
    assert 0.85 * order * rate / 1024 < efficiency < 0.85 * shannon[0]


def test_run_drop_converges_to_the_target_bler_and_shuffled_reports_lower_throughput(simulate_drop):
    ideal, shuffled = simulate_drop(ULA_SETUP, select_site_links(6), "ideal", "shuffled")
    assert ideal.failed / ideal.blocks == pytest.approx(0.1, abs=0.02)
    assert ideal.layers > 2
    assert sum(shuffled.throughput) < 0.4 * sum(ideal.throughput)


def test_sector_transmits_nothing_before_the_report_delay(simulate_drop):
    from csilink.channel.dataset import Dataset
    from csilink.lab.simulation.sector import Sector

    sector = Sector(load_codec("ideal", ULA_SETUP), ULA_SETUP)
    h = draw_gaussian(np.random.default_rng(0), 6, 13, 2, 16)
    sector.send_reports(100, Dataset(h, None, ULA_SETUP.cell), np.zeros(6))
    sent = []
    for slot in range(100, 106):
        sector.transmit_slot(slot, h, np.zeros(6))
        sent.append(sector.compute_outcome().blocks > 0)
    assert sent == [False] * 4 + [True] * 2


@pytest.mark.usefixtures("simulate_drop")
def test_received_sinr_matches_an_explicit_mmse_receiver():
    from csilink.lab.simulation.link import compute_received_sinr

    rng = np.random.default_rng(0)
    h = draw_gaussian(rng, 2, 13, 4, 8)
    beams = draw_gaussian(rng, 13, 8, 3).astype(complex)
    actual = compute_received_sinr(h, Grant(np.array([1, 0, 1]), beams, np.zeros(0)))
    for layer, user in enumerate([1, 0, 1]):
        effective = h[user, 0] @ beams[0] / np.sqrt(3)
        signal = effective[:, layer]
        interference = np.delete(effective, layer, axis=1)
        covariance = interference @ interference.conj().T + np.eye(4)
        expected = (signal.conj() @ np.linalg.solve(covariance, signal)).real
        assert actual[0, layer] == pytest.approx(expected, rel=1e-6)


def draw_precoders(users, layers=2):
    return np.linalg.qr(draw_gaussian(np.random.default_rng(0), users, 13, 16, layers))[0]


def test_scheduler_nulls_other_layers_and_predicts_the_zero_forcing_loss():
    precoder = draw_precoders(6, layers=1)
    grant = Scheduler(precoder, np.full(6, 100.0), True).schedule_slot(np.ones(6), np.ones(6))
    gain = np.abs(np.einsum("ust,stl->sul", precoder[grant.user, ..., 0].conj(), grant.beams)) ** 2
    assert len(grant.user) == 6
    np.testing.assert_allclose(
        gain * 100 / 6, grant.expected_sinr[..., None] * np.eye(6), atol=0.02
    )


def test_scheduler_separates_users_with_equal_precoders_and_prefers_the_higher_weight():
    precoder = draw_precoders(3)
    sinr = np.array([100, 100, 0.01])
    precoder[1] = precoder[0]
    for prioritised in (0, 1):
        weight = np.array([1, 1, 1e6])
        weight[prioritised] = 2
        assert (
            list(Scheduler(precoder, sinr, True).schedule_slot(weight, np.ones(3)).user)
            == [prioritised] * 2
        )
    single_user = Scheduler(draw_precoders(3), np.full(3, 100), False).schedule_slot(
        np.arange(1, 4), np.ones(3)
    )
    assert list(single_user.user) == [2, 2]
    assert Scheduler(precoder, np.full(3, 0.01), True).schedule_slot(np.ones(3), np.ones(3)) is None


def test_count_data_elements_subtracts_precoded_csi_rs_for_each_user():
    per_prb = 12 * 10
    assert Setup().count_data_elements(0) == round(52 * (per_prb - 32 * 0.5 / 5))
    assert Setup().count_data_elements(16) == round(52 * (per_prb - 10 * 16 * 0.5 / 5))
    with pytest.raises(ValueError, match="got 133%"):
        Setup(period_ms=1).count_data_elements(32)


def test_summary_interpolates_etype2_and_pairs_the_drops():
    setup = replace(ULA_SETUP, users=1)
    journal = Journal(None, {}, digest="")
    bits_and_mbit_s = {
        "etype2-pc1": (100, 10),
        "etype2-pc3": (200, 9),
        "etype2-pc4": (400, 20),
        "ideal": (9999, 40),
        "type1": (200, 20),
        "type1-subband": (800, 5),
    }
    codecs = [load_codec(name, setup, 2 if name == "etype2-pc4" else 1) for name in bits_and_mbit_s]
    for drop_index, drop_scale in enumerate([0.5, 1, 1.5]):
        for codec, (bits, mbit_s) in zip(codecs, bits_and_mbit_s.values(), strict=True):
            throughput = [drop_scale * mbit_s * 1e6]
            outcome = Outcome(throughput, bits, unusable=0, blocks=10, failed=1, layers=1)
            journal.add_outcome(drop_index, codec, outcome)
    *_, between, beyond = summarise_simulation(Simulation(setup, codecs, 3, journal))
    assert between.feedback_bit_s == 40_000
    assert between.mean_mbit_s == pytest.approx((20, 0, 44.84), abs=1), "by Student's t"
    assert between.share_of_ideal == pytest.approx([0.5] * 3)
    assert between.gain_over_etype2 == pytest.approx([20 / 15 - 1] * 3)
    assert between.bits_saved == pytest.approx([0.5] * 3)
    assert np.isnan(between.gain_over_pc4).all(), "etype2-pc4 has another rank"
    assert np.isnan([beyond.gain_over_etype2, beyond.bits_saved]).all()


@pytest.fixture
def small_run(tmp_path):
    select_site_links().save(tmp_path / "paths.npz")
    return [
        *("simulate", "--paths", tmp_path / "paths.npz", "--cell", "ula32"),
        *("--users", 3, "--slots", 10, "--ahead", 0, "--period-ms", 20),
        *("--codec", f"{ROOT / 'examples' / 'own_codec.py'}:BestBeam"),
    ]


@pytest.mark.usefixtures("simulate_drop")
def test_simulate_resumes_a_truncated_journal_and_rejects_other_settings(tmp_path, small_run):
    out = tmp_path / "cell.html"
    journal = tmp_path / "cell.drops.jsonl"
    assert "BestBeam" in invoke_cli(*small_run, "--drops", 2, "--out", out)
    complete_csv = out.with_suffix(".csv").read_text()
    ideal, best_beam = csv.DictReader(complete_csv.splitlines())
    assert float(ideal["mean_mbit_s"]) > float(best_beam["mean_mbit_s"]) > 0
    assert f"{float(best_beam['mean_mbit_s']):.2f}" in out.read_text()

    journal.write_bytes(journal.read_bytes()[:-20])
    out.with_suffix(".csv").unlink()
    invoke_cli(*small_run, "--drops", 2, "--out", out)
    assert out.with_suffix(".csv").read_text() == complete_csv
    assert len(journal.read_text().splitlines()) == 1 + 4 + 1, "only the truncated line ran again"

    journal_bytes = journal.read_bytes()
    assert "seed 0, not 1" in invoke_cli(
        *small_run, "--seed", 1, "--out", out, expect_success=False
    )
    assert journal.read_bytes() == journal_bytes
    journal.unlink()
    assert "exists" in invoke_cli(*small_run, "--out", out, expect_success=False)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--users", 64], "links of the largest site, got 64"),
        (["--rank", 2, "--ue-antennas", 1], "--ue-antennas must be at least 2"),
        (["--codec", "nothing"], "no codec is named"),
        (["--snr-db", 0, "--power-dbm", 30], "has no effect"),
    ],
)
def test_simulate_rejects_invalid_options(small_run, options, reason):
    assert reason in invoke_cli(*small_run, *options, expect_success=False)


@pytest.mark.soak
@pytest.mark.usefixtures("simulate_drop")
def test_simulate_writes_the_same_csv_on_any_workers_even_if_one_is_killed(tmp_path):
    def build_command(name, *options):
        arguments = "simulate", "--codec", "etype2-pc1", "--drops", 6, "--slots", 20
        return list(map(str, [CSILINK, *arguments, "--out", tmp_path / f"{name}.html", *options]))

    run_process(*build_command("one"))
    run_process(*build_command("two", "--workers", 2))
    with (
        start_dask_cluster(tmp_path) as (address, workers),
        subprocess.Popen(build_command("dask", "--cluster", address)) as running,
    ):
        wait_until((tmp_path / "dask.drops.jsonl").exists, timeout_s=300)
        workers[0].kill()
        assert running.poll() is None
        assert running.wait(300) == 0
    one, two, dask = ((tmp_path / f"{name}.csv").read_bytes() for name in ("one", "two", "dask"))
    assert one == two == dask
