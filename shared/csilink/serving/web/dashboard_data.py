"""The content of `/panel.json`, which the dashboard of either service polls."""

from typing import Any

from prometheus_client import Counter

from csilink.serving.service import Service

_FULL_FRACTION = 0.9


def collect_dashboard_data(service: Service[Any], layer: int) -> dict[str, Any]:
    """Return a service's problems, stores, counters and call statistics.

    Args:
        layer: The layer, counted from 1, whose SGCS curves the UE includes.
    """
    # Both of these update the problems, so they run first.
    call_stats = service.summarise_call_stats(layer)
    stores = _check_stores(service)
    sample_series = _list_series(service.metrics.samples)
    return {
        "role": service.role,
        "problems": service.health.list_problems(),
        "stores": stores,
        "calls": _list_series(service.metrics.calls),
        "flagged": [series for series in sample_series if series["status"] != "ok"],
        "runs": call_stats,
    }


def _check_stores(service: Service[Any]) -> list[dict[str, Any]]:
    """Return each store's usage, and set a health condition for each that is nearly full."""
    usages = []
    for name, store in service.metrics.stores.items():
        usage = store.get_usage()
        is_full = usage.used_bytes >= _FULL_FRACTION * store.max_bytes
        usages.append(
            {
                "entries": name,
                "held": usage.entry_count,
                "used": usage.used_bytes,
                "limit": store.max_bytes,
                "full": is_full,
            }
        )
        problem = f"The store of {name} is full, so older ones are evicted or new ones rejected"
        service.health.set_condition(name, problem if is_full else None)
    return usages


def _list_series(counter: Counter) -> list[dict[str, Any]]:
    """Return the labels and the value of each of a counter's series."""
    return [
        {**sample.labels, "value": sample.value}
        for family in counter.collect()
        for sample in family.samples
        if sample.name.endswith("total")
    ]
