"""The base of the schemes whose two networks come from a bundle."""

import shlex
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, override

from csilink.arrays import Array, Bytes, Complex, Real
from csilink.channel.cell import Cell
from csilink.codecs.graph import Graph
from csilink.codecs.learned.bundle import DECODER, ENCODER, Bundle, Manifest
from csilink.codecs.payload import Packer
from csilink.codecs.scheme import Complexity, Measurement, Scheme, State
from csilink.errors import InvalidInputError

CUSTOM_FAMILY = "FILE.py:CLASS"
"""The `family` of the schemes for a user's networks, which `--model` trains, not `--method`."""
SPACING_TOLERANCE = 0.98, 1.02
"""The range of spacings, as multiples of the trained one, where training did not vary them."""
_ROUNDING_MARGIN = 1e-9


class LearnedScheme(Scheme):
    """The processing before and after two networks, which training and serving share.

    A subclass in `families.LEARNED_METHODS` serves the bundles of its `method`. Training uses a
    scheme without `networks`.

    Attributes:
        family: The name that `csilink train --method` takes.
        decoder_inputs: The arrays of `sound` that the decoder takes. `restore_precoder` may use
            others.
        settings: Recorded in each bundle. Change them whenever the networks' inputs change meaning.
    """

    method: ClassVar[str]
    family: ClassVar[str]
    decoder_inputs: ClassVar[tuple[str, ...]]
    settings: ClassVar[Mapping[str, object]]
    networks: Networks
    uses_uplink = True
    single_layer = True

    def __init__(self, cell: Cell) -> None:
        super().__init__(self.method, cell, rank=1)

    @classmethod
    @abstractmethod
    def list_incompatibilities(cls, trained: Cell, cell: Cell) -> Iterator[str]:
        """Yield each reason why weights for the cell `trained` cannot serve `cell`."""

    @staticmethod
    def create_packer(settings: Mapping[str, Any], bits: int) -> Packer:
        """Return the packer of a report's fields, from a manifest's `settings`."""
        return Packer(settings["fields"], bits)

    @abstractmethod
    def compute_encoder_input(self, w_dl: Complex) -> Mapping[str, Array]:
        """Return the encoder's inputs for `[sample, subband, bs_antenna]` after BCE."""

    @abstractmethod
    def restore_precoder(self, output: Real, state: State) -> Complex:
        """Convert the decoder's output to unit vectors, `[sample, subband, bs_antenna]`.

        `state` holds the arrays of `sound`, and the report's `levels`.
        """

    def bind_networks(self, name: str, networks: Networks) -> None:
        """Make the scheme serve a bundle as the codec `name`."""
        self.name = name
        self.networks = networks
        self.bits = networks.manifest.bits
        record = networks.manifest.training
        if counts := record.get("complexity"):
            self.complexity = Complexity(
                parameters=tuple(counts["parameters"]), operations=tuple(counts["operations"])
            )
        if isinstance(record.get("samples"), int):
            self.training = f"{record['samples']:,} samples"
            if "started_from" in record:
                self.training += ", from earlier weights"

    @property
    @override
    def identity(self) -> str:
        """The bundle's identity, or that of the bundle whose decoder it was paired with."""
        manifest = self.networks.manifest
        return str(manifest.settings.get("pairing_id", manifest.identity))

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        return self._run_encoder(measured)[0]

    def _run_encoder(self, measured: Measurement) -> tuple[Bytes, list[Array]]:
        """Return the payload, and the encoder's further outputs."""
        encoder, _ = self.networks.graphs
        levels, *further_outputs = encoder(self.compute_encoder_input(measured.vectors[..., 0]))
        return self.networks.packer.pack(levels), further_outputs

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        _, decoder = self.networks.graphs
        inputs = {**state, "levels": self.networks.packer.unpack(payload)}
        return self.restore_precoder(decoder(inputs)[0], inputs)[..., None], {}


class Networks:
    """The factory of a bundle's schemes. It reads the graphs when they are first needed.

    Attributes:
        graphs: The encoder and the decoder.
    """

    def __init__(self, directory: Path, manifest: Manifest, method: type[LearnedScheme]) -> None:
        self._directory = directory
        self._method = method
        self.manifest = manifest
        self.usual_cell = manifest.cell
        self.packer = method.create_packer(manifest.settings, manifest.bits)
        self.graphs = (
            Graph(partial(self._verify_file, ENCODER)),
            Graph(partial(self._verify_file, DECODER)),
        )

    def _verify_file(self, name: str) -> Path:
        """Check a file against the manifest's SHA-256, and return its path."""
        self.manifest.read_file(self._directory, name)
        return self._directory / name

    def load_graphs(self) -> Self:
        """Read the files now, so that a damaged one is rejected and a later change is harmless."""
        bundle = Bundle.load(self._directory)
        if bundle.identity != self.manifest.identity:
            raise InvalidInputError(f"{self._directory} was replaced while it was being loaded")
        self.graphs = Graph(bundle.files[ENCODER]), Graph(bundle.files[DECODER])
        return self

    def __call__(self, name: str, cell: Cell, rank: int) -> LearnedScheme:
        """Return the bundle's scheme for one layer on `cell`."""
        reasons = list(self._method.list_incompatibilities(self.usual_cell.calibrated, cell))
        if reasons:
            family = self._method.family
            option = "--model" if family == CUSTOM_FAMILY else "--method"
            raise InvalidInputError(
                f"{'; '.join(reasons)}. To train one: csilink train {option} {family} "
                f"--cell {shlex.quote(str(cell))} --out DIRECTORY"
            )
        scheme = self._method(cell)
        scheme.bind_networks(name, self)
        return scheme


def list_range_violations(name: str, value: float, low: float, high: float) -> Iterator[str]:
    """Yield one message if `value` is not from `low` to `high`, and none otherwise."""
    if not low - _ROUNDING_MARGIN <= value <= high + _ROUNDING_MARGIN:
        allowed = f"{low:g}" if low == high else f"{low:.3g} to {high:.3g}"
        yield f"{name} must be {allowed}, got {value:g}"


def list_array_incompatibilities(
    trained: Cell,
    cell: Cell,
    column_spacings: tuple[float, float] = SPACING_TOLERANCE,
    row_spacings: tuple[float, float] = SPACING_TOLERANCE,
) -> Iterator[str]:
    """Yield each way in which the array of `cell` differs too much from that of `trained`.

    The ranges are multiples of the trained spacings. An axis of one element has no spacing.
    """
    for field in ("rows", "columns", "polarisations"):
        expected = getattr(trained, field)
        yield from list_range_violations(field, getattr(cell, field), expected, expected)
    for axis, (low, high) in {"column": column_spacings, "row": row_spacings}.items():
        if min(getattr(trained, f"{axis}s"), getattr(cell, f"{axis}s")) > 1:
            field = f"{axis}_spacing"
            spacing = getattr(trained, field)
            actual = getattr(cell, field)
            yield from list_range_violations(field, actual, low * spacing, high * spacing)
