"""The training runs of each setting of `csilink paper`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from csilink.channel.impairments import DEFAULT_CONDITIONS, Conditions

DUAL = "dual-imrunet"
NO_BCE = "dual-imrunet-ne"
TRANSNET = "transnet"
UBI = "ubi-imcsinet"
PHASE_TIMING = "dual-imrunet-phase-timing"
"""Not in the paper: BCE, with the common phase and the timing offset that it leaves removed."""
ORACLE = "dual-imrunet-oracle-shift"
"""A diagnostic whose BS is given the downlink's IFA shift, which no payload carries."""
ABLATIONS = ("dual-imrunet-no-ifa", "dual-imrunet-no-carrier", ORACLE)
_TRANSFORMER_METHODS = DUAL, NO_BCE, TRANSNET

MAIN_BITS = 6, 24, 156
"""The report lengths at which the paper states its results."""
FIGURE_6_BITS = {**dict.fromkeys(_TRANSFORMER_METHODS, 24), UBI: 26}
"""Each method's report length where the number of training sites varies."""
NO_TIMING_OFFSETS = replace(DEFAULT_CONDITIONS, timing_offset_s=0)
"""The paper states no timing offsets. BCE keeps them, and the other methods' phases remove them."""

_TRAINING_SITE_COUNT = 70
_SUBBAND_COUNT = 13

# The paper's schedule (Section IV-A), on one fixed set of samples.
_UNQUANTIZED_EPOCHS = 1000
_TOTAL_EPOCHS = 1100
_TRAINING_SET_SIZE = 112_000


@dataclass(frozen=True)
class Run:
    """One model to train and score. The fields are columns of scores.csv.

    Attributes:
        sites: The number of training sites.
        per_subband: Ubi-ImCsiNet's number of code elements in each subband.
    """

    method: str
    bits: int
    sites: int = _TRAINING_SITE_COUNT
    per_subband: int | None = None
    timing_offsets: bool = True

    @property
    def conditions(self) -> Conditions:
        """The impairments, in both training and test."""
        return DEFAULT_CONDITIONS if self.timing_offsets else NO_TIMING_OFFSETS

    @property
    def name(self) -> str:
        """The name of the run's bundle directory."""
        elements = f"-{self.per_subband}-a-subband" if self.per_subband else ""
        offsets = "" if self.timing_offsets else "-no-offsets"
        return f"{self.method}-{self.bits}{elements}-{self.sites}-sites{offsets}"


@dataclass(frozen=True)
class Setting:
    """A set of runs, with their training budget and the size of their test set.

    Attributes:
        training_sample_count: The budget of each run.
        hyperparameter_overrides: Changes to each method's default `Hyperparameters`.
    """

    runs: Sequence[Run]
    training_sample_count: int
    test_sample_count: int
    hyperparameter_overrides: Mapping[str, Any] = field(default_factory=dict)


def _list_runs(
    report_bits: Sequence[int], ubi_layouts: Sequence[tuple[int, int]], site_counts: Sequence[int]
) -> list[Run]:
    """List the runs of Figs. 5 and 6, and the ablations.

    Args:
        report_bits: The report lengths of the transformer methods.
        ubi_layouts: Ubi-ImCsiNet's codes, each as (elements per subband, bits per element).
        site_counts: The reduced numbers of training sites, for Fig. 6.
    """
    rate_runs = [Run(method, bits) for bits in report_bits for method in _TRANSFORMER_METHODS]
    rate_runs += [
        Run(UBI, _SUBBAND_COUNT * element_count * element_bits, per_subband=element_count)
        for element_count, element_bits in ubi_layouts
    ]
    site_runs = [
        replace(run, sites=site_count)
        for site_count in site_counts
        for run in rate_runs
        if run.bits == FIGURE_6_BITS[run.method]
    ]
    return [
        *rate_runs,
        *site_runs,
        *(Run(method, 6) for method in ABLATIONS),
        *(Run(PHASE_TIMING, bits) for bits in MAIN_BITS),
        Run(DUAL, 156, timing_offsets=False),
    ]


SETTINGS = {
    "quick": Setting(
        runs=[
            Run(UBI, 26, sites=1, per_subband=1),
            Run(TRANSNET, 24),
            Run(DUAL, 24, sites=1),
            Run(ORACLE, 6),
        ],
        training_sample_count=192,
        test_sample_count=200,
        hyperparameter_overrides={"validation_pairs": 64},
    ),
    "standard": Setting(
        runs=_list_runs(MAIN_BITS, ubi_layouts=[(1, 2), (2, 6)], site_counts=[1]),
        training_sample_count=600_000,
        test_sample_count=4000,
    ),
    "full": Setting(
        runs=_list_runs(
            report_bits=(6, 12, 18, 24, 36, 48, 78, 120, 156),
            ubi_layouts=[(count, bits) for count in (1, 2, 3) for bits in range(1, 7)],
            site_counts=(1, 5, 10, 20, 30, 40, 50, 60),
        ),
        training_sample_count=_TOTAL_EPOCHS * _TRAINING_SET_SIZE,
        test_sample_count=60_000,
        hyperparameter_overrides={
            "batch": 64,
            "pairs_a_round": _TRAINING_SET_SIZE,
            "passes": 1,
            "fresh_pairs": False,
            "unquantized_share": _UNQUANTIZED_EPOCHS / _TOTAL_EPOCHS,
            "validation_pairs": 28_000,
        },
    ),
}
