"""`csilink export-reports`: write targets and a codec's reports, for separate training."""

from pathlib import Path

import click

from csilink.cli import channels, options, training_data
from csilink.codecs.learned.bundle import Manifest


@click.command()
@channels.add_source_options(required=False)
@click.option("--codec", required=True, help="A shipped learned codec, or a bundle directory.")
@click.option(
    "--out", "output_path", required=True, type=options.NEW_FILE, help="An .npz to write."
)
@click.option(
    "--samples",
    "sample_count",
    default=200_000,
    type=click.IntRange(100, 2_000_000),
    help="The number of targets, of which 2% are for validation.",
)
@training_data.add_path_options
@channels.check
@options.seed
@options.force
def export_reports(
    source: channels.ChannelFiles,
    codec: str,
    output_path: Path,
    sample_count: int,
    path_files: tuple[Path, ...],
    cities: tuple[str, ...],
    check: bool,
    seed: int,
    force: bool,
) -> None:
    """Export target eigenvectors and a codec's reports on them, for train-encoder.

    FILE holds channels or paths; without one, the shipped paths are used.
    """
    options.check_output_path(output_path, force, [".npz"], [*source.files, *path_files])
    with options.require_extra("train"):
        from csilink.lab.training import separate
        from csilink.lab.training.fine_tuning import find_bundle_directory

    directory = find_bundle_directory(codec)
    data = training_data.load_training_data(
        source,
        path_files=path_files,
        cities=cities,
        cluster_links=None,
        default_cell=source.cell or Manifest.load(directory).cell,
        uplink_user=None,
        check=check,
    )
    reports = separate.export_reports(directory, data.sets, data.cell, sample_count, seed)
    reports.save(output_path)
    click.echo(f"Saved {output_path}: {sample_count:,} targets and reports of {reports.bits} bits")
