"""A simulation's tables and charts, as one self-contained page with its CSV beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import cycle
from operator import attrgetter
from pathlib import Path

import numpy as np

from csilink.channel.layers import Rank
from csilink.files.atomic_write import replace_atomically
from csilink.lab.evaluation.codec_selection import get_family
from csilink.lab.report.figures import COLOURS, Chart
from csilink.lab.report.render import render_page
from csilink.lab.report.table import Column, Table, write_csv
from csilink.lab.simulation.setup import WARM_UP_SLOTS
from csilink.lab.simulation.summary import REFERENCE, Estimate, Row

_RANK_STYLES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))
"""A line style and a marker for each rank."""
_KEY_COLUMNS = (
    Column("Codec", attrgetter("codec")),
    Column("Rank", lambda row: str(row.rank), "s"),
)
_FEEDBACK_COLUMN = Column(
    "Feedback, kbit/s",
    lambda row: row.feedback_bit_s / 1e3,
    ".1f",
    "what one user sends, with its RI and CQI, before channel coding.",
)


def _build_estimate_columns(
    heading: str, field_name: str, format_spec: str, definition: str
) -> list[Column]:
    """Return the columns of a value and of its interval, for an `Estimate` field of `Row`."""

    def format_interval(row: Row) -> str:
        _, low, high = getattr(row, field_name)
        return f"{low:{format_spec}} to {high:{format_spec}}" if low < high else ""

    value = Column(heading, attrgetter(f"{field_name}.value"), format_spec, definition)
    return [value, Column("95% interval", format_interval, "s")]


def build_tables(rows: Sequence[Row]) -> list[Table]:
    """Return the tables of throughput, of gains over eType II if it was run, and of the links."""
    throughput = [
        *_build_estimate_columns("Mean, Mbit/s", "mean_mbit_s", ".2f", "what a user decodes."),
        *_build_estimate_columns(
            "Of ideal", "share_of_ideal", ".1%", "against unquantised CSI of that rank."
        ),
        *_build_estimate_columns(
            "Edge, Mbit/s", "edge_mbit_s", ".2f", "the 5th percentile of all users."
        ),
    ]
    gains = [
        *_build_estimate_columns(
            "Over pc4", "gain_over_pc4", "+.1%", f"against {REFERENCE} of that rank."
        ),
        *_build_estimate_columns(
            "At equal bits",
            "gain_over_etype2",
            "+.1%",
            "in the mean, against eType II between its best settings and ranks in this run. "
            "Below their bits, it is against the shortest; above them, there is no value.",
        ),
        *_build_estimate_columns(
            "At the edge", "edge_gain_over_etype2", "+.0%", "the same at the cell's edge."
        ),
        *_build_estimate_columns(
            "Bits saved",
            "bits_saved",
            ".0%",
            "of those that eType II needs for the same mean. Above its best setting, it is against "
            "that one; below its worst, there is no value.",
        ),
    ]
    links = [
        Column("Bits a report", attrgetter("report_bits"), ".0f"),
        Column("Pilot ports", lambda row: row.pilot_ports or None, "d", "precoded, for each user."),
        Column("Pilots", attrgetter("pilot_share"), ".1%", "what CSI-RS takes of the data."),
        Column("Layers", attrgetter("layers"), ".1f", "in a mean slot, over all users."),
        Column("Block errors", attrgetter("block_errors"), ".1%", "the outer loop targets 10%."),
        Column(
            "Invalid reports",
            lambda row: row.unusable_reports or None,
            ".1%",
            "mostly of channels with fewer layers than the rank. Their users were not served.",
        ),
        Column("Fingerprint", attrgetter("fingerprint")),
    ]
    throughput = [_FEEDBACK_COLUMN, *throughput]
    tables = [
        Table("throughput", "Throughput of a user", [*_KEY_COLUMNS, *throughput], rows),
        Table("against-etype2", "Against eType II", [*_KEY_COLUMNS, *gains], rows),
        Table("links", "Reports, pilots and links", [*_KEY_COLUMNS, *links], rows),
    ]
    # A table omits its empty columns.
    return [table for table in tables if len(table.columns) > len(_KEY_COLUMNS)]


def _draw_chart(rows: Sequence[Row], field_name: str, title: str) -> Chart:
    """Plot an `Estimate` field of `Row` against feedback, with a curve for each family and rank."""
    curves: dict[tuple[str, Rank], list[Row]] = {}
    for row in rows:
        curves.setdefault((get_family(row.codec), row.rank), []).append(row)
    colours = dict(zip(dict.fromkeys(family for family, _ in curves), cycle(COLOURS)))
    styles = dict(zip(dict.fromkeys(rank for _, rank in curves), cycle(_RANK_STYLES)))

    axes = Chart.create_axes()
    labelled_lines = []
    for (family, rank), members in curves.items():
        members.sort(key=attrgetter("feedback_bit_s"))
        colour = colours[family]
        line_style, marker = styles[rank]
        value, low, high = np.array([getattr(row, field_name) for row in members]).T
        kbit_s = [row.feedback_bit_s / 1e3 for row in members]
        if np.isnan(kbit_s[0]):  # A baseline has no feedback rate.
            line = axes.axhline(value[0], color=colour, linestyle=line_style)
        else:
            axes.vlines(kbit_s, low, high, colour, alpha=0.4)
            (line,) = axes.plot(
                kbit_s, value, color=colour, linestyle=line_style, marker=marker, markersize=4.5
            )
        label = family if len(members) > 1 else members[0].codec
        if len(styles) > 1:
            label += f", rank {rank}"
        labelled_lines.append((label, line))
    axes.set(xlabel="Feedback of a user, kbit/s", ylabel=f"{title}, Mbit/s")
    axes.set_xlim(left=0)
    caption = f"{title} against feedback, with 95% intervals."
    return Chart.from_axes(field_name.removesuffix("_mbit_s"), caption, axes, labelled_lines)


def write_report(
    html_path: Path | str, rows: Sequence[Row], settings: Mapping[str, object]
) -> None:
    """Write the HTML page, and a CSV beside it. Both list `settings`, the CSV in each row."""
    charts = [
        _draw_chart(rows, "mean_mbit_s", "Mean throughput"),
        _draw_chart(rows, "edge_mbit_s", "Cell-edge throughput"),
    ]
    html = render_page(
        "simulation.html",
        __package__,
        settings=settings,
        tables=build_tables(rows),
        charts=charts,
        warm_up=WARM_UP_SLOTS,
    )
    csv_path = Path(html_path).with_suffix(".csv")
    with replace_atomically(html_path) as html_scratch, replace_atomically(csv_path) as csv_scratch:
        html_scratch.write_text(html, encoding="utf-8", errors="replace")
        write_csv(csv_scratch, [_flatten_row(row) | dict(settings) for row in rows])


def _flatten_row(row: Row) -> dict[str, object]:
    """Return a row's CSV cells. An `Estimate` takes three columns."""
    cells: dict[str, object] = {}
    for name, value in asdict(row).items():
        if isinstance(value, Estimate):
            cells |= {name: value.value, f"{name}_low": value.low, f"{name}_high": value.high}
        else:
            cells[name] = value
    return cells
