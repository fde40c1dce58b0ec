"""`assert_feedback_equal`, which most tests of the services use, must be able to fail."""

from dataclasses import replace

import numpy as np
import pytest

from csilink.codecs import load
from support import assert_feedback_equal

CORRUPTIONS = {
    "nan precoder": ("precoder", lambda value: value * np.nan),
    "scaled precoder": ("precoder", lambda value: value * 1000),
    "rotated precoder": ("precoder", lambda value: value * 1j),
    "zero precoder": ("precoder", lambda value: value * 0),
    "cqi": ("cqi", lambda value: value + 1),
    "lengths": ("lengths", lambda value: value - 1),
    "payload": ("payload", lambda value: value ^ 0x80),
    "sgcs": ("sgcs", lambda value: value * 0.9),
    "status": ("status", lambda value: value + 1),
}


@pytest.fixture(scope="module")
def result(pairs):
    return load("type1").feedback(pairs.h_dl[:4], snr_db=10)


def corrupt_first_sample(result, corruption):
    name, corrupt = CORRUPTIONS[corruption]
    values = getattr(result, name).copy()
    values[0] = corrupt(values[0])
    return replace(result, **{name: values})


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_assert_feedback_equal_rejects_one_corrupted_sample(result, corruption):
    corrupted = corrupt_first_sample(result, corruption)
    for operands in ((corrupted, result), (result, corrupted)):
        with pytest.raises(AssertionError):
            assert_feedback_equal(*operands)


@pytest.mark.parametrize("corruption", ["nan precoder", "scaled precoder", "status"])
def test_assert_feedback_equal_never_tolerates_an_invalid_result(result, corruption):
    with pytest.raises(AssertionError):
        assert_feedback_equal(corrupt_first_sample(result, corruption), result, max_mismatches=4)


def test_assert_feedback_equal_tolerates_max_mismatches(result):
    assert_feedback_equal(corrupt_first_sample(result, "payload"), result, max_mismatches=1)


def test_assert_feedback_equal_rejects_a_missing_cqi(result):
    with pytest.raises(AssertionError):
        assert_feedback_equal(replace(result, cqi=None), result)
