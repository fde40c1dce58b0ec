"""Input validation of a data set: which samples are checked, and the order of the checks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from csilink.arrays import Complex, Ints, normalise_gain
from csilink.channel.dataset import Dataset
from csilink.channel.port_phases import remove_port_phases
from csilink.diagnosis.array import check_array
from csilink.diagnosis.covariance import MIN_DIRECTIONAL_FIT, get_grid
from csilink.diagnosis.frequency import check_frequency_axis
from csilink.diagnosis.integer_formats import check_integer_format
from csilink.diagnosis.link_correlation import LinkCorrelation, LinkStatistics
from csilink.diagnosis.port_faults import check_ports
from csilink.diagnosis.reciprocity import check_reciprocity
from csilink.diagnosis.significance import (
    MIN_ERROR_SAMPLES,
    MIN_WARNING_SAMPLES,
    Finding,
    compute_sample_weights,
    find_repeats,
)
from csilink.diagnosis.tdd import TddDetector
from csilink.diagnosis.value_checks import check_polar_form, check_values
from csilink.errors import InvalidInputError

if TYPE_CHECKING:
    from csilink.channel.recording import Recording

WINDOW_SAMPLES = 64
"""The consecutive samples that are validated together."""
_EXCERPT_SAMPLES = 256
_EXCERPT_CHUNK_SAMPLES = 32
_DEFAULT_WINDOWS = 8
_MAX_WINDOWS = 64
_SAMPLES_PER_WINDOW = 8192
_MIN_EVIDENCE_OF_FEW_USERS = 0.2
_MIN_EVIDENCE_OF_FEW_SAMPLES = 0.5


@dataclass(frozen=True)
class Diagnosis:
    """The result of input validation.

    Attributes:
        match: The mean correlation between the links' angular power spectra; None without uplink.
        chance: The same between each downlink and other users' uplinks.
        tdd: Whether the uplink is a copy of the downlink.
        conclusive: Whether there were enough distinct samples with directions.
        cause: The input error for which the data is rejected.
        warning: What is suspicious, but may be what the user intends.
    """

    match: float | None = None
    chance: float | None = None
    tdd: bool = False
    conclusive: bool = False
    cause: str | None = None
    warning: str | None = None

    def raise_if_invalid(self) -> None:
        """Raise `InvalidInputError` if there is a `cause`."""
        if self.cause:
            raise InvalidInputError(
                f"{self.cause}. If the channels are as you intend, turn input validation off with "
                "--no-check, or check=False"
            )


def diagnose(data: Dataset | Recording) -> Diagnosis:
    """Validate an excerpt of all of `data`, and then windows, for an error in only a part of it."""
    excerpt = data if isinstance(data, Dataset) else _read_excerpt(data)
    step_count = 1 if isinstance(data, Dataset) or not data.over_time else data.steps
    result, _ = validate_samples(excerpt[_select_excerpt(len(excerpt))].select_valid())
    for step, chunk in _iterate_windows(len(data), step_count):
        if result.cause:
            break
        window = (
            data[chunk] if isinstance(data, Dataset) else data.select_step(step).read_range(chunk)
        )
        window_result, _ = validate_samples(window.select_valid())
        location = f"in samples {chunk.start} to {chunk.stop - 1}"
        if step_count > 1:
            location += f" of time step {step}"
        result = replace(result, tdd=result.tdd or window_result.tdd)
        if window_result.cause:
            cause = f"{location}, {window_result.cause}"
            result = replace(result, cause=cause, warning=None, conclusive=True)
        elif window_result.warning and window_result.conclusive and not result.warning:
            result = replace(result, warning=f"{location}, {window_result.warning}")
    return result


def validate_samples(data: Dataset) -> tuple[Diagnosis, Finding | None]:
    """Run all checks on a few valid samples. The finding is the error, or the first warning."""
    if not len(data) or data.cell.ports < 2:
        return Diagnosis(), None
    validator = _Validator(data)
    findings = []
    is_conclusive = validator.is_conclusive
    for finding in filter(None, validator.run_checks()):
        if validator.is_reportable(finding):
            findings.append(finding)
        else:
            is_conclusive = False
        if finding.is_error:
            break
    primary = max(findings, key=lambda finding: finding.is_error, default=None)
    links = validator.links
    diagnosis = Diagnosis(
        match=links.mean_match if links else None,
        chance=links.chance_match if links else None,
        tdd=validator.is_tdd,
    )
    # An earlier warning may be the reason for an error, so the cause includes it.
    message = ". Also, ".join(finding.message for finding in findings) or None
    if primary and primary.is_error:
        return replace(diagnosis, conclusive=True, cause=message), primary
    return replace(diagnosis, conclusive=is_conclusive, warning=message), primary


def _read_excerpt(recording: Recording) -> Dataset:
    """Read samples from all over a recording; for few users, from several of its time steps."""
    if not recording.over_time:
        return recording.read_excerpt(_EXCERPT_SAMPLES)
    step_count = min(recording.steps, -(-WINDOW_SAMPLES // len(recording)))
    steps = np.linspace(0, recording.steps - 1, step_count).round().astype(int)
    excerpts = [recording.select_step(step).read_excerpt(_EXCERPT_SAMPLES) for step in steps]
    return Dataset.concatenate(excerpts)


def _select_excerpt(sample_count: int) -> Ints:
    """Return the indices of evenly spaced chunks of consecutive samples."""
    if sample_count <= _EXCERPT_SAMPLES:
        return np.arange(sample_count)
    chunk_count = _EXCERPT_SAMPLES // _EXCERPT_CHUNK_SAMPLES
    starts = np.linspace(0, sample_count - _EXCERPT_CHUNK_SAMPLES, chunk_count).astype(int)
    indices: Ints = (starts[:, None] + np.arange(_EXCERPT_CHUNK_SAMPLES)).ravel()
    return indices


def _iterate_windows(sample_count: int, step_count: int) -> Iterator[tuple[int, slice]]:
    """Yield (time step, samples), from the start of the first step to the end of the last."""
    size = min(WINDOW_SAMPLES, sample_count)
    available_count = max(sample_count // WINDOW_SAMPLES, step_count)
    target_count = max(_DEFAULT_WINDOWS, sample_count // _SAMPLES_PER_WINDOW + 2)
    window_count = min(available_count, target_count, _MAX_WINDOWS)
    if window_count < 2:  # The excerpt has covered everything.
        return
    for fraction in np.linspace(0, 1, window_count):
        start = round(fraction * (sample_count - size))
        yield round(fraction * (step_count - 1)), slice(start, start + size)


class _Validator:
    """Holds the statistics of some samples, which the checks share."""

    def __init__(self, data: Dataset) -> None:
        self._cell = data.cell.calibrated
        self._has_port_phases = bool(data.cell.port_phase_deg)
        self._grid = get_grid(self._cell)

        def compute_statistics(h: Complex) -> LinkStatistics:
            return LinkStatistics(remove_port_phases(normalise_gain(h), data.cell), self._grid)

        self._downlink = compute_statistics(data.h_dl)
        is_repeat = find_repeats(self._downlink.h)
        self._weights = compute_sample_weights(is_repeat)
        self._inputs = [("downlink", data.h_dl, self._downlink)]
        self.links: LinkCorrelation | None = None
        self.is_tdd = False
        if data.h_ul is not None:
            uplink = compute_statistics(data.h_ul)
            self._inputs.append(("uplink", data.h_ul, uplink))
            self.links = LinkCorrelation(self._downlink, uplink, is_repeat, self._cell)
            self.is_tdd = TddDetector(data.cell).detect_tdd(data.h_dl, data.h_ul)

    @property
    def is_conclusive(self) -> bool:
        """Whether there are enough distinct samples, and they have directions."""
        if self.links and not self.links.uplink_has_directions:
            return False
        weights = self.links.location_weights if self.links else self._weights
        fit = self._grid.compute_plane_wave_fit(self._downlink.covariance[:_EXCERPT_CHUNK_SAMPLES])
        return bool(weights.sum() >= MIN_ERROR_SAMPLES and fit.mean() > MIN_DIRECTIONAL_FIT)

    def is_reportable(self, finding: Finding) -> bool:
        """Return False for a warning that a few users may cause by chance."""
        distinct_count = self._weights.sum()
        # The samples of a moving user drift apart, but they are not independent.
        is_trajectory = (
            self._downlink.geometry_count < MIN_WARNING_SAMPLES
            and distinct_count < len(self._weights) / 2
        )
        if finding.is_error or (distinct_count >= MIN_ERROR_SAMPLES and not is_trajectory):
            return True
        if len(self._weights) < MIN_ERROR_SAMPLES:
            return bool(finding.evidence.mean() > _MIN_EVIDENCE_OF_FEW_SAMPLES)
        return bool(finding.evidence.mean() > _MIN_EVIDENCE_OF_FEW_USERS)

    def run_checks(self) -> Iterator[Finding | None]:
        """Yield each check's result. A check assumes that the earlier ones found no error."""
        is_capture_valid = True
        for link_name, h, statistics in self._inputs:
            finding = (
                check_polar_form(h, link_name)
                or check_integer_format(h, link_name)
                or check_values(h, link_name, self._weights)
                or check_ports(h, statistics.covariance, link_name, self._weights, self._cell)
            )
            if finding:
                is_capture_valid = False
                if finding.is_error:  # An offset on both links looks like a copy.
                    self.is_tdd = False
            yield finding
        for finding in self._run_model_checks(is_capture_valid):
            # A fault in the capture would explain any later warning.
            if is_capture_valid or (finding and finding.is_error):
                yield finding

    def _run_model_checks(self, is_capture_valid: bool) -> Iterator[Finding | None]:
        """Yield the results of the checks against the cell's band and array, and between links."""
        for link_name, _, statistics in self._inputs:
            yield check_frequency_axis(statistics.h, link_name, self._weights, self._cell)
        array_finding = check_array(self._downlink.covariance, self._weights, self._cell)
        yield array_finding
        if self.links and not self.is_tdd:
            yield check_reciprocity(
                self.links,
                is_array_valid=is_capture_valid and array_finding is None,
                has_port_phases=self._has_port_phases,
            )
