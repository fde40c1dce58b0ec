"""One optimisation step, run eagerly or replayed as a CUDA graph."""

from collections import Counter
from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import AdamW, Optimizer

from csilink.lab.training.examples import Examples
from csilink.lab.training.model import Model
from csilink.lab.training.muon import Muon

_MAX_GRADIENT_NORM = 1.0
_MIN_MUON_WIDTH = 17
_EAGER_STEPS_BEFORE_CAPTURE = 2


class EagerStep:
    """Updates the weights of a model, which is already on `device`, from one batch."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._model = model
        self._device = device
        self._uses_bfloat16 = _has_fast_bfloat16(device) and not model.user_class
        self.optimizers = _build_optimizers(
            model, bfloat16=self._uses_bfloat16, capturable=isinstance(self, CapturedStep)
        )

    def train_on_batch(
        self, bits: int, batch: Examples, schedule: float, *, quantized: bool
    ) -> None:
        """Take one step at `schedule` times the model's learning rate."""
        self._update_weights(
            bits, batch, self._model.hyperparameters.learning_rate * schedule, quantized=quantized
        )

    def _update_weights(
        self, bits: int, batch: Examples, learning_rate: float | Tensor, *, quantized: bool
    ) -> None:
        # For so few tokens, plain attention is faster than the fused kernel.
        with (
            sdpa_kernel(SDPBackend.MATH),
            torch.autocast(self._device.type, torch.bfloat16, self._uses_bfloat16),
        ):
            loss = self._model.compute_loss(bits, batch, quantized=quantized)
        self._model.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), _MAX_GRADIENT_NORM)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()


class CapturedStep(EagerStep):
    """Replays each rate's step as one CUDA graph. Small networks otherwise wait for Python."""

    def __init__(self, model: Model, device: torch.device) -> None:
        super().__init__(model, device)
        self._learning_rate = torch.zeros((), device=device)
        self._graphs: dict[tuple[int, bool], tuple[torch.cuda.CUDAGraph, Examples]] = {}
        self._eager_counts = Counter[tuple[int, bool]]()

    @override
    def train_on_batch(
        self, bits: int, batch: Examples, schedule: float, *, quantized: bool
    ) -> None:
        self._learning_rate.fill_(self._model.hyperparameters.learning_rate * schedule)
        key = bits, quantized
        # The first steps create the optimisers' state, which a graph must not initialise again.
        if self._eager_counts[key] < _EAGER_STEPS_BEFORE_CAPTURE:
            self._eager_counts[key] += 1
            self._update_weights(bits, batch, self._learning_rate, quantized=quantized)
            return
        if key not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            static_batch = batch.map(Tensor.clone)
            # The data loader's thread may call CUDA during the capture.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._update_weights(bits, static_batch, self._learning_rate, quantized=quantized)
            self._graphs[key] = graph, static_batch
        graph, static_batch = self._graphs[key]
        static_batch[:] = batch
        graph.replay()


def build_step(model: Model, device: torch.device) -> EagerStep:
    """Return the fastest kind of step that the model supports on the device."""
    if device.type == "cuda" and model.capturable:
        return CapturedStep(model, device)
    return EagerStep(model, device)


def _build_optimizers(model: Model, *, bfloat16: bool, capturable: bool) -> Sequence[Optimizer]:
    """Return Muon for the wide matrices and AdamW for the rest. Either may have no weights."""
    hyperparameters = model.hyperparameters
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in model.parameters():
        is_wide = parameter.ndim == 2 and min(parameter.shape) >= _MIN_MUON_WIDTH
        (matrices if is_wide and hyperparameters.muon else others).append(parameter)
    return [
        Muon(matrices, hyperparameters.weight_decay, torch.bfloat16 if bfloat16 else torch.float32),
        AdamW(
            [{"params": others}],
            betas=(0.9, 0.99),
            weight_decay=0,
            fused=capturable or not hyperparameters.muon,
            capturable=capturable,
        ),
    ]


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Where the hardware lacks it, bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
