"""The table of built-in codec families. A new family or learned method is one more row here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from csilink.codecs.imrunet import baseline_schemes, custom_schemes
from csilink.codecs.imrunet import schemes as imrunet
from csilink.codecs.learned import normalised_schemes
from csilink.codecs.learned.bundle import Manifest
from csilink.codecs.learned.scheme import LearnedScheme, Networks
from csilink.codecs.nr import etype2, fetype2, type1, type1_mode_b
from csilink.codecs.pathcode import ula, upa, v1
from csilink.codecs.pursuit.scheme import LISTED_BITS, QUALITIES, Pursuit
from csilink.codecs.scheme import Scheme
from csilink.codecs.uplink_only import UplinkOnly
from csilink.errors import InvalidInputError

_MAX_NAME_LENGTH = 40


@dataclass(frozen=True)
class Family:
    """A scheme that needs no bundle, and the codec names that select it.

    Attributes:
        names: The names that `csilink codecs` lists.
        pattern: A regular expression for further names that the scheme serves.
    """

    scheme: type[Scheme]
    names: tuple[str, ...] = ()
    pattern: str | None = None

    def serves_name(self, name: str) -> bool:
        """Return whether `name` is one of `names`, or matches `pattern`."""
        if name in self.names:
            return True
        # A number with leading zeros would give one codec several names.
        if not self.pattern or len(name) > _MAX_NAME_LENGTH or re.search(r"(?<!\d)0\d", name):
            return False
        return bool(re.fullmatch(self.pattern, name, re.ASCII))


FAMILIES = (
    Family(etype2.EnhancedTypeTwo, tuple(f"etype2-pc{number}" for number in etype2.COMBINATIONS)),
    Family(
        fetype2.FurtherEnhancedTypeTwo,
        ("fetype2-p4-pc3", "fetype2-p8-pc3", "fetype2-p16-pc2", "fetype2-p32-pc2"),
        pattern=r"fetype2-p\d+-pc\d",
    ),
    Family(type1.TypeOne, ("type1", "type1-subband")),
    Family(type1_mode_b.TypeOneModeB, pattern=r"type1-modeb(-subband)?"),
    Family(
        Pursuit,
        (
            *(f"pursuit-{bits}" for bits in LISTED_BITS),
            *(f"pursuit-q{quality}" for quality in QUALITIES),
        ),
        pattern=r"pursuit-\d+",
    ),
    Family(UplinkOnly, ("uplink-only",)),
)

LEARNED_METHODS: tuple[type[LearnedScheme], ...] = (
    imrunet.ImRUNetFrontEnd,
    imrunet.NoEnhancement,
    imrunet.NoAlignment,
    imrunet.NoCarrierCorrection,
    imrunet.FixedPhase,
    imrunet.FixedTiming,
    imrunet.FixedPhaseAndTiming,
    imrunet.UbiFrontEnd,
    imrunet.TransNetFrontEnd,
    baseline_schemes.CsiNetFrontEnd,
    baseline_schemes.SubbandTransformerFrontEnd,
    normalised_schemes.ImRUNetPlusFrontEnd,
    normalised_schemes.AutoencoderFrontEnd,
    ula.UlaFrontEnd,
    upa.UpaFrontEnd,
    v1.UlaFrontEndV1,
    v1.UpaFrontEndV1,
    custom_schemes.RawFrontEnd,
    custom_schemes.RawUplinkFrontEnd,
    custom_schemes.CustomPaperFrontEnd,
    custom_schemes.CustomNormalisedFrontEnd,
    custom_schemes.CustomNormalisedUplinkFrontEnd,
)
"""The schemes that run bundles. A manifest selects one by its `method`."""


def find_scheme(name: str) -> type[Scheme] | None:
    """Return the scheme of the family that serves the codec `name`, if there is one."""
    return next((family.scheme for family in FAMILIES if family.serves_name(name)), None)


class BundleDescription(Protocol):
    """The entries of a manifest that select a scheme."""

    @property
    def method(self) -> str:
        """The name of the scheme."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings, whose `preprocessing` entry must equal the scheme's own."""


def get_learned_method(bundle: BundleDescription, directory: Path | str) -> type[LearnedScheme]:
    """Return the scheme that runs a bundle. `directory` names the bundle in errors."""
    method = next((each for each in LEARNED_METHODS if each.method == bundle.method), None)
    if method is None:
        raise InvalidInputError(
            f"this csilink lacks the method {bundle.method!r}: {directory} is from a later "
            "release, or is a diagnostic that no BS could run"
        )
    if bundle.settings["preprocessing"] != method.settings:
        raise InvalidInputError(
            f"this csilink lacks the method {bundle.method!r} with the preprocessing "
            f"{bundle.settings['preprocessing']}; upgrade it"
        )
    return method


def open_bundle(directory: Path | str) -> Networks:
    """Read a bundle's manifest, and return the factory of its schemes."""
    directory = Path(directory)
    manifest = Manifest.load(directory)
    return Networks(directory, manifest, get_learned_method(manifest, directory))
