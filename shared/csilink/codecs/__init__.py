"""Codecs: `load` one by name or from a bundle directory."""

from csilink.codecs.catalog import list_shipped_names, load
from csilink.codecs.pipeline.codec import Codec
from csilink.codecs.results import Feedback

__all__ = ["Codec", "Feedback", "list_shipped_names", "load"]
