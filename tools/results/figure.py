"""The README's figure of SGCS against bits."""

from tools.results.runs import load_stored_rows

from csilink.lab.report.figures import (
    add_side_legend,
    create_subplots,
    draw_rate_curves,
    render_svg,
)

_FAMILIES = (
    *("pursuit", "pursuit-q", "fetype2", "pathcode", "type1", "etype2"),
    *("dual-imrunet", "dual-imrunet-plus", "autoencoder"),
)
_RUN_TITLES = {
    "uma-panel": "TR 38.901 UMa, a dual-polarised 8 × 2 UPA",
    "florence-line": "Ray-traced Florence, a 32-antenna ULA",
}


def render_rate_curves() -> bytes:
    """Return the figure as SVG, with one subplot for each of the README's runs."""
    figure, subplots = create_subplots(len(_RUN_TITLES), width=11, height=3.9)
    for axes, (run, title) in zip(subplots, _RUN_TITLES.items(), strict=True):
        rows = [row for name in _FAMILIES for row in load_stored_rows(run) if row.family == name]
        legend_entries = draw_rate_curves(axes, rows)
        axes.set_title(title, fontsize="medium")
    add_side_legend(figure, legend_entries)
    return render_svg(figure)
