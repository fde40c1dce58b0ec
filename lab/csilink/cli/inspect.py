"""`csilink inspect`: draw the paper's Figs. 2 and 3 for a file of channels."""

from pathlib import Path

import click

from csilink.arrays import compute_nanmean
from csilink.channel.checks import Status
from csilink.cli import channels, options, printing
from csilink.diagnosis.tdd import TDD_NOTE
from csilink.files.atomic_write import replace_atomically
from csilink.lab.paper import preprocessing
from csilink.lab.report.figures import render_svg

_MAX_SAMPLE_COUNT = 2000


@click.command()
@channels.add_source_options(required=True)
@click.option(
    "--sample", "sample_index", default=0, type=click.IntRange(0), help="The index for Fig. 3."
)
@click.option(
    "--out",
    "directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    callback=options.check_output_directory,
    help="The directory for figure-2.svg and figure-3.svg.",
)
@channels.check
@options.force
def inspect(
    source: channels.ChannelFiles, sample_index: int, directory: Path, check: bool, force: bool
) -> None:
    """Draw what BCE and IFA do to your channels, as the paper's Figs. 2 and 3.

    FILE holds both links. Fig. 2 covers about 2,000 valid samples from all over it.
    """
    paths = [directory / "figure-2.svg", directory / "figure-3.svg"]
    for path in paths:
        options.check_output_path(path, force, [".svg"])
    recording = source.open()
    if recording.uplink is None:
        raise click.ClickException(f"inspect needs the uplink, and {source} holds no h_ul")
    if sample_index >= len(recording):
        raise click.UsageError(f"--sample must be 0 to {len(recording) - 1}, got {sample_index}")
    sample = recording.read_range(slice(sample_index, sample_index + 1))
    status = Status(sample.compute_status()[0])
    if status != Status.OK:
        raise click.ClickException(
            f"sample {sample_index} is invalid ({status!s}); choose another with --sample"
        )
    if channels.validate_recording(recording, stop=check).tdd:
        click.echo(TDD_NOTE)

    data = recording.read_excerpt(_MAX_SAMPLE_COUNT)
    correlations = preprocessing.compute_link_correlations(data)
    sample_correlations = preprocessing.compute_link_correlations(sample)
    mismatch = preprocessing.measure_shift_mismatch(data)
    figures = [
        preprocessing.draw_figure_2({f"{len(data):,} samples": correlations}),
        preprocessing.draw_figure_3(sample),
    ]
    for path, figure in zip(paths, figures, strict=True):
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(render_svg(figure))

    click.echo(f"{source}: using {len(data)} of {len(recording)} samples")
    click.echo(f"Taken as {printing.format_cell_and_band(data.cell)}\n")
    printing.print_table(
        ["Correlation of the links' magnitudes", "Mean", f"Sample {sample_index}"],
        [
            [stage, f"{compute_nanmean(values):.3f}", f"{sample_correlations[stage][0]:.3f}"]
            for stage, values in correlations.items()
        ],
    )
    click.echo(
        f"\nThe links' angle shifts differ in {mismatch.fraction:.1%} of samples, so a lossless "
        f"network would have an SGCS of {mismatch.lossless_sgcs:.3f}."
    )
    click.echo(f"Saved {paths[0]} and {paths[1]}")
