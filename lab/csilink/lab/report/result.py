"""The result of an evaluation, from which the terminal output, the CSV and the page are made."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from csilink.lab.evaluation.codec_selection import PAYLOADS
from csilink.lab.evaluation.comparison import Comparison, format_title
from csilink.lab.report.confidence import assign_clusters
from csilink.lab.report.recommendations import Recommendation, recommend_codecs
from csilink.lab.report.summary import Summary, summarise_comparison
from csilink.lab.report.table import write_csv

CSV_VERSION = 2
_MAX_CURVES = 6


@dataclass(frozen=True)
class Origin:
    """The data and the options of an evaluation. The fields are columns of the CSV.

    Attributes:
        tdd: Whether the uplink is a copy of the downlink.
        reporting: The period, the delay and the report loss of moving users; otherwise empty.
    """

    source: str
    cell: str
    conditions: str
    seed: int
    tdd: bool
    snr_db: float | None = None
    reporting: str = ""


@dataclass(frozen=True)
class Result:
    """A comparison at one rank and speed, with the summaries that derive from it.

    Attributes:
        notes: Remarks for the reader, such as which codecs were skipped.
    """

    comparison: Comparison
    notes: Sequence[str] = ()

    @cached_property
    def rows(self) -> list[Summary]:
        """One summary for each entry of `comparison`, in its order."""
        return summarise_comparison(self.comparison)

    @cached_property
    def recommendations(self) -> list[Recommendation]:
        """The recommended codecs, by ascending bit limit."""
        return recommend_codecs(self.rows)

    @property
    def sample_count(self) -> int:
        """The number of samples that are valid for every codec."""
        return len(self.comparison.ideal.sgcs)

    @property
    def intervals_over(self) -> str:
        """The independent units of the confidence intervals, such as "30 sites"."""
        cluster_count = len(np.unique(assign_clusters(self.comparison.site, self.sample_count)))
        unit = "sites" if cluster_count < self.sample_count else "samples"
        return f"{cluster_count:,} {unit}"

    @property
    def title(self) -> str:
        """The heading, which states the rank and the speed."""
        return format_title(self.comparison.rank, self.comparison.speed_kmh)

    @cached_property
    def best_mode_rows(self) -> list[Summary]:
        """One row for each codec: that of the stream mode with the highest merit."""
        best_by_codec = {row.codec: row for row in sorted(self.rows, key=lambda row: row.merit)}
        return [row for row in self.rows if best_by_codec[row.codec] is row]

    @cached_property
    def featured_rows(self) -> list[Summary]:
        """At most `_MAX_CURVES` rows to plot: the best codecs, and a short and a long eType II."""
        if len(self.best_mode_rows) <= _MAX_CURVES:
            return self.best_mode_rows
        reference_names = PAYLOADS["small"], PAYLOADS["large"]
        references = [row for row in self.best_mode_rows if row.codec in reference_names]
        best_rows = dict.fromkeys(
            each.row for each in self.recommendations if each.is_best and each.row not in references
        )
        return list(best_rows)[: _MAX_CURVES - len(references)] + references


def write_scores(path: Path | str, results: Sequence[Result], origin: Origin) -> None:
    """Write the CSV of an evaluation, with one line for each `Summary`."""
    records = [
        asdict(row)
        | asdict(origin)
        | {"samples": result.sample_count, "intervals_over": result.intervals_over}
        for result in results
        for row in result.rows
    ]
    write_csv(path, records, CSV_VERSION)
