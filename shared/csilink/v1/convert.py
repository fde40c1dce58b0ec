"""Conversion between protobuf messages and csilink's types, with validation of wire input."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, Mask
from csilink.channel.cell import PRESETS, Cell, as_cell
from csilink.channel.checks import MAX_UE_ANTENNAS, Status
from csilink.channel.layers import Rank, as_rank
from csilink.codecs.payload import count_bytes
from csilink.codecs.pipeline.arguments import (
    MAX_SEQUENCE_NUMBER,
    parse_integers,
    parse_max_bits,
    parse_payload,
    parse_snr,
    parse_user_ids,
)
from csilink.codecs.pipeline.scoring import count_layers
from csilink.codecs.results import CodecInfo, Decoded, Downlink, Feedback, Report
from csilink.errors import InvalidInputError
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.transport import MAX_SAMPLES

_WIRE_COMPLEX = np.dtype("<c8")
_MAX_CELL_BYTES = 4096
_MAX_SHAPE_LENGTH = 9
"""No more of a channel's shape is read or shown in an error, however long it is."""
_MessageWithRank = pb.Payload | pb.ReportRequest | pb.EncodeRequest | pb.DescribeRequest


def serialize_tensor(array: Complex) -> pb.Tensor:
    """Serialise an array as row-major little-endian complex64."""
    return pb.Tensor(shape=array.shape, data=array.astype(_WIRE_COMPLEX, copy=False).tobytes())


def deserialize_channel(tensor: pb.Tensor, cell: Cell, name: str, pilot_ports: int = 0) -> Complex:
    """Return a channel `[sample, subband, ue_antenna, port]`, validated against `cell`.

    Args:
        name: The channel's name in error messages.
        pilot_ports: The number of precoded CSI-RS ports, if those replace the BS's antennas.
    """
    shape = tensor.shape[:_MAX_SHAPE_LENGTH]
    port_count = pilot_ports or cell.ports
    matches_cell = len(shape) == 4 and shape[1::2] == [cell.subbands, port_count]
    if not (matches_cell and 1 <= shape[2] <= MAX_UE_ANTENNAS):
        port_axis = "pilot_port, of this codec's precoded CSI-RS" if pilot_ports else "bs_antenna"
        raise InvalidInputError(
            f"{name} must have the shape [sample, {cell.subbands}, 1 to {MAX_UE_ANTENNAS}, "
            f"{port_count}] (sample, subband, ue_antenna, {port_axis}) for the cell {cell}, also "
            f"for one sample; got {shape}"
        )
    return deserialize_tensor(tensor, name)


def deserialize_tensor(tensor: pb.Tensor, name: str) -> Complex:
    """Return a writable array, whose first axis is the sample. `name` is for error messages."""
    shape = tensor.shape[:]
    data = tensor.data
    _check_sample_count(shape[0], name)
    expected_size = math.prod(shape) * _WIRE_COMPLEX.itemsize
    if len(data) != expected_size:
        raise InvalidInputError(
            f"{name} of the shape {shape} must have {expected_size} bytes as complex64, "
            f"got {len(data)}"
        )
    # Numba would compile each kernel again for an array that is read-only.
    return np.frombuffer(bytearray(data), _WIRE_COMPLEX).reshape(shape)


def _check_sample_count(sample_count: int, name: str) -> None:
    if not 1 <= sample_count <= MAX_SAMPLES:
        raise InvalidInputError(
            f"{name} must have 1 to {MAX_SAMPLES} samples in a call, got {sample_count}"
        )


def serialize_mask(mask: Mask | None) -> list[int]:
    """Return the indices of the samples that a mask selects."""
    return [] if mask is None else mask.nonzero()[0].tolist()


def deserialize_mask(indices: Sequence[int], sample_count: int, name: str) -> Mask | None:
    """Return the mask `[sample]` that selects `indices`, or None if there are none."""
    if not indices:
        return None
    if len(indices) > sample_count or max(indices) >= sample_count:
        raise InvalidInputError(
            f"{name} must list sample indices below {sample_count}, each once, "
            f"got {len(indices)} indices up to {max(indices)}"
        )
    return np.isin(np.arange(sample_count), indices)


@lru_cache(64)
def serialize_cell(cell: Cell) -> pb.Cell:
    """Return a cell's message. It is cached, so the caller must not modify it."""
    return pb.Cell(layers=1, **cell.to_dict())


def deserialize_cell(cell: pb.Cell) -> Cell:
    """Return a message's cell, which is `ula32` if the message is empty."""
    serialised = cell.SerializeToString()
    if len(serialised) > _MAX_CELL_BYTES:
        raise InvalidInputError(
            f"a cell must be at most {_MAX_CELL_BYTES} bytes, got {len(serialised)}"
        )
    return _parse_cell(serialised)


@lru_cache(64)
def _parse_cell(serialised: bytes) -> Cell:
    """Parse a serialised cell. It takes bytes, as a message cannot be a cache key."""
    if not serialised:
        return as_cell(None)
    cell = pb.Cell.FromString(serialised)
    fields = {field.name: getattr(cell, field.name) for field in cell.DESCRIPTOR.fields}
    fields["carrier_ratio"] = cell.carrier_ratio or None
    fields["subcarrier_hz"] = cell.subcarrier_hz or None
    fields["port_elements"] = cell.port_elements or 1
    # The preset itself, where they are equal, compares faster.
    parsed = Cell.from_dict(fields)
    return next((preset for preset in PRESETS.values() if preset == parsed), parsed)


def serialize_rank(rank: Rank) -> dict[str, Any]:
    """Return the field `rank` or `auto_rank` of a message. Rank 1 needs neither."""
    if rank == "auto":
        return {"auto_rank": True}
    return {} if rank == 1 else {"rank": rank}


def deserialize_rank(message: _MessageWithRank) -> Rank:
    """Return a message's rank: 1 to 4, or "auto"."""
    if message.auto_rank and message.rank:
        raise InvalidInputError(f"give rank or auto_rank, not both; got rank {message.rank}")
    if message.auto_rank:
        return "auto"
    return as_rank(message.rank) if message.rank else 1


def serialize_info(info: CodecInfo) -> pb.CodecInfo:
    """Return a codec's description as a message, which has no rank."""
    fields = {name: value for name, value in vars(info).items() if name not in ("cell", "rank")}
    return pb.CodecInfo(cell=serialize_cell(info.cell), **fields)


def deserialize_info(info: pb.CodecInfo, rank: Rank) -> CodecInfo:
    """Return the description of a codec that was requested at `rank`."""
    fields = {field.name: getattr(info, field.name) for field in info.DESCRIPTOR.fields}
    fields["cell"] = deserialize_cell(info.cell)
    return CodecInfo(rank=rank, **fields)


def deserialize_downlink(request: pb.ReportRequest | pb.EncodeRequest, info: CodecInfo) -> Downlink:
    """Return a request's downlink, without its stream."""
    h = deserialize_channel(request.downlink, info.cell, "h_dl", info.pilot_ports)
    return Downlink(
        h=h,
        snr_db=parse_snr(_list_values(request.snr_db), len(h)) if request.snr_db else None,
        max_bits=parse_max_bits(_list_values(request.max_bits) or None, len(h)),
    )


def serialize_user_ids(user_ids: Ints) -> list[int]:
    """Return the ids, or none if they are the default ones."""
    ids: list[int] = user_ids.tolist()
    return [] if ids == list(range(len(ids))) else ids


def deserialize_user_ids(user_ids: Sequence[int], sample_count: int) -> Ints:
    """Return each sample's user id. An empty field means 0, 1, and so on."""
    return parse_user_ids(_list_values(user_ids) or None, sample_count)


def serialize_payload(report: Report, stream_id: bytes = b"") -> pb.Payload:
    """Return all that the BS learns of a report: which samples are invalid, but not why."""
    message = pb.Payload(
        codec=report.codec,
        cell=serialize_cell(report.cell),
        fingerprint=report.fingerprint,
        samples=len(report.payload),
        data=report.payload.tobytes(),
        **serialize_rank(report.configured_rank),
    )
    if report.max_bits is not None:
        message.max_bits[:] = report.max_bits.tolist()
    if report.sequence_number is not None and report.user_ids is not None:
        message.stream_id = stream_id
        message.user_ids[:] = serialize_user_ids(report.user_ids)
        numbers = report.sequence_number.tolist()
        if numbers[0] and len(set(numbers)) == 1:
            message.number = numbers[0]
        else:
            message.sequence_numbers[:] = numbers
    if np.count_nonzero(report.status):
        is_lost = report.status == Status.REPORT_LOST
        message.lost[:] = serialize_mask(is_lost)
        message.unusable[:] = serialize_mask((report.status != Status.OK) & ~is_lost)
    return message


def deserialize_payload(message: pb.Payload, bits: int) -> Report:
    """Return the reports that a BS receives. The bytes of lost and invalid ones are ignored."""
    payload = _deserialize_bytes(message, bits)
    status = np.zeros(len(payload), np.uint8)
    for name, value in (("lost", Status.REPORT_LOST), ("unusable", Status.DOWNLINK_UNUSABLE)):
        mask = deserialize_mask(getattr(message, name), len(payload), name)
        if mask is not None:
            status[mask] = value
            payload[mask] = 0
    metadata = _deserialize_metadata(message, bits)
    return Report(payload=parse_payload(payload, bits), status=status, **metadata)


def _deserialize_bytes(message: pb.Payload, bits: int) -> Bytes:
    """Return the payload `[sample, byte]`, whose rows may be shorter than `bits` would fill."""
    sample_count = message.samples
    _check_sample_count(sample_count, "the payload")
    data = message.data
    expected_size = sample_count * count_bytes(bits)
    if len(data) > expected_size or len(data) % sample_count:
        raise InvalidInputError(
            f"{sample_count} payloads of {bits} bits must have {expected_size} bytes, "
            f"got {len(data)}"
        )
    return np.frombuffer(bytearray(data), np.uint8).reshape(sample_count, len(data) // sample_count)


def _deserialize_metadata(message: pb.Payload, bits: int) -> dict[str, Any]:
    """Return the fields of a `Report` that describe its bytes."""
    sample_count = message.samples
    metadata = {
        "codec": message.codec,
        "cell": deserialize_cell(message.cell),
        "configured_rank": deserialize_rank(message),
        "fingerprint": message.fingerprint,
        "bits": bits,
        "max_bits": parse_max_bits(_list_values(message.max_bits) or None, sample_count),
    }
    if message.stream_id:
        numbers = _list_values(message.sequence_numbers) or message.number
        if not numbers:
            raise InvalidInputError(
                "a stream's payload must have the UE's number or sequence_numbers, got neither"
            )
        metadata["sequence_number"] = parse_integers(
            "a payload's sequence numbers", numbers, sample_count, 0, MAX_SEQUENCE_NUMBER
        )
        metadata["user_ids"] = deserialize_user_ids(message.user_ids, sample_count)
    return metadata


def _list_values[T](values: Sequence[T]) -> list[T]:
    """Return a repeated field of per-sample values. An oversized one is rejected unread."""
    if len(values) > MAX_SAMPLES:
        raise InvalidInputError(
            f"a list of per-sample values must have at most {MAX_SAMPLES}, got {len(values)}"
        )
    return list(values)


def deserialize_status(status: Iterable[int]) -> Bytes:
    """Return each sample's `Status` as uint8."""
    return np.fromiter(status, np.uint8)


def serialize_stages(seconds: Mapping[str, float]) -> list[pb.StageTime]:
    """Return one message for each stage's duration."""
    return [pb.StageTime(stage=stage, seconds=value) for stage, value in seconds.items()]


def deserialize_stages(stages: Iterable[pb.StageTime]) -> dict[str, float]:
    """Return the seconds spent in each stage."""
    return {entry.stage: entry.seconds for entry in stages}


def serialize_decoded(decoded: Decoded) -> dict[str, Any]:
    """Return the fields that a `FeedbackResponse` and a `DecodeResponse` share."""
    return {"precoder": serialize_tensor(decoded.precoder), "status": decoded.status.tolist()}


def deserialize_decoded(response: pb.FeedbackResponse | pb.DecodeResponse) -> Decoded:
    """Return the precoder and the sample status of a response from the BS."""
    precoder = deserialize_tensor(response.precoder, "the precoder")
    return Decoded(precoder=precoder, status=deserialize_status(response.status))


def serialize_report(report: Report, stream_id: bytes) -> dict[str, Any]:
    """Return the fields of an `EncodeResponse`, which a `ReportResponse` has too."""
    assert report.lengths is not None
    assert report.is_independent is not None
    return {
        "payload": serialize_payload(report, stream_id),
        "status": report.status.tolist(),
        "bits": report.bits,
        "lengths": report.lengths.tolist(),
        "cqi": None if report.cqi is None else report.cqi.tolist(),
        "is_independent": report.is_independent.tolist(),
        "report_count": None if report.report_count is None else report.report_count.tolist(),
    }


def deserialize_report(response: pb.EncodeResponse) -> Report:
    """Return the reports of an `EncodeResponse`."""
    return Report(**_deserialize_report_fields(response))


def serialize_feedback(feedback: Feedback, stream_id: bytes) -> dict[str, Any]:
    """Return the fields of a `ReportResponse`."""
    return serialize_report(feedback, stream_id) | {
        "precoder": serialize_tensor(feedback.precoder),
        "sgcs": feedback.sgcs.ravel().tolist(),
        "rank": count_layers(feedback.precoder).tolist(),
    }


def deserialize_feedback(response: pb.ReportResponse) -> Feedback:
    """Return the reports, precoders and scores of a `ReportResponse`."""
    precoder = deserialize_tensor(response.precoder, "the precoder")
    scores = np.fromiter(response.sgcs, np.float32).reshape(len(precoder), -1)
    return Feedback(precoder=precoder, sgcs=scores, **_deserialize_report_fields(response))


def _deserialize_report_fields(response: pb.EncodeResponse | pb.ReportResponse) -> dict[str, Any]:
    """Return the fields that a `Report` and a `Feedback` share."""
    return _deserialize_metadata(response.payload, response.bits) | {
        "payload": _deserialize_bytes(response.payload, response.bits),
        "status": deserialize_status(response.status),
        "lengths": _deserialize_ints(response.lengths),
        "cqi": _deserialize_ints(response.cqi) if response.cqi else None,
        "is_independent": np.fromiter(response.is_independent, bool),
        "report_count": np.fromiter(response.report_count, np.int64)
        if response.report_count
        else None,
    }


def _deserialize_ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)
