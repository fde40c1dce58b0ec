"""The status of each sample of a channel: valid, or the reason why it is not."""

from enum import IntEnum

import numpy as np

from csilink.arrays import Bytes, Complex
from csilink.errors import InvalidInputError
from csilink.jit import kernel

MAX_UE_ANTENNAS = 8


class Status(IntEnum):
    """Why a sample has no precoder. A downlink that is zero on any one subband counts as zero.

    An uplink's subbands of zeros were not sounded, and it counts as zero only if all are.
    """

    OK = 0
    DOWNLINK_ZERO = 1
    DOWNLINK_NOT_FINITE = 2
    UPLINK_ZERO = 3
    UPLINK_NOT_FINITE = 4
    DOWNLINK_UNUSABLE = 5
    """The BS's status for any invalid downlink, as it is not told the reason."""
    LAYER_WITHOUT_POWER = 6
    """On some subband, the downlink has fewer layers than the rank."""
    REPORT_LOST = 7
    """In a stream: the report, or one that it depends on, was lost. The last precoder stays."""
    SNR_INVALID = 8
    """The sample's `snr_db` is not finite or is below -200 dB, as for a user without a path."""

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


def check_same_count(name: str, count: int, other_name: str, other_count: int) -> None:
    """Raise `InvalidInputError` unless two named inputs have the same sample count."""
    if count != other_count:
        raise InvalidInputError(f"{name} has {count} samples, but {other_name} has {other_count}")


def compute_sample_status(h: Complex, *, uplink: bool) -> Bytes:
    """Return each sample's `Status`, for one link as `as_channel` returns it."""
    if uplink:
        return _compute_status(
            h, int(Status.UPLINK_ZERO), int(Status.UPLINK_NOT_FINITE), h.shape[1]
        )
    return _compute_status(h, int(Status.DOWNLINK_ZERO), int(Status.DOWNLINK_NOT_FINITE), 1)


@kernel
def _compute_status(
    h: Complex, zero_status: int, not_finite_status: int, zero_subband_limit: int
) -> Bytes:
    """Mark samples that are not finite, or have at least `zero_subband_limit` all-zero subbands."""
    status = np.zeros(len(h), np.uint8)
    for sample in range(len(h)):
        zero_subband_count = 0
        for subband in range(h.shape[1]):
            values = h[sample, subband].reshape(-1).view(np.float32)
            l1_norm = 0.0
            for i in range(len(values)):
                l1_norm += abs(np.float64(values[i]))
            if not np.isfinite(l1_norm):
                status[sample] = not_finite_status
                break
            if l1_norm == 0:
                zero_subband_count += 1
            if zero_subband_count == zero_subband_limit:
                status[sample] = zero_status
    return status


def merge_status(status: Bytes, later_status: Bytes) -> Bytes:
    """Return each sample's `status`, or its `later_status` where the former is OK."""
    if not np.count_nonzero(later_status):
        return status
    return np.where(status, status, later_status).astype(np.uint8)


def replace_invalid_samples(h: Complex, status: Bytes) -> Complex:
    """Return `h` with a full-rank channel for each invalid sample, so that no scheme sees one."""
    if not np.count_nonzero(status):
        return h
    return np.where(status[:, None, None, None], np.eye(*h.shape[2:], dtype=np.complex64), h)


def describe_invalid_samples(status: Bytes) -> str:
    """List the count and the first sample of each status but OK. It is empty if all are valid."""
    values, first_indices, counts = np.unique(status, return_index=True, return_counts=True)
    return ", ".join(
        f"{count} {Status(value)!s} (first: sample {first_index})"
        for value, first_index, count in zip(values, first_indices, counts, strict=True)
        if value != Status.OK
    )


def require_any_valid(status: Bytes) -> None:
    """Raise `InvalidInputError` if every sample is invalid."""
    if status.all():
        raise InvalidInputError(f"no sample is valid: {describe_invalid_samples(status)}")


def require_all_valid(status: Bytes) -> None:
    """Raise `InvalidInputError` for the first invalid sample, if there is one."""
    if np.count_nonzero(status):
        index = int(np.flatnonzero(status)[0])
        raise InvalidInputError(f"sample {index} is invalid: {Status(status[index])!s}")
