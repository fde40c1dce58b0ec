"""`csilink paper`: its runs, its tests of the claims, and its figures."""

import csv
import re
import signal
import subprocess
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.codecs import load
from csilink.codecs.imrunet.schemes import PAPER_FRONT_ENDS
from csilink.codecs.learned.bundle import Bundle
from csilink.lab.evaluation.scoring import compute_ideal_precoders
from csilink.lab.models.imrunet.ubi import list_elements_per_subband
from csilink.lab.paper import runs
from csilink.lab.paper.claims import CLAIMS, compute_contrasts
from csilink.lab.paper.plan import DUAL, ORACLE, SETTINGS, UBI, Run
from csilink.lab.paper.preprocessing import measure_shift_mismatch
from csilink.lab.paper.scoring import RunScore
from csilink.lab.training.export import load_weights
from support import CSILINK, invoke_cli, parse_table_row, run_process, wait_until


def read_rows(path):
    with path.open() as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """The directory and the terminal output of one `csilink paper --setting quick`."""
    parent = tmp_path_factory.mktemp("paper")
    output = invoke_cli("paper", "--out", parent, "--setting", "quick")
    return SimpleNamespace(directory=parent / "quick", output=output)


def test_quick_setting_saves_all_figures_and_finishes_every_run(quick):
    directory = quick.directory
    assert {file.name for file in directory.glob("*.svg")} == {
        f"figure-{n}.svg" for n in (2, 3, 5, 6)
    }
    scores = {row["method"]: float(row["sgcs"]) for row in read_rows(directory / "scores.csv")}
    assert parse_table_row(quick.output, "transnet-24-70-sites")[0] == f"{scores['transnet']:.3f}"
    for row in read_rows(directory / "scores.csv"):
        assert float(row["sgcs"]) == pytest.approx(float(row["validation_sgcs"]), rel=0.2)
    assert all(runs.is_trained(run, SETTINGS["quick"], directory) for run in SETTINGS["quick"].runs)
    assert Bundle.load(directory / "dual-imrunet-24-1-sites").training["paths"]["sites"] == 1
    oracle = directory / Run(ORACLE, 6).name
    with pytest.raises(ValueError, match="lacks the method"):
        load(oracle)
    assert "diagnostic" in invoke_cli(
        "train", "--start-from", oracle, "--out", directory / "x", expect_success=False
    )


def test_paper_scores_equal_those_of_evaluate(quick):
    directory = quick.directory
    name = "dual-imrunet-24-1-sites"
    sample_count = SETTINGS["quick"].test_sample_count
    evaluate_output = invoke_cli(
        "evaluate", "--samples", sample_count, "--codec", directory / name, "--codec", "type1"
    )
    assert (
        parse_table_row(quick.output, name)[::3]
        == parse_table_row(evaluate_output, str(directory / name))[1:3]
    )
    assert (
        parse_table_row(quick.output, "type1")[::3]
        == parse_table_row(evaluate_output, "type1")[1:3]
    )
    (claim,) = read_rows(directory / "claims.csv")
    assert (claim["first"], claim["second"]) == (name, "ubi-imcsinet-26-1-a-subband-1-sites")
    first, second = (
        float(parse_table_row(quick.output, claim[key])[0]) for key in ("first", "second")
    )
    assert float(claim["difference"]) == pytest.approx(first - second, abs=0.0011)


@pytest.mark.soak
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_paper_stops_its_workers_and_resumes(tmp_path, signal_number):
    command = CSILINK, "paper", "--out", tmp_path, "--setting", "quick", "--jobs", "2"
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        # The third run starts once another has ended.
        wait_until((tmp_path / "quick" / SETTINGS["quick"].runs[2].name).exists, 300)
        process.send_signal(signal_number)
        # The pipe closes only when every worker has exited.
        assert b"Traceback" not in process.communicate(timeout=15)[1]
    assert not (tmp_path / "quick/scores.csv").exists()
    assert run_process(*command).stdout.startswith(("2 of 4 runs", "3 of 4 runs"))
    assert len(read_rows(tmp_path / "quick/scores.csv")) == 4


def test_compute_contrasts_pairs_samples_and_selects_layout_on_validation_sites():
    site = np.repeat(np.arange(4), 2)
    base = np.linspace(0.1, 0.8, 8)
    gain = np.repeat([0.01, 0.02, 0.04, 0.05], 2)
    runs_and_scores = [
        (Run(DUAL, 6), 0.5, base + gain),
        (Run(UBI, 26, per_subband=1), 0.6, base),
        (Run(UBI, 26, per_subband=2), 0.5, base + 0.1),
    ]
    results = [
        RunScore(run, validation_sgcs, sgcs, low=0, high=1, shuffled=np.nan)
        for run, validation_sgcs, sgcs in runs_and_scores
    ]
    zero_bit_contrast, contrast = compute_contrasts(results, base - 0.05, site)
    assert (zero_bit_contrast.second, zero_bit_contrast.difference) == (
        "uplink-only",
        pytest.approx(0.08),
    )
    assert contrast.second == "ubi-imcsinet-26-1-a-subband-70-sites"
    # Student's t for four site means, whose standard deviation is 0.018257.
    margin = 3.18245 * 0.018257 / 2
    expected = 0.03 - margin, 0.03, 0.03 + margin, 0.48 / 0.45
    assert (contrast.low, contrast.difference, contrast.high, contrast.ratio) == pytest.approx(
        expected, 1e-2
    )


def test_bce_raises_link_correlation_only_without_timing_offsets(quick):
    lines = [line for line in quick.output.splitlines() if "2D DFT" in line]
    without_offsets, with_offsets = (
        [float(x) for x in re.findall(r"0\.\d+", line)] for line in lines
    )
    assert without_offsets[1] > without_offsets[0] + 0.02
    assert with_offsets[1] < with_offsets[0] - 0.2


def test_parameter_counts_match_table_ii(quick):
    for row in read_rows(quick.directory / "table-2.csv"):
        ratio = int(row["parameters"]) / int(row["paper_parameters"])
        # The table gives Dual-ImRUNet 2,430 more than its NE variant, which is the same network.
        assert ratio == pytest.approx(1, abs=0.06 if row["scheme"] == "dual-imrunet" else 0.05)


def test_bundle_scores_equal_those_of_torch_model(quick, pairs):
    setting = SETTINGS["quick"]
    data = pairs[:33]
    for run in setting.runs[:3]:
        model = runs.build_run_model(run, setting)
        codec = load(quick.directory / run.name)
        load_weights(model, Bundle.load(quick.directory / run.name))
        with torch.no_grad():
            expected = model(run.bits, model.build_examples(data, data)).numpy()
        feedback = codec.feedback(data.h_dl, data.h_ul if run.method != "transnet" else None)
        np.testing.assert_allclose(feedback.sgcs[:, 0], expected, atol=2e-3)


@pytest.mark.parametrize("front_end_class", PAPER_FRONT_ENDS)
def test_front_end_restores_precoder_from_lossless_network(front_end_class, pairs):
    front_end = front_end_class(Cell(carrier_ratio=1))
    w = compute_ideal_precoders(pairs.h_dl[:20])[..., 0]
    state = front_end.sound(pairs.h_dl[:20]) if front_end_class.uses_uplink else {}
    restored = front_end.restore_precoder(front_end.compute_encoder_input(w)["downlink"], state)
    overlap = np.abs(np.vecdot(restored, w))
    assert overlap.min() > 0.9999


def test_full_setting_includes_standard_and_covers_all_claims():
    standard = SETTINGS["standard"]
    full = SETTINGS["full"]
    assert set(standard.runs) < set(full.runs)
    for setting in (standard, full):
        assert max(Counter(run.name for run in setting.runs).values()) == 1
    assert runs.build_run_model(full.runs[0], full).hyperparameters.batch == 64
    available = {replace(run, per_subband=None) for run in full.runs} | {"uplink-only"}
    assert {run for _, *compared in CLAIMS for run in compared} <= available
    assert all(
        run.per_subband in list_elements_per_subband(Cell(), run.bits)
        for run in full.runs
        if run.method == UBI
    )


def test_run_without_timing_offsets_trains_without_them():
    setting = SETTINGS["standard"]
    rng = np.random.default_rng(0)
    models = (
        runs.build_run_model(Run(DUAL, 6, timing_offsets=flag), setting) for flag in (True, False)
    )
    assert [model.draw_scenario(rng).conditions.timing_offset_s for model in models] == [200e-9, 0]


def test_is_trained_rejects_bundle_with_other_hyperparameters(quick):
    setting = replace(SETTINGS["quick"], hyperparameter_overrides={"learning_rate": 0.1})
    with pytest.raises(ValueError, match=r"the recipe of .* must be"):
        runs.is_trained(setting.runs[1], setting, quick.directory)


def test_shift_mismatch_loses_sgcs_only_where_shifts_differ(pairs):
    cell = Cell(carrier_ratio=1)
    assert measure_shift_mismatch(Dataset(pairs.h_dl, pairs.h_dl, cell)) == pytest.approx((0, 1))
    rotated = pairs.h_dl * np.exp(2j * np.pi * np.arange(32) / 4).astype(np.complex64)
    mismatch = measure_shift_mismatch(Dataset(pairs.h_dl, rotated, cell))
    assert mismatch.fraction == 1
    assert mismatch.lossless_sgcs < 0.1
