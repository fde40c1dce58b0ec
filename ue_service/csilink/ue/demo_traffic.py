"""Moving users for the demo. `python -m csilink.ue.demo_traffic` sends them until stopped."""

import time
from collections.abc import Iterator
from typing import NoReturn

import click
import numpy as np

from csilink.channel.cell import PRESETS, Cell
from csilink.channel.dataset import Dataset
from csilink.channel.layers import Rank
from csilink.channel.motion import PERIOD_S, moving_users
from csilink.channel.paths import shipped_paths
from csilink.client.link import Link
from csilink.client.options import Services, service_addresses
from csilink.errors import CsilinkError

STREAMS: tuple[tuple[str, Rank], ...] = (
    *((name, 1) for name in ("pursuit-30", "pursuit-60", "pathcode-30")),
    *((name, 1) for name in ("type1", "etype2-pc1", "etype2-pc4")),
    *((name, "auto") for name in ("pursuit-160", "etype2-pc4")),
)
"""The codec and the rank of each stream that the demo sends."""
CELL = PRESETS["panel8x2"]
SPEED_KMH = 3.0
SNR_DB = 0.0
_USER_COUNT = 8
_PERIOD_COUNT = 20
_SEND_INTERVAL_S = 0.2
_RETRY_INTERVAL_S = 1


def generate_moving_channels(
    user_count: int, cell: Cell, speed_kmh: float, rng: np.random.Generator
) -> Iterator[Dataset]:
    """Yield the estimated downlink and uplink of up to 64 Florence users, for 20 periods."""
    (users,) = moving_users(shipped_paths("test"), cell, user_count, rng)
    for period in range(_PERIOD_COUNT):
        yield users.estimate_channels(
            users.compute_true_channels(period * PERIOD_S, speed_kmh), rng
        )


def send_demo_traffic(link: Link) -> NoReturn:
    """Send one group of moving users after another, and retry if a service fails."""
    rng = np.random.default_rng()
    while True:
        try:
            _send_streams(link, generate_moving_channels(_USER_COUNT, CELL, SPEED_KMH, rng))
        except CsilinkError as error:
            click.echo(f"Retrying after an error: {error}", err=True)
            time.sleep(_RETRY_INTERVAL_S)


def _send_streams(link: Link, steps: Iterator[Dataset]) -> None:
    """Report each period's channels in each of `STREAMS`."""
    streams = [link.stream(codec=name, cell=CELL, rank=rank) for name, rank in STREAMS]
    for step in steps:
        for stream in streams:
            stream.feedback(step.h_dl, step.h_ul, snr_db=SNR_DB, check=False)
        time.sleep(_SEND_INTERVAL_S)
    for stream in streams:
        stream.close()


@click.command(help="Send the channels of users who walk through Florence, until stopped.")
@service_addresses
def main(services: Services) -> None:
    """Send the demo's traffic until the process is stopped."""
    with services.connect() as link:
        send_demo_traffic(link)


if __name__ == "__main__":
    main()
