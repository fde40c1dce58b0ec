"""The results of a setting's trained runs, and their export as figures and CSV tables."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from csilink.arrays import Real, compute_nanmean
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import DEFAULT_CONDITIONS
from csilink.channel.synthesis import draw_true_florence
from csilink.files.atomic_write import replace_atomically
from csilink.lab.evaluation.stationary import create_estimator
from csilink.lab.paper import figures, preprocessing
from csilink.lab.paper.claims import Contrast, compute_contrasts
from csilink.lab.paper.plan import NO_TIMING_OFFSETS, Setting
from csilink.lab.paper.scoring import RunScore, score_baselines, score_run
from csilink.lab.report.figures import render_svg
from csilink.lab.report.summary import Summary, summarise_comparison
from csilink.lab.report.table import write_csv

_MAX_FIGURE_SAMPLES = 4000
_BASELINE_COLUMNS = "codec", "bits", "mean_bits", "sgcs", "sgcs_low", "sgcs_high"


@dataclass(frozen=True)
class PaperResults:
    """Everything that `csilink paper` measures for one setting.

    Attributes:
        estimated: The first test samples, as the UE and the BS estimate them.
        training_sample_count: The budget of each run.
        correlations: `[sample]`, by condition and then by stage of the preprocessing.
    """

    estimated: Dataset
    training_sample_count: int
    scores: Sequence[RunScore]
    baselines: Sequence[Summary]
    contrasts: Sequence[Contrast]
    correlations: Mapping[str, Mapping[str, Real]]
    shift_mismatch: preprocessing.ShiftMismatch

    def save(self, output_directory: Path | str) -> None:
        """Write the figures as SVG, and the tables as CSV."""
        # Fig. 3 shows the first NLOS sample, to avoid selection bias.
        assert self.estimated.los is not None
        nlos_indices = np.flatnonzero(~self.estimated.los)
        figures_by_stem = {
            "figure-2": preprocessing.draw_figure_2(self.correlations),
            "figure-3": preprocessing.draw_figure_3(self.estimated[nlos_indices[:1]]),
            "figure-5": figures.draw_figure_5(self.scores, self.baselines),
            "figure-6": figures.draw_figure_6(self.scores),
        }
        for stem, figure in figures_by_stem.items():
            with replace_atomically(Path(output_directory, f"{stem}.svg")) as temporary_path:
                temporary_path.write_bytes(render_svg(figure))
        tables_by_stem = {
            "table-2": figures.build_table_2(self.estimated),
            "scores": [self._build_score_row(score) for score in self.scores],
            "claims": [asdict(contrast) for contrast in self.contrasts],
            "baselines": [
                {column: getattr(baseline, column) for column in _BASELINE_COLUMNS}
                for baseline in self.baselines
            ],
        }
        for stem, rows in tables_by_stem.items():
            with replace_atomically(Path(output_directory, f"{stem}.csv")) as temporary_path:
                write_csv(temporary_path, rows)

    def _build_score_row(self, score: RunScore) -> dict[str, object]:
        return asdict(score.run) | {
            "validation_sgcs": score.validation_sgcs,
            "sgcs": compute_nanmean(score.sgcs),
            "low": score.low,
            "high": score.high,
            "shuffled": score.shuffled,
            "samples": self.training_sample_count,
        }


def compute_results(setting: Setting, output_directory: Path | str) -> PaperResults:
    """Score the trained runs in `output_directory`, and the baselines, on Florence samples."""
    true = draw_true_florence(setting.test_sample_count)
    scores = [score_run(run, setting, output_directory, true) for run in setting.runs]
    baselines = score_baselines(true)
    zero_bit_sgcs = baselines.scores[0].sgcs
    estimated = create_estimator(DEFAULT_CONDITIONS)(true[:_MAX_FIGURE_SAMPLES])
    estimated_without_offsets = create_estimator(NO_TIMING_OFFSETS)(true[:_MAX_FIGURE_SAMPLES])
    return PaperResults(
        estimated=estimated,
        training_sample_count=setting.training_sample_count,
        scores=scores,
        baselines=summarise_comparison(baselines),
        contrasts=compute_contrasts(scores, zero_bit_sgcs, true.site),
        correlations={
            "No timing offsets": preprocessing.compute_link_correlations(estimated_without_offsets),
            "Timing offsets": preprocessing.compute_link_correlations(estimated),
        },
        shift_mismatch=preprocessing.measure_shift_mismatch(estimated),
    )
