"""Runs an exported network on ONNX Runtime."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from csilink.arrays import Array


@cache
def _import_runtime() -> Any:
    """Import ONNX Runtime, with one memory arena for all graphs instead of one for each."""
    # Its builds send telemetry, unless that is disabled before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime as ort

    ort.disable_telemetry_events()
    memory = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    grow_by_request = {"arena_extend_strategy": 1}
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(grow_by_request))
    return ort


class Graph:
    """An ONNX graph whose inputs start with the axis `sample`. It loads on first use.

    Args:
        model: The serialised graph, which stays in memory, or a function that returns its file.
    """

    def __init__(self, model: bytes | Callable[[], Path]) -> None:
        self._model = model
        self._lock = Lock()
        self._sessions: dict[bool, tuple[Any, list[str]]] = {}

    def _load_session(self, is_single_sample: bool) -> tuple[Any, list[str]]:
        """Return a session and its input names.

        A single sample has a session of its own, in which fixed shapes make many nodes constant.
        """
        with self._lock:
            if is_single_sample not in self._sessions:
                session = self._create_session(sample_count=1 if is_single_sample else None)
                self._sessions[is_single_sample] = (
                    session,
                    [each.name for each in session.get_inputs()],
                )
            return self._sessions[is_single_sample]

    def _create_session(self, sample_count: int | None) -> Any:
        onnxruntime = _import_runtime()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.use_env_allocators", "1")
        # These networks are too small for operator threads; the pipeline runs chunks in parallel.
        options.intra_op_num_threads = 1
        if sample_count:
            options.add_free_dimension_override_by_name("sample", sample_count)
        else:
            # A memory plan is kept for each batch size seen, which adds up over many sizes.
            options.enable_mem_pattern = False
        return onnxruntime.InferenceSession(
            self._model() if callable(self._model) else self._model,
            options,
            ["CPUExecutionProvider"],
            # At these widths the fused operator is slower than the two that it replaces.
            disabled_optimizers=["SkipLayerNormFusion"],
        )

    def __call__(self, arrays: Mapping[str, Array]) -> list[Array]:
        """Run the graph on the entries of `arrays` that its inputs name, and return its outputs."""
        is_single_sample = len(next(iter(arrays.values()))) == 1
        session, input_names = self._sessions.get(is_single_sample) or self._load_session(
            is_single_sample
        )
        outputs: list[Array] = session.run(None, {name: arrays[name] for name in input_names})
        return outputs
