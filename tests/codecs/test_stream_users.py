"""Users who join, skip periods and leave, and reports with a bit budget."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csilink.channel.layers import singular_vectors
from csilink.channel.sgcs import compute_sgcs
from csilink.codecs import load
from support import assert_feedback_equal, generate_trajectory

USER_IDS = np.array([7, -3, 2**62, 0])


@pytest.fixture(scope="module")
def codec():
    return load("pursuit-84", "panel8x2")


@pytest.fixture(scope="module")
def periods():
    return [pairs.h_dl for pairs in generate_trajectory(len(USER_IDS), 24, speed_kmh=15)]


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_feedback_of_a_user_equals_that_in_a_stream_of_its_own(codec, periods, seed):
    rng = np.random.default_rng(seed)
    shared = codec.stream(ahead=1)
    separate = [codec.stream(ahead=1) for _ in USER_IDS]
    for h in periods[:9]:
        indices = rng.permutation(len(USER_IDS))[: rng.choice([1, 3, 4, 4, 4])]
        result = shared.feedback(h[indices], user_ids=USER_IDS[indices], snr_db=5)
        for row, index in enumerate(indices):
            expected = separate[index].feedback(h[[index]], snr_db=5)
            assert_feedback_equal(result.select_rows([row]), expected)
            assert result.is_independent[row] == expected.is_independent[0]
        for index in set(range(len(USER_IDS))) - set(indices):
            separate[index].feedback(h[:1], user_ids=[99])
        if rng.random() < 0.3:
            shared.release_users(USER_IDS[indices[:1]])
            separate[indices[0]] = codec.stream(ahead=1)


def test_is_independent_marks_first_restarted_and_rejoined_users(codec, periods):
    stream = codec.stream()
    assert stream.feedback(periods[0], user_ids=USER_IDS).is_independent.all()
    stream.restart(user_ids=USER_IDS[0])
    stream.release_users({int(USER_IDS[1]), 12345})
    result = stream.feedback(periods[0], user_ids=USER_IDS)
    assert result.is_independent.tolist() == [True, True, False, False]
    assert result.report_count.tolist() == [2, 1, 2, 2]
    stream.close()
    assert stream.feedback(periods[0], user_ids=USER_IDS).is_independent.all()
    assert codec.feedback(periods[0]).is_independent.all()


def test_decode_accepts_a_user_who_rejoined_only_at_the_ue(codec, periods):
    ue, bs = codec.stream(), codec.stream()
    for h in periods[:3]:
        bs.decode(ue.encode(h))
    ue.release_users([0, 1])
    first_report = ue.encode(periods[3])
    bs.decode(first_report[1:])
    assert not bs.status.any()
    bs.decode(ue.encode(periods[3]))
    assert (bs.status != 0).tolist() == [True, False, False, False]


def test_predictor_does_not_treat_measurements_across_a_gap_as_consecutive(periods):
    codec = load("etype2-pc4", "panel8x2")
    stream = codec.stream(ahead=1)
    for h in periods[:10]:
        predicted = stream.feedback(h)
    assert (predicted.payload != codec.encode(periods[9])).any()
    stream.feedback(periods[10][:1], user_ids=[99])
    assert_feedback_equal(stream.feedback(periods[11]), codec.feedback(periods[11]))


def test_predictor_uses_a_reporting_interval_that_divides_the_horizon(periods):
    codec = load("etype2-pc6", "panel8x2")
    skipping = codec.stream(ahead=2)
    regular = codec.stream(ahead=1)
    for h in periods[:22:2]:
        assert not len(skipping.feedback([], user_ids=[]).precoder)
        result = skipping.feedback(h)
        assert_feedback_equal(result, regular.feedback(h))
    reference = singular_vectors(periods[22], 1)[0]
    unpredicted = codec.feedback(periods[20]).precoder
    assert (
        compute_sgcs(reference, result.precoder).mean()
        > compute_sgcs(reference, unpredicted).mean()
    )


@pytest.mark.parametrize(
    ("name", "rank"), [("pursuit-84", 1), ("pursuit-84", "auto"), ("pursuit-q5", 2)]
)
def test_reports_stay_within_max_bits_and_decode_from_those_bits(periods, name, rank):
    codec = load(name, "panel8x2", rank=rank)
    loopback, ue, bs = codec.stream(), codec.stream(), codec.stream()
    rng = np.random.default_rng(0)
    for number, h in enumerate(periods[:6]):
        max_bits = rng.integers(20, 57, len(h))
        result = loopback.feedback(h, snr_db=10, max_bits=max_bits)
        assert (result.lengths <= max_bits).all()
        bits = np.unpackbits(np.asarray(ue.encode(h, snr_db=10, max_bits=max_bits)), axis=1)
        sent = np.packbits(bits[:, :56] * (np.arange(56) < result.lengths[:, None]), axis=1)
        precoder = bs.decode(sent, sequence_number=number, max_bits=max_bits)
        np.testing.assert_array_equal(precoder, result.precoder)
        assert result.sgcs[:, 0].mean() > 0.5


def test_max_bits_scores_like_the_codec_of_that_length(codec):
    h = generate_trajectory(40, 1)[0].h_dl
    assert_feedback_equal(codec.feedback(h, max_bits=84), codec.feedback(h))
    result = codec.feedback(h, max_bits=40)
    assert result.sgcs.mean() > load("pursuit-40", "panel8x2").feedback(h).sgcs.mean() - 0.01
    np.testing.assert_array_equal(codec.decode(result.payload[5:9]), result.precoder[5:9])
    with pytest.raises(ValueError, match="give that too"):
        codec.decode(np.asarray(result.payload)[:, :5])
    with pytest.raises(ValueError, match="bits after max_bits=24 must be zero"):
        codec.decode(np.asarray(result.payload), max_bits=24)


def test_rejected_call_is_no_period_and_restarts_no_user(codec, periods):
    stream, reference_stream = codec.stream(ahead=1), codec.stream(ahead=1)
    for h in periods[:7]:
        with pytest.raises(ValueError, match="max_bits must be"):
            stream.feedback(h, max_bits=999)
        assert_feedback_equal(stream.feedback(h), reference_stream.feedback(h))
