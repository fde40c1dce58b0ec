"""MATLAB's structs, cell arrays, strings, tables and objects, as plain arrays under paths.

Only mat-io decodes strings, tables and other objects. It needs a compiler to install, so it is the
optional `matlab` extra. Without it, SciPy and h5py read everything else.
"""

import re
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io.matlab import MatlabOpaque, loadmat, varmats_from_mat, whosmat

from csilink.arrays import Array
from csilink.files.matlab_hdf5 import load_hdf5_variable

_PLAIN_CLASSES = re.compile(r"double|single|u?int\d+|logical|char")


def list_v5_variables(path: Path) -> dict[str, bool]:
    """List the variables of a v5 file, each with whether `read_plain_array` reads it."""
    try:
        return {
            name: bool(_PLAIN_CLASSES.fullmatch(matlab_class))
            for name, _, matlab_class in whosmat(str(path))
        }
    except TypeError:  # `whosmat` fails on a string or an object.
        with path.open("rb") as file:
            # The objects' data is a variable with no name.
            return {name: False for name, _ in varmats_from_mat(file) if name}


def read_plain_array(path: Path, variable: str) -> Array:
    """Read a numeric, logical or character variable of a v5 file."""
    return np.asarray(loadmat(path, variable_names=[variable], spmatrix=False)[variable])


def read_nested_arrays(path: Path, variable: str) -> dict[str, Array | None]:
    """Read each array in a variable, under a path such as `run/h_dl`.

    The scalars or strings of a cell array or a struct array make one array of its shape. Larger
    arrays make such an array of objects. None stands for a value that needs the `matlab` extra.
    """
    with warnings.catch_warnings(action="ignore"):  # About types that no channel file needs.
        value = _load_variable(path, variable)
    return {variable + subpath: array for subpath, array in _flatten_value(value, {}).items()}


def _load_variable(path: Path, variable: str) -> Any:
    """Read a variable with mat-io if it is installed, and else with h5py or SciPy."""
    if find_spec("matio"):
        from matio import load_from_mat

        return load_from_mat(path, variable_names=[variable])[variable]
    try:
        if h5py.is_hdf5(path):
            return load_hdf5_variable(path, variable)
        return loadmat(path, variable_names=[variable], spmatrix=False)[variable]
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(f"{error} (csilink's matlab extra reads more types)") from error


def _flatten_value(value: Any, visited: dict[int, Any]) -> dict[str, Array | None]:
    """Map the subpath of each array in `value`, such as `/h_dl` or "", to that array.

    Handle objects may point at each other, so one that is in `visited` is not opened again.
    """
    if isinstance(value, MatlabOpaque):
        return {"": None}
    fields = value
    if hasattr(value, "classname") and hasattr(value, "properties"):  # An object from mat-io.
        fields = {} if id(value) in visited else value.properties
        visited[id(value)] = value
    if isinstance(value, np.void):
        fields = dict(zip(value.dtype.names or (), value.item(), strict=True))
    if hasattr(fields, "items") and not hasattr(fields, "dtype"):  # A table or a map, too.
        return {
            f"/{name}{subpath}": array
            for name, field in fields.items()
            for subpath, array in _flatten_value(field, visited).items()
        }
    array = np.asarray(value)
    if array.dtype.kind == "T":
        return {"": np.array(array.tolist(), str)}
    if array.dtype.kind not in "OV":
        return {"": array}
    if not array.ndim and array.item() is value:
        return {}
    elements = [_flatten_value(element, visited) for element in array.ravel()]
    return {
        subpath: _gather_elements([element[subpath] for element in elements], array.shape)
        for subpath in (elements[0] if elements else ())
        if all(subpath in element for element in elements)
    }


def _gather_elements(elements: Sequence[Array | None], shape: tuple[int, ...]) -> Array | None:
    """Make one array of `shape` from the elements of a cell array, or of a struct array's field."""
    arrays = [element for element in elements if element is not None]
    if len(arrays) < len(elements):
        return None
    if len(arrays) == 1:
        return arrays[0]
    if all(array.size == 1 or (array.dtype.kind == "U" and not array.size) for array in arrays):
        return np.array([array.item() if array.size else "" for array in arrays]).reshape(shape)
    return np.fromiter(arrays, object).reshape(shape)
