"""Axis names, their roles, and shape matching. See docs/channels.md.

A layout is a list of words, one for each axis. A word's role is its meaning on one link: `rx` has
the role `ue_antenna` on the downlink, and `bs_antenna` on the uplink.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from csilink.channel.cell import Cell
from csilink.channel.checks import MAX_UE_ANTENNAS
from csilink.errors import InvalidInputError

LAYOUTS = {
    "csilink": ("sample subband ue_antenna bs_antenna", "3gpp"),
    "sionna-phy": ("sample rx_node rx tx_node tx symbol subcarrier", "sionna"),
    "sionna-rt": ("rx_node rx tx_node tx time subcarrier", "sionna"),
    "matlab": ("subcarrier symbol rx tx sample", "matlab"),
    "quadriga": ("rx tx subcarrier snapshot", "quadriga"),
    "deepmimo": ("sample rx tx subcarrier", "deepmimo"),
    "sequences": ("time sample subband ue_antenna bs_antenna", "3gpp"),
    "eigenvectors": ("sample subband bs_antenna layer", "3gpp"),
}
"""Each tool's axes and port order."""
SAMPLE_ROLES = ("sample", "ue_node", "bs_node")
TIME_ROLES = ("time", "symbol")
FREQUENCY_ROLES = ("subband", "subcarrier")
UPA_ROLES = ("polarisation", "horizontal", "vertical")
"""The axes of a UPA, slowest first in the port order of TS 38.214."""
PORT_ROLES = (*UPA_ROLES, "bs_antenna")
"""The axes that index ports. `bs_antenna` counts through whatever the others do not."""
TIME_WORDS = ("time", "slot", "report")
_ROLES = {
    **{word: (word, word) for word in ("subband", "ue_antenna", "re_im", "symbol", *PORT_ROLES)},
    **dict.fromkeys(("sample", "batch", "user", "snapshot"), ("sample",) * 2),
    **dict.fromkeys(("subcarrier", "carrier", "frequency"), ("subcarrier",) * 2),
    **dict.fromkeys(TIME_WORDS, ("time",) * 2),
    **dict.fromkeys(("rx", "rx_ant"), ("ue_antenna", "bs_antenna")),
    **dict.fromkeys(("tx", "tx_ant"), ("bs_antenna", "ue_antenna")),
    "port": ("bs_antenna",) * 2,
    "polarization": ("polarisation",) * 2,
    "layer": ("ue_antenna",) * 2,
    "rx_node": ("ue_node", "bs_node"),
    "tx_node": ("bs_node", "ue_node"),
}
"""Each word's role on the downlink, and on the uplink."""


class Placement(NamedTuple):
    """The role and the size of each axis. `absent` indexes those that the array lacks (size 1)."""

    roles: tuple[str, ...]
    shape: tuple[int, ...]
    absent: tuple[int, ...]


def get_roles(words: Sequence[str], *, uplink: bool) -> tuple[str, ...]:
    """Return the role of each of a layout's words on one link."""
    unknown = [word for word in words if word not in _ROLES]
    if unknown:
        raise InvalidInputError(
            f"unknown layout or axis {unknown[0][:80]!r}: give one of {', '.join(LAYOUTS)}, or "
            f"the axes in order, from {', '.join(_ROLES)}"
        )
    # Antennas swap roles only as a pair: a lone tx is the BS on both links, and a lone rx the UE.
    antennas_swap = bool({"rx", "rx_ant"} & {*words}) and bool({"tx", "tx_ant"} & {*words})
    roles = []
    for word in words:
        downlink_role, uplink_role = _ROLES[word]
        swaps = uplink and (antennas_swap or word.endswith("node"))
        roles.append(uplink_role if swaps else downlink_role)
    # Symbols are the time steps, unless another axis counts those.
    return tuple("time" if role == "symbol" and "time" not in roles else role for role in roles)


def get_fixed_sizes(roles: Sequence[str], cell: Cell) -> dict[str, int]:
    """Return the axis size of each of `roles` that `cell` determines."""
    sizes = {"polarisation": cell.polarisations, "horizontal": cell.columns, "vertical": cell.rows}
    sizes["bs_antenna"] = cell.ports // math.prod(
        sizes[role] for role in UPA_ROLES if role in roles
    )
    sizes["subband"] = cell.subbands
    sizes["re_im"] = 2
    return {role: size for role, size in sizes.items() if role in roles}


def find_placement(
    words: Sequence[str], shape: Sequence[int], cell: Cell, *, uplink: bool
) -> Placement | None:
    """Assign a size to each role, or return None if `shape` does not match `words` and `cell`."""
    roles = get_roles(words, uplink=uplink)
    for absent in _list_optional_axes(words, roles, len(shape), cell):
        sizes = iter(shape)
        axes = [(role, None if axis in absent else next(sizes)) for axis, role in enumerate(roles)]
        if "ue_antenna" not in roles:
            last_port_axis = max(axis for axis, role in enumerate(roles) if role in PORT_ROLES)
            axes.insert(last_port_axis + 1, ("ue_antenna", None))
        placement = Placement(
            roles=tuple(role for role, _ in axes),
            shape=tuple(1 if size is None else size for _, size in axes),
            absent=tuple(axis for axis, (_, size) in enumerate(axes) if size is None),
        )
        if _matches_cell(placement, cell):
            return placement
    return None


def _matches_cell(placement: Placement, cell: Cell) -> bool:
    """Return whether the sizes in `placement` are valid for `cell`."""
    sizes = dict(zip(placement.roles, placement.shape, strict=True))
    return (
        get_fixed_sizes(placement.roles, cell).items() <= sizes.items()
        and math.prod(sizes.get(role, 1) for role in PORT_ROLES) == cell.ports
        and 1 <= sizes["ue_antenna"] <= MAX_UE_ANTENNAS
        and sizes.get("subcarrier", cell.subbands) >= cell.subbands
    )


def _list_optional_axes(
    words: Sequence[str], roles: Sequence[str], axis_count: int, cell: Cell
) -> Iterator[Sequence[int]]:
    """Yield each set of axes that an array may lack: those that cannot be taken for others."""
    if axis_count == len(roles) - 1:
        too_many_for_antennas = cell.subbands > MAX_UE_ANTENNAS
        if "layer" in words or (too_many_for_antennas and " ".join(words) == LAYOUTS["csilink"][0]):
            yield [roles.index("ue_antenna")]
    if axis_count == len(roles) or (roles[-1] == "sample" and 2 <= axis_count < len(roles)):
        yield range(axis_count, len(roles))  # MATLAB drops trailing axes of length 1.
    elif axis_count == len(roles) - 1 and "sample" in roles:
        yield [roles.index("sample")]
