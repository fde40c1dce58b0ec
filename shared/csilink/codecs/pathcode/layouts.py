"""Payloads whose fields have different sizes in each of a few layouts."""

from collections.abc import Sequence
from typing import override

import numpy as np

from csilink.arrays import Bytes, Ints
from csilink.codecs.payload import Packer, as_levels


class LayoutPacker(Packer):
    """Packs a report of any layout as one integer.

    The first layout's reports are numbered from zero, then the second's, and so on. So a layout
    costs only the numbers that it needs. The last field is the layout's index.

    Args:
        layouts: The number of values of each other field, as `[layout, field]`.
    """

    def __init__(self, layouts: Sequence[Sequence[int]], bits: int) -> None:
        self._sizes = np.array(layouts, np.int64)
        counts = self._sizes.prod(axis=1)
        self._strides = counts[:, None] // self._sizes.cumprod(axis=1)
        self._starts = counts.cumsum() - counts
        super().__init__([int(counts.sum())], bits)

    @override
    def pack(self, fields: Ints) -> Bytes:
        layout = fields[:, -1]
        levels = as_levels(fields[:, :-1], self._sizes[layout])
        number = self._starts[layout] + np.vecdot(levels, self._strides[layout])
        return super().pack(number[:, None])

    @override
    def unpack(self, payload: Bytes) -> Ints:
        number = super().unpack(payload)
        layout = self._starts.searchsorted(number[:, 0], side="right") - 1
        number_in_layout = number - self._starts[layout, None]
        fields = number_in_layout // self._strides[layout] % self._sizes[layout]
        return np.concatenate([fields, layout[:, None]], axis=1)
