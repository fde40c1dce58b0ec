"""Tests that a stream's UE and BS stay synchronised, or that the BS flags the report as lost."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.channel.checks import Status
from csilink.channel.layers import singular_vectors
from csilink.channel.sgcs import compute_sgcs
from csilink.codecs import load
from support import assert_feedback_equal, generate_trajectory

LOST = Status.REPORT_LOST
USERS = 6


@pytest.fixture(scope="module")
def codec():
    return load("pursuit-30", "panel8x2")


@pytest.fixture(scope="module")
def channels():
    return [each.h_dl for each in generate_trajectory(USERS, 12)]


@pytest.mark.parametrize("rank", [1, 2, "auto"])
def test_stream_raises_sgcs_and_decodes_from_the_raw_payload(rank):
    codec = load("pursuit-48", "panel8x2", rank=rank)
    periods = generate_trajectory(40, 8)
    loopback, ue, bs = codec.stream(), codec.stream(), codec.stream()
    for data in periods:
        result = loopback.feedback(data.h_dl, snr_db=0)
        payload = ue.encode(data.h_dl, snr_db=0)
        np.testing.assert_array_equal(ue.lengths(payload), result.lengths)
        raw_payload = np.frombuffer(payload.tobytes(), np.uint8).reshape(payload.shape)
        precoder = bs.decode(raw_payload, sequence_number=payload.sequence_number)
        np.testing.assert_array_equal(precoder, result.precoder)
    independent = codec.feedback(data.h_dl, snr_db=0)
    assert np.nanmean(1 - result.sgcs) < 0.7 * np.nanmean(1 - independent.sgcs)


@pytest.mark.parametrize("name", ["etype2-pc4", "pathcode-30", "fetype2-p16-pc2"])
def test_stream_of_a_stateless_codec_equals_independent_reports(name):
    codec = load(name, "panel8x2")
    stream = codec.stream()
    for data in generate_trajectory(USERS, 3):
        assert_feedback_equal(
            stream.feedback(data.h_dl, data.h_ul), codec.feedback(data.h_dl, data.h_ul)
        )


def test_ahead_raises_sgcs_in_the_next_period():
    codec = load("etype2-pc6", "panel8x2")
    periods = generate_trajectory(20, 12, speed_kmh=60)
    scores = []
    for stream in (codec.stream(), codec.stream(ahead=1)):
        *_, last = (stream.feedback(data.h_dl) for data in periods[:-1])
        scores.append(compute_sgcs(singular_vectors(periods[-1].h_dl, 1)[0], last.precoder).mean())
    assert scores[1] > scores[0] + 0.05


def test_feedback_keeps_the_last_precoder_and_recovers_at_the_next_report(codec, channels):
    stream = codec.stream()
    lost = np.arange(USERS) % 2 == 0
    *_, before = map(stream.feedback, channels[:3])
    during = stream.feedback(channels[3], lost=lost)
    after = stream.feedback(channels[4])
    np.testing.assert_array_equal(during.status, np.where(lost, LOST, Status.OK))
    np.testing.assert_array_equal(during.precoder[lost], before.precoder[lost])
    assert after.ok.all()
    np.testing.assert_array_equal(
        after.precoder[lost], codec.stream().feedback(channels[4]).precoder[lost]
    )


EVENTS = ["sent"] * 4 + ["some lost", "dropped", "replayed", "restart", "new UE", "new BS"]


@given(st.lists(st.sampled_from(EVENTS), min_size=12, max_size=12), st.integers(0, 2**32))
def test_decode_matches_reference_or_sets_report_lost(codec, channels, events, seed):
    rng = np.random.default_rng(seed)
    sent = []
    ue, bs, lossless_bs = codec.stream(), codec.stream(), codec.stream()
    expected = np.zeros((USERS, 13, 32, 1), np.complex64)
    for h, event in zip(channels, events, strict=True):
        mask = rng.random(USERS) < 0.5
        if event == "restart":
            ue.restart(mask)
        if event == "new UE":
            ue = codec.stream()
        if event == "new BS":
            bs = codec.stream()
            expected = np.zeros_like(expected)
        payload = ue.encode(h)
        sent.append((payload, lossless_bs.decode(payload)))
        assert not lossless_bs.status.any()
        if event == "dropped":
            continue
        payload, intended = sent[rng.integers(len(sent)) if event == "replayed" else -1]
        precoder = bs.decode(
            pickle.loads(pickle.dumps(payload)), lost=mask & (event == "some lost")
        )
        assert set(bs.status) <= {0, LOST}
        expected[bs.status == 0] = intended[bs.status == 0]
        np.testing.assert_array_equal(precoder, expected)
    ue.restart()
    bs.decode(ue.encode(channels[0]))
    assert not bs.status.any()


def test_decode_flags_differential_reports_after_a_loss_until_the_ue_restarts(codec, channels):
    ue = codec.stream()
    bs = codec.stream()
    lost = np.arange(USERS) == 2
    bs.decode(ue.encode(channels[0]))
    damaged = ue.encode(channels[0])
    damaged[lost] = 255
    bs.decode(damaged, lost=lost)
    bs.decode(ue.encode(channels[0]))
    np.testing.assert_array_equal(bs.status, np.where(lost, LOST, Status.OK))
    ue.restart(lost)
    bs.decode(ue.encode(channels[0]))
    assert not bs.status.any()


def test_invalid_sample_affects_only_its_own_report(codec, channels):
    stream = codec.stream(ahead=1)
    invalid = channels[1].copy()
    invalid[3, 0, 0, 0] = np.nan
    _, during, after = map(stream.feedback, (channels[0], invalid, channels[2]))
    assert np.flatnonzero(during.status).tolist() == [3]
    assert after.ok.all()
    ue, bs = codec.stream(), codec.stream()
    bs.decode(np.asarray(ue.encode(channels[0])), sequence_number=0)
    with pytest.raises(ValueError, match="sample 3 is invalid"):
        ue.encode(invalid)
    precoder = bs.decode(np.asarray(ue.encode(channels[2])), sequence_number=1)
    np.testing.assert_array_equal(precoder, codec.stream().feedback(channels[2]).precoder)


def test_decode_rejects_a_differential_report_outside_its_stream(channels):
    codec = load("pursuit-q4", "panel8x2")
    stream = codec.stream()
    *_, result = map(stream.feedback, channels[:3])
    np.testing.assert_array_equal(codec.lengths(result.payload), result.lengths)
    with pytest.raises(ValueError, match="decode it in a stream too"):
        codec.decode(result.payload)
    codec = load("type1", "panel8x2")
    result = codec.stream().feedback(channels[0])
    np.testing.assert_array_equal(codec.decode(result.payload), result.precoder)


def test_lost_report_keeps_the_previous_rank_and_cqi(channels):
    stream = load("etype2-pc2", "panel8x2", rank="auto").stream()
    is_lost = np.arange(USERS) == 0
    first = stream.feedback(channels[0], snr_db=25, lost=is_lost)
    second = stream.feedback(channels[1], snr_db=-15, lost=True)
    np.testing.assert_array_equal(first.cqi == 0, is_lost)
    np.testing.assert_array_equal([second.rank, second.cqi], [first.rank, first.cqi])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lost": [True]}, "lost must be True or False for each of the 6"),
        ({"lost": [0, 1, 2, 3, 4, 5]}, "lost must be True or False"),
        ({"user_ids": [1, 2]}, "one id for each of the 6 samples, got 2"),
        ({"user_ids": [1, 2, 3, 4, 5, 2]}, "must all differ, got 2 2 times"),
        ({"user_ids": np.arange(6.0)}, "user_ids must be integers"),
        ({"user_ids": np.arange(6, dtype=np.uint64) + 2**63}, "user_ids must be integers"),
        ({"max_bits": 31}, "max_bits must be 13 to 30"),
        ({"max_bits": 12}, "max_bits must be 13 to 30"),
        ({"max_bits": [20, 20]}, "one for each of the 6 samples, got 2"),
    ],
)
def test_feedback_rejects_an_invalid_argument_and_stays_usable(codec, channels, options, message):
    stream = codec.stream(ahead=1)
    stream.feedback(channels[0])
    with pytest.raises(ValueError, match=message):
        stream.feedback(channels[1], **options)
    assert stream.feedback(channels[1]).ok.all()


def test_stream_rejects_a_fractional_horizon(codec):
    with pytest.raises(ValueError, match="ahead must be an integer from 0 to 16"):
        codec.stream(ahead=0.5)


def test_pickle_names_the_stream_as_the_cause(codec):
    with pytest.raises(TypeError, match="a stream cannot be pickled"):
        pickle.dumps(codec.stream())
