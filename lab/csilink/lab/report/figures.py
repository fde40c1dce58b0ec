"""SVG figures, drawn without a display, and the rate curves that several of them share."""

import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from csilink.lab.evaluation.codec_selection import STANDARD
from csilink.lab.report.recommendations import CODEBOOK_TITLES, get_family_title
from csilink.lab.report.summary import Summary, find_upper_hull

type LegendEntry = tuple[str, Line2D]
"""A label, and the line that it names."""

COLOURS = [f"C{index}" for index in range(10)]
_FAMILY_ORDER = STANDARD, "pursuit", "fetype2", "pathcode", "type1", "pursuit-q"
"""These families have the same colour and marker in every chart."""
_MARKERS = "osD^vP"
_GRID_ALPHA = 0.3
_MAX_LABEL_LENGTH = 56
_MAX_TWO_COLUMN_LABEL_LENGTH = 24

# The dimensions of a `Chart`, in inches.
_CHART_WIDTH = 4.6
_AXES_WIDTH = 3.7
_AXES_HEIGHT = 2.8
_LEFT_MARGIN = 0.7
_TOP_MARGIN = 0.1
_X_LABEL_HEIGHT = 0.65
_LEGEND_ROW_HEIGHT = 0.19


def create_subplots(
    count: int, width: float = 10, height: float = 4.2
) -> tuple[Figure, list[Axes]]:
    """Create a figure of `width` by `height` inches, with one row of `count` axes."""
    figure = Figure((width, height), layout="constrained")
    subplots = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in subplots:
        axes.grid(alpha=_GRID_ALPHA)
    return figure, subplots


def add_side_legend(figure: Figure, entries: Sequence[LegendEntry]) -> None:
    """Add a legend to the right of the axes, and make the figure tall enough for it."""
    legend_height = _LEGEND_ROW_HEIGHT * (len(entries) + 1)
    figure.set_figheight(max(figure.get_figheight(), legend_height))
    _add_legend(figure, entries, loc="outside right upper", fontsize="small")


def _add_legend(figure: Figure, entries: Sequence[LegendEntry], **options: Any) -> None:
    labels, lines = zip(*entries, strict=True)
    legend = figure.legend(lines, labels, frameon=False, **options)
    for text in legend.get_texts():
        # Users name their codecs, so a dollar sign must not start a formula.
        text.set_parse_math(False)


def render_svg(figure: Figure) -> bytes:
    """Render a figure as SVG, with reproducible bytes and editable text."""
    settings = matplotlib.rc_context({"svg.hashsalt": "csilink", "svg.fonttype": "none"})
    with io.BytesIO() as buffer, settings:
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue()


@dataclass(frozen=True)
class Chart:
    """One plot with its legend below, narrow enough for a phone or a paper's column.

    Attributes:
        name: The stem of its download.
    """

    name: str
    caption: str
    svg: bytes

    @staticmethod
    def create_axes() -> Axes:
        """Create the axes of a new chart, to draw on and then pass to `from_axes`."""
        axes = Figure().add_axes((0, 0, 1, 1))
        axes.grid(alpha=_GRID_ALPHA)
        return axes

    @staticmethod
    def from_axes(name: str, caption: str, axes: Axes, entries: Iterable[LegendEntry]) -> Chart:
        """Add the legend below `axes`, and render the chart.

        The margins are fixed, as a layout engine would double the time to write a report.
        """
        entries = [(_truncate_label(label), line) for label, line in entries]
        label_length = max(len(label) for label, _ in entries)
        column_count = 2 if label_length <= _MAX_TWO_COLUMN_LABEL_LENGTH else 1
        row_count = math.ceil(len(entries) / column_count)
        bottom_margin = _X_LABEL_HEIGHT + _LEGEND_ROW_HEIGHT * row_count
        width = _CHART_WIDTH
        height = _TOP_MARGIN + _AXES_HEIGHT + bottom_margin
        figure = axes.get_figure(root=True)
        assert figure
        figure.set_size_inches(width, height)
        corner = _LEFT_MARGIN / width, bottom_margin / height
        size = _AXES_WIDTH / width, _AXES_HEIGHT / height
        axes.set_position((*corner, *size))
        _add_legend(figure, entries, loc="lower center", ncols=column_count, fontsize=9)
        return Chart(name=name, caption=caption, svg=render_svg(figure))


def _truncate_label(label: str) -> str:
    """Keep the end of a long label, which is where two bundle paths differ."""
    return label if len(label) <= _MAX_LABEL_LENGTH else f"…{label[-_MAX_LABEL_LENGTH:]}"


def group_by_family(rows: Iterable[Summary]) -> dict[str, list[Summary]]:
    """Group rows by their codec's family, in the order of first appearance."""
    families: dict[str, list[Summary]] = {}
    for row in rows:
        families.setdefault(row.family, []).append(row)
    return families


def get_merit_label(row: Summary) -> str:
    """Return the axis label for `row.merit`."""
    return "Rate, bit/s/Hz" if row.rank == "auto" else "SGCS"


def draw_rate_curves(axes: Axes, rows: Sequence[Summary]) -> list[LegendEntry]:
    """Plot each family's merit against its mean bits, with 95% intervals at a fixed rank."""
    families = group_by_family(rows)
    family_order = list(dict.fromkeys([*_FAMILY_ORDER, *families]))
    entries = []
    for family, members in families.items():
        entries += _draw_family_curve(axes, members, family_order.index(family))
    _configure_rate_axes(axes, rows)
    return entries


def _draw_family_curve(axes: Axes, rows: Sequence[Summary], style_index: int) -> list[LegendEntry]:
    """Plot the rows of one family. eType II gets a second curve, against its longest report."""
    family = rows[0].family
    colour = "black" if family == STANDARD else COLOURS[(style_index - 1) % len(COLOURS)]
    marker = _MARKERS[style_index % len(_MARKERS)]
    plot = partial(axes.plot, color=colour, marker=marker, markersize=4.5, clip_on=False)

    label = get_family_title(family) if len(rows) > 1 else rows[0].codec
    if family in CODEBOOK_TITLES:
        # A longer setting of a codebook can score lower, so a curve through all would zigzag.
        rows = find_upper_hull(rows)
    label += _format_pilot_port_range(rows)

    points = [(row.mean_bits, row.merit, row.sgcs_low, row.sgcs_high, row.bits) for row in rows]
    mean_bits, merit, sgcs_low, sgcs_high, max_bits = np.array(sorted(points)).T
    if rows[0].rank != "auto":
        axes.vlines(mean_bits, sgcs_low, sgcs_high, colour, alpha=0.4)
    (line,) = plot(mean_bits, merit)
    entries = [(label, line)]
    if family == STANDARD:
        order = np.argsort(max_bits)
        (line,) = plot(max_bits[order], merit[order], linestyle=":", markerfacecolor="white")
        entries.append((f"{label}, longest report", line))
    return entries


def _format_pilot_port_range(rows: Sequence[Summary]) -> str:
    """Return a label's suffix, such as ", 4-16 pilot ports". It is empty if no row has any."""
    counts = sorted({row.pilot_ports for row in rows if row.pilot_ports})
    if not counts:
        return ""
    if len(counts) == 1:
        return f", {counts[0]} pilot ports"
    return f", {counts[0]}-{counts[-1]} pilot ports"


def _configure_rate_axes(axes: Axes, rows: Sequence[Summary]) -> None:
    """Label the axes, and make the x axis logarithmic, but linear below 4 bits to include 0."""
    min_bits = min(row.mean_bits for row in rows)
    max_bits = max(row.bits if row.family == STANDARD else row.mean_bits for row in rows)
    x_min = 0.8 * min_bits if min_bits else -0.5
    x_max = 1.2 * max(max_bits, 6)
    ticks = [tick for tick in (0, *2 ** np.arange(2, 21)) if x_min <= tick < x_max]
    axes.set_xscale("symlog", linthresh=4, linscale=0.35)
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.set(xlabel="Mean bits a report", ylabel=get_merit_label(rows[0]), xlim=(x_min, x_max))
    axes.set_ylim(top=None if rows[0].rank == "auto" else 1)
