"""Exception and warning classes. `csilink.v1.status` maps each exception to a gRPC status code."""


class CsilinkError(Exception):
    """The base class of csilink's errors, whose message tells the user what to change."""


class InvalidInputError(CsilinkError, ValueError):
    """An array, file, cell, codec name or option is invalid."""


class MissingSoundingError(CsilinkError):
    """The BS holds no sounding for this report."""


class MismatchError(CsilinkError):
    """The UE and the BS use different weights, settings or cells."""


class OverloadedError(CsilinkError):
    """A service is at one of its limits; the same call may succeed later."""


class CapacityError(OverloadedError):
    """A service's memory for streams is full. It stays so until a stream is closed or idle."""


class UnavailableError(CsilinkError):
    """A service cannot be reached."""


class DeadlineError(CsilinkError, TimeoutError):
    """A call exceeded its deadline."""


class CsilinkWarning(UserWarning):
    """The base class of csilink's warnings. Commands print each as one line."""
