"""The charts of an evaluation's HTML page."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from csilink.lab.evaluation.codec_selection import STANDARD
from csilink.lab.evaluation.efficiency import SNRS_DB
from csilink.lab.report.figures import COLOURS, Chart, draw_rate_curves, get_merit_label
from csilink.lab.report.result import Result
from csilink.lab.report.summary import Summary, compute_mean_efficiency

_CDF_PROBABILITIES = np.linspace(0, 1, 101)
_LINE_STYLES = "-", "--", ":", "-."
_LINE_STYLE_BY_MODE = {"": ":", "tracked": "--", "predicted": "-.", "tracked and predicted": "-"}


def _format_label(row: Summary) -> str:
    return f"{row.codec}, {row.mode}" if row.mode else row.codec


def _assign_styles(rows: Sequence[Summary]) -> Iterator[tuple[Summary, dict[str, Any]]]:
    """Yield each row with its plot options. Line styles differ too, for greyscale printing."""
    for row, colour, line_style in zip(rows, cycle(COLOURS), cycle(_LINE_STYLES)):
        yield row, {"color": colour, "linestyle": line_style}


def draw_rate_chart(result: Result, *, all_families: bool = False) -> Chart:
    """Plot merit against bits. With many codecs, only recommended families and Type II are shown.

    `all_families` lifts that restriction.
    """
    rows = result.best_mode_rows
    if all_families or result.featured_rows == rows:
        scope = "every family"
    else:
        scope = "the recommended codecs and 3GPP's Type II"
        families = {STANDARD, "fetype2", *(each.row.family for each in result.recommendations)}
        rows = [row for row in rows if row.family in families]
    caption = f"{get_merit_label(rows[0])} against bits, for {scope}."
    if rows[0].rank != "auto":
        caption += " Bars are 95% intervals."
    if any(row.mode for row in rows):
        caption += " Each codec is in its best stream mode."
    axes = Chart.create_axes()
    entries = draw_rate_curves(axes, rows)
    return Chart.from_axes("all-rates" if all_families else "rates", caption, axes, entries)


def draw_cdf_chart(result: Result, rows: Sequence[Summary]) -> Chart:
    """Plot the cumulative distribution of the samples' SGCS, for each of `rows`."""
    axes = Chart.create_axes()
    entries = []
    for row, style in _assign_styles(rows):
        sgcs = result.comparison.scores[result.rows.index(row)].sgcs
        (line,) = axes.plot(np.quantile(sgcs, _CDF_PROBABILITIES), _CDF_PROBABILITIES, **style)
        entries.append((_format_label(row), line))
    axes.axhline(0.05, color="grey", linewidth=0.8)
    axes.set(xlabel="SGCS", ylabel="CDF", xlim=(0, 1), ylim=(0, 1))
    caption = "The distribution of SGCS over the samples. The grey line marks the 5th percentile."
    return Chart.from_axes("distribution", caption, axes, entries)


def draw_efficiency_charts(result: Result, rows: Sequence[Summary]) -> Iterator[Chart]:
    """Plot spectral efficiency against SNR, for one user and for MU-MIMO, where it was computed."""
    for name, subject, comparison in (
        ("one-user", "One user's", result.comparison),
        ("four-users", "With zero-forcing, four users'", result.comparison.mu_mimo),
    ):
        efficiency = compute_mean_efficiency(comparison)
        if np.isnan(efficiency).all():
            continue
        percent_of_ideal = 100 * efficiency / efficiency[-1]
        axes = Chart.create_axes()
        entries = []
        for row, style in _assign_styles(rows):
            (line,) = axes.plot(SNRS_DB, percent_of_ideal[result.rows.index(row)], **style)
            entries.append((_format_label(row), line))
        axes.set(xlabel="SNR, dB", ylabel="% of ideal CSI's bit/s/Hz", xticks=SNRS_DB)
        caption = f"{subject} spectral efficiency, relative to that with the true singular vectors."
        yield Chart.from_axes(name, caption, axes, entries)


def draw_speed_chart(results: Sequence[Result], codec_names: Sequence[str]) -> Chart:
    """Plot merit against speed, with a colour for each codec and a line style for each mode.

    `results` must have the same rank.
    """
    curves: dict[str, list[Summary]] = {}
    for result in results:
        for row in result.rows:
            if row.codec in codec_names:
                curves.setdefault(_format_label(row), []).append(row)
    axes = Chart.create_axes()
    entries = []
    for label, rows in curves.items():
        speed_kmh, merit = np.array(sorted((row.speed_kmh, row.merit) for row in rows)).T
        colour_index = codec_names.index(rows[0].codec) % len(COLOURS)
        colour = "black" if rows[0].family == STANDARD else COLOURS[colour_index]
        line_style = _LINE_STYLE_BY_MODE[rows[0].mode]
        (line,) = axes.plot(speed_kmh, merit, line_style, color=colour, marker="o", markersize=4)
        mean_bits = np.mean([row.mean_bits for row in rows])
        entries.append((f"{label} ({mean_bits:.0f} bits)", line))
    first_row = results[0].rows[0]
    merit_label = get_merit_label(first_row)
    axes.set(xlabel="Speed, km/h", ylabel=f"{merit_label} at the time of use")
    caption = f"{merit_label} against speed, at rank {first_row.rank}."
    return Chart.from_axes("speeds", caption, axes, entries)
