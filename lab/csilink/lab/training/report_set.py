"""A data set of target eigenvectors and a codec's reports on them. See docs/formats.md."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from csilink.arrays import Bytes, Complex, Mask
from csilink.channel.cell import Cell
from csilink.codecs.payload import as_payload
from csilink.errors import InvalidInputError
from csilink.files.reading import ArrayFile, check_version
from csilink.files.writing import save_arrays

FORMAT_VERSION = 1
_VERSION_KEY = "reports_version"
_STORED_KEYS = _VERSION_KEY, "target", "payload", "is_validation", "codec"


@dataclass(frozen=True, kw_only=True)
class ReportSet:
    """All that the owner of a decoder shares, so that another party can train an encoder for it.

    Attributes:
        target: `[sample, subband, bs_antenna]`, calibrated unit eigenvectors after BCE.
        payload: `[sample, byte]`, the codec's report on each target.
        is_validation: `[sample]`, true for the samples of the validation sites.
        settings: The bundle's, which define the preprocessing and the payload's fields.
        pairing_id: The identity of the codec whose decoder reads the payloads.
    """

    target: Complex
    payload: Bytes
    is_validation: Mask
    method: str
    bits: int
    cell: Cell
    settings: dict[str, Any]
    pairing_id: str

    def __post_init__(self) -> None:
        sample_count = len(as_payload(self.payload, self.bits))
        expected_shape = [sample_count, self.cell.subbands, self.cell.ports]
        if list(self.target.shape) != expected_shape or self.target.dtype != np.complex64:
            raise InvalidInputError(
                f"target must be complex64 {expected_shape}, "
                f"got {self.target.dtype} {list(self.target.shape)}"
            )
        norms = np.sqrt(np.vecdot(self.target, self.target).real)
        is_unit = np.isclose(norms, 1, atol=1e-3)
        if not is_unit.all():
            raise InvalidInputError(f"each target must have norm 1, got {norms[~is_unit][0]:g}")
        if self.is_validation.shape != (sample_count,) or self.is_validation.dtype != bool:
            raise InvalidInputError(
                f"is_validation must be bool [{sample_count}], "
                f"got {self.is_validation.dtype} {list(self.is_validation.shape)}"
            )
        validation_count = np.count_nonzero(self.is_validation)
        if not 0 < validation_count < sample_count:
            raise InvalidInputError(
                f"is_validation must mark 1 to {sample_count - 1} samples, got {validation_count}"
            )

    def save(self, path: Path | str) -> None:
        """Write an `.npz`."""
        codec = {
            "method": self.method,
            "bits": self.bits,
            "cell": self.cell.to_dict(),
            "settings": self.settings,
            "pairing_id": self.pairing_id,
        }
        arrays = {
            _VERSION_KEY: np.array(FORMAT_VERSION),
            "target": self.target,
            "payload": self.payload,
            "is_validation": self.is_validation,
            "codec": np.array(json.dumps(codec)),
        }
        save_arrays(path, arrays)

    @staticmethod
    def load(path: Path | str) -> ReportSet:
        """Read and validate a file that `save` wrote."""
        file = ArrayFile(path)
        if _VERSION_KEY not in file.names:
            raise InvalidInputError(f"{path} holds no reports; csilink export-reports writes them")
        stored = file.read(_STORED_KEYS)
        check_version(path, "reports", stored[_VERSION_KEY], FORMAT_VERSION)
        try:
            codec = json.loads(stored["codec"].item())
            return ReportSet(
                target=stored["target"],
                payload=stored["payload"],
                is_validation=stored["is_validation"],
                method=codec["method"],
                bits=codec["bits"],
                cell=Cell.from_dict(codec["cell"]),
                settings=codec["settings"],
                pairing_id=codec["pairing_id"],
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidInputError(f"{path} is not a valid file of reports: {error}") from error
