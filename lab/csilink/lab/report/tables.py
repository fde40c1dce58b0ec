"""The tables of an evaluation, with the definition of each column."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from csilink.codecs.catalog import ZERO_BIT_CODEC
from csilink.lab.evaluation.codec_selection import PAYLOADS, STANDARD
from csilink.lab.report.recommendations import Recommendation
from csilink.lab.report.summary import TABLE_SNR_DB, Summary
from csilink.lab.report.table import Column, Table

type Rows = Sequence[Summary]

_TERMINAL_TABLE_NAME = "terminal"
_GAIN_MARGIN_DEFINITION = (
    "Half the gain's 95% interval. It is paired: both codecs are scored on the same samples. "
    "A smaller gain is not significant."
)


def _build_column(
    heading: str, field_name: str, format_spec: str = ".3f", definition: str = ""
) -> Column:
    """Return the column of an attribute of `Summary`."""
    return Column(heading, attrgetter(field_name), format_spec, definition)


CODEC = _build_column("Codec", "codec", "")
RANK = Column("Rank", lambda row: str(row.rank))
SPEED = _build_column("km/h", "speed_kmh", "g")
MODE = Column(
    "Stream",
    attrgetter("mode"),
    definition="Tracked: reports are differential. Predicted: the UE reports the channel that it "
    "predicts for the time of use. Otherwise each report is independent, of the last measurement.",
)
BITS = _build_column("Bits", "bits", "d", "The longest report, over all layers.")
MEAN_BITS = _build_column(
    "Mean bits", "mean_bits", ".0f", "The mean length of a report, over all layers."
)
PILOT_PORTS = Column(
    "Pilot ports",
    lambda row: row.pilot_ports or None,
    "d",
    "Precoded CSI-RS ports that the BS spends on each user. With the other codecs, all users share "
    "one CSI-RS.",
)
SGCS = _build_column(
    "SGCS",
    "sgcs",
    definition="Squared generalised cosine similarity of the precoder to the true singular "
    "vectors, as a mean over subbands and layers. 1 is perfect.",
)
LAYERS = [
    _build_column(
        "Layer 1", "sgcs_layer_1", definition="The SGCS of the strongest layer, and so on."
    ),
    *(_build_column(f"Layer {layer}", f"sgcs_layer_{layer}") for layer in (2, 3, 4)),
]
SHUFFLED = _build_column(
    "Shuffled payloads",
    "sgcs_shuffled",
    definition="The SGCS when each sample is decoded from another one's payload: what the codec "
    "scores without information from the UE.",
)
MEAN_RANK = Column(
    "Mean rank",
    lambda row: row.mean_rank if row.rank == "auto" else None,
    ".2f",
    "The mean of the RI that the UE selects.",
)
RATE = _build_column(
    "bit/s/Hz", "rate", ".2f", "One user's Shannon rate at the given SNR, with an MMSE receiver."
)
ETYPE2_AT_BITS = _build_column(
    "eType II at bits",
    "etype2_at_bits",
    ".0f",
    "The mean bits of the eType II that the gain refers to: the codec's, or those of eType II's "
    "shortest or longest setting where the codec lies beyond them.",
)
ETYPE2_BITS_TO_MATCH = Column(
    "eType II bits at equal SGCS",
    lambda row: "never" if math.isinf(row.etype2_bits_to_match) else row.etype2_bits_to_match,
    ".0f",
    "The mean bits at which eType II scores the same. Empty: its shortest already scores higher.",
)


def _select_varying_columns(rows: Rows, *columns: Column) -> list[Column]:
    """Return those of `columns` whose value differs between `rows`."""
    return [column for column in columns if len({column.accessor(row) for row in rows}) > 1]


def _select_layer_columns(rows: Rows) -> list[Column]:
    return LAYERS if any(row.rank != 1 for row in rows) else []


def _build_gain_columns(rows: Rows) -> list[Column]:
    """Return the columns of the gain over eType II: in SGCS, or at rank "auto" in rate."""
    definition = (
        "Over eType II, 3GPP's Rel-16 codebook, at equal mean bits, between its best settings."
    )
    if any(row.predicted for row in rows):
        definition += " It has the same predictor as the codec."

    def restrict_rank(column: Column, *, is_auto: bool) -> Column:
        def get_value(row: Summary) -> Any:
            return column.accessor(row) if (row.rank == "auto") == is_auto else None

        return replace(column, accessor=get_value)

    sgcs_columns = [
        _build_column("Gain", "gain_over_etype2", "+.3f", definition),
        _build_column("±", "gain_margin", ".3f", _GAIN_MARGIN_DEFINITION),
    ]
    rate_columns = [
        _build_column("Gain, bit/s/Hz", "rate_gain_over_etype2", "+.2f", definition),
        _build_column("± bit/s/Hz", "rate_gain_margin", ".2f", _GAIN_MARGIN_DEFINITION),
    ]
    return [
        *(restrict_rank(column, is_auto=False) for column in sgcs_columns),
        *(restrict_rank(column, is_auto=True) for column in rate_columns),
    ]


def mark_tdd(table: Table, *, tdd: bool) -> Table:
    """Add "(TDD)" to one heading if `tdd`, so that a copied table is not mistaken for FDD."""
    if not tdd:
        return table
    heading = SGCS.heading if table.name == _TERMINAL_TABLE_NAME else CODEC.heading
    columns = [
        replace(column, heading=f"{heading} (TDD)") if column.heading == heading else column
        for column in table.all_columns
    ]
    return replace(table, all_columns=columns)


def describe_requirements(row: Summary) -> str:
    """Say what a codec needs besides its payload, such as "uplink, 16 pilot ports"."""
    description = "uplink" if row.uses_uplink else "no uplink"
    if row.pilot_ports:
        description += f", {row.pilot_ports} pilot ports"
    return description


def build_recommendation_table(recommendations: Sequence[Recommendation]) -> Table:
    """Return the table of the recommended codecs at each bit limit."""

    def adapt_column(column: Column) -> Column:
        """Turn a column of `Summary` rows into one of `Recommendation` rows."""
        return replace(column, accessor=lambda recommendation: column.accessor(recommendation.row))

    rows = [recommendation.row for recommendation in recommendations]
    bit_limit = Column(
        "Up to bits",
        attrgetter("bit_limit"),
        "d",
        "A limit on the mean report. Its first codec is the best of those scored. Any others are "
        "the best without precoded CSI-RS, and without the uplink.",
    )
    requirements = Column(
        "Needs",
        describe_requirements,
        definition="Uplink: the BS must sound the user on the other carrier. Pilot ports: precoded "
        "CSI-RS ports that the BS spends on each user.",
    )
    codec_columns = [CODEC, MODE, requirements, MEAN_BITS, SGCS, RATE]
    codec_columns += [*_build_gain_columns(rows), ETYPE2_AT_BITS]
    columns = [
        *map(adapt_column, _select_varying_columns(rows, RANK, SPEED)),
        bit_limit,
        *map(adapt_column, codec_columns),
    ]
    return Table("picks", "Which codec to pick", columns, recommendations)


def build_terminal_table(rows: Rows) -> Table:
    """Return a narrow table of each score and its two baselines: shuffled payloads, zero bits."""
    zero_bit_sgcs = next(
        (row.sgcs for row in rows if row.codec == ZERO_BIT_CODEC and not row.bits), "-"
    )
    columns = [
        CODEC,
        BITS,
        SGCS,
        replace(SHUFFLED, accessor=lambda row: SHUFFLED.get_value(row) or "-"),
        Column("Zero bits", lambda _: zero_bit_sgcs, ".3f"),
    ]
    if any(row.mean_bits != row.bits for row in rows):
        columns.append(MEAN_BITS)
    columns += [PILOT_PORTS, *_select_layer_columns(rows), MEAN_RANK, RATE]
    return Table(_TERMINAL_TABLE_NAME, "", columns, rows)


def build_score_table(rows: Rows) -> Table:
    """Return the table of each codec's bits, SGCS and gain over eType II."""
    sgcs_margin = _build_column(
        "± SGCS",
        "sgcs_margin",
        definition="Half the 95% interval of the SGCS. Codecs share their samples, so their "
        "differences are more precise than this suggests.",
    )
    columns = [CODEC, MODE, BITS, MEAN_BITS, PILOT_PORTS, SGCS, sgcs_margin, MEAN_RANK, RATE]
    columns += [*_build_gain_columns(rows), ETYPE2_AT_BITS, ETYPE2_BITS_TO_MATCH]
    return Table("scores", "Scores", columns, rows)


def build_sgcs_detail_table(rows: Rows) -> Table:
    """Return the table of SGCS by layer, by line of sight, and at the 5th percentile."""
    columns = [CODEC, MODE, PILOT_PORTS, SGCS, *_select_layer_columns(rows), SHUFFLED]
    columns += [
        _build_column("5th percentile", "sgcs_p5", definition="5% of the samples score lower."),
        _build_column("LOS", "sgcs_los", definition="The mean SGCS of links with a line of sight."),
        _build_column("LOS, 5th", "sgcs_p5_los"),
        _build_column("NLOS", "sgcs_nlos", definition="The mean SGCS of links without one."),
        _build_column("NLOS, 5th", "sgcs_p5_nlos"),
    ]
    return Table("spread", "SGCS in detail", columns, rows)


def build_efficiency_table(rows: Rows) -> Table:
    """Return the table of spectral efficiency at `TABLE_SNR_DB`, for one user and for MU-MIMO."""
    mu_mimo_definition = (
        "The sum over four users of one site, with zero-forcing on their reported precoders, equal "
        "power and MMSE receivers. There is no scheduler, and no overhead for feedback or CSI-RS: "
        "csilink simulate has those."
    )
    ideal_definition = "As a fraction of the efficiency with each subband's true singular vectors."
    columns = [
        CODEC,
        MEAN_BITS,
        PILOT_PORTS,
        _build_column("One user", "efficiency_1_user", ".2f", "In bit/s/Hz."),
        _build_column("One, of ideal", "share_of_ideal_1_user", ".1%", ideal_definition),
        _build_column("Four users", "efficiency_4_users", ".2f", mu_mimo_definition),
        _build_column("Four, of ideal", "share_of_ideal_4_users", ".1%"),
    ]
    return Table("efficiency", f"Spectral efficiency at {TABLE_SNR_DB} dB", columns, rows)


def _select_independent_rows(rows: Rows) -> list[Summary]:
    """Return the rows that are neither tracked nor predicted, of which each codec has one."""
    return [row for row in rows if not row.mode]


def build_cost_table(rows: Rows) -> Table:
    """Return the table of each codec's inputs, training budget and network size."""
    operations_definition = (
        "The networks' multiply-accumulates for one report. Singular vectors and searches are not "
        "counted."
    )
    columns = [
        CODEC,
        _build_column("BS inputs", "given", ""),
        PILOT_PORTS,
        Column(
            "Layers",
            lambda row: "per layer" if row.layer_by_layer else "",
            definition="Per layer: a single-layer codec encodes each layer separately, with its "
            "full bits for each.",
        ),
        _build_column(
            "Trained on", "training", "", "Scores after unequal budgets do not compare two methods."
        ),
        _build_column("UE parameters", "ue_parameters", ","),
        _build_column("BS parameters", "bs_parameters", ","),
        _build_column("UE operations", "ue_operations", ",", operations_definition),
        _build_column("BS operations", "bs_operations", ","),
    ]
    return Table("costs", "Inputs and complexity", columns, _select_independent_rows(rows))


def build_fingerprint_table(rows: Rows) -> Table:
    """Return the table of each codec's fingerprint."""
    definition = "Changes with the codec's weights and format, and with the cell and the rank."
    columns = [CODEC, _build_column("Fingerprint", "fingerprint", "", definition)]
    return Table("fingerprints", "Fingerprints", columns, _select_independent_rows(rows))


def build_tr38843_table(rows: Rows) -> Table:
    """Return TR 38.843's table: at each rank and payload size, eType II and then each family."""

    def get_sort_key(row: Summary) -> tuple[Any, ...]:
        return row.rank, list(PAYLOADS).index(row.payload), row.family != STANDARD, -row.sgcs

    def compute_etype2_sgcs(row: Summary) -> float:
        return row.sgcs - row.gain_over_etype2

    payload = _build_column(
        "Payload",
        "payload",
        "",
        f"At most the mean report of {', '.join(PAYLOADS.values())} respectively. Each family "
        "shows its best codec within that, unless a smaller payload has shown it.",
    )
    gain = Column(
        "Gain",
        lambda row: row.gain_over_etype2 / compute_etype2_sgcs(row),
        "+.1%",
        "In SGCS over all layers, relative to eType II at the codec's own mean bits, or to its "
        "shortest setting if that is longer.",
    )
    gain_margin = Column(
        "±", lambda row: row.gain_margin / compute_etype2_sgcs(row), ".1%", _GAIN_MARGIN_DEFINITION
    )
    bits_saved = _build_column(
        "Bits saved",
        "payload_bits_saved",
        "z.0%",
        "The fraction of the bits of the eType II above that the family saves at equal SGCS: "
        "linear between its codecs, with no more pilot ports. Empty where none of them reaches it.",
    )
    columns = [RANK, payload, CODEC, MEAN_BITS, PILOT_PORTS, *LAYERS, gain, gain_margin, bits_saved]
    payload_rows = sorted((row for row in rows if row.payload), key=get_sort_key)
    return Table("tr38843", "SGCS for each layer, after TR 38.843", columns, payload_rows)


def build_stream_table(rows: Rows) -> Table:
    """Return a table with a row for each codec, rank and speed, and a column for each mode."""
    rows_by_key = {(row.codec, row.rank, row.speed_kmh, row.mode): row for row in rows}
    format_spec = ".2f" if all(row.rank == "auto" for row in rows) else ".3f"

    def find_in_mode(row: Summary, mode: str) -> Summary | None:
        return rows_by_key.get((row.codec, row.rank, row.speed_kmh, mode))

    def build_merit_column(heading: str, mode: str, definition: str) -> Column:
        def get_merit(row: Summary) -> float | None:
            mode_row = find_in_mode(row, mode)
            return mode_row.merit if mode_row else None

        return Column(heading, get_merit, format_spec, definition)

    def get_tracked_bits(row: Summary) -> float | None:
        tracked_row = find_in_mode(row, "tracked")
        is_variable_length = row.mean_bits != row.bits
        return tracked_row.mean_bits if tracked_row and is_variable_length else None

    columns = [
        *_select_varying_columns(rows, RANK, SPEED),
        CODEC,
        MEAN_BITS,
        PILOT_PORTS,
        build_merit_column(
            "Independent",
            "",
            "Each report encodes only the last measurement. A value is the SGCS on the channel at "
            "the time of use, or the rate in bit/s/Hz where the UE chooses the rank.",
        ),
        build_merit_column("Tracked", "tracked", "Differential reports, if the codec has them."),
        build_merit_column(
            "Predicted",
            "predicted",
            "The UE reports the channel that it predicts. All codecs have the same predictor.",
        ),
        build_merit_column("Both", "tracked and predicted", "Tracked and predicted."),
        Column("Mean bits, tracked", get_tracked_bits, ".0f"),
    ]
    title = "What tracking and prediction each add"
    return Table("streams", title, columns, _select_independent_rows(rows))
