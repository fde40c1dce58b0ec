import csv
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from csilink.channel.cell import Cell
from csilink.channel.checks import Status
from csilink.channel.dataset import Dataset, Sequences
from csilink.channel.impairments import DEFAULT_CONDITIONS, Conditions
from csilink.channel.layers import singular_vectors
from csilink.channel.paths import Paths, shipped_paths
from csilink.channel.sgcs import compute_sgcs
from csilink.codecs import load
from csilink.errors import InvalidInputError
from csilink.lab.evaluation import comparison, sources
from csilink.lab.evaluation.codec_selection import PAYLOADS, select_codecs
from csilink.lab.evaluation.comparison import compare_codecs
from csilink.lab.evaluation.mobility import iter_recorded_blocks
from csilink.lab.evaluation.reporting import Reporting
from csilink.lab.evaluation.sessions import add_bit_errors
from csilink.lab.evaluation.sources import SyntheticSource
from csilink.lab.evaluation.stationary import iter_stationary_blocks
from dask_cluster import start_dask_cluster
from support import ROOT, invoke_cli, parse_table_row


def run_evaluate(tmp_path, *options):
    """Return the command's output, and the rows of its CSV."""
    output = invoke_cli("evaluate", *options, "--force", "--out", tmp_path / "scores.csv")
    with (tmp_path / "scores.csv").open() as stream:
        return output, list(csv.DictReader(stream))


def score_stationary(codec, true_blocks, seed=0):
    return compare_codecs([codec], iter_stationary_blocks(true_blocks, codec.rank, seed=seed))


def score_sequence(true_steps, name, **reporting_options):
    """Return each user's SGCS with independent reports and no predictor."""
    reporting = Reporting(**reporting_options)
    blocks = iter_recorded_blocks([true_steps], Conditions(), 1, reporting)
    return compare_codecs([load(name)], blocks, reporting).scores[0].sgcs


def score_moving(source, codecs, speed_kmh):
    blocks = source.iter_moving_blocks(1, Reporting(), speed_kmh)
    return compare_codecs(codecs, blocks, Reporting()).scores


@pytest.fixture(scope="module")
def source():
    return SyntheticSource(
        paths=shipped_paths("validation"),
        cell=Cell(),
        sample_count=24,
        ue_antennas=4,
        conditions=DEFAULT_CONDITIONS,
        seed=0,
        report_count=14,
    )


@pytest.fixture(scope="module")
def unrelated_steps(pairs):
    """Six time steps of 40 users, whose channels are independent from step to step."""
    return [replace(pairs[start : start + 40], site=None) for start in range(0, 240, 40)]


@pytest.mark.parametrize("name", ["etype2-pc1", "fetype2-p8-pc3"])
def test_compare_codecs_matches_feedback_for_each_sample_and_layer(name, pairs):
    codec = load(name, rank=2)
    (score,) = score_stationary(codec, [pairs[:260], pairs[260:]]).scores
    result = codec.feedback(pairs.h_dl, pairs.h_ul)
    assert np.mean(np.abs(score.layer_sgcs - result.sgcs[result.ok]) < 1e-4) > 0.99
    np.testing.assert_allclose(score.sgcs, score.layer_sgcs.mean(axis=1), rtol=1e-6)
    assert np.mean(score.lengths == result.lengths[result.ok]) > 0.99


def test_shuffled_sgcs_decodes_every_sample_from_one_other_payload(pairs):
    codec = load("type1")
    (score,) = score_stationary(codec, [pairs], seed=3).scores
    cycle = np.random.default_rng(3).permutation(len(pairs))
    precoder = codec.feedback(pairs.h_dl).precoder
    expected = compute_sgcs(singular_vectors(pairs.h_dl[cycle], 1)[0], precoder[np.roll(cycle, 1)])[
        :, 0
    ]
    np.testing.assert_allclose(score.shuffled_sgcs[cycle], expected, atol=1e-5)


def test_sample_without_a_second_layer_is_skipped_only_at_rank_2(pairs):
    h_dl = pairs.h_dl[:8].copy()
    h_dl[3, :, 1:] = 0
    blocks = [Dataset(0 * h_dl[:2], None, Cell()), Dataset(h_dl, None, Cell())]
    rank_1, rank_2 = (score_stationary(load("type1", rank=rank), blocks) for rank in (1, 2))
    assert (len(rank_1.scores[0].sgcs), len(rank_2.scores[0].sgcs)) == (8, 7)
    assert rank_2.status[5] == Status.LAYER_WITHOUT_POWER


def test_add_bit_errors_flips_only_bits_within_each_length():
    lengths = np.tile([10, 60], 500)
    payload = add_bit_errors(np.zeros((1000, 8), np.uint8), lengths, 0.1, seed=[0])
    flipped = np.unpackbits(payload, axis=1)
    assert not flipped[np.arange(64) >= lengths[:, None]].any()
    assert flipped.sum() / lengths.sum() == pytest.approx(0.1, abs=0.005)


def test_evaluate_scores_lower_with_bit_errors():
    clean, noisy = (
        float(
            parse_table_row(
                invoke_cli("evaluate", "--samples=60", "--codec=type1", *options), "type1"
            )[1]
        )
        for options in ([], ["--bit-error-rate=0.1"])
    )
    assert noisy < clean - 0.15


@pytest.mark.parametrize("options", [[], ["--speed-kmh=30", "--reports=2"]])
def test_evaluate_scores_the_same_with_and_without_port_phases(tmp_path, options):
    phase_deg = np.random.default_rng(0).uniform(-180, 180, 32)
    calibrated, with_phases = (
        run_evaluate(tmp_path, "--samples=20", "--codec=type1", f"--cell={cell}", *options)[1]
        for cell in (Cell(), Cell(port_phase_deg=tuple(phase_deg)))
    )
    expected = pytest.approx([float(scores["sgcs"]) for scores in calibrated], abs=0.02)
    assert [float(scores["sgcs"]) for scores in with_phases] == expected


def test_draw_mu_users_gives_each_group_one_bs_heading(source):
    # All links leave their site in one direction, so only the heading tells their precoders apart.
    angles = np.tile(np.float32([np.pi / 2, 0.3, np.pi / 2, 0]), (8, 1, 1))
    paths = Paths.scalar(np.zeros((8, 1), np.float32), angles, np.ones((8, 1)), np.ones(8, bool))
    source = replace(source, paths=paths.labelled("one", "test"), sample_count=40, ue_antennas=2)
    users = source.draw_mu_users()
    precoder = singular_vectors(users.h_dl, 1)[0][:, 0, :, 0]
    is_parallel = np.abs(precoder @ precoder.conj().T) > 0.999
    assert len(users) == 40
    assert is_parallel[users.site[:, None] == users.site].all()
    assert is_parallel.mean() < 0.3


def test_select_codecs_gives_the_reason_for_each_skipped_codec():
    cell = Cell(rows=4, columns=16, polarisations=2)
    rank_1, rank_4 = select_codecs([], cell, [1, 4], has_uplink=False, with_standard=False)
    assert "etype2-pc8" in [codec.name for codec in rank_1.codecs]
    assert "5.2.2.2.5" in rank_4.skip_reasons["etype2-pc8"]
    assert rank_4.skip_reasons["fetype2-p8-pc3"] == "it needs the uplink"
    notes = rank_4.list_notes()
    assert any(note.startswith("Skipped etype2-pc7, etype2-pc8: TS") for note in notes)
    (rank_2,) = select_codecs(["pathcode-*"], Cell(), [2], has_uplink=True, with_standard=False)
    assert "layer by layer" in rank_2.list_notes()[-1]
    for names, cause in ((["etype2-pc8"], "only at ranks 1 and 2"), (["no*"], "no codec matches")):
        with pytest.raises(InvalidInputError, match=cause):
            select_codecs(names, cell, [3, 4], has_uplink=True, with_standard=False)


def test_rank_auto_reaches_at_least_the_rate_of_each_fixed_rank(tmp_path):
    options = "--samples=40", "--cell=panel8x2", "--codec=etype2-pc4", "--snr-db=5"
    _, rows = run_evaluate(tmp_path, *options, "--rank=1", "--rank=2", "--rank=auto")
    rank_1, rank_2, auto = (scores for scores in rows if scores["codec"] == "etype2-pc4")
    assert float(auto["rate"]) >= max(float(rank_1["rate"]), float(rank_2["rate"]))
    assert 1 < float(auto["mean_rank"]) < 4
    assert [bool(scores["sgcs_layer_2"]) for scores in (rank_1, rank_2)] == [False, True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--rank=auto"], "needs --snr-db"),
        (["--rank=5"], "must be 1 to 4"),
        (["--rank=1", "--rank=4", "--ue-antennas=2"], "at least 4 UE antennas"),
        (["--delay-ms=4"], "needs moving users"),
        (["--stream"], "needs a file of channels"),
        (["--speed-kmh=3", "--tr38843"], "stationary users"),
        (["--tr38843", '--cell={"columns": 5}'], "needs eType II"),
    ],
)
def test_evaluate_rejects_inconsistent_options(options, cause):
    assert cause in invoke_cli("evaluate", *options, expect_success=False)


@pytest.mark.parametrize(("delay_periods", "scored_steps"), [(0, (3, 4, 5)), (2, (2, 3))])
def test_stream_is_scored_on_the_channel_at_the_time_of_use(
    unrelated_steps, delay_periods, scored_steps
):
    precoders = [load("type1").feedback(step.h_dl).precoder for step in unrelated_steps]
    ideal = [singular_vectors(step.h_dl, 1)[0] for step in unrelated_steps]
    expected = [
        compute_sgcs(ideal[step + delay_periods], precoders[step])[:, 0] for step in scored_steps
    ]
    actual = score_sequence(unrelated_steps, "type1", delay_s=5e-3 * delay_periods)
    np.testing.assert_allclose(actual, np.mean(expected, axis=0), rtol=1e-4)


def test_lost_report_keeps_the_last_precoder(unrelated_steps):
    lossless = score_sequence(unrelated_steps, "etype2-pc1", delay_s=0)
    lossy = score_sequence(unrelated_steps, "etype2-pc1", delay_s=0, loss_probability=0.5)
    assert lossy.mean() == pytest.approx(lossless.mean() / 2, abs=0.12)
    constant = unrelated_steps[0]
    expected = pytest.approx(score_sequence([constant] * 2, "type1"), abs=1e-5)
    assert score_sequence([constant] * 20, "type1", loss_probability=0.3) == expected
    assert not score_sequence(unrelated_steps, "type1", loss_probability=1).any()


def test_bit_error_in_a_stream_loses_the_report(unrelated_steps):
    actual = score_sequence(unrelated_steps, "type1", delay_s=0, bit_error_rate=0.1)
    expected = score_sequence(unrelated_steps, "type1", delay_s=0, loss_probability=1 - 0.9**8)
    np.testing.assert_allclose(actual, expected)


def test_evaluate_takes_the_period_from_a_file_of_sequences(tmp_path, unrelated_steps):
    file = tmp_path / "steps.npz"
    Sequences(unrelated_steps, 0.02).save(file)
    output = invoke_cli("evaluate", file, "--codec=type1")
    assert "every 20 ms, used 20 ms later" in output
    assert (
        parse_table_row(output, "type1")[1]
        == f"{score_sequence(unrelated_steps, 'type1').mean():.3f}"
    )
    assert (
        float(
            parse_table_row(invoke_cli("evaluate", file, "--codec=type1", "--no-stream"), "type1")[
                1
            ]
        )
        > 0.7
    )
    for option, cause in (
        ("--period-ms=5", "period of 20 ms"),
        ("--delay-ms=30", "must be a multiple"),
        ("--delay-ms=120", "shorter than the file's 6 time steps"),
        ("--speed-kmh=3", "needs paths"),
    ):
        assert cause in invoke_cli("evaluate", file, option, expect_success=False)


@pytest.mark.parametrize(("delay_periods", "modes"), [(16, ["False", "True"]), (17, ["False"])])
def test_evaluate_skips_the_predictor_for_a_delay_beyond_its_range(tmp_path, delay_periods, modes):
    options = "--codec=type1", "--samples=4", "--reports=2", "--speed-kmh=0", "--period-ms=0.5"
    output, rows = run_evaluate(tmp_path, *options, f"--delay-ms={0.5 * delay_periods}")
    _, undelayed = run_evaluate(tmp_path, *options, "--delay-ms=0")
    assert [scores["predicted"] for scores in rows if scores["codec"] == "type1"] == modes
    assert rows[0]["sgcs"] == undelayed[0]["sgcs"]
    assert ("Skipped the predictor" in output) == ("True" not in modes)


def test_speed_lowers_sgcs_and_the_predictor_recovers_it(source):
    source = replace(source, conditions=replace(DEFAULT_CONDITIONS, diffuse_share=0.5))
    (stationary, _), (stale, predicted) = (
        [score.sgcs.mean() for score in score_moving(source, [load("etype2-pc4")], speed_kmh)]
        for speed_kmh in (0, 30)
    )
    assert stale + 0.05 < predicted < stationary + 0.01


def test_every_group_of_sessions_gets_the_same_noise(source, monkeypatch):
    monkeypatch.setattr(comparison, "_MAX_OPEN_SESSIONS", 2)
    source = replace(source, sample_count=4, report_count=4, conditions=Conditions(0, 0))
    first, _, second, _ = score_moving(source, [load("type1")] * 2, speed_kmh=30)
    np.testing.assert_array_equal(first.sgcs, second.sgcs)


@pytest.mark.parametrize("is_moving", [False, True])
def test_peak_memory_does_not_grow_with_samples_or_reports(source, monkeypatch, is_moving):
    monkeypatch.setattr(sources, "_BLOCK_BYTES", 2**20)
    codecs = [load("uplink-only")]

    def measure_peak_bytes(scale):
        tracemalloc.start()
        try:
            if is_moving:
                score_moving(replace(source, report_count=4 * scale), codecs, speed_kmh=3)
            else:
                true_blocks = replace(source, sample_count=150 * scale).iter_true_blocks()
                compare_codecs(
                    codecs, iter_stationary_blocks(true_blocks, conditions=DEFAULT_CONDITIONS)
                )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(1)  # Loads the kernels and the codec's tables.
    assert measure_peak_bytes(10) < 1.3 * measure_peak_bytes(1)


@pytest.mark.soak
def test_evaluate_writes_the_same_csv_on_a_cluster(tmp_path):
    codecs = "--codec", f"{ROOT / 'examples/own_codec.py'}:BestBeam", "--codec=type1"
    with start_dask_cluster(tmp_path) as (address, _):
        for options in (["--samples=300"], ["--samples=70", "--speed-kmh=30", "--reports=4"]):
            local, remote = (
                run_evaluate(tmp_path, *codecs, *options, "--bit-error-rate=0.01", *cluster)[1]
                for cluster in ([], ["--cluster", address])
            )
            assert local == remote


def test_tr38843_runs_pursuit_at_the_mean_bits_of_etype2(tmp_path):
    output, rows = run_evaluate(tmp_path, "--tr38843", "--samples=12", "--diffuse-share=0.5")
    assert "cell tr38843-32" in output
    bits = {(scores["rank"], scores["codec"]): int(float(scores["mean_bits"])) for scores in rows}
    matched = [
        (scores["rank"], scores["payload"], scores["codec"])
        for scores in rows
        if scores["payload"] and "pursuit" in scores["codec"]
    ]
    assert matched == [
        (rank, size, f"pursuit-{bits[rank, name]}")
        for rank in "124"
        for size, name in PAYLOADS.items()
    ]
