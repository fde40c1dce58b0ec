"""The gRPC messages as JSON. The models are made from the `.proto`, so the two cannot drift.

A tensor is a shape with flat real and imaginary parts, a cell is a preset's name or an object, and
a rank may be "auto". MATLAB's `jsonencode` writes a list of one as its element, and anything empty
as `[]`, so both are accepted.
"""

import math
import sys
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, Literal

from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    model_validator,
)
from pydantic_core import from_json

from csilink.channel.layout import LAYOUTS
from csilink.diagnosis.links import Diagnosis
from csilink.errors import InvalidInputError
from csilink.serving.web.field_docs import CELL_IN_JSON, describe_field
from csilink.v1.transport import MAX_SAMPLES

MAX_TENSOR_VALUES = 2**19
_MAX_FIELD_PATH_LENGTH = 80
_CHECK_RESPONSE_DOCS = {
    "match": "The mean correlation between the downlink's and the uplink's power over directions.",
    "chance": "The same between each downlink and other users' uplinks.",
    "tdd": "Whether the uplink is a copy of the downlink.",
    "conclusive": "Whether there were enough distinct samples for a result.",
    "cause": "The input error that was detected, or null.",
    "warning": "An unusual property of the input, which may be intended, or null.",
}
"""`/v1/check` has no gRPC method, so the `.proto` does not describe it."""


def _reject_boolean(value: object) -> object:
    """Reject true and false, as a mask would otherwise pass for the indices 0 and 1."""
    if isinstance(value, bool):
        raise ValueError("must be a number, got true or false; list samples by index, from 0")
    return value


def _replace_blank_snr(snr_db: float | None) -> float:
    """Return an SNR that makes its sample invalid, in place of null or infinity.

    Protobuf's JSON parser rejects those.
    """
    return snr_db if snr_db is not None and math.isfinite(snr_db) else -sys.float_info.max


_WRAP_SCALAR = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Uint32 = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(_reject_boolean)]
_Numbers = Annotated[
    list[float | None], Field(max_length=MAX_TENSOR_VALUES, fail_fast=True), _WRAP_SCALAR
]
_SCALAR_TYPES: dict[int, Any] = {
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_UINT32: _Uint32,
    FieldDescriptor.TYPE_UINT64: Annotated[int, Field(ge=0, lt=2**53)],
    FieldDescriptor.TYPE_SINT64: Annotated[
        int, Field(ge=-(2**63), lt=2**63), BeforeValidator(_reject_boolean)
    ],
    FieldDescriptor.TYPE_FLOAT: float | None,
    FieldDescriptor.TYPE_DOUBLE: float,
    FieldDescriptor.TYPE_STRING: str,
    FieldDescriptor.TYPE_BYTES: str,
    FieldDescriptor.TYPE_ENUM: _Uint32,
}
_Rank = Annotated[Literal[0, 1, 2, 3, 4, "auto"], BeforeValidator(_reject_boolean)]
_SnrDb = Annotated[float | None, AfterValidator(_replace_blank_snr)]
_Cell = str | dict[str, Any]


class Body(BaseModel):
    """A JSON object. Unknown fields are errors, and null or `[]` means an absent field."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _remove_empty_fields(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        return {name: value for name, value in body.items() if value not in (None, [])}


class Tensor(Body):
    """A complex array, as its shape and its flattened real and imaginary parts."""

    shape: Annotated[list[_Uint32], Field(max_length=16), _WRAP_SCALAR]
    """The length of each axis."""
    real: _Numbers
    """The real parts, flattened in the request's `order`. null is a value that is not finite."""
    imag: _Numbers
    """The imaginary parts, in the same order as `real`."""


_CUSTOM_MESSAGE_TYPES = {"Tensor": Tensor, "Cell": _Cell}


class LayoutOptions(Body):
    """The fields that say how the tensors of a request and of its response are laid out."""

    layout: str = Field(
        "csilink",
        description=f"The axes of the channels and of the precoder: {', '.join(LAYOUTS)}, or the "
        "axes in words. csilink's are [sample, subband, ue_antenna, bs_antenna]. The layout "
        "does not apply to pilots, or to a downlink that is measured through them.",
    )
    port_order: str | None = None
    """The order of the BS's antennas: a tool's name, or three words. By default, the layout's."""
    order: Literal["C", "F"] = "C"
    """How tensors are flattened: C is row-major, and F column-major as in MATLAB."""


class CheckRequest(LayoutOptions):
    """The channels for the input validation."""

    cell: _Cell | None = Field(None, description=f"{CELL_IN_JSON} By default, ula32.")
    downlink: Tensor
    """The downlink, in the request's layout."""
    uplink: Tensor | None = None
    """The uplink, in the request's layout. Without it, only the downlink is validated."""


class Failure(Body):
    """The body of an error response."""

    error: str
    """What went wrong, and what to change."""
    code: str
    """The name of gRPC's status code."""


class ResponseWarnings(Body):
    """The field that JSON adds to the response of a call with channels."""

    warnings: list[str]
    """What was dropped or assumed in reading the request's channels, such as further time steps or
    the band of an uplink. These are the texts of the library's `LayoutWarning`."""


def has_channel_field(request_type: Descriptor) -> bool:
    """Return whether a request has a field for a downlink or an uplink."""
    return any(field.name in ("downlink", "uplink") for field in request_type.fields)


def parse_body[M: BaseModel](model: type[M], body: bytes) -> M:
    """Parse and validate a JSON body, or raise `InvalidInputError` for its first error."""
    try:
        # Validating the text in one step would hold each number twice.
        return model.model_validate(from_json(body or b"{}"))
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        field_path = ".".join(map(str, first_error["loc"]))[:_MAX_FIELD_PATH_LENGTH] or "the body"
        reason = first_error["msg"].removeprefix("Value error, ")
        raise InvalidInputError(f"{field_path}: {reason}") from None
    except ValueError as error:
        raise InvalidInputError(f"the body is not JSON: {error}") from None


@cache
def build_message_model(message: Descriptor) -> type[BaseModel]:
    """Return the JSON model of a protobuf message. As in protobuf, every field is optional."""
    annotations = {field.name: _build_annotation(field) for field in message.fields}
    has_tensors = annotations.keys() & {"downlink", "uplink", "payload"}
    base = LayoutOptions if has_tensors and message.name.endswith("Request") else Body
    descriptions = {field.name: describe_field(field) for field in message.fields}
    return _build_model(message.name, base, annotations, descriptions)


def build_response_model(method: MethodDescriptor) -> type[BaseModel]:
    """Return the JSON model of an RPC's response, with `warnings` if its request has channels."""
    model = build_message_model(method.output_type)
    if has_channel_field(method.input_type):
        return create_model(model.__name__, __base__=(ResponseWarnings, model))
    return model


@cache
def build_check_response_model() -> type[BaseModel]:
    """Return the JSON model of a `Diagnosis`, which is the response of `/v1/check`."""
    annotations = {field.name: field.type for field in fields(Diagnosis)}
    return _build_model("CheckResponse", ResponseWarnings, annotations, _CHECK_RESPONSE_DOCS)


def _build_model(
    name: str, base: type[Body], annotations: dict[str, Any], descriptions: dict[str, str]
) -> type[BaseModel]:
    """Create a model whose fields are all optional, with their descriptions for `/docs`."""
    definitions: dict[str, Any] = {
        field: (
            annotation,
            Field(default_factory=lambda: None, description=descriptions.get(field)),
        )
        for field, annotation in annotations.items()
    }
    return create_model(name, __base__=base, **definitions)


def _build_annotation(field: FieldDescriptor) -> Any:
    """Return the type that validates a protobuf field's JSON value."""
    annotation: Any
    message = field.message_type
    if message:
        annotation = _CUSTOM_MESSAGE_TYPES.get(message.name) or build_message_model(message)
    else:
        annotation = _SCALAR_TYPES[field.type]
    if field.name == "snr_db":
        return Annotated[list[_SnrDb], Field(max_length=MAX_SAMPLES, fail_fast=True), _WRAP_SCALAR]
    is_repeated = not field.has_presence and field.default_value == []
    if is_repeated:
        return Annotated[list[annotation], Field(fail_fast=True), _WRAP_SCALAR]
    if field.name == "rank":
        return _Rank
    return annotation | None if field.name == "pilots" else annotation
