"""Formatting of the commands' tables and headings."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import click

from csilink.arrays import Bytes
from csilink.channel.band import describe_band
from csilink.channel.cell import Cell
from csilink.channel.checks import describe_invalid_samples
from csilink.diagnosis.tdd import TDD_NOTE


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. A table library would take as long to import as NumPy does."""
    lines = [list(headers), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for first, *rest in lines:
        click.echo(
            "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=False)])
        )


def format_sgcs(score: float) -> str:
    """Format an SGCS with three decimals, or as "-" if it is NaN."""
    return "-" if math.isnan(score) else f"{score:.3f}"


def format_cell(cell: Cell) -> str:
    """Format a cell without its lists of numbers. `describe_band` gives the band."""
    array = replace(cell.calibrated, subband_hz=Cell.subband_hz, subcarrier_hz=None)
    additions = []
    if array != cell.calibrated:
        additions.append("its own band")
    if cell.port_phase_deg:
        additions.append("port phases")
    return f"{array} with {' and '.join(additions)}" if additions else str(array)


def format_cell_and_band(cell: Cell) -> str:
    """Format a cell, and its band on a second line."""
    return f"cell {format_cell(cell)}\nBand: {describe_band(cell)}"


def print_heading(
    source: object, cell: Cell, status: Bytes, tdd: bool, conditions: str = ""
) -> None:
    """Print what a table of scores is about: the samples, the cell, and any caveats."""
    lines = [f"{source}: {len(status)} samples, {format_cell_and_band(cell)}"]
    if conditions:
        lines.append(f"Applied: {conditions}")
    if status.any():
        lines.append(f"Skipped: {describe_invalid_samples(status)}")
    if tdd:
        lines.append(TDD_NOTE)
    click.echo("\n".join(lines) + "\n")


def format_sgcs_header(tdd: bool) -> str:
    """Return the SGCS column's header, which marks an uplink that is a copy of the downlink."""
    return "SGCS (TDD)" if tdd else "SGCS"
