"""TDD detection: whether the uplink is a copy of the downlink.

A copy keeps the phases between the downlink's paths, whatever its own timing, common phase and
noise. In FDD those phases are independent between the links, although a direct path may be shared.
"""

import numpy as np

from csilink.arrays import Complex
from csilink.channel.cell import Cell
from csilink.jit import kernel

TDD_NOTE = (
    "TDD: the uplink is a copy of the downlink, so these are not FDD scores. For TDD, give the "
    'cell "carrier_ratio": 1.'
)
_PROOF_LOG_ODDS = 10.0
_MAX_SAMPLES = 96
_SMALL_CALL_SAMPLES = 8
_LARGE_CALL_SAMPLES = 64
_MAX_BEAMS = 4
_MAX_MISMATCH_GROWTH = 3
_NEUTRAL_DEVIATION = 0.4
"""The deviation of the secondary paths' gain from 1 that favours neither TDD nor FDD."""


class TddDetector:
    """Labels calls by a sequential test on their samples' log odds. It is not thread-safe.

    A few noisy samples cannot prove a copy, so consecutive small calls pool their evidence until
    one contradicts it or fits far worse. The repeats of one channel have the same path phases, and
    count once.
    """

    def __init__(self, cell: Cell) -> None:
        self._element_count = cell.rows * cell.columns
        self._column_stride = cell.rows if cell.columns > 1 else 1
        self._log_odds = 0.0
        self._mismatch = 0.0
        self._counted_channels: list[Complex] = []

    def detect_tdd(self, h_dl: Complex, h_ul: Complex) -> bool:
        """Return whether the uplink of this call is a copy of its downlink."""
        count = len(h_dl)
        if count >= _SMALL_CALL_SAMPLES:
            self._reset_evidence()
        # A short command on FDD data then needs no Numba, which is slow to import.
        if count >= _LARGE_CALL_SAMPLES and _is_clearly_fdd(h_dl, h_ul, self._column_stride):
            return False
        # The effort is in proportion to the codec's own time for the call.
        max_entries = 256 if count < _LARGE_CALL_SAMPLES else 2048
        min_coherence = 0.75 if count < _SMALL_CALL_SAMPLES else 0.0
        min_log_odds = -min(0.5 + count / 32, _PROOF_LOG_ODDS)
        call_log_odds = 0.0
        for index in range(0, count, 1 + count // _MAX_SAMPLES):
            log_odds, mismatch = _compare_links(
                h_dl[index], h_ul[index], self._element_count, max_entries, min_coherence
            )
            if index == 0 and mismatch > _MAX_MISMATCH_GROWTH * self._mismatch:
                self._reset_evidence()
            self._mismatch = mismatch
            call_log_odds += log_odds
            if log_odds < 0 or (log_odds > 0 and self._register_channel(h_dl[index])):
                self._log_odds = min(self._log_odds + log_odds, _PROOF_LOG_ODDS)
            if call_log_odds < min_log_odds or self._log_odds == _PROOF_LOG_ODDS:
                break
        is_tdd = call_log_odds >= 0 and self._log_odds == _PROOF_LOG_ODDS
        if count >= _SMALL_CALL_SAMPLES or call_log_odds < 0:
            self._reset_evidence()
        return is_tdd

    def _register_channel(self, h: Complex) -> bool:
        """Return False if `h`, `[subband, ue_antenna, bs_antenna]`, repeats a counted channel."""
        vector = h[len(h) // 2, 0].astype(np.complex128)
        with np.errstate(invalid="ignore"):  # The subband may be invalid.
            vector /= np.linalg.norm(vector)
        if any(abs(np.vdot(vector, other)) ** 2 > 0.5 for other in self._counted_channels):
            return False
        self._counted_channels = [*self._counted_channels[-_MAX_SAMPLES:], vector]
        return True

    def _reset_evidence(self) -> None:
        self._log_odds = 0.0
        self._counted_channels = []


@np.errstate(all="ignore")
def _is_clearly_fdd(h_dl: Complex, h_ul: Complex, port_lag: int) -> bool:
    """Return whether the least-squares residual holds plane waves; a copy's is white noise."""
    selection = np.s_[:: max(1, len(h_dl) // 16), :: -(-h_dl.shape[1] // 3), 0]
    x, y = (h[selection].astype(np.complex128) for h in (h_dl, h_ul))
    residual = y - x * (np.vecdot(x, y) / np.vecdot(x, x))[..., None]
    wave_power = np.abs(np.vecdot(residual[..., port_lag:], residual[..., :-port_lag]).sum(axis=1))
    noise_level = 2 * np.vecdot(residual, residual).real.sum(axis=1) / np.sqrt(residual[0].size)
    threshold = np.maximum(noise_level, 0.03 * np.vecdot(y, y).real.sum(axis=1))
    return bool(np.mean(wave_power > threshold) > 0.4)


@kernel
def _compare_links(
    h_dl: Complex, h_ul: Complex, element_count: int, max_entries: int, min_coherence: float
) -> tuple[float, float]:
    """Return one sample's log odds of TDD against FDD, and 1 − its links' squared correlation.

    Each subband of the uplink is phase-aligned in the downlink's strongest beam. The gain between
    the links outside that beam is then 1 for a copy, and has a random phase in FDD. Removing each
    further beam gives a further test. Only the first polarisation is read, because one path may
    keep its phase between polarisations in FDD too.

    Args:
        max_entries: Subbands are skipped so that about this many entries are read.
        min_coherence: A lower squared correlation between the links counts as FDD at once.
    """

    def dot(first: Complex, second: Complex) -> complex:
        total = 0j
        for port in range(element_count):
            total += np.complex128(first[port]).conjugate() * np.complex128(second[port])
        return total

    antenna_count = min(h_dl.shape[1], h_ul.shape[1])
    max_rows = max(max_entries // element_count, 6)
    rows = []
    dl_power = ul_power = aligned_cross = real_cross = 0.0
    for subband in range(0, len(h_dl), 1 + len(h_dl) * antenna_count // max_rows):
        if h_ul[subband, 0, 0] == 0 == h_ul[subband, 0, element_count - 1]:  # Not sounded.
            continue
        cross = 0j
        for antenna in range(antenna_count):
            x, y = h_dl[subband, antenna], h_ul[subband, antenna]
            dl_power += dot(x, x).real
            ul_power += dot(y, y).real
            cross += dot(x, y)
            rows.append((subband, antenna))
        aligned_cross += abs(cross)
        real_cross += cross.real
        if aligned_cross**2 < min_coherence * dl_power * ul_power:
            return -1.0, 1.0
    if not 0 < dl_power * ul_power < np.inf:
        return 0.0, 0.0
    if real_cross**2 > (1 - 1e-9) * dl_power * ul_power:  # An exact copy, even of one path.
        return _PROOF_LOG_ODDS, 0.0
    mismatch = max(1 - aligned_cross**2 / (dl_power * ul_power), 0.0)

    residual = np.empty((len(rows), element_count), np.complex128)
    for row, (subband, antenna) in enumerate(rows):
        for port in range(element_count):
            residual[row, port] = h_dl[subband, antenna, port]
    residual_power = dl_power
    subband_cross = np.zeros(len(h_dl), np.complex128)
    dominant_gain = log_odds = 0.0
    for level in range(min(_MAX_BEAMS, len(rows) - 1, element_count - 1)):
        beam = residual[len(rows) // 2].copy()
        for _ in range(3):  # Power iteration.
            previous, beam = beam, np.zeros_like(beam)
            for row in range(len(rows)):
                weight = dot(residual[row], previous)
                for port in range(element_count):
                    beam[port] += weight * residual[row, port]
            beam *= dot(beam, beam).real ** -0.5
        for row, (subband, antenna) in enumerate(rows):
            weight = dot(beam, residual[row])
            for port in range(element_count):
                residual[row, port] -= weight * beam[port]
            residual_power -= weight.real**2 + weight.imag**2
            if level == 0:
                subband_cross[subband] += weight.conjugate() * dot(beam, h_ul[subband, antenna])
        if level == 0:
            dominant_gain = np.abs(subband_cross).sum() / (dl_power - residual_power)
        if not residual_power > dl_power * max(min(0.03, mismatch / 4), 1e-8):
            break
        gain = 0j
        for row, (subband, antenna) in enumerate(rows):
            rotation = subband_cross[subband].conjugate() / (abs(subband_cross[subband]) + 1e-300)
            gain += rotation * dot(residual[row], h_ul[subband, antenna])
        gain *= 1 / (residual_power * dominant_gain)
        variance = mismatch / (1 - mismatch) * dl_power / (residual_power * residual.size)
        if variance > 0.04:  # Noise hides the phase, but the mean gain in FDD is still 0.
            return log_odds + min(max((gain.real - 0.35) / (variance + 0.3), -1.0), 1.0), mismatch
        evidence = np.log(_NEUTRAL_DEVIATION / min(max(abs(gain - 1), 1e-5), 2.0))
        if evidence < 0:  # A residual as weak as the mismatch may be the downlink's own noise.
            is_weak = level > 0 or residual_power < dl_power * min(mismatch, 0.1)
            return log_odds + (0.3 * evidence if is_weak else evidence), mismatch
        log_odds += evidence
    return log_odds, mismatch
