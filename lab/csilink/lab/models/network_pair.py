"""An encoder and a decoder from any class that follows docs/own-codec.md, and checks on them."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import override

import torch
from torch import Tensor, nn

from csilink.code_digest import digest_user_code
from csilink.errors import InvalidInputError
from csilink.lab.training.overrides import Overrides

_SIZE_PARAMETER_COUNT = 3
_PROBE_SAMPLE_COUNT = 4
_BATCH_TOLERANCE = 1e-3
"""Relative to the largest output."""


class _DecoderAdapter(nn.Module):
    """Gives the decoder the uplink by position, and only if its class asks for it."""

    def __init__(self, network: nn.Module, *, uses_uplink: bool) -> None:
        super().__init__()
        self.network = network
        self._uses_uplink = uses_uplink

    @override
    def forward(self, codeword: Tensor, uplink: Tensor | None = None) -> Tensor:
        inputs = (codeword, uplink) if self._uses_uplink else (codeword,)
        output: Tensor = self.network(*inputs)
        return output


@dataclass(frozen=True)
class NetworkPair:
    """A class whose instance `kind(subbands, ports, elements)` has an `encoder` and a `decoder`.

    Attributes:
        overrides: Those that name one of the constructor's further parameters are passed to it.
    """

    kind: type
    overrides: Overrides

    @property
    def uses_uplink(self) -> bool:
        """Whether the decoder takes the uplink's magnitudes; by default it does not."""
        return bool(getattr(self.kind, "uses_uplink", False))

    def describe_class(self) -> dict[str, str]:
        """Return the class's name and a digest of its code, for a manifest."""
        package = self.kind.__module__.partition(".")[0]
        return {"name": self.kind.__name__, "digest": digest_user_code(self.kind, {package})}

    def list_option_names(self) -> list[str]:
        """Return the names of the constructor's parameters after the three sizes."""
        return list(inspect.signature(self.kind).parameters)[_SIZE_PARAMETER_COUNT:]

    def build_encoder(self, subbands: int, ports: int, elements: int) -> nn.Module:
        """Return a new, checked encoder, for which the class needs no decoder."""
        instance = self._instantiate_class(subbands, ports, elements)
        return self._get_encoder(instance, subbands, ports, elements)

    def build_networks(
        self, subbands: int, ports: int, elements: int
    ) -> tuple[nn.Module, nn.Module]:
        """Return a new, checked encoder and decoder. The decoder takes an optional `uplink`."""
        instance = self._instantiate_class(subbands, ports, elements)
        encoder = self._get_encoder(instance, subbands, ports, elements)
        decoder = self._get_network(instance, "decoder")
        inputs = {"codeword": 2 * torch.rand(_PROBE_SAMPLE_COUNT, elements) - 1}
        if self.uses_uplink:
            inputs["uplink"] = torch.rand(_PROBE_SAMPLE_COUNT, subbands, ports)
        _check_network(f"{self.kind.__name__}.decoder", decoder, inputs, (2 * subbands, ports))
        return encoder, _DecoderAdapter(decoder, uses_uplink=self.uses_uplink)

    def _instantiate_class(self, subbands: int, ports: int, elements: int) -> object:
        names = self.list_option_names()
        options = {name: value for name, value in self.overrides.items() if name in names}
        try:
            inspect.signature(self.kind).bind(subbands, ports, elements, **options)
        except TypeError as error:
            raise InvalidInputError(
                f"{self.kind.__name__} must take (subbands, ports, elements), and have a default "
                f"or a --set value for each further parameter, got: {error}"
            ) from error
        return self.kind(subbands, ports, elements, **options)

    def _get_encoder(self, instance: object, subbands: int, ports: int, elements: int) -> nn.Module:
        encoder = self._get_network(instance, "encoder")
        inputs = {"downlink": torch.randn(_PROBE_SAMPLE_COUNT, 2 * subbands, ports)}
        _check_network(f"{self.kind.__name__}.encoder", encoder, inputs, (elements,))
        return encoder

    def _get_network(self, instance: object, name: str) -> nn.Module:
        network = getattr(instance, name, None)
        if not isinstance(network, nn.Module):
            raise InvalidInputError(
                f"{self.kind.__name__}.{name} must be a torch.nn.Module, "
                f"got {type(network).__name__}"
            )
        return network


def check_sizes(**sizes: object) -> None:
    """Raise `InvalidInputError` unless each of a network's named sizes is a positive integer."""
    for name, value in sizes.items():
        if type(value) is not int or value < 1:
            raise InvalidInputError(f"{name} must be an integer of at least 1, got {value!r}")


@torch.no_grad()
def _check_network(
    name: str, network: nn.Module, inputs: Mapping[str, Tensor], sample_shape: tuple[int, ...]
) -> None:
    """Raise `InvalidInputError` for an output of another shape, or one that mixes samples."""
    network.eval()
    try:
        output = network(*inputs.values())
        single_output = network(*(tensor[:1] for tensor in inputs.values()))
    except (RuntimeError, TypeError) as error:
        shapes = (f"{key} {['sample', *value.shape[1:]]}" for key, value in inputs.items())
        expected = " and ".join(shapes).replace("'", "")
        raise InvalidInputError(f"{name} must take {expected}, got: {error}") from error
    for values, sample_count in ((output, _PROBE_SAMPLE_COUNT), (single_output, 1)):
        expected_shape = [sample_count, *sample_shape]
        is_tensor = isinstance(values, Tensor)
        if not is_tensor or list(values.shape) != expected_shape or values.dtype != torch.float32:
            actual = f"{values.dtype} {list(values.shape)}" if is_tensor else type(values).__name__
            raise InvalidInputError(
                f"{name} must return torch.float32 {expected_shape} for a batch of "
                f"{sample_count}, got {actual}"
            )
    difference = float((single_output - output[:1]).abs().max())
    if difference > _BATCH_TOLERANCE * output.abs().max():
        raise InvalidInputError(
            f"{name} must give a sample the same output in any batch, got a difference of "
            f"{difference:.2g}; attention and recurrent layers need batch_first=True"
        )
