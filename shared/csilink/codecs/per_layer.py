"""Serves ranks above 1 with a scheme that codes only one layer."""

from typing import override

import numpy as np

from csilink.arrays import Bytes, Complex
from csilink.codecs.payload import join_bits, split_bits
from csilink.codecs.scheme import Complexity, Measurement, Scheme, State


class PerLayerScheme(Scheme):
    """Codes each layer in turn, at the scheme's bits for each, and concatenates the payloads.

    For each layer, the scheme gets the channel with the earlier layers projected out.
    """

    single_layer = True

    def __init__(self, scheme: Scheme, rank: int) -> None:
        super().__init__(scheme.name, scheme.cell, rank)
        self._scheme = scheme
        self._widths = [scheme.bits] * rank
        self.bits = rank * scheme.bits
        self.uses_uplink = scheme.uses_uplink
        self.pilot_ports = scheme.pilot_ports
        self.training = scheme.training
        if scheme.complexity:
            ue_operations, bs_operations = scheme.complexity.operations
            self.complexity = Complexity(
                parameters=scheme.complexity.parameters,
                operations=(rank * ue_operations, rank * bs_operations),
            )

    @property
    @override
    def identity(self) -> str:
        return self._scheme.identity

    @override
    def sound(self, h_ul: Complex) -> State:
        return self._scheme.sound(h_ul)

    @override
    def pilots(self, state: State) -> Complex:
        return self._scheme.pilots(state)

    @override
    def encode(self, measured: Measurement, state: State) -> Bytes:
        h = measured.h
        payloads = []
        for layer in range(self.rank):
            vector = np.ascontiguousarray(measured.vectors[..., layer : layer + 1])
            layer_measurement = Measurement(h=h, vectors=vector, snr_db=measured.snr_db)
            payloads.append(self._scheme.encode(layer_measurement, {}))
            h = h - h @ vector @ vector.conj().swapaxes(2, 3)
        return join_bits(payloads, self._widths)

    @override
    def decode(self, payload: Bytes, state: State) -> tuple[Complex, State]:
        reports = split_bits(payload, self._widths)
        layer_states = self._scheme.list_layer_states(state, self.rank)
        layers = [
            self._scheme.decode(report, layer_state)[0]
            for report, layer_state in zip(reports, layer_states, strict=True)
        ]
        return np.concatenate(layers, axis=-1), {}
