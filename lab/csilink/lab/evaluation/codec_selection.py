"""Selecting the codecs that an evaluation scores, with the reason for each one that it skips."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

from csilink.channel.cell import Cell
from csilink.channel.layers import Rank
from csilink.codecs import Codec, load
from csilink.codecs.catalog import ZERO_BIT_CODEC, Catalog
from csilink.codecs.pipeline.bs import create_missing_uplink_error
from csilink.errors import InvalidInputError

STANDARD = "etype2"
"""The family that gains are measured against."""
PAYLOADS = {"small": "etype2-pc1", "medium": "etype2-pc3", "large": "etype2-pc6"}
"""The payload sizes of the table for TR 38.843, each as the codec whose mean length bounds it."""

_DEFAULT_PURSUIT_CODECS = ("pursuit-16", "pursuit-30", "pursuit-60", "pursuit-128")
_DEFAULT_STREAM_CODECS = (
    "pursuit-30",
    "pursuit-60",
    "fetype2-p16-pc2",
    "type1",
    *PAYLOADS.values(),
)
_EXTRA_REPORT_CODECS = (
    "pursuit-256",
    "fetype2-p8-pc2",
    "fetype2-p12-pc2",
    "fetype2-p24-pc2",
    "fetype2-p32-pc3",
    "fetype2-p24-pc8",
)
"""They fill gaps between the default rates, in which a family would have no codec to compare."""
_EXTRA_TR38843_CODECS = ("fetype2-p16-pc3", "fetype2-p24-pc1", "fetype2-p32-pc4", "fetype2-p32-pc6")
_PAYLOAD_FRACTIONS = (0.35, 0.6, 1)
"""`pursuit` runs at these fractions of each payload size, to interpolate the bits that it saves."""
_MIN_SIZE_RATIO = 1.2
"""Between two sizes of `pursuit`. A closer one would cost time, and add nothing to the curve."""
_MAX_LISTED_NAMES = 4
"""The maximum number of one family's names in a note. More are given as a count."""


def get_family(name: str) -> str:
    """Return a codec's name without its rate. The codecs of one family share a curve."""
    return re.sub(r"-(\d+|(p\d+-)?pc\d|subband)$|(?<=-q)\d$", "", name)


@dataclass(frozen=True)
class CodecSelection:
    """The codecs to score at one rank.

    Attributes:
        skip_reasons: By name, for each requested codec that cannot serve the cell or the rank.
        optional_names: Codecs that could serve, but that the default omits to save time.
    """

    codecs: Sequence[Codec]
    skip_reasons: Mapping[str, str]
    optional_names: Sequence[str]

    @property
    def rank(self) -> Rank:
        """The rank that all the codecs share."""
        return self.codecs[0].rank

    @property
    def has_payload_codecs(self) -> bool:
        """Whether any codec is one of `PAYLOADS`."""
        return any(codec.name in PAYLOADS.values() for codec in self.codecs)

    def match_payload_limits(self, limits: Sequence[int]) -> CodecSelection:
        """Replace `pursuit`'s sizes by those for `limits`, in bits, and add settings of Rel-17."""
        sizes = {int(limit * fraction) for limit in limits for fraction in _PAYLOAD_FRACTIONS}
        names = [
            f"pursuit-{size}"
            for size, next_size in pairwise([*sorted(sizes), 0])
            if size in limits or next_size > _MIN_SIZE_RATIO * size
        ]
        if any(codec.pilot_ports for codec in self.codecs):
            names += _EXTRA_TR38843_CODECS
        codecs = [codec for codec in self.codecs if get_family(codec.name) != "pursuit"]
        for name in names:
            with suppress(InvalidInputError):
                codecs.append(load(name, self.codecs[0].cell, rank=self.rank))
        return replace(self, codecs=codecs)

    def list_notes(self) -> list[str]:
        """Return the sentences, without full stops, that are shown below the scores."""
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.skip_reasons.items():
            first_sentence = reason.partition(". ")[0].rstrip(".")
            names_by_reason.setdefault(first_sentence, []).append(name)
        notes = [
            f"Skipped {_format_names(names)}: {reason}" for reason, names in names_by_reason.items()
        ]
        per_layer_names = [codec.name for codec in self.codecs if codec.scheme.single_layer]
        if per_layer_names and self.rank != 1:
            notes.append(
                "Coded layer by layer, at the codec's bits for each: "
                + _format_names(per_layer_names)
            )
        if self.optional_names:
            notes.append(f"--codec '*' would also score {_format_names(self.optional_names)}")
        return notes


def _format_names(names: Iterable[str]) -> str:
    """Join codec names by family, and give a large family as a count."""
    names_by_family: dict[str, list[str]] = {}
    for name in names:
        names_by_family.setdefault(get_family(name), []).append(name)
    return ", ".join(
        f"{len(members)} of {family}" if len(members) > _MAX_LISTED_NAMES else ", ".join(members)
        for family, members in names_by_family.items()
    )


def select_codecs(
    names: Sequence[str],
    cell: Cell,
    ranks: Sequence[Rank],
    *,
    has_uplink: bool,
    with_standard: bool,
    is_moving: bool = False,
) -> list[CodecSelection]:
    """Return, for each rank, the requested codecs and the baselines that they are compared with.

    Args:
        names: Codec names or `*` patterns; empty for the defaults. An explicit name that serves
            none of `ranks` raises `InvalidInputError`.
        with_standard: Whether eType II is a baseline, as well as the zero-bit codec.
    """
    catalog = Catalog()
    explicit_names = [name for name in names if "*" not in name]
    requested_names = expand_patterns(names) or _list_default_names(catalog, is_moving=is_moving)
    baseline_names = [ZERO_BIT_CODEC]
    if with_standard:
        baseline_names += fnmatch.filter(catalog.names, f"{STANDARD}-*")
        if not names or "*" in names:
            requested_names += _DEFAULT_PURSUIT_CODECS if is_moving else _EXTRA_REPORT_CODECS
    # Only these are worth a note if they are skipped.
    reported_names = set(requested_names) - set(_EXTRA_REPORT_CODECS) | set(explicit_names)

    selections = []
    for rank in ranks:
        reasons = catalog.find_incompatible_codecs(cell, rank, uplink=has_uplink)
        optional_names = [] if names else [name for name in catalog.names if name not in reasons]
        codecs: dict[str, Codec] = {}
        skip_reasons = {}
        for name in dict.fromkeys([*requested_names, *baseline_names]):
            if name not in reasons:
                try:
                    codecs[name] = _load_codec(name, cell, rank, has_uplink=has_uplink)
                except InvalidInputError as error:
                    reasons[name] = str(error)
            if name in reasons and name in reported_names:
                skip_reasons[name] = reasons[name]
        if not explicit_names:
            codecs = _sort_by_family_and_rate(codecs)
        selections.append(
            CodecSelection(
                codecs=make_names_unique(codecs),
                skip_reasons=skip_reasons,
                optional_names=[name for name in optional_names if name not in codecs],
            )
        )

    for name in explicit_names:
        if all(name in selection.skip_reasons for selection in selections):
            # This raises the full error, which also names the codecs that would serve.
            _load_codec(name, cell, ranks[0], has_uplink=has_uplink)
    for rank, selection in zip(ranks, selections, strict=True):
        if not selection.codecs:
            lines = [f"no codec serves {cell} at rank {rank}", *selection.list_notes()]
            raise InvalidInputError("\n".join(lines))
    return selections


def expand_patterns(names: Sequence[str]) -> list[str]:
    """Replace each name that has a `*` by the listed codecs that match it."""
    expanded_names = []
    for name in names:
        matches = fnmatch.filter(Catalog().names, name) if "*" in name else [name]
        if not matches:
            raise InvalidInputError(f"no codec matches {name!r}; csilink codecs lists them")
        expanded_names += matches
    return expanded_names


def make_names_unique(codecs: Mapping[str, Codec]) -> list[Codec]:
    """Rename codecs that share a name, such as classes from two files, to their keys."""
    names = [codec.name for codec in codecs.values()]
    return [
        codec if names.count(codec.name) == 1 else replace(codec, name=key)
        for key, codec in codecs.items()
    ]


def _list_default_names(catalog: Catalog, *, is_moving: bool) -> list[str]:
    if is_moving:
        return list(_DEFAULT_STREAM_CODECS)
    return [
        name
        for name in catalog.names
        if name in _DEFAULT_PURSUIT_CODECS or not name.startswith("pursuit")
    ]


def _sort_by_family_and_rate(codecs: Mapping[str, Codec]) -> dict[str, Codec]:
    """Keep the order of the families, and sort each family by the numbers in its names."""
    families = list(dict.fromkeys(map(get_family, codecs)))

    def get_sort_key(name: str) -> tuple[int, list[int]]:
        numbers = [int(number) for number in re.findall(r"\d+", name)]
        return families.index(get_family(name)), numbers

    return {name: codecs[name] for name in sorted(codecs, key=get_sort_key)}


def _load_codec(name: str, cell: Cell, rank: Rank, *, has_uplink: bool) -> Codec:
    codec = load(name, cell, rank=rank)
    if codec.uses_uplink and not has_uplink:
        raise create_missing_uplink_error(name)
    return codec
