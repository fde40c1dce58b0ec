"""The fields of a UCI bit sequence, each with its most significant bit first (TS 38.212)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Bytes, Ints
from csilink.errors import InvalidInputError

GROUP_COUNT = 3
"""The omission groups of CSI Part 2 (TS 38.214, table 5.2.3-1)."""


@dataclass(frozen=True)
class UciField:
    """A run of `count` values of `width` bits each.

    Fields of the same name continue one list of values, as when an index spans two groups.

    Attributes:
        group: The omission group, in CSI Part 2.
    """

    name: str
    width: int
    count: int = 1
    group: int = 0

    @property
    def bit_count(self) -> int:
        """The total width of all `count` values."""
        return self.width * self.count


def compute_width(value_count: int) -> int:
    """Return ⌈log2 `value_count`⌉, the bits of a field with that many values."""
    return (value_count - 1).bit_length()


def write_fields(fields: Sequence[UciField], values: Mapping[str, ArrayLike]) -> Bytes:
    """Return the bits of `fields`, as 0 and 1. `values` are by name, in the order of sending."""
    offsets = Counter[str]()
    runs = []
    for field in fields:
        start = offsets[field.name]
        offsets[field.name] += field.count
        run = np.ravel(values[field.name])[start : start + field.count].astype(np.int64)
        runs.append(((run[:, None] >> np.arange(field.width)[::-1]) & 1).ravel())
    return np.concatenate(runs).astype(np.uint8)


def read_fields(fields: Sequence[UciField], bits: Bytes, part_name: str) -> dict[str, Ints]:
    """Invert `write_fields`. Bits of another length raise an error that names `part_name`."""
    expected_count = sum(field.bit_count for field in fields)
    if len(bits) != expected_count:
        layout = ", ".join(f"{field.name} {field.bit_count}" for field in fields if field.bit_count)
        raise InvalidInputError(
            f"{part_name} must have {expected_count} bits ({layout or 'no field'}), got {len(bits)}"
        )
    values: dict[str, Ints] = {field.name: np.empty(0, np.int64) for field in fields}
    start = 0
    for field in fields:
        digits = bits[start : start + field.bit_count].reshape(field.count, field.width)
        run = digits @ (1 << np.arange(field.width)[::-1])
        values[field.name] = np.append(values[field.name], run)
        start += field.bit_count
    return values
