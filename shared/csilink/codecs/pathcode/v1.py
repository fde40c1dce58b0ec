"""Serves the bundles of pathcode's first design, which `csilink train` no longer makes.

Each graph takes one array, which concatenates inputs that today's graphs take by name. On a ULA,
those inputs depend on each subband's phase.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from csilink.arrays import Array, Complex, Real
from csilink.channel.carrier import compute_carrier_map
from csilink.channel.cell import Cell
from csilink.codecs.pathcode.pathsearch import PathSearch
from csilink.codecs.pathcode.ula import UlaFrontEnd
from csilink.codecs.pathcode.upa import UpaFrontEnd
from csilink.codecs.scheme import State

_DOWNLINK_PATH_COUNT = 5
_PATH_FEATURE_COUNT = 11


class UlaFrontEndV1(UlaFrontEnd):
    """The front end of the first design's ULA bundles."""

    method = "pathcode-line"
    settings: ClassVar[Mapping[str, object]] = {
        "downlink_paths": _DOWNLINK_PATH_COUNT,
        "uplink_paths": 8,
        "path_features": _PATH_FEATURE_COUNT,
        "relations": 8,
    }
    varied_spacings = False

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.search = PathSearch(cell, free_phases=False)

    @override
    def compute_encoder_input(self, w_dl: Complex) -> Mapping[str, Array]:
        return {"downlink": self.find_downlink_paths(w_dl, _DOWNLINK_PATH_COUNT)}

    @override
    def sound(self, h_ul: Complex) -> State:
        paths = super().sound(h_ul)
        relations = _concatenate_flat(3, paths["lag"], paths["sign"], paths["likeness"])
        features = paths["traits"][..., :_PATH_FEATURE_COUNT]
        return {"uplink": _concatenate_flat(2, paths["angle"], features, relations)}


class UpaFrontEndV1(UpaFrontEnd):
    """The front end of the first design's UPA bundles."""

    method = "pathcode-panel"
    varied_spacings = False

    @cached_property
    def _carrier_map(self) -> Complex:
        return compute_carrier_map(self.cell)

    @override
    def _map_centre_to_downlink(self, centre: Real) -> Real:
        return centre

    @override
    def compute_encoder_input(self, w_dl: Complex) -> Mapping[str, Array]:
        ue = super().compute_encoder_input(w_dl)
        return {
            "downlink": _concatenate_flat(
                1, ue["weights"], *_list_subspace_inputs(ue), ue["polarisation"]
            )
        }

    @override
    def sound(self, h_ul: Complex) -> State:
        bs = super().sound(h_ul)
        return {
            "uplink": _concatenate_flat(1, bs["coherence"], *_list_subspace_inputs(bs)),
            "frame": bs["frame"],
        }

    @override
    def restore_precoder(self, output: Real, state: State) -> Complex:
        return super().restore_precoder(output[:, :-1], state)


def _list_subspace_inputs(inputs: State) -> list[Array]:
    """Return the inputs that both graphs take. The first design has no spacings in `setting`."""
    return [inputs["root"], inputs["vectors"], inputs["centre"], inputs["setting"][:, :2]]


def _concatenate_flat(axis: int, *arrays: Array) -> Real:
    """Concatenate `arrays` along `axis`, after flattening each one's later axes into it."""
    flat = [array.reshape(*array.shape[:axis], -1) for array in arrays]
    return np.concatenate(flat, axis=axis, dtype=np.float32)
