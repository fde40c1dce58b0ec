"""`csilink calibrate`: estimate the port phases of a real array."""

from pathlib import Path

import click

from csilink.channel.cell import save_cell
from csilink.cli import channels, options, printing
from csilink.diagnosis import calibration


@click.command()
@channels.add_source_options(required=True)
@click.option("--out", required=True, type=options.NEW_FILE, help="The cell's .json to write.")
@options.force
@channels.check
def calibrate(source: channels.ChannelFiles, out: Path, force: bool, check: bool) -> None:
    """Estimate the phase that each BS RF chain adds, from a file of channels alone.

    Then give any command --cell with the file that this writes. FILE needs an uplink only if you
    will use a codec that reads it. A few hundred samples from different directions are enough.
    """
    options.check_output_path(out, force, [".json"], source.files)
    recording = source.open()
    result = calibration.calibrate(recording, check=check)
    click.echo(
        f"{source}: {len(recording)} samples, {printing.format_cell_and_band(recording.cell)}"
    )
    click.echo(
        f"Plane waves explain {result.uncalibrated_fit:.0%} of the downlink before calibration, "
        f"and {result.calibrated_fit:.0%} after."
    )
    if not result.is_ramp_estimated:
        click.echo("A phase ramp may remain along the array. It shifts all directions equally.")
    save_cell(result.cell, out)
    click.echo(f"\nSaved {out}. Give it to any command as --cell {out}")
