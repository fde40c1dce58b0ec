"""Applying `csilink train --set NAME=VALUE` to the dataclasses that configure a run."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, get_args, get_type_hints

from csilink.errors import InvalidInputError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

type Overrides = Mapping[str, object]


def apply_overrides[T: DataclassInstance](record: T, overrides: Overrides) -> T:
    """Return a copy of `record` with those of `overrides` that name one of its fields."""
    types = get_type_hints(type(record))
    changes = {name: value for name, value in overrides.items() if name in types}
    for name, value in changes.items():
        allowed = get_args(types[name]) or (types[name],)
        if type(value) not in allowed and not (type(value) is int and float in allowed):
            raise InvalidInputError(f"{name} must be of type {allowed[0].__name__}, got {value!r}")
    return replace(record, **changes)


def reject_unknown_overrides(
    overrides: Overrides, *records: DataclassInstance, further_names: Sequence[str] = ()
) -> None:
    """Raise `InvalidInputError` for a name that is no field of `records`, nor a further name."""
    valid_names = [field.name for record in records for field in fields(record)]
    valid_names += further_names
    for name in overrides:
        if name not in valid_names:
            raise InvalidInputError(
                f"an option must be one of {', '.join(valid_names)}, got {name!r}"
            )
