"""The parameters of a simulation. The defaults are those of TR 38.843."""

from dataclasses import dataclass

import numpy as np

from csilink.channel.cell import PRESETS, Cell
from csilink.channel.impairments import DEFAULT_CONDITIONS, Conditions
from csilink.errors import InvalidInputError

SLOT_S = 1e-3
WARM_UP_SLOTS = 100
"""Slots that are not counted, in which the predictor, the tracking and the outer loop converge."""
INDOOR_FRACTION = 0.8
INDOOR_KMH = 3.0
OUTDOOR_KMH = 30.0

_SUBCARRIER_HZ = 15e3
_SUBCARRIERS_PER_PRB = 12
_SINGLE_SUBBAND_HZ = 720e3
"""The bandwidth of a cell with one subband, which has no spacing to derive it from."""
_DATA_SYMBOLS = 10
"""A slot's 14 OFDM symbols, less two for the PDCCH and two for the DM-RS of up to 12 layers."""
_CSI_RS_DENSITY = 0.5 / _SUBCARRIERS_PER_PRB
"""The resource elements of one CSI-RS port, for each subcarrier of the band."""
_MAX_PILOT_FRACTION = 0.9
_THERMAL_NOISE_DBM_HZ = -174.0


@dataclass(frozen=True)
class Setup:
    """The parameters of a drop. The fields are the options of `simulate`, and a slot is 1 ms.

    Attributes:
        slots: The number of slots after the warm-up.
        period_ms: Between a UE's reports.
        delay_ms: Until the BS can use a report or HARQ feedback.
        sounding_ms: Between a UE's SRS transmissions, for a codec that uses the uplink. A long
            period favours Rel-17, whose UE can predict only while its precoded CSI-RS is unchanged.
        ahead: The number of report periods that the UE predicts.
        multi_user: Whether several users may share a slot.
        speed_kmh: Every user's speed. None means `INDOOR_KMH` or `OUTDOOR_KMH`.
        snr_db: Every user's SNR. None derives it from the path loss and the interference.
        power_dbm: The BS's total transmit power.
    """

    cell: Cell = PRESETS["tr38843-32"]
    users: int = 10
    ue_antennas: int = 4
    slots: int = 200
    period_ms: int = 5
    delay_ms: int = 4
    sounding_ms: int = 320
    ahead: int = 1
    multi_user: bool = True
    speed_kmh: float | None = None
    snr_db: float | None = None
    power_dbm: float = 41.0
    noise_figure_db: float = 9.0
    conditions: Conditions = DEFAULT_CONDITIONS
    seed: int = 0

    @property
    def subcarrier_count(self) -> int:
        """The number of 15 kHz subcarriers in the cell's band."""
        centres_hz = self.cell.subband_hz
        subband_hz = np.diff(centres_hz).mean() if len(centres_hz) > 1 else _SINGLE_SUBBAND_HZ
        return max(_SUBCARRIERS_PER_PRB, round(len(centres_hz) * subband_hz / _SUBCARRIER_HZ))

    @property
    def noise_power(self) -> float:
        """A UE's noise power over the band, relative to the BS's transmit power."""
        density_db = _THERMAL_NOISE_DBM_HZ + self.noise_figure_db - self.power_dbm
        return float(10 ** (density_db / 10) * self.subcarrier_count * _SUBCARRIER_HZ)

    def compute_pilot_fraction(self, pilot_ports: int) -> float:
        """Return the fraction of the data's resource elements that CSI-RS takes.

        Args:
            pilot_ports: Each user's precoded CSI-RS ports; 0 if all share the antennas' ports.
        """
        port_count = pilot_ports * self.users if pilot_ports else self.cell.ports
        return port_count * _CSI_RS_DENSITY / (self.period_ms * _DATA_SYMBOLS)

    def check_pilot_fraction(self, pilot_ports: int) -> None:
        """Raise `InvalidInputError` if CSI-RS would leave almost no resources for data."""
        fraction = self.compute_pilot_fraction(pilot_ports)
        if fraction > _MAX_PILOT_FRACTION:
            raise InvalidInputError(
                f"CSI-RS must take at most {_MAX_PILOT_FRACTION:.0%} of the resource elements, got "
                f"{fraction:.0%}: raise --period-ms, or use fewer users or pilot ports"
            )

    def count_data_elements(self, pilot_ports: int) -> int:
        """Return the mean number of resource elements that carry one layer's data in a slot."""
        self.check_pilot_fraction(pilot_ports)
        data_fraction = 1 - self.compute_pilot_fraction(pilot_ports)
        return round(self.subcarrier_count * _DATA_SYMBOLS * data_fraction)
