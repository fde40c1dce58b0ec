"""A service's current problems, which the dashboard shows with their start times."""

import time
from dataclasses import dataclass
from typing import Any

from grpc import StatusCode

_FAILURE_DESCRIPTIONS = {
    StatusCode.RESOURCE_EXHAUSTED: "are being rejected at a limit",
    StatusCode.DEADLINE_EXCEEDED: "are exceeding their deadline",
    StatusCode.FAILED_PRECONDITION: "are failing, as UE and BS differ in codec, weights or cell",
    StatusCode.INTERNAL: "are failing inside the service: see its log",
}
"""Other codes are the caller's errors, or are covered by a more specific problem."""
_EXPIRY_AFTER_RECOVERY_S = 5
_EXPIRY_WITHOUT_RECOVERY_S = 60


@dataclass
class _Problem:
    """A message, and the Unix times at which its cause was first and last seen."""

    message: str
    first_time: float
    last_time: float


class Health:
    """A thread-safe record of conditions that are set explicitly, and of recent failed calls."""

    def __init__(self) -> None:
        self._conditions: dict[str, _Problem] = {}
        self._failures: dict[tuple[str, StatusCode], _Problem] = {}
        self._last_success_times: dict[str, float] = {}

    def set_condition(self, subject: str, message: str | None) -> None:
        """Set the problem of `subject`, which lasts until a `message` of None clears it."""
        if message is None:
            self._conditions.pop(subject, None)
        else:
            now = time.time()
            problem = _Problem(message=message, first_time=now, last_time=now)
            self._conditions.setdefault(subject, problem).message = message

    def record_call(self, method: str, code: StatusCode) -> None:
        """Record a call's outcome. Repeated failures keep the time of the first."""
        now = time.time()
        if code is StatusCode.OK:
            self._last_success_times[method] = now
        elif code in _FAILURE_DESCRIPTIONS:
            first_time = now
            previous = self._failures.get((method, code))
            if previous and self._is_current(method, previous, now):
                first_time = previous.first_time
            self._failures[method, code] = _Problem(
                message=f"{method} calls {_FAILURE_DESCRIPTIONS[code]}",
                first_time=first_time,
                last_time=now,
            )

    def list_problems(self) -> list[dict[str, Any]]:
        """Return the current problems, as `/panel.json` lists them."""
        now = time.time()
        problems = list(self._conditions.copy().values())
        for (method, _), failure in self._failures.copy().items():
            if self._is_current(method, failure, now):
                problems.append(failure)
        return [{"text": problem.message, "since": problem.first_time} for problem in problems]

    def _is_current(self, method: str, failure: _Problem, now: float) -> bool:
        has_recovered = self._last_success_times.get(method, 0) > failure.last_time
        expiry_s = _EXPIRY_AFTER_RECOVERY_S if has_recovered else _EXPIRY_WITHOUT_RECOVERY_S
        return now - failure.last_time < expiry_s
