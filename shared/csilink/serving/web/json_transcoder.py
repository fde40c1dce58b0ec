"""Transcoding between JSON bodies and the gRPC messages."""

import math
from base64 import b64encode
from collections.abc import Iterator
from itertools import chain
from typing import Any, Literal

import numpy as np
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from pydantic_core import to_json

from csilink.arrays import Array, Complex, split_into_chunks
from csilink.channel.assumptions import describe_eigenvector_rows, list_assumptions
from csilink.channel.cell import Cell, as_cell
from csilink.channel.layout import AxisMap, Layout, build_precoder_map, map_array
from csilink.codecs.catalog import Catalog
from csilink.errors import InvalidInputError
from csilink.serving.web.schemas import (
    LayoutOptions,
    Tensor,
    build_message_model,
    has_channel_field,
    parse_body,
)
from csilink.v1 import convert
from csilink.v1 import csilink_pb2 as pb

_CHANNEL_NAMES = {"downlink": "h_dl", "uplink": "h_ul"}
"""The request fields that hold a channel, and their names in error messages."""
_VALUES_PER_CHUNK = 2**15
_MAX_ERROR_LENGTH = 200


def _consume_tensor(tensor: Tensor, options: LayoutOptions, name: str) -> Array:
    """Return a JSON tensor as an array, and empty its lists to free their memory."""
    if not 0 < math.prod(tensor.shape) == len(tensor.real) == len(tensor.imag):
        raise InvalidInputError(
            f"{name} must have one or more values that fill its shape {tensor.shape}, got "
            f"{len(tensor.real)} real and {len(tensor.imag)} imaginary parts"
        )
    values = np.empty(len(tensor.real), np.complex128)
    values.real = np.array(tensor.real, np.float64)
    values.imag = np.array(tensor.imag, np.float64)
    tensor.real = tensor.imag = []
    return values.reshape(tensor.shape, order=options.order)


class ChannelReader:
    """Converts the JSON channels of one request, and collects the library's warnings about them.

    Attributes:
        axes: The map of each channel that was read, by its name: "h_dl" or "h_ul".
    """

    def __init__(self, options: LayoutOptions, cell: Cell) -> None:
        self._options = options
        self._cell = cell
        self._value_warnings: list[str] = []
        self.axes: dict[str, AxisMap] = {}

    def read_channel(self, tensor: Tensor, name: str) -> Complex:
        """Consume `tensor`, and return it as `[sample, subband, ue_antenna, bs_antenna]`."""
        layout = Layout(self._options.layout, self._options.port_order)
        values = _consume_tensor(tensor, self._options, name)
        array, axes = map_array(values, self._cell, name, layout)
        self.axes[name] = axes
        h = axes.convert_channel(array, threads=1)
        warning = describe_eigenvector_rows(h, name) if axes.needs_eigenvector_check else None
        if warning:
            self._value_warnings.append(warning)
        return h

    def list_warnings(self) -> list[str]:
        """Return a message for each thing that was dropped or assumed in reading the channels."""
        if not self.axes:
            return []
        assumptions = list_assumptions(self.axes.get("h_dl"), self.axes.get("h_ul"))
        return [*assumptions, *self._value_warnings]


class JsonTranscoder:
    """Converts one call's JSON body to a protobuf request, and its response back to JSON.

    The response's precoder has the layout of the request's channels.

    Attributes:
        request: The protobuf request, with its channels in csilink's layout.
    """

    def __init__(self, request_type: Descriptor, body: bytes, catalog: Catalog) -> None:
        model: type[Any] = build_message_model(request_type)
        self._body = parse_body(model, body)
        self._takes_channels = has_channel_field(request_type)
        fields = self._body.model_dump(
            exclude_none=True, exclude={*LayoutOptions.model_fields, *_CHANNEL_NAMES}
        )
        # A request with a payload has its codec, cell and rank in there.
        codec_fields = fields.get("payload", fields)
        if codec_fields.get("rank") == "auto":
            codec_fields |= {"rank": 0, "auto_rank": True}
        declared_cell = codec_fields.pop("cell", None)
        self._cell = as_cell(declared_cell)
        self._reader = ChannelReader(self._body, self._cell)
        try:
            self.request: Any = json_format.ParseDict(fields, getattr(pb, request_type.name)())
        except json_format.ParseError as error:
            raise InvalidInputError(str(error)[:_MAX_ERROR_LENGTH]) from None
        if declared_cell is not None:
            codec_message = getattr(self.request, "payload", self.request)
            codec_message.cell.CopyFrom(convert.serialize_cell(self._cell))
        for field in _CHANNEL_NAMES:
            tensor = getattr(self._body, field, None)
            if tensor:
                h = self._read_channel(field, tensor, catalog)
                getattr(self.request, field).CopyFrom(convert.serialize_tensor(h))

    def serialise_response(self, message: Message) -> bytes | Iterator[bytes]:
        """Return a response as JSON: in chunks if it is large, as text is many times its array."""
        fields = self._convert_value(message, "")
        if self._takes_channels:
            fields["warnings"] = self._reader.list_warnings()
        tensor_name = "pilots" if "pilots" in fields else "precoder"
        values = fields.get(tensor_name)
        if values is None:
            return to_json(fields, inf_nan_mode="null")
        del fields[tensor_name]
        # Replace the closing brace, so that the tensor follows as the last field.
        prefix = to_json(fields, inf_nan_mode="null")[:-1] + f',"{tensor_name}":'.encode()
        chunks = chain([prefix], _serialise_tensor(values, self._body.order), [b"}"])
        return chunks if values.size > _VALUES_PER_CHUNK else b"".join(chunks)

    def _read_channel(self, field: str, tensor: Tensor, catalog: Catalog) -> Complex:
        """Return the request's downlink or uplink in csilink's layout."""
        name = _CHANNEL_NAMES[field]
        if field == "downlink":
            rank = convert.deserialize_rank(self.request)
            codec = catalog.get_codec(self.request.codec, self._cell, rank)
            if codec.pilot_ports:  # No tool has a layout for a measurement of precoded CSI-RS.
                with np.errstate(over="ignore"):  # Such a sample is later marked as invalid.
                    return _consume_tensor(tensor, self._body, name).astype(np.complex64)
        h = self._reader.read_channel(tensor, name)
        if getattr(self.request, "snr_db", None):
            self._reader.axes[name].layout.require_gains()
        return h

    def _convert_value(self, value: Any, field: str) -> Any:
        """Convert a protobuf value to JSON types recursively. A tensor becomes an array."""
        if isinstance(value, pb.Tensor):
            return self._convert_tensor(value, field) if value.shape else None
        if isinstance(value, pb.Cell):
            return str(convert.deserialize_cell(value))
        if isinstance(value, Message):
            names = (descriptor.name for descriptor in value.DESCRIPTOR.fields)
            return {name: self._convert_value(getattr(value, name), name) for name in names}
        if isinstance(value, bytes):
            return b64encode(value).decode()
        if isinstance(value, str | int | float):
            return value
        return [self._convert_value(element, field) for element in value]

    def _convert_tensor(self, tensor: pb.Tensor, field: str) -> Complex:
        """Return a response's tensor as an array, in the request's layout if it is a precoder."""
        values = convert.deserialize_tensor(tensor, field)
        if field != "precoder":
            return values
        layout = Layout(self._body.layout, self._body.port_order)
        axes = self._reader.axes.get("h_dl")
        if axes is None:
            axes = build_precoder_map(
                self._reader.axes.get("h_ul"), layout, len(values), self._cell
            )
        return axes.convert_precoder(values)


def _serialise_tensor(values: Complex, order: Literal["C", "F"]) -> Iterator[bytes]:
    """Yield the JSON text of a `Tensor` in chunks."""
    flat = values.ravel(order)
    yield b'{"shape":' + to_json(values.shape)
    for name, numbers in ((b"real", flat.real), (b"imag", flat.imag)):
        yield b',"%s":[' % name
        for chunk in split_into_chunks(len(flat), _VALUES_PER_CHUNK):
            separator = b"," if chunk.start else b""
            json_list = to_json(numbers[chunk].tolist(), inf_nan_mode="null")
            yield separator + json_list[1:-1]
        yield b"]"
    yield b"}"
