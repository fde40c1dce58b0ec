"""The orders in which tools number a UPA's ports."""

from collections.abc import Collection

import numpy as np

from csilink.arrays import Ints
from csilink.channel.cell import Cell
from csilink.errors import InvalidInputError

_UPA_AXES = ("vertical", "horizontal", "polarisation")
PORT_ORDERS = {
    **dict.fromkeys(("3gpp", "sionna", "matlab"), "vertical horizontal polarisation"),
    "quadriga": "polarisation vertical horizontal",
    "deepmimo": "horizontal vertical polarisation",
}
"""Each tool's UPA axes, with the fastest index first."""


def parse_port_order(order: str) -> tuple[str, ...]:
    """Return the UPA axes, fastest first, for a tool's name or a list of the three axes."""
    text = order.strip().lower().replace("polarization", "polarisation")
    axes = tuple(PORT_ORDERS.get(text, text).replace(",", " ").split())
    if sorted(axes) != sorted(_UPA_AXES):
        raise InvalidInputError(
            f"unknown port order {order[:80]!r}: give one of {', '.join(PORT_ORDERS)}, or the "
            f"words {', '.join(_UPA_AXES)} with the fastest index first"
        )
    return axes


def compute_port_indices(cell: Cell, axes: tuple[str, ...]) -> Ints:
    """Return the index of each of the cell's ports in an array of that order."""
    sizes = dict(zip(_UPA_AXES, (cell.rows, cell.columns, cell.polarisations), strict=True))
    indices = np.arange(cell.ports).reshape([sizes[axis] for axis in axes], order="F")
    return indices.transpose([axes.index(axis) for axis in _UPA_AXES]).ravel(order="F")


def find_port_permutation(cell: Cell, order: str, roles: Collection[str]) -> Ints | None:
    """Return `compute_port_indices` for an array with `roles`, or None if it is the identity.

    A UPA axis among `roles` is merged as a slower index than the rest, which follow `order`.
    """
    merged_axes = [axis for axis in parse_port_order(order) if axis not in roles]
    separate_axes = [axis for axis in _UPA_AXES if axis in roles]
    indices = compute_port_indices(cell, (*merged_axes, *separate_axes))
    return None if (np.diff(indices) == 1).all() else indices
