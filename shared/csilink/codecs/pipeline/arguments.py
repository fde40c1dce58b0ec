"""Validation of a call's per-sample arguments, for the library and the services alike."""

from collections.abc import Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from csilink.array_conversion import to_numpy
from csilink.arrays import Array, Bytes, Ints, Mask, Real
from csilink.codecs.payload import as_payload, count_bytes
from csilink.codecs.scheme import Scheme
from csilink.errors import InvalidInputError

MAX_AHEAD = 16
MAX_SEQUENCE_NUMBER = 2**53 - 1
_MAX_SNR_DB = 200
_INT64 = np.iinfo(np.int64)


def parse_snr(snr_db: ArrayLike, sample_count: int) -> Real:
    """Return one SNR for each sample, with NaN for a sample whose own SNR is invalid."""
    values = to_numpy(snr_db, "snr_db").astype(np.float64).ravel()
    _check_value_count("snr_db", values, sample_count)
    is_valid = np.abs(values) <= _MAX_SNR_DB
    if is_valid.all():
        return np.full(sample_count, values)
    is_too_high = np.isfinite(values) & (values > _MAX_SNR_DB)
    if len(values) < sample_count or is_too_high.any():
        index = int(is_too_high.argmax())
        raise InvalidInputError(
            f"snr_db must be within ±{_MAX_SNR_DB} dB, got {values[index]:g} at index {index}"
        )
    return np.where(is_valid, values, np.nan)


def parse_integers(
    name: str, values: ArrayLike, sample_count: int, minimum: int, maximum: int
) -> Ints:
    """Return one integer for each sample, from one shared value or one for each."""
    integers = _convert_to_integers(name, values, minimum, maximum)
    _check_value_count(name, integers, sample_count)
    return np.full(sample_count, integers)


def parse_max_bits(max_bits: ArrayLike | None, sample_count: int) -> Ints | None:
    """Return each report's bit budget, if any. `check_max_bits` checks its range."""
    if max_bits is None:
        return None
    return parse_integers("max_bits", max_bits, sample_count, 0, np.iinfo(np.uint32).max)


def parse_user_ids(user_ids: ArrayLike | None, sample_count: int) -> Ints:
    """Return the id of each sample's user. By default, they are 0, 1, and so on."""
    if user_ids is None:
        return np.arange(sample_count)
    ids = parse_user_list(user_ids)
    if len(ids) != sample_count:
        raise InvalidInputError(
            f"user_ids must have one id for each of the {sample_count} samples, got {len(ids)}"
        )
    if len(set(ids.tolist())) < sample_count:
        unique_ids, counts = np.unique_counts(ids)
        raise InvalidInputError(
            f"user_ids must all differ, got {unique_ids[counts.argmax()]} {counts.max()} times"
        )
    return ids


def parse_user_list(user_ids: ArrayLike | Set[int]) -> Ints:
    """Return any number of user ids as a flat array."""
    ids = list(user_ids) if isinstance(user_ids, Set) else user_ids
    return _convert_to_integers("user_ids", ids, _INT64.min, _INT64.max)


def parse_mask(name: str, values: ArrayLike, sample_count: int) -> Mask:
    """Return one boolean for each sample, from one shared value or one for each."""
    mask = to_numpy(values, name)
    if mask.dtype != bool or mask.shape not in ((), (sample_count,)):
        raise InvalidInputError(
            f"{name} must be True or False for each of the {sample_count} samples, got "
            f"{mask.dtype} {list(mask.shape)}"
        )
    return np.full(sample_count, mask)


def parse_ahead(ahead: Any) -> int:
    """Return a prediction horizon in periods."""
    if ahead not in range(MAX_AHEAD + 1):
        raise InvalidInputError(f"ahead must be an integer from 0 to {MAX_AHEAD}, got {ahead!r}")
    return int(ahead)


def parse_payload(values: ArrayLike, bits: int) -> Bytes:
    """Return `[sample, byte]` for payloads of `bits` bits, which may be cut to fewer bytes."""
    payload = to_numpy(values, "payload")
    if payload.ndim == 2 and payload.shape[1] < count_bytes(bits):
        as_payload(pad_payload(payload, bits), bits)
        return payload
    return as_payload(payload, bits)


def pad_payload(payload: Bytes, bits: int) -> Bytes:
    """Append zero bytes to payloads that were cut to their reports' length."""
    missing_count = count_bytes(bits) - payload.shape[1]
    return np.pad(payload, ((0, 0), (0, missing_count))) if missing_count else payload


def check_max_bits(max_bits: Ints, scheme: Scheme) -> None:
    """Raise `InvalidInputError` unless the scheme can make a report within each bit budget."""
    if scheme.min_bits is None:
        raise InvalidInputError(f"max_bits needs a pursuit codec, got {scheme.name}")
    is_outside = (max_bits < scheme.min_bits) | (max_bits > scheme.bits)
    if is_outside.any():
        raise InvalidInputError(
            f"max_bits must be {scheme.min_bits} to {scheme.bits} for {scheme.name} on this cell "
            f"and rank, got {max_bits[is_outside][0]}"
        )


def _convert_to_integers(name: str, values: ArrayLike, minimum: int, maximum: int) -> Ints:
    """Return `values` as flat int64, if all are integers from `minimum` to `maximum`."""
    array = to_numpy(values, name).ravel()
    if not array.size:
        return np.empty(0, np.int64)
    expectation = f"{name} must be integers from {minimum} to {maximum}"
    if array.dtype.kind not in "iu":
        raise InvalidInputError(f"{expectation}, got {array.dtype} {array[:3].tolist()}")
    for extreme in (int(array.min()), int(array.max())):
        if not minimum <= extreme <= maximum:
            raise InvalidInputError(f"{expectation}, got {extreme}")
    return array.astype(np.int64)


def _check_value_count(name: str, values: Array, sample_count: int) -> None:
    if len(values) not in (1, sample_count):
        raise InvalidInputError(
            f"{name} must be one value, or one for each of the {sample_count} samples, got "
            f"{len(values)}"
        )
