import tracemalloc

import numpy as np
import pytest

from csilink.channel.cell import Cell
from csilink.channel.impairments import Conditions
from csilink.channel.motion import moving_users
from csilink.channel.paths import shipped_paths
from csilink.channel.recording import open_channels
from csilink.channel.synthesis import synthesise
from csilink.lab.datasets.synthetic_files import ChannelFileWriter

CELL = Cell(columns=4)
CONDITIONS = Conditions(
    uplink_snr_db=10, downlink_snr_db=15, timing_offset_s=1e-7, calibration_db=1, calibration_deg=9
)


@pytest.fixture(scope="module")
def writer():
    paths = shipped_paths("test")[::50].strongest(30, count=4)
    return ChannelFileWriter(paths, CELL, CONDITIONS, ue_antennas=4, seed=3)


def assert_datasets_equal(actual, expected):
    for name in ("h_dl", "h_ul", "los", "site"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".mat"])
def test_write_samples_saves_what_synthesise_returns(writer, tmp_path, suffix):
    path = tmp_path / f"samples{suffix}"
    writer.write_samples(path, 600)
    expected = synthesise(writer.paths, CELL, 600, np.random.default_rng(3), CONDITIONS)
    assert_datasets_equal(open_channels(path).read_all(), expected)
    assert list(tmp_path.iterdir()) == [path]


def test_write_sequences_saves_every_block_of_users_at_every_step(writer, tmp_path):
    writer.write_sequences(tmp_path / "a.h5", 70, step_count=3, period_s=0.01, speed_kmh=30)
    recording = open_channels(tmp_path / "a.h5", sequences=True)
    rng = np.random.default_rng(3)
    blocks = moving_users(writer.paths, CELL, 70, rng, CONDITIONS)
    for rows, users in zip([slice(64), slice(64, 70)], blocks, strict=True):
        for step in range(3):
            expected = users.estimate_channels(users.compute_true_channels(step * 0.01, 30), rng)
            assert_datasets_equal(recording.select_step(step).read_all()[rows], expected)


@pytest.mark.parametrize("is_moving", [False, True])
def test_peak_memory_is_far_below_the_size_of_the_file(writer, tmp_path, is_moving):
    path = tmp_path / "a.npz"
    tracemalloc.start()
    try:
        if is_moving:
            writer.write_sequences(path, 64, step_count=125, period_s=0.01, speed_kmh=30)
        else:
            writer.write_samples(path, 8000)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 4
