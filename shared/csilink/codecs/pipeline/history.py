"""One user's latest channels, from which the UE predicts."""

import numpy as np

from csilink.arrays import Complex
from csilink.codecs.results import CodecInfo
from csilink.phy.prediction import HISTORY_LENGTH, predict_channel


class ChannelHistory:
    """A user's last `HISTORY_LENGTH` channels, each `[subband, ue_antenna, port]`.

    The predictor needs evenly spaced measurements. So it uses only those since the user's
    reporting interval last changed, and only if that interval divides the prediction horizon.
    """

    def __init__(self) -> None:
        self._channels: Complex = np.empty(0, np.complex64)
        self._valid_count = 0
        self._last_period = 0
        self._interval = 1

    def clear(self) -> None:
        """Forget all channels, so that prediction starts again."""
        self._valid_count = 0

    def append(self, h: Complex, period: int) -> None:
        """Add the channel of `period`. A retry of the last period replaces its channel."""
        if self._channels.shape[1:] != h.shape:
            self._channels = np.zeros((HISTORY_LENGTH, *h.shape), np.complex64)
            self.clear()
        interval = period - self._last_period
        self._last_period = period
        if interval == 0 and self._valid_count:
            self._channels[-1] = h
            return
        self._channels = np.concatenate([self._channels[1:], h[None]])
        if interval <= 0 or not self._valid_count:
            self._valid_count = 1
        elif interval == self._interval:
            self._valid_count = min(self._valid_count + 1, HISTORY_LENGTH)
        else:
            self._interval = interval
            self._valid_count = 2

    def predict_channel(self, ahead: int, info: CodecInfo) -> Complex:
        """Return the channel `ahead` periods on, or the newest where it cannot be predicted."""
        step_count, remainder = divmod(ahead, self._interval)
        if remainder:
            return np.asarray(self._channels[-1])
        valid_count = np.array([self._valid_count])
        is_precoded = bool(info.pilot_ports)
        predicted = predict_channel(
            self._channels[None], valid_count, step_count, info.cell, precoded=is_precoded
        )
        return np.asarray(predicted[0])
