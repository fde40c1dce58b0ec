"""The cell: the BS array, the carriers and the subbands, which a channel's shape does not give."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from csilink.arrays import Array, Complex, compute_phasor
from csilink.errors import InvalidInputError
from csilink.files.atomic_write import replace_atomically

MAX_PORTS = 128
MAX_RANK = 4
MAX_SUBBANDS = 19
_MAX_POLARISATIONS = 2
_MAX_PORT_ELEMENTS = 16
_MAX_TILT_DEG = 90
_MAX_SPACING_WAVELENGTHS = 4
_MIN_CARRIER_RATIO = 0.5
_MAX_CARRIER_RATIO = 2
_MIN_CARRIER_HZ = 1e6
_MIN_SUBCARRIER_HZ = 1e3
_SUBCARRIERS_PER_PRB = 12
_BAND_FIELDS = ("subcarriers", "subcarrier_hz", "subband_size", "first_subcarrier")
_PRB_FIELDS = {
    "prbs": "subcarriers",
    "subband_prbs": "subband_size",
    "first_prb": "first_subcarrier",
}
_REQUIRED_BAND_FIELDS = {
    "subcarriers": "subcarriers (or prbs)",
    "subcarrier_hz": "subcarrier_hz",
    "subband_size": "subband_size (or subband_prbs)",
}
_LIST_FIELDS = ("subband_hz", "port_phase_deg")


class Band(tuple[float, ...]):
    """Subband centres and their subcarrier spacing, which `Cell` stores as two fields."""

    subcarrier_hz: float

    @classmethod
    def from_centres(cls, subband_hz: Iterable[float], subcarrier_hz: float) -> Self:
        """Build a band from the subband centres and the subcarrier spacing, both in Hz."""
        result = cls(subband_hz)
        result.subcarrier_hz = subcarrier_hz
        return result


@dataclass(frozen=True)
class Cell:
    """One BS array on an FDD pair of carriers. The defaults are the preset `ula32`.

    Ports run vertical first, then horizontal, then polarisation, as in TS 38.214.

    Attributes:
        row_spacing: Vertical distance between elements, in downlink wavelengths.
        column_spacing: Horizontal distance between elements, in downlink wavelengths.
        subband_hz: Each subband's centre, relative to the carrier.
        carrier_ratio: The array's electrical size on the uplink over that on the downlink.
            None means one physical array, so `uplink_hz / downlink_hz`. Give 1 for a simulator
            that spaces the elements anew at each carrier.
        port_phase_deg: The phase that each port's RF chain adds to both links. Empty for a
            calibrated array.
        port_elements: Elements of one column that make a port, evenly over `row_spacing`.
        tilt_deg: How far below the horizon those elements steer their port.
        subcarrier_hz: The subcarrier spacing, if the band was declared in subcarriers or PRBs.
            It decides how arrays of subcarriers are read. Codecs and fingerprints ignore it.
    """

    rows: int = 1
    columns: int = 32
    polarisations: int = 1
    row_spacing: float = 0.5
    column_spacing: float = 0.5
    downlink_hz: float = 2.60e9
    uplink_hz: float = 2.48e9
    subband_hz: tuple[float, ...] = tuple(720e3 * (index - 6) for index in range(13))
    carrier_ratio: float | None = None
    port_phase_deg: tuple[float, ...] = ()
    port_elements: int = 1
    tilt_deg: float = 0.0
    subcarrier_hz: float | None = None

    def __post_init__(self) -> None:
        # Equal cells must serialise alike, because fingerprints cover the serialised form.
        for name in ("rows", "columns", "polarisations", "port_elements"):
            object.__setattr__(self, name, _validate_count(name, getattr(self, name)))
        for name in ("row_spacing", "column_spacing", "downlink_hz", "uplink_hz"):
            object.__setattr__(self, name, _validate_positive(name, getattr(self, name)))
        if self.carrier_ratio is not None:
            ratio = _validate_positive("carrier_ratio", self.carrier_ratio)
            is_default = ratio == self.uplink_hz / self.downlink_hz
            object.__setattr__(self, "carrier_ratio", None if is_default else ratio)
        self._validate_band()
        self._validate_array()

    def _validate_band(self) -> None:
        """Check the subbands and the carrier, and normalise their types."""
        _require(
            1 <= self.subbands <= MAX_SUBBANDS,
            f"subband_hz must have 1 to {MAX_SUBBANDS} subbands, got {self.subbands}",
        )
        if isinstance(self.subband_hz, Band):
            object.__setattr__(self, "subcarrier_hz", self.subband_hz.subcarrier_hz)
        if self.subcarrier_hz is not None:
            object.__setattr__(self, "subcarrier_hz", _validate_spacing(self.subcarrier_hz))
        object.__setattr__(self, "subband_hz", tuple(map(_normalise_float, self.subband_hz)))
        _require(
            self.downlink_hz >= _MIN_CARRIER_HZ,
            f"downlink_hz must be in Hz, and at least {_MIN_CARRIER_HZ:g}, got "
            f"{self.downlink_hz:g}",
        )
        offsets_hz = (-self.downlink_hz, *self.subband_hz, self.downlink_hz)
        _require(
            all(low < high for low, high in pairwise(offsets_hz)),
            f"subband_hz must be ascending offsets from the carrier, got {self.subband_hz}",
        )

    def _validate_array(self) -> None:
        """Check the array's size, port phases and geometry, and normalise their types."""
        _require(
            self.polarisations <= _MAX_POLARISATIONS,
            f"polarisations must be 1 or {_MAX_POLARISATIONS}, got {self.polarisations}",
        )
        _require(
            self.ports <= MAX_PORTS, f"array must have at most {MAX_PORTS} ports, got {self.ports}"
        )
        phases_deg = tuple(map(_normalise_float, self.port_phase_deg))
        _require(
            len(phases_deg) in (0, self.ports),
            f"port_phase_deg must have one value for each of its {self.ports} ports, got "
            f"{len(phases_deg)}",
        )
        for phase_deg in phases_deg:
            _require(math.isfinite(phase_deg), f"port_phase_deg must be finite, got {phase_deg}")
        object.__setattr__(self, "port_phase_deg", phases_deg if any(phases_deg) else ())
        object.__setattr__(self, "tilt_deg", _normalise_float(self.tilt_deg))
        _require(
            abs(self.tilt_deg) <= _MAX_TILT_DEG,
            f"tilt_deg must be within ±{_MAX_TILT_DEG}, got {self.tilt_deg:g}",
        )
        _require(
            self.port_elements <= _MAX_PORT_ELEMENTS,
            f"port_elements must be at most {_MAX_PORT_ELEMENTS}, got {self.port_elements}",
        )
        _require(
            _MIN_CARRIER_RATIO <= self.uplink_scale <= _MAX_CARRIER_RATIO,
            f"carrier ratio must be {_MIN_CARRIER_RATIO} to {_MAX_CARRIER_RATIO}, got "
            f"{self.uplink_scale:g}",
        )
        for name in ("row_spacing", "column_spacing"):
            spacing = getattr(self, name)
            _require(
                spacing <= _MAX_SPACING_WAVELENGTHS,
                f"{name} must be at most {_MAX_SPACING_WAVELENGTHS} wavelengths, got {spacing:g}",
            )

    @property
    def ports(self) -> int:
        """The number of BS antenna ports."""
        return self.rows * self.columns * self.polarisations

    @property
    def subbands(self) -> int:
        """The number of subbands."""
        return len(self.subband_hz)

    @property
    def uplink_scale(self) -> float:
        """The effective carrier ratio: `carrier_ratio`, or else `uplink_hz / downlink_hz`."""
        return self.carrier_ratio or self.uplink_hz / self.downlink_hz

    @cached_property
    def band_is_assumed(self) -> bool:
        """Whether the band is the presets' default, with no declared subcarrier spacing."""
        return self.subcarrier_hz is None and self.subband_hz == Cell.subband_hz

    @cached_property
    def without_subcarrier_hz(self) -> Cell:
        """The cell as schemes, fingerprints and bundles see it: they work on subbands alone."""
        return self if self.subcarrier_hz is None else replace(self, subcarrier_hz=None)

    @cached_property
    def calibrated(self) -> Cell:
        """The same cell without `port_phase_deg`."""
        return replace(self, port_phase_deg=()) if self.port_phase_deg else self

    def compute_steering_vectors(
        self, horizontal: Array, vertical: Array, *, uplink: bool = False
    ) -> Complex:
        """Return exp(+j k·r) over one polarisation's elements, as `[..., element]`.

        `horizontal` and `vertical` are the direction's cosines along the array's two axes.
        """
        scale = self.uplink_scale if uplink else 1.0
        column, row = np.divmod(np.arange(self.rows * self.columns, dtype=np.float32), self.rows)
        horizontal_cycles = horizontal[..., None] * (scale * self.column_spacing * column)
        return compute_phasor(
            horizontal_cycles + vertical[..., None] * (scale * self.row_spacing * row)
        )

    @cached_property
    def _hash(self) -> int:
        """The hash, cached for speed. It omits fields that may be None, whose hash can vary."""
        return hash(
            (self.ports, self.rows, self.column_spacing, self.uplink_scale, self.subband_hz)
        )

    def __hash__(self) -> int:
        return self._hash

    def to_dict(self) -> dict[str, Any]:
        """Return the fields in their stored order, with `subcarrier_hz` only if it is set."""
        fields = asdict(self)
        if self.subcarrier_hz is None:
            del fields["subcarrier_hz"]
        return fields

    @staticmethod
    def from_dict(fields: Mapping[str, Any]) -> Cell:
        """Build a cell from `to_dict`'s fields. Bundles and requests may add `layers`, unused."""
        layers = fields.get("layers", 1)
        _require(
            layers in (0, 1), f"layers must be absent or 1, got {layers}: give the codec a rank"
        )
        return Cell(**{name: value for name, value in fields.items() if name != "layers"})

    def describe_differences(self, other: Cell) -> str:
        """List the fields in which this cell differs from `other`, for an error message."""
        other_fields = asdict(other)
        return "; ".join(
            f"another {name}"
            if name in _LIST_FIELDS
            else f"{name} {value}, not {other_fields[name]}"
            for name, value in asdict(self).items()
            if value != other_fields[name]
        )

    def __str__(self) -> str:
        """Return a preset's name, or else the fields that differ from `ula32` as JSON."""
        for name, preset in PRESETS.items():
            if preset == self:
                return name
        defaults = Cell().to_dict()
        if self.subcarrier_hz is not None:
            del defaults["subband_hz"]  # `as_cell` rejects a spacing without its band.
        return json.dumps(
            {name: value for name, value in self.to_dict().items() if value != defaults.get(name)}
        )


type CellLike = Cell | str | Mapping[str, Any] | Path


def _normalise_float(value: float) -> float:
    """Convert to `float`, and -0.0 to 0.0, which would serialise differently."""
    return float(value) + 0.0


def _validate_positive(name: str, value: float) -> float:
    _require(0 < float(value) < math.inf, f"{name} must be a positive number, got {value}")
    return float(value)


def _validate_spacing(subcarrier_hz: float) -> float:
    spacing_hz = _validate_positive("subcarrier_hz", subcarrier_hz)
    _require(
        spacing_hz >= _MIN_SUBCARRIER_HZ,
        f"subcarrier_hz must be in Hz and not in kHz, got {spacing_hz:g}",
    )
    return spacing_hz


def _validate_count(name: str, value: float) -> int:
    is_count = float(value) > 0 and float(value).is_integer()
    _require(is_count, f"{name} must be a positive integer, got {value}")
    return int(float(value))


def _require(condition: bool, message: str) -> None:
    """Raise `InvalidInputError` unless `condition` holds. `message` starts with a field's name."""
    if not condition:
        raise InvalidInputError(f"the cell's {message}")


_UPA_8X2 = Cell(rows=2, columns=8, polarisations=2)
_TR38843 = replace(
    _UPA_8X2, row_spacing=3.2, port_elements=4, tilt_deg=12, downlink_hz=2.0e9, uplink_hz=1.9e9
)
PRESETS = {
    "ula32": Cell(),
    "panel8x2": _UPA_8X2,
    "tr38843-32": _TR38843,
    "tr38843-16": replace(_TR38843, columns=4),
}


def band(
    subcarriers: int, subcarrier_hz: float, subband_size: int, first_subcarrier: int = 0
) -> tuple[float, ...]:
    """Return a cell's `subband_hz` for a band of subcarriers (TS 38.214, 5.2.1.4).

    Args:
        subcarriers: The number of subcarriers in the bandwidth part.
        subcarrier_hz: The subcarrier spacing.
        subband_size: The number of subcarriers in a full subband.
        first_subcarrier: Where the bandwidth part starts, counted from common resource block 0,
            as subbands are. So the first subband may be short, like the last.
    """
    count = _validate_count("subcarriers", subcarriers)
    size = _validate_count("subband_size", subband_size)
    offset = _validate_count("first_subcarrier", first_subcarrier) % size if first_subcarrier else 0
    spacing_hz = _validate_spacing(subcarrier_hz)
    _require(
        offset + count <= MAX_SUBBANDS * size,
        f"band must have 1 to {MAX_SUBBANDS} subbands, got {count} subcarriers, {size} in each",
    )
    edges = [0, *range(size - offset, count, size), count]
    subband_count = len(edges) - 1
    # With fewer subbands, their centres would not determine their widths.
    _require(
        not offset or subband_count >= 4,
        f"band must have at least 4 subbands if the first is short, got {subband_count}",
    )
    centres_hz = ((low + high - count) * spacing_hz / 2 for low, high in pairwise(edges))
    return Band.from_centres(centres_hz, spacing_hz)


def as_cell(cell: CellLike | None) -> Cell:
    """Convert a preset's name, or fields in a dict or as JSON, to a cell. None means `ula32`.

    It never opens a file, so it is safe for untrusted input.
    """
    if cell is None:
        return PRESETS["ula32"]
    if isinstance(cell, Cell):
        return cell
    fields: object = cell
    if isinstance(cell, str):
        preset = PRESETS.get(cell.strip().lower())
        if preset:
            return preset
        with suppress(ValueError, RecursionError):
            fields = json.loads(cell)
    if not isinstance(fields, Mapping):
        raise InvalidInputError(
            f"unknown cell {str(cell)[:80]!r}: give one of {', '.join(PRESETS)}, or a JSON object "
            "of its fields. Commands and Python also take that as a .json file"
        )
    return _parse_fields(fields)


def read_cell(cell: CellLike | None) -> Cell:
    """Read a cell from a `.json` file, or else call `as_cell`. Never give it untrusted input."""
    if isinstance(cell, str):
        if not cell.lower().endswith(".json"):
            return as_cell(cell)
    elif not isinstance(cell, os.PathLike):
        return as_cell(cell)
    try:
        fields = json.loads(Path(cell).read_bytes())
        return as_cell("null" if fields is None else fields)
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"cannot read a cell from {cell}: {error}") from error


def save_cell(cell: Cell, path: Path | str) -> None:
    """Write the cell's fields as JSON, one on each line."""
    lines = [f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in cell.to_dict().items()]
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def _parse_fields(user_fields: Mapping[Any, Any]) -> Cell:
    """Build a cell from fields as a user spells them, with the band in subcarriers or PRBs.

    Values may be arrays, as a MATLAB struct's are. An empty one counts as absent.
    """
    fields: dict[str, Any] = {}
    for key, value in user_fields.items():
        name = _parse_field_name(key)
        numbers = _parse_numbers(name, value)
        if not numbers:
            continue
        _require(
            name in _LIST_FIELDS or len(numbers) == 1,
            f"{name} must be one number, got {len(numbers)}",
        )
        if name in _PRB_FIELDS:
            prb_count = _validate_count(name, numbers[0]) if numbers[0] else 0
            numbers = [_SUBCARRIERS_PER_PRB * prb_count]
            name = _PRB_FIELDS[name]
        _require(name not in fields, f"{name} must be given only once, got it again as {key}")
        fields[name] = numbers if name in _LIST_FIELDS else numbers[0]
    band_fields = {name: fields.pop(name) for name in _BAND_FIELDS if name in fields}
    if "subband_hz" in fields and band_fields.keys() == {"subcarrier_hz"}:
        fields |= band_fields
    elif band_fields:
        missing = [
            _REQUIRED_BAND_FIELDS[name]
            for name in _REQUIRED_BAND_FIELDS.keys() - band_fields.keys()
        ]
        _require(not missing, f"band also needs {' and '.join(sorted(missing))}")
        _require("subband_hz" not in fields, "band must be subband_hz or subcarriers, got both")
        fields["subband_hz"] = band(**band_fields)
    return Cell.from_dict(fields)


def _parse_field_name(key: object) -> str:
    """Return the standard spelling of a field's name, or raise with the closest valid one."""
    valid_names = list(dict.fromkeys([*Cell.__dataclass_fields__, *_BAND_FIELDS, *_PRB_FIELDS]))
    name = str(key).strip().lower().replace("polarization", "polarisation")
    if name in (*valid_names, "layers"):
        return name
    matches = get_close_matches(name[:40], valid_names, n=1)
    hint = f" (is it {matches[0]}?)" if matches else ""
    raise InvalidInputError(
        f"a cell has no field {str(key)[:40]!r}{hint}. Its fields are {', '.join(valid_names)}"
    )


def _parse_numbers(name: str, value: Any) -> list[float]:
    """Flatten a field's scalar or array to floats. None gives an empty list."""
    try:
        return [] if value is None else [float(item) for item in np.ravel(value).tolist()]
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInputError(f"the cell's {name} must be numeric, got {value!r:.40}") from error
