"""A training run's complete state, stored in one safetensors file."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn
from torch.optim import Optimizer

from csilink.errors import InvalidInputError
from csilink.files.atomic_write import replace_atomically
from csilink.files.reading import check_version
from csilink.lab.training.examples import NamedTensors
from csilink.lab.training.export import copy_to_cpu
from csilink.lab.training.model import Hyperparameters
from csilink.lab.training.plan import Progress

FORMAT_VERSION = 1


@dataclass
class RunState:
    """Everything that a run needs to resume.

    Attributes:
        request: The options that the run was started with. It resumes only with the same.
        best_weights: Those with the highest validation score so far.
    """

    request: dict[str, Any]
    model: nn.Module
    optimizers: Sequence[Optimizer]
    progress: Progress = field(default_factory=Progress)
    best_weights: NamedTensors = field(default_factory=dict)

    def save(self, path: Path | str) -> None:
        """Write each tensor as `GROUP/NAME`, and the other fields as JSON metadata."""
        groups = {"model": self.model.state_dict(), "best": self.best_weights}
        for optimizer_index, optimizer in enumerate(self.optimizers):
            for weight_index, state in optimizer.state_dict()["state"].items():
                groups[f"optimizer{optimizer_index}.{weight_index}"] = state
        tensors = {
            f"{group_name}/{name}": tensor
            for group_name, group in groups.items()
            for name, tensor in group.items()
        }
        metadata = {
            "format_version": FORMAT_VERSION,
            "request": self.request,
            "progress": asdict(self.progress),
        }
        content = save(copy_to_cpu(tensors), {"csilink": json.dumps(metadata)})
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)

    def load(self, path: Path | str) -> None:
        """Restore the state from a checkpoint, which must have the same `request`."""
        path = Path(path)
        groups: dict[str, NamedTensors] = defaultdict(dict)
        try:
            with safe_open(path, "pt") as file:
                metadata = json.loads(file.metadata()["csilink"])
                for key in file.keys():  # noqa: SIM118
                    group_name, name = key.split("/", 1)
                    groups[group_name][name] = file.get_tensor(key)
        except SafetensorError as error:
            raise InvalidInputError(f"{path} is not a complete checkpoint: {error}") from error
        check_version(path, "checkpoint", metadata["format_version"], FORMAT_VERSION)
        self._check_request(metadata["request"], path.parent)
        self.model.load_state_dict(groups["model"])
        self.best_weights = groups["best"]
        self.progress = Progress(**metadata["progress"])
        for optimizer_index, optimizer in enumerate(self.optimizers):
            state = optimizer.state_dict()
            for weight_index in state["param_groups"][0]["params"]:
                state["state"][weight_index] = groups[f"optimizer{optimizer_index}.{weight_index}"]
            optimizer.load_state_dict(state)

    def _check_request(self, stored: dict[str, Any], directory: Path) -> None:
        # Hyperparameters that were added since the checkpoint was written take their defaults.
        stored = stored | {"recipe": asdict(Hyperparameters(**stored["recipe"]))}
        request = json.loads(json.dumps(self.request))
        for option in request | stored:
            if stored.get(option) != request.get(option):
                raise InvalidInputError(
                    f"to resume the run in {directory}, {option} must be {stored.get(option)}, "
                    f"got {request.get(option)}: repeat its options, or choose another directory"
                )
