"""The state that each endpoint keeps for a stream's users, and the rules that keep both equal.

The UE numbers each user's reports consecutively, from a random start. The BS decodes a differential
report only if it has decoded that user's previous number. So it never builds on a state that the UE
does not share, even after a restart of either endpoint or behind a proxy with several replicas.

Both endpoints remove a user's state when a report begins, and store the next one only when it has
succeeded. After a failure or a concurrent call, only an independent report can therefore follow.
"""

import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from csilink.arrays import Bytes, Complex, Ints, Mask
from csilink.channel.checks import Status, merge_status
from csilink.codecs.pipeline.history import ChannelHistory
from csilink.codecs.results import CodecInfo, Decoded, Report, StreamCall
from csilink.codecs.scheme import State
from csilink.phy.prediction import HISTORY_LENGTH

_INITIAL_NUMBER_BITS = 48
"""A double holds such a sequence number exactly, as MATLAB and JSON need."""
_LATE_WINDOW = 2**24
"""A sequence number up to this far below the last is a late report's. Any other is a new UE's."""
_USER_OVERHEAD_BYTES = 1024
_ARRAY_OVERHEAD_BYTES = 192
"""The Python objects around a user's record, and around each array of its state."""


class Session[User](ABC):
    """One endpoint's record for each user of a stream.

    It holds arrays and no scheme, so that a service knows its whole size.

    Args:
        initial_state: The scheme's state for one user before the first report.
    """

    def __init__(self, info: CodecInfo, initial_state: State) -> None:
        self.info = info
        self._initial_state = initial_state
        self._users: dict[int, User] = {}
        self._lock = Lock()
        self._state_bytes = sum(
            values.nbytes + _ARRAY_OVERHEAD_BYTES for values in initial_state.values()
        )

    def count_users(self, joining_ids: Iterable[int] = ()) -> int:
        """Return the number of users, once `joining_ids` have joined."""
        with self._lock:
            return len(self._users) + sum(user_id not in self._users for user_id in joining_ids)

    def add_users(self, user_ids: Iterable[int]) -> list[User]:
        """Return these users' records. An unknown id joins."""
        users = []
        with self._lock:
            for user_id in user_ids:
                if user_id not in self._users:
                    self._users[user_id] = self._create_user()
                users.append(self._users[user_id])
        return users

    def release_users(self, user_ids: Iterable[int]) -> None:
        """Free these users' state. Unknown ids are ignored."""
        with self._lock:
            for user_id in user_ids:
                self._users.pop(user_id, None)
            # A dict keeps its largest table, which would be memory that no user accounts for.
            if sys.getsizeof(self._users) > _USER_OVERHEAD_BYTES * (len(self._users) + 1) // 2:
                self._users = dict(self._users.items())

    @abstractmethod
    def _create_user(self) -> User: ...

    def _stack_states(self, states: Sequence[State | None]) -> State:
        """Join one-row states into a chunk's state. None stands for the initial state."""
        rows = [self._initial_state if state is None else state for state in states]
        return {name: np.concatenate([row[name] for row in rows]) for name in self._initial_state}

    def _copy_row(self, state: State, index: int) -> State:
        return {name: state[name][index : index + 1].copy() for name in self._initial_state}


@dataclass(slots=True)
class _UeUser:
    """The UE's record of one user.

    Attributes:
        state: The state that the BS shares, or None if the next report must be independent.
        previous_state: While a report is in flight, the state that a rollback restores.
        next_state: While a report is in flight, the state that an ACK commits.
        cqi: That of the last report that the BS received.
    """

    sequence_number: int
    report_count: int = 0
    state: State | None = None
    previous_state: State | None = None
    next_state: State | None = None
    cqi: int = 0
    history: ChannelHistory = field(default_factory=ChannelHistory)


@dataclass(frozen=True, kw_only=True)
class ReportNumbers:
    """The fields of a `Report` that a session assigns, each `[sample]`."""

    sequence_number: Ints
    report_count: Ints


class UeSession(Session[_UeUser]):
    """The UE's side of a stream, which reports the channel predicted `ahead` periods on."""

    def __init__(self, info: CodecInfo, initial_state: State, ahead: int) -> None:
        super().__init__(info, initial_state)
        self.ahead = ahead
        self._period = 0
        self._joining_number = secrets.randbits(_INITIAL_NUMBER_BITS)

    def compute_user_bytes(self, channel_bytes: int) -> int:
        """Return the peak memory of one user, whose channel takes `channel_bytes`."""
        history_bytes = HISTORY_LENGTH * channel_bytes if self.ahead else 0
        return _USER_OVERHEAD_BYTES + 2 * self._state_bytes + history_bytes

    def start_period(self, period: int | None = None) -> int:
        """Begin a call, and return its period: `period`, or else the one after the last call's."""
        with self._lock:
            # A user who is released and joins again then starts above all of its earlier numbers.
            self._joining_number += 1
            self._period = period or self._period + 1
            return self._period

    def predict_channels(self, h: Complex, status: Bytes, call: StreamCall) -> Complex:
        """Add `h` to the users' histories, and return their predicted channels."""
        users = self.add_users(call.user_ids.tolist())
        predicted = h.copy()
        for index, user in enumerate(users):
            if status[index]:
                user.history.clear()
            else:
                user.history.append(h[index], call.period)
                predicted[index] = user.history.predict_channel(self.ahead, self.info)
        return predicted

    def get_last_cqi(self, call: StreamCall) -> Ints:
        """Return the CQI of each user's last report that the BS received, or 0."""
        return np.array([user.cqi for user in self.add_users(call.user_ids.tolist())])

    def begin_reports(self, call: StreamCall) -> tuple[ReportNumbers, State]:
        """Return the reports' numbers, and the state to encode them against."""
        users = self.add_users(call.user_ids.tolist())
        with self._lock:
            for index, user in enumerate(users):
                must_restart = call.restart is not None and call.restart[index]
                user.previous_state = None if must_restart else user.state
                user.state = user.next_state = None
                user.sequence_number += 1
                user.report_count += 1
            numbers = ReportNumbers(
                sequence_number=np.array([user.sequence_number for user in users]),
                report_count=np.array([user.report_count for user in users]),
            )
            return numbers, self._stack_states([user.previous_state for user in users])

    def stage_state(self, report: Report, next_state: State) -> None:
        """Keep the state that follows from `report` until it is acknowledged."""
        with self._lock:
            for index, user in self._find_reporting_users(report):
                user.next_state = self._copy_row(next_state, index)

    def commit_reports(self, report: Report) -> None:
        """Advance the users whose `report.status` is OK. The others' next report is independent."""
        with self._lock:
            for index, user in self._find_reporting_users(report):
                if not report.status[index]:
                    user.state = user.next_state
                    user.cqi = 0 if report.cqi is None else int(report.cqi[index])
                user.previous_state = user.next_state = None

    def rollback_reports(self, report: Report) -> None:
        """Undo a call that the BS rejected unread, so that its retry is the same period."""
        with self._lock:
            self._period -= 1
            for _, user in self._find_reporting_users(report):
                user.sequence_number -= 1
                user.report_count -= 1
                user.state = user.previous_state
                user.previous_state = user.next_state = None

    def _create_user(self) -> _UeUser:
        return _UeUser(self._joining_number)

    def _find_reporting_users(self, report: Report) -> Iterable[tuple[int, _UeUser]]:
        """Yield the index and the record of each user for whom `report` is still the latest."""
        for index, (user_id, number) in enumerate(_list_ids_and_numbers(report)):
            user = self._users.get(user_id)
            if user and user.sequence_number == number:
                yield index, user


@dataclass(slots=True)
class _BsUser:
    """The BS's record of one user.

    Attributes:
        state: The state after `sequence_number`, or None if that report was not decoded.
        precoder: The last one that was decoded, `[subband, bs_antenna, layer]`.
    """

    sequence_number: int = -_LATE_WINDOW
    state: State | None = None
    precoder: Complex | None = None

    def is_late(self, sequence_number: int) -> bool:
        """Return whether a report is a repetition, or older than the last one."""
        return 0 <= self.sequence_number - sequence_number < _LATE_WINDOW


class BsSession(Session[_BsUser]):
    """The BS's side of a stream."""

    def compute_user_bytes(self) -> int:
        """Return the memory of one user."""
        cell = self.info.cell
        value_count = cell.subbands * cell.ports * self.info.layers
        precoder_bytes = value_count * np.dtype(np.complex64).itemsize
        return _USER_OVERHEAD_BYTES + self._state_bytes + precoder_bytes

    def begin_reports(
        self, report: Report, status: Bytes, is_independent: Mask
    ) -> tuple[Bytes, State]:
        """Return `status` with the undecodable reports marked lost, and the state to decode on."""
        with self._lock:
            result = self.find_states(report, status, is_independent)
            for user_id, number in _list_ids_and_numbers(report):
                user = self._users.setdefault(user_id, self._create_user())
                if not user.is_late(number):
                    user.sequence_number = number
                    user.state = None
        return result

    def find_states(
        self, report: Report, status: Bytes, is_independent: Mask
    ) -> tuple[Bytes, State]:
        """Return what `begin_reports` would, and change nothing."""
        loss_status = np.full(len(status), Status.REPORT_LOST, np.uint8)
        states: list[State | None] = []
        for index, (user_id, number) in enumerate(_list_ids_and_numbers(report)):
            user = self._users.get(user_id) or self._create_user()
            state = user.state if number == user.sequence_number + 1 else None
            states.append(state)
            if state is not None or (is_independent[index] and not user.is_late(number)):
                loss_status[index] = Status.OK
        return merge_status(status, loss_status), self._stack_states(states)

    def commit_reports(self, report: Report, decoded: Decoded, next_state: State) -> None:
        """Store the decoded reports' state, and give each lost report its user's last precoder."""
        with self._lock:
            for index, (user_id, number) in enumerate(_list_ids_and_numbers(report)):
                user = self._users.get(user_id)
                status = decoded.status[index]
                if user is None:
                    continue
                if status == Status.OK and user.sequence_number == number:
                    user.state = self._copy_row(next_state, index)
                    user.precoder = decoded.precoder[index].copy()
                elif status == Status.REPORT_LOST and user.precoder is not None:
                    decoded.precoder[index] = user.precoder

    def _create_user(self) -> _BsUser:
        return _BsUser()


def _list_ids_and_numbers(report: Report) -> Iterable[tuple[int, int]]:
    assert report.user_ids is not None
    assert report.sequence_number is not None
    return zip(report.user_ids.tolist(), report.sequence_number.tolist(), strict=True)
