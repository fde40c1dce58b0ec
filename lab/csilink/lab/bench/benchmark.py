"""The tables of `csilink bench`. Each times every interface at one batch size and input layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from csilink.arrays import Complex
from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.channel.synthesis import florence
from csilink.client import Link, connect
from csilink.codecs import Codec, load
from csilink.codecs.catalog import DEFAULT_CODEC, SHIPPED_BUNDLES
from csilink.codecs.learned.bundle import Bundle
from csilink.lab.bench import interfaces
from csilink.lab.bench.cases import build_mobility_cases
from csilink.lab.bench.timing import Case, time_cases
from csilink.serving.addresses import Addresses

INPUT_LAYOUTS = {"subbands": None, "subcarriers": "sample subcarrier ue_antenna bs_antenna"}
HEADINGS = ["Path", "Median, ms a sample", "Against plain", "Beyond the library, in echoes"]
SUBCARRIER_COUNT = 624
_BASELINE_NAME = "plain PyTorch"
_ECHO_NAME = "gRPC echo"
_GRAM_NAME = "NumPy's two Gram products"
_MIN_SUBBAND_SAMPLES = 512
_MIN_SUBCARRIER_SAMPLES = 64
"""Calls rotate through at least this many samples, so that small batches differ."""


@dataclass(frozen=True)
class Benchmark:
    """The codecs to time, and the baselines to compare them with.

    Attributes:
        services: The UE's addresses, then the BS's.
        served_codecs: Timed through every interface, by the names that the services have for them.
        library_only_names: Codecs timed only through the library, on subbands. If there are any,
            higher ranks and streams are timed too.
        duration_s: The minimum total time for each row.
        baseline: The paper's method in eager PyTorch; None if torch is not installed.
        echo: The gRPC calls without computation.
    """

    services: Sequence[Addresses]
    served_codecs: Mapping[str, Codec]
    library_only_names: Sequence[str]
    duration_s: float
    baseline: Case | None
    echo: Case

    def measure_rows(self, batch_size: int, layout: str | None) -> list[list[str]]:
        """Time every case, and return the cells of `HEADINGS`. `layout` is in `INPUT_LAYOUTS`."""
        min_samples = _MIN_SUBCARRIER_SAMPLES if layout else _MIN_SUBBAND_SAMPLES
        subband_data = florence(max(min_samples, batch_size), Cell())
        data = _expand_to_subcarriers(subband_data) if layout else subband_data
        cases = self._build_reference_cases(subband_data[:batch_size], layout)
        cache_evictor = _BASELINE_NAME if batch_size == 1 else None
        with connect(*(service.grpc for service in self.services)) as link:
            cases |= self._build_codec_cases(link, batch_size, layout)
            times_s = time_cases(cases, data, batch_size, self.duration_s, cache_evictor)
        times_s |= self._time_send_commands(data[:batch_size], layout)
        return [
            [name, f"{1e3 * time_s / batch_size:.3f}", *_format_ratios(name, times_s)]
            for name, time_s in times_s.items()
        ]

    def _build_reference_cases(self, subband_batch: Dataset, layout: str | None) -> dict[str, Case]:
        """Return the cases that run no codec of csilink."""
        assert subband_batch.h_ul is not None
        cases: dict[str, Case] = {}
        if self.baseline:
            cases[_BASELINE_NAME] = self.baseline
        # The client groups subcarriers before it sends them, so the echo always carries subbands.
        echo_inputs = subband_batch.h_dl, subband_batch.h_ul
        cases[_ECHO_NAME] = lambda *_: self.echo(*echo_inputs)
        if layout:
            cases[_GRAM_NAME] = _compute_gram_matrices
        return cases

    def _build_codec_cases(
        self, link: Link, batch_size: int, layout: str | None
    ) -> dict[str, Case]:
        """Return the cases of the codecs, each named "CODEC, INTERFACE"."""
        cases: dict[str, Case] = {}
        for name, codec in self.served_codecs.items():
            cases[f"{name}, library"] = interfaces.build_library_case(codec, layout)
            remote_codec = link.codec(name, codec.cell)
            cases[f"{name}, gRPC"] = partial(remote_codec.feedback, layout=layout, check=False)
            cases[f"{name}, HTTP"] = interfaces.build_http_case(codec, layout, self.services)
        if self.library_only_names and not layout:
            for name in self.library_only_names:
                # A UPA's codec does the same work on a ULA's channels, which have the same shape.
                codec = load(name, threads=1)
                cases[f"{name}, library"] = interfaces.build_library_case(codec, None)
            cases |= build_mobility_cases(link, batch_size)
        return cases

    def _time_send_commands(self, batch: Dataset, layout: str | None) -> dict[str, float]:
        """Return the seconds of `csilink send`, for each served codec of the batch's cell."""
        with TemporaryDirectory() as directory:
            path = Path(directory, "channels.h5")
            batch.save(path)
            return {
                f"{name}, CLI": interfaces.time_send_command(name, layout, path, self.services)
                for name, codec in self.served_codecs.items()
                if codec.cell == batch.cell
            }


def build_baseline_case() -> Case:
    """Return the paper's method in eager PyTorch, on one thread. It needs the train extra."""
    import torch

    from csilink.lab.models.imrunet.eager_baseline import EagerBaseline

    torch.set_num_threads(1)
    baseline = EagerBaseline(Bundle.load(SHIPPED_BUNDLES / DEFAULT_CODEC))
    return lambda h_dl, h_ul: baseline.decode(baseline.encode(h_dl), h_ul)


def _format_ratios(name: str, times_s: Mapping[str, float]) -> list[str]:
    """Return a case's speedup over the baseline, and its transport overhead in echo times."""
    speedup = "-"
    if _BASELINE_NAME in times_s:
        speedup = f"{times_s[_BASELINE_NAME] / times_s[name]:.3g}x"
    overhead = "-"
    prefix, _, interface = name.rpartition(", ")
    if interface in ("gRPC", "HTTP"):
        overhead_s = times_s[name] - times_s[f"{prefix}, library"]
        overhead = f"{overhead_s / times_s[_ECHO_NAME]:.1f}"
    return [speedup, overhead]


def _compute_gram_matrices(h_dl: Complex, h_ul: Complex) -> list[Complex]:
    """Return each subband's HᴴH on both links: the first step of grouping subcarriers in NumPy."""
    stacked = (h.reshape(len(h), Cell().subbands, -1, h.shape[3]) for h in (h_dl, h_ul))
    return [h.conj().swapaxes(2, 3) @ h for h in stacked]


def _expand_to_subcarriers(data: Dataset) -> Dataset:
    """Replace the subband axis with `SUBCARRIER_COUNT` subcarriers."""

    def expand_channel(h: Complex) -> Complex:
        """Extrapolate linearly within each subband, along the slope between its neighbours."""
        offsets = np.linspace(-0.2, 0.2, SUBCARRIER_COUNT // h.shape[1], dtype=np.float32)
        slope = np.gradient(h, axis=1)
        expanded: Complex = h[:, :, None] + offsets[:, None, None] * slope[:, :, None]
        return expanded.reshape(len(h), -1, *h.shape[2:])

    assert data.h_ul is not None
    return replace(data, h_dl=expand_channel(data.h_dl), h_ul=expand_channel(data.h_ul))
