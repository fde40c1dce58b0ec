"""The store for state that a service keeps between calls, bounded in bytes and in age."""

import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, takewhile
from threading import Condition
from typing import NamedTuple

from csilink.errors import CapacityError, InvalidInputError, OverloadedError
from csilink.v1.transport import ID_BYTES

_PENDING_TIMEOUT_S = 0.25
_MAX_WAITERS = 8
"""A waiting report counts among the calls in flight, so too many would block their soundings."""
ENTRY_OVERHEAD_BYTES = 4096
"""Charged for the Python objects around each entry. This also bounds the number of entries."""


class StoreUsage(NamedTuple):
    """The number of entries in a store, and their bytes with overhead."""

    entry_count: int
    used_bytes: int


@dataclass(frozen=True)
class _Entry[T]:
    """A stored value, with its size, its owner and the time of its last `put`."""

    value: T
    byte_count: int
    caller: str
    stored_time: float


class Store[T]:
    """A thread-safe map from random ids to values, bounded in bytes and in age.

    When it is full, it evicts entries marked as evictable first, then idle ones, and then the
    oldest of a caller that holds more than the new entry's caller would. If that is not enough, it
    evicts nothing and rejects the new entry.

    Args:
        entry_name: The noun for an entry in error messages.
        size_option: The command-line option that sets `max_bytes`, for error messages.
        allow_replacement: Whether `put` may replace a key's value, which renews its age.
        allow_self_eviction: Whether the caller that holds the most always loses its oldest entry,
            even to its own new one, so that nothing is rejected.
        idle_age_s: The age from which an entry counts as idle.
    """

    def __init__(
        self,
        entry_name: str,
        size_option: str,
        max_bytes: int,
        max_age_s: float,
        *,
        allow_replacement: bool = False,
        allow_self_eviction: bool = False,
        idle_age_s: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.max_bytes = max_bytes
        self._max_age_s = max_age_s
        self._allow_replacement = allow_replacement
        self._allow_self_eviction = allow_self_eviction
        self._idle_age_s = idle_age_s
        self._clock = clock
        self._entry_name = entry_name
        self._size_option = size_option
        self._changed = Condition()
        self._waiter_count = 0
        self._used_bytes = 0
        self._entries = OrderedDict[bytes, _Entry[T]]()
        self._evictable_keys = OrderedDict[bytes, None]()
        self._keys_by_caller = defaultdict[str, OrderedDict[bytes, None]](OrderedDict)
        self._bytes_by_caller = Counter[str]()

    def check_key(self, key: bytes) -> None:
        """Raise `InvalidInputError` unless `key` has the length of an id."""
        if len(key) != ID_BYTES:
            raise self._create_key_error(f"{len(key)} bytes")

    def check_fits(self, byte_count: int, sample_count: int, batch_samples: int) -> None:
        """Reject a chunk of `size` bytes if its whole batch could not fit even in an empty store.

        Args:
            sample_count: The samples in the chunk.
            batch_samples: The samples in the whole batch, or 0 if the chunk is all of it.
        """
        total_samples = max(batch_samples, sample_count)
        max_samples = sample_count * self.max_bytes // (byte_count + ENTRY_OVERHEAD_BYTES)
        if total_samples > max_samples:
            raise InvalidInputError(
                f"a {self._entry_name} must have at most about {max_samples} samples of this size, "
                f"got {total_samples}: send fewer, or raise {self._size_option}"
            )

    def put(
        self, key: bytes, value: T, byte_count: int, caller: str, *, is_evictable: bool = False
    ) -> None:
        """Store a value as the newest entry, evicting others if necessary."""
        entry = _Entry(
            value=value,
            byte_count=byte_count + ENTRY_OVERHEAD_BYTES,
            caller=caller,
            stored_time=self._clock(),
        )
        with self._changed:
            self._remove_expired()
            self.check_key(key)
            if key in self._entries and not self._allow_replacement:
                raise self._create_key_error("an id that is in use")
            for evicted_key in (*self._select_evictions(key, entry), key):
                self.remove(evicted_key)
            self._entries[key] = entry
            self._keys_by_caller[caller][key] = None
            self._used_bytes += entry.byte_count
            self._bytes_by_caller[caller] += entry.byte_count
            if is_evictable:
                self._evictable_keys[key] = None
            self._changed.notify_all()

    def get(self, key: bytes, *, is_pending: bool = False) -> T | None:
        """Return a key's value, or None. With `is_pending`, wait briefly for a `put` of it."""
        with self._changed:
            if is_pending and key not in self._entries and self._waiter_count < _MAX_WAITERS:
                self._waiter_count += 1
                self._changed.wait_for(lambda: key in self._entries, _PENDING_TIMEOUT_S)
                self._waiter_count -= 1
            self._remove_expired()
            entry = self._entries.get(key)
            return entry.value if entry else None

    def mark_evictable(self, key: bytes) -> None:
        """Allow an entry to be evicted for newer ones, the least recently marked first."""
        with self._changed:
            if key in self._entries:
                self._evictable_keys[key] = None
                self._evictable_keys.move_to_end(key)

    def remove(self, key: bytes) -> None:
        """Remove an entry, if it exists."""
        with self._changed:
            entry = self._entries.pop(key, None)
            if entry:
                self._evictable_keys.pop(key, None)
                self._used_bytes -= entry.byte_count
                self._bytes_by_caller[entry.caller] -= entry.byte_count
                del self._keys_by_caller[entry.caller][key]
                if not self._keys_by_caller[entry.caller]:
                    del self._keys_by_caller[entry.caller], self._bytes_by_caller[entry.caller]

    def list_values(self) -> list[T]:
        """Return the unexpired values, oldest first."""
        with self._changed:
            self._remove_expired()
            return [entry.value for entry in self._entries.values()]

    def get_usage(self) -> StoreUsage:
        """Return the number and the bytes of the unexpired entries."""
        with self._changed:
            self._remove_expired()
            return StoreUsage(entry_count=len(self._entries), used_bytes=self._used_bytes)

    def _select_evictions(self, key: bytes, entry: _Entry[T]) -> list[bytes]:
        """Return the keys to evict so that `entry` fits, or raise if no such set exists."""
        replaced_bytes = self._entries[key].byte_count if key in self._entries else 0
        added_bytes = entry.byte_count - replaced_bytes
        missing_bytes = self._used_bytes + added_bytes - self.max_bytes
        evicted_keys: list[bytes] = []
        candidates = self._iterate_evictable(key, entry.caller, added_bytes)
        while missing_bytes > 0:
            candidate = next(candidates, None)
            if candidate is None:
                raise self._create_full_error(entry.byte_count)
            evicted_keys.append(candidate)
            missing_bytes -= self._entries[candidate].byte_count
        return evicted_keys

    def _iterate_evictable(self, key: bytes, caller: str, added_bytes: int) -> Iterator[bytes]:
        """Yield keys other than `key` in the order of eviction, as if each were then evicted."""
        bytes_by_caller = self._bytes_by_caller.copy()
        excluded = {key}

        def iterate_largest_callers_keys() -> Iterator[bytes]:
            remaining_keys = {name: iter(keys) for name, keys in self._keys_by_caller.items()}
            while remaining_keys:
                largest_caller = max(remaining_keys, key=bytes_by_caller.__getitem__)
                holds_more = bytes_by_caller[largest_caller] > bytes_by_caller[caller] + added_bytes
                if not (self._allow_self_eviction or (holds_more and largest_caller != caller)):
                    return
                oldest_key = next(remaining_keys[largest_caller], None)
                if oldest_key is None:
                    return
                yield oldest_key

        for candidate in chain(
            self._evictable_keys, self._iterate_idle(), iterate_largest_callers_keys()
        ):
            if candidate not in excluded:
                excluded.add(candidate)
                entry = self._entries[candidate]
                bytes_by_caller[entry.caller] -= entry.byte_count
                yield candidate

    def _iterate_idle(self) -> Iterator[bytes]:
        if self._idle_age_s is not None:
            idle_before = self._clock() - self._idle_age_s
            yield from takewhile(
                lambda key: self._entries[key].stored_time < idle_before, self._entries
            )

    def _create_key_error(self, actual: str) -> InvalidInputError:
        return InvalidInputError(
            f"a {self._entry_name}'s id must be {ID_BYTES} new, random bytes, got {actual}"
        )

    def _create_full_error(self, byte_count: int) -> OverloadedError:
        problem = (
            f"the store has no capacity for a {self._entry_name} of {byte_count} bytes: "
            f"{self._used_bytes} of {self.max_bytes} are in use"
        )
        if self._idle_age_s is None:
            return OverloadedError(
                f"{problem}. Report on earlier ones first, or raise {self._size_option}"
            )
        return CapacityError(
            f"{problem}. Close a stream, release users, or raise {self._size_option}"
        )

    def _remove_expired(self) -> None:
        expiry_cutoff = self._clock() - self._max_age_s
        while self._entries and next(iter(self._entries.values())).stored_time < expiry_cutoff:
            self.remove(next(iter(self._entries)))
