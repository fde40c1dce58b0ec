"""The one mapping between csilink's errors, gRPC's status codes and HTTP's."""

import grpc
from grpc import StatusCode

from csilink import errors

ERROR_TYPE_KEY = "csilink-error"
"""Trailing metadata with the class name of an error that a service raised, as opposed to gRPC."""

_GRPC_CODES: dict[type[Exception], StatusCode] = {
    errors.InvalidInputError: StatusCode.INVALID_ARGUMENT,
    errors.MissingSoundingError: StatusCode.NOT_FOUND,
    errors.MismatchError: StatusCode.FAILED_PRECONDITION,
    errors.OverloadedError: StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.DeadlineError: StatusCode.DEADLINE_EXCEEDED,
}
_ERROR_TYPES = {code: error_type for error_type, code in _GRPC_CODES.items()}
_HTTP_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.NOT_FOUND: 404,
    StatusCode.FAILED_PRECONDITION: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
_TRANSPORT_DESCRIPTIONS = {
    StatusCode.UNAVAILABLE: "cannot be reached; is it running, and do both sides agree on TLS?",
    StatusCode.DEADLINE_EXCEEDED: "did not respond before the deadline",
    StatusCode.UNIMPLEMENTED: "is a different service; are the addresses swapped?",
}
ERROR_CODES = (*_GRPC_CODES.values(), StatusCode.INTERNAL)


def get_grpc_code(error: Exception) -> StatusCode:
    """Return the gRPC status code for an error, which is INTERNAL for an unexpected one."""
    codes = (code for error_type, code in _GRPC_CODES.items() if isinstance(error, error_type))
    return next(codes, StatusCode.INTERNAL)


def get_http_status(error: Exception) -> int:
    """Return the HTTP status for an error, which is 500 for an unexpected one."""
    return _HTTP_STATUSES.get(get_grpc_code(error), 500)


def convert_rpc_error(error: grpc.RpcError, peer_name: str) -> Exception:
    """Return csilink's error for a failed RPC. One from gRPC itself names `peer_name`."""
    code = error.code()
    details = error.details()
    # A server that stops cancels the calls that it has not yet started.
    if code == StatusCode.CANCELLED:
        code = StatusCode.UNAVAILABLE
    error_type = _ERROR_TYPES.get(code, errors.CsilinkError)
    metadata = {entry.key: str(entry.value) for entry in error.trailing_metadata() or ()}
    if metadata.get(ERROR_TYPE_KEY) == errors.CapacityError.__name__:
        return errors.CapacityError(details)
    if ERROR_TYPE_KEY in metadata:
        return error_type(details)
    return error_type(
        f"{peer_name} {_TRANSPORT_DESCRIPTIONS.get(code, 'failed')} ({code.name}: {details})"
    )
