"""`diagnose` on valid data and on variant kind of input error."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.arrays import compute_phasor
from csilink.channel.cell import PRESETS, Cell, band
from csilink.channel.dataset import Dataset, Sequences
from csilink.channel.impairments import DEFAULT_CONDITIONS, Conditions, apply_impairments
from csilink.channel.layers import singular_vectors
from csilink.channel.paths import shipped_paths
from csilink.channel.ports import compute_port_indices, parse_port_order
from csilink.channel.recording import Recording
from csilink.channel.synthesis import synthesise
from csilink.diagnosis.links import Diagnosis, diagnose
from layouts import UPA_CELL, reorder_ports
from support import draw_gaussian, invoke_cli

PATHS = shipped_paths("validation")
ARRAYS = [(1, 8, 1), (1, 32, 1), (1, 64, 1), (2, 2, 2), (2, 8, 2), (4, 4, 2), (8, 2, 1), (1, 16, 2)]


def draw_samples(cell, conditions=DEFAULT_CONDITIONS, antennas=(4, 4), seed=0, paths=PATHS):
    return synthesise(paths, cell, 64, np.random.default_rng(seed), conditions, antennas)


@given(
    array=st.sampled_from(ARRAYS),
    subbands=st.sampled_from([1, 4, 13]),
    antennas=st.tuples(st.integers(1, 8), st.integers(1, 4)),
    path_set_count=st.sampled_from([1, 3, len(PATHS)]),
    seed=st.integers(0, 1000),
)
def test_diagnose_never_rejects_valid_samples(array, subbands, antennas, path_set_count, seed):
    cell = Cell(*array, row_spacing=0.8, subband_hz=band(48 * subbands, 15e3, 48))
    impairments = Conditions(0, 20, 200e-9, 0.7, 5, path_power_db=3, diffuse_share=0.3)
    diagnosis = diagnose(
        draw_samples(cell, impairments, antennas, seed, PATHS[seed : seed + path_set_count])
    )
    assert (diagnosis.cause, diagnosis.tdd) == (None, False)


@pytest.mark.parametrize("cell", PRESETS.values())
@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (np.conj, ": the uplink looks conjugated"),
        (lambda h: h[..., ::-1], ": one link's array looks reversed"),
        (lambda h: np.roll(h, 1, axis=0), "out of step: h_dl[i] matches h_ul[i+1]"),
        (lambda h: h[::-1], "out of step, or"),
    ],
)
def test_diagnose_names_uplink_error(cell, corrupt, cause):
    data = draw_samples(cell, replace(DEFAULT_CONDITIONS, uplink_snr_db=0))
    valid = diagnose(data)
    assert (valid.conclusive, valid.cause) == (True, None)
    assert valid.match > 0.85 > 0.3 > valid.chance
    assert cause in diagnose(replace(data, h_ul=corrupt(data.h_ul))).cause


@pytest.mark.parametrize("tool", ["quadriga", "deepmimo"])
def test_diagnose_names_port_order_of_one_link_or_both(tool):
    data = draw_samples(UPA_CELL)
    h_dl, h_ul = (reorder_ports(h, tool, 3) for h in (data.h_dl, data.h_ul))
    for links in ((data.h_dl, h_ul), (h_dl, h_ul), (h_dl, None)):
        assert f"order {tool}" in diagnose(Dataset(*links, UPA_CELL)).cause


@pytest.mark.parametrize(
    ("actual_cell", "cause"),
    [
        (UPA_CELL, "a UPA declared as a ULA"),
        (Cell(columns=16, polarisations=2), "a UPA declared as a ULA"),
        (Cell(carrier_ratio=1), "the carrier ratio looks like 1.00, not 0.954"),
    ],
)
def test_diagnose_names_wrong_cell(actual_cell, cause):
    assert cause in diagnose(replace(draw_samples(actual_cell), cell=Cell())).cause


def test_diagnose_labels_copy_as_tdd_without_rejecting_it(pairs):
    copy = Dataset(pairs.h_dl, 3 * pairs.h_dl[:, :, :2], Cell())[:64]
    for data in (copy, copy[:1], apply_impairments(copy, Conditions(5), np.random.default_rng(0))):
        assert (diagnose(data).tdd, diagnose(data).cause) == (True, None)
    assert not diagnose(
        draw_samples(Cell(carrier_ratio=1), Conditions(), paths=PATHS[PATHS.los])
    ).tdd


def test_diagnose_is_inconclusive_for_noise_or_one_repeated_channel(pairs):
    noise = draw_gaussian(np.random.default_rng(0), 2, 64, 13, 4, 32)
    repeated = pairs.h_dl[[0] * 64], pairs.h_ul[[1] * 64]
    for links in (noise, repeated):
        diagnosis = diagnose(Dataset(*links, Cell()))
        assert (diagnosis.conclusive, diagnosis.cause) == (False, None)


@given(st.sampled_from([(1, 32, 1), (1, 64, 1), (2, 8, 2)]), st.integers(0, 1000))
def test_diagnose_accepts_small_phase_errors_and_one_dead_port(array, seed):
    data = draw_samples(Cell(*array), seed=seed)
    rng = np.random.default_rng(seed)
    error = np.exp(1j * np.radians(15) * rng.normal(size=data.cell.ports))
    links = [h * error for h in (data.h_dl, data.h_ul)]
    for h in links:
        h[..., seed % 32] = 0.01 * np.abs(h[..., 0]) * draw_gaussian(rng, *h.shape[:3])
    diagnosis = diagnose(Dataset(*(h.astype(np.complex64) for h in links), data.cell))
    assert (diagnosis.conclusive, diagnosis.cause) == (True, None)


@pytest.mark.parametrize("array", ARRAYS)
def test_diagnose_names_shuffled_samples_on_any_array(array):
    data = draw_samples(Cell(*array))
    diagnosis = diagnose(replace(data, h_ul=data.h_ul[::-1]))
    assert "out of step" in (
        diagnosis.cause if data.cell.ports > 8 else diagnosis.cause or diagnosis.warning
    )


def test_diagnose_names_swapped_links(pairs):
    assert "uplink look swapped" in diagnose(Dataset(pairs.h_ul, pairs.h_dl, Cell())).cause


def test_diagnose_labels_delayed_copy_but_not_shared_direct_path_as_tdd(pairs):
    rng = np.random.default_rng(0)
    cell = Cell(carrier_ratio=1)
    copy = apply_impairments(Dataset(pairs.h_dl, 1j * pairs.h_dl, cell), DEFAULT_CONDITIONS, rng)
    assert diagnose(copy[:64]).tdd

    direct = cell.compute_steering_vectors(rng.uniform(-1, 1, 64), np.zeros(64))[:, None, None]
    scattered = draw_samples(cell, Conditions())
    rician = (
        3 * direct + h / h.std(axis=(1, 2, 3), keepdims=True)
        for h in (scattered.h_dl, scattered.h_ul)
    )
    assert not diagnose(Dataset(*rician, cell)).tdd
    for seed in range(5):
        assert not diagnose(draw_samples(cell, Conditions(), seed=seed)).tdd


def transform_links(data, transform):
    return Dataset(
        *(transform(h).astype(np.complex64, "C") for h in (data.h_dl, data.h_ul)), data.cell
    )


@pytest.mark.parametrize("cell", [Cell(), UPA_CELL])
@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda h: h / (2 * abs(h).max()) + 0.5 + 0.5j, "got 0.5+0.5j"),
        (lambda h: h / h.std(axis=(1, 2, 3), keepdims=True) / 9 + 0.5, "Subtract that offset"),
        (lambda h: h / h.std(axis=(1, 2, 3), keepdims=True) * 30 + 128 + 128j, "Subtract that"),
        (lambda h: np.fft.ifftshift(h, axes=1), "in FFT order"),
        (lambda h: h[:, np.argsort(np.arange(13).astype(str))], "must be ascending"),
        (lambda h: np.fft.ifft(h, axis=1), "delay taps"),
    ],
)
def test_diagnose_names_offset_or_frequency_error_on_either_link(cell, corrupt, cause):
    data = draw_samples(cell)
    corrupted = transform_links(data, corrupt)
    assert cause in diagnose(replace(corrupted, h_ul=None)).cause
    assert "uplink's" in diagnose(replace(data, h_ul=corrupted.h_ul)).cause
    assert not diagnose(corrupted).tdd


def test_diagnose_names_reversed_uplink_band():
    data = draw_samples(Cell())
    assert "delays mirror" in diagnose(replace(data, h_ul=data.h_ul[:, ::-1].copy())).cause


@pytest.mark.parametrize("spacing", [1, 0.7])
def test_diagnose_warns_of_wrong_column_spacing(spacing):
    data = draw_samples(Cell(column_spacing=spacing))
    assert (diagnose(data).cause, diagnose(data).warning) == (None, None)
    diagnosis = diagnose(replace(data, cell=Cell()))
    assert diagnosis.cause is None
    assert "column_spacing" in diagnosis.warning


def test_diagnose_accepts_ula_in_rich_scattering():
    rng = np.random.default_rng(0)
    cell = Cell()
    hz = np.array(cell.subband_hz)
    directions = np.sin(rng.uniform(-1, 1, (128, 60)))
    band = compute_phasor(-rng.exponential(3e-7, (128, 1, 60)) * hz[:, None])
    h_dl, h_ul = (
        (band * draw_gaussian(rng, 128, 1, 60))
        @ cell.compute_steering_vectors(directions, 0 * directions, uplink=is_uplink)
        for is_uplink in (False, True)
    )
    diagnosis = diagnose(
        transform_links(Dataset(h_dl[:, :, None], h_ul[:, :, None], cell), np.asarray)
    )
    assert (diagnosis.cause, diagnosis.tdd) == (None, False)


@pytest.mark.parametrize("cell", [Cell(), UPA_CELL])
def test_diagnose_does_not_label_stationary_users_as_tdd(cell):
    for seed in range(10):
        users = draw_samples(cell, Conditions(), (2, 2), seed)[np.repeat(np.arange(1 + seed), 16)]
        diagnosis = diagnose(
            apply_impairments(users, Conditions(20, 20), np.random.default_rng(seed))
        )
        assert (diagnosis.cause, diagnosis.tdd) == (None, False)


def test_diagnose_validates_eigenvectors_and_partly_sounded_uplink():
    data = draw_samples(UPA_CELL)
    rng = np.random.default_rng(0)
    vectors = transform_links(
        data,
        lambda h: (
            singular_vectors(h, 1)[0].conj().swapaxes(2, 3)
            * compute_phasor(rng.random((64, 13, 1, 1)))
        ),
    )
    hopping = (np.arange(13) + np.arange(64)[:, None]) % 13 < 6
    for variant in (vectors, replace(data, h_ul=data.h_ul * hopping[..., None, None])):
        diagnosis = diagnose(variant)
        assert diagnosis.conclusive
        assert (diagnosis.cause, diagnosis.warning, diagnosis.tdd) == (None, None, False)
        assert "conjugated" in diagnose(replace(variant, h_ul=variant.h_ul.conj())).cause
        assert diagnose(replace(variant, h_ul=variant.h_dl * (variant.h_ul != 0))).tdd


def test_check_command_locates_error_at_end_of_file(pairs, tmp_path):
    h_ul = pairs.h_ul.copy()
    h_ul[-64:] = h_ul[-64:].conj()
    file = tmp_path / "pairs.npz"
    replace(pairs, h_ul=h_ul).save(file)
    output = invoke_cli("check", file, expect_success=False)
    assert "in samples 236 to 299" in output
    assert "conjugated" in output


@pytest.mark.parametrize("port_order", ["deepmimo", "quadriga"])
@pytest.mark.parametrize("antenna_count", [1, 4])
def test_diagnose_names_actual_port_order_first(port_order, antenna_count):
    data = draw_samples(UPA_CELL, antennas=(antenna_count, antenna_count))
    cause = diagnose(Dataset(reorder_ports(data.h_dl, port_order, 3), None, UPA_CELL)).cause
    assert f"as by the port order {port_order}" in cause


def test_diagnose_names_both_port_orders_where_rows_and_polarisations_fit_equally():
    data = draw_samples(UPA_CELL, antennas=(1, 1))
    port_order = "horizontal polarisation vertical"
    h_dl = data.h_dl[..., np.argsort(compute_port_indices(UPA_CELL, parse_port_order(port_order)))]
    cause = diagnose(Dataset(h_dl, None, UPA_CELL)).cause
    assert f"port order {port_order}" in cause
    assert "port order deepmimo" in cause


@pytest.mark.parametrize("columns", [8, 32])
def test_diagnose_is_inconclusive_without_warning_for_one_user(columns):
    rng = np.random.default_rng(0)
    cell = Cell(columns=columns)
    for _ in range(50):
        delays = compute_phasor(-np.outer(cell.subband_hz, rng.uniform(0, 100e-9, 12)))
        steering = cell.compute_steering_vectors(np.sin(rng.uniform(-1, 1, 12)), np.zeros(12))
        h_dl = (delays * draw_gaussian(rng, 12)) @ steering
        assert diagnose(Dataset(h_dl[None, :, None], None, cell)) == Diagnosis()


def test_diagnose_uses_many_time_steps_of_one_user():
    data = draw_samples(Cell())
    steps = [data[index : index + 1] for index in range(len(data))]
    assert diagnose(Recording.from_data(Sequences(steps))).conclusive
    conjugated = [replace(step, h_ul=step.h_ul.conj()) for step in steps]
    assert diagnose(Recording.from_data(Sequences(conjugated))).cause.startswith(
        "the links match poorly"
    )
