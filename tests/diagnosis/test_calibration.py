"""`calibrate` and its command, on arrays with random port phases."""

from dataclasses import replace

import numpy as np
import pytest

from csilink.arrays import compute_phasor
from csilink.channel.cell import PRESETS, Cell, read_cell
from csilink.channel.dataset import Dataset
from csilink.channel.paths import shipped_paths
from csilink.channel.port_phases import remove_port_phases
from csilink.channel.synthesis import synthesise
from csilink.codecs import load
from csilink.diagnosis.calibration import calibrate
from csilink.diagnosis.links import diagnose
from csilink.diagnosis.running import CheckWarning
from layouts import UPA_CELL
from support import draw_gaussian, invoke_cli

PATHS = shipped_paths("validation")


def draw_uncalibrated(cell, seed=0):
    """Return calibrated samples, the same with random port phases, and those phases' phasors."""
    rng = np.random.default_rng(seed)
    clean = synthesise(PATHS, cell, 200, rng)
    port_phasors = compute_phasor(rng.random(cell.ports))
    return (
        clean,
        replace(clean, h_dl=clean.h_dl * port_phasors, h_ul=clean.h_ul * port_phasors),
        port_phasors,
    )


def compute_mean_sgcs(name, data, cell):
    return load(name, cell=cell).feedback(data.h_dl, data.h_ul).sgcs.mean()


@pytest.mark.parametrize("cell", [Cell(), UPA_CELL, PRESETS["tr38843-16"], Cell(rows=8, columns=1)])
def test_calibrate_without_uplink_finds_phases_up_to_ramp(cell):
    _, data, port_phasors = draw_uncalibrated(cell)
    residual = remove_port_phases(port_phasors, calibrate(replace(data, h_ul=None)).cell)
    beams = np.fft.fft2(residual.reshape(-1, cell.columns, cell.rows), (512, 128))
    assert (abs(beams).max(axis=(1, 2)) / (cell.rows * cell.columns)).min() > 0.998


@pytest.mark.parametrize(
    ("name", "cell", "max_sgcs_loss"),
    [("etype2-pc1", Cell(), 0.005), ("etype2-pc1", UPA_CELL, 0.005), ("uplink-only", Cell(), 0.01)],
)
def test_calibrate_restores_sgcs_of_calibrated_array(name, cell, max_sgcs_loss):
    clean, data, _ = draw_uncalibrated(cell)
    diagnosis = diagnose(data)
    assert diagnosis.cause is None
    assert "csilink calibrate" in diagnosis.warning
    calibrated = calibrate(data).cell
    assert diagnose(replace(data, cell=calibrated)).warning is None
    assert (
        compute_mean_sgcs(name, data, calibrated)
        > compute_mean_sgcs(name, clean, cell) - max_sgcs_loss
    )


def test_calibrate_finds_small_phases_for_calibrated_array():
    clean = draw_uncalibrated(Cell())[0]
    for data in (clean, replace(clean, h_ul=None)):
        assert np.abs(calibrate(data).cell.port_phase_deg).max() < 10


def test_calibrate_command_writes_cell_unless_input_is_rejected(tmp_path):
    file = tmp_path / "measured.npz"
    cell = tmp_path / "cell.json"
    _, data, _ = draw_uncalibrated(UPA_CELL)
    data.save(file)
    assert "csilink calibrate" in invoke_cli("check", file)
    invoke_cli("calibrate", file, "--out", cell)
    assert read_cell(cell).calibrated == UPA_CELL
    assert "No input error found" in invoke_cli("check", file, "--cell", cell)
    assert "exists" in invoke_cli("calibrate", file, "--out", cell, expect_success=False)

    replace(data, h_ul=data.h_ul[::-1]).save(file)
    assert "out of step" in invoke_cli(
        "calibrate", file, "--out", tmp_path / "no.json", expect_success=False
    )
    assert not (tmp_path / "no.json").exists()


def test_calibrate_rejects_input_error_unless_check_is_false():
    clean, _, _ = draw_uncalibrated(Cell())
    conjugated = replace(clean, h_ul=clean.h_ul.conj())[:64]
    with pytest.raises(ValueError, match="conjugated"):
        calibrate(conjugated)
    assert calibrate(conjugated, check=False).distinct_count > 32


@pytest.mark.parametrize("message", ["at least 10 distinct samples, got 3", "channels are noise"])
def test_calibrate_and_its_command_give_same_warning(message, tmp_path):
    data = draw_uncalibrated(Cell())[1][:3]
    if "noise" in message:
        data = Dataset(draw_gaussian(np.random.default_rng(0), 64, 13, 4, 32), None, Cell())
    with pytest.warns(CheckWarning, match=message):
        calibrate(data)
    data.save(tmp_path / "data.npz")
    assert message in invoke_cli(
        "calibrate", tmp_path / "data.npz", "--out", tmp_path / "cell.json"
    )


@pytest.mark.parametrize("cell", [Cell(), Cell(columns=16, polarisations=2)])
def test_diagnose_names_ramp_of_calibration_without_uplink(cell):
    _, data, _ = draw_uncalibrated(cell)
    data = data[:64]
    diagnosis = diagnose(replace(data, cell=calibrate(replace(data, h_ul=None)).cell))
    assert diagnosis.cause is None
    assert "phase ramp" in diagnosis.warning
    assert "carrier ratio" not in diagnosis.warning


def test_diagnose_names_wrong_carrier_ratio_of_calibrated_cell():
    _, data, port_phasors = draw_uncalibrated(Cell(carrier_ratio=1))
    cell = Cell(port_phase_deg=tuple(np.angle(port_phasors, deg=True)))
    assert "carrier ratio looks like 1.00" in diagnose(replace(data[:64], cell=cell)).cause
