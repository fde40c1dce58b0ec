"""The interface between a codec's public methods and its local or remote UE and BS."""

from abc import ABC, abstractmethod

from csilink.arrays import Complex, Ints
from csilink.codecs.results import CodecInfo, Decoded, Downlink, Feedback, Report, UplinkState
from csilink.timing import Stopwatch


class Backend(ABC):
    """A codec's UE and BS, in this process or behind the services. Each call takes one chunk.

    Channels are validated, and in csilink's own layout.

    Attributes:
        thread_count: The number of chunks to run at a time.
    """

    thread_count: int

    @property
    @abstractmethod
    def ue_info(self) -> CodecInfo:
        """The codec as the UE has it."""

    @property
    @abstractmethod
    def bs_info(self) -> CodecInfo:
        """The codec as the BS has it. Decoding needs no UE."""

    @abstractmethod
    def get_chunk_size(self, info: CodecInfo) -> int:
        """Return the highest sample count of a chunk."""

    @abstractmethod
    def exchange_reports(
        self,
        downlink: Downlink,
        h_ul: Complex | None,
        sounding: UplinkState | None,
        stopwatch: Stopwatch,
    ) -> Feedback:
        """Run whole reports. A codec that uses the uplink gets `h_ul` or an earlier `sounding`."""

    @abstractmethod
    def process_srs(self, h_ul: Complex, batch_size: int, stopwatch: Stopwatch) -> UplinkState:
        """Give the BS one chunk of an uplink of `batch_size` samples, for any number of reports."""

    @abstractmethod
    def release_soundings(self, soundings: list[UplinkState]) -> None:
        """Free soundings on which no report will come."""

    @abstractmethod
    def encode_reports(self, downlink: Downlink, stopwatch: Stopwatch) -> Report:
        """Run the UE's steps alone. In a stream, the UE takes its reports to be delivered."""

    @abstractmethod
    def decode_reports(self, report: Report, h_ul: Complex | None, stopwatch: Stopwatch) -> Decoded:
        """Run the BS's steps alone."""

    @abstractmethod
    def open_stream(self, ahead: int) -> Backend:
        """Return a backend that keeps the state of a new stream."""

    @abstractmethod
    def start_stream_call(self, user_count: int) -> None:
        """Announce a stream's call for `user_count` users, before its first chunk."""

    @abstractmethod
    def release_users(self, user_ids: Ints) -> None:
        """Free these users' stream state at the UE and the BS."""

    @abstractmethod
    def close_stream(self) -> None:
        """Free all of a stream's state at the UE and the BS."""
