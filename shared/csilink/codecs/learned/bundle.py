"""A trained codec on disk: a manifest, two ONNX graphs and the weights. See docs/formats.md."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from csilink.channel.cell import Cell
from csilink.errors import InvalidInputError
from csilink.files.atomic_write import replace_atomically
from csilink.files.reading import check_version

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
ENCODER = "encoder.onnx"
DECODER = "decoder.onnx"
WEIGHTS = "weights.safetensors"
_IDENTITY_KEYS = "method", "bits", "cell", "settings", "sha256"
"""The manifest's entries that determine a codec's results."""


@dataclass(frozen=True)
class _BundleMetadata:
    """The fields that a manifest and a bundle share.

    Attributes:
        method: Names the scheme that runs the graphs, and so their preprocessing.
        cell: The cell that the graphs were trained for.
        settings: The method's settings, which the fingerprint covers.
        training: The record of the run, which the fingerprint does not cover.
    """

    method: str
    bits: int
    cell: Cell
    settings: dict[str, Any]
    training: dict[str, Any]


@dataclass(frozen=True)
class Manifest(_BundleMetadata):
    """A bundle's metadata, with the SHA-256 of each file and the hash that identifies it."""

    sha256: dict[str, str]
    identity: str

    @staticmethod
    def load(directory: Path | str) -> Manifest:
        """Read a bundle's manifest, and reject one that was altered."""
        directory = Path(directory)
        with _translate_read_errors(directory):
            stored = json.loads((directory / MANIFEST).read_bytes())
            check_version(directory, "bundle", stored["format_version"], FORMAT_VERSION)
            if _compute_identity(stored) != stored["identity"]:
                raise _create_altered_file_error(directory / MANIFEST)
            file_names = [ENCODER, DECODER]
            if WEIGHTS in stored["sha256"]:
                file_names.append(WEIGHTS)
            return Manifest(
                method=stored["method"],
                bits=stored["bits"],
                cell=Cell.from_dict(stored["cell"]),
                settings=stored["settings"],
                training=stored["training"],
                sha256={name: stored["sha256"][name] for name in file_names},
                identity=stored["identity"],
            )

    def read_file(self, directory: Path, name: str) -> bytes:
        """Read a file of the bundle in `directory`, and reject one whose SHA-256 differs."""
        with _translate_read_errors(directory):
            content = (directory / name).read_bytes()
        if _compute_sha256(content) != self.sha256[name]:
            raise _create_altered_file_error(directory / name)
        return content


@dataclass(frozen=True)
class Bundle(_BundleMetadata):
    """A bundle with the content of each of its files. `identity` is set once it is loaded."""

    files: dict[str, bytes]
    identity: str = ""

    def save(self, directory: Path | str) -> None:
        """Write the files, and then the manifest."""
        directory = Path(directory)
        manifest = {
            "format_version": FORMAT_VERSION,
            "method": self.method,
            "bits": self.bits,
            "cell": self.cell.without_subcarrier_hz.to_dict(),
            "settings": self.settings,
            "sha256": {name: _compute_sha256(content) for name, content in self.files.items()},
        }
        manifest |= {"identity": _compute_identity(manifest), "training": self.training}
        manifest_text = json.dumps(manifest, indent=2) + "\n"
        for name, content in {**self.files, MANIFEST: manifest_text.encode()}.items():
            with replace_atomically(directory / name) as temporary_path:
                temporary_path.write_bytes(content)

    @staticmethod
    def load(directory: Path | str) -> Bundle:
        """Read a bundle, and reject one whose files were altered."""
        directory = Path(directory)
        manifest = Manifest.load(directory)
        files = {name: manifest.read_file(directory, name) for name in manifest.sha256}
        return Bundle(
            method=manifest.method,
            bits=manifest.bits,
            cell=manifest.cell,
            settings=manifest.settings,
            training=manifest.training,
            files=files,
            identity=manifest.identity,
        )


def _compute_identity(manifest: dict[str, Any]) -> str:
    """Hash a manifest's entries as they are stored, since today's `Cell` may have more fields."""
    entries = {key: manifest[key] for key in _IDENTITY_KEYS}
    return _compute_sha256(json.dumps(entries, sort_keys=True).encode())


def _create_altered_file_error(path: Path) -> InvalidInputError:
    return InvalidInputError(f"{path} has changed since the bundle was written")


@contextmanager
def _translate_read_errors(directory: Path) -> Iterator[None]:
    """Raise `InvalidInputError` for a missing file or a malformed manifest."""
    try:
        yield
    except InvalidInputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InvalidInputError(f"{directory} is not a complete bundle: {error!r}") from error


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
