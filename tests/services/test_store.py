"""Eviction and expiry in the services' `Store`."""

import secrets
from threading import Timer

import pytest

from csilink.errors import CapacityError, OverloadedError
from csilink.serving.store import Store

ENTRY_BYTES = 100_000


def create_store(entry_count, **options):
    return Store("sounding", "--store-bytes", int((entry_count + 0.5) * ENTRY_BYTES), 60, **options)


def put_entry(store, caller="", byte_count=ENTRY_BYTES, **options):
    """Store a new random key as its own value, and return it."""
    key = secrets.token_bytes(16)
    store.put(key, key, byte_count, caller, **options)
    return key


def check_present(store, keys):
    return [store.get(key) == key for key in keys]


def test_put_in_a_full_store_evicts_only_evictable_entries():
    store = create_store(3)
    keys = [put_entry(store) for _ in range(3)]
    with pytest.raises(OverloadedError, match="no capacity"):
        put_entry(store)
    store.mark_evictable(keys[2])
    store.mark_evictable(keys[1])
    with pytest.raises(OverloadedError):
        put_entry(store, byte_count=10 * ENTRY_BYTES)
    assert store.get_usage()[0] == 3
    put_entry(store)
    assert check_present(store, keys) == [True, True, False]


def test_put_evicts_from_the_caller_that_holds_more():
    store = create_store(6)
    first_keys = [put_entry(store, "first") for _ in range(6)]
    second_keys = [put_entry(store, "second") for _ in range(3)]
    for caller in ("first", "second"):
        with pytest.raises(OverloadedError):
            put_entry(store, caller)
    assert check_present(store, first_keys + second_keys) == [False] * 3 + [True] * 6


def test_put_with_self_eviction_evicts_the_largest_callers_oldest_entry():
    store = create_store(4, allow_replacement=True, allow_self_eviction=True)
    other = put_entry(store, "other")
    busy = put_entry(store, "many")
    for _ in range(20):
        put_entry(store, "many")
        store.put(busy, busy, ENTRY_BYTES, "many")
    assert check_present(store, [other, busy]) == [True, True]
    assert store.get_usage()[0] == 4


def test_put_rejects_a_callers_new_entry_until_its_own_are_idle():
    now = [0.0]
    store = create_store(2, allow_replacement=True, idle_age_s=30, clock=lambda: now[0])
    idle = put_entry(store)
    live = put_entry(store)
    with pytest.raises(CapacityError):
        put_entry(store)
    now[0] = 31
    store.put(live, live, ENTRY_BYTES, "")
    new = put_entry(store)
    assert check_present(store, [idle, live, new]) == [False, True, True]


def test_put_keeps_an_entry_whose_growth_is_rejected():
    store = create_store(2, allow_replacement=True, idle_age_s=30)
    keys = [put_entry(store), put_entry(store)]
    with pytest.raises(CapacityError):
        store.put(keys[0], b"larger", 2 * ENTRY_BYTES, "")
    assert check_present(store, keys) == [True, True]


def test_get_returns_none_after_max_age():
    now = [0.0]
    store = create_store(3, clock=lambda: now[0])
    key = put_entry(store)
    now[0] = 59
    assert store.get(key)
    now[0] = 61
    assert not store.get(key)
    assert store.get_usage() == (0, 0)


def test_put_evicts_entries_stored_as_evictable():
    store = create_store(2)
    kept = put_entry(store)
    *_, latest = (put_entry(store, is_evictable=True) for _ in range(10))
    assert check_present(store, [kept, latest]) == [True, True]


def test_check_fits_rejects_an_oversized_batch_at_its_first_chunk():
    store = create_store(10)
    store.check_fits(ENTRY_BYTES, 64, 640)
    with pytest.raises(ValueError, match=r"about 6\d\d samples.*700.*--store-bytes"):
        store.check_fits(ENTRY_BYTES, 64, 700)


def test_get_waits_for_a_pending_key_and_put_rejects_invalid_keys():
    store = create_store(3)
    key = bytes(range(16))
    Timer(0.02, store.put, (key, "value", ENTRY_BYTES, "")).start()
    assert store.get(key, is_pending=True) == "value"
    for invalid_key in (key, b"short"):
        with pytest.raises(ValueError, match="16 new, random bytes"):
            store.put(invalid_key, "value", ENTRY_BYTES, "")
