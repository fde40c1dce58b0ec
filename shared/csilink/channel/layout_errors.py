"""Error messages that name the likely cause when an array does not match its layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from csilink.channel.axes import (
    FREQUENCY_ROLES,
    LAYOUTS,
    PORT_ROLES,
    UPA_ROLES,
    find_placement,
    get_fixed_sizes,
    get_roles,
)
from csilink.channel.cell import MAX_SUBBANDS, Cell
from csilink.channel.checks import MAX_UE_ANTENNAS
from csilink.channel.ports import parse_port_order
from csilink.files.iq_formats import find_part_fields

_MAX_AXES_SHOWN = 9
_REVERSED_ADVICE = (
    "The axes look reversed, as in an HDF5 file from Octave or MATLAB's h5write. Transpose the "
    "array, or save it as a .mat"
)
_ONE_SUBBAND_ADVICE = 'give the cell one subband: "subband_hz": [0]'


@dataclass(frozen=True)
class LayoutMismatch:
    """An array that does not match its layout and cell.

    Attributes:
        name: The link, `h_dl` or `h_ul`.
        shape: The array's shape, without a last axis of real and imaginary parts.
        words: The layout's axes.
    """

    name: str
    shape: tuple[int, ...]
    words: Sequence[str]
    port_order: str
    cell: Cell

    def describe_dtype(self, dtype: np.dtype[Any]) -> str:
        """Say why values of `dtype` cannot be read as complex numbers."""
        fields = find_part_fields(dtype)
        part_dtypes = [dtype[field] for field in fields] if fields else [dtype]
        for part_dtype in part_dtypes:
            if part_dtype.kind == "u":
                return _describe_unsigned(self.name, part_dtype)
        if dtype.names:
            return (
                f"{self.name} has the fields {', '.join(dtype.names)}; a structured dtype must "
                "have two numeric fields, named real and imag"
            )
        if "re_im" in self.words:
            return f"{self.name} must be real, as its layout has an axis re_im, got {dtype}"
        message = (
            f"{self.name} must be complex, or real with both parts on an axis of length 2, which "
            f"is the last or is named re_im in the layout; got {dtype} of the shape "
            f"{list(self.shape[:_MAX_AXES_SHOWN])}"
        )
        if dtype.kind not in "fi":
            return message
        if self.shape[:1] == (2,) and self._matches(self.words, self.shape[:0:-1]):
            return f"{message}. {_REVERSED_ADVICE}"
        cause = self._explain_flattened(part_count=2) or (
            "If the imaginary part is another array, join them as real + 1j * imaginary, or store "
            f"them in one file as {self.name}_real and {self.name}_imag"
        )
        return f"{message}. {cause}"

    def describe_shape(self) -> str:
        """Give the expected and the actual shape, and the first cause that explains them."""
        sizes: dict[str, object] = {"ue_antenna": f"1 to {MAX_UE_ANTENNAS}"}
        sizes |= get_fixed_sizes(self._roles, self.cell)
        expected = [str(sizes.get(role, word)) for word, role in self._named_roles]
        message = (
            f"{self.name} must have the shape [{', '.join(expected)}] ({', '.join(self.words)}) "
            f"for the cell {self.cell}, got {list(self.shape[:_MAX_AXES_SHOWN])}"
        )
        cause = (
            self._explain_reversed()
            or self._explain_subband_count()
            or self._explain_swapped()
            or self._explain_single_antenna()
            or self._explain_subcarriers()
            or self._explain_other_layout()
            or self._explain_missing_frequency_axis()
            or self._explain_upa_axes()
            or self._explain_flattened(part_count=1)
        )
        return f"{message}. {cause}" if cause else message

    @property
    def _roles(self) -> tuple[str, ...]:
        return get_roles(self.words, uplink=self.name == "h_ul")

    @property
    def _named_roles(self) -> list[tuple[str, str]]:
        return list(zip(self.words, self._roles, strict=True))

    @property
    def _frequency_axis(self) -> int:
        return next(axis for axis, role in enumerate(self._roles) if role in FREQUENCY_ROLES)

    def _matches_subband_count(self, shape: Sequence[int], count: int) -> bool:
        """Return whether `shape` would match if the cell had `count` subbands."""
        cell = replace(self.cell, subband_hz=tuple(range(count)))
        return replace(self, cell=cell)._matches(self.words, shape)

    def _matches(self, words: Sequence[str], shape: Sequence[int]) -> bool:
        return find_placement(words, shape, self.cell, uplink=self.name == "h_ul") is not None

    def _matches_every_axis(self, words: Sequence[str]) -> bool:
        return len(words) == len(self.shape) and self._matches(words, self.shape)

    def _format_layout(self, words: Sequence[str]) -> str:
        """Quote a layout, with the port order that a list of axes would otherwise lose."""
        if parse_port_order(self.port_order) == parse_port_order("3gpp"):
            return f"the layout {' '.join(words)!r}"
        return f"the layout {' '.join(words)!r} and the port order {self.port_order!r}"

    def _explain_reversed(self) -> str | None:
        """Explain a shape that would match in reverse order."""
        if not self._matches(self.words, self.shape[::-1]):
            return None
        reversed_words = self.words[: len(self.shape)][::-1]
        if {*self.words[len(self.shape) :]} <= {"sample", "snapshot"}:
            return f"{_REVERSED_ADVICE}, or give {self._format_layout(reversed_words)}"
        return _REVERSED_ADVICE

    def _explain_subband_count(self) -> str | None:
        """Explain a shape that matches but for too few subcarriers, or a wrong subband count."""
        axis = self._frequency_axis
        if axis >= len(self.shape) or not 1 <= self.shape[axis] <= MAX_SUBBANDS:
            return None
        count = self.shape[axis]
        if not self._matches_subband_count(self.shape, count):
            return None
        if count == 1:
            advice = f"For one carrier, {_ONE_SUBBAND_ADVICE}"
        else:
            advice = f"State a band of {count} subbands in the cell, as its subband_hz"
        cause = (
            f"The {self.words[axis]} axis has length {count}, and the cell has "
            f"{self.cell.subbands} subbands. {advice}"
        )
        # Nearly any length passes for subcarriers, so only an exact count suggests another order.
        if self.cell.subbands in self.shape and self._explain_swapped():
            return f"{cause}. If the cell is right: {self._explain_swapped()}"
        return cause

    def _explain_missing_frequency_axis(self) -> str | None:
        """Explain a shape that would match with a frequency axis of length 1."""
        axis = self._frequency_axis
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        if len(shape) != len(self.words) or not self._matches_subband_count(shape, 1):
            return None
        return f"For one carrier, reshape the array to {list(shape)}, and {_ONE_SUBBAND_ADVICE}"

    def _explain_swapped(self) -> str | None:
        """Explain a shape that would match with two axes swapped."""
        words = self.words
        # Swapping rx and tx in the layout for the uplink's sake would break the downlink.
        if self.name == "h_ul" and "layer" not in words:
            words = [role if role.endswith("antenna") else word for word, role in self._named_roles]
        for first, second in combinations(range(len(words)), 2):
            swapped = list(words)
            swapped[first], swapped[second] = swapped[second], swapped[first]
            if self._matches_every_axis(swapped):
                return (
                    f"The axes {self.words[first]} and {self.words[second]} look swapped: swap "
                    f"them back, or give {self._format_layout(swapped)}. In a layout, rx and tx "
                    "follow each link's direction, while ue_antenna and bs_antenna do not"
                )
        return None

    def _explain_single_antenna(self) -> str | None:
        """Explain a shape that would match without the UE antenna axis."""
        words = [
            "bs_antenna" if role == "bs_antenna" else word
            for word, role in self._named_roles
            if role != "ue_antenna"
        ]
        if "layer" in self.words or not self._matches_every_axis(words):
            return None
        return (
            f"For a UE with one antenna, give {self._format_layout(words)}; for eigenvectors, the "
            "layout 'eigenvectors'"
        )

    def _explain_subcarriers(self) -> str | None:
        """Explain a shape that would match with subcarriers in place of subbands."""
        words = ["subcarrier" if word == "subband" else word for word in self.words]
        if not self._matches_every_axis(words):
            return None
        return f"If those are subcarriers, give {self._format_layout(words)}"

    def _explain_other_layout(self) -> str | None:
        """Name the tools' layouts that the shape matches."""
        names = [
            name for name, (axes, _) in LAYOUTS.items() if self._matches(axes.split(), self.shape)
        ]
        return f"That shape fits the layout {' or '.join(names)}" if names else None

    def _explain_upa_axes(self) -> str | None:
        """Explain a shape that has a UPA's ports on several axes."""
        cell = self.cell
        if {*UPA_ROLES} & {*self._roles}:
            sizes = get_fixed_sizes(self._roles, cell)
            port_count = math.prod(sizes.get(role, 1) for role in PORT_ROLES)
            return (
                f"The cell has {cell.columns} columns, {cell.rows} rows and {cell.polarisations} "
                f"polarisations, and those axes index {port_count} of its {cell.ports} ports"
            )
        if len(self.shape) > len(self.words) and cell.ports not in self.shape:
            return (
                "If the BS's array lies on several axes, name them horizontal, vertical and "
                "polarisation in the layout, which also sets the port order"
            )
        return None

    def _explain_flattened(self, part_count: int) -> str | None:
        """Explain a last axis, or a matrix's first, as a product of subbands, ports and parts."""
        if not self.shape or len(self.shape) >= len(self.words) + part_count - 1:
            return None
        last_axis = len(self.shape) - 1
        for axis in (last_axis, 0) if len(self.shape) == 2 else (last_axis,):
            factors = self._factorise_axis(self.shape[axis], part_count)
            if len(factors) > 1:
                product = " x ".join(f"{size} {unit}" for unit, size in factors.items())
                shape = [*self.shape[:axis], *factors.values(), *self.shape[axis + 1 :]]
                return (
                    f"The axis of length {self.shape[axis]} may be flattened from {product}. If "
                    f"so, reshape the array in the order in which it was flattened, such as to "
                    f"{shape}. The cell must have that band, and eigenvectors need the layout "
                    "'eigenvectors'"
                )
        return None

    def _factorise_axis(self, length: int, part_count: int) -> dict[str, int]:
        """Return the factors of `length` other than 1 by their units, or none if it has others."""
        vector_count, remainder = divmod(length, self.cell.ports * part_count)
        if remainder or not vector_count:
            return {}
        subband_count = vector_count if vector_count % self.cell.subbands else self.cell.subbands
        row_count = vector_count // subband_count
        if subband_count > MAX_SUBBANDS or row_count > MAX_UE_ANTENNAS:
            return {}
        if "layer" in self.words:
            matrix = {"ports": self.cell.ports, "layers": row_count}
        else:
            matrix = {"UE antennas": row_count, "ports": self.cell.ports}
        factors = {"subbands": subband_count, **matrix, "parts": part_count}
        return {unit: size for unit, size in factors.items() if size > 1}


def _describe_unsigned(name: str, dtype: np.dtype[Any]) -> str:
    """Name both encodings that unsigned IQ can have, which the dtype cannot tell apart."""
    bits = 8 * dtype.itemsize
    return (
        f"{name} must hold signed values, got the unsigned dtype {dtype.name}. If it is offset "
        f"binary, convert it to float and subtract the offset, usually {2 ** (bits - 1)}. If it "
        f"is two's complement that was read as unsigned, view it as int{bits}"
    )
