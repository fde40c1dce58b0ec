"""Scoring of the paper's runs, and of the codecs that need no training, on the same samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from csilink.arrays import Real, compute_nanmean, split_into_chunks
from csilink.channel.dataset import Dataset
from csilink.channel.impairments import DEFAULT_CONDITIONS
from csilink.codecs import load
from csilink.codecs.catalog import ETYPE2_CODECS, ZERO_BIT_CODEC
from csilink.codecs.learned.bundle import Bundle, Manifest
from csilink.lab.evaluation.comparison import Comparison, compare_codecs, evaluate_codec
from csilink.lab.evaluation.stationary import create_estimator, iter_stationary_blocks
from csilink.lab.paper.plan import ORACLE, Run, Setting
from csilink.lab.paper.runs import build_run_model
from csilink.lab.report.confidence import compute_sgcs_interval
from csilink.lab.training.export import load_weights
from csilink.lab.training.model import Model

_ORACLE_BATCH_SIZE = 256


@dataclass(frozen=True)
class RunScore:
    """A trained run's SGCS on the test samples. The fields are columns of scores.csv.

    Attributes:
        validation_sgcs: The mean on the validation sites, from training.
        sgcs: `[sample]`.
        low: With `high`, the 95% interval of the mean of `sgcs`.
        shuffled: The mean SGCS when each sample is decoded from another one's payload.
    """

    run: Run
    validation_sgcs: float
    sgcs: Real
    low: float
    high: float
    shuffled: float


def score_run(run: Run, setting: Setting, output_directory: Path | str, true: Dataset) -> RunScore:
    """Score the bundle of `run` on the channels `true`, as estimated under the run's conditions."""
    directory = Path(output_directory, run.name)
    estimated = create_estimator(run.conditions)(true)
    if run.method == ORACLE:
        sgcs = _compute_oracle_sgcs(build_run_model(run, setting), directory, true, estimated)
        shuffled_sgcs = np.nan
    else:
        score = evaluate_codec(load(directory), true, estimated)
        sgcs = score.sgcs
        shuffled_sgcs = compute_nanmean(score.shuffled_sgcs)
    low, high = compute_sgcs_interval(sgcs, true.site)
    return RunScore(
        run=run,
        validation_sgcs=Manifest.load(directory).training["validation_sgcs"][str(run.bits)],
        sgcs=sgcs,
        low=low,
        high=high,
        shuffled=shuffled_sgcs,
    )


@torch.no_grad()
def _compute_oracle_sgcs(model: Model, directory: Path, true: Dataset, estimated: Dataset) -> Real:
    """Return the SGCS `[sample]` of the torch model, as no payload carries the oracle's shift."""
    bundle = Bundle.load(directory)
    load_weights(model, bundle)
    batches = (
        model.build_examples(true[chunk], estimated[chunk])
        for chunk in split_into_chunks(len(true), _ORACLE_BATCH_SIZE)
    )
    return np.concatenate([model(bundle.bits, batch) for batch in batches])


def select_best_layouts(scores: Sequence[RunScore]) -> dict[Run, RunScore]:
    """Keep the best on the validation sites among runs that differ only in `per_subband`.

    The keys have no `per_subband`.
    """
    ascending = sorted(scores, key=lambda score: score.validation_sgcs)
    return {replace(score.run, per_subband=None): score for score in ascending}


def score_baselines(true: Dataset) -> Comparison:
    """Score the zero-bit codec, which is the first entry, and 3GPP's Type I and eType II."""
    codecs = [load(name) for name in (ZERO_BIT_CODEC, "type1", "type1-subband", *ETYPE2_CODECS)]
    return compare_codecs(codecs, iter_stationary_blocks([true], conditions=DEFAULT_CONDITIONS))
