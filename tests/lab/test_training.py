"""The training loop: resuming, drawing samples, fine-tuning and the command."""

import resource
import signal
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx_ir
import pytest
import safetensors.torch
import torch

from csilink.channel.cell import Cell
from csilink.channel.dataset import Dataset
from csilink.channel.paths import SHIPPED_DIRECTORY, Paths
from csilink.channel.port_phases import add_port_phases
from csilink.channel.synthesis import florence
from csilink.codecs import load
from csilink.codecs.catalog import SHIPPED_BUNDLES
from csilink.codecs.families import get_learned_method
from csilink.codecs.learned.bundle import WEIGHTS, Bundle, Manifest
from csilink.lab.models.imrunet import ubi
from csilink.lab.models.imrunet.model import ImRUNetModel
from csilink.lab.models.methods import build_model
from csilink.lab.training import trainer
from csilink.lab.training.baselines import TrainingWarning
from csilink.lab.training.fine_tuning import (
    InitialWeights,
    find_weights,
    get_model_options,
    load_initial_weights,
)
from csilink.lab.training.model import Hyperparameters
from csilink.lab.training.muon import Muon
from csilink.lab.training.plan import Budget
from csilink.lab.training.sample_buffer import SampleBuffer
from csilink.lab.training.sources import ChannelSource
from support import CSILINK, invoke_cli, run_failing_cli, run_process

SMALL_ULA = Cell(columns=8, subband_hz=(-3e5, -1e5, 1e5, 3e5))
SMALL_UPA = replace(SMALL_ULA, columns=4, polarisations=2)
UNCALIBRATED = replace(SMALL_ULA, port_phase_deg=(0, 140, -75, 30, 175, -120, 60, -20))
PAPER_METHODS = "dual-imrunet", "transnet", "ubi-imcsinet"

pytestmark = pytest.mark.filterwarnings("ignore::csilink.lab.training.baselines.TrainingWarning")


@pytest.fixture(scope="module")
def paths():
    return Paths.load(SHIPPED_DIRECTORY / "training.npz")[::100]


@pytest.fixture
def without_onnx(monkeypatch):
    """Skip the ONNX export, which takes most of a short run's time. The weights are saved."""

    def export_empty_graph(*_, **__):
        graph = onnx_ir.Graph([], [], nodes=[], opset_imports={"": 20})
        model = onnx_ir.Model(graph, ir_version=10)
        return SimpleNamespace(model=model, model_proto=onnx_ir.to_proto(model))

    monkeypatch.setattr(torch.onnx, "export", export_empty_graph)


class QuickModel(ImRUNetModel):
    """Three steps a round, on its samples and those of the round before."""

    hyperparameters = Hyperparameters(
        batch=16, learning_rate=4e-3, pairs_a_round=48, passes=1, rounds_kept=2, validation_pairs=64
    )
    remaining_steps = float("inf")

    def compute_loss(self, *batch, **options):
        self.remaining_steps -= 1
        if self.remaining_steps < 0:
            raise KeyboardInterrupt
        return super().compute_loss(*batch, **options)


def train_quick_model(directory, paths, seed=0, max_steps=float("inf")):
    def build_quick_model():
        model = QuickModel(SMALL_ULA, 6)
        model.remaining_steps = max_steps
        return model

    torch.set_num_threads(1)
    return trainer.train_model(build_quick_model, [paths], Budget(samples=144), seed, directory)[
        directory
    ].files[WEIGHTS]


@contextmanager
def simulate_full_disk():
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


def test_train_model_resumes_to_the_same_weights(tmp_path, paths, without_onnx):
    uninterrupted = train_quick_model(tmp_path / "uninterrupted", paths)
    with pytest.raises(KeyboardInterrupt):
        train_quick_model(tmp_path / "cut", paths, max_steps=4)
    with pytest.raises(ValueError, match="seed must be 0, got 1"):
        train_quick_model(tmp_path / "cut", paths, seed=1)
    with simulate_full_disk(), pytest.raises(OSError, match="File too large"):
        train_quick_model(tmp_path / "cut", paths)
    # Six steps are too few to start over.
    assert train_quick_model(tmp_path / "cut", paths, max_steps=6) == uninterrupted
    assert train_quick_model(tmp_path / "other", paths, seed=1) != uninterrupted


@pytest.mark.parametrize("field", ["h_dl", "h_ul", "gain", "oriented"])
def test_train_model_rejects_a_checkpoint_of_other_data(tmp_path, paths, field):
    data = florence(200, SMALL_ULA) if field.startswith("h_") else paths
    with pytest.raises(KeyboardInterrupt):
        train_quick_model(tmp_path, data, max_steps=4)
    values = getattr(data, field).copy()
    if field == "oriented":
        values[0] = not values[0]
    else:
        values[0, -1] += values[0, 0]
    with pytest.raises(ValueError, match=r"(validation_)?paths must be"):
        train_quick_model(tmp_path, replace(data, **{field: values}))


def test_train_model_rejects_a_checkpoint_of_other_conditions_or_options(
    tmp_path, paths, monkeypatch
):
    with pytest.raises(KeyboardInterrupt):
        train_quick_model(tmp_path, paths, max_steps=4)
    monkeypatch.setattr(QuickModel, "conditions", replace(QuickModel.conditions, uplink_snr_db=0))
    with pytest.raises(ValueError, match="conditions must be"):
        train_quick_model(tmp_path, paths)
    monkeypatch.setattr(QuickModel, "overrides", {"width": 8})
    with pytest.raises(ValueError, match="options must be"):
        train_quick_model(tmp_path, paths)


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("kind", ["channels", "paths"])
def test_draw_examples_does_not_depend_on_the_port_phases(paths, kind, split):
    def draw_examples(cell):
        data = paths
        if kind == "channels":
            calibrated = florence(100, SMALL_ULA)
            links = [add_port_phases(h, cell) for h in (calibrated.h_dl, calibrated.h_ul)]
            data = Dataset(*links, cell)
        model = QuickModel(cell, 6)
        return ChannelSource([data], split).draw_examples(model, 8, np.random.default_rng(0))

    expected = draw_examples(SMALL_ULA)
    actual = draw_examples(UNCALIBRATED)
    torch.testing.assert_close(vars(actual), vars(expected), atol=1e-3, rtol=0)


def test_sample_buffer_draws_the_same_examples_with_any_worker_count(paths):
    model = QuickModel(SMALL_ULA, 6)
    source = ChannelSource([paths], "train")
    template = source.draw_examples(model, 1, np.random.default_rng(0))
    buffers = [
        SampleBuffer(source, model, round_size=48, seed=0, template=template, worker_count=count)
        for count in (0, 2)
    ]
    for buffer in buffers:
        list(buffer.draw_rounds(2))
    assert torch.equal(*(buffer.examples.bs["uplink"] for buffer in buffers))
    assert len(buffers[0].examples.bs["uplink"].unique(dim=0)) == 96


@pytest.mark.parametrize(
    ("method", "cell", "bits"),
    [("pathcode", SMALL_ULA, 6), ("pathcode", SMALL_UPA, 20)]
    + [(method, SMALL_UPA, 24) for method in ("dual-imrunet", "transnet", "ubi-imcsinet")]
    + [(method, SMALL_ULA, 24) for method in ("dual-imrunet-plus", "autoencoder")]
    + [(method, SMALL_ULA, 24) for method in ("csinet", "subband-transformer")],
)
def test_train_model_improves_each_method_from_scratch(
    tmp_path, paths, monkeypatch, without_onnx, method, cell, bits
):
    """In Florence, it must beat its initial weights, shuffled payloads and the zero-bit codec."""
    monkeypatch.setattr(ubi, "_DENSE_WIDTH", 128)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    options = {"width": 32, "blocks": 1} if method == "subband-transformer" else {}
    model = build_model(method, cell, [bits], options)
    data = florence(200, cell)
    model.hyperparameters = replace(
        model.hyperparameters, batch=48, pairs_a_round=600, passes=4, validation_pairs=64
    )
    examples = model.build_examples(data, data)
    shuffled = replace(examples, ue=examples[torch.arange(200).roll(1)].ue)

    def compute_sgcs(examples):
        return float(model.eval()(bits, examples).detach().mean())

    untrained_sgcs = compute_sgcs(examples)
    samples = 7200 if method in PAPER_METHODS else 2400
    trainer.train_model(lambda: model, [paths], Budget(samples=samples), 0, tmp_path)
    assert compute_sgcs(examples) > max(untrained_sgcs, compute_sgcs(shuffled)) + 0.01
    if model.front_end.uses_uplink:
        assert (
            compute_sgcs(examples)
            > load("uplink-only", cell).feedback(data.h_dl, data.h_ul).sgcs.mean()
        )


@pytest.mark.parametrize("name", sorted(directory.name for directory in SHIPPED_BUNDLES.iterdir()))
def test_load_initial_weights_reproduces_the_served_sgcs(name):
    source = find_weights(name)
    bundle = source.bundle
    data = florence(40, bundle.cell)
    method = get_learned_method(bundle, name).family
    model = build_model(method, bundle.cell, [bundle.bits], get_model_options(bundle))
    load_initial_weights(model, source)
    with torch.no_grad():
        torch_sgcs = model.eval()(bundle.bits, model.build_validation_examples(data, data)).numpy()
    served_sgcs = load(name).feedback(data.h_dl, data.h_ul, check=False).sgcs[:, 0]
    assert np.count_nonzero(np.abs(torch_sgcs - served_sgcs) > 1e-3) <= 1
    assert (source.name, bundle.identity) == (name, Manifest.load(SHIPPED_BUNDLES / name).identity)


def test_load_initial_weights_renames_and_pads_pathcode_v1_weights():
    """That design numbered its rates, and its networks had fewer inputs."""
    bundle = find_weights("pathcode-84").bundle
    weights = safetensors.torch.load(bundle.files[WEIGHTS])
    v1_weights = {
        name.replace(".30.", ".0.").replace(".84.", ".1."): weight
        for name, weight in weights.items()
    }
    v1_weights["bs_in.weight"] = v1_weights["bs_in.weight"][:, :-3].contiguous()
    stored = replace(
        bundle, method="pathcode-panel", files={WEIGHTS: safetensors.torch.save(v1_weights)}
    )
    model = build_model("pathcode", bundle.cell, [84])
    load_initial_weights(model, InitialWeights("v1", stored))
    weights["bs_in.weight"][:, -3:] = 0
    assert all(torch.equal(value, weights[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize("change", ["renamed", "missing"])
def test_load_initial_weights_rejects_other_weight_names(change):
    bundle = find_weights("dual-imrunet-6").bundle
    weights = safetensors.torch.load(bundle.files[WEIGHTS])
    removed = weights.pop("decoder.norm.bias")
    if change == "renamed":
        weights["decoder.norm.offset"] = removed
    changed = replace(bundle, files={WEIGHTS: safetensors.torch.save(weights)})
    with pytest.raises(ValueError, match=r"decoder\.norm\.bias.* in only one of them"):
        load_initial_weights(
            build_model("dual-imrunet", Cell(), [6]), InitialWeights("changed", changed)
        )


@pytest.mark.parametrize(
    ("name", "method", "bits", "weight"),
    [
        ("dual-imrunet-6", "dual-imrunet", 24, "decoder.expand"),
        ("pathcode-6", "pathcode", 8, "places.8"),
    ],
)
def test_load_initial_weights_warns_of_the_weights_of_a_new_rate(name, method, bits, weight):
    with pytest.warns(TrainingWarning, match=weight):
        load_initial_weights(build_model(method, Cell(), [bits]), find_weights(name))


def test_train_command_warns_of_a_score_below_the_baselines(tmp_path, paths, without_onnx):
    paths.save(tmp_path / "paths.npz")
    arguments = "train", tmp_path / "paths.npz", "--start-from", "dual-imrunet-6", "--threads", 1
    arguments += "--samples", 8, "--set", "batch=8", "--set", "validation_pairs=64"
    output = invoke_cli(*arguments, "--cell", "panel8x2", "--out", tmp_path / "panel")
    record = Manifest.load(tmp_path / "panel").training
    zero_bit_sgcs = record["baseline_sgcs"]["uplink-only"]
    assert record["validation_sgcs"]["6"] < zero_bit_sgcs < record["baseline_sgcs"]["type1"]
    assert "Warning: panel has a validation SGCS of" in output
    assert f"below that of uplink-only ({zero_bit_sgcs:.3f}), which sends no bits" in output
    assert "which sends one beam" in output


@pytest.mark.parametrize(
    ("method", "option", "message"),
    [
        ("transnet", "width=8", "must be one of batch, "),
        ("transnet", "batch", "must be NAME=VALUE"),
        ("transnet", "batch=0", "batch must be at least 1, got 0"),
        ("transnet", "batch=true", "batch must be of type int, got True"),
        ("autoencoder", "width=0", "width must be at least 1, got 0"),
        ("autoencoder", "levels=1", "levels must be 2 to 256, got 1"),
        ("autoencoder", "beam_bits=3", "beam_bits must cover all 128 beams"),
    ],
)
def test_train_command_rejects_an_invalid_option(tmp_path, paths, method, option, message):
    paths.save(tmp_path / "paths.npz")
    arguments = tmp_path / "paths.npz", "--method", method, "--set", option, "--threads", 1
    assert message in invoke_cli(
        "train", *arguments, "--out", tmp_path / "out", expect_success=False
    )


def test_muon_step_matches_torch_optim_muon():
    torch.manual_seed(0)
    matrices = [torch.randn(shape) for shape in [(20, 30), (20, 30), (40, 20)]]
    initial = [matrix.clone() for matrix in matrices]
    references = [matrix.clone() for matrix in matrices]
    muon = Muon(matrices, weight_decay=0.1, dtype=torch.float32)
    muon.param_groups[0]["lr"] = 0.01
    torch_muon = torch.optim.Muon(references, 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for matrix, reference in zip(matrices, references, strict=True):
            matrix.grad = torch.randn_like(matrix)
            reference.grad = matrix.grad.clone()
        muon.step()
        torch_muon.step()
    for matrix, reference, start in zip(matrices, references, initial, strict=True):
        assert (matrix - reference).norm() < 0.03 * (reference - start).norm()


def test_train_command_stops_at_sigint_and_says_how_to_resume(tmp_path, paths, monkeypatch):
    paths.save(tmp_path / "paths.npz")
    previous = signal.getsignal(signal.SIGINT)

    def raise_interrupt(_, batch):
        signal.raise_signal(signal.SIGINT)
        return batch

    monkeypatch.setattr(ImRUNetModel, "augment_batch", raise_interrupt)
    options = tmp_path / "paths.npz", "--cell", SMALL_ULA, "--samples", 200, "--threads", 1
    message = invoke_cli("train", *options, "--out", tmp_path / "mine", expect_success=False)
    assert "Stopped. Repeat the command to resume" in message
    assert signal.getsignal(signal.SIGINT) is previous


@pytest.mark.soak
def test_train_command_writes_a_bundle_that_beats_the_zero_bit_codec(tmp_path, paths):
    paths.save(tmp_path / "paths.npz")
    directory = tmp_path / "mine"
    options = (
        "--cell",
        SMALL_UPA,
        "--bits",
        24,
        "--samples",
        9600,
        "--paths",
        tmp_path / "paths.npz",
    )
    process = run_process(
        CSILINK, "train", "--out", directory, "--seed", 5, "--threads", 1, *options
    )
    assert "100%" in process.stderr
    record = Bundle.load(directory).training
    assert (record["budget"], record["samples"], record["seed"]) == ({"samples": 9600}, 9600, 5)
    codecs = load(directory), load("uplink-only", SMALL_UPA)
    data = florence(200, SMALL_UPA)
    assert codecs[0].bits == 24
    sgcs, zero_bit_sgcs = (codec.feedback(data.h_dl, data.h_ul).sgcs.mean() for codec in codecs)
    assert sgcs > zero_bit_sgcs
    assert "holds a finished bundle" in run_failing_cli("train", "--out", directory, *options)


def test_train_model_rejects_paths_of_only_test_sites(tmp_path):
    with pytest.raises(ValueError, match="no train sites, only test sites"):
        train_quick_model(tmp_path, Paths.load(SHIPPED_DIRECTORY / "florence.npz"))
