"""Each codec's summary metrics, and its gain over eType II."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from csilink.arrays import Array, Mask, Real, compute_nanmean
from csilink.channel.layers import Rank
from csilink.lab.evaluation.codec_selection import PAYLOADS, STANDARD, get_family
from csilink.lab.evaluation.comparison import Comparison
from csilink.lab.evaluation.efficiency import SNRS_DB
from csilink.lab.evaluation.reporting import Entry
from csilink.lab.evaluation.scoring import Score
from csilink.lab.report.confidence import compute_margin, compute_sgcs_interval

TABLE_SNR_DB = 0
"""The SNR at which `Summary` states the spectral efficiency."""


@dataclass(frozen=True, eq=False)
class Summary:
    """One codec at one rank and speed. The fields are the CSV's columns: see docs/formats.md."""

    codec: str
    bits: int
    mean_bits: float
    sgcs: float
    sgcs_low: float
    sgcs_high: float
    sgcs_shuffled: float
    sgcs_p5: float
    sgcs_los: float
    sgcs_p5_los: float
    sgcs_nlos: float
    sgcs_p5_nlos: float
    efficiency_1_user: float
    efficiency_4_users: float
    share_of_ideal_1_user: float
    share_of_ideal_4_users: float
    given: str
    ue_parameters: int | None
    bs_parameters: int | None
    ue_operations: int | None
    bs_operations: int | None
    training: str
    fingerprint: str
    gain_over_etype2: float = np.nan
    etype2_at_bits: float = np.nan
    etype2_bits_to_match: float = np.nan
    gain_margin: float = np.nan
    pilot_ports: int = 0
    rank: Rank = 1
    mean_rank: float = 1
    layer_by_layer: bool = False
    sgcs_layer_1: float = np.nan
    sgcs_layer_2: float = np.nan
    sgcs_layer_3: float = np.nan
    sgcs_layer_4: float = np.nan
    rate: float = np.nan
    rate_gain_over_etype2: float = np.nan
    rate_gain_margin: float = np.nan
    payload: str = ""
    payload_bits_saved: float = np.nan
    speed_kmh: float | None = None
    tracked: bool = False
    predicted: bool = False

    @property
    def family(self) -> str:
        """The codec's name without its rate or setting."""
        return get_family(self.codec)

    @property
    def uses_uplink(self) -> bool:
        """Whether the BS decodes with its uplink channel."""
        return "uplink" in self.given

    @property
    def merit(self) -> float:
        """The figure of merit that ranks codecs: the SGCS, or at rank "auto" the rate in bit/s/Hz.

        There, SGCS would reward a UE for choosing fewer layers.
        """
        return self.rate if self.rank == "auto" else self.sgcs

    @property
    def sgcs_margin(self) -> float:
        """The half-width of the SGCS's 95% interval, on the side that is clipped less."""
        return max(self.sgcs - self.sgcs_low, self.sgcs_high - self.sgcs)

    @property
    def mode(self) -> str:
        """The stream mode: "tracked", "predicted", both, or empty for neither."""
        return _join_enabled({"tracked": self.tracked, "predicted": self.predicted})


def _join_enabled(flags: Mapping[str, bool]) -> str:
    return " and ".join(name for name, is_enabled in flags.items() if is_enabled)


def compute_mean_efficiency(comparison: Comparison | None) -> Real:
    """Return the mean spectral efficiency in bit/s/Hz, `[entry + 1, snr]`.

    The last row is that of ideal CSI. The values are NaN if the efficiency was not computed.
    """
    if comparison is None:
        return np.full((1, len(SNRS_DB)), np.nan)
    scores = (*comparison.scores, comparison.ideal)
    means = np.array([score.efficiency.mean(axis=0) for score in scores])
    return np.broadcast_to(means, (len(means), len(SNRS_DB)))


def find_pareto_frontier(rows: Sequence[Summary]) -> list[Summary]:
    """Return the rows whose merit exceeds that of every shorter one, by ascending mean bits."""
    frontier: list[Summary] = []
    for row in sorted(rows, key=lambda row: (row.mean_bits, -row.merit)):
        if not frontier or row.merit > frontier[-1].merit:
            frontier.append(row)
    return frontier


def find_upper_hull(rows: Sequence[Summary]) -> list[Summary]:
    """Return the upper convex hull of the Pareto frontier of merit against mean bits.

    It omits each row that time sharing between two others would beat, so that a weak setting cannot
    lower a family's curve.
    """

    def compute_slope(left: Summary, right: Summary) -> float:
        return (right.merit - left.merit) / (right.mean_bits - left.mean_bits)

    hull: list[Summary] = []
    for row in find_pareto_frontier(rows):
        while len(hull) > 1 and compute_slope(hull[-2], hull[-1]) < compute_slope(hull[-1], row):
            hull.pop()
        hull.append(row)
    return hull


def summarise_comparison(comparison: Comparison) -> list[Summary]:
    """Return one summary for each entry of `comparison`, in its order."""
    rows = [
        _summarise_entry(entry, score, comparison)
        for entry, score in zip(comparison.entries, comparison.scores, strict=True)
    ]
    rows = _add_efficiency(rows, comparison, "1_user")
    if comparison.mu_mimo:
        rows = _add_efficiency(rows, comparison.mu_mimo, "4_users")
    scores = dict(zip(rows, comparison.scores, strict=True))
    payload_fields = {} if comparison.rank == "auto" else _assign_payload_sizes(rows)
    return [
        replace(
            row,
            **_compare_with_etype2(row, scores, comparison.site),
            **payload_fields.get(row, {}),
        )
        for row in rows
    ]


def _select_link_types(comparison: Comparison) -> dict[str, Mask]:
    """Return the masks `[sample]` of all, LOS and NLOS links, by the suffix of their fields.

    Without LOS labels, the last two select nothing.
    """
    all_links = np.ones(len(comparison.ideal.sgcs), bool)
    if comparison.los is None:
        return {"": all_links, "_los": ~all_links, "_nlos": ~all_links}
    return {"": all_links, "_los": comparison.los, "_nlos": ~comparison.los}


def _summarise_entry(entry: Entry, score: Score, comparison: Comparison) -> Summary:
    """Return a summary with the fields that depend on no other entry."""
    sgcs_fields: dict[str, Any] = {
        f"sgcs_layer_{layer}": compute_nanmean(sgcs)
        for layer, sgcs in enumerate(score.layer_sgcs.T, start=1)
    }
    for suffix, mask in _select_link_types(comparison).items():
        sgcs = score.sgcs[mask]
        sgcs_fields[f"sgcs{suffix}"] = compute_nanmean(sgcs)
        sgcs_fields[f"sgcs_p5{suffix}"] = float(np.percentile(sgcs, 5)) if len(sgcs) else np.nan
    sgcs_low, sgcs_high = compute_sgcs_interval(score.sgcs, comparison.site)
    codec = entry.codec
    complexity = codec.scheme.complexity
    bs_inputs = _join_enabled({"payload": codec.bits > 0, "uplink": codec.uses_uplink})
    return Summary(
        codec=codec.name,
        bits=codec.bits,
        mean_bits=compute_nanmean(score.lengths),
        sgcs_low=sgcs_low,
        sgcs_high=sgcs_high,
        sgcs_shuffled=compute_nanmean(score.shuffled_sgcs),
        efficiency_1_user=np.nan,
        efficiency_4_users=np.nan,
        share_of_ideal_1_user=np.nan,
        share_of_ideal_4_users=np.nan,
        given=bs_inputs or "nothing",
        ue_parameters=complexity.parameters[0] if complexity else None,
        bs_parameters=complexity.parameters[1] if complexity else None,
        ue_operations=complexity.operations[0] if complexity else None,
        bs_operations=complexity.operations[1] if complexity else None,
        training=codec.scheme.training,
        fingerprint=codec.fingerprint,
        pilot_ports=codec.pilot_ports,
        rank=codec.rank,
        mean_rank=compute_nanmean(score.rank),
        layer_by_layer=codec.scheme.single_layer and codec.rank != 1,
        rate=compute_nanmean(score.rate),
        speed_kmh=comparison.speed_kmh,
        tracked=entry.tracked,
        predicted=entry.predicted,
        **sgcs_fields,
    )


def _add_efficiency(rows: Sequence[Summary], comparison: Comparison, suffix: str) -> list[Summary]:
    """Return `rows` with the two spectral efficiency fields whose names end in `suffix`."""
    *efficiencies, ideal = compute_mean_efficiency(comparison)[:, SNRS_DB.index(TABLE_SNR_DB)]
    changes = [
        {f"efficiency_{suffix}": efficiency, f"share_of_ideal_{suffix}": efficiency / ideal}
        for efficiency in efficiencies
    ]
    return [replace(row, **change) for row, change in zip(rows, changes, strict=True)]


def _compare_with_etype2(
    row: Summary, scores: Mapping[Summary, Score], site: Array | None
) -> dict[str, Any]:
    """Return the fields of `row` that compare it with eType II at equal mean bits.

    eType II has the predictor if `row` has. Its scores are interpolated along its upper hull, for
    each sample, so the gains are paired. The hull is not extrapolated: a codec beyond its range is
    compared with the nearest setting.
    """
    etype2_rows = [
        other for other in scores if other.family == STANDARD and other.predicted == row.predicted
    ]
    if row.family == STANDARD or not etype2_rows:
        return {}
    hull = find_upper_hull(etype2_rows)
    hull_bits = [setting.mean_bits for setting in hull]
    hull_merits = [setting.merit for setting in hull]
    reference_bits = float(np.clip(row.mean_bits, hull_bits[0], hull_bits[-1]))
    weights = [np.interp(reference_bits, hull_bits, one_hot) for one_hot in np.eye(len(hull))]
    sgcs_gain = scores[row].sgcs - np.dot(weights, [scores[setting].sgcs for setting in hull])
    rate_gain = scores[row].rate - np.dot(weights, [scores[setting].rate for setting in hull])
    bits_to_match = np.interp(row.merit, hull_merits, hull_bits, left=np.nan, right=np.inf)
    return {
        "gain_over_etype2": compute_nanmean(sgcs_gain),
        "gain_margin": compute_margin(sgcs_gain, site),
        "rate_gain_over_etype2": compute_nanmean(rate_gain),
        "rate_gain_margin": compute_margin(rate_gain, site),
        "etype2_at_bits": reference_bits,
        "etype2_bits_to_match": bits_to_match,
    }


def _assign_payload_sizes(rows: Sequence[Summary]) -> dict[Summary, dict[str, Any]]:
    """Return the payload fields of each family's best codec within each size of `PAYLOADS`.

    A codec that is the best within several sizes is assigned the smallest.
    """
    candidates = [row for row in rows if row.bits and not row.mode]
    bit_limits = {
        size: row.mean_bits
        for size, name in PAYLOADS.items()
        for row in candidates
        if row.codec == name
    }
    fields_by_row: dict[Summary, dict[str, Any]] = {}
    for size, bit_limit in bit_limits.items():
        best_by_family = {
            row.family: row
            for row in sorted(candidates, key=lambda row: (row.sgcs, -row.mean_bits))
            if row.mean_bits <= bit_limit
        }
        etype2_row = best_by_family.pop(STANDARD)
        fields_by_row.setdefault(etype2_row, {"payload": size})
        for row in best_by_family.values():
            bits_saved = _compute_bits_saved(row, etype2_row, candidates)
            fields_by_row.setdefault(row, {"payload": size, "payload_bits_saved": bits_saved})
    return fields_by_row


def _compute_bits_saved(row: Summary, etype2_row: Summary, rows: Sequence[Summary]) -> float:
    """Return the fraction of `etype2_row`'s bits that the family of `row` saves at equal SGCS.

    Only codecs with no more pilot ports than `row` count. It is NaN if none reaches that SGCS.
    """
    family_rows = [
        other
        for other in rows
        if other.family == row.family and other.pilot_ports <= row.pilot_ports
    ]
    sgcs, bits = np.array([(each.sgcs, each.mean_bits) for each in find_upper_hull(family_rows)]).T
    required_bits = np.interp(etype2_row.sgcs, sgcs, bits, right=np.nan)
    return float(1 - required_bits / etype2_row.mean_bits)
