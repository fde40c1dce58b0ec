"""Reading of HTTP bodies in bounded memory, so that a stalled upload blocks no other."""

import asyncio

from starlette.requests import ClientDisconnect, Request

from csilink.errors import InvalidInputError, OverloadedError
from csilink.v1.transport import MAX_MESSAGE_BYTES

_READ_TIMEOUT_S = 10
_MAX_BUFFER_BYTES = 4 * MAX_MESSAGE_BYTES
_MAX_DRAINED_BYTES = 4 * MAX_MESSAGE_BYTES


class BodyReader:
    """Buffers request bodies as they arrive, for one event loop.

    Only received bytes count. Past `_MAX_BUFFER_BYTES`, the longest idle body is evicted.
    """

    def __init__(self) -> None:
        self._buffers: dict[object, bytearray] = {}

    async def read(self, request: Request) -> bytes:
        """Return a request's body. A rejected one is drained, so that its sender gets the error."""
        key = object()
        received_bytes = 0
        self._buffers[key] = bytearray()
        try:
            async with asyncio.timeout(_READ_TIMEOUT_S):
                async for chunk in request.stream():
                    received_bytes += len(chunk)
                    if received_bytes > _MAX_DRAINED_BYTES:
                        break
                    if key in self._buffers and received_bytes <= MAX_MESSAGE_BYTES:
                        self._append_chunk(key, chunk)
        except ClientDisconnect, TimeoutError:
            raise InvalidInputError(
                f"the request body must be complete within {_READ_TIMEOUT_S} s, got only "
                f"{received_bytes} bytes"
            ) from None
        finally:
            body = self._buffers.pop(key, None)
        if received_bytes > MAX_MESSAGE_BYTES:
            raise InvalidInputError(
                f"the request body must be at most {MAX_MESSAGE_BYTES} bytes, got "
                f"{received_bytes} or more; send fewer samples"
            )
        if body is None:
            raise OverloadedError(
                f"request body evicted: uploads exceed {_MAX_BUFFER_BYTES} bytes; retry"
            )
        return bytes(body)

    def _append_chunk(self, key: object, chunk: bytes) -> None:
        # Reinserting the key keeps the buffers ordered from the longest idle to the latest active.
        self._buffers[key] = self._buffers.pop(key)
        self._buffers[key] += chunk
        while sum(map(len, self._buffers.values())) > _MAX_BUFFER_BYTES:
            idle_key = next(candidate for candidate, body in self._buffers.items() if body)
            del self._buffers[idle_key]
