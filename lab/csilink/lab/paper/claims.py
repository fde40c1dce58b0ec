"""The paper's claims, each tested as a paired difference in SGCS between two runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from csilink.arrays import Array, Real, compute_nanmean
from csilink.codecs.catalog import ZERO_BIT_CODEC
from csilink.lab.paper.plan import (
    ABLATIONS,
    DUAL,
    FIGURE_6_BITS,
    MAIN_BITS,
    NO_BCE,
    PHASE_TIMING,
    TRANSNET,
    UBI,
    Run,
)
from csilink.lab.paper.scoring import RunScore, select_best_layouts
from csilink.lab.report.confidence import compute_margin

CLAIMS: Sequence[tuple[str, Run, Run | str]] = [
    *(("The bits help", Run(DUAL, bits), ZERO_BIT_CODEC) for bits in MAIN_BITS),
    *(("BCE helps", Run(DUAL, bits), Run(NO_BCE, bits)) for bits in MAIN_BITS),
    ("BCE helps", Run(DUAL, 156, timing_offsets=False), Run(NO_BCE, 156)),
    *(("BCE helps, once mended", Run(PHASE_TIMING, bits), Run(NO_BCE, bits)) for bits in MAIN_BITS),
    # The paper's 6 bits are 85% fewer than 39.
    *(("6 bits match Ubi-ImCsiNet", Run(DUAL, 6), Run(UBI, bits)) for bits in (26, 39, 156)),
    *(("TransNet catches up", Run(DUAL, bits), Run(TRANSNET, bits)) for bits in MAIN_BITS),
    *(
        ("One site is enough", Run(method, bits, sites=1), Run(method, bits))
        for method, bits in FIGURE_6_BITS.items()
    ),
    ("55% more from one site", Run(DUAL, 24, sites=1), Run(UBI, 26, sites=1)),
    *(("Ablation", Run(method, 6), Run(DUAL, 6)) for method in ABLATIONS),
]
"""Each is a label, a run, and the run or the shipped codec that it is compared with."""


@dataclass(frozen=True)
class Contrast:
    """The difference in mean SGCS between two runs. The fields are the columns of claims.csv.

    Attributes:
        difference: `first` minus `second`, on the same samples.
        low: With `high`, the 95% interval over sites. It omits the variance between training seeds.
        ratio: `first` divided by `second`.
    """

    claim: str
    first: str
    second: str
    difference: float
    low: float
    high: float
    ratio: float


def compute_contrasts(
    scores: Sequence[RunScore], zero_bit_sgcs: Real, site: Array | None
) -> list[Contrast]:
    """Return a contrast for each claim whose two runs were scored. The arrays are `[sample]`."""
    named_sgcs: dict[Run | str, tuple[str, Real]] = {
        run: (score.run.name, score.sgcs) for run, score in select_best_layouts(scores).items()
    }
    named_sgcs[ZERO_BIT_CODEC] = ZERO_BIT_CODEC, zero_bit_sgcs
    contrasts = []
    for claim, first_run, second_run in CLAIMS:
        if first_run not in named_sgcs or second_run not in named_sgcs:
            continue
        first_name, first_sgcs = named_sgcs[first_run]
        second_name, second_sgcs = named_sgcs[second_run]
        difference = compute_nanmean(first_sgcs - second_sgcs)
        margin = compute_margin(first_sgcs - second_sgcs, site)
        contrast = Contrast(
            claim=claim,
            first=first_name,
            second=second_name,
            difference=difference,
            low=difference - margin,
            high=difference + margin,
            ratio=compute_nanmean(first_sgcs) / compute_nanmean(second_sgcs),
        )
        contrasts.append(contrast)
    return contrasts
