"""An evaluation's report: one self-contained HTML page, with its CSV beside it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from csilink.channel.band import describe_band
from csilink.channel.checks import describe_invalid_samples
from csilink.diagnosis.tdd import TDD_NOTE
from csilink.files.atomic_write import replace_atomically
from csilink.lab.evaluation.codec_selection import PAYLOADS, STANDARD
from csilink.lab.report import charts, tables
from csilink.lab.report.figures import Chart, group_by_family
from csilink.lab.report.recommendations import describe_best_families, get_family_title
from csilink.lab.report.render import render_page
from csilink.lab.report.result import Origin, Result, write_scores
from csilink.lab.report.summary import Summary
from csilink.lab.report.table import Table


@dataclass(frozen=True)
class _Section:
    """The part of the page that presents one `Result`.

    Attributes:
        prefix: Makes the section's HTML ids and download names unique.
        detail_tables: Collapsed until the reader opens them.
        detail_charts: Also collapsed, in groups by their title.
        sample_note: States the number of samples, and which were skipped.
    """

    title: str
    prefix: str
    charts: Sequence[Chart]
    score_table: Table
    detail_tables: Sequence[Table]
    detail_charts: Mapping[str, Sequence[Chart]]
    sample_note: str
    notes: Sequence[str]


def write_report(
    html_path: Path | str, results: Sequence[Result], origin: Origin, *, tr38843: bool = False
) -> None:
    """Write the HTML page, and a CSV of the same stem. `tr38843` adds 3GPP's table of layers."""
    html_path = Path(html_path)
    rows = [row for result in results for row in result.rows]
    recommendations = [each for result in results for each in result.recommendations]
    speed_charts, codec_speed_charts = _draw_speed_charts(results)
    mark_tdd = partial(tables.mark_tdd, tdd=origin.tdd)
    html = render_page(
        "page.html",
        origin=origin,
        band=describe_band(results[0].comparison.entries[0].codec.cell),
        tdd_note=TDD_NOTE,
        conclusion=describe_best_families(recommendations),
        recommendation_table=mark_tdd(tables.build_recommendation_table(recommendations)),
        recommendation_row_class=lambda each: "first best" if each.is_best else "",
        tr38843_table=mark_tdd(tables.build_tr38843_table(rows)) if tr38843 else None,
        tr38843_row_class=lambda row: "first" if row.family == STANDARD else "",
        stream_table=mark_tdd(tables.build_stream_table(rows)) if origin.reporting else None,
        speed_charts=speed_charts,
        codec_speed_charts=codec_speed_charts,
        sections=[_build_section(each, origin, use_prefix=len(results) > 1) for each in results],
    )
    with (
        replace_atomically(html_path) as temporary_html_path,
        replace_atomically(html_path.with_suffix(".csv")) as temporary_csv_path,
    ):
        temporary_html_path.write_text(html, encoding="utf-8", errors="replace")
        write_scores(temporary_csv_path, results, origin)


def _format_prefix(text: str) -> str:
    """Turn `text` into a prefix for HTML ids and file names: "Rank 2" gives "rank-2-"."""
    return re.sub(r"[^\w.]+", "-", text.lower()).strip("-") + "-"


def _prefix_chart_name(prefix: str, chart: Chart) -> Chart:
    return replace(chart, name=_format_prefix(prefix) + chart.name)


def _build_section(result: Result, origin: Origin, *, use_prefix: bool) -> _Section:
    """Build the tables and draw the charts of one result."""
    rows = result.rows
    detail_tables = [tables.build_sgcs_detail_table(rows)]
    if not np.isnan(rows[0].efficiency_1_user):
        detail_tables.append(tables.build_efficiency_table(rows))
    detail_tables += [tables.build_cost_table(rows), tables.build_fingerprint_table(rows)]
    return _Section(
        title=result.title,
        prefix=_format_prefix(result.title) if use_prefix else "",
        charts=[charts.draw_rate_chart(result), *_draw_row_charts(result, result.featured_rows)],
        score_table=tables.mark_tdd(tables.build_score_table(rows), tdd=origin.tdd),
        detail_tables=[tables.mark_tdd(table, tdd=origin.tdd) for table in detail_tables],
        detail_charts=_draw_detail_charts(result),
        sample_note=_describe_samples(result, origin),
        notes=result.notes,
    )


def _draw_row_charts(result: Result, rows: Sequence[Summary]) -> list[Chart]:
    """Draw the charts that have one curve for each of `rows`."""
    return [charts.draw_cdf_chart(result, rows), *charts.draw_efficiency_charts(result, rows)]


def _draw_detail_charts(result: Result) -> dict[str, list[Chart]]:
    """Draw each family's charts, unless the main charts already show every codec."""
    if result.featured_rows == result.best_mode_rows:
        return {}
    groups = {"every family against bits": [charts.draw_rate_chart(result, all_families=True)]}
    for family, rows in group_by_family(result.best_mode_rows).items():
        groups[get_family_title(family)] = [
            _prefix_chart_name(family, chart) for chart in _draw_row_charts(result, rows)
        ]
    return groups


def _describe_samples(result: Result, origin: Origin) -> str:
    unit = "users" if origin.reporting else "samples"
    description = f"{result.sample_count:,} {unit}; intervals are over {result.intervals_over}."
    invalid_samples = describe_invalid_samples(result.comparison.status)
    if invalid_samples:
        description += f" Skipped for every codec: {invalid_samples}."
    return description


def _draw_speed_charts(results: Sequence[Result]) -> tuple[list[Chart], list[Chart]]:
    """Return an overview chart for each rank with several speeds, and a chart for each codec."""
    overview_charts = []
    codec_charts = []
    for rank in dict.fromkeys(result.comparison.rank for result in results):
        rank_results = [result for result in results if result.comparison.rank == rank]
        if len(rank_results) == 1:
            continue
        chart = charts.draw_speed_chart(rank_results, _select_overview_codecs(rank_results[0]))
        overview_charts.append(_prefix_chart_name(f"rank {rank}", chart))
        for row in rank_results[0].best_mode_rows:
            chart = charts.draw_speed_chart(rank_results, [row.codec])
            codec_charts.append(_prefix_chart_name(f"rank {rank} {row.codec}", chart))
    return overview_charts, codec_charts


def _select_overview_codecs(result: Result) -> list[str]:
    """Name the longest of the best codecs other than eType II, and eType II's medium payload.

    If `result` has neither, its first codec is named instead.
    """
    scored_names = [row.codec for row in result.best_mode_rows]
    best_names = [
        each.row.codec
        for each in result.recommendations
        if each.is_best and each.row.family != STANDARD
    ]
    preferred_names = [*best_names[-1:], PAYLOADS["medium"]]
    return [name for name in preferred_names if name in scored_names] or scored_names[:1]
