"""The result of one codec in one drop."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    """One codec's throughput and link statistics in one drop. The fields are the journal's keys.

    Attributes:
        throughput: `[user]`, the decoded bits a second.
        report_bits: The mean length of a report, with its RI and CQI.
        unusable: The fraction of reports that were invalid. Their users were not served.
        blocks: The number of transport blocks that were sent.
        failed: The number of those that were not decoded.
        layers: The mean number of layers in a slot, over all users.
    """

    throughput: list[float]
    report_bits: float
    unusable: float
    blocks: int
    failed: int
    layers: float
