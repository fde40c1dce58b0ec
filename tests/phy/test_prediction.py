"""`predict_channel` gains where the channel is predictable, and loses nothing elsewhere."""

from functools import cache

import numpy as np
import pytest

from csilink.channel.cell import Cell, as_cell
from csilink.channel.impairments import Conditions
from csilink.channel.motion import MovingUsers
from csilink.channel.paths import shipped_paths
from csilink.codecs import load
from csilink.phy.prediction import HISTORY_LENGTH, predict_channel

USER_COUNT = 24
CELL = as_cell("panel8x2")


@cache
def generate_sequence(speed_kmh, cell=CELL, antennas=4):
    """Return `[user, time, subband, ue_antenna, port]`: a full history and three more periods.

    The array is cached, and so is read-only.
    """
    rng = np.random.default_rng(0)
    paths = shipped_paths("validation")
    paths = paths[~paths.los][::50][:USER_COUNT]
    users = MovingUsers.on(paths, cell, rng, Conditions(diffuse_share=0.3), (antennas, antennas))
    h = np.stack(
        [users.channel(5e-3 * step, speed_kmh) for step in range(HISTORY_LENGTH + 3)], axis=1
    )
    h /= np.abs(h).std(axis=(1, 2, 3, 4), keepdims=True)
    h.flags.writeable = False
    return h


def predict_from_history(h, history_length=HISTORY_LENGTH, ahead=1, cell=CELL):
    precoded = h.shape[-1] != cell.ports
    return predict_channel(
        h[:, :HISTORY_LENGTH], np.full(USER_COUNT, history_length), ahead, cell, precoded=precoded
    )


def compute_channel_sgcs(first, second):
    """Return the mean SGCS between the leading right singular vectors of two channels."""
    a, b = (np.linalg.svd(h, full_matrices=False)[2][:, :, 0] for h in (first, second))
    return np.mean(np.abs(np.vecdot(a, b)) ** 2)


@pytest.mark.parametrize(("speed_kmh", "ahead"), [(3, 3), (30, 1), (30, 2), (120, 1)])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_predict_channel_recovers_much_of_the_sgcs_lost_to_delay(speed_kmh, ahead, noise):
    h = generate_sequence(speed_kmh)
    estimated = h + np.random.default_rng(0).normal(0, noise, (*h.shape, 2)) @ [1, 1j]
    true = h[:, HISTORY_LENGTH - 1 + ahead]
    sgcs_loss = 1 - compute_channel_sgcs(predict_from_history(estimated, ahead=ahead), true)
    assert sgcs_loss < 0.6 * (1 - compute_channel_sgcs(estimated[:, HISTORY_LENGTH - 1], true))


@pytest.mark.parametrize("history_length", range(1, HISTORY_LENGTH))
def test_predict_channel_loses_no_sgcs_with_a_short_history(history_length):
    h = generate_sequence(60).copy()
    h[:, : HISTORY_LENGTH - history_length] = np.nan
    assert compute_channel_sgcs(
        predict_from_history(h, history_length), h[:, HISTORY_LENGTH]
    ) >= compute_channel_sgcs(h[:, HISTORY_LENGTH - 1], h[:, HISTORY_LENGTH])


@pytest.mark.parametrize("steps_since_jump", range(1, HISTORY_LENGTH))
def test_predict_channel_loses_no_sgcs_after_a_channel_jump(steps_since_jump):
    h = generate_sequence(30).copy()
    h[:, : HISTORY_LENGTH - steps_since_jump] = np.roll(
        h[:, : HISTORY_LENGTH - steps_since_jump], 1, axis=0
    )
    unpredicted_sgcs = compute_channel_sgcs(h[:, HISTORY_LENGTH - 1], h[:, HISTORY_LENGTH])
    assert (
        compute_channel_sgcs(predict_from_history(h), h[:, HISTORY_LENGTH])
        > unpredicted_sgcs - 0.005
    )


def test_predict_channel_returns_the_newest_of_unrelated_channels():
    h = generate_sequence(0).copy()
    for time in range(HISTORY_LENGTH):
        h[:, time] = np.roll(h[:, time], time, axis=0)
    np.testing.assert_array_equal(predict_from_history(h), h[:, HISTORY_LENGTH - 1])


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_predict_channel_is_invariant_to_scale_and_batch(scale):
    h = generate_sequence(30)
    single_result = predict_channel(
        h[5:6, :HISTORY_LENGTH] * scale, np.array([HISTORY_LENGTH]), 1, CELL
    )
    np.testing.assert_allclose(single_result[0] / scale, predict_from_history(h)[5], atol=0.02)


@pytest.mark.parametrize("invalid_value", [0, np.nan, np.inf])
def test_predict_channel_is_finite_after_an_invalid_measurement(invalid_value):
    h = generate_sequence(30).copy()
    h[:, 4] = invalid_value
    assert np.isfinite(predict_from_history(h)).all()


@pytest.mark.parametrize(
    ("cell", "antennas", "ports"), [(Cell(columns=2, subband_hz=(0,)), 1, 2), (CELL, 2, 12)]
)
def test_predict_channel_gains_on_tiny_cells_and_precoded_ports(cell, antennas, ports):
    h = generate_sequence(30, cell, antennas)[..., :ports]
    true = h[:, HISTORY_LENGTH]
    assert compute_channel_sgcs(predict_from_history(h, cell=cell), true) > compute_channel_sgcs(
        h[:, HISTORY_LENGTH - 1], true
    )


@pytest.mark.parametrize(
    ("speed_kmh", "keeps_uplink", "min_gain"), [(3, False, -0.003), (30, True, 0.05)]
)
def test_rel17_prediction_gains_with_constant_csi_rs_and_loses_nothing_otherwise(
    speed_kmh, keeps_uplink, min_gain
):
    rng = np.random.default_rng(0)
    users = MovingUsers.on(shipped_paths("validation")[::120], Cell(), rng)
    steps = [
        users.estimate_channels(users.compute_true_channels(5e-3 * step, speed_kmh), rng)
        for step in range(15)
    ]
    scores = []
    for ahead in (0, 1):
        stream = load("fetype2-p8-pc3", Cell()).stream(ahead=ahead)
        results = [
            stream.feedback(step_data.h_dl, (steps[0] if keeps_uplink else step_data).h_ul)
            for step_data in steps
        ]
        scored_steps = zip(results[HISTORY_LENGTH:-1], steps[HISTORY_LENGTH + 1 :], strict=True)
        scores.append(
            np.mean(
                [
                    compute_channel_sgcs(result.precoder.conj().swapaxes(2, 3), next_step.h_dl)
                    for result, next_step in scored_steps
                ]
            )
        )
    assert scores[1] - scores[0] > min_gain
