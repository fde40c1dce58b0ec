"""The comments of the `.proto`, from the descriptor set that `make stubs` writes.

The generated Python stubs keep none of them.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

_DESCRIPTOR_SET = Path(__file__).with_name("csilink.binpb")


def get_comment(full_name: str) -> str:
    """Return the comment above an element such as `csilink.v1.Cell.rows`, on one line, or ""."""
    return _read_comments().get(full_name, "")


@cache
def _read_comments() -> dict[str, str]:
    (file,) = FileDescriptorSet.FromString(_DESCRIPTOR_SET.read_bytes()).file
    comments_by_path = {
        tuple(location.path): " ".join(location.leading_comments.split())
        for location in file.source_code_info.location
    }
    return {f"{file.package}.{name}": comments_by_path[path] for name, path in _list_paths(file)}


def _list_paths(file: FileDescriptorProto) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the name and `SourceCodeInfo` path of each message, field, enum and RPC method."""
    for message_index, message in enumerate(file.message_type):
        path = FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER, message_index
        yield message.name, path
        for index, field in enumerate(message.field):
            yield f"{message.name}.{field.name}", (*path, DescriptorProto.FIELD_FIELD_NUMBER, index)
    for enum_index, enum in enumerate(file.enum_type):
        yield enum.name, (FileDescriptorProto.ENUM_TYPE_FIELD_NUMBER, enum_index)
    for service_index, service in enumerate(file.service):
        path = FileDescriptorProto.SERVICE_FIELD_NUMBER, service_index
        for index, method in enumerate(service.method):
            method_path = *path, ServiceDescriptorProto.METHOD_FIELD_NUMBER, index
            yield f"{service.name}.{method.name}", method_path
