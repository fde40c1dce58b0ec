"""`RunningCheck.validate_call`: which calls it rejects, warns of and labels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from warnings import catch_warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csilink.arrays import compute_phasor, split_into_chunks
from csilink.channel.cell import Cell, band
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import DEFAULT_CONDITIONS, apply_impairments
from csilink.channel.paths import shipped_paths
from csilink.channel.synthesis import synthesise
from csilink.codecs import load
from csilink.diagnosis.links import diagnose
from csilink.diagnosis.running import CheckWarning, RunningCheck
from layouts import UPA_CELL, reorder_ports
from support import draw_gaussian

pytestmark = pytest.mark.filterwarnings("error::csilink.diagnosis.running.CheckWarning")
DOCUMENTED_PERIOD = 32_768


@pytest.fixture(scope="module")
def datasets():
    paths = shipped_paths("validation")
    rng = np.random.default_rng(0)
    return {cell: synthesise(paths, cell, 512, rng) for cell in (Cell(), UPA_CELL)}


def send_batches(validator, h_dl, h_ul, batch_size, check=True):
    """Return each call's TDD label."""
    return [
        validator.validate_call(h_dl[chunk], None if h_ul is None else h_ul[chunk], check=check)
        for chunk in split_into_chunks(len(h_dl), batch_size)
    ]


def list_warning_calls(validator, data, call_count):
    """Send `data` `call_count` times, and return the indices of the calls that warn."""
    indices = []
    for index in range(call_count):
        with catch_warnings(record=True, action="always") as warnings:
            validator.validate_call(data.h_dl, data.h_ul, check=True)
        if warnings:
            indices.append(index)
    return indices


def add_random_port_phases(data):
    port_phasors = compute_phasor(np.random.default_rng(0).random(data.cell.ports))
    return replace(data, h_dl=data.h_dl * port_phasors, h_ul=data.h_ul * port_phasors)


def scale_to_unit_interval(h):
    return h / (2 * abs(h).max(axis=(1, 2, 3), keepdims=True)) + 0.5 + 0.5j


INPUT_ERRORS = pytest.mark.parametrize(
    ("cell", "corrupt", "cause"),
    [
        (Cell(), lambda dl, ul: (dl, ul.conj()), "conjugated"),
        (Cell(), lambda dl, ul: (ul, dl), "swapped"),
        (Cell(), lambda dl, ul: (dl, np.roll(ul, 1, axis=0)), "out of step"),
        (Cell(), lambda dl, ul: (np.fft.ifftshift(dl, axes=1), None), "FFT order"),
        (Cell(), lambda dl, ul: (scale_to_unit_interval(dl), None), "offset"),
        (UPA_CELL, lambda dl, ul: (dl, reorder_ports(ul, "deepmimo", 3)), "order deepmimo"),
        (UPA_CELL, lambda dl, ul: (reorder_ports(dl, "deepmimo", 3), None), "order deepmimo"),
    ],
)


@INPUT_ERRORS
def test_validate_call_rejects_second_data_set_in_its_first_large_call(
    datasets, cell, corrupt, cause
):
    data = datasets[cell]
    h_dl, h_ul = corrupt(data.h_dl[128:256], data.h_ul[128:256])
    valid_links = data.h_dl[:128], None if h_ul is None else data.h_ul[:128]
    validator = RunningCheck(cell)
    for _ in range(8):  # The next window is then due in about 1,000 samples.
        validator.validate_call(*valid_links, check=True)
    for _ in range(2):
        with pytest.raises(ValueError, match=cause):
            validator.validate_call(h_dl, h_ul, check=True)
    assert not validator.validate_call(*valid_links, check=True)


@INPUT_ERRORS
@pytest.mark.parametrize("batch_size", [1, 20, 128])
def test_validate_call_rejects_later_input_error_and_accepts_corrected_input(
    datasets, batch_size, cell, corrupt, cause
):
    data = datasets[cell]
    validator = RunningCheck(cell)
    h_dl, h_ul = corrupt(data.h_dl, data.h_ul)
    valid_links = data.h_dl[:128], None if h_ul is None else data.h_ul[:128]
    assert not any(send_batches(validator, *valid_links, batch_size))
    # A window that holds both kinds of samples may warn before the next one is rejected.
    with catch_warnings(action="ignore"), pytest.raises(ValueError, match=f"{cause}.*check=False"):
        send_batches(validator, h_dl, h_ul, batch_size)
    assert not any(send_batches(validator, *valid_links, batch_size))


@pytest.mark.parametrize("sample_count", [24, 64, 300])
def test_validate_call_rejects_first_call_like_diagnose_on_every_retry(datasets, sample_count):
    data = datasets[Cell()][:sample_count]
    h_ul = np.concatenate([data.h_ul[:64].conj(), data.h_ul[64:]])
    cause = diagnose(replace(data, h_ul=h_ul)).cause
    validator = RunningCheck(data.cell)
    for _ in range(2):
        with pytest.raises(ValueError, match="conjugated") as error:
            validator.validate_call(data.h_dl, h_ul, check=True)
        assert cause in str(error.value)


def test_validate_call_validates_at_documented_sample_counts(datasets):
    data = add_random_port_phases(datasets[Cell()][:64])
    indices = list_warning_calls(RunningCheck(data.cell), replace(data, h_ul=None), 1400)
    assert indices[:8] == [0, 1, 2, 3, 8, 25, 90, 347]
    assert (64 * np.diff(indices[7:])).tolist() == [DOCUMENTED_PERIOD] * 2


def test_validate_call_finds_a_late_error_in_single_samples_within_documented_calls(datasets):
    data = datasets[Cell()]
    validator = RunningCheck(data.cell)
    for _ in range(12):
        send_batches(validator, data.h_dl, data.h_ul, 1)
    h_dl, h_ul = (np.concatenate([h] * 5)[: 2048 + 128] for h in (data.h_dl, data.h_ul))
    with pytest.raises(ValueError, match="conjugate"):
        send_batches(validator, h_dl, h_ul.conj(), 1)


def test_validate_call_without_check_does_not_advance_schedule(datasets):
    data = datasets[Cell()][:64]
    validator = RunningCheck(data.cell)
    for _ in range(20):
        validator.validate_call(data.h_dl, data.h_ul.conj(), check=False)
    assert list_warning_calls(validator, add_random_port_phases(data), 9) == [0, 1, 2, 3, 8]


def test_validate_call_counts_samples_of_all_threads(datasets):
    data = add_random_port_phases(datasets[Cell()][:64])
    validator = RunningCheck(data.cell)
    with catch_warnings(record=True, action="always") as warnings, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: validator.validate_call(data.h_dl, None, check=True), range(26)))
    assert len(warnings) == 6


def test_validate_call_accepts_valid_call_after_invalid_calls_in_same_window(datasets):
    for chunk in split_into_chunks(512, 64):
        data = datasets[Cell()][chunk]
        validator = RunningCheck(data.cell)
        validator.validate_call(data.h_dl[:1], data.h_ul[:1], check=True)
        validator.validate_call(data.h_dl[1:60], data.h_ul[1:60].conj(), check=True)
        assert not validator.validate_call(data.h_dl[60:], data.h_ul[60:], check=True)


def test_validate_call_validates_small_calls_that_reuse_one_buffer(datasets):
    data = datasets[Cell()]
    validator = RunningCheck(data.cell)
    h_dl, h_ul = np.empty((2, 1, 13, 4, 32), np.complex64)

    def send_conjugated_uplinks():
        for index in range(128):
            h_dl[0] = data.h_dl[index]
            h_ul[0] = data.h_ul[index].conj()
            validator.validate_call(h_dl, h_ul, check=True)

    with catch_warnings(action="ignore"), pytest.raises(ValueError, match="conjugated"):
        send_conjugated_uplinks()


@pytest.mark.parametrize("cell", [Cell(), UPA_CELL])
def test_validate_call_labels_each_call_by_its_samples_without_check(datasets, cell):
    data = datasets[cell][:200]
    noisy_copy = apply_impairments(
        replace(data, h_ul=data.h_dl), DEFAULT_CONDITIONS, np.random.default_rng(0)
    )
    validator = RunningCheck(cell)
    for chunk in split_into_chunks(50, 1):
        for h_dl, h_ul in (
            (noisy_copy.h_dl, noisy_copy.h_ul),
            (data.h_dl[chunk], 2 * data.h_dl[chunk]),
        ):
            assert validator.validate_call(h_dl, h_ul, check=False)
            assert not validator.validate_call(data.h_dl[chunk], data.h_ul[chunk], check=False)
    labels = send_batches(validator, noisy_copy.h_dl, noisy_copy.h_ul, 1, check=False)
    assert np.mean(labels) > 0.9


def test_validate_call_does_not_label_repeated_fdd_sample_as_tdd():
    cell = Cell(carrier_ratio=1)
    data = synthesise(shipped_paths("validation"), cell, 60, np.random.default_rng(0))
    repeated = data[np.repeat(np.arange(60), 20)]
    assert not any(send_batches(RunningCheck(cell), repeated.h_dl, repeated.h_ul, 1, check=False))


def test_library_and_client_reject_label_and_warn(link, pairs):
    data = pairs[:70]
    h_dl, h_ul = data.h_dl.copy(), data.h_ul.copy()
    uncalibrated = add_random_port_phases(data)
    for codec in (load("uplink-only"), link.codec("uplink-only", Cell())):
        assert not codec.feedback(h_dl, h_ul).tdd
        assert codec.feedback(h_dl, h_ul.conj(), check=False).sgcs.mean() < 0.2
        with pytest.raises(ValueError, match="conjugated"):
            codec.report(h_dl, codec.sound(h_ul.conj()))
        assert codec.report(h_dl, codec.sound(h_dl)).tdd
        with pytest.warns(CheckWarning, match="csilink calibrate"):
            codec.feedback(uncalibrated.h_dl, uncalibrated.h_ul)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=60)
@given(
    array=st.sampled_from([(1, 1, 1), (1, 1, 2), (1, 2, 1), (4, 1, 1), (2, 2, 2), (1, 32, 1)]),
    subband_count=st.sampled_from([1, 2, 3, 5, 19]),
    antenna_counts=st.tuples(st.integers(1, 8), st.integers(1, 8)),
    sample_count=st.sampled_from([1, 2, 9, 70, 130]),
    scale=st.sampled_from([1e-30, 1, 1e30]),
    invalid_value=st.sampled_from([0, np.nan, np.inf]),
)
def test_validate_call_accepts_noise_of_any_shape_and_scale_with_invalid_samples(
    array, subband_count, antenna_counts, sample_count, scale, invalid_value
):
    cell = Cell(*array, subband_hz=band(subband_count, 720e3, 1))
    rng = np.random.default_rng(sample_count)
    h_dl, h_ul = (
        np.complex64(scale) * draw_gaussian(rng, sample_count, subband_count, count, cell.ports)
        for count in antenna_counts
    )
    h_dl[1::5] = h_ul[2::7] = h_ul[3::7, 0] = invalid_value
    with catch_warnings(action="ignore", category=CheckWarning):
        for batch_size in (sample_count, 1):
            assert not any(send_batches(RunningCheck(cell), h_dl, h_ul, batch_size))
    diagnosis = diagnose(Dataset(h_dl, h_ul, cell))
    assert diagnosis.cause is None
    assert not diagnosis.tdd
