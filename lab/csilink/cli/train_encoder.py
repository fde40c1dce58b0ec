"""`csilink train-encoder`: train a new encoder for an existing decoder, on reports alone."""

from functools import partial
from pathlib import Path

import click

from csilink.batching import count_usable_cpus
from csilink.cli import options, training_options
from csilink.codecs.learned.bundle import Bundle
from csilink.codecs.plugins import import_class
from csilink.lab.training.report_set import ReportSet


@click.command()
@click.argument("reports_path", metavar="REPORTS", type=options.FILE)
@click.option(
    "--decoder",
    "decoder_codec",
    required=True,
    metavar="CODEC",
    help="The codec that made the reports. Its decoder is only copied into the new bundle.",
)
@click.option(
    "--model",
    "import_path",
    metavar="FILE.py:CLASS",
    help="A class with your own encoder.  [default: a gated MLP]",
)
@training_options.add_run_options
def train_encoder(
    reports_path: Path,
    decoder_codec: str,
    import_path: str | None,
    directory: Path,
    overrides: dict[str, object],
    minutes: float | None,
    samples: int | None,
    threads: int | None,
    seed: int,
) -> None:
    """Train an encoder on a file from export-reports, and pair it with the existing decoder."""
    budget = training_options.create_budget(minutes, samples)
    stop = training_options.catch_first_interrupt()
    with options.require_extra("train"):
        import torch

        from csilink.lab.models.separate_encoder import build_encoder_model
        from csilink.lab.training import separate
        from csilink.lab.training.fine_tuning import find_bundle_directory

    torch.set_num_threads(threads or count_usable_cpus())
    user_class = import_class(import_path) if import_path else None
    decoder = Bundle.load(find_bundle_directory(decoder_codec))
    with training_options.exit_when_stopped():
        bundle = separate.train_encoder(
            partial(build_encoder_model, user_class=user_class, overrides=overrides),
            ReportSet.load(reports_path),
            decoder,
            budget=budget,
            seed=seed,
            directory=directory,
            stop=stop,
        )
    record = bundle.training
    click.echo(
        f"Saved {directory}: {bundle.bits} bits, after {record['samples']:,} samples; "
        f"{record['validation_level_agreement']:.1%} of its validation levels equal the reports'"
    )
