"""Benchmark cases for higher ranks, rank adaptation and streams.

They ignore the channels that they are passed, and use those of users who move in front of a UPA.
Each call is a complete `feedback`, so its time includes scoring.
"""

from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np

from csilink.arrays import Complex
from csilink.channel.cell import PRESETS
from csilink.channel.motion import PERIOD_S, moving_users
from csilink.channel.paths import shipped_paths
from csilink.client import Link
from csilink.codecs import load
from csilink.lab.bench.timing import Case
from csilink.phy.prediction import HISTORY_LENGTH

_CELL = PRESETS["panel8x2"]
_SPEED_KMH = 30
_SNR_DB = 10
_PERIOD_COUNT = 24
_MAX_BATCH_SIZE = 256


def build_mobility_cases(link: Link, batch_size: int) -> dict[str, Case]:
    """Return the cases by name, or none if `batch_size` exceeds `_MAX_BATCH_SIZE`."""
    if batch_size > _MAX_BATCH_SIZE:
        return {}
    blocks = list(moving_users(shipped_paths("test"), _CELL, batch_size, np.random.default_rng(0)))
    downlinks = [
        np.concatenate([users.channel(period * PERIOD_S, _SPEED_KMH) for users in blocks])
        for period in range(_PERIOD_COUNT)
    ]

    def build_case(feedback: Callable[[Complex], object], warmup_count: int = 0) -> Case:
        """Return a case that passes the next period's downlink to `feedback` at each call."""
        sequence = cycle(downlinks)
        for _ in range(warmup_count):
            feedback(next(sequence))
        return lambda *_: feedback(next(sequence))

    load_local = partial(load, cell=_CELL, threads=1)
    cases = {}
    for name in ("etype2-pc4", "pursuit-84"):
        for rank in (1, 4):
            cases[f"{name}, UPA at rank {rank}"] = build_case(load_local(name, rank=rank).feedback)
        adaptive_feedback = partial(load_local(name, rank="auto").feedback, snr_db=_SNR_DB)
        cases[f"{name}, UPA at rank auto"] = build_case(adaptive_feedback)

    codecs = {"library": load_local("pursuit-84"), "gRPC": link.codec("pursuit-84", _CELL)}
    for interface, codec in codecs.items():
        stream = codec.stream(ahead=1)
        cases[f"pursuit-84, stream ahead, {interface}"] = build_case(
            stream.feedback, HISTORY_LENGTH
        )
    adaptive_stream = load_local("pursuit-84", rank="auto").stream(ahead=1)
    cases["pursuit-84, stream ahead at rank auto, library"] = build_case(
        partial(adaptive_stream.feedback, snr_db=_SNR_DB), HISTORY_LENGTH
    )
    return cases
