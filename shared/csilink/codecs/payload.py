"""Payload bytes: exactly a codec's bits, most significant first, padded with zeros."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Bytes, Ints
from csilink.errors import InvalidInputError
from csilink.jit import kernel

_MAX_FIELD_SIZE = 2**55
"""A byte times a size must fit in int64."""


def count_bytes(bits: int) -> int:
    """Return the number of bytes that hold `bits`."""
    return -(-bits // 8)


class Packer:
    """Packs fields as the digits of one number, the first field the most significant.

    Where each field's size is a power of two, that is their bits in a row. Any bits unpack to
    valid fields, so a payload that was corrupted on its way still decodes.

    Args:
        sizes: The number of values of each field.
        bits: The payload's length. By default, the minimum that holds the fields.
    """

    def __init__(self, sizes: Sequence[int], bits: int | None = None) -> None:
        for index, size in enumerate(sizes):
            if not 1 <= size <= _MAX_FIELD_SIZE or size != int(size):
                raise InvalidInputError(
                    f"the size of field {index} must be an integer from 1 to 2**55, got {size}"
                )
        sizes = [int(size) for size in sizes]
        min_bits = (math.prod(sizes) - 1).bit_length()
        self.bits = min_bits if bits is None else int(bits)
        if self.bits < min_bits:
            raise InvalidInputError(
                f"bits must be at least {min_bits} for fields of the sizes {sizes}, got {bits}"
            )
        self._radices = np.array([*sizes, 1 << (-self.bits % 8)], np.int64)
        self._byte_count = count_bytes(self.bits)

    def pack(self, fields: Ints) -> Bytes:
        """Pack levels `[sample, field]`, each below its field's size, into `[sample, byte]`."""
        return _pack_digits(as_levels(fields, self._radices[:-1]), self._radices, self._byte_count)

    def unpack(self, payload: Bytes) -> Ints:
        """Unpack `[sample, byte]` into levels `[sample, field]`."""
        payload = np.ascontiguousarray(payload)
        _check_payload_shape(payload, self.bits)
        return _unpack_digits(payload, self._radices)


def as_levels(values: ArrayLike, sizes: Ints) -> Ints:
    """Check that `values[sample, field]` are integers below `sizes`, and return them as int64.

    Args:
        sizes: `[field]` or `[sample, field]`.
    """
    levels = np.asarray(values)
    if levels.shape[1:] != sizes.shape[-1:] or levels.dtype.kind not in "biuf":
        raise InvalidInputError(
            f"levels must be integers of the shape [sample, {sizes.shape[-1]}], "
            f"got {levels.dtype} {list(levels.shape)}"
        )
    is_valid = (levels >= 0) & (levels < sizes)
    if levels.dtype.kind == "f":
        is_valid &= levels == np.rint(levels)
    if not is_valid.all():
        sample, field = np.argwhere(~is_valid)[0]
        size = np.broadcast_to(sizes, levels.shape)[sample, field]
        raise InvalidInputError(
            f"the level of field {field}, of size {size}, must be an integer from 0 to {size - 1}, "
            f"got {levels[sample, field]} in sample {sample}"
        )
    return np.ascontiguousarray(levels, np.int64)


@kernel
def _pack_digits(fields: Ints, radices: Ints, byte_count: int) -> Bytes:
    """Evaluate mixed-radix digits by Horner's rule. The last radix shifts in the padding."""
    payload = np.zeros((len(fields), byte_count), np.uint8)
    for sample in range(len(fields)):
        for index in range(len(radices)):
            carry = fields[sample, index] if index < fields.shape[1] else 0
            for byte in range(byte_count - 1, -1, -1):
                carry += payload[sample, byte] * radices[index]
                payload[sample, byte] = carry & 255
                carry >>= 8
    return payload


@kernel
def _unpack_digits(payload: Bytes, radices: Ints) -> Ints:
    """Invert `_pack_digits`, by long division by each radix from the last."""
    fields = np.empty((len(payload), len(radices) - 1), np.int64)
    number = np.empty(payload.shape[1], np.int64)
    for sample in range(len(payload)):
        for byte in range(len(number)):
            number[byte] = payload[sample, byte]
        for index in range(len(radices) - 1, -1, -1):
            remainder = 0
            for byte in range(len(number)):
                number[byte], remainder = divmod(remainder * 256 + number[byte], radices[index])
            if index < fields.shape[1]:
                fields[sample, index] = remainder
    return fields


def as_payload(values: ArrayLike, bits: int) -> Bytes:
    """Check a payload's dtype, shape and padding, and return it as an array."""
    payload = np.asarray(values)
    _check_payload_shape(payload, bits)
    if not len(payload):
        raise InvalidInputError("a payload must have at least 1 sample, got 0")
    padding_bits = -bits % 8
    if padding_bits:
        padding = payload[:, -1] & ((1 << padding_bits) - 1)
        if np.count_nonzero(padding):
            raise InvalidInputError(
                f"the last {padding_bits} bits of a payload of {bits} bits must be zero, and those "
                f"of sample {np.flatnonzero(padding)[0]} are not; bits are packed most significant "
                "first"
            )
    return payload


def _check_payload_shape(payload: Bytes, bits: int) -> None:
    size = count_bytes(bits)
    if payload.dtype != np.uint8 or payload.shape[1:] != (size,):
        raise InvalidInputError(
            f"a payload of {bits} bits must be uint8 of the shape [sample, {size}], "
            f"got {payload.dtype} {list(payload.shape)}"
        )


def join_bits(payloads: Sequence[Bytes], widths: Sequence[int]) -> Bytes:
    """Concatenate the first `widths[i]` bits of each `payloads[i]` into one payload."""
    bits = [
        np.unpackbits(part, axis=1)[:, :width] for part, width in zip(payloads, widths, strict=True)
    ]
    return np.packbits(np.concatenate(bits, axis=1), axis=1)


def split_bits(payload: Bytes, widths: Sequence[int]) -> list[Bytes]:
    """Split a payload into payloads of `widths` bits, as the inverse of `join_bits`."""
    parts = np.split(np.unpackbits(payload, axis=1), np.cumsum(widths), axis=1)
    return [np.packbits(part, axis=1) for part in parts[:-1]]
