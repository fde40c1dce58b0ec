"""The paper's Figs. 5 and 6, and its Table II."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from csilink.arrays import compute_nanmean
from csilink.channel.dataset import Dataset
from csilink.lab.models.methods import build_model
from csilink.lab.paper.plan import DUAL, FIGURE_6_BITS, NO_BCE, TRANSNET, UBI, Run
from csilink.lab.paper.scoring import RunScore, select_best_layouts
from csilink.lab.report.figures import (
    LegendEntry,
    add_side_legend,
    create_subplots,
    draw_rate_curves,
)
from csilink.lab.report.summary import Summary
from csilink.lab.training.complexity import measure_complexity

TABLE_II: dict[str, dict[int, tuple[float, float]]] = {
    TRANSNET: {6: (111_110, 5.58e6), 24: (116_100, 5.58e6), 156: (152_730, 5.62e6)},
    UBI: {26: (15.87e6, 31.65e6), 156: (16.31e6, 32.53e6)},
    NO_BCE: {6: (125_150, 10.24e6), 24: (130_150, 10.25e6), 156: (166_780, 10.29e6)},
    DUAL: {6: (127_580, 10.26e6), 24: (132_580, 10.27e6), 156: (169_210, 10.31e6)},
}
"""The paper's counts of parameters and of operations, by method and bits."""
_METHOD_COLOURS = {DUAL: "C3", NO_BCE: "C4", TRANSNET: "C5", UBI: "C9"}
"""`draw_rate_curves` gives the baselines the first colours."""


def _draw_method_curves(axes: Axes, points: Iterable[tuple[int, RunScore]]) -> list[LegendEntry]:
    """Plot each method's mean SGCS with its intervals. Each point is an x value and a score."""
    sorted_points = sorted(points, key=lambda point: point[0])
    entries = []
    for method, colour in _METHOD_COLOURS.items():
        values = [
            (x, compute_nanmean(score.sgcs), score.low, score.high)
            for x, score in sorted_points
            if score.run.method == method
        ]
        if values:
            x_values, sgcs, low, high = np.array(values).T
            axes.vlines(x_values, low, high, colour, alpha=0.5)
            (line,) = axes.plot(x_values, sgcs, color=colour, marker="s")
            entries.append((method, line))
    return entries


def draw_figure_5(scores: Sequence[RunScore], baselines: Sequence[Summary]) -> Figure:
    """Plot SGCS against bits, for the baselines and the runs with default sites and conditions."""
    figure, (axes,) = create_subplots(1, width=8.5)
    points = [
        (run.bits, score)
        for run, score in select_best_layouts(scores).items()
        if run == Run(run.method, run.bits)
    ]
    add_side_legend(figure, _draw_method_curves(axes, points) + draw_rate_curves(axes, baselines))
    return figure


def draw_figure_6(scores: Sequence[RunScore]) -> Figure:
    """Plot SGCS against the number of training sites."""
    figure, (axes,) = create_subplots(1, width=8.5)
    points = [
        (run.sites, score)
        for run, score in select_best_layouts(scores).items()
        if run.bits == FIGURE_6_BITS.get(run.method)
    ]
    add_side_legend(figure, _draw_method_curves(axes, points))
    site_counts = sorted({site_count for site_count, _ in points})
    axes.set(xlabel="Training sites", ylabel="SGCS", xticks=site_counts, ylim=(None, 1))
    return figure


def build_table_2(data: Dataset) -> list[dict[str, object]]:
    """Return each model's complexity beside the paper's. As there, attention is not counted."""
    rows: list[dict[str, object]] = []
    for method, counts_by_bits in TABLE_II.items():
        for bits, (paper_parameters, paper_operations) in counts_by_bits.items():
            model = build_model(method, data.cell, [bits])
            examples = model.build_examples(data[:1], data[:1])
            complexity = measure_complexity(model, bits, examples, attention=False)
            rows.append(
                {
                    "scheme": method,
                    "bits": bits,
                    "parameters": sum(complexity.parameters),
                    "paper_parameters": int(paper_parameters),
                    "operations": sum(complexity.operations),
                    "paper_operations": int(paper_operations),
                }
            )
    return rows
