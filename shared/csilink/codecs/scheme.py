"""The interface that a CSI feedback method implements. `Codec` adds validation and batching."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from csilink.arrays import Array, Bytes, Complex, Ints, Mask, Real
from csilink.batching import Batch
from csilink.channel.carrier import compute_inverse_carrier_map
from csilink.channel.cell import Cell
from csilink.channel.layers import orthonormal
from csilink.channel.quality import link_quality

type State = Mapping[str, Array]
"""Named arrays with one row a sample. They are opaque outside the scheme that made them."""
type Factory = Callable[[str, Cell, int], Scheme]
"""Makes a scheme from a name, a cell and a rank. Its optional `usual_cell` is the default cell."""


@dataclass(frozen=True)
class Measurement(Batch):
    """The UE's downlink measurement. With precoded CSI-RS, its ports are the CSI-RS ports.

    Attributes:
        h: `[sample, subband, ue_antenna, port]`, at any scale.
        vectors: `[sample, subband, port, layer]`, each subband's leading right singular vectors.
        snr_db: `[sample]`, the BS's total power over the noise for `h` at this scale, if known.
    """

    h: Complex
    vectors: Complex
    snr_db: Real | None = None


@dataclass(frozen=True, kw_only=True)
class Encoding:
    """A chunk's payloads, with what the UE knows about them. Each array starts with `[sample]`.

    Attributes:
        lengths: Each report's own bit count, which `encode_report` always gives.
        next_state: In a stream, the state that the BS will hold once it has decoded the payload.
        rate: The rate in bit/s/Hz, if the UE knows the SNR and the precoder.
        cqi: The wideband CQI, under the same condition.
    """

    payload: Bytes
    lengths: Ints | None = None
    next_state: State = field(default_factory=dict)
    rate: Real | None = None
    cqi: Ints | None = None


@dataclass(frozen=True)
class Complexity:
    """The cost of the networks that one report passes through, at the UE and then at the BS.

    Attributes:
        parameters: The number of trained weights.
        operations: Multiply-accumulates in matrix products and convolutions.
    """

    parameters: tuple[int, int]
    operations: tuple[int, int]


class Scheme(ABC):
    """A CSI feedback method for one cell and rank. Its calls get chunks of valid samples.

    The constructor raises `InvalidInputError` with the reason if it cannot serve the cell or the
    rank. It must be quick, as listing codecs constructs them all: build tables on first use. No
    call may change its arguments or the scheme, because threads share both.

    Attributes:
        bits: The length of a payload, which is that of the longest report.
        uses_uplink: Whether `decode` needs the state that `sound` makes from the SRS channel.
        single_layer: Whether it supports only rank 1. Each layer is then coded in turn.
        pilot_ports: The number of precoded CSI-RS ports for each user, if it implements `pilots`.
        complexity: The networks' cost, or None if there is no network.
        training: The training budget in a few words, since scores depend on it.
    """

    bits: int
    uses_uplink = False
    single_layer = False
    pilot_ports = 0
    complexity: Complexity | None = None
    training = ""

    def __init__(self, name: str, cell: Cell, rank: int) -> None:
        self.name = name
        self.cell = cell
        self.rank = rank

    @property
    def min_bits(self) -> int | None:
        """The smallest bit budget of a report, or None if the scheme takes no budget.

        A scheme that takes one finds each report's budget in `state["max_bits"]`, if there is one,
        at the UE and at the BS.
        """
        return None

    @property
    def is_tracking(self) -> bool:
        """Whether it keeps state in a stream, and so can make differential reports."""
        return bool(self.start(1))

    @property
    def identity(self) -> str:
        """A string that changes with the meaning of a payload, as with new weights or formats."""
        return self.name

    def sound(self, h_ul: Complex) -> State:
        """Compute the BS's state from `h_ul[sample, subband, ue_antenna, bs_antenna]`.

        It is called only if `uses_uplink`. A subband of zeros was not sounded. The state must serve
        every rank.
        """
        return {"h_ul": h_ul}

    def list_layer_states(self, state: State, rank: int) -> list[State]:
        """Return the state that `decode` takes for each layer, if the scheme is `single_layer`."""
        return [state] * rank

    def pilots(self, state: State) -> Complex:
        """Return the CSI-RS precoder `[sample, subband, bs_antenna, pilot_port]`.

        `state` is that of `sound`. The UE measures `h_dl @ pilots`.
        """
        raise NotImplementedError

    def start(self, samples: int) -> State:
        """Return the state of a stream before its first report, which is empty unless it tracks.

        The UE and the BS both advance it by `decode`, so they agree until a report is lost.
        """
        return {}

    @abstractmethod
    def encode(self, measured: Measurement, state: State) -> Bytes:
        """Return the payloads, as `[sample, ceil(bits / 8)]`.

        `state` is a stream's, and otherwise empty. A sample whose state is that of `start` must get
        an independent report (see `stands_alone`).
        """

    @abstractmethod
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        """Decode any bytes, with the state of `sound` or of a stream if there is one.

        Returns:
            Precoders `[sample, subband, bs_antenna, layer]` with unit-norm columns, which need
            not be orthogonal; and a stream's next state, or else an empty one.
        """

    def encode_report(self, measured: Measurement, state: State) -> Encoding:
        """Encode, and derive the length, the CQI and the next state from the payload.

        Override it only to share work between these steps.
        """
        payload = self.encode(measured, state)
        next_state = self.decode(payload, state)[1] if state and self.is_tracking else {}
        rate = cqi = None
        knows_precoder = self.pilot_ports or not self.uses_uplink
        if measured.snr_db is not None and knows_precoder:
            rate, cqi = self.rate_and_cqi(measured, payload, state)
        lengths = self.lengths(payload, state)
        return Encoding(payload=payload, lengths=lengths, next_state=next_state, rate=rate, cqi=cqi)

    def lengths(self, payload: Bytes, state: State) -> Ints:
        """Return each report's length in bits. `state` is as for `encode`."""
        return np.full(len(payload), self.bits)

    def count_payload_bits(self, payload: Bytes, state: State) -> Ints:
        """Return how many leading bits of each payload `decode` reads; usually its `lengths`."""
        return self.lengths(payload, state)

    def stands_alone(self, payload: Bytes) -> Mask:
        """Return which reports are independent: they decode alike from any state of a stream."""
        return np.ones(len(payload), bool)

    def effective_channel(self, measured: Measurement, payload: Bytes, state: State) -> Complex:
        """Return `h @ precoder` as the UE expects it, for its choice of RI and CQI.

        A UE cannot know a precoder that depends on the uplink. To choose the rank, it decodes its
        own report with its downlink as the uplink. With precoded CSI-RS it assumes the ideal
        precoder.
        """
        if self.pilot_ports:
            return measured.h @ measured.vectors
        if self.uses_uplink:
            state = {**state, **self.sound(measured.h @ compute_inverse_carrier_map(self.cell))}
        return measured.h @ orthonormal(self.decode(payload, state)[0])

    def rate_and_cqi(
        self, measured: Measurement, payload: Bytes, state: State
    ) -> tuple[Real, Ints]:
        """Return each report's rate in bit/s/Hz and its CQI, as the UE expects them."""
        assert measured.snr_db is not None
        return link_quality(self.effective_channel(measured, payload, state), measured.snr_db)
