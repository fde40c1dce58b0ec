"""The precoding matrix indicator (PMI) under the index names of TS 38.214, clause 5.2.2.2."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from csilink.arrays import Ints
from csilink.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True, repr=False)
class Pmi:
    """One report's rank and codebook indices. `i1_1` is the standard's i1,1, and so on.

    Indices count from 0. Each is an integer, or nested tuples whose first axis is the layer; lists
    and arrays become tuples. An index that the codebook lacks is None. docs/pmi-uci.md has each
    codebook's indices and their axes.

    Attributes:
        rank: The number of layers. A codec of one rank does not need it.
    """

    rank: int | None = None
    i1_1: ArrayLike | None = None
    i1_2: ArrayLike | None = None
    i1_3: ArrayLike | None = None
    i1_5: ArrayLike | None = None
    i1_6: ArrayLike | None = None
    i1_7: ArrayLike | None = None
    i1_8: ArrayLike | None = None
    i2: ArrayLike | None = None
    i2_3: ArrayLike | None = None
    i2_4: ArrayLike | None = None
    i2_5: ArrayLike | None = None

    def __post_init__(self) -> None:
        for name, value in self.to_dict().items():
            object.__setattr__(self, name, _convert_to_tuples(value))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.to_dict().items())
        return f"Pmi({arguments})"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are not None, ready for JSON."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def read_index(
        self, name: str, size: int | tuple[int, ...], shape: tuple[int, ...] = (), minimum: int = 0
    ) -> Ints:
        """Return an index as an array of `shape`, or raise `InvalidInputError` with its name.

        Axes of length 1 are optional, as MATLAB drops them. So is an index with a single possible
        value, which the standard does not report.

        Args:
            size: The exclusive upper limit: one for all elements, or one for each.
        """
        sizes = np.broadcast_to(size, shape)
        value = getattr(self, name)
        if value is None and (sizes == 1).all():
            return np.zeros(shape, np.int64)
        expected = f"integers of the shape {list(shape)}" if shape else "one integer"
        try:
            values = np.asarray(value)
        except ValueError as error:
            raise InvalidInputError(
                f"{name} must be {expected}, got rows of unequal lengths"
            ) from error
        if values.dtype.kind not in "biuf":
            raise InvalidInputError(f"{name} must be {expected}, got {value!r:.40}")
        if values.squeeze().shape != sizes.squeeze().shape:
            raise InvalidInputError(
                f"{name} must be {expected}, got the shape {list(values.shape)}"
            )
        values = values.reshape(shape)
        is_valid = (values >= minimum) & (values < sizes) & (values == np.floor(values))
        if not is_valid.all():
            position = np.unravel_index(is_valid.argmin(), shape)
            subscripts = "".join(f"[{index}]" for index in position)
            raise InvalidInputError(
                f"{name}{subscripts} must be an integer from {minimum} to {sizes[position] - 1}, "
                f"got {values[position]}"
            )
        return values.astype(np.int64)


def _convert_to_tuples(value: Any) -> Any:
    """Replace arrays and lists by tuples of Python numbers, so that records compare and hash."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(_convert_to_tuples, value))
    return value
