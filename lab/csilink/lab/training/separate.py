"""Separate training, as in Rel-20: a new encoder learns from targets and their reports alone.

The decoder's owner calls `export_reports`. The encoder's owner calls `train_encoder`, which never
runs the decoder, and only copies its graph into the new bundle.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import torch

from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.channel.layers import singular_vectors
from csilink.channel.paths import Paths
from csilink.codecs import load
from csilink.codecs.learned.bundle import DECODER, ENCODER, Bundle, Manifest
from csilink.codecs.scheme import Measurement
from csilink.errors import InvalidInputError
from csilink.lab.training.complexity import count_call
from csilink.lab.training.encoder_model import EncoderModel, find_pairable_scheme
from csilink.lab.training.examples import Examples
from csilink.lab.training.export import check_export, export_graph
from csilink.lab.training.model import Model, Scenario
from csilink.lab.training.plan import Budget
from csilink.lab.training.report_set import ReportSet
from csilink.lab.training.run import CHECKPOINT, TrainingRun, check_run_directory
from csilink.lab.training.sources import DIGEST_LENGTH, ChannelSource

_VALIDATION_FRACTION = 0.02


def export_reports(
    directory: Path, sets: Sequence[Paths | Dataset], cell: Cell, sample_count: int, seed: int
) -> ReportSet:
    """Draw first-layer targets on `cell`, and encode them with the bundle in `directory`."""
    manifest = Manifest.load(directory)
    find_pairable_scheme(manifest)
    scheme = load(directory, cell).scheme
    rng = np.random.default_rng(seed)
    # Synthesis always draws an uplink, and one antenna is the cheapest.
    scenario = Scenario(cell=cell, ue_antennas=(4, 1))
    validation_count = max(round(_VALIDATION_FRACTION * sample_count), 1)
    counts = {"train": sample_count - validation_count, "validation": validation_count}
    targets = []
    payloads = []
    for split, count in counts.items():
        for _, data in ChannelSource(sets, split).draw_channels(count, rng, lambda _: scenario):
            vectors, _ = singular_vectors(data.h_dl, 1)
            targets.append(vectors[..., 0])
            payloads.append(scheme.encode(Measurement(h=data.h_dl, vectors=vectors), {}))
    return ReportSet(
        target=np.concatenate(targets),
        payload=np.concatenate(payloads),
        is_validation=np.arange(sample_count) >= counts["train"],
        method=manifest.method,
        bits=manifest.bits,
        cell=manifest.cell,
        settings=manifest.settings,
        pairing_id=scheme.identity,
    )


class _ReportSource:
    """The `ExampleSource` of some of a report set's examples, which are preprocessed once."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self.link_count = len(examples)

    def describe_data(self) -> dict[str, Any]:
        digest = hashlib.sha256()
        for tensor in (self._examples.ue["downlink"], self._examples.target["levels"]):
            digest.update(tensor.numpy().data)
        return {
            "from": ["reports"],
            "links": self.link_count,
            "digest": digest.hexdigest()[:DIGEST_LENGTH],
        }

    def draw_examples(self, model: Model, count: int, rng: np.random.Generator) -> Examples:
        indices = rng.choice(self.link_count, count, replace=count > self.link_count)
        return self._examples[torch.from_numpy(indices)]


def train_encoder(
    build_model: Callable[[ReportSet], EncoderModel],
    reports: ReportSet,
    decoder: Bundle,
    *,
    budget: Budget,
    seed: int,
    directory: Path | str,
    stop: Event | None = None,
) -> Bundle:
    """Train an encoder on `reports`, and save it in `directory` with the decoder of `decoder`.

    The new bundle has the fingerprints of `decoder`, so that a BS with either decodes its payloads.
    """
    directory = Path(directory)
    decoder_id = decoder.settings.get("pairing_id", decoder.identity)
    if decoder_id != reports.pairing_id:
        raise InvalidInputError(
            f"the decoder must be that of the reports, a {reports.method} of {reports.bits} bits "
            f"with the identity {reports.pairing_id[:DIGEST_LENGTH]}, "
            f"got {decoder_id[:DIGEST_LENGTH]}"
        )
    check_run_directory(directory)
    torch.manual_seed(seed)
    model = build_model(reports)
    encode_levels = partial(model.encode_levels, reports.bits)
    validation_examples = model.build_report_examples(reports, reports.is_validation)
    training_examples = model.build_report_examples(reports, ~reports.is_validation)
    if model.user_class:
        check_export(model, encode_levels, training_examples.ue, "encoder")
    run = TrainingRun(
        model,
        training_source=_ReportSource(training_examples),
        validation_source=_ReportSource(validation_examples),
        budget=budget,
        seed=seed,
    )
    run.train_to_completion(directory, stop)
    agreement = run.compute_validation_scores()[reports.bits]
    record = run.build_record({"validation_level_agreement": round(agreement, 4)})

    model.cpu().eval()
    if counts := decoder.training.get("complexity"):
        encoder = count_call(lambda: encode_levels(training_examples[:1].ue)[0], model)
        record["complexity"] = {
            "parameters": [encoder.parameter_count, counts["parameters"][1]],
            "operations": [encoder.operation_count, counts["operations"][1]],
        }
    files = {
        ENCODER: export_graph(model, encode_levels, training_examples.ue),
        DECODER: decoder.files[DECODER],
    }
    settings = decoder.settings | {"pairing_id": decoder_id}
    replace(decoder, settings=settings, training=record, files=files).save(directory)
    (directory / CHECKPOINT).unlink()
    return Bundle.load(directory)
