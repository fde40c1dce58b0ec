"""A field's text in `/docs`: its comment in the `.proto`, and how JSON represents its type."""

import re

from google.protobuf.descriptor import FieldDescriptor

from csilink.channel.cell import PRESETS
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.comments import get_comment

CELL_IN_JSON = f"{', '.join(PRESETS)}, or a cell's fields as an object or as JSON text."
_CROSS_REFERENCE = re.compile(r"As in (?P<message>\w+)\.")


def describe_field(field: FieldDescriptor) -> str:
    """Join the field's comment and its JSON note."""
    return f"{_find_comment(field)} {_describe_json_type(field)}".strip()


def _find_comment(field: FieldDescriptor) -> str:
    """Return the field's own comment, the one that it refers to, or that of its type."""
    comment = get_comment(field.full_name)
    reference = _CROSS_REFERENCE.fullmatch(comment)
    if reference:
        return get_comment(f"{pb.DESCRIPTOR.package}.{reference['message']}.{field.name}")
    field_type = field.message_type or field.enum_type
    if field_type and not comment:
        return get_comment(field_type.full_name)
    return comment


def _describe_json_type(field: FieldDescriptor) -> str:
    """Return a note on how JSON represents the field's type, or "" if it needs none."""
    if field.message_type and field.message_type.name == "Cell":
        return f"In JSON: {CELL_IN_JSON}"
    if field.enum_type:
        values = ", ".join(f"{value.number} {value.name}" for value in field.enum_type.values)
        return f"In JSON: {values}."
    if field.type == FieldDescriptor.TYPE_BYTES:
        return "In JSON: Base64."
    if field.type == FieldDescriptor.TYPE_FLOAT:
        return "In JSON, NaN is null."
    if field.name == "auto_rank":
        return 'In JSON, the rank "auto" sets it too.'
    return ""
