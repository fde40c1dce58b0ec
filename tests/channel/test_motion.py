import numpy as np
import pytest
from scipy.special import j0

from csilink.channel.cell import Cell
from csilink.channel.impairments import Conditions
from csilink.channel.motion import MovingUsers, moving_users
from csilink.channel.paths import Paths, shipped_paths
from csilink.channel.recording import open_channels
from support import invoke_cli

CELL = Cell(columns=2)


@pytest.mark.parametrize("uplink", [False, True])
@pytest.mark.parametrize("time_s", [2e-3, 5e-3, 9e-3])
def test_channel_autocorrelation_follows_clarkes_model_for_a_ring_of_scatterers(time_s, uplink):
    rng = np.random.default_rng(0)
    shape = (400, 40)
    angles = np.full((*shape, 4), np.pi / 2)
    angles[..., 1::2] = rng.uniform(0, 2 * np.pi, (*shape, 2))
    ring = Paths.scalar(rng.uniform(0, 2e-6, shape), angles, np.ones(shape), np.zeros(400, bool))
    users = MovingUsers.on(ring, CELL, rng)
    first, later = (users.channel(each, 30, uplink=uplink) for each in (0, time_s))
    doppler_hz = 30 / 3.6 * (CELL.uplink_hz if uplink else CELL.downlink_hz) / 299_792_458
    correlation = np.vdot(first, later) / np.vdot(first, first)
    assert correlation == pytest.approx(j0(2 * np.pi * doppler_hz * time_s), abs=0.015)


def test_estimate_channels_keeps_hardware_errors_and_draws_new_noise():
    rng = np.random.default_rng(0)
    conditions = Conditions(uplink_snr_db=30, timing_offset_s=2e-7, calibration_deg=40)
    (users,) = moving_users(shipped_paths("validation"), CELL, 8, rng, conditions)
    first, later = (
        users.estimate_channels(users.compute_true_channels(time_s, 0), rng) for time_s in (0, 1)
    )
    np.testing.assert_array_equal(first.h_dl, later.h_dl)
    change = np.linalg.norm(first.h_ul - later.h_ul) / np.linalg.norm(first.h_ul)
    assert change == pytest.approx((2e-3) ** 0.5, rel=0.2)


@pytest.mark.parametrize("together", [False, True])
def test_moving_users_share_the_bs_heading_only_with_together(together):
    one_path = shipped_paths("validation")[:1].strongest(1, count=1)
    blocks = moving_users(one_path, CELL, 100, np.random.default_rng(0), together=together)
    h = np.concatenate([users.channel(0, 0) for users in blocks])[:, 0, 0]
    assert (np.std(h[:, 1] / h[:, 0]) < 1e-4) == together


def test_generate_pairs_writes_equal_sequences_for_equal_distances(tmp_path):
    def generate_steps(name, *options):
        invoke_cli("generate", "pairs", "--out", tmp_path / name, "--samples", 70, *options)
        recording = open_channels(tmp_path / name, sequences=True)
        return recording.period_s, [
            recording.select_step(n).read_all().h_dl for n in range(recording.steps)
        ]

    period_s, slow = generate_steps(
        "slow.npz", "--speed-kmh", 10, "--period-ms", 20, "--reports", 3
    )
    assert (period_s, np.shape(slow)) == (0.02, (3, 70, 13, 4, 32))
    _, fast = generate_steps("fast.h5", "--speed-kmh", 40, "--reports", 3)
    np.testing.assert_allclose(slow, fast, atol=1e-5 * np.abs(slow).max())
    assert np.linalg.norm(slow[1] - slow[0]) > 0.5 * np.linalg.norm(slow[0])


@pytest.mark.parametrize(
    ("options", "reason"),
    [(["--reports", 5], "needs --speed-kmh"), (["--speed-kmh", 3, "--reports", 9999], "at most")],
)
def test_generate_pairs_rejects_invalid_sequence_options(tmp_path, options, reason):
    assert reason in invoke_cli(
        "generate", "pairs", "--out", tmp_path / "a.npz", *options, expect_success=False
    )
