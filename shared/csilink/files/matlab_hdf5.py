"""A variable of a v7.3 `.mat` file, read with h5py into the types that SciPy gives for v5."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io.matlab import MatlabOpaque

from csilink.arrays import Array
from csilink.files.lazy_arrays import Hdf5Array, open_hdf5

_CLASSDEF_OBJECT = 3
"""The `MATLAB_object_decode` of strings, tables and other objects. Other values mark structs."""
_EMPTY_DTYPES = {b"char": str, b"cell": object, b"struct": object}


def load_hdf5_variable(path: Path, variable: str) -> Any:
    """Read a variable whole. Each string or object in it is an empty `MatlabOpaque`."""
    with open_hdf5(path) as file:
        return _read_node(file[variable], path)


def _read_node(node: Any, path: Path) -> Any:
    """Read a dataset or a group by its MATLAB attributes. A sparse matrix gives None."""
    if node.attrs.get("MATLAB_object_decode") == _CLASSDEF_OBJECT:
        return MatlabOpaque([])
    if "MATLAB_sparse" in node.attrs:
        return None
    if node.attrs.get("MATLAB_empty"):
        # The data of an empty array is its shape.
        return np.empty(node[()], _EMPTY_DTYPES.get(node.attrs["MATLAB_class"], float))
    if isinstance(node, h5py.Group):
        return _read_struct(node, path)
    if h5py.check_ref_dtype(node.dtype):
        references = node[()].T
        elements = (_read_node(node.file[reference], path) for reference in references.flat)
        return np.fromiter(elements, object).reshape(references.shape)
    return Hdf5Array(node, path)[()]


def _read_struct(group: Any, path: Path) -> dict[str, Any] | Array:
    """Read a scalar struct as a dict, and a struct array as a structured array."""
    fields = {name: _read_node(node, path) for name, node in group.items()}
    # In a struct array, each field is an array of references with no class of its own.
    if not fields or any("MATLAB_class" in node.attrs for node in group.values()):
        return fields
    return np.rec.fromarrays(list(fields.values()), names=list(fields))
