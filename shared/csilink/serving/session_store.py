"""A service's stream sessions, whose memory is reserved before their users join."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from threading import Lock
from typing import Any

from csilink.arrays import Ints
from csilink.codecs.pipeline.session import Session
from csilink.errors import MismatchError
from csilink.serving.store import Store

IDLE_AGE_S = 30.0
"""A stream without a call for this long may be evicted for a new one, as its caller may be gone."""


@dataclass(frozen=True)
class _Reservation[S]:
    """A session, and the bytes that are reserved for each of its users."""

    session: S
    user_bytes: int


class SessionStore[S: Session[Any]]:
    """Maps stream ids to sessions, within `max_bytes` in all."""

    def __init__(self, max_bytes: int, max_age_s: float) -> None:
        self.store = Store[_Reservation[S]](
            entry_name="stream",
            size_option="--stream-bytes",
            max_bytes=max_bytes,
            max_age_s=max_age_s,
            allow_replacement=True,
            idle_age_s=IDLE_AGE_S,
        )
        self._lock = Lock()

    def reserve_users(
        self,
        stream_id: bytes,
        *,
        fingerprint: str,
        create_session: Callable[[], S],
        compute_user_bytes: Callable[[S], int],
        user_ids: Ints,
        batch_samples: int,
        caller: str,
    ) -> S:
        """Return a stream's session, which is opened if need be, with memory for `user_ids`.

        Args:
            batch_samples: The samples of the whole period. They are reserved at its first call, so
                that a period that does not fit is rejected before any of it is served.
        """
        self.store.check_key(stream_id)
        with self._lock:
            reservation = self.store.get(stream_id)
            if reservation is None:
                reservation = _Reservation(session=create_session(), user_bytes=0)
            session = reservation.session
            if session.info.fingerprint != fingerprint:
                raise MismatchError(
                    "this stream began with another codec, cell or rank: the fingerprint must be "
                    f"{session.info.fingerprint}, got {fingerprint}"
                )
            user_bytes = max(reservation.user_bytes, compute_user_bytes(session))
            user_count = max(session.count_users(user_ids.tolist()), batch_samples)
            self.store.check_fits(user_count * user_bytes, user_count, batch_samples=0)
            reservation = _Reservation(session=session, user_bytes=user_bytes)
            self.store.put(stream_id, reservation, user_count * user_bytes, caller)
            session.add_users(user_ids.tolist())
        return session

    def release_users(self, stream_id: bytes, user_ids: Iterable[int], caller: str) -> None:
        """Free some users of a stream, and shrink its reservation. Unknown ids are ignored."""
        self.store.check_key(stream_id)
        with self._lock:
            reservation = self.store.get(stream_id)
            if reservation:
                reservation.session.release_users(user_ids)
                byte_count = reservation.session.count_users() * reservation.user_bytes
                self.store.put(stream_id, reservation, byte_count, caller)

    def close_stream(self, stream_id: bytes) -> None:
        """Free a stream's session, if it exists."""
        self.store.check_key(stream_id)
        with self._lock:
            self.store.remove(stream_id)
