"""The recommended codecs at each payload size."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from csilink.lab.evaluation.codec_selection import STANDARD
from csilink.lab.report.summary import Summary, find_pareto_frontier

_BIT_LIMITS = [2**exponent for exponent in range(4, 21)]
CODEBOOK_TITLES = {STANDARD: "eType II", "fetype2": "Rel-17", "type1": "Type I"}
"""The display names of 3GPP's families."""


@dataclass(frozen=True)
class Recommendation:
    """A codec that is recommended within a limit on its report length.

    Attributes:
        bit_limit: The maximum mean length of a report, in bits.
        is_best: Whether it is the best of all codecs. If not, it is the best that needs no precoded
            CSI-RS, or the best that needs no uplink.
    """

    bit_limit: int
    row: Summary
    is_best: bool


def get_family_title(family: str) -> str:
    """Return the display name of a family of codecs."""
    return CODEBOOK_TITLES.get(family, family)


def recommend_codecs(rows: Sequence[Summary]) -> list[Recommendation]:
    """Find the best codec within each bit limit: overall, without precoded CSI-RS, without uplink.

    A limit that changes none of the three is skipped.
    """
    candidate_sets = (
        rows,
        [row for row in rows if not row.pilot_ports],
        [row for row in rows if not row.uses_uplink],
    )
    recommendations: list[Recommendation] = []
    previous_rows: list[Summary] = []
    for bit_limit in _BIT_LIMITS:
        frontiers = [
            find_pareto_frontier([row for row in candidates if row.mean_bits <= bit_limit])
            for candidates in candidate_sets
        ]
        best_rows = list(dict.fromkeys(frontier[-1] for frontier in frontiers if frontier))
        if best_rows != previous_rows:
            recommendations += [
                Recommendation(bit_limit=bit_limit, row=row, is_best=row is best_rows[0])
                for row in best_rows
            ]
        previous_rows = best_rows
    return recommendations


def describe_best_families(recommendations: Sequence[Recommendation]) -> str:
    """Say in one sentence at how many payload sizes each family is the best."""
    counts = Counter(get_family_title(each.row.family) for each in recommendations if each.is_best)
    (leader, leader_count), *others = counts.most_common()
    if not others:
        return f"{leader} is the best of those scored at every payload."
    other_counts = ", ".join(f"{title} at {count}" for title, count in others)
    return (
        f"{leader} is the best of those scored at {leader_count} of {counts.total()} payloads; "
        f"{other_counts}."
    )
