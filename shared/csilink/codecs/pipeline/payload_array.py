"""Payloads that carry their reports' metadata, for a stream or a bit budget."""

from dataclasses import replace
from typing import Any, Literal, override

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Bytes, Ints
from csilink.batching import map_arrays
from csilink.codecs.results import CodecInfo, Report
from csilink.errors import InvalidInputError


class PayloadArray(np.ndarray[Any, np.dtype[np.uint8]]):
    """A `[sample, byte]` array whose metadata follows each selection of rows, copy and pickle.

    Elementwise operations keep the metadata too. Any other operation drops it, so that the result
    is rejected and never decoded with another row's metadata.
    """

    __array_priority__ = 1.0
    """Makes `np.concatenate` return this type, which shows that metadata was dropped."""
    _report: Report | None = None

    @property
    def sequence_number(self) -> Ints | None:
        """`[sample]`, to give to a stream's `decode` along with the bare bytes."""
        return self._report.sequence_number if self._report else None

    def __getitem__(self, index: Any) -> Any:
        result = super().__getitem__(index)
        if not isinstance(result, PayloadArray):
            return result
        if result.ndim != 2:
            # One report's bytes, or one byte of each report, are plain data.
            return np.asarray(result)
        row_index = index[0] if isinstance(index, tuple) and index else index
        if self._report and row_index is not None:
            rows = np.arange(len(self))[row_index]
            if rows.shape == (len(result),):
                result._report = self._report.select_rows(rows)
        return result

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        if not isinstance(value, PayloadArray) or not self._report:
            return
        numbers = _get_sequence_numbers(value)
        if numbers and numbers == _get_sequence_numbers(self[index]):
            return
        # Other reports have been written here, so the old metadata no longer applies.
        is_full_copy = self.shape == value.shape and np.array_equal(self, value)
        self._report = value._report if is_full_copy else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if return_scalar:
            return array[()]
        is_elementwise = context is not None and array.shape == self.shape
        if is_elementwise and array.dtype == np.uint8:
            return _create_payload_array(array, self._report)
        return np.asarray(array)

    @override
    def copy(self, order: Literal["K", "A", "C", "F"] | None = "C") -> PayloadArray:
        return _create_payload_array(np.asarray(self).copy(order), self._report)

    def __copy__(self) -> PayloadArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> PayloadArray:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_payload_array, (np.asarray(self), self._report)


def attach_metadata(report: Report) -> Bytes:
    """Return a report's payloads, with its metadata if the BS cannot decode them without it."""
    if report.sequence_number is None and report.max_bits is None:
        return report.payload
    fields = {name: getattr(report, name) for name in Report.__dataclass_fields__}
    return _create_payload_array(report.payload, map_arrays(np.copy, Report(**fields)))


def read_metadata(payload: ArrayLike, info: CodecInfo) -> Report | None:
    """Return the report that an array holds, with its current bytes; None for bare bytes."""
    if not isinstance(payload, PayloadArray):
        return None
    report = payload._report
    actual = np.asarray(payload)
    if report and len(actual) == len(report.payload) and not _is_reordering(actual, report.payload):
        return replace(report, payload=actual)
    if info.stream_fingerprint == info.fingerprint and not report:
        # Without differential reports and budgets, the bytes decode alike with or without it.
        return None
    raise InvalidInputError(
        "an array operation has separated this payload from its metadata (user ids, sequence "
        "numbers and max_bits). Select rows by indexing, as in payload[order]; or give "
        "np.array(payload) with that metadata as arguments"
    )


def _get_sequence_numbers(array: object) -> list[int] | None:
    numbers = array.sequence_number if isinstance(array, PayloadArray) else None
    return None if numbers is None else numbers.tolist()


def _is_reordering(actual: Bytes, original: Bytes) -> bool:
    if np.array_equal(actual, original):
        return False
    return sorted(actual.tolist()) == sorted(original.tolist())


def _create_payload_array(payload: Bytes, report: Report | None) -> PayloadArray:
    array = payload.view(PayloadArray)
    array._report = report
    return array
