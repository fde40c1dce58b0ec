"""One run of `csilink evaluate`: from channels to a comparison for each rank and speed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from csilink.channel.layers import Rank
from csilink.lab.evaluation.blocks import Block
from csilink.lab.evaluation.codec_selection import PAYLOADS, CodecSelection
from csilink.lab.evaluation.comparison import ChunkMapper, Comparison, compare_codecs, format_title
from csilink.lab.evaluation.efficiency import compute_mu_efficiency, compute_su_efficiency
from csilink.lab.evaluation.reporting import Reporting
from csilink.lab.evaluation.sources import Source
from csilink.lab.evaluation.stationary import build_mu_block, iter_stationary_blocks


@dataclass(frozen=True)
class Experiment:
    """The channels and the options with which codecs are evaluated.

    Attributes:
        create_mapper: Returns the mapper for one pass over the channels, given the title and the
            sample count of its progress bar.
        reporting: How moving users report; None for stationary users.
        bit_error_rate: The probability of a bit error in stationary users' reports.
        with_efficiency: Whether to compute the spectral efficiency of a single user and of MU-MIMO
            groups. It applies only to stationary users at a fixed rank.
    """

    source: Source
    create_mapper: Callable[[str, int], ChunkMapper]
    reporting: Reporting | None = None
    snr_db: float | None = None
    bit_error_rate: float = 0
    with_efficiency: bool = False

    def evaluate_codecs(
        self, selection: CodecSelection, speed_kmh: float | None = None
    ) -> Comparison:
        """Score the selected codecs. `speed_kmh` is that of synthetic moving users."""
        rank = selection.rank
        with_efficiency = self.with_efficiency and self.reporting is None and rank != "auto"
        comparison = compare_codecs(
            selection.codecs,
            self._iter_blocks(rank, speed_kmh),
            self.reporting,
            snr_db=self.snr_db,
            compute_efficiency=compute_su_efficiency if with_efficiency else None,
            map_chunks=self.create_mapper(format_title(rank, speed_kmh), self.source.sample_count),
        )
        mu_mimo = self._compare_mu_mimo(selection) if with_efficiency else None
        return replace(comparison, speed_kmh=speed_kmh, mu_mimo=mu_mimo)

    def measure_payload_limits(self, selection: CodecSelection) -> list[int]:
        """Return the mean report length of each codec of `PAYLOADS`, in bits, rounded down."""
        comparison = compare_codecs(
            [codec for codec in selection.codecs if codec.name in PAYLOADS.values()],
            self._iter_blocks(selection.rank),
            snr_db=self.snr_db,
            map_chunks=self.create_mapper("Payload sizes", self.source.sample_count),
        )
        return [int(score.lengths.mean()) for score in comparison.scores]

    def _iter_blocks(self, rank: Rank, speed_kmh: float | None = None) -> Iterator[Block]:
        source = self.source
        if self.reporting:
            return source.iter_moving_blocks(rank, self.reporting, speed_kmh)
        return iter_stationary_blocks(
            source.iter_true_blocks(), rank, source.conditions, source.seed, self.bit_error_rate
        )

    def _compare_mu_mimo(self, selection: CodecSelection) -> Comparison | None:
        """Score the codecs on MU-MIMO groups. Return None if there are too few users for one."""
        source = self.source
        users = source.draw_mu_users()
        block = build_mu_block(
            users, selection.rank, source.conditions, source.seed, self.bit_error_rate
        )
        if block is None:
            return None
        return compare_codecs(
            selection.codecs,
            [block],
            compute_efficiency=compute_mu_efficiency,
            map_chunks=self.create_mapper("MU-MIMO", len(block.status)),
        )
