"""One set of channels in each tool's layout, built from the manuals without csilink's code."""

import numpy as np

from csilink.channel.cell import PRESETS
from csilink.channel.impairments import Conditions
from csilink.channel.paths import shipped_paths
from csilink.channel.subbands import to_subbands
from csilink.channel.synthesis import synthesise

UPA_CELL = PRESETS["panel8x2"]
SAMPLES = 6
FLAT = synthesise(
    shipped_paths("validation"), UPA_CELL, SAMPLES, np.random.default_rng(0), Conditions(), (4, 2)
)
_RIPPLE = np.exp(0.2j * np.arange(51))[:, None, None].astype(np.complex64)
# Four subcarriers per subband, and three in the last.
SUBCARRIERS = [np.repeat(h, 4, axis=1)[:, :51] * _RIPPLE for h in (FLAT.h_dl, FLAT.h_ul)]
SUBBANDS = [to_subbands(h, UPA_CELL).astype(np.complex64) for h in SUBCARRIERS]
TOOLS = ("sionna-phy", "sionna-rt", "matlab", "quadriga", "deepmimo")


def reorder_ports(h, tool, axis):
    """Reorder the ports on `axis` from TS 38.214's order to the tool's."""
    order = {"quadriga": (1, 2, 0), "deepmimo": (0, 2, 1)}.get(tool, (0, 1, 2))
    return np.take(h, np.arange(32).reshape(2, 8, 2).transpose(order).ravel(), axis)


def build_tool_channel(tool, uplink):
    """Return the uplink or the downlink of `SUBCARRIERS` with the tool's axes and port order."""
    h = reorder_ports(SUBCARRIERS[uplink], tool, 3)
    h = h.swapaxes(2, 3) if uplink else h  # Now sample, subcarrier, rx, tx.
    symbols = np.stack([h, h[::-1]])  # Only the first counts.
    if tool == "sionna-phy":  # One BS; two batches of three UEs.
        split = symbols.reshape(2, 2, 3, 1, *h.shape[1:])
        return np.einsum("obuakrt->barutok" if uplink else "obuakrt->buratok", split)
    if tool == "sionna-rt":  # Three UEs and two BSs.
        split = symbols.reshape(2, 3, 2, *h.shape[1:])
        return np.einsum("ouakrt->arutok" if uplink else "ouakrt->uratok", split)
    if tool == "matlab":
        return np.einsum("onkrt->kortn", symbols)
    return np.einsum({"quadriga": "nkrt->rtkn", "deepmimo": "nkrt->nrtk"}[tool], h)


def convert_precoder_to_tool(tool, precoder):
    """Convert `[sample, subband, bs_antenna, layer]` to the tool's precoder layout."""
    w = reorder_ports(precoder, tool, 2)
    if tool == "sionna-phy":
        return np.einsum("buspl->bspul", w.reshape(2, 3, 13, 32, -1)).reshape(2, 1, 1, 13, 32, -1)
    if tool == "sionna-rt":
        return np.einsum("uaspl->upals", w.reshape(3, 2, 13, 32, -1))[..., None, :]
    return np.einsum(
        {"matlab": "nspl->lpsn", "quadriga": "nspl->plsn", "deepmimo": "nspl->npls"}[tool], w
    )
