"""A table that is defined once, and rendered for a terminal, an HTML page, CSV or LaTeX."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "[": "{[}", "*": "{*}"}
)
_FORMULA_PREFIXES = "=", "+", "-", "@"
"""A spreadsheet evaluates a CSV cell that starts with one of these."""


@dataclass(frozen=True)
class Column:
    """One column of a table: its heading, and how a row gives its cell.

    Attributes:
        accessor: Returns a row's value. None, NaN and an empty string count as missing.
        format_spec: The format of a number; empty for a left-aligned column of strings.
        definition: What the heading means. The HTML page shows it below the table.
    """

    heading: str
    accessor: Callable[[Any], Any]
    format_spec: str = ""
    definition: str = ""

    def get_value(self, row: object) -> Any:
        """Return the value in `row`, or None if it is missing."""
        value = self.accessor(row)
        is_missing = value == "" or (isinstance(value, float) and math.isnan(value))
        return None if is_missing else value

    def format_cell(self, row: object) -> str:
        """Format the value in `row`. A missing value gives an empty string."""
        value = self.get_value(row)
        if value is None:
            return ""
        return value if isinstance(value, str) else format(value, self.format_spec)


@dataclass(frozen=True)
class Table:
    """Rows of any type, and the columns that present them.

    Attributes:
        name: The table's HTML id, and the stem of its downloads.
        all_columns: Includes the columns that have no value in any row, which are not shown.
    """

    name: str
    title: str
    all_columns: Sequence[Column]
    rows: Sequence[Any]

    @property
    def columns(self) -> list[Column]:
        """The columns that have a value in at least one row."""
        return [
            column
            for column in self.all_columns
            if any(column.get_value(row) is not None for row in self.rows)
        ]

    @property
    def headings(self) -> list[str]:
        """The headings of `columns`."""
        return [column.heading for column in self.columns]

    def format_cells(self, placeholder: str = "") -> list[list[str]]:
        """Return the cells as `[row][column]`, with `placeholder` for each missing value."""
        columns = self.columns
        return [[column.format_cell(row) or placeholder for column in columns] for row in self.rows]

    def to_csv(self) -> str:
        """Return the table as CSV. `format_spec` is not applied, so fractions stay fractions."""
        columns = self.columns
        values = [[column.get_value(row) for column in columns] for row in self.rows]
        return _format_csv([self.headings, *values])

    def to_latex(self) -> str:
        """Return the table as a LaTeX `table` environment in booktabs style."""
        alignments = "".join("r" if column.format_spec else "l" for column in self.columns)
        lines = [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{self.title.translate(_LATEX_ESCAPES)}}}",
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\toprule",
            _format_latex_row(self.headings),
            r"\midrule",
            *map(_format_latex_row, self.format_cells()),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _format_latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"


def _format_csv_cell(value: object) -> object:
    """Round a float to 6 digits, and escape a string that a spreadsheet would evaluate."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def _format_csv(rows: Iterable[Iterable[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_format_csv_cell, row) for row in rows)
    return buffer.getvalue()


def write_csv(path: Path | str, rows: Sequence[Mapping[str, object]], version: int = 1) -> None:
    """Write rows that share their keys as CSV, with `version` in the column `format_version`."""
    header = [*rows[0], "format_version"]
    text = _format_csv([header, *([*row.values(), version] for row in rows)])
    Path(path).write_text(text, encoding="utf-8", errors="replace", newline="")
