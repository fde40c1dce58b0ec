"""A thread-safe connection to a UE service and a BS service."""

import secrets
from collections.abc import Callable
from functools import lru_cache
from typing import NoReturn, Self

from numpy.typing import ArrayLike

from csilink.arrays import Complex
from csilink.channel.cell import Cell, CellLike, read_cell
from csilink.channel.layers import Rank, as_rank
from csilink.channel.layout import Layout
from csilink.client.backend import RemoteBackend
from csilink.client.connection import Connection
from csilink.client.remote import ServiceClient
from csilink.codecs.catalog import DEFAULT_CODEC
from csilink.codecs.pipeline.codec import Codec
from csilink.codecs.pipeline.stream import Stream
from csilink.codecs.results import Feedback, Report, Sounding
from csilink.errors import InvalidInputError, MismatchError
from csilink.v1 import csilink_pb2 as pb
from csilink.v1.csilink_pb2_grpc import BsServiceStub, UeServiceStub
from csilink.v1.tls import Tls
from csilink.v1.transport import ROUTING_KEY, Peer

DEFAULT_UE = "127.0.0.1:50051"
DEFAULT_BS = "127.0.0.1:50052"


class Link:
    """A connection to both services, from `connect`, with the methods of the library's `Codec`.

    A batch of any size is split to fit the services' limits. `cell` is `ula32` by default.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._get_codec = lru_cache(64)(self._create_codec)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a link cannot be pickled; call connect in each process")

    def close(self) -> None:
        """Close this link's streams, and disconnect."""
        self._connection.close()

    def describe(self) -> tuple[pb.DescribeResponse, pb.DescribeResponse]:
        """Return the UE's codecs and limits, and then the BS's."""
        request = pb.DescribeRequest()
        ue_response = self._connection.ue.call("Describe", request)
        return ue_response, self._connection.bs.call("Describe", request)

    def uses_uplink(self, codec: str) -> bool:
        """Return whether a codec needs a sounding."""
        return self._connection.ue.get_info(codec, None, 1).uses_uplink

    def codec(self, name: str, cell: CellLike | None = None, *, rank: Rank = 1) -> Codec:
        """Return a `Codec` like that of `load`, whose steps run in the services."""
        cell = read_cell(cell)
        return self._get_codec(name, cell, as_rank(rank))

    def stream(
        self,
        *,
        codec: str = DEFAULT_CODEC,
        cell: CellLike | None = None,
        rank: Rank = 1,
        ahead: int = 0,
    ) -> Stream:
        """Return a stream, whose state the services keep until it is closed or expires."""
        return self.codec(codec, cell, rank=rank).stream(ahead)

    def feedback(
        self,
        h_dl: ArrayLike,
        h_ul: ArrayLike | None = None,
        *,
        codec: str = DEFAULT_CODEC,
        cell: CellLike | None = None,
        rank: Rank = 1,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
        check: bool = True,
    ) -> Feedback:
        """Sound, report and score a batch. An invalid sample gets a status other than OK."""
        remote_codec = self.codec(codec, cell, rank=rank)
        return self._retry_if_changed(
            remote_codec,
            lambda: remote_codec.feedback(
                h_dl, h_ul, snr_db=snr_db, max_bits=max_bits, layout=layout, check=check
            ),
        )

    def sound(
        self,
        h_ul: ArrayLike,
        *,
        codec: str = DEFAULT_CODEC,
        cell: CellLike | None = None,
        layout: Layout | str | None = None,
    ) -> Sounding:
        """Send the BS an uplink, which then serves any number of reports, at any rank."""
        remote_codec = self.codec(codec, cell)
        return self._retry_if_changed(remote_codec, lambda: remote_codec.sound(h_ul, layout=layout))

    def report(
        self,
        h_dl: ArrayLike,
        sounding: Sounding | None = None,
        *,
        codec: str | None = None,
        cell: CellLike | None = None,
        rank: Rank = 1,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
        check: bool = True,
    ) -> Feedback:
        """Report a downlink. `codec` and `cell` are the sounding's unless given."""
        name = codec or (sounding.codec if sounding else DEFAULT_CODEC)
        remote_codec = self.codec(name, cell or (sounding.cell if sounding else None), rank=rank)
        return self._retry_if_changed(
            remote_codec,
            lambda: remote_codec.report(
                h_dl, sounding, snr_db=snr_db, max_bits=max_bits, layout=layout, check=check
            ),
        )

    def encode(
        self,
        h_dl: ArrayLike,
        *,
        codec: str = DEFAULT_CODEC,
        cell: CellLike | None = None,
        rank: Rank = 1,
        pilots: ArrayLike | None = None,
        snr_db: ArrayLike | None = None,
        max_bits: ArrayLike | None = None,
        layout: Layout | str | None = None,
    ) -> Report:
        """Return the payloads and their metadata. An invalid sample raises `ValueError`."""
        remote_codec = self.codec(codec, cell, rank=rank)
        return self._retry_if_changed(
            remote_codec,
            lambda: remote_codec.encode_with_metadata(
                h_dl, pilots=pilots, snr_db=snr_db, max_bits=max_bits, layout=layout
            ),
        )

    def decode(
        self, encoded: Report, h_ul: ArrayLike | None = None, *, layout: Layout | str | None = None
    ) -> Complex:
        """Return the precoders for a result of `encode`. An invalid sample raises `ValueError`.

        To simulate bit errors, modify `encoded.payload`.
        """
        if not isinstance(encoded, Report):
            raise InvalidInputError(
                "encoded must be the whole result of encode, whose fingerprint the BS checks, "
                f"got {type(encoded).__name__}"
            )
        remote_codec = self.codec(encoded.codec, encoded.cell, rank=encoded.configured_rank)
        return self._retry_if_changed(
            remote_codec, lambda: remote_codec.decode_with_metadata(encoded, h_ul, layout=layout)
        )

    def _create_codec(self, name: str, cell: Cell, rank: Rank) -> Codec:
        return Codec(name, cell, rank, RemoteBackend(self._connection, name, cell, rank))

    def _retry_if_changed[T](self, codec: Codec, call: Callable[[], T]) -> T:
        """Run `call` again if it failed because the services have replaced the codec."""
        backend = codec.backend
        assert isinstance(backend, RemoteBackend)
        revision = self._connection.info_revision
        try:
            return call()
        except InvalidInputError, MismatchError:
            backend.refresh_info()
            if self._connection.info_revision == revision:
                raise
        return call()


def connect(
    ue: str = DEFAULT_UE,
    bs: str = DEFAULT_BS,
    *,
    timeout_s: float = 30.0,
    routing_key: str | None = None,
    tls: Tls | None = None,
) -> Link:
    """Open a link to both services. Nothing is sent until the first call.

    Args:
        timeout_s: The deadline for each chunk of a batch, retries included.
        routing_key: Sent as metadata and forwarded by the UE, so that a proxy can send a sounding
            and its reports to the same BS. By default, a random one for this link.
    """
    metadata = ((ROUTING_KEY, routing_key or secrets.token_hex(8)),)
    ue_client = ServiceClient(Peer("UE", ue, tls), UeServiceStub, metadata, timeout_s)
    bs_client = ServiceClient(Peer("BS", bs, tls), BsServiceStub, metadata, timeout_s)
    return Link(Connection(ue_client, bs_client))
