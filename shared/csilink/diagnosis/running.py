"""Input validation for channels that arrive in many calls. See docs/check.md."""

import warnings
from threading import Lock

from csilink.arrays import Complex
from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.diagnosis.links import WINDOW_SAMPLES, Diagnosis, diagnose, validate_samples
from csilink.diagnosis.screening import ValidatedRange, compute_call_statistics
from csilink.diagnosis.tdd import TddDetector
from csilink.errors import CsilinkWarning

_INITIAL_GAPS = (0, 0, 0, 256, 1024, 4096, 16_384)
"""The samples that are skipped after the first validation, after the second, and so on."""
_FINAL_GAP = 32_768 - WINDOW_SAMPLES
_MAX_GAP_CALLS = 2048
"""A gap also ends after this many calls, which bounds the wait of a caller of single samples."""
_MIN_RELATIVE_EVIDENCE = 0.25


class CheckWarning(CsilinkWarning):
    """The channels are suspicious, but may be what the user intends."""


class RunningCheck:
    """Validates one codec's input at fixed sample counts. It is thread-safe.

    The first call is validated as a file is. Each later validation covers a window of the latest
    samples, and the gap between windows grows to a fixed maximum. A validation that raises does
    not advance the schedule, so the same input is rejected again.

    A large call may hold another data set. So it is validated as a file is too, if its statistics
    differ from those of the large calls that were.
    """

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._lock = Lock()
        self._tdd_detector = TddDetector(cell)
        self._is_first_call = True
        self._gaps = iter(_INITIAL_GAPS)
        self._remaining_gap = 0
        self._remaining_calls = 0
        self._window: Dataset | None = None
        self._validated_range = ValidatedRange()

    def validate_call(self, h_dl: Complex, h_ul: Complex | None, *, check: bool) -> bool:
        """Validate one call if it is due, and return whether its uplink is a copy (TDD).

        Args:
            h_dl: `[sample, subband, ue_antenna, bs_antenna]`.
            h_ul: The same axes, or None.
            check: If False, the call is only labelled, and its samples are not counted.

        Raises:
            InvalidInputError: For a certain input error. A likely one issues a `CheckWarning`.
        """
        with self._lock:
            if check:
                self._validate_if_due(h_dl, h_ul)
            return h_ul is not None and self._tdd_detector.detect_tdd(h_dl, h_ul)

    def _validate_if_due(self, h_dl: Complex, h_ul: Complex | None) -> None:
        if len(h_dl) >= WINDOW_SAMPLES:
            statistics = compute_call_statistics(h_dl, h_ul, self._cell)
            if not self._validated_range.contains(statistics):
                diagnosis = self._validate_whole_call(Dataset(h_dl, h_ul, self._cell))
                self._validated_range.add(statistics, diagnosis)
                return
        if self._is_first_call:
            self._validate_whole_call(Dataset(h_dl, h_ul, self._cell))
        elif len(h_dl) > self._remaining_gap or not self._remaining_calls:
            self._validate_window(Dataset(h_dl, h_ul, self._cell))
        else:
            self._remaining_gap -= len(h_dl)
            self._remaining_calls -= 1

    def _validate_whole_call(self, call: Dataset) -> Diagnosis:
        diagnosis = diagnose(call)
        _report_diagnosis(diagnosis)
        self._is_first_call = False
        if len(call) >= WINDOW_SAMPLES:
            self._start_gap()
        else:
            self._extend_window(call)
        return diagnosis

    def _validate_window(self, call: Dataset) -> None:
        self._remaining_gap = 0
        window = self._extend_window(call)
        if len(window) < WINDOW_SAMPLES:
            return
        diagnosis, finding = validate_samples(window.select_valid())
        if finding and len(call) < WINDOW_SAMPLES:
            call_evidence = finding.evidence[len(finding.evidence) - len(call.select_valid()) :]
            threshold = _MIN_RELATIVE_EVIDENCE * finding.evidence.mean() * len(call_evidence)
            if call_evidence.sum() <= threshold:
                # The finding concerns earlier calls, so a new window starts with this one.
                self._window = window[-len(call) :]
                return
        _report_diagnosis(diagnosis)
        self._start_gap()

    def _extend_window(self, call: Dataset) -> Dataset:
        """Append a copy of `call` to the window. A change of shape discards the earlier samples."""
        chunks = [call[-WINDOW_SAMPLES:]]
        if self._window and _get_sample_shapes(self._window) == _get_sample_shapes(call):
            chunks.insert(0, self._window)
        self._window = Dataset.concatenate(chunks)[-WINDOW_SAMPLES:]
        return self._window

    def _start_gap(self) -> None:
        self._window = None
        self._remaining_gap = next(self._gaps, _FINAL_GAP)
        self._remaining_calls = _MAX_GAP_CALLS


def _get_sample_shapes(data: Dataset) -> list[tuple[int, ...]]:
    return [h.shape[1:] for h in (data.h_dl, data.h_ul) if h is not None]


def _report_diagnosis(diagnosis: Diagnosis) -> None:
    diagnosis.raise_if_invalid()
    if diagnosis.warning:
        warnings.warn(diagnosis.warning, CheckWarning, stacklevel=2)
