"""The `paper` command, which reproduces the paper's experiments."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from threadpoolctl import threadpool_limits

from csilink.arrays import compute_nanmean
from csilink.batching import count_usable_cpus
from csilink.cli import options, printing
from csilink.lab.cluster import open_pool
from csilink.lab.paper.plan import ORACLE, SETTINGS, Run, Setting

if TYPE_CHECKING:
    from csilink.lab.paper.results import PaperResults


@click.command()
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    callback=options.check_output_directory,
    help="The directory for runs, figures and tables. Repeat the command to resume.",
)
@click.option(
    "--setting",
    "setting_name",
    default="standard",
    type=click.Choice(list(SETTINGS)),
    help="quick is a smoke test; full is the paper's schedule, and takes a GPU weeks.",
)
@click.option(
    "--jobs", type=click.IntRange(1), help="Parallel runs.  [default: one per core; 1 on a GPU]"
)
def paper(output_directory: Path, setting_name: str, jobs: int | None) -> None:
    """Train the paper's schemes, test its claims, and draw its figures and Table II."""
    with options.require_extra("train"):
        import torch

        from csilink.lab.paper import runs
        from csilink.lab.paper.results import compute_results

    setting = SETTINGS[setting_name]
    directory = output_directory / setting_name
    untrained_runs = [run for run in setting.runs if not runs.is_trained(run, setting, directory)]
    click.echo(f"{len(untrained_runs)} of {len(setting.runs)} runs to train")
    default_jobs = 1 if torch.cuda.is_available() else count_usable_cpus()
    worker_count = max(1, min(jobs or default_jobs, len(untrained_runs)))
    thread_count = max(1, count_usable_cpus() // worker_count)
    with open_pool(worker_count) as pool:
        train = partial(_train_run, setting=setting, directory=directory, thread_count=thread_count)
        # All runs are submitted at once, so that a slow one leaves no worker idle.
        list(pool.map(train, untrained_runs, jobs_per_worker=len(untrained_runs)))

    results = compute_results(setting, directory)
    results.save(directory)
    click.echo(
        f"\n{setting.test_sample_count:,} Florence samples; {setting.training_sample_count:,} "
        "training samples per run; 95% intervals over sites\n"
    )
    _print_results(results)
    click.echo(f"\nSaved the figures and tables in {directory}")


def _train_run(run: Run, setting: Setting, directory: Path, thread_count: int) -> None:
    """Train one run, with at most `thread_count` threads in torch and in BLAS."""
    from csilink.lab.paper import runs

    with threadpool_limits(thread_count):
        runs.train_run(run, setting, directory, thread_count)


def _print_results(results: PaperResults) -> None:
    """Print the scores, the tests of the claims, and the correlations between the links."""
    score_rows = [
        (score.run.name, compute_nanmean(score.sgcs), score.low, score.high, score.shuffled)
        for score in results.scores
    ]
    score_rows += [
        (row.codec, row.sgcs, row.sgcs_low, row.sgcs_high, row.sgcs_shuffled)
        for row in results.baselines
    ]
    printing.print_table(
        ["Run", "SGCS", "From", "To", "Shuffled payloads"],
        [[name, *map(printing.format_sgcs, values)] for name, *values in score_rows],
    )
    click.echo(f"\n{ORACLE} is a diagnostic: it is given a shift that no payload carries.\n")

    claim_rows = []
    for contrast in results.contrasts:
        values = [f"{value:+.3f}" for value in (contrast.difference, contrast.low, contrast.high)]
        claim_rows.append([contrast.claim, contrast.first, contrast.second, *values])
    printing.print_table(["Claim", "First", "Second", "Difference", "From", "To"], claim_rows)

    mismatch = results.shift_mismatch
    click.echo(
        f"\nThe links' angle shifts differ in {mismatch.fraction:.1%} of samples, so a lossless "
        f"network would score {mismatch.lossless_sgcs:.3f}."
    )
    click.echo("\nMean correlation of the links' magnitudes")
    for condition, stages in results.correlations.items():
        means = [f"{stage} {compute_nanmean(values):.3f}" for stage, values in stages.items()]
        click.echo(f"{condition}: {', '.join(means)}")
