import runpy
from pathlib import Path

import numpy as np
import pytest

from csilink.channel.cell import PRESETS, Cell
from csilink.channel.layers import singular_vectors
from csilink.channel.motion import PERIOD_S, MovingUsers
from csilink.channel.paths import shipped_paths
from csilink.channel.sgcs import compute_sgcs
from csilink.codecs import load
from csilink.codecs.pursuit.scheme import Pursuit
from csilink.codecs.scheme import Measurement

UPA = PRESETS["panel8x2"]
REFERENCE_DECODER = runpy.run_path(str(Path(__file__).with_name("reference.py")))["Decoder"]
REFERENCE_PERIODS = 5000
"""The reports of the long stream that the slow reference decoder follows."""


@pytest.fixture(scope="module")
def users():
    paths = shipped_paths("validation")
    return MovingUsers.on(paths[~paths.los][::40][:24], UPA, np.random.default_rng(0))


def measure_steady_state(codec, sequence):
    """Return the mean SGCS and the mean bits over the second half of `sequence`."""
    results = [codec.feedback(h) for h in sequence][len(sequence) // 2 :]
    scores = [each.sgcs for each in results]
    bits = [each.lengths for each in results]
    return np.nanmean(scores), np.mean(bits)


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_stream_halves_the_loss_of_a_walking_user_at_every_rank(users, rank):
    codec = load(f"pursuit-{30 * rank}", UPA, rank=rank, threads=1)
    trajectory = [users.channel(report * PERIOD_S, 3) for report in range(12)]
    tracked, independent = (
        measure_steady_state(each, trajectory)[0] for each in (codec.stream(), codec)
    )
    assert 1 - tracked < 0.5 * (1 - independent)


def test_variable_length_stream_saves_bits_at_equal_sgcs(users):
    codec = load("pursuit-q5", UPA, rank=2, threads=1)
    trajectory = [users.channel(report * PERIOD_S, 3) for report in range(10)]
    (tracked, tracked_bits), (independent, independent_bits) = (
        measure_steady_state(each, trajectory) for each in (codec.stream(), codec)
    )
    assert tracked > independent - 1e-3
    assert tracked_bits < 0.6 * independent_bits


@pytest.mark.parametrize("name", ["pursuit-16", "pursuit-48", "pursuit-q3"])
def test_stream_loses_no_sgcs_on_unrelated_channels(users, name):
    codec = load(name, UPA, threads=1)
    unrelated_channels = [
        np.roll(users.channel(report, 30), report, axis=0) for report in range(12)
    ]
    assert (
        measure_steady_state(codec.stream(), unrelated_channels)[0]
        > measure_steady_state(codec, unrelated_channels)[0] - 0.005
    )


def test_independent_report_decodes_alike_from_any_state(users):
    scheme = Pursuit("pursuit-q3", UPA, 2)
    state = initial_state = scheme.start(24)
    for report in range(3):
        h = users.channel(report * PERIOD_S, 3)
        measured = Measurement(h, singular_vectors(h, 2)[0])
        payload = scheme.encode(measured, state)
        state = scheme.decode(payload, state)[1]
    assert not scheme.stands_alone(payload).all()
    independent_payload = scheme.encode(measured, initial_state)
    assert scheme.stands_alone(independent_payload).all()
    np.testing.assert_equal(
        scheme.decode(independent_payload, state), scheme.decode(independent_payload, initial_state)
    )


@pytest.mark.soak
def test_stream_matches_the_reference_and_keeps_its_sgcs_for_100_000_reports():
    """The BS's precoder stays that of an independent decoder, and the SGCS does not drift."""
    cell = Cell(columns=4, polarisations=2)
    stream = load("pursuit-30", cell).stream()
    reference = REFERENCE_DECODER("pursuit-30", cell, rank=1, stream=True)
    paths = shipped_paths("validation")
    user = MovingUsers.on(paths[~paths.los][:1], cell, np.random.default_rng(0))
    scores = []
    differential_count = 0
    for period in range(100_000):
        result = stream.feedback(user.channel(period * PERIOD_S, 3), check=False)
        scores.append(result.sgcs.item())
        if period < REFERENCE_PERIODS:
            expected, _ = reference.decode(np.asarray(result.payload)[0])
            assert (
                compute_sgcs(expected.transpose(1, 2, 0)[None], result.precoder).item() > 1 - 1e-5
            )
            if reference.is_differential:
                differential_count += 1
    assert differential_count > 0.99 * REFERENCE_PERIODS
    assert abs(np.mean(scores[-20_000:]) - np.mean(scores[:20_000])) < 0.005
