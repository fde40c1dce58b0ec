"""The stored outcomes from which a simulation resumes. See docs/simulation.md."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from csilink.codecs import Codec
from csilink.errors import InvalidInputError
from csilink.files.atomic_write import replace_atomically
from csilink.import_graph import collect_sources, digest_sources
from csilink.lab.simulation.outcome import Outcome
from csilink.lab.simulation.setup import Setup

FORMAT_VERSION = 1
_SIMULATOR_MODULE = "csilink.lab.simulation.run"
_LIBRARIES = ("numpy", "sionna", "torch")
"""They make a drop's random draws, and its block error rates."""
_DIGEST_CHARACTERS = 16


def compute_simulator_digest(setup: Setup) -> str:
    """Hash what an outcome depends on, other than its drop, its paths and its codec's fingerprint.

    That is the exact setup, every csilink module that a drop imports, and the libraries' versions.
    A fingerprint covers what a payload means, but not how a shipped encoder searches for it.
    """
    source_digest = digest_sources(collect_sources(_SIMULATOR_MODULE))
    versions = [package.version for name in _LIBRARIES for package in distributions(name=name)]
    description = repr((setup, source_digest, versions))
    return hashlib.sha256(description.encode()).hexdigest()[:_DIGEST_CHARACTERS]


class _Key(NamedTuple):
    drop: int
    codec_name: str
    fingerprint: str


class Journal:
    """A file of JSON lines: the settings, and then the outcome of each codec in each drop.

    Args:
        file: None keeps the outcomes only in memory.
        settings: The command's options. A file with other values is rejected.
        digest: From `compute_simulator_digest`. An outcome with another digest is ignored.
        overwrite: Whether to replace an existing file, at the first outcome, and not resume it.
    """

    def __init__(
        self,
        file: Path | str | None,
        settings: Mapping[str, Any],
        digest: str,
        *,
        overwrite: bool = False,
    ) -> None:
        file = None if file is None else Path(file)
        self._file = file
        self._header = {"drops_version": FORMAT_VERSION, **settings}
        self._digest = digest
        self._outcomes_by_digest: dict[_Key, dict[str | None, Outcome]] = {}
        self._has_header = file is not None and file.exists() and not overwrite
        if file and self._has_header:
            self._read_file(file)

    def get_outcome(self, drop: int, codec: Codec) -> Outcome | None:
        """Return the stored outcome, or None if there is none that is still valid."""
        outcomes = self._outcomes_by_digest.get(_Key(drop, codec.name, codec.fingerprint), {})
        if self._digest in outcomes:
            return outcomes[self._digest]
        # csilink 0.2 stored no digest. It overstated the CQI of a codec that uses the uplink, and
        # drew channels without the cell's port phases.
        if codec.uses_uplink or codec.cell.port_phase_deg:
            return None
        return outcomes.get(None)

    def is_outdated(self, drop: int, codec: Codec) -> bool:
        """Return whether the only stored outcomes come from another version of the simulator."""
        is_stored = _Key(drop, codec.name, codec.fingerprint) in self._outcomes_by_digest
        return is_stored and self.get_outcome(drop, codec) is None

    def add_outcome(self, drop: int, codec: Codec, outcome: Outcome) -> None:
        """Store an outcome, and append it to the file."""
        key = _Key(drop, codec.name, codec.fingerprint)
        self._outcomes_by_digest.setdefault(key, {})[self._digest] = outcome
        if self._file is None:
            return
        if not self._has_header:
            with replace_atomically(self._file) as scratch:
                scratch.write_text(json.dumps(self._header), encoding="utf-8")
            self._has_header = True
        record = {
            "drop": drop,
            "codec": codec.name,
            "rank": codec.rank,
            "fingerprint": codec.fingerprint,
            "simulator_digest": self._digest,
        }
        with self._file.open("a", encoding="utf-8") as stream:
            # The newline comes first, so that a truncated line cannot corrupt the next one.
            stream.write("\n" + json.dumps(record | asdict(outcome)))

    def _read_file(self, file: Path) -> None:
        with file.open("rb") as stream:
            self._check_header(file, _parse_line(stream.readline()))
            for record in filter(None, map(_parse_line, stream)):
                del record["rank"]  # The fingerprint covers it.
                key = _Key(record.pop("drop"), record.pop("codec"), record.pop("fingerprint"))
                digest = record.pop("simulator_digest", None)
                self._outcomes_by_digest.setdefault(key, {})[digest] = Outcome(**record)

    def _check_header(self, file: Path, header: Mapping[str, Any]) -> None:
        """Raise `InvalidInputError` unless the file has this format and these settings."""
        if header.get("drops_version") != FORMAT_VERSION:
            raise InvalidInputError(
                f"{file} must have drops_version {FORMAT_VERSION}, got "
                f"{header.get('drops_version')}. Choose another --out, or add --force to replace it"
            )
        differences = [
            f"{name} {header.get(name)}, not {value}"
            for name, value in self._header.items()
            if header.get(name) != value
        ]
        if differences:
            raise InvalidInputError(
                f"{file} was run with {'; '.join(differences)}. Give the same options to resume, "
                "choose another --out, or add --force to replace it"
            )


def _parse_line(line: bytes) -> dict[str, Any]:
    """Return a line's record, which is empty if the line is truncated. Its drop then runs again."""
    try:
        return dict(json.loads(line))
    except ValueError, TypeError:
        return {}
