"""`csilink codecs`: list the shipped codecs."""

import click

from csilink.cli import printing
from csilink.codecs.catalog import Catalog


@click.command()
def codecs() -> None:
    """List the codecs, with their bits at rank 1."""
    rows = [
        [
            codec.name,
            codec.bits,
            "yes" if codec.uses_uplink else "no",
            codec.cell,
            codec.fingerprint,
        ]
        for codec in Catalog().codec_infos
    ]
    printing.print_table(["Codec", "Bits", "Uses the uplink", "Made for", "Fingerprint"], rows)
