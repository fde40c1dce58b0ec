"""`csilink check`: describe and validate a file of channels."""

import click
import numpy as np

from csilink.channel.checks import describe_invalid_samples, require_any_valid
from csilink.cli import channels
from csilink.codecs.catalog import Catalog
from csilink.diagnosis.links import Diagnosis
from csilink.diagnosis.tdd import TDD_NOTE


@click.command()
@channels.add_source_options(required=True)
def check(source: channels.ChannelFiles) -> None:
    """Describe a file of channels, and validate them against their cell and each other.

    FILE is an .npy, .npz, .h5 or .mat with both links, or with the downlink alone.
    """
    recording = source.open()
    click.echo(f"{source}: {len(recording)} samples")
    click.echo(channels.describe_recording(recording))
    status = np.concatenate(
        [block.compute_status() for _, block in channels.iter_blocks(recording, "Reading")]
    )
    require_any_valid(status)
    click.echo(f"Dropped:  {describe_invalid_samples(status) or 'none'}")

    diagnosis = channels.validate_recording(recording, stop=False)
    if diagnosis.match is not None:
        chance = "" if diagnosis.chance is None else f", against {diagnosis.chance:.2f} by chance"
        click.echo(f"Match:    {diagnosis.match:.2f} between the links' directions{chance}")
    if diagnosis.cause:
        raise click.ClickException(diagnosis.cause)
    codec_names = Catalog().list_compatible_names(
        recording.cell, uplink=recording.uplink is not None
    )
    click.echo(f"Codecs:   {', '.join(codec_names) or 'none; csilink train makes one'}\n")
    _print_result(diagnosis)


def _print_result(diagnosis: Diagnosis) -> None:
    """Print the closing lines for data that is not rejected."""
    if diagnosis.tdd:
        click.echo(TDD_NOTE)
    if diagnosis.warning:
        click.echo(f"Warning: {diagnosis.warning}.")
    if diagnosis.tdd or diagnosis.warning:
        return
    if diagnosis.conclusive:
        click.echo("No input error found. One on both links, such as a conjugate, is undetectable.")
    else:
        click.echo(f"Inconclusive: {channels.INCONCLUSIVE_REASON}.")
