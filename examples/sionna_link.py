"""A closed-loop Sionna link to moving users, with its precoder, rank and CQI from the services.

    csilink serve &
    python examples/sionna_link.py --out link.png

Each report is used one period after it was measured. The UE has two antennas, so the rank is 1 or
2. It needs the trace extra. It fails if a precoder does not gain on Sionna's own channel.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import click
import numpy as np
import torch
from matplotlib.figure import Figure
from sionna.phy import config, mimo, ofdm
from sionna.phy.channel import cir_to_ofdm_channel, subcarrier_frequencies
from sionna.phy.channel.tr38901 import CDL, AntennaArray

from csilink.channel.cell import PRESETS
from csilink.channel.quality import CQI_TABLE
from csilink.channel.subbands import subband_of
from csilink.client.options import Services, service_addresses
from csilink.codecs.results import Feedback
from csilink.lab.coded_link import block_errors

CELL = PRESETS["panel8x2"]
SUBCARRIER_COUNT = 624
SPACING_HZ = 15e3
PERIOD_S = 5e-3
MIN_GAIN_DB = 6
SNRS_DB = np.arange(-15, 15, 5)
WARMUP_PERIODS = 10
CODECS = {
    "pursuit-60, predicted": ("pursuit-60", 1),
    "etype2-pc1, predicted": ("etype2-pc1", 1),
    "fetype2-p16-pc2, predicted": ("fetype2-p16-pc2", 1),
    "etype2-pc1": ("etype2-pc1", 0),
    "type1": ("type1", 0),
}
"""Each curve's codec, and how many periods ahead it reports."""


def iter_channels(
    direction: str, headings: int, speed_kmh: float, periods: int
) -> Iterator[torch.Tensor]:
    """Yield CDL-C at each period. Both directions share its clusters and arrays, but not phases."""
    carrier_hz = CELL.downlink_hz if direction == "downlink" else CELL.uplink_hz
    # Sionna takes spacings in the carrier's own wavelengths.
    spacings = [0.5 * carrier_hz / CELL.downlink_hz] * 2
    ue = AntennaArray(1, 1, "dual", "VH", "omni", carrier_hz)
    bs = AntennaArray(CELL.rows, CELL.columns, "dual", "cross", "38.901", carrier_hz, *spacings)
    speed = {"min_speed": speed_kmh / 3.6, "max_speed": speed_kmh / 3.6}
    users = []
    for heading in np.radians(np.linspace(-60, 20, headings)).tolist():
        orientation = torch.tensor([heading, 0.0, 0.0])
        model = CDL("C", 100e-9, carrier_hz, ue, bs, direction, bs_orientation=orientation, **speed)
        users.append(model(1, periods, 1 / PERIOD_S))
    gains, delays = map(torch.cat, zip(*users, strict=True))
    frequencies = subcarrier_frequencies(SUBCARRIER_COUNT, SPACING_HZ)
    for period_gains in gains.split(1, dim=-1):
        h = cir_to_ofdm_channel(frequencies, period_gains, delays, normalize=True)
        yield h.repeat_interleave(len(SNRS_DB), 0)  # A batch holds each user at each SNR.


class ExternalPrecoder(ofdm.PrecodedChannel):
    """Sionna's effective channel, for a precoder that is computed elsewhere."""

    def __init__(self, layers: int) -> None:
        grid = ofdm.ResourceGrid(1, SUBCARRIER_COUNT, SPACING_HZ, num_streams_per_tx=layers)
        super().__init__(grid, mimo.StreamManagement(np.ones((1, 1), int), layers))

    def call(self, h: torch.Tensor, precoder: torch.Tensor) -> torch.Tensor:
        """Apply `precoder`, which is `[batch, tx, symbol, subcarrier, tx_ant, stream]`."""
        power = torch.ones(len(h), 1, precoder.shape[-1], device=h.device)
        return self.compute_effective_channel(h, self.apply_tx_power(precoder, power))


@dataclass
class Slots:
    """The BS's transmissions: each one's effective channel, RI, CQI and report length.

    The arrays share any shape, to which `effective` adds `[subcarrier, ue_antenna, layer]`.
    """

    effective: np.ndarray
    rank: np.ndarray
    cqi: np.ndarray
    bits: np.ndarray

    @staticmethod
    def from_report(report: Feedback, h: torch.Tensor) -> Slots:
        """Apply a report's precoder to `h`, the channel at the time of use."""
        precoder = report.precoder[:, :, :, subband_of(CELL, SUBCARRIER_COUNT), :, :2]
        effective = ExternalPrecoder(precoder.shape[-1])(h, torch.tensor(precoder, device=h.device))
        # One subcarrier a PRB is enough for a delay spread of 100 ns.
        per_prb = effective[:, 0, :, 0, :, 0, 6::12].permute(0, 3, 1, 2).cpu().numpy()
        return Slots(effective=per_prb, rank=report.rank, cqi=report.cqi, bits=report.lengths)

    def simulate_block_errors(self, snr_db: np.ndarray) -> np.ndarray:
        """Send one 5G LDPC codeword in each slot, and return which fail. CQI 0 sends nothing."""
        has_error = np.zeros(self.cqi.shape, bool)
        for rank, cqi in set(zip(self.rank[self.cqi > 0], self.cqi[self.cqi > 0], strict=True)):
            selected = (self.rank == rank) & (self.cqi == cqi)
            has_error[selected] = block_errors(
                self.effective[selected, ..., :rank], snr_db[selected], int(cqi)
            )
        return has_error


@click.command(help=__doc__)
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--headings", default=8, type=click.IntRange(1), help="BS orientations, one per user."
)
@click.option("--rank", default="auto", type=click.Choice(["auto", "1", "2"]))
@click.option("--speed-kmh", default=15.0, type=click.FloatRange(0))
@click.option("--slots", default=4, type=click.IntRange(1), help="Sent to each user at each SNR.")
@service_addresses
def main(
    out: Path, headings: int, rank: str, speed_kmh: float, slots: int, services: Services
) -> None:
    """Run every codec's stream on the same channels, and plot the throughput."""
    if out.exists():
        raise click.ClickException(f"{out} exists; choose another name")
    config.seed = 0
    snr_db = np.tile(SNRS_DB, headings)
    records = []
    downlink = iter_channels("downlink", headings, speed_kmh, WARMUP_PERIODS + slots + 1)
    # One sounding serves all periods, as Rel-17's UE can predict only on a fixed CSI-RS precoder.
    (h_ul,) = iter_channels("uplink", headings, speed_kmh, 1)
    with services.connect() as link:
        streams = [
            link.stream(codec=codec, cell=CELL, rank=rank, ahead=ahead)
            for codec, ahead in CODECS.values()
        ]
        for period, (h_dl, next_h_dl) in enumerate(pairwise(downlink)):
            for stream in streams:
                report = stream.feedback(h_dl.cpu(), h_ul.cpu(), snr_db=snr_db, layout="sionna-phy")
                if period >= WARMUP_PERIODS:
                    records.append(vars(Slots.from_report(report, next_h_dl)))

    shape = slots, len(CODECS), headings, len(SNRS_DB)
    stacked = {name: np.array([record[name] for record in records]) for name in records[0]}
    all_slots = Slots(
        **{name: array.reshape(*shape, *array.shape[2:]) for name, array in stacked.items()}
    )
    has_error = all_slots.simulate_block_errors(np.broadcast_to(SNRS_DB, shape))
    report_throughput(all_slots, has_error, f"CDL-C, {speed_kmh:g} km/h").savefig(out)


def report_throughput(slots: Slots, has_error: np.ndarray, title: str) -> Figure:
    """Print a table and return a plot of throughput. The arrays are `[slot, codec, user, snr]`."""
    efficiency = np.array([0, *(order * rate / 1024 for order, rate in CQI_TABLE)])
    throughput = (slots.rank * efficiency[slots.cqi] * ~has_error).mean(axis=(0, 2))
    axes = Figure(layout="constrained").subplots()
    click.echo(f"{'':26}  bits  gain, dB  rank   CQI  BLER  bit/s/Hz at {SNRS_DB.tolist()} dB")
    for index, label in enumerate(CODECS):
        # Each antenna pair has a mean gain of 1, which is what a random precoder would get.
        gain_db = 10 * np.log10(np.mean(np.abs(slots.effective[:, index, ..., 0]) ** 2))
        if gain_db < MIN_GAIN_DB:
            raise click.ClickException(
                f"the gain of {label} must be at least {MIN_GAIN_DB} dB, got {gain_db:.1f}"
            )
        bits, rank, cqi = (
            values[:, index].mean() for values in (slots.bits, slots.rank, slots.cqi)
        )
        bler = has_error[:, index][slots.cqi[:, index] > 0].mean()
        rates = " ".join(f"{rate:5.2f}" for rate in throughput[index])
        click.echo(
            f"{label:26} {bits:5.0f} {gain_db:9.1f} {rank:5.2f} {cqi:5.1f} {bler:5.2f} {rates}"
        )
        axes.plot(SNRS_DB, throughput[index], marker="o", label=f"{label} ({bits:.0f} bits)")
    axes.set(xlabel="SNR before beamforming, dB", ylabel="Throughput, bit/s/Hz", title=title)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return axes.figure


if __name__ == "__main__":
    main()
