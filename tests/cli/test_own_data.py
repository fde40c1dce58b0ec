"""The commands on a user's own files."""

from dataclasses import replace

import numpy as np
import pytest

from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.channel.paths import shipped_paths
from csilink.channel.synthesis import synthesise
from csilink.codecs.catalog import Catalog
from csilink.codecs.learned.bundle import Bundle
from support import invoke_cli, parse_table_row


def test_check_prints_the_shape_cell_invalid_samples_and_result(tmp_path, pairs):
    h_dl = pairs.h_dl.copy()
    h_dl[[5, 9]] = 0
    replace(pairs, h_dl=h_dl).save(tmp_path / "mine.h5")
    output = invoke_cli("check", tmp_path / "mine.h5")
    for expected_text in (
        "300 samples",
        "[300, 13, 4, 32]",
        "ula32",
        "2 downlink zero",
        "Match:    0.9",
        "No input error",
    ):
        assert expected_text in output


@pytest.mark.parametrize("command", ["check", "send", "evaluate", "train"])
def test_every_command_stops_at_an_input_error(tmp_path, pairs, addresses, command):
    arguments = {"send": addresses, "train": ["--out", tmp_path / "run"]}.get(command, [])
    for links, cause in (
        ((pairs.h_dl, pairs.h_ul.conj()), "looks conjugated"),
        ((pairs.h_dl[1:], pairs.h_ul[:-1]), "out of step"),
        ((pairs.h_dl, pairs.h_ul.swapaxes(2, 3)), "look swapped"),
        ((0 * pairs.h_dl, pairs.h_ul), "no sample is valid: 300 downlink zero"),
    ):
        Dataset(*links, Cell()).save(tmp_path / "bad.npz")
        output = invoke_cli(command, tmp_path / "bad.npz", *arguments, expect_success=False)
        assert cause in output
        assert "SGCS" not in output


def test_commands_label_scores_as_tdd_for_a_copied_uplink(tmp_path, pairs, addresses):
    file = tmp_path / "tdd.npz"
    Dataset(pairs.h_dl, pairs.h_dl, Cell(carrier_ratio=1)).save(file)
    assert "TDD: the uplink is a copy" in invoke_cli("check", file)
    assert "SGCS (TDD)" in invoke_cli("evaluate", file, "--codec", "pathcode-6")
    assert "SGCS (TDD)" in invoke_cli("send", file, "--out", tmp_path / "out.npz", *addresses)
    assert np.load(tmp_path / "out.npz")["tdd"]


def test_send_and_evaluate_agree_on_a_file_without_uplink(tmp_path, pairs, addresses):
    file = tmp_path / "downlink.npy"
    np.save(file, pairs.h_dl[:30])
    output = invoke_cli("evaluate", file)
    names = [
        name
        for name in Catalog().list_compatible_names(Cell(), uplink=False)
        if f"\n{name} " in output
    ]
    assert len(names) >= 8
    assert "\npathcode" not in output
    assert "it needs the uplink" in output
    for name in names:
        assert (
            parse_table_row(invoke_cli("send", file, "--codec", name, *addresses), name)[:2]
            == parse_table_row(output, name)[:2]
        )
    assert "need no uplink: type1" in invoke_cli("send", file, *addresses, expect_success=False)


def test_train_fine_tunes_on_a_file_for_another_array(tmp_path):
    cell = Cell(columns=16)
    rng = np.random.default_rng(0)
    synthesise(shipped_paths("validation"), cell, 600, rng).save(tmp_path / "mine.mat")
    options = "--start-from", "pathcode-12", "--out", tmp_path / "bundles/mine"
    options += "--samples=256", "--set=batch=64", "--threads=1"
    assert "using 600 of 600" in invoke_cli("train", tmp_path / "mine.mat", *options)
    record = Bundle.load(tmp_path / "bundles/mine").training
    assert (record["paths"]["sites"], record["validation_paths"]["sites"]) == (13, 2)
    assert record["validation_sgcs"]["12"] > 0.85
    assert Catalog(tmp_path / "bundles").get_codec("mine", cell, 1).bits == 12


def test_evaluate_asks_for_a_period_that_the_file_lacks(tmp_path, pairs):
    path = tmp_path / "steps.npy"
    np.save(path, np.stack([pairs.h_dl[:2]] * 4))
    command = "evaluate", path, "--stream", "--codec=type1"
    symbols = "--layout=symbol sample subband ue_antenna bs_antenna"
    assert "Give --period-ms" in invoke_cli(*command, symbols, expect_success=False)
    output = invoke_cli(*command, symbols, "--period-ms=0.5")
    assert "every 0.5 ms" in output
    assert "--period-ms" not in output
    assert "Give theirs with --period-ms" in invoke_cli(*command, "--layout=sequences")


def test_commands_reject_an_snr_for_eigenvectors(tmp_path, pairs):
    path = tmp_path / "eigenvectors.npy"
    np.save(path, pairs.h_dl[:2, :, 0])
    output = invoke_cli(
        "evaluate", path, "--layout=eigenvectors", "--snr-db=10", expect_success=False
    )
    assert "eigenvectors do not tell" in output
