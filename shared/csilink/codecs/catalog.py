"""Finds a codec by name, and builds it for a cell and a rank."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from threading import Lock

from cachetools import LRUCache, cached

from csilink.batching import count_usable_cpus
from csilink.channel.cell import MAX_RANK, Cell, CellLike, as_cell, read_cell
from csilink.channel.layers import Rank, as_rank
from csilink.codecs import plugins
from csilink.codecs.families import FAMILIES, LEARNED_METHODS, find_scheme, open_bundle
from csilink.codecs.learned.bundle import MANIFEST
from csilink.codecs.learned.scheme import Networks
from csilink.codecs.per_layer import PerLayerScheme
from csilink.codecs.pipeline.bs import Bs
from csilink.codecs.pipeline.codec import Codec
from csilink.codecs.pipeline.local import LocalBackend
from csilink.codecs.pipeline.ue import Ue
from csilink.codecs.rank_adaptation import AdaptiveRank
from csilink.codecs.results import CodecInfo
from csilink.codecs.scheme import Factory, Scheme
from csilink.errors import InvalidInputError

DEFAULT_CODEC = "dual-imrunet-6"
ZERO_BIT_CODEC = "uplink-only"
ETYPE2_CODECS = tuple(f"etype2-pc{number}" for number in range(1, 7))
SHIPPED_BUNDLES = Path(__file__).parent / "weights"
_CACHE_CAPACITY = 48 * 32
"""In ports, as a scheme's tables grow with them: 48 codecs of 32 ports, or 12 of 128."""
_ORIGINAL_FIELD_COUNT = 9
"""Later fields of `Cell` enter a fingerprint only if set, so that adding one changes none."""
_MAX_QUOTED_LENGTH = 80
_VARIANT_SUFFIX = r"-(\d+|q\d|(p\d+-)?pc\d|subband)$"
"""The end of a codec's name that distinguishes it within its family."""


class Catalog:
    """The shipped codecs, those installed as entry points, and the operator's own.

    Looking a name up opens no path and runs no code but theirs, so a caller may choose it.

    Args:
        bundles: A directory of bundles, each served under its own directory's name.
        classes: Each as `FILE.py:CLASS` or `MODULE:CLASS`, and served under the class's name.
    """

    def __init__(
        self,
        bundles: Path | str | None = None,
        classes: Iterable[str] = (),
        threads: int | None = None,
    ) -> None:
        self.thread_count = threads or count_usable_cpus()
        self._custom_factories: dict[str, Factory] = {}
        # Callers can request any number of cells, so only the latest codecs are kept.
        backends = LRUCache[object, LocalBackend](_CACHE_CAPACITY, _estimate_cache_size)
        self._get_cached_backend = cached(backends, lock=Lock())(self._create_backend_or_advise)
        if bundles and not Path(bundles).is_dir():
            raise InvalidInputError(f"bundles must be an existing directory, got {bundles}")
        networks_by_name = _find_bundles(Path(bundles)) if bundles else {}
        factories: list[tuple[str, Factory]] = [
            *networks_by_name.items(),
            *map(plugins.find_class, classes),
        ]
        for name, factory in factories:
            is_taken = name in self._custom_factories or _is_built_in(name)
            if is_taken or not re.fullmatch(r"[\w.+ -]+", name):
                kind = "bundle" if name in networks_by_name else "class"
                raise InvalidInputError(
                    f"rename the {kind} {name!r}: a name must consist of letters, digits, spaces "
                    "and . + _ -, and must differ from the other codecs' names"
                )
            self.add_factory(name, factory)

    def add_factory(self, name: str, factory: Factory) -> None:
        """Serve `factory` under `name`, in preference to any other codec of that name.

        Call it before the first lookup, whose results are cached.
        """
        if isinstance(factory, Networks):
            factory = factory.load_graphs()
        self._custom_factories[name] = factory

    @cached_property
    def names(self) -> list[str]:
        """The listed codec names. A family may serve more, as `pursuit` does for any bits."""
        names = [*list_shipped_names(), *self._custom_factories, *plugins.find_installed_codecs()]
        return list(dict.fromkeys(names))

    def get_codec(self, name: str, cell: Cell | None = None, rank: Rank = 1) -> Codec:
        """Return a codec; by default, for the cell that it was made for."""
        backend = self.get_backend(name, cell, rank)
        return Codec(name, backend.ue_info.cell, rank, backend, self.thread_count)

    def get_backend(self, name: str, cell: Cell | None = None, rank: Rank = 1) -> LocalBackend:
        """Return a codec's UE and BS, of which each service runs one."""
        cell = cell or _get_default_cell(self._find_factory(name))
        return self._get_cached_backend(name, cell, rank)

    @cached_property
    def codec_infos(self) -> list[CodecInfo]:
        """The description of each listed codec that serves its default cell, at rank 1."""
        infos = []
        for name in self.names:
            with suppress(InvalidInputError):
                cell = _get_default_cell(self._find_factory(name))
                infos.append(self._create_backend(name, cell, 1).ue_info)
        return infos

    def list_compatible_names(
        self, cell: Cell, rank: Rank = 1, *, uplink: bool = True
    ) -> list[str]:
        """Return the listed names that `find_incompatible_codecs` does not."""
        reasons = self.find_incompatible_codecs(cell, rank, uplink=uplink)
        return [name for name in self.names if name not in reasons]

    def find_incompatible_codecs(
        self, cell: Cell, rank: Rank = 1, *, uplink: bool = True
    ) -> dict[str, str]:
        """Return the reason, by name, for each listed codec that cannot serve `cell` at `rank`.

        Args:
            uplink: Whether the BS has an uplink channel.
        """
        reasons = {}
        for name in self.names:
            try:
                backend = self._create_backend(name, cell, rank)
            except InvalidInputError as error:
                reasons[name] = str(error)
            else:
                if backend.ue_info.uses_uplink and not uplink:
                    reasons[name] = "it needs the uplink"
        return reasons

    def _find_factory(self, name: str) -> Factory:
        factory = (
            self._custom_factories.get(name)
            or _get_shipped_bundles().get(name)
            or find_scheme(name)
            or plugins.find_installed_codecs().get(name)
        )
        if factory:
            return factory
        name = name[:_MAX_QUOTED_LENGTH]
        message = f"no codec is named {name!r}; choose from {', '.join(self.names)}"
        family, _, bits = name.rpartition("-")
        if bits.isdecimal() and any(method.family == family for method in LEARNED_METHODS):
            command = f"csilink train --method {family} --bits {bits} --out DIRECTORY"
            message += f". To train it: {command}"
        raise InvalidInputError(message)

    def _create_backend(self, name: str, cell: Cell, rank: Rank) -> LocalBackend:
        """Build a codec's UE and BS, or raise `InvalidInputError` with the scheme's reason."""
        factory = self._find_factory(name)
        scheme_cell = cell.calibrated.without_subcarrier_hz
        # With separate instances, no attribute can carry the downlink to the BS.
        scheme = _create_scheme(factory, name, scheme_cell, rank)
        bs_scheme = _create_scheme(factory, name, scheme_cell, rank)
        # A sounding serves every rank, so it has the fingerprint of rank 1.
        sounding_scheme = scheme
        if scheme.uses_uplink and rank != 1:
            sounding_scheme = factory(name, scheme_cell, 1)
        fingerprint = _compute_fingerprint(scheme, cell, rank)
        info = CodecInfo(
            name=name,
            cell=cell,
            rank=rank,
            bits=scheme.bits,
            layers=scheme.rank,
            uses_uplink=scheme.uses_uplink,
            pilot_ports=scheme.pilot_ports,
            fingerprint=fingerprint,
            stream_fingerprint=f"{fingerprint}-stream" if scheme.is_tracking else fingerprint,
        )
        sounding_fingerprint = _compute_fingerprint(sounding_scheme, cell, 1)
        bs = Bs(bs_scheme, info, sounding_fingerprint=sounding_fingerprint)
        return LocalBackend(Ue(scheme, info), bs, self.thread_count)

    def _create_backend_or_advise(self, name: str, cell: Cell, rank: Rank) -> LocalBackend:
        """Run `_create_backend`, and add to its error one compatible codec of each family."""
        try:
            return self._create_backend(name, cell, rank)
        except InvalidInputError as error:
            reason = str(error).rstrip(".")
        names_by_family = {
            re.sub(_VARIANT_SUFFIX, "", compatible_name): compatible_name
            for compatible_name in reversed(self.list_compatible_names(cell, rank))
        }
        message = f"{name} cannot serve the cell {cell} at rank {rank}: {reason}"
        if names_by_family:
            message += f". Use {' or '.join(reversed(names_by_family.values()))}"
        raise InvalidInputError(message)


def _is_built_in(name: str) -> bool:
    return name in _get_shipped_bundles() or find_scheme(name) is not None


def _estimate_cache_size(backend: LocalBackend) -> int:
    info = backend.ue_info
    return max(info.cell.ports, 32) * (MAX_RANK if info.rank == "auto" else 1)


def _get_default_cell(factory: Factory) -> Cell:
    return as_cell(getattr(factory, "usual_cell", None))


def _create_scheme(factory: Factory, name: str, cell: Cell, rank: Rank) -> Scheme:
    """Return a scheme for any `rank`, adding rank adaptation or per-layer coding as needed."""
    if rank == "auto":
        schemes = [_create_scheme(factory, name, cell, 1)]
        for higher_rank in range(2, MAX_RANK + 1):
            with suppress(InvalidInputError):
                schemes.append(_create_scheme(factory, name, cell, higher_rank))
        return AdaptiveRank(schemes)
    if rank > cell.ports:
        raise InvalidInputError(f"rank must be at most the cell's {cell.ports} ports, got {rank}")
    scheme = factory(name, cell, rank)
    if scheme.single_layer and rank > 1:
        return PerLayerScheme(factory(name, cell, 1), rank)
    return scheme


def _compute_fingerprint(scheme: Scheme, cell: Cell, rank: Rank) -> str:
    """Hash everything on which the meaning of a payload depends."""
    fields = enumerate(cell.without_subcarrier_hz.to_dict().items())
    covered_fields = {
        name: value
        for index, (name, value) in fields
        if index < _ORIGINAL_FIELD_COUNT or value != getattr(Cell, name)
    }
    description = json.dumps([scheme.identity, covered_fields | {"layers": rank}], sort_keys=True)
    return hashlib.sha256(description.encode()).hexdigest()[:32]


def _find_bundles(directory: Path) -> dict[str, Networks]:
    """Return the bundles in `directory` by name, in order of method and then of bits.

    A training run with several rates has its bundles one level deeper. A symbolic link is served
    under its own name.
    """
    paths: dict[str, Path] = {}
    for depth in ("", "*/", "*/*/"):
        for manifest in sorted(directory.glob(depth + MANIFEST)):
            path = manifest.parent
            name = path.name if path.name not in ("", "..") else path.resolve().name
            if not paths.setdefault(name, path).samefile(path):
                raise InvalidInputError(f"{paths[name]} and {path} have the same name; rename one")
    bundles = {name: open_bundle(path) for name, path in paths.items()}
    order = {
        name: (each.manifest.method, each.manifest.bits, name) for name, each in bundles.items()
    }
    return {name: bundles[name] for name in sorted(bundles, key=order.__getitem__)}


@cache
def _get_shipped_bundles() -> dict[str, Networks]:
    return _find_bundles(SHIPPED_BUNDLES)


def list_shipped_names() -> list[str]:
    """Return the names of the shipped bundles, and the listed names of the built-in families."""
    return [*_get_shipped_bundles(), *(name for family in FAMILIES for name in family.names)]


def _is_bundle_directory(source: str | Path) -> bool:
    """Return whether `load` was given a directory. A name that could be either is an error."""
    if isinstance(source, Path):
        return True
    directory = Path(source)
    if not _is_built_in(source) and source not in plugins.find_installed_codecs():
        return directory.is_dir()
    if (directory / MANIFEST).is_file() and directory.resolve() != SHIPPED_BUNDLES / source:
        raise InvalidInputError(
            f"{source} is both a codec's name and a bundle in the working directory: give "
            f"./{source} for the bundle, or rename it to use the codec"
        )
    return False


def load(
    name: str | Path | type,
    cell: CellLike | None = None,
    *,
    rank: Rank = 1,
    threads: int | None = None,
) -> Codec:
    """Load a codec by name, from a bundle directory, or from your own class or `FILE.py:CLASS`.

    Args:
        cell: A `Cell`, a preset's name, a dict of fields or a `.json` file. By default, the cell
            that the codec was made for.
        rank: 1 to 4 layers, or `"auto"` to let the UE choose at each report.
        threads: For a large batch. By default, all the CPUs that the process may use.
    """
    catalog = Catalog(threads=threads)
    codec_name = str(name)
    # What a pickled codec loads again, from any working directory.
    source = name
    class_match = re.fullmatch(r"(?P<file>.+\.py)(?P<suffix>:.*)?", codec_name)
    if isinstance(name, type):
        codec_name = name.__name__
        catalog.add_factory(codec_name, plugins.as_factory(name))
    elif class_match:
        source = f"{Path(class_match['file']).resolve()}{class_match['suffix'] or ''}"
        codec_name, factory = plugins.find_class(codec_name)
        catalog.add_factory(codec_name, factory)
    elif _is_bundle_directory(name):
        source = Path(name).resolve()
        catalog.add_factory(codec_name, open_bundle(Path(name)))
    codec = catalog.get_codec(codec_name, None if cell is None else read_cell(cell), as_rank(rank))
    return replace(codec, reload=partial(load, source, codec.cell, rank=rank, threads=threads))
