"""Building the encoder of `csilink train-encoder`: the default network, or a user's."""

from torch import nn

from csilink.lab.models.network_pair import NetworkPair, check_sizes
from csilink.lab.models.normalised.layers import build_dense_stack
from csilink.lab.training.encoder_model import EncoderModel
from csilink.lab.training.overrides import Overrides, apply_overrides, reject_unknown_overrides
from csilink.lab.training.report_set import ReportSet


class GatedEncoder:
    """A gated residual MLP, with no decoder."""

    def __init__(
        self, subbands: int, ports: int, elements: int, width: int = 192, blocks: int = 3
    ) -> None:
        check_sizes(width=width, blocks=blocks)
        stack = build_dense_stack(2 * subbands * ports, elements, width, blocks)
        self.encoder = nn.Sequential(nn.Flatten(), stack)


def build_encoder_model(
    reports: ReportSet, *, user_class: type | None, overrides: Overrides
) -> EncoderModel:
    """Build the `encoder` of `user_class`, or else a `GatedEncoder`, for the reports' codeword."""
    pair = NetworkPair(user_class or GatedEncoder, overrides)
    defaults = EncoderModel.hyperparameters
    reject_unknown_overrides(overrides, defaults, further_names=pair.list_option_names())
    model = EncoderModel(reports, pair.build_encoder)
    model.hyperparameters = apply_overrides(defaults, overrides)
    model.overrides = overrides
    if user_class:
        model.user_class = pair.describe_class()
    return model
