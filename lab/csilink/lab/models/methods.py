"""Building the torch model of a method, for a cell and its rates."""

from collections.abc import Sequence

from csilink.channel.cell import Cell
from csilink.codecs.imrunet.baseline_schemes import CsiNetFrontEnd, SubbandTransformerFrontEnd
from csilink.codecs.imrunet.schemes import PAPER_FRONT_ENDS, UbiFrontEnd
from csilink.codecs.learned.scheme import LearnedScheme
from csilink.codecs.pathcode.scheme import SUBBAND_COUNTS
from csilink.errors import InvalidInputError
from csilink.lab.models.csinet import CsiNet
from csilink.lab.models.imrunet.model import BITS_PER_ELEMENT, ImRUNetModel
from csilink.lab.models.imrunet.ubi import UbiModel
from csilink.lab.models.network_pair import NetworkPair
from csilink.lab.models.normalised.methods import NORMALISED_METHODS, build_normalised_model
from csilink.lab.models.pair_model import build_pair_model
from csilink.lab.models.pathcode.ula import UlaModel
from csilink.lab.models.pathcode.upa import UpaModel
from csilink.lab.models.subband_transformer import SubbandTransformer
from csilink.lab.training.model import Model
from csilink.lab.training.overrides import Overrides, apply_overrides, reject_unknown_overrides

_PAIR_METHODS: dict[str, tuple[type, type[LearnedScheme]]] = {
    CsiNetFrontEnd.family: (CsiNet, CsiNetFrontEnd),
    SubbandTransformerFrontEnd.family: (SubbandTransformer, SubbandTransformerFrontEnd),
}
"""The methods whose networks have the interface of `--model`, with their schemes."""


def build_model(
    method: str, cell: Cell, rates: Sequence[int], overrides: Overrides | None = None
) -> Model:
    """Build a method's model. `overrides` sets its hyperparameters and its own options."""
    overrides = overrides or {}
    if method in _PAIR_METHODS:
        pair_class, front_end = _PAIR_METHODS[method]
        return build_pair_model(NetworkPair(pair_class, overrides), front_end, cell, rates)
    if method in NORMALISED_METHODS:
        model: Model = build_normalised_model(method, cell, rates, overrides)
    else:
        model = _build_fixed_model(method, cell, rates)
        reject_unknown_overrides(overrides, model.hyperparameters)
    model.overrides = overrides
    model.hyperparameters = apply_overrides(model.hyperparameters, overrides)
    if model.gpu_hyperparameters:
        model.gpu_hyperparameters = apply_overrides(model.gpu_hyperparameters, overrides)
    return model


def build_custom_model(
    pair: NetworkPair, front_end: type[LearnedScheme], cell: Cell, rates: Sequence[int]
) -> Model:
    """Build the model of a user's own networks."""
    model = build_pair_model(pair, front_end, cell, rates)
    model.user_class = pair.describe_class()
    return model


def _build_fixed_model(method: str, cell: Cell, rates: Sequence[int]) -> Model:
    """Build a model that has no options.

    Without `rates`, pathcode has those of its shipped codecs, and the others have their lowest.
    """
    if method == "pathcode":
        if cell.subbands not in SUBBAND_COUNTS:
            raise InvalidInputError(
                f"subbands must be {SUBBAND_COUNTS[0]} to {SUBBAND_COUNTS[-1]} for pathcode, "
                f"got {cell.subbands}"
            )
        is_even_ula = cell.columns == cell.ports and cell.ports % 2 == 0
        model_class = UlaModel if is_even_ula else UpaModel
        return model_class(cell, rates) if rates else model_class(cell)
    if len(rates) > 1:
        raise InvalidInputError(f"bits must be one rate for {method}, got {list(rates)}")
    (front_end,) = (scheme for scheme in PAPER_FRONT_ENDS if scheme.family == method)
    if front_end is UbiFrontEnd:
        return UbiModel(cell, rates[0] if rates else 2 * cell.subbands)
    return ImRUNetModel(cell, rates[0] if rates else BITS_PER_ELEMENT, front_end)
