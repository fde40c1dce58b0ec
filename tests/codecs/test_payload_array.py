"""A stream's payloads decode to the right precoders or are rejected, whatever is done to them."""

import copy
import pickle

import numpy as np
import pytest

from csilink.codecs import load
from csilink.errors import MismatchError
from support import generate_trajectory

ORDER = [3, 0, 2, 1]
SELECTIONS = {
    "slice": lambda array: array[1:3],
    "reversal": lambda array: array[::-1],
    "indices": lambda array: array[ORDER],
    "mask": lambda array: array[np.array([True, False, False, True])],
    "ellipsis": lambda array: array[...][1:, :],
    "flip": lambda array: np.flip(array, axis=0),
    "copy": lambda array: array[1:].copy(),
    "deepcopy": lambda array: copy.deepcopy(array[ORDER]),
    "pickle": lambda array: pickle.loads(pickle.dumps(array[ORDER])),
}
OPAQUE_OPERATIONS = {
    "roll": lambda array: np.roll(array, 1, axis=0),
    "take": lambda array: np.take(array, [0, 0, 1, 2], axis=0),
    "concatenate": lambda array: np.concatenate([array[2:], array[:2]]),
}


@pytest.fixture(scope="module")
def codec():
    return load("pursuit-q4", "panel8x2")


@pytest.fixture(scope="module")
def results(codec):
    stream = codec.stream()
    return [
        stream.feedback(pairs.h_dl, user_ids=[9, 4, 7, 1]) for pairs in generate_trajectory(4, 3)
    ]


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_metadata_follows_a_selection_of_rows(codec, results, select):
    bs = codec.stream()
    bs.decode(results[0].payload)
    selected = select(results[1].payload)
    np.testing.assert_array_equal(bs.decode(selected), select(results[1].precoder))
    assert not bs.status.any()
    expected_lengths = select(results[1].lengths[:, None])[:, 0]
    np.testing.assert_array_equal(bs.lengths(selected), expected_lengths)
    with pytest.raises(ValueError, match="decode it in a stream too"):
        codec.decode(selected)


@pytest.mark.parametrize("operation", OPAQUE_OPERATIONS.values(), ids=OPAQUE_OPERATIONS)
def test_decode_rejects_an_array_whose_metadata_was_dropped(codec, results, operation):
    with pytest.raises(ValueError, match="separated this payload"):
        codec.stream().decode(operation(results[0].payload), sequence_number=0)
    with pytest.raises(ValueError, match="separated this payload"):
        codec.decode(operation(results[0].payload))


def test_decode_rejects_rows_that_were_reordered_in_place(codec, results):
    payload = results[0].payload.copy()
    payload[:] = np.array(payload)[ORDER]
    with pytest.raises(ValueError, match="separated this payload"):
        codec.stream().decode(payload)


def test_decode_flags_the_report_after_a_missing_sequence_number(codec, results):
    bs = codec.stream()
    bs.decode(np.array(results[0].payload), sequence_number=0)
    bs.decode(np.array(results[2].payload), sequence_number=2)
    assert not results[2].is_independent.all()
    np.testing.assert_array_equal(bs.status == 0, results[2].is_independent)


def test_stream_rejects_a_report_made_outside_a_stream(codec):
    h = generate_trajectory(2, 1)[0].h_dl
    assert codec.stream().fingerprint == f"{codec.fingerprint}-stream"
    with pytest.raises(ValueError, match="made outside a stream"):
        codec.stream().decode(codec.encode(h))
    with pytest.raises(ValueError, match="encoded outside a stream"):
        codec.stream().decode(codec.encode(h, max_bits=40), sequence_number=0)


def test_metadata_follows_an_assignment_of_the_whole_array(codec, results):
    bs = codec.stream()
    buffer = results[0].payload.copy()
    for result in results:
        buffer[:] = result.payload
        np.testing.assert_array_equal(bs.decode(buffer), result.precoder)
    buffer[:2] = results[0].payload[:2]
    with pytest.raises(ValueError, match="separated this payload"):
        bs.decode(buffer)


def test_decode_keeps_its_state_when_it_rejects_a_cut_payload(codec, results):
    bs = codec.stream()
    for result in results:
        with pytest.raises(ValueError, match="must hold its whole report"):
            bs.decode(result.payload[:, :1])
        np.testing.assert_array_equal(bs.decode(result.payload), result.precoder)


def test_decode_flags_the_row_of_an_invalid_sample(codec):
    h = generate_trajectory(2, 1)[0].h_dl * np.array([1, 0], np.complex64)[:, None, None, None]
    bs = codec.stream()
    precoder = bs.decode(codec.stream().feedback(h).payload)
    assert (bs.status != 0).tolist() == [False, True]
    assert not precoder[1].any()


def test_budget_follows_the_payload_of_a_whole_report(codec):
    h = generate_trajectory(4, 1)[0].h_dl
    expected = codec.feedback(h, max_bits=32)
    payload = codec.encode_with_metadata(h, max_bits=32).payload
    np.testing.assert_array_equal(codec.decode(payload), expected.precoder)
    np.testing.assert_array_equal(codec.lengths(np.array(payload), max_bits=32), expected.lengths)
    with pytest.raises(MismatchError, match="must be from pursuit-q5"):
        load("pursuit-q5", "panel8x2").lengths(payload)
