"""The generated tables of the README and docs/results.md.

Each lies between the comments `<!-- table NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np
from tools.results import runs
from tools.results.runs import ROOT, load_stored_rows

from csilink.lab.report import tables
from csilink.lab.report.summary import Summary, find_upper_hull
from csilink.lab.report.table import Column, Table

PAGES = ROOT / "README.md", ROOT / "docs/results.md"
HEADLINE_CODECS = {
    "uma-panel": (
        *("pursuit-48", "pursuit-60", "pursuit-84", "pursuit-q4", "pathcode-84"),
        *("fetype2-p16-pc2", "etype2-pc1", "etype2-pc4", "etype2-pc6"),
    ),
    "florence-line": (
        *("uplink-only", "dual-imrunet-6", "dual-imrunet-plus-6", "dual-imrunet-plus-60"),
        *("pathcode-6", "pathcode-24", "pursuit-30"),
        *("pursuit-q4", "fetype2-p4-pc3", "fetype2-p16-pc2", "etype2-pc4"),
    ),
}
"""The rows of the README's table for each run."""
_CODEC_AS_CODE = Column("Codec", lambda row: f"`{row.codec}`")
_CODEC_NAME = Column("Codec", "`{}`".format)
"""The first column of tables whose rows are codec names."""
_LOSS_SPEED_KMH = 3


def find_row(run: str, codec: str, **field_values: object) -> Summary | None:
    """Return the first stored row of `codec` in `run` that has these field values, if any."""
    field_values["codec"] = codec
    for row in load_stored_rows(run):
        if all(getattr(row, name) == value for name, value in field_values.items()):
            return row
    return None


def _find_value(field_name: str, run: str, codec: str, **field_values: object) -> object:
    """Return one field of the row that `find_row` finds, or None without a row."""
    row = find_row(run, codec, **field_values)
    return getattr(row, field_name) if row else None


def compute_sgcs_gain(run: str, family: str, codec: str) -> float | None:
    """Return a codec's SGCS minus that of `family` at equal mean bits.

    It is NaN outside the family's range of bits, and None if `run` lacks the codec.
    """
    row = find_row(run, codec)
    if row is None:
        return None
    hull = find_upper_hull([other for other in load_stored_rows(run) if other.family == family])
    bits, sgcs = np.array([(point.mean_bits, point.sgcs) for point in hull]).T
    return row.sgcs - float(np.interp(row.mean_bits, bits, sgcs, left=np.nan, right=np.nan))


def _compute_bits_saved(run: str, codec: str) -> int | None:
    """Return `pursuit-N`'s bits at the codec's SGCS minus the codec's bits, at rank 1."""
    hull = find_upper_hull(
        [row for row in load_stored_rows(run) if row.family == "pursuit" and row.rank == 1]
    )
    row = find_row(run, codec, rank=1)
    if row is None or not hull[0].sgcs <= row.sgcs <= hull[-1].sgcs:
        return None
    sgcs, bits = np.array([(point.sgcs, point.bits) for point in hull]).T
    return round(np.interp(row.sgcs, sgcs, bits) - row.bits)


def _format_markdown(columns: Sequence[Column], rows: Sequence[object]) -> str:
    """Return a Markdown table, with the codec names as code."""
    columns = [_CODEC_AS_CODE if column is tables.CODEC else column for column in columns]
    table = Table(name="", title="", all_columns=columns, rows=rows)
    header, *body = (
        f"| {' | '.join(cells)} |" for cells in (table.headings, *table.format_cells())
    )
    separator = "|---" * len(table.headings) + "|"
    return "\n".join([header, separator, *body]).replace("|  ", "| ")


def _format_commands(*evaluate_arguments: str) -> str:
    """Return a code block of `csilink evaluate` commands, after those that generate their input."""
    file_names = [name for name in runs.PATHS_FILES if name in " ".join(evaluate_arguments)]
    lines = [runs.format_generate_command(name) for name in file_names]
    lines += [f"csilink evaluate {arguments}" for arguments in evaluate_arguments]
    return "\n".join(["```", *lines, "```", "", ""])


def _render_headline(run: str) -> str:
    columns = [
        tables.CODEC,
        Column("Needs", tables.describe_requirements),
        tables.MEAN_BITS,
        tables.SGCS,
        tables.ETYPE2_BITS_TO_MATCH,
    ]
    return _format_markdown(columns, [find_row(run, codec) for codec in HEADLINE_CODECS[run]])


def _render_scores(run: str) -> str:
    """Render every codec's scores in `run`."""

    def format_gain(row: Summary) -> str:
        if np.isnan(row.gain_over_etype2):
            return ""
        return f"{row.gain_over_etype2:+.3f} ± {row.gain_margin:.3f}"

    columns = [
        tables.CODEC,
        tables.BITS,
        tables.MEAN_BITS,
        tables.PILOT_PORTS,
        Column("SGCS", lambda row: f"{row.sgcs:.3f} ± {row.sgcs_margin:.3f}"),
        Column("Gain", format_gain),
        tables.ETYPE2_BITS_TO_MATCH,
        Column("5th percentile", attrgetter("sgcs_p5"), ".3f"),
        replace(tables.SHUFFLED, heading="Shuffled"),
        Column("Four users", attrgetter("share_of_ideal_4_users"), ".1%"),
    ]
    return _format_commands(runs.RUNS[run]) + _format_markdown(columns, load_stored_rows(run))


def _render_report_table(run: str, build_table: Callable[[Sequence[Summary]], Table]) -> str:
    """Render one of the tables of `csilink evaluate`, without the zero-bit codec."""
    table = build_table([row for row in load_stored_rows(run) if row.bits])
    return _format_commands(runs.RUNS[run]) + _format_markdown(table.all_columns, table.rows)


def _render_ranks() -> str:
    """Render each codec's rate at each rank."""

    def build_rate_column(rank: object) -> Column:
        return Column(
            f"Rank {rank}", lambda row: _find_value("rate", "ranks", row.codec, rank=rank), ".2f"
        )

    columns = [
        tables.CODEC,
        tables.PILOT_PORTS,
        *map(build_rate_column, (1, 2, 3, 4, "auto")),
        tables.MEAN_RANK,
        tables.MEAN_BITS,
    ]
    rows = [row for row in load_stored_rows("ranks") if row.rank == "auto"]
    rows = [row for row in rows if row.codec != "uplink-only"]
    return _format_commands(runs.RUNS["ranks"]) + _format_markdown(columns, rows)


def _render_uplink_gains() -> str:
    """Render the gain over `pursuit` of the codecs that use the uplink."""
    titles = {"uma-panel": "UMa, UPA", "florence-line": "Florence, ULA"}
    rows = {row.codec: row for run in titles for row in load_stored_rows(run)}
    columns = [
        _CODEC_NAME,
        Column("Pilot ports", lambda codec: rows[codec].pilot_ports or None, "d"),
    ]
    for run, title in titles.items():
        columns += [
            Column(f"{title}: mean bits", partial(_find_value, "mean_bits", run), ".0f"),
            Column("Over `pursuit-N`", partial(compute_sgcs_gain, run, "pursuit"), "+.3f"),
            Column("Over `pursuit-q`", partial(compute_sgcs_gain, run, "pursuit-q"), "+.3f"),
        ]
    codecs = [
        codec
        for family in ("pathcode", "fetype2")
        for codec, row in rows.items()
        if row.family == family
    ]
    return _format_markdown(columns, codecs)


def _render_bits_saved() -> str:
    """Render the bits that each `pathcode` saves over `pursuit-N`, on each channel."""
    titles = {
        "florence-line": "Florence, ULA",
        "florence-panel": "Florence, UPA",
        "uma-panel": "UMa, UPA",
        "tr38843": "Dense urban",
        **{run: title for run, (title, _) in runs.CHANNELS.items()},
    }
    codecs = dict.fromkeys(
        row.codec for run in titles for row in load_stored_rows(run) if row.family == "pathcode"
    )
    columns = [
        Column(title, partial(_compute_bits_saved, run), "+d") for run, title in titles.items()
    ]
    return _format_markdown([_CODEC_NAME, *columns], list(codecs))


def _render_losses() -> str:
    """Render the SGCS of streams under each kind of report loss."""

    def build_loss_column(name: str) -> Column:
        def find_sgcs(row: Summary) -> object:
            run = f"moving-{name}"
            return _find_value("sgcs", run, row.codec, tracked=row.tracked, predicted=False)

        return Column(f"`{runs.LOSSES[name]}`", find_sgcs, ".3f")

    columns = [
        tables.CODEC,
        tables.MODE,
        tables.MEAN_BITS,
        replace(tables.SGCS, heading="None lost"),
        *map(build_loss_column, runs.LOSSES),
    ]
    rows = [
        row
        for row in load_stored_rows("moving")
        if row.speed_kmh == _LOSS_SPEED_KMH
        and row.bits
        and not row.predicted
        and find_row("moving-lost", row.codec)
    ]
    return _format_markdown(columns, rows)


def _render_channels() -> str:
    """Render each codec's SGCS on each of `runs.CHANNELS`, with its mean bits where they vary."""

    def format_cell(run: str, row: Summary) -> str:
        run_row = find_row(run, row.codec)
        if run_row is None:
            return ""
        if row.family in ("etype2", "fetype2"):
            return f"{run_row.sgcs:.3f} ({run_row.mean_bits:.0f})"
        return f"{run_row.sgcs:.3f}"

    rows_by_codec = {row.codec: row for run in runs.CHANNELS for row in load_stored_rows(run)}
    families = list(dict.fromkeys(row.family for row in rows_by_codec.values()))
    rows = sorted(rows_by_codec.values(), key=lambda row: families.index(row.family))
    columns = [tables.CODEC, tables.PILOT_PORTS]
    columns += [
        Column(title, partial(format_cell, run)) for run, (title, _) in runs.CHANNELS.items()
    ]
    first_options, *other_options = (options for _, options in runs.CHANNELS.values())
    commands = _format_commands(
        f"{first_options} {runs.COMMON_OPTIONS['channel']}",
        *(f"{options} ..." for options in other_options),
    )
    return commands + _format_markdown(columns, rows)


def _render_conditions() -> str:
    """Render a row for each of `runs.CONDITIONS`, and a column for each codec."""

    def format_options(condition: str) -> str:
        _, options = runs.CONDITIONS[condition]
        return f"`{options}`" if options else ""

    def build_codec_column(row: Summary) -> Column:
        heading = f"`{row.codec}`"
        if row.pilot_ports:
            heading += f", {row.pilot_ports} pilot ports"
        return Column(
            heading,
            lambda condition: _find_value("sgcs", f"condition-{condition}", row.codec),
            ".3f",
        )

    columns = [
        Column("Condition", lambda condition: runs.CONDITIONS[condition][0]),
        Column("Options", format_options),
        *map(build_codec_column, load_stored_rows("condition-usual")),
    ]
    commands = _format_commands(runs.COMMON_OPTIONS["condition"])
    return commands + _format_markdown(columns, list(runs.CONDITIONS))


_RENDERERS = {
    **{f"headline-{run}": partial(_render_headline, run) for run in HEADLINE_CODECS},
    "uma-panel": partial(_render_scores, "uma-panel"),
    "florence-line": partial(_render_scores, "florence-line"),
    "florence-panel": partial(_render_scores, "florence-panel"),
    "tr38843": partial(_render_report_table, "tr38843", tables.build_tr38843_table),
    "moving": partial(_render_report_table, "moving", tables.build_stream_table),
    "ranks": _render_ranks,
    "uplink": _render_uplink_gains,
    "saved": _render_bits_saved,
    "losses": _render_losses,
    "channels": _render_channels,
    "conditions": _render_conditions,
}


def fill_tables(markdown: str) -> str:
    """Return a page's text, with each generated table rendered from the stored CSVs."""
    return re.sub(
        r"(?P<start><!-- table (?P<name>\S+) -->\n).*?(?P<end><!-- end -->)",
        lambda match: f"{match['start']}{_RENDERERS[match['name']]()}\n{match['end']}",
        markdown,
        flags=re.DOTALL,
    )
