import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.codecs.payload import Packer, as_payload


def test_pack_writes_most_significant_bit_first_with_zero_padding():
    assert Packer([64, 64], 12).pack(np.array([[0b100001, 0b110011]])).tolist() == [
        [0b10000111, 0b00110000]
    ]


@given(st.integers(0, 999), st.lists(st.integers(1, 100), min_size=1, max_size=60))
def test_pack_writes_fields_as_the_digits_of_one_number(seed, sizes):
    bits = math.prod(sizes).bit_length()
    rng = np.random.default_rng(seed)
    packer = Packer(sizes, bits)
    fields = rng.integers(sizes, size=(1, len(sizes)))
    payload = as_payload(packer.pack(fields), bits)
    number = sum(int(digit) * math.prod(sizes[i + 1 :]) for i, digit in enumerate(fields[0]))
    assert int.from_bytes(payload.tobytes()) == number << (-bits % 8)
    np.testing.assert_array_equal(packer.unpack(payload), fields)
    assert (packer.unpack(np.full_like(payload, 255)) < sizes).all()


def test_packer_rejects_too_few_bits_for_its_fields():
    with pytest.raises(ValueError, match=r"bits must be at least 7 .* got 6"):
        Packer([13, 5], 6)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (np.array([[4], [33]], np.uint8), "sample 1 .* most significant first"),
        (np.zeros((2, 2), np.uint8), r"\[sample, 1\], got uint8 \[2, 2\]"),
        (np.zeros(2, np.uint8), r"got uint8 \[2\]"),
        (np.zeros((2, 1)), "got float64"),
    ],
)
def test_as_payload_rejects_wrong_padding_shape_or_dtype(payload, cause):
    with pytest.raises(ValueError, match=cause):
        as_payload(payload, 6)


@pytest.mark.parametrize("level", [4, -1, 2.5, np.nan, 2**64 - 1])
def test_pack_rejects_level_outside_its_field(level):
    levels = np.array([[0, 0, 0, 0], [1, 2, level, 3]], np.asarray(level).dtype)
    with pytest.raises(ValueError, match=f"field 2, of size 4, .* got {level} in sample 1"):
        Packer([5, 5, 4, 5]).pack(levels)


def test_pack_accepts_integers_of_any_dtype():
    packer = Packer(np.full(20, 16))
    for dtype in (np.float32, np.uint8, bool):
        assert packer.pack(np.ones((1, 20), dtype)).tobytes() == b"\x11" * 10


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2,)])
def test_packer_rejects_wrong_shape(shape):
    packer = Packer([256, 256])
    with pytest.raises(ValueError, match=r"levels must be .* \[sample, 2\]"):
        packer.pack(np.zeros(shape, int))
    with pytest.raises(ValueError, match=r"must be uint8 of the shape \[sample, 2\]"):
        packer.unpack(np.zeros(shape, np.uint8))


def test_largest_field_round_trips_and_larger_is_rejected():
    packer = Packer([2**55, 2**55])
    levels = np.full((1, 2), 2**55 - 1)
    np.testing.assert_array_equal(packer.unpack(packer.pack(levels)), levels)
    for size in (0, 2.5, 2**55 + 1):
        with pytest.raises(ValueError, match=f"size of field 1 must be .* got {size}"):
            Packer([4, size])
