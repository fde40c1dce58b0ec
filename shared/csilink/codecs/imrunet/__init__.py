"""The Dual-ImRUNet paper's preprocessing, and the schemes of its method, rivals and ablations."""

from csilink.codecs.imrunet.preprocessor import LinkStages, Preprocessor

__all__ = ["LinkStages", "Preprocessor"]
