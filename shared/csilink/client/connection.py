"""The state that all codecs of a `Link` share: both services' clients, and the open streams."""

from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from weakref import WeakValueDictionary

from csilink.client.remote import ServiceClient
from csilink.v1 import csilink_pb2 as pb

_MAX_BACKGROUND_CALLS = 64


class Connection:
    """The clients of a UE and a BS. It closes each stream that its owner drops or leaves open.

    Attributes:
        executor: Runs a sounding while its report is already under way.
    """

    def __init__(self, ue: ServiceClient, bs: ServiceClient) -> None:
        self.ue = ue
        self.bs = bs
        self.executor = ThreadPoolExecutor(_MAX_BACKGROUND_CALLS)
        self._lock = Lock()
        self._services_by_stream: dict[bytes, set[ServiceClient]] = {}
        self._stream_owners = WeakValueDictionary[bytes, object]()

    @property
    def info_revision(self) -> int:
        """A counter that increases whenever a codec's description is found to have changed."""
        return self.ue.info_revision + self.bs.info_revision

    def register_stream(self, stream_id: bytes, owner: object, service: ServiceClient) -> None:
        """Record that a stream has state at `service`, for as long as `owner` exists.

        A new stream first closes those whose owners are gone, so that it can have their memory.
        """
        with self._lock:
            is_new = stream_id not in self._services_by_stream
            self._services_by_stream.setdefault(stream_id, set()).add(service)
            self._stream_owners[stream_id] = owner
            dropped_ids = self._services_by_stream.keys() - self._stream_owners if is_new else ()
        for dropped_id in dropped_ids:
            self.close_stream(dropped_id)

    def release_users(self, stream_id: bytes, user_ids: list[int]) -> None:
        """Free some users of a stream, at each service that has its state."""
        request = pb.ReleaseUsersRequest(stream_id=stream_id, user_ids=user_ids)
        for service in self._services_by_stream.get(stream_id, ()):
            service.call("ReleaseUsers", request)

    def close_stream(self, stream_id: bytes) -> bool:
        """Free a stream's state, and return whether the services responded."""
        with self._lock:
            services = self._services_by_stream.pop(stream_id, set())
        request = pb.CloseStreamRequest(stream_id=stream_id)
        responses = [service.call_for_cleanup("CloseStream", request) for service in services]
        return all(responses)

    def close(self) -> None:
        """Close the open streams and both channels. In a forked child, do nothing."""
        if self.ue.is_inherited:
            return
        for stream_id in list(self._services_by_stream):
            if not self.close_stream(stream_id):
                break
        self._services_by_stream.clear()
        self.ue.close()
        self.bs.close()
        self.executor.shutdown(wait=False)
